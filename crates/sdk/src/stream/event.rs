//! What a stream function is called with.

use super::Json;

/// An event, or a slate's timer going off. It borrows from the batch that it came in.
#[derive(Clone, Copy, Debug)]
pub struct Event<'a> {
    key: &'a str,
    value: Json<'a>,
    time: i64,
    stream: &'a str,
    timer: bool,
}

impl<'a> Event<'a> {
    /// An event of `stream`.
    #[inline]
    pub fn new(key: &'a str, value: Json<'a>, time: i64, stream: &'a str) -> Self {
        Self { key, value, time, stream, timer: false }
    }

    /// The call that the timer of `key` makes. Its value is `null`.
    pub fn timer(key: &'a str, time: i64, stream: &'a str) -> Self {
        Self { key, value: Json::NULL, time, stream, timer: true }
    }

    /// The key. It is empty if the event comes from a source that names no `key`.
    #[inline]
    pub fn key(&self) -> &'a str {
        self.key
    }

    /// The value.
    #[inline]
    pub fn value(&self) -> Json<'a> {
        self.value
    }

    /// Milliseconds since 1970. For a timer, the time that it was set for.
    #[inline]
    pub fn time(&self) -> i64 {
        self.time
    }

    /// The name of the stream that the event was read from.
    #[inline]
    pub fn stream(&self) -> &'a str {
        self.stream
    }

    /// Whether this is the slate's timer going off.
    #[inline]
    pub fn is_timer(&self) -> bool {
        self.timer
    }
}
