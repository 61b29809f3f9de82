//! What a stream function is called with.

use super::Json;

/// An event, or a slate's timer going off. It borrows from the batch that it came in.
#[derive(Clone, Copy, Debug)]
pub struct Event<'a> {
    key: &'a str,
    /// The value, or a timer's name.
    payload: &'a [u8],
    time: i64,
    due: i64,
    stream: &'a str,
    kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Event,
    Timer,
    NamedTimer,
}

impl<'a> Event<'a> {
    /// An event of `stream`.
    #[inline]
    pub fn new(key: &'a str, value: Json<'a>, time: i64, stream: &'a str) -> Self {
        Self { key, payload: value.as_bytes(), time, due: time, stream, kind: Kind::Event }
    }

    /// The call that the timer of `key` makes. Its value is `null`.
    pub fn timer(key: &'a str, time: i64, stream: &'a str) -> Self {
        Self { key, payload: b"", time, due: time, stream, kind: Kind::Timer }
    }

    /// The call that a named timer of `key` makes.
    pub fn named_timer(key: &'a str, name: &'a str, time: i64, stream: &'a str) -> Self {
        Self { payload: name.as_bytes(), kind: Kind::NamedTimer, ..Self::timer(key, time, stream) }
    }

    #[doc(hidden)]
    #[inline]
    #[must_use]
    pub fn due_at(self, due: i64) -> Self {
        Self { due, ..self }
    }

    /// The time that a window or a join has come to when it takes this call. It is past a late event's own.
    #[doc(hidden)]
    #[inline]
    pub fn due(&self) -> i64 {
        self.due
    }

    /// The key. It is empty if the event comes from a source that names no `key`.
    #[inline]
    pub fn key(&self) -> &'a str {
        self.key
    }

    /// The value.
    #[inline]
    pub fn value(&self) -> Json<'a> {
        if self.is_timer() { Json::NULL } else { Json::trusted(self.payload) }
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

    /// Whether this is one of the key's timers going off.
    #[inline]
    pub fn is_timer(&self) -> bool {
        self.kind != Kind::Event
    }

    /// The name of the timer that is going off, if it has one.
    pub fn timer_name(&self) -> Option<&'a str> {
        (self.kind == Kind::NamedTimer).then(|| str::from_utf8(self.payload).unwrap_or_default())
    }
}
