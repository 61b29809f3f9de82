//! A key's state, as one call sees it.

use serde::Deserialize;

use super::entries::Entries;
use super::json::write_line;
use super::timer_index::TimerIndex;
use super::{Items, Json, ToJson};
use crate::Result;

/// The state that an updater keeps for one key: a JSON value, timers and items.
///
/// Changes take effect only if the call succeeds.
pub struct Slate<'a> {
    /// The value before the call. It is empty, as no JSON is, when there was none.
    pub(super) before: &'a [u8],
    /// The value after the call, if `written`.
    pub(super) after: &'a mut Vec<u8>,
    pub(super) written: bool,
    /// The timer that has no name.
    pub(super) timer: Option<i64>,
    /// What the call has done to the others, in order.
    pub(super) named_timers: Vec<(String, Option<i64>)>,
    /// Whether the key's timers are in its [`TimerIndex`].
    pub(super) has_index: bool,
    /// How many timers have gone with the index.
    pub(super) timers_deleted: i64,
    pub(super) entries: Entries<'a>,
}

impl Slate<'_> {
    /// The value as a serde type, or `None` if the key has no slate.
    pub fn get<'s, T: Deserialize<'s>>(&'s self) -> Result<Option<T>> {
        let parsed = self.json().map(Json::parse).transpose();
        parsed.map_err(|error| error.context("the slate does not fit the updater's type"))
    }

    /// The value as it is stored, or `None` if the key has no slate.
    #[inline]
    pub fn json(&self) -> Option<Json<'_>> {
        let text = if self.written { self.after.as_slice() } else { self.before };
        (!text.is_empty()).then_some(Json::trusted(text))
    }

    /// Replaces the value, and restarts the step's `ttl` for this key. `null` is as [`delete`](Self::delete).
    #[inline]
    pub fn set(&mut self, value: impl ToJson) -> Result {
        // The old value stays in front until the new one is known to be good.
        let old = self.after.len();
        write_line(&value, self.after)?;
        self.after.drain(..old);
        self.written = true;
        if Json::trusted(self.after).is_null() {
            self.delete();
        }
        Ok(())
    }

    /// Removes the value, and all of the key's timers and items.
    #[inline]
    pub fn delete(&mut self) {
        self.after.clear();
        self.written = true;
        self.timer = None;
        self.named_timers.clear();
        if std::mem::take(&mut self.has_index) {
            self.timers_deleted = TimerIndex(self.entries.reborrow()).count();
        }
        self.entries.clear();
    }

    /// When the timer with no name goes off, in milliseconds since 1970. It is `None` during the timer's own call.
    #[inline]
    pub fn timer(&self) -> Option<i64> {
        self.timer
    }

    /// Sets, moves or clears that timer. It calls the updater once, with [`Event::is_timer`](super::Event::is_timer).
    #[inline]
    pub fn set_timer(&mut self, time: Option<i64>) {
        self.timer = time;
    }

    /// Sets, moves or clears one of any number of timers. Its call has [`Event::timer_name`](super::Event::timer_name).
    pub fn set_named_timer(&mut self, name: &str, time: Option<i64>) {
        self.named_timers.push((name.into(), time));
    }

    /// The key's ordered map.
    pub fn items(&mut self) -> Items<'_> {
        Items(self.entries.reborrow())
    }

    #[doc(hidden)]
    #[inline]
    pub fn json_and_entries(&mut self) -> (Option<Json<'_>>, Entries<'_>) {
        let text = if self.written { self.after.as_slice() } else { self.before };
        ((!text.is_empty()).then_some(Json::trusted(text)), self.entries.reborrow())
    }

    #[doc(hidden)]
    pub fn entries(&mut self) -> Entries<'_> {
        self.entries.reborrow()
    }
}
