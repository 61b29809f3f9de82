//! Changes to a step's state that call no function.

use slatemill_sdk::stream::Event;
use slatemill_sdk::stream::engine::{Slates, StoredEntries};
use slatemill_state::{EntryTree, ShardGroup, hash, hash_beside, owner_of_page, shard_of};

use super::limits::BATCH_EVENTS;
use super::slate_batch::SlateBatch;
use super::window_key::WindowKey;
use crate::error::{EpochError, Result};
use crate::plan::{StatefulStep, StepTables};

/// The most trees that one checkpoint looks at for one step in one group.
const MOST_SWEPT: usize = 16 << 10;

pub struct Upkeep<'a> {
    group: &'a mut ShardGroup,
    step: &'a StatefulStep,
    /// The running time.
    now: i64,
    batch: SlateBatch,
    /// How many more timers the step has.
    pub timer_growth: i64,
}

impl<'a> Upkeep<'a> {
    pub fn new(group: &'a mut ShardGroup, step: &'a StatefulStep, now: i64) -> Self {
        Self { group, step, now, batch: SlateBatch::default(), timer_growth: 0 }
    }

    /// Lets the timers fire that the end of the input had left, since there is more input.
    pub fn unpark(&mut self) -> Result {
        let StepTables { slates, parked, .. } = self.step.tables;
        while let due @ 1.. = self.group.due(parked, i64::MAX, self.now, BATCH_EVENTS)? {
            for slot in 0..due {
                let key = self.group.key(slot).to_vec();
                let owner = self.group.add(slates, self.group.shard(slot), &key)?;
                self.edit(owner, |slates, stored| slates.unpark(0, stored))?;
                self.group.put(slot, None, None);
            }
        }
        Ok(())
    }

    /// Deletes the entries of slates that have expired. A tree's timer is the running time at which it was last looked at.
    pub fn sweep_entries(&mut self, ttl: i64) -> Result {
        let (StepTables { slates, entries, .. }, mut swept) = (self.step.tables, 0);
        while swept < MOST_SWEPT
            && let due @ 1.. =
                self.group.due(entries, self.now.saturating_sub(ttl), self.now, BATCH_EVENTS)?
        {
            for root in 0..due {
                let key = owner_of_page(self.group.key(root)).to_vec();
                let owner = self.group.add(slates, self.group.shard(root), &key)?;
                if self.group.state(owner).has_entries {
                    let page = self.group.value(root).map(<[u8]>::to_vec);
                    self.group.put(root, page.as_deref(), Some(self.now));
                } else {
                    EntryTree::of(self.group, entries, owner).clear()?;
                }
            }
            swept += due as usize;
        }
        Ok(())
    }

    /// Drops the timers up to `time` unfired. A window or a join's key goes whole, or it would still emit.
    pub fn drop_timers(&mut self, time: i64) -> Result {
        while let due @ 1.. = self.group.due(self.step.tables.slates, time, self.now, BATCH_EVENTS)? {
            for slot in 0..due {
                match self.step.is_timed() {
                    true => self.delete(slot)?,
                    false => self.edit(slot, |slates, stored| drop(slates.pop_timer(0, stored)))?,
                }
            }
        }
        Ok(())
    }

    /// Deletes a key's slate or windows, with their timers and entries.
    pub fn erase(&mut self, key: &str, shards: u32) -> Result {
        let (StepTables { slates, entries, parked, .. }, hash) = (self.step.tables, hash(key.as_bytes()));
        let names = match self.step.window() {
            Some(_) => self.group.keys(slates, shard_of(hash, shards), &WindowKey::prefix(key))?,
            None => vec![key.into()],
        };
        for name in names {
            self.group.load(slates, &[(hash_beside(&name, hash), &name)], self.now, &mut Vec::new())?;
            self.delete(0)?;
            // Those of a slate that has expired may still be there.
            EntryTree::of(self.group, entries, 0).clear()?;
            let slot = self.group.add(parked, self.group.shard(0), &name)?;
            self.group.put(slot, None, None);
        }
        Ok(())
    }

    fn delete(&mut self, slot: u32) -> Result {
        let deleted = self.edit(slot, |slates, stored| {
            slates.change(0, &Event::timer("", 0, ""), stored, |slate| {
                slate.delete();
                Ok(())
            })
        });
        deleted?.map_err(EpochError::transient)
    }

    fn edit<T>(
        &mut self,
        slot: u32,
        edit: impl FnOnce(&mut Slates, &mut dyn StoredEntries) -> T,
    ) -> Result<T> {
        self.batch.copy(self.group, self.step.tables, slot..slot + 1);
        let result = self.batch.with_entries(self.group, |slates, _, stored| edit(slates, stored))?;
        self.timer_growth += self.batch.slates.timer_growth;
        self.batch.store(self.group, self.now).map(|_| result)
    }
}
