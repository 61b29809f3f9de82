//! The slates that one call of an updater works on.

use std::time::Instant;

use slatemill_sdk::stream::engine::{EntryVisitor, SlateState, Slates, StoredEntries};
use slatemill_state::{EntryTree, ShardGroup};

use crate::error::Result;
use crate::plan::StepTables;

pub struct SlateBatch {
    pub slates: Slates,
    /// The slot of each of the call's events.
    pub slots: Vec<u32>,
    /// When they began to be loaded.
    pub began: Instant,
    tables: StepTables,
    /// The slot of the first of `slates`. The others follow it.
    first_slot: u32,
}

impl Default for SlateBatch {
    fn default() -> Self {
        let (slates, slots, tables, first_slot) = Default::default();
        Self { slates, slots, began: Instant::now(), tables, first_slot }
    }
}

impl SlateBatch {
    /// Takes up the slates of as many of the first `keys` as fit, and gives how many slates there are.
    pub fn load(
        &mut self,
        group: &mut ShardGroup,
        tables: StepTables,
        keys: &[(u64, &[u8])],
        now: i64,
    ) -> Result<u32> {
        self.began = Instant::now();
        let slots = group.load_leading(tables.slates, keys, now, &mut self.slots)?;
        self.copy(group, tables, 0..slots);
        Ok(slots)
    }

    /// Takes up slots that the group has loaded.
    pub fn copy(&mut self, group: &ShardGroup, tables: StepTables, slots: std::ops::Range<u32>) {
        (self.tables, self.first_slot) = (tables, slots.start);
        self.slates.clear();
        for state in slots.map(|slot| group.state(slot)) {
            // The timer of a window is the engine's.
            let timer = state.timer.filter(|_| !self.slates.policy.is_refused);
            self.slates.push(SlateState { timer, ..state });
        }
    }

    /// Lends out the slates, the slots and the stored entries.
    pub fn with_entries<T>(
        &mut self,
        group: &mut ShardGroup,
        work: impl FnOnce(&mut Slates, &[u32], &mut dyn StoredEntries) -> T,
    ) -> Result<T> {
        let mut stored =
            GroupEntries { group, table: self.tables.entries, first_slot: self.first_slot, failure: Ok(()) };
        let result = work(&mut self.slates, &self.slots, &mut stored);
        Ok(stored.failure.map(|()| result)?)
    }

    /// Puts what the calls have changed into the group, and gives its size.
    pub fn store(&self, group: &mut ShardGroup, now: i64) -> Result<usize> {
        let mut bytes = 0;
        for index in self.slates.changed() {
            bytes += self.store_one(group, index, self.slates.get(index).timer, now)?;
        }
        for slot in self.slates.parked().iter().map(|index| self.first_slot + index) {
            let key = group.key(slot).to_vec();
            let parked = group.add(self.tables.parked, group.shard(slot), &key)?;
            group.put(parked, Some(b"1"), Some(0));
        }
        Ok(bytes)
    }

    /// Puts one slate into the group, with this timer, and gives its size.
    #[inline]
    pub fn store_one(
        &self,
        group: &mut ShardGroup,
        index: u32,
        timer: Option<i64>,
        now: i64,
    ) -> Result<usize> {
        let (slot, mut state) = (self.first_slot + index, SlateState { timer, ..self.slates.get(index) });
        let mut bytes = state.value.map_or(0, <[u8]>::len);
        if let Some(changes) = self.slates.entry_changes(index) {
            bytes += changes.changed.values().flatten().map(Vec::len).sum::<usize>();
            let created = self.tables.may_expire.then_some(now);
            state.has_entries = EntryTree::of(group, self.tables.entries, slot).apply(changes, created)?;
        }
        group.put_state(slot, state);
        Ok(bytes)
    }
}

struct GroupEntries<'a> {
    group: &'a mut ShardGroup,
    table: usize,
    first_slot: u32,
    failure: slatemill_store::Result<()>,
}

impl StoredEntries for GroupEntries<'_> {
    fn scan(&mut self, index: u32, start: &[u8], visit: EntryVisitor) {
        if self.failure.is_ok() {
            self.failure = EntryTree::of(self.group, self.table, self.first_slot + index).scan(start, visit);
        }
    }
}
