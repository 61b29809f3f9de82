//! What a `StreamJob` asks for.

use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{EventTime, Graph, KafkaSink, SinkSpec, SourceSpec, State, Step, StreamJobStatus, StreamTable};
use crate::{CommonSpec, Duration, Function, Job, Problem, Size, schema};

/// A graph of sources, maps, updaters and sinks, joined by named streams.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "slatemill.dev",
    version = "v1alpha1",
    kind = "StreamJob",
    doc = "A MapUpdate job: streams of events that update one slate per key, exactly once.",
    namespaced,
    shortname = "sj",
    category = "slatemill",
    status = "StreamJobStatus",
    scale(
        spec_replicas_path = ".spec.workers",
        status_replicas_path = ".status.workers",
        label_selector_path = ".status.selector"
    ),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Ready")].status"#
    ),
    printcolumn(name = "Workers", type_ = "integer", json_path = ".status.workers"),
    printcolumn(name = "Lag", type_ = "string", json_path = ".status.lag"),
    printcolumn(name = "Rate", type_ = "integer", json_path = ".status.eventsPerSecond"),
    printcolumn(name = "Checkpoint", type_ = "date", json_path = ".status.checkpoint.time"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.message")
)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = schema::immutable(&["shards"]))]
pub struct StreamJobSpec {
    /// The fields that both kinds have.
    #[serde(flatten)]
    pub common: CommonSpec,
    /// Where events come from. Each source publishes a stream under its own name.
    #[schemars(length(min = 1, max = 64))]
    pub sources: Vec<SourceSpec>,
    /// The maps, updaters and joins. Each publishes a stream under its own name. Cycles are allowed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128))]
    pub steps: Vec<Step>,
    /// Where streams are written.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub sinks: Vec<SinkSpec>,
    /// Small reference data for functions to look up.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub tables: Vec<StreamTable>,
    /// How often an event may take effect.
    #[serde(default)]
    pub delivery: Delivery,
    /// Runs events in the order of their times. A window or a join implies it. Default: in the order of their sources.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event_time: Option<EventTime>,
    /// What happens when an event cannot be parsed or a function fails on it.
    #[serde(default)]
    pub on_error: OnError,
    /// How many steps on a cycle an event and its ancestors may pass. One more is an error.
    #[serde(default = "crate::default::number::<u16, 32>")]
    #[schemars(range(min = 1, max = 10_000))]
    pub max_hops: u16,
    /// How often changes are committed and sinks publish. A waiting HTTP post brings a checkpoint forward. Default: 5s,
    /// and up to 20s while only a trickle of events comes and the state is in a bucket.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint_interval: Option<Duration>,
    /// How many shards keys hash to, and so the most workers that can share the job. Immutable.
    #[serde(default = "crate::default::number::<u32, 256>")]
    #[schemars(range(min = 1, max = 4096))]
    pub shards: u32,
    /// How much memory each worker keeps slates in. Default: from `resources`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slate_cache: Option<Size>,
    /// Where checkpoints are kept.
    #[serde(default)]
    pub state: State,
    /// Who can reach the HTTP routes.
    #[serde(default)]
    pub http: Http,
}

impl StreamJobSpec {
    /// Resolves the names of its streams, or gives every reason why it cannot be done.
    pub fn graph(&self) -> Result<Graph, Vec<Problem>> {
        Graph::new(&self.sources, &self.steps, &self.sinks)
    }

    /// The usual time between two checkpoints.
    pub fn checkpoint_interval(&self) -> std::time::Duration {
        self.checkpoint_interval.map_or(std::time::Duration::from_secs(5), |interval| interval.0)
    }

    /// What that may grow to under a trickle, whose bill is mostly for checkpoints.
    pub fn longest_checkpoint_interval(&self) -> std::time::Duration {
        self.checkpoint_interval.map_or(std::time::Duration::from_secs(20), |interval| interval.0)
    }

    /// Its `eventTime`, or the default one if a window or a join implies that.
    pub fn implied_event_time(&self) -> Option<EventTime> {
        self.event_time.or(self.steps.iter().any(Step::is_timed).then(EventTime::default))
    }
}

/// How often an event may take effect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Delivery {
    /// After a failure all workers return to the last checkpoint, and the sources are read again from there.
    #[default]
    ExactlyOnce,
    /// After a failure the other workers keep their slates, and nothing is read again. What the failed worker did
    /// since the last checkpoint is lost.
    AtMostOnce,
}

/// What happens to an event that fails.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum OnError {
    /// The job holds at its last checkpoint, Stalled, until it is edited.
    #[default]
    Stop,
    /// The event and its error go to the stream `<name>.errors` and to `dead-letters/` under `state.path`.
    DeadLetter,
}

/// Access to the HTTP routes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = schema::require(
    "!self.expose || self.anonymous || has(self.readTokenSecret) || has(self.writeTokenSecret)",
    "expose needs readTokenSecret or writeTokenSecret, or anonymous: true"
))]
pub struct Http {
    /// Whether to add a Service. Otherwise workers listen on their pods' loopback, for `kubectl port-forward`.
    #[serde(default)]
    pub expose: bool,
    /// A Secret whose key `token` must be shown, as a bearer token, to read slates.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub read_token_secret: Option<String>,
    /// A Secret whose key `token` must be shown, as a bearer token, to post events and to erase keys.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub write_token_secret: Option<String>,
    /// Whether an exposed route that has no token is open to anyone. Otherwise it is closed.
    #[serde(default)]
    pub anonymous: bool,
}

impl Http {
    /// The port on which a pod serves the routes.
    pub const PORT: u16 = 8080;
    /// The variable in which a worker gets the token for reading slates.
    pub const READ_TOKEN: &str = "SLATEMILL_READ_TOKEN";
    /// The variable in which a worker gets the token for posting events.
    pub const WRITE_TOKEN: &str = "SLATEMILL_WRITE_TOKEN";
}

impl StreamJob {
    /// `state.path` or its default, as a job file would give it.
    pub fn state_path(&self) -> String {
        let namespace = self.metadata.namespace.as_deref().unwrap_or("default");
        self.spec.state.path.clone().unwrap_or_else(|| format!("_slatemill/{namespace}/{}/", self.name_any()))
    }
}

impl Job for StreamJob {
    type Status = StreamJobStatus;

    fn common(&self) -> &CommonSpec {
        &self.spec.common
    }

    fn common_mut(&mut self) -> &mut CommonSpec {
        &mut self.spec.common
    }

    fn status(&self) -> Option<&StreamJobStatus> {
        self.status.as_ref()
    }

    fn set_status(&mut self, status: Option<StreamJobStatus>) {
        self.status = status;
    }

    fn functions(&self) -> Vec<(String, &Function)> {
        (self.spec.steps.iter().enumerate())
            .flat_map(|(i, step)| {
                step.functions().map(move |(field, it)| (format!("spec.steps[{i}].{field}"), it))
            })
            .collect()
    }

    fn own_problems(&self) -> Vec<Problem> {
        let mut problems = self.spec.graph().err().unwrap_or_default();
        for (field, function) in self.functions() {
            let sql = function.sql.as_ref();
            problems.extend(sql.map(|_| Problem::new(format!("{field}.sql"), "is only for a MapReduceJob")));
        }
        let cache = self.spec.slate_cache;
        problems.extend(cache.and_then(|cache| self.common().memory_limit()?.slate_cache_problem(cache)));
        let topics = self.spec.sources.iter().filter(|source| source.kafka.is_some()).count();
        problems.extend(self.common().memory_limit().and_then(|limit| limit.kafka_problem(topics as u64)));
        if self.spec.checkpoint_interval().as_millis() < 10 {
            problems.push(Problem::new("spec.checkpointInterval", "must be at least 10ms"));
        }
        for (i, source) in self.spec.sources.iter().enumerate() {
            problems.extend(source.problems(&format!("spec.sources[{i}]")));
            let pattern = source.kafka.as_ref().and_then(|kafka| Some((kafka, kafka.pattern()?.ok()?)));
            let is_read = |sink: &&KafkaSink| {
                pattern.as_ref().is_some_and(|(kafka, pattern)| {
                    kafka.cluster.brokers == sink.at.cluster.brokers && pattern.is_match(&sink.at.topic)
                })
            };
            problems.extend(self.spec.sinks.iter().flat_map(|sink| &sink.kafka).find(is_read).map(|sink| {
                let cause = format!("matches {}, so the job would read what it writes", sink.at.topic);
                Problem::new(format!("spec.sources[{i}].kafka.topicPattern"), cause)
            }));
        }
        for (i, table) in self.spec.tables.iter().enumerate() {
            problems.extend(table.problems(&format!("spec.tables[{i}]"), &self.spec.tables[..i]));
        }
        if self.spec.implied_event_time().is_some()
            && !self.spec.sources.iter().any(|source| source.watermark)
        {
            let cause = "eventTime needs a source to go by; remove watermark: false from one";
            problems.push(Problem::new("spec.sources", cause));
        }
        for (i, sink) in self.spec.sinks.iter().enumerate() {
            if sink.kafka.is_some() && self.spec.sinks[..i].contains(sink) {
                problems.push(Problem::new(
                    format!("spec.sinks[{i}]"),
                    "writes the same stream to the same topic as an earlier sink",
                ));
            }
            problems.extend(
                sink.files.iter().flat_map(|files| files.problems(&format!("spec.sinks[{i}].files"))),
            );
        }
        problems.extend(self.spec.state.problem());
        for (i, step) in self.spec.steps.iter().enumerate() {
            let in_spec =
                |Problem { field, message }| Problem::new(format!("spec.steps[{i}].{field}"), message);
            problems.extend(step.problems().into_iter().map(in_spec));
            let updaters = step.functions().filter(|(field, _)| *field != "map");
            problems.extend(
                updaters.filter_map(|(field, function)| function.map_only_problem(field)).map(in_spec),
            );
        }
        problems
    }
}
