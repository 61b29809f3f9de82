//! Maps one share of a step's input: into a run with a section for each partition or, with no shuffle, into its result.

use slatemill_crds::batch::Origin;
use slatemill_protocol::batch::AttemptOutput;

use super::sources::Sources;
use super::{bad_records, results};
use crate::io::files::FileList;
use crate::io::map_feeder::{BadCalls, RecordSelection, run_map};
use crate::io::map_input::MapInput;
use crate::io::part::ResultSink;
use crate::shuffle::collect::{MapBuffers, MapOutputCollector};
use crate::shuffle::row_collector::RowCollector;
use crate::task::{FunctionFactory, RecordSink, Result, TaskEffects, TaskError, Work};

pub(crate) fn run<'a>(
    sources: Sources<'a>,
    functions: &FunctionFactory<'a>,
    buffers: &MapBuffers,
) -> Result<AttemptOutput> {
    let (task, (source, input)) = (sources.task, sources.own_share()?);
    let functions = &for_source(sources, functions, source, &input)?;
    let (limit, mut bad) = (task.spec.dead_letter_limit(), BadCalls::new());
    loop {
        let (effects, selection) =
            (&TaskEffects::new(task, &functions.info.tables), RecordSelection::all_but(&bad));
        let mut files = FileList::new(task)?;
        let outcome = MapRun { sources, functions, effects, input: &input, selection: &selection }
            .run(source, buffers, &mut files);
        let rejected = Vec::from_iter(
            effects.rejected.take().into_iter().map(|(given, error)| (selection.record(given), error)),
        );
        bad.extend(rejected);
        if let Some((limit, (_, last))) =
            limit.zip(bad.last_key_value()).filter(|(limit, _)| bad.len() > *limit as usize)
        {
            return Err(TaskError::too_many_bad(limit, last));
        }
        match (outcome, effects.failure.take()) {
            (Ok(unparsed), _) => {
                let is_first = matches!(task.origin(&task.step.from[source]), Origin::Input(input) if task.pipeline.is_first_reader(input, task.step_id()));
                let write = || bad_records::write_dead_letters(task, effects, &input, &bad, is_first);
                let dead_letters = (!bad.is_empty() || (is_first && unparsed > 0)).then(write).transpose()?;
                return results::store(task, effects, sources.plan, files, dead_letters);
            }
            (Err(MapStop::Spoilt), _) => {}
            (Err(MapStop::Failed(error)), None) => return Err(error),
            (Err(MapStop::Failed(error)), Some(failure)) if limit.is_none() => {
                return Err(failure
                    .record
                    .into_iter()
                    .fold(error, |error, record| bad_records::locate(task, &input, record, error)));
            }
            (Err(MapStop::Failed(error)), Some(_)) => {
                let known = bad.len();
                bad_records::search(task, functions, &input, &mut bad)?;
                if bad.len() == known {
                    return Err(error);
                }
            }
        }
    }
}

/// Tells the step's functions of the `source` of this index, of which `input` is a share.
pub(super) fn for_source<'a>(
    sources: Sources<'a>,
    functions: &FunctionFactory<'a>,
    source: usize,
    input: &MapInput<'_>,
) -> Result<FunctionFactory<'a>> {
    let (task, step) = (sources.task, sources.task.step);
    let mut functions = functions.reading(source, sources.format(&step.from[source]));
    functions.info.has_rows |= input.schema().is_some();
    functions.info.rejects = task.spec.dead_letter_limit().is_some();
    if step.spec.map.as_ref().is_some_and(|map| map.sql.is_some()) {
        functions.info.schemas =
            step.from.iter().map(|source| sources.relation(source)).collect::<Result<_>>()?;
        functions.info.combine = step.spec.sql_combiner();
    }
    Ok(functions)
}

enum MapStop {
    /// A call that failed may have left something in the function or its output, so the task begins again without it.
    Spoilt,
    Failed(TaskError),
}

/// One pass of the map over its input.
#[derive(Clone, Copy)]
struct MapRun<'a> {
    sources: Sources<'a>,
    functions: &'a FunctionFactory<'a>,
    effects: &'a TaskEffects<'a>,
    input: &'a MapInput<'a>,
    selection: &'a RecordSelection<'a>,
}

impl MapRun<'_> {
    /// Stores the main output, and gives how many records could not be parsed.
    fn run(&self, source: usize, buffers: &MapBuffers, files: &mut FileList) -> Result<u64, MapStop> {
        let (Self { sources, functions, effects, .. }, task) = (*self, self.sources.task);
        let (planned, mut is_spoilt) = (&sources.plan.steps[&task.step_id().number], false);
        let mut map = |outcome: Result<u64>| {
            is_spoilt = outcome.is_ok() && effects.is_spoilt.get();
            if is_spoilt { Err(TaskError::cancelled()) } else { outcome }
        };
        let mut run = || {
            if !task.step.spec.has_shuffle() {
                return ResultSink::write(
                    task,
                    effects,
                    (&sources.plan.folders(), sources.stage_tasks()),
                    files,
                    |sink| map(self.map(sink)),
                );
            }
            let _lap = task.handle.time(Work::Shuffle);
            let at_input = |error: TaskError| error.at(self.input.describe(&task.root));
            if task.step.spec.shuffle.by.is_some() {
                let mut collector = RowCollector::new(task, functions, effects, source, planned.reducers)?;
                let unparsed = map(self.map(&mut collector))?;
                return collector.store().map_err(at_input).map(|()| unparsed);
            }
            let mut collector =
                MapOutputCollector::new(task, functions, effects, buffers, planned.partitioner())?;
            let unparsed = map(self.map(&mut collector))?;
            collector
                .finish(buffers)
                .map_err(at_input)?
                .store(task, buffers)
                .map(|stored| effects.metrics.count("shuffleBytes", stored))
                .map(|()| unparsed)
        };
        run().map_err(|error| if is_spoilt { MapStop::Spoilt } else { MapStop::Failed(error) })
    }

    fn map(&self, sink: &mut impl RecordSink) -> Result<u64> {
        run_map(self.sources.task, self.functions, self.effects, (self.input, self.selection), sink)
    }
}
