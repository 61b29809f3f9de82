//! Counts what one thread does, by the batch.

use std::time::Duration;

use slatemill_protocol::stream::{DEAD_LETTERS, EVENTS, LATE_EVENTS};
use slatemill_slates::Lane;

use crate::plan::Plan;
use crate::tally::{StepLoad, Tally};

/// Only a key with this share of some batch can be among the hottest of its step.
const NOTABLE: usize = 32;

pub struct Meter {
    pub source_events: i64,
    pub dead_letters: i64,
    pub late_events: i64,
    /// The events of each stream.
    pub streams: Vec<u64>,
    steps: Vec<StepLoad>,
    shards: usize,
    per_slot: Vec<u32>,
}

impl Meter {
    pub fn new(plan: &Plan) -> Self {
        Self {
            source_events: 0,
            dead_letters: 0,
            late_events: 0,
            streams: vec![0; plan.graph.streams.len()],
            steps: vec![StepLoad::default(); plan.spec.steps.len()],
            shards: plan.spec.shards as usize,
            per_slot: Vec::new(),
        }
    }

    /// An updater has had one event for each of `slots`.
    pub fn note_batch(&mut self, step: usize, lane: &Lane, slots: &[u32], took: Duration) {
        let load = &mut self.steps[step];
        load.time += took;
        load.shards.resize(self.shards, 0);
        self.per_slot.clear();
        self.per_slot.resize(slots.iter().max().map_or(0, |last| *last as usize + 1), 0);
        slots.iter().for_each(|slot| self.per_slot[*slot as usize] += 1);
        for (slot, &events) in (0..).zip(&self.per_slot) {
            load.shards[lane.shard(slot) as usize] += u64::from(events);
            if events as usize * NOTABLE >= slots.len() {
                load.note_key(&String::from_utf8_lossy(lane.key(slot)), events.into());
            }
        }
    }

    /// All that it has counted since the last time.
    pub fn take(&mut self, plan: &Plan) -> Tally {
        let Self { source_events, dead_letters, late_events, streams, steps, .. } =
            std::mem::replace(self, Self::new(plan));
        let late = plan.spec.event_time.map(|_| (LATE_EVENTS, late_events));
        let counters = [(EVENTS, source_events), (DEAD_LETTERS, dead_letters)].into_iter().chain(late);
        let streams = plan.graph.streams.iter().zip(streams).filter(|(_, events)| *events > 0);
        let steps = plan.spec.steps.iter().zip(steps).filter(|(_, load)| !load.shards.is_empty());
        Tally {
            counters: counters.map(|(name, count)| (name.into(), count)).collect(),
            streams: streams.map(|(stream, events)| (stream.name.clone(), events)).collect(),
            steps: steps.map(|(step, load)| (step.name.clone(), load)).collect(),
            ..Tally::default()
        }
    }
}
