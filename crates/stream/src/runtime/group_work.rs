//! What each group has to do in a round.

use slatemill_runs::Sorter;

use super::context::RuntimeContext;
use crate::messages::{EventBatch, RoundId};
use crate::plan::StatefulStep;
use crate::progress::Steps;

/// It is done in the order of its fields, on one thread, so that what a key emits keeps the order of its calls. Steps are
/// given by their places among the stateful ones.
pub struct GroupWork {
    pub group: usize,
    /// The steps whose timers, which the end of the input had left, may fire again.
    pub unparks: Vec<usize>,
    /// The steps whose timers fire by the wall clock.
    pub timers: Vec<usize>,
    /// Whether its updaters get what the tick releases.
    pub releases: bool,
    /// Its events, and those that came ahead of their round.
    pub batches: Vec<EventBatch>,
    pub overflow: Option<Sorter>,
}

impl GroupWork {
    /// That of the groups which have any, for these `steps` in the round `id` of the tick in hand.
    pub fn all(context: &RuntimeContext, id: RoundId, steps: Steps, batches: Vec<EventBatch>) -> Vec<Self> {
        let RuntimeContext { plan, rounds, tick, state, exchange, .. } = context;
        let mut overflow = exchange.overflow.take(id, steps == Steps::Waiting);
        let (is_first, place) = (id.depth == 0, |step: &StatefulStep| step.tables.slates);
        let own = || plan.stateful.iter().filter(|step| is_first && steps.includes(rounds, step.step));
        let timers = Vec::from_iter(own().filter(|_| tick.timers).map(place));
        let is_fed = |step: &&StatefulStep| {
            let mut sources = tick.pieces.iter().map(|piece| piece.source);
            sources.any(|source| plan.spec.sources[source].watermark && step.sources.contains(&source))
        };
        let mut all = Vec::from_iter(state.groups.iter().enumerate().map(|(group, slates)| {
            let slates = slates.lock();
            let parked = own().filter(|step| slates.next_timer(step.tables.parked).is_some());
            Self {
                group,
                unparks: parked.filter(is_fed).map(place).collect(),
                timers: timers.clone(),
                releases: is_first && steps != Steps::Waiting && tick.release.is_some(),
                batches: Vec::new(),
                overflow: overflow.remove(&group),
            }
        }));
        batches.into_iter().for_each(|batch| all[batch.group].batches.push(batch));
        all.retain(|work| !work.is_empty());
        // The largest go first, so that no thread starts on one while the others are finishing.
        all.sort_by_cached_key(|work| !work.batches.iter().map(|batch| batch.events.len()).sum::<usize>());
        all
    }

    fn is_empty(&self) -> bool {
        let has_events = !self.batches.is_empty() || self.overflow.is_some();
        self.unparks.is_empty() && self.timers.is_empty() && !self.releases && !has_events
    }
}
