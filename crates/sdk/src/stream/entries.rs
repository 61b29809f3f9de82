//! What a key holds beside its slate, as one ordered map of bytes. Its items and its named timers are ranges of it.
//!
//! A batch reads the stored entries through its own changes, which reach the store when the batch has ended.

use std::collections::BTreeMap;
use std::ops::{Bound, ControlFlow};

/// Takes an entry's key and value, and says whether to go on.
pub type EntryVisitor<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> ControlFlow<()>;

/// The entries of a batch's keys as they were before it.
pub trait StoredEntries {
    /// Visits those of the slate at `index` from `start` on, in order. A failure shows none, and ends the epoch.
    fn scan(&mut self, index: u32, start: &[u8], visit: EntryVisitor);
}

/// For slates that have none.
impl StoredEntries for () {
    fn scan(&mut self, _: u32, _: &[u8], _: EntryVisitor) {}
}

/// What a batch has done to one key's entries.
#[derive(Debug, Default)]
pub struct EntryChanges {
    /// Whether the key has stored entries, and they still count.
    pub keeps_stored: bool,
    /// No value deletes the entry.
    pub changed: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
}

#[derive(Debug)]
pub(super) enum Undo {
    /// A key, and what `changed` had for it.
    Change(Vec<u8>, Option<Option<Vec<u8>>>),
    Clear(EntryChanges),
}

impl EntryChanges {
    pub(super) fn undo(&mut self, undo: Undo) {
        match undo {
            Undo::Change(key, Some(before)) => _ = self.changed.insert(key, before),
            Undo::Change(key, None) => _ = self.changed.remove(&key),
            Undo::Clear(before) => *self = before,
        }
    }
}

/// One call's view of a key's entries. Those whose keys start with a capital letter are the SDK's own.
pub struct Entries<'a> {
    pub(super) index: u32,
    pub(super) stored: &'a mut dyn StoredEntries,
    pub(super) changes: &'a mut EntryChanges,
    pub(super) undo: &'a mut Vec<Undo>,
}

impl Entries<'_> {
    /// The same, for a shorter time.
    pub fn reborrow(&mut self) -> Entries<'_> {
        Entries { index: self.index, stored: self.stored, changes: self.changes, undo: self.undo }
    }

    /// The value of an entry.
    pub fn get(&mut self, key: &[u8]) -> Option<Vec<u8>> {
        if let Some(changed) = self.changes.changed.get(key) {
            return changed.clone();
        }
        let mut value = None;
        if self.changes.keeps_stored {
            self.stored.scan(self.index, key, &mut |found, stored| {
                value = (found == key).then(|| stored.to_vec());
                ControlFlow::Break(())
            });
        }
        value
    }

    /// Sets an entry, or with no value deletes it.
    pub fn set(&mut self, key: Vec<u8>, value: Option<Vec<u8>>) {
        let before = match value {
            None if !self.changes.keeps_stored => self.changes.changed.remove(&key),
            value => self.changes.changed.insert(key.clone(), value),
        };
        self.undo.push(Undo::Change(key, before));
    }

    /// Deletes all.
    pub fn clear(&mut self) {
        if self.changes.keeps_stored || !self.changes.changed.is_empty() {
            self.undo.push(Undo::Clear(std::mem::take(self.changes)));
        }
    }

    /// Visits the entries from `start` on, in order, for as long as their first byte is that of `start`.
    pub fn scan(&mut self, start: &[u8], mut visit: impl FnMut(&[u8], &[u8]) -> ControlFlow<()>) {
        let is_within = |key: &[u8]| key.first() == start.first();
        let changed = self.changes.changed.range::<[u8], _>((Bound::Included(start), Bound::Unbounded));
        let mut changed = changed.take_while(|(key, _)| is_within(key)).peekable();
        // Visits the changes up to a stored entry and then that, or with none, all that are left.
        let mut merge = |mut stored: Option<(&[u8], &[u8])>| {
            let end = stored.map(|(key, _)| key);
            while let Some((key, value)) = changed.next_if(|(key, _)| end.is_none_or(|end| key[..] <= *end)) {
                stored = stored.filter(|(hidden, _)| hidden != key);
                value.iter().try_for_each(|value| visit(key, value))?;
            }
            stored.map_or(ControlFlow::Continue(()), |(key, value)| visit(key, value))
        };
        let mut flow = ControlFlow::Continue(());
        if self.changes.keeps_stored {
            self.stored.scan(self.index, start, &mut |key, value| {
                if !is_within(key) {
                    return ControlFlow::Break(());
                }
                flow = merge(Some((key, value)));
                flow
            });
        }
        if flow.is_continue() {
            let _ = merge(None);
        }
    }

    /// The entry that [`scan`](Self::scan) would visit first.
    pub fn first(&mut self, start: &[u8]) -> Option<(Vec<u8>, Vec<u8>)> {
        let mut first = None;
        self.scan(start, |key, value| {
            first = Some((key.into(), value.into()));
            ControlFlow::Break(())
        });
        first
    }
}
