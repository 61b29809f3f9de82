//! How a job's events cross the exchange, and so how far members may go on without a straggler.

use super::{Plan, StatefulStep};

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
    pub fn of(plan: &Plan) -> Self {
        let Plan { spec, graph, stateful, sources, .. } = plan;
        let emitters = graph
            .steps
            .iter()
            .zip(&spec.steps)
            .filter(|(streams, step)| streams.on_cycle || step.is_stateful());
        let mut later = graph.steps_after(&Vec::from_iter(emitters.map(|(streams, _)| streams.clone())));
        // A time that a map has set is found late only at the updater, and its dead letter is the source's.
        let mut errors = sources.iter().zip(&graph.sources).filter(|(source, _)| source.is_mapped);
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

#[test]
fn events_lose_their_order_only_where_nothing_can_tell() {
    use serde_json::json;

    let rounds = |steps, sinks| {
        let sources = json!([{"name": "in", "http": {}, "key": "k"}]);
        let spec =
            serde_json::from_value(json!({"sources": sources, "steps": steps, "sinks": sinks})).unwrap();
        let mut job = slatemill_crds::StreamJob::new("job", spec);
        job.metadata.uid = Some("1".into());
        Rounds::of(&Plan::new(&job, "s3://bucket/").unwrap())
    };
    let count = |name: &str, from: &str, ttl: Option<&str>| json!({"name": name, "from": [from], "update": {"builtin": "count"}, "ttl": ttl});
    let (one, sinks) = (json!([count("a", "in", None)]), json!([{"from": "a", "files": {"path": "out/"}}]));
    assert_eq!(rounds(one.clone(), json!([])), Rounds::Unordered);
    assert_eq!(rounds(one, sinks), Rounds::One);
    assert_eq!(rounds(json!([count("a", "in", Some("5s"))]), json!([])), Rounds::One);
    assert_eq!(
        rounds(json!([count("a", "in", None), count("b", "a", None)]), json!([])),
        Rounds::Several(vec![false, true])
    );
}
