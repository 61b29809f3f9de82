//! A group's slates in memory. It does no I/O: the group fills in what is missing, and takes the changes out.

mod entry;
mod index;

use self::entry::{At, Entries, Field, State};
use self::index::Index;
use crate::key::Key;

/// Memory is asked for on behalf of this many keys before any is used, so that their cache misses overlap.
const PREFETCHED: usize = 32;
/// Well within what an entry's position can express.
const MOST_BYTES: usize = 4 << 30;
/// Up to this size a cache stays on small pages, so that a small job takes little memory.
const SMALL_BYTES: usize = 1 << 20;

pub(crate) struct Cache {
    budget: usize,
    entries: Entries,
    index: Index,
    /// The entry in each slot of the present batch.
    batch: Vec<At>,
    /// May also name entries that have moved since.
    dirty: Vec<At>,
    dirty_bytes: usize,
    /// For each step, the size of its last record: the room that a new entry is given.
    usual_bytes: Vec<usize>,
}

pub(crate) struct Change<'a> {
    pub step: usize,
    pub shard: u32,
    pub key: &'a [u8],
    pub record: &'a [u8],
}

impl Cache {
    pub fn new(budget: usize, steps: usize) -> Self {
        Self {
            budget: budget.min(MOST_BYTES),
            entries: Entries::new(),
            index: Index::new(),
            batch: Vec::new(),
            dirty: Vec::new(),
            dirty_bytes: 0,
            usual_bytes: vec![0; steps],
        }
    }

    /// Starts a batch. Gives each key a slot, numbered in order of first appearance, and calls `unread`
    /// with each slot that must be filled before it is used.
    pub fn begin<'k>(
        &mut self,
        step: usize,
        count: usize,
        key_at: impl Fn(usize) -> Key<'k>,
        slots: &mut Vec<u32>,
        mut unread: impl FnMut(u32, Key<'k>),
    ) {
        self.batch.clear();
        slots.clear();
        if self.entries.bytes() > SMALL_BYTES {
            self.entries.preallocate(self.ceiling());
        }
        for first in (0..count).step_by(PREFETCHED) {
            let keys = (first..count.min(first + PREFETCHED)).map(&key_at);
            keys.clone().for_each(|key| self.entries.prefetch(self.index.guess(salted(step, key))));
            for key in keys {
                let (slot, is_unread) = self.add(step, key);
                if is_unread {
                    unread(slot, key);
                }
                slots.push(slot);
            }
        }
    }

    /// Gives a key of any step a slot in the present batch, and says whether that is new and must be filled.
    #[inline]
    pub fn add(&mut self, step: usize, key: Key) -> (u32, bool) {
        let hash = salted(step, key);
        let at = self.find(step, key).unwrap_or_else(|| {
            let at = self.entries.push(step, key, hash, with_slack(self.usual_bytes[step].min(256)));
            self.index.insert(hash, at);
            at
        });
        let uses = self.entries.uses_mut(at);
        *uses = uses.saturating_add(1);
        match self.entries.get(at, Field::Slot) {
            slot if self.batch.get(slot as usize) == Some(&at) => (slot, false),
            _ => (self.pin(at), self.entries.state(at) == State::Unread),
        }
    }

    pub fn holds(&self, step: usize, key: Key) -> bool {
        self.find(step, key).is_some_and(|at| self.entries.state(at) != State::Unread)
    }

    #[inline]
    fn find(&self, step: usize, key: Key) -> Option<At> {
        let is_it =
            |at| self.entries.key(at) == key.bytes && self.entries.step_and_shard(at) == (step, key.shard);
        self.index.find(salted(step, key), is_it)
    }

    #[inline]
    fn pin(&mut self, at: At) -> u32 {
        let slot = self.batch.len() as u32;
        self.entries.set(at, Field::Slot, slot);
        self.batch.push(at);
        slot
    }

    pub fn slots(&self) -> u32 {
        self.batch.len() as u32
    }

    /// The size of the batch's records, as far as they have been read.
    pub fn batch_bytes(&self) -> usize {
        self.batch.iter().map(|&at| self.entries.get(at, Field::RecordBytes) as usize).sum()
    }

    /// Makes a new batch of some of this one's slots.
    pub fn narrow(&mut self, slots: impl Iterator<Item = u32>) {
        let old = std::mem::take(&mut self.batch);
        for slot in slots {
            self.pin(old[slot as usize]);
        }
    }

    #[inline]
    pub fn key(&self, slot: u32) -> &[u8] {
        self.entries.key(self.batch[slot as usize])
    }

    #[inline]
    pub fn shard(&self, slot: u32) -> u32 {
        self.entries.step_and_shard(self.batch[slot as usize]).1
    }

    #[inline]
    pub fn step(&self, slot: u32) -> usize {
        self.entries.step_and_shard(self.batch[slot as usize]).0
    }

    pub fn is_unread(&self, slot: u32) -> bool {
        self.entries.state(self.batch[slot as usize]) == State::Unread
    }

    /// Whether a layer or a run has a value for its key.
    pub fn is_stored(&self, slot: u32) -> bool {
        !self.entries.is_unstored(self.batch[slot as usize])
    }

    #[inline]
    pub fn record(&self, slot: u32) -> &[u8] {
        self.entries.record(self.batch[slot as usize])
    }

    /// Gives an unread slot the record that was found for it.
    pub fn fill(&mut self, slot: u32, record: &[u8]) {
        let at = self.with_room(slot, record.len());
        self.entries.set_state(at, State::Clean);
        self.entries.set_unstored(at, record.is_empty());
        self.entries.resize_record(at, record.len()).copy_from_slice(record);
    }

    /// Marks a slot changed, and returns its record, `length` long, to be written.
    #[inline]
    pub fn change(&mut self, slot: u32, length: usize) -> &mut [u8] {
        let at = self.with_room(slot, length);
        if self.entries.state(at) != State::Dirty {
            self.entries.set_state(at, State::Dirty);
            self.dirty.push(at);
            self.dirty_bytes += self.entries.size(at);
        }
        self.entries.resize_record(at, length)
    }

    #[inline]
    fn with_room(&mut self, slot: u32, length: usize) -> At {
        let old = self.batch[slot as usize];
        if length > 0 {
            self.usual_bytes[self.entries.step_and_shard(old).0] = length;
        }
        if length <= self.entries.get(old, Field::Room) as usize {
            return old;
        }
        if self.entries.state(old) == State::Dirty {
            self.dirty_bytes -= self.entries.size(old);
        }
        let new = self.entries.push_copy(old, with_slack(length));
        self.entries.set_state(old, State::Moved);
        self.entries.set_state(new, State::Clean);
        self.index.repoint(self.entries.get(old, Field::Hash), old, new);
        self.batch[slot as usize] = new;
        new
    }

    pub fn dirty_bytes(&self) -> usize {
        self.dirty_bytes
    }

    /// Hands out changes until none is left, or `take` says that it has no more room. If it fails, none counts as clean.
    pub fn drain_dirty<E>(&mut self, mut take: impl FnMut(Change) -> Result<bool, E>) -> Result<(), E> {
        self.dirty.retain(|&at| self.entries.state(at) == State::Dirty);
        let mut taken = 0;
        'groups: for group in self.dirty.chunks(PREFETCHED) {
            group.iter().for_each(|&at| self.entries.prefetch(at));
            for &at in group {
                let (step, shard) = self.entries.step_and_shard(at);
                taken += 1;
                let (key, record) = (self.entries.key(at), self.entries.record(at));
                let is_needed = !record.is_empty() || !self.entries.is_unstored(at);
                if is_needed && !take(Change { step, shard, key, record })? {
                    break 'groups;
                }
            }
        }
        for at in self.dirty.drain(..taken) {
            self.entries.set_state(at, State::Clean);
            self.entries.set_unstored(at, self.entries.record(at).is_empty());
            self.dirty_bytes -= self.entries.size(at);
        }
        Ok(())
    }

    /// The last batch before an eviction may pass the budget, and this leaves room for an ordinary one.
    fn ceiling(&self) -> usize {
        self.budget + self.budget / 4
    }

    /// Whether large slates have taken it far past its budget.
    pub fn is_overfull(&self) -> bool {
        self.entries.bytes() > self.ceiling().max(SMALL_BYTES)
    }

    pub fn is_full(&self) -> bool {
        self.entries.bytes() + self.index.bytes() + size_of_val(self.dirty.as_slice()) > self.budget
    }

    /// Frees about a third of the budget by dropping the least used entries, the oldest among equals.
    /// None may be dirty. Counts of use are halved, so that what was once popular can leave in time.
    pub fn evict(&mut self) {
        self.batch.clear();
        let mut bytes_by_uses = [0; 256];
        for at in self.entries.iter().filter(|&at| is_worth_keeping(&self.entries, at)) {
            bytes_by_uses[usize::from(self.entries.uses(at))] += self.entries.size(at);
        }
        if self.index.bytes() > self.budget / 2 {
            self.index = Index::new();
        }
        self.index.clear();
        let mut room = self.budget.saturating_sub(self.index.bytes()) / 8 * 5;
        let mut to_drop = bytes_by_uses;
        for bytes in to_drop.iter_mut().rev() {
            let kept = room.min(*bytes);
            (room, *bytes) = (room - kept, *bytes - kept);
        }
        self.entries.retain(|entries, at, size| {
            if !is_worth_keeping(entries, at) {
                return false;
            }
            let owed = &mut to_drop[usize::from(entries.uses(at))];
            let keep = *owed == 0;
            *owed = owed.saturating_sub(size);
            *entries.uses_mut(at) /= 2;
            keep
        });
        self.entries.shrink_to(self.ceiling().max(SMALL_BYTES));
        self.entries.iter().for_each(|at| self.index.insert(self.entries.get(at, Field::Hash), at));
    }
}

#[inline]
fn salted(step: usize, key: Key) -> u32 {
    key.low_hash ^ (step as u32).wrapping_mul(0x9e37_79b9)
}

/// Windows and held events that have gone would crowd out the slates, and a run's filter finds a key absent fast.
fn is_worth_keeping(entries: &Entries, at: At) -> bool {
    entries.state(at) == State::Clean && !entries.record(at).is_empty()
}

/// Room to grow, so that a record that keeps growing moves only a logarithmic number of times.
fn with_slack(length: usize) -> usize {
    length + length / 8 + 4
}
