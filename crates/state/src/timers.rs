//! Finding due timers without holding them all.
//!
//! A slate's record is the truth about its timer; the queue only says when to look. Every timer before the
//! horizon has an entry in the queue, at its time or earlier. Those beyond are found in the runs' timer
//! sections once the queue is empty. So a timer that is merely put off, as most are, costs nothing.

use std::collections::BTreeSet;

use slatemill_sdk::stream::engine::split_sortable;
use slatemill_store::Result;

use crate::Shards;
use crate::key::{SectionKind, encode_timer};
use crate::stack::RunStack;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Timer {
    pub time: i64,
    pub key: Box<[u8]>,
    pub shard: u32,
}

pub(crate) struct TimerQueue {
    queue: BTreeSet<Timer>,
    /// None when the queue covers every timer.
    horizon: Option<Timer>,
    capacity: usize,
}

impl TimerQueue {
    /// A queue that covers nothing until it is refilled.
    pub fn new(capacity: usize) -> Self {
        let horizon = Some(Timer { time: i64::MIN, key: Box::default(), shard: 0 });
        Self { queue: BTreeSet::new(), horizon, capacity: capacity.max(4) }
    }

    /// No timer is earlier than this.
    pub fn next(&self) -> Option<i64> {
        self.queue.first().or(self.horizon.as_ref()).map(|timer| timer.time)
    }

    /// Notes a timer, and says whether it is before the horizon.
    pub fn add(&mut self, time: i64, key: &[u8], shard: u32) -> bool {
        if self.horizon.as_ref().is_some_and(|horizon| (time, key) >= (horizon.time, &horizon.key)) {
            return false;
        }
        self.queue.insert(Timer { time, key: key.into(), shard });
        if self.queue.len() > self.capacity
            && let Some(middle) = self.queue.iter().nth(self.capacity / 2).cloned()
        {
            self.queue.split_off(&middle);
            self.horizon = Some(middle);
        }
        true
    }

    /// Takes the first entries that are due. The caller must `add` whatever timers their slates have.
    pub fn take_due(&mut self, clock: i64, limit: usize) -> Vec<Timer> {
        let due = self.queue.iter().take_while(|timer| timer.time <= clock).take(limit).count();
        (0..due).filter_map(|_| self.queue.pop_first()).collect()
    }

    pub fn needs_refill(&self, clock: i64) -> bool {
        self.queue.is_empty() && self.horizon.as_ref().is_some_and(|horizon| horizon.time <= clock)
    }

    /// Moves the horizon on. The queue must be empty, and `runs` must hold every change so far.
    pub fn refill(&mut self, runs: &RunStack, step: usize, shards: &Shards) -> Result<()> {
        let Some(horizon) = &self.horizon else { return Ok(()) };
        let mut start = Vec::new();
        encode_timer(horizon.time, &horizon.key, &mut start);
        let mut refilled = Self { horizon: None, ..Self::new(self.capacity) };
        for shard in shards.iter() {
            let mut entries = runs.from(SectionKind::Timers, step, shard, &start)?;
            while let Some((entry, _)) = entries.next()? {
                if let Some((time, key)) = split_sortable(entry).filter(|_| entry >= start.as_slice())
                    && !refilled.add(time, key, shard)
                {
                    break;
                }
            }
        }
        *self = refilled;
        Ok(())
    }
}
