//! How a job's events cross the exchange, and so how far members may go on without a straggler.

use slatemill_crds::StreamJobSpec;
use slatemill_crds::stream::Graph;

use super::step::StatefulStep;

/// The rounds of a tick.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rounds {
    /// One, and no step can tell the order of its events.
    Unordered,
    One,
    /// What a member emits as it applies a round may cross the exchange again. For each step: whether it may get such events.
    Several(Vec<bool>),
}

impl Rounds {
    /// `is_mapped` says of each source whether maps may set the times that its watermark goes by.
    pub fn new(
        spec: &StreamJobSpec,
        graph: &Graph,
        stateful: &[StatefulStep],
        is_mapped: impl Iterator<Item = bool>,
    ) -> Self {
        let emitters = graph
            .steps
            .iter()
            .zip(&spec.steps)
            .filter(|(streams, step)| streams.on_cycle || step.is_stateful());
        let mut later = graph.steps_after(&Vec::from_iter(emitters.map(|(streams, _)| streams.clone())));
        // A time that a map has set is found late only at the updater, and its dead letter is the source's.
        let mut errors = is_mapped.zip(&graph.sources).filter(|(is_mapped, _)| *is_mapped);
        if errors.any(|(_, streams)| !graph.stream(streams.errors).readers.is_empty()) {
            later.fill(true);
        }
        // Whether a slate has expired depends on when its events come.
        let is_order_free = |step: &StatefulStep| step.combines && spec.steps[step.step].ttl.is_none();
        if graph.steps.iter().any(|step| step.on_cycle) || stateful.iter().any(|step| later[step.step]) {
            Self::Several(later)
        } else if spec.event_time.is_none() && stateful.iter().all(is_order_free) {
            Self::Unordered
        } else {
            Self::One
        }
    }

    /// Whether a straggler may yet emit to the step at this place in the spec.
    pub fn must_wait(&self, step: usize) -> bool {
        matches!(self, Self::Several(later) if later[step])
    }
}
