//! Rounds that are too large for memory.
//!
//! A thread whose outbox is full sends what it has ahead of the round, and waits until the receivers have it. They sort
//! it on local disk, and apply it with the rest of the round, so the order is that of any other round.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use slatemill_memory::{Budget, Use};
use slatemill_runs::Sorter;

use crate::error::Result;
use crate::messages::{EventBatch, RoundId, each_record};

/// What has come ahead of its round.
pub struct Overflow {
    scratch: PathBuf,
    /// What each sorter may hold.
    memory: usize,
    /// By round, whether they are for [its second half](crate::messages::Call::Overflow), and group.
    sorters: Mutex<BTreeMap<(RoundId, bool, usize), Sorter>>,
}

impl Overflow {
    pub fn new(scratch: &Path, budget: &Budget, groups: usize) -> Self {
        // One round may be applied while the next arrives.
        let memory = budget.share(Use::Rounds) / 2 / groups.max(1);
        Self { scratch: scratch.into(), memory, sorters: Mutex::default() }
    }

    /// Blocks.
    pub fn add(&self, round: RoundId, waits: bool, batches: &[EventBatch]) -> Result {
        let mut sorters = self.sorters.lock();
        batches.iter().try_for_each(|batch| {
            let new = || Sorter::new(&*self.scratch, self.memory);
            sort_batch(sorters.entry((round, waits, batch.group)).or_insert_with(new), batch)
        })
    }

    /// All that came for a round that is complete, by group.
    pub fn take(&self, round: RoundId, waits: bool) -> BTreeMap<usize, Sorter> {
        let mut sorters = self.sorters.lock();
        let complete = sorters.extract_if((round, waits, 0)..=(round, waits, usize::MAX), |_, _| true);
        complete.map(|((.., group), sorter)| (group, sorter)).collect()
    }
}

pub fn sort_batch(sorter: &mut Sorter, batch: &EventBatch) -> Result {
    each_record(&batch.events, |record, bytes| {
        Ok(sorter.push(batch.step as u32, &record.tag.position.0.to_be_bytes(), bytes)?)
    })
}
