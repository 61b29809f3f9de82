//! A job's streams and who reads them, with every name resolved.

use super::{SinkSpec, SourceSpec, Step};
use crate::Problem;

/// The output that carries a source's or a step's dead letters.
const ERRORS: &str = "errors";
/// The output that carries the events that came too late for a window or a join.
const LATE: &str = "late";

/// An index into [`Graph::streams`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamId(pub u16);

/// A named stream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stream {
    /// The name that `from` gives.
    pub name: String,
    /// Who gets each of its events.
    pub readers: Vec<Subscriber>,
    keyed: bool,
}

/// A reader of a stream, by its index in the spec.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subscriber {
    /// A step that keeps nothing.
    Map(usize),
    /// A step with `update` or `join`.
    Updater(usize),
    /// A sink.
    Sink(usize),
}

/// The streams that a source or a step publishes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StepStreams {
    /// Its own stream, then its `outputs`.
    pub outputs: Vec<StreamId>,
    /// Its dead letters.
    pub errors: StreamId,
    /// The events that came too late for it, if it has a window or a join.
    pub late: Option<StreamId>,
    /// Whether an event that leaves it can lead to one that enters it.
    pub on_cycle: bool,
}

/// A valid graph.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Graph {
    /// Every stream.
    pub streams: Vec<Stream>,
    /// What each source publishes, in the spec's order.
    pub sources: Vec<StepStreams>,
    /// What each step publishes, in the spec's order.
    pub steps: Vec<StepStreams>,
}

impl Graph {
    pub(super) fn new(
        sources: &[SourceSpec],
        steps: &[Step],
        sinks: &[SinkSpec],
    ) -> Result<Self, Vec<Problem>> {
        let mut builder = Builder::default();
        for (i, source) in sources.iter().enumerate() {
            let streams = builder.publish(
                &format!("spec.sources[{i}]"),
                &source.name,
                &[],
                source.key.is_some() || source.kafka.is_some(),
                false,
            );
            builder.graph.sources.push(streams);
        }
        for (i, step) in steps.iter().enumerate() {
            let field = format!("spec.steps[{i}]");
            let mut streams = builder.publish(&field, &step.name, &step.outputs, true, true);
            if step.is_timed() {
                builder.refuse_taken(&field, &step.name, LATE, &step.outputs);
                streams.late = Some(builder.add(format!("{}.{LATE}", step.name), true));
            }
            builder.graph.steps.push(streams);
        }
        for (i, step) in steps.iter().enumerate() {
            let reader = if step.is_stateful() { Subscriber::Updater(i) } else { Subscriber::Map(i) };
            let field = format!("spec.steps[{i}].{}", if step.join.is_some() { "join" } else { "from" });
            for name in step.inputs() {
                builder.subscribe(&field, name, reader, step.is_stateful() && step.key.is_none());
            }
        }
        for (i, sink) in sinks.iter().enumerate() {
            builder.subscribe(&format!("spec.sinks[{i}].from"), &sink.from, Subscriber::Sink(i), false);
        }
        let Builder { mut graph, mut problems } = builder;
        if problems.is_empty() {
            let fed = graph.steps_after(&graph.sources);
            for (i, step) in steps.iter().enumerate() {
                graph.steps[i].on_cycle = graph.steps_after(&graph.steps[i..=i])[i];
                if !fed[i] {
                    let message =
                        format!("no source leads to step {:?}; add a stream that one feeds", step.name);
                    problems.push(Problem::new(format!("spec.steps[{i}].from"), message));
                }
            }
        }
        if problems.is_empty() { Ok(graph) } else { Err(problems) }
    }

    /// The stream with this id.
    pub fn stream(&self, id: StreamId) -> &Stream {
        &self.streams[usize::from(id.0)]
    }

    /// Each reader, once for each stream that it reads.
    pub fn readers(&self) -> impl Iterator<Item = (StreamId, Subscriber)> {
        (0..)
            .zip(&self.streams)
            .flat_map(|(id, stream)| stream.readers.iter().map(move |reader| (StreamId(id), *reader)))
    }

    /// For each step, whether the events of `publishers` can lead to it.
    pub fn steps_after(&self, publishers: &[StepStreams]) -> Vec<bool> {
        let mut reached = vec![false; self.steps.len()];
        let mut frontier = Vec::from_iter(publishers);
        while let Some(publisher) = frontier.pop() {
            let streams = publisher.outputs.iter().chain([&publisher.errors]).chain(&publisher.late);
            for reader in streams.flat_map(|id| &self.stream(*id).readers) {
                if let Subscriber::Map(step) | Subscriber::Updater(step) = *reader
                    && !std::mem::replace(&mut reached[step], true)
                {
                    frontier.push(&self.steps[step]);
                }
            }
        }
        reached
    }
}

#[derive(Default)]
struct Builder {
    graph: Graph,
    problems: Vec<Problem>,
}

impl Builder {
    fn publish(
        &mut self,
        field: &str,
        name: &str,
        outputs: &[String],
        keyed: bool,
        errors_keyed: bool,
    ) -> StepStreams {
        if self.graph.streams.iter().any(|stream| stream.name == name) {
            let message = format!("{name:?} is taken by another source or step; give each its own name");
            self.problems.push(Problem::new(format!("{field}.name"), message));
        }
        let mut ids = vec![self.add(name.into(), keyed)];
        for (i, output) in outputs.iter().enumerate() {
            self.refuse_taken(field, name, output, &outputs[..i]);
            ids.push(self.add(format!("{name}.{output}"), keyed));
        }
        StepStreams {
            outputs: ids,
            errors: self.add(format!("{name}.{ERRORS}"), errors_keyed),
            late: None,
            on_cycle: false,
        }
    }

    fn refuse_taken(&mut self, field: &str, step: &str, output: &str, others: &[String]) {
        if output == ERRORS || others.iter().any(|other| other == output) {
            let message = format!("the stream {step}.{output} exists already; choose another name");
            self.problems.push(Problem::new(format!("{field}.outputs"), message));
        }
    }

    fn add(&mut self, name: String, keyed: bool) -> StreamId {
        self.graph.streams.push(Stream { name, readers: Vec::new(), keyed });
        // The schema's limits on sources, steps and outputs keep this in range.
        StreamId(self.graph.streams.len() as u16 - 1)
    }

    fn subscribe(&mut self, field: &str, name: &str, reader: Subscriber, needs_keys: bool) {
        let streams = &mut self.graph.streams;
        let message = match streams.iter_mut().find(|stream| stream.name == name) {
            None => {
                let names = streams.iter().map(|stream| stream.name.as_str());
                let known: Vec<_> = names.filter(|name| !name.ends_with(&format!(".{ERRORS}"))).collect();
                format!("there is no stream {name:?}; the streams are {}", known.join(", "))
            }
            Some(stream) if stream.readers.contains(&reader) => {
                format!("the stream {name:?} is listed twice")
            }
            Some(stream) if !stream.keyed && needs_keys => {
                let fix =
                    if name.contains('.') { "the step's `key`" } else { "the source's `key`, or the step's" };
                format!("an updater needs keys, and the stream {name:?} has none; set {fix}")
            }
            Some(stream) => return stream.readers.push(reader),
        };
        self.problems.push(Problem::new(field, message));
    }
}
