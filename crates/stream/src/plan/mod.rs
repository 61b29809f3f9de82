//! A job's spec with its names, paths and fields resolved.

mod event;
mod line_index;
mod parser;
mod rounds;
mod step;
mod time;
mod window;

use std::sync::Arc;
use std::time::Duration;

use slatemill_connectors::{
    FolderSink, Sink, Source, SourceKind, SpecContext, SpoolTarget, build_sink, build_source,
};
use slatemill_crds::stream::{Graph, Step, StreamId, StreamTable, Subscriber};
use slatemill_crds::{Job, StreamJob, StreamJobSpec};
use slatemill_formats::partition_folder;
use slatemill_state::{Layout, RestorePoint, StateFolder, TableSpec};
use slatemill_store::Location;

pub use self::event::{NO_KEY, ParsedEvent};
pub use self::line_index::LineIndex;
pub use self::parser::{
    EventParser, MAX_KEY_BYTES, NOT_TEXT, TOO_FAR_AHEAD, millis, unfit_key, within_limit,
};
pub use self::rounds::Rounds;
pub use self::step::{
    ENTRY_TABLE, HELD_TABLE, PARKED_TABLE, Selector, StatefulStep, StepKind, StepTables, WINDOW_TABLE,
    WindowAssigner, WindowPlan, aggregation_of,
};
pub use self::window::WindowGrid;
use crate::error::{EpochError, Result};

pub struct Plan {
    /// With the `eventTime` that it implies.
    pub spec: StreamJobSpec,
    pub graph: Graph,
    pub root: Location,
    pub state: StateFolder,
    pub restore_from: Option<RestorePoint>,
    /// For each step, the folder of its `initialSlates`.
    pub seeds: Vec<Option<Location>>,
    /// The archive of `code`, and for each of the spec's `tables`, its paths.
    pub code: Option<Location>,
    pub table_paths: Vec<Vec<String>>,
    pub sources: Vec<SourcePlan>,
    /// For each step.
    pub selectors: Vec<Option<Selector>>,
    /// The updaters and joins, in the spec's order.
    pub stateful: Vec<StatefulStep>,
    /// Everything that keeps slates: those of the stateful steps, each source's ledger, and the steps' further tables.
    pub tables: Vec<TableSpec>,
    /// Those of the spec, and lastly that of the dead letters.
    pub sinks: Vec<Arc<dyn Sink>>,
}

pub struct SourcePlan {
    pub kind: &'static SourceKind,
    pub connector: Arc<dyn Source>,
    pub parser: EventParser,
    /// Whether the watermark goes by it, and by the times that maps may give its events.
    pub is_mapped: bool,
}

impl Plan {
    pub fn new(job: &StreamJob, root: &str) -> Result<Self> {
        if let Some(problem) = job.problems().first() {
            return Err(EpochError::job(problem));
        }
        let spec = &StreamJobSpec { event_time: job.spec.implied_event_time(), ..job.spec.clone() };
        let graph = spec.graph().map_err(|_| EpochError::job("the graph is not valid"))?;
        let (state, root) = (Self::state_folder(job, root)?, Location::parse(root)?);
        let context = SpecContext { job, root: &root };
        let mut sinks: Vec<_> =
            spec.sinks.iter().map(|sink| build_sink(sink, &context)).collect::<Result<_, _>>()?;
        sinks.push(Arc::new(FolderSink(state.dead_letters()?)));

        let mut sources = Vec::new();
        for (source, streams) in spec.sources.iter().zip(&graph.sources) {
            let (kind, connector) = build_source(source, &context)?;
            let readers = &graph.stream(streams.outputs[0]).readers;
            let needs_key = |reader: &Subscriber| matches!(reader, Subscriber::Updater(step) if spec.steps[*step].key.is_none());
            let feeds_updater = readers.iter().any(needs_key);
            let max_ahead = spec.event_time.map(|spec| spec.max_ahead);
            let parser = EventParser::new(source, kind.has_records, feeds_updater, max_ahead)
                .map_err(|error| EpochError::job(format!("source {:?}: {error}", source.name)))?;
            for (sink, folder) in sinks.iter().filter_map(|sink| Some((sink, sink.folder()?))) {
                let file = match sink.spool_target() {
                    Some(SpoolTarget::Files(files)) => {
                        let partition = String::from_iter(
                            files
                                .spec
                                .partition_by
                                .iter()
                                .map(|name| partition_folder(name, Some("0")) + "/"),
                        );
                        partition + &state.rolled_file(0, 0, (0, 0), &files.extension())
                    }
                    _ => state.sink_file(0, 0, 0),
                };
                if connector.would_read(&folder.join(&file)?) {
                    let cause =
                        format!("source {:?} would read what the job writes to {folder}", source.name);
                    return Err(EpochError::job(format!("{cause}; give them separate folders")));
                }
            }
            let is_mapped = spec.event_time.is_some()
                && source.watermark
                && may_set_times(spec, &graph, &streams.outputs);
            sources.push(SourcePlan { kind, connector, parser, is_mapped });
        }
        let seed = |step: &Step| step.initial_slates.as_ref().map(|path| context.resolve(path)).transpose();
        let seeds = spec.steps.iter().map(seed).collect::<Result<_, _>>()?;
        let code = spec.common.code.as_ref().map(|code| context.resolve(&code.path)).transpose()?;
        let paths = |table: &StreamTable| table.files.paths.iter().map(|path| context.expand(path)).collect();
        let table_paths = spec.tables.iter().map(paths).collect::<Result<_, slatemill_store::Error>>()?;
        let restore_point = |path: &String| RestorePoint::new(&root, &context.expand(path)?);
        let restore_from = spec.state.restore_from.as_ref().map(restore_point).transpose()?;
        let selectors =
            spec.steps.iter().map(Selector::new).collect::<Result<_, _>>().map_err(EpochError::job)?;
        let ledgers = sources.iter().zip(&spec.sources).map(|(SourcePlan { kind, .. }, source)| TableSpec {
            name: format!("{}{}", kind.ledger_prefix, source.name),
            ttl: kind.ledger_ttl,
        });
        let ((stateful, tables), spec) = (StatefulStep::all(spec, &graph, ledgers.collect()), spec.clone());
        Ok(Self {
            spec,
            graph,
            root,
            state,
            restore_from,
            seeds,
            code,
            table_paths,
            sources,
            selectors,
            stateful,
            tables,
            sinks,
        })
    }

    /// Needs nothing of the spec but `state.path`, so that a job with a broken graph can still publish.
    pub fn state_folder(job: &StreamJob, root: &str) -> Result<StateFolder> {
        let path = SpecContext { job, root: &Location::parse(root)? }.resolve(&job.state_path())?;
        let uid = job.metadata.uid.as_deref().ok_or_else(|| EpochError::job("the job has no UID"))?;
        Ok(StateFolder::new(&path, uid)?)
    }

    /// Each sink that has a folder, by its index. Its place in this list is in the names of its files.
    pub fn folders(&self) -> impl Iterator<Item = (usize, &Location)> {
        self.sinks.iter().enumerate().filter_map(|(index, sink)| Some((index, sink.folder()?)))
    }

    /// The folders of the spec's own sinks.
    pub fn sink_folders(&self) -> Vec<Location> {
        self.sinks[..self.dead_letter_sink()].iter().filter_map(|sink| sink.folder().cloned()).collect()
    }

    pub fn dead_letter_sink(&self) -> usize {
        self.sinks.len() - 1
    }

    /// The tables that `layout` has and the job does not.
    pub fn dropped_tables<'a>(&self, layout: &'a Layout) -> Vec<&'a str> {
        layout.steps().filter(|stored| self.tables.iter().all(|table| table.name != *stored)).collect()
    }

    pub fn rounds(&self) -> Rounds {
        Rounds::new(
            &self.spec,
            &self.graph,
            &self.stateful,
            self.sources.iter().map(|source| source.is_mapped),
        )
    }

    /// Only a bucket charges for checkpoints.
    pub fn longest_checkpoint_interval(&self) -> Duration {
        let is_local = self.state.path.as_path().is_some();
        if is_local { self.spec.checkpoint_interval() } else { self.spec.longest_checkpoint_interval() }
    }

    /// The step at this place in the spec, if it is an updater or a join.
    pub fn stateful_at(&self, step: usize) -> Option<&StatefulStep> {
        self.stateful.binary_search_by_key(&step, |stateful| stateful.step).ok().map(|at| &self.stateful[at])
    }

    pub fn stateful_named(&self, name: &str) -> Option<&StatefulStep> {
        self.stateful.iter().find(|stateful| stateful.name == name)
    }

    /// The index in [`Self::tables`] of a source's ledger.
    pub fn ledger(&self, source: usize) -> usize {
        self.stateful.len() + source
    }

    /// Whether the table with this index is a ledger of idempotency keys.
    pub fn has_keys(&self, table: usize) -> bool {
        let source = table.checked_sub(self.ledger(0)).and_then(|source| self.sources.get(source));
        source.is_some_and(|source| source.kind.is_pushed)
    }

    /// What the watermark knows lines of this source and origin by.
    pub fn input_name(&self, source: usize, origin: &str) -> String {
        let name = &self.spec.sources[source].name;
        if self.sources[source].kind.has_watermark_per_origin {
            format!("{name}: {origin}")
        } else {
            name.clone()
        }
    }
}

/// Whether the events of `streams` pass a map that may set their times, on their way to an updater. No built-in sets one.
fn may_set_times(spec: &StreamJobSpec, graph: &Graph, streams: &[StreamId]) -> bool {
    streams.iter().flat_map(|stream| &graph.stream(*stream).readers).any(|reader| match *reader {
        Subscriber::Map(step) if !graph.steps[step].on_cycle => {
            let is_custom = spec.steps[step].map.as_ref().is_some_and(|map| map.builtin.is_none());
            let after = graph.steps_after(&graph.steps[step..=step]);
            is_custom && spec.steps.iter().zip(after).any(|(later, is_after)| is_after && later.is_stateful())
                || may_set_times(spec, graph, &graph.steps[step].outputs)
        }
        _ => false,
    })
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
        Plan::new(&job, "s3://bucket/").unwrap().rounds()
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
