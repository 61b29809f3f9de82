//! The working copy of the slates that a batch touches.

use crate::stream::entries::{Entries, EntryChanges, StoredEntries, Undo};
use crate::stream::timer_index::TimerIndex;
use crate::stream::{Event, Items, Slate};
use crate::{Error, Result};

/// A buffer larger than this is freed after its batch, so that rare large slates do not add up.
const KEPT_BYTES: usize = 1024;
/// The largest slate.
pub const MAX_SLATE_BYTES: usize = 16 << 20;
/// The longest name of a timer.
pub const MAX_TIMER_NAME_BYTES: usize = 1024;

/// What is stored of a key, its entries aside.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SlateState<'a> {
    /// The slate.
    pub value: Option<&'a [u8]>,
    /// The earliest of its timers that can fire.
    pub timer: Option<i64>,
    /// Whether it has any entries.
    pub has_entries: bool,
    /// Whether its timers are among those.
    pub has_timer_index: bool,
}

/// What a batch's calls may do with timers.
#[derive(Clone, Copy, Debug, Default)]
pub struct TimerPolicy {
    /// Whether no event may pass a timer of its key.
    pub in_time_order: bool,
    /// Whether to set one is an error, as it is in a window.
    pub is_refused: bool,
    /// Once the input has ended, its latest time. What a timer's call sets after that is parked, or a job with a
    /// repeating timer would never complete.
    pub end: Option<i64>,
    /// Whether the same goes for an event's call, since a timer of this step may have led to it.
    pub on_cycle: bool,
}

#[derive(Debug, Default)]
struct SlateEntry {
    /// Empty when the key has no slate.
    value: Vec<u8>,
    timer: Option<i64>,
    had_entries: bool,
    has_index: bool,
    changes: EntryChanges,
    changed: bool,
}

impl SlateEntry {
    fn read_index(&mut self, index: u32, stored: &mut dyn StoredEntries) {
        let mut timers =
            TimerIndex(Entries { index, stored, changes: &mut self.changes, undo: &mut Vec::new() });
        let timer = timers.first().map(|(time, _)| time);
        (self.has_index, self.timer, self.changed) = (timer.is_some() || !timers.is_empty(), timer, true);
    }
}

/// Slates by index, in buffers that are used again for the next batch.
#[derive(Debug, Default)]
pub struct Slates {
    /// Set it before each batch.
    pub policy: TimerPolicy,
    /// How many more timers there are, until the engine takes the number.
    pub timer_growth: i64,
    /// Those past `len` are spare buffers.
    entries: Vec<SlateEntry>,
    len: u32,
    scratch: Vec<u8>,
    deferred: Vec<u32>,
    parked: Vec<u32>,
    /// What the call in hand has done to the entries of the slate at `undo_index`.
    undo: Vec<Undo>,
    undo_index: u32,
}

impl Slates {
    /// No slates.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether a timer at `index` must go off before `event`.
    #[inline]
    pub fn is_due(&self, index: u32, event: &Event) -> bool {
        self.policy.in_time_order
            && !event.is_timer()
            && self.entries[index as usize].timer.is_some_and(|time| time <= event.time())
    }

    /// As [`is_due`](Self::is_due), and then notes that the batch's call number `call` must have no effect.
    #[inline]
    pub fn defers(&mut self, call: u32, index: u32, event: &Event) -> bool {
        let is_due = self.is_due(index, event);
        if is_due {
            self.roll_back();
            self.deferred.push(call);
        }
        is_due
    }

    /// The calls that were deferred.
    pub fn deferred(&self) -> &[u32] {
        &self.deferred
    }

    /// The slates that have had a timer parked.
    pub fn parked(&self) -> &[u32] {
        &self.parked
    }

    /// How many have been pushed.
    pub fn len(&self) -> usize {
        self.len as usize
    }

    /// Whether none has been pushed.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Forgets all slates.
    pub fn clear(&mut self) {
        for entry in self.entries.iter_mut().take(self.len as usize) {
            if entry.value.capacity() > KEPT_BYTES {
                entry.value = Vec::new();
            }
            if !entry.changes.changed.is_empty() {
                entry.changes.changed.clear();
            }
        }
        (self.len, self.timer_growth) = (0, 0);
        self.deferred.clear();
        self.parked.clear();
        self.undo.clear();
    }

    /// Adds a key's slate, or its lack of one, and gives its index.
    #[inline]
    pub fn push(&mut self, state: SlateState) -> u32 {
        let index = self.len;
        if self.entries.len() == index as usize {
            self.entries.push(SlateEntry::default());
        }
        let entry = &mut self.entries[index as usize];
        entry.value.clear();
        entry.value.extend_from_slice(state.value.unwrap_or_default());
        (entry.timer, entry.has_index, entry.changed) = (state.timer, state.has_timer_index, false);
        (entry.had_entries, entry.changes.keeps_stored) = (state.has_entries, state.has_entries);
        self.len += 1;
        index
    }

    /// The slate at `index` as it is now, but that `has_entries` is as it was pushed.
    #[inline]
    pub fn get(&self, index: u32) -> SlateState<'_> {
        let SlateEntry { value, timer, had_entries, has_index, .. } = &self.entries[index as usize];
        let value = (!value.is_empty()).then_some(&value[..]);
        SlateState { value, timer: *timer, has_entries: *had_entries, has_timer_index: *has_index }
    }

    /// What calls have done to the entries at `index`, if anything.
    #[inline]
    pub fn entry_changes(&self, index: u32) -> Option<&EntryChanges> {
        let SlateEntry { changes, had_entries, .. } = &self.entries[index as usize];
        (!changes.changed.is_empty() || changes.keeps_stored != *had_entries).then_some(changes)
    }

    /// The slates that a call has changed.
    pub fn changed(&self) -> impl Iterator<Item = u32> {
        (0..self.len).zip(&self.entries).filter(|(_, entry)| entry.changed).map(|(index, _)| index)
    }

    /// The items at `index`, for a call that uses them before its [`change`](Self::change).
    pub fn items<'a>(&'a mut self, index: u32, stored: &'a mut dyn StoredEntries) -> Items<'a> {
        self.undo_index = index;
        Items(Entries {
            index,
            stored,
            changes: &mut self.entries[index as usize].changes,
            undo: &mut self.undo,
        })
    }

    /// Undoes what the call in hand has done to its items.
    pub fn roll_back(&mut self) {
        while let Some(undo) = self.undo.pop() {
            self.entries[self.undo_index as usize].changes.undo(undo);
        }
    }

    /// Lends the slate at `index` to the call for `event`, and keeps the changes if the call succeeds.
    #[inline]
    pub fn change(
        &mut self,
        index: u32,
        event: &Event,
        stored: &mut dyn StoredEntries,
        call: impl FnOnce(&mut Slate) -> Result,
    ) -> Result {
        let (entry, policy) = (&mut self.entries[index as usize], self.policy);
        self.scratch.clear();
        self.undo_index = index;
        let mut entries = Entries { index, stored, changes: &mut entry.changes, undo: &mut self.undo };
        let timer = if entry.has_index { TimerIndex(entries.reborrow()).get(None) } else { entry.timer };
        let mut slate = Slate {
            before: &entry.value,
            after: &mut self.scratch,
            written: false,
            timer,
            named_timers: Vec::new(),
            has_index: entry.has_index,
            timers_deleted: 0,
            entries,
        };
        if let Err(error) = call(&mut slate).and_then(|()| check(&slate, policy)) {
            self.roll_back();
            return Err(error);
        }
        let sets_timer = slate.timer.is_some() && slate.timer != timer;
        let parks = (sets_timer || !slate.named_timers.is_empty())
            && policy.end.is_some_and(|end| event.time() > end && (event.is_timer() || policy.on_cycle));
        // A record holds one timer, and only beside a value.
        let is_indexed = slate.has_index
            || parks
            || !slate.named_timers.is_empty()
            || (slate.timer.is_some() && slate.json().is_none());
        let Slate { written, timer: unnamed, named_timers, has_index, timers_deleted, entries, .. } = slate;
        self.timer_growth -= timers_deleted + i64::from(!entry.has_index && timer.is_some());
        if is_indexed {
            let mut timers = TimerIndex(entries);
            if unnamed != timer.filter(|_| has_index) {
                self.timer_growth += timers.set(None, unnamed, parks && sets_timer);
            }
            for (name, time) in &named_timers {
                self.timer_growth += timers.set(Some(name), *time, parks);
            }
            if unnamed != timer || !has_index || !named_timers.is_empty() {
                entry.read_index(index, stored);
            }
            self.parked.extend(parks.then_some(index));
        } else {
            self.timer_growth += i64::from(unnamed.is_some());
            entry.changed |= unnamed != entry.timer;
            (entry.timer, entry.has_index) = (unnamed, false);
        }
        if written {
            std::mem::swap(&mut entry.value, &mut self.scratch);
        }
        entry.changed |= written || !self.undo.is_empty();
        self.undo.clear();
        Ok(())
    }

    /// Takes the earliest timer at `index`, which is about to fire, and gives its time and name.
    pub fn pop_timer(&mut self, index: u32, stored: &mut dyn StoredEntries) -> Option<(i64, Option<String>)> {
        let entry = &mut self.entries[index as usize];
        entry.changed = true;
        let time = entry.timer.take()?;
        self.timer_growth -= 1;
        if !entry.has_index {
            // An earlier release let a slate expire, and left its timer.
            return (!entry.value.is_empty()).then_some((time, None));
        }
        let mut timers =
            TimerIndex(Entries { index, stored, changes: &mut entry.changes, undo: &mut Vec::new() });
        let first = timers.first();
        first.iter().for_each(|(_, name)| _ = timers.set(name.as_deref(), None, false));
        entry.read_index(index, stored);
        first
    }

    /// Lets the parked timers at `index` fire again.
    pub fn unpark(&mut self, index: u32, stored: &mut dyn StoredEntries) {
        let entry = &mut self.entries[index as usize];
        if entry.has_index {
            TimerIndex(Entries { index, stored, changes: &mut entry.changes, undo: &mut Vec::new() })
                .unpark();
            entry.read_index(index, stored);
        }
    }
}

#[inline]
fn check(slate: &Slate, policy: TimerPolicy) -> Result {
    let cause = if slate.after.len() > MAX_SLATE_BYTES {
        format!("the slate is over the limit of {} MiB", MAX_SLATE_BYTES >> 20)
    } else if policy.is_refused && (slate.timer.is_some() || !slate.named_timers.is_empty()) {
        "an updater under `window` has no timers: its slate is emitted when the window closes".into()
    } else if slate.named_timers.iter().any(|(name, _)| name.len() > MAX_TIMER_NAME_BYTES) {
        format!("a timer's name is over the limit of {MAX_TIMER_NAME_BYTES} bytes")
    } else {
        return Ok(());
    };
    Err(Error::public(cause))
}
