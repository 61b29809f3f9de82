//! Lists the inputs, checks the functions and the outputs' paths, and writes the plan.

use std::collections::{BTreeMap, BTreeSet};

use slatemill_crds::batch::{Dataset, InputSpec, Origin, Stage, Step};
use slatemill_formats::{InputPlan, Listing, columns};
use slatemill_functions::Functions;
use slatemill_protocol::batch::AttemptOutput;
use slatemill_store::Location;

use super::code::InstalledCode;
use super::division::Divider;
use super::job_plan::{Plan, PlannedCode, PlannedInput, PlannedOutput, PlannedStep};
use super::merge::recombiner;
use super::reuse::{Cache, Identity, LazyIdentity, Survey, explain, name_of_check};
use super::sizing::{self, ShuffleSize};
use super::sources::Sources;
use super::tables::TableCache;
use super::{input_version, map, mend};
use crate::io::checkpoint::CheckpointInput;
use crate::io::map_input::MapInput;
use crate::io::output::{EarlierOutput, refuse_overlap};
use crate::io::run::RunReader;
use crate::shuffle::sample;
use crate::task::{FunctionCall, FunctionFactory, Result, TaskContext, TaskEffects, TaskError, TaskMetrics};

pub(crate) struct Planner<'a> {
    pub task: &'a TaskContext<'a>,
    pub functions: &'a Functions,
    pub job_id: &'a str,
    pub code: &'a InstalledCode,
    pub runs: &'a RunReader,
    pub tables: &'a TableCache,
    pub identity: &'a LazyIdentity,
    /// How many tasks the job's workers can run at once.
    pub slots: u64,
}

/// A job's cache, and what names its tasks there.
type Reusing<'a> = (Cache, &'a Identity);

impl Planner<'_> {
    pub fn run(&self) -> Result<AttemptOutput> {
        let (task, metrics) = (self.task, TaskMetrics::default());
        let (mut plan, input_version, cache) = self.make(&metrics, true)?;
        let mut reused = Vec::new();
        if let Some((cache, identity)) = &cache {
            let survey = Survey::take(task, &plan, cache, identity, true)?;
            survey.remember(task, cache)?;
            (plan.reused, reused) = survey.settled(&metrics);
        } else if let Some(failed) = task.mends {
            let identity = self.identity.get(task, self.functions, &plan.code)?;
            (plan.adopted, reused) = mend::adopt(task, (&plan, identity), failed, &metrics)?;
        }
        task.wait(plan.save(task.stores, &task.work.plan(task.id.attempt)?))?;
        let (shape, input_version) = (Some(plan.counts()), Some(input_version));
        Ok(AttemptOutput { shape, input_version, reused, ..metrics.take_output() })
    }

    /// Says which tasks would run, and why. It changes nothing in the cache.
    pub fn explain(&self) -> Result<Vec<String>> {
        let (plan, _, cache) = self.make(&TaskMetrics::default(), false)?;
        let survey =
            cache.as_ref().map(|(cache, identity)| Survey::take(self.task, &plan, cache, identity, false));
        explain(self.task, &plan, survey.transpose()?.zip(cache.as_ref().map(|(cache, _)| cache)))
    }

    pub(super) fn install(&self) -> Result<PlannedCode> {
        self.code.plan(self.task, &FunctionFactory::new(self.functions, self.task, self.job_id, Vec::new()))
    }

    /// Gives the version of the input too, and the job's cache. It writes there only if it `is_real`.
    fn make(&self, metrics: &TaskMetrics, is_real: bool) -> Result<(Plan, String, Option<Reusing<'_>>)> {
        let (task, pipeline) = (self.task, self.task.pipeline);
        let mut plan = Plan { code: self.install()?, ..Plan::default() };
        let identify =
            |cache| Ok::<_, TaskError>((cache, self.identity.get(task, self.functions, &plan.code)?));
        let cache = Cache::of(task)?.map(identify).transpose()?;
        let steps = || pipeline.steps.values().map(|step| TaskContext { step, ..task.clone() });
        let checks_once = cache.as_ref().filter(|_| is_real);
        if checks_once.is_none() {
            steps().try_for_each(|task| self.check_functions(&task, false))?;
        }
        let folders = pipeline
            .outputs
            .iter()
            .map(|(_, output)| task.resolve(&output.path))
            .collect::<Result<Vec<_>>>()?;
        let mut versions = Vec::from_iter(
            plan.code.archive.iter().map(|archive| input_version::of_files(std::slice::from_ref(archive))),
        );
        for (index, (_, input)) in pipeline.inputs.iter().enumerate() {
            let (planned, version) = self.input(index, input, &folders, metrics)?;
            self.check_columns(index, &planned)?;
            plan.inputs.push(planned);
            versions.push(version);
        }
        for (index, ((_, spec), output)) in pipeline.outputs.iter().zip(&folders).enumerate() {
            if let Some(other) =
                folders[..index].iter().find(|other| other.contains(output) || output.contains(other))
            {
                return Err(TaskError::job(format!(
                    "the outputs {other} and {output} overlap; give each a folder of its own"
                )));
            }
            cache.iter().try_for_each(|(cache, _)| cache.refuse_overlap(output))?;
            let earlier = task.wait(EarlierOutput::list(task.stores, output, spec))?;
            plan.outputs.push(PlannedOutput { output: output.clone(), earlier });
        }
        // A check may start Python and DuckDB, which a job that reuses everything has no other need for. Only now is the
        // cache known to be a folder of its own.
        if let Some((cache, identity)) = checks_once {
            steps().try_for_each(|task| {
                let check = || self.check_functions(&task, false).map(|()| true);
                cache.once(&task, (&name_of_check(&task, identity), true), check).map(drop)
            })?;
        }
        // A table that is too large, or has a bad row, is found before any work is done.
        for (index, _) in pipeline
            .tables
            .iter()
            .enumerate()
            .filter(|(_, table)| matches!(table.source.data, Dataset::Input(_)))
        {
            self.tables.get(Sources { task, plan: &plan, runs: self.runs }, index)?;
        }
        let Self { functions, runs, tables, slots, .. } = *self;
        let divider = Divider { task, functions, runs, tables, cache: cache.as_ref(), slots, is_real };
        let regrouped = divider.divide(&mut plan)?;
        plan.steps = self.steps(&plan, &regrouped)?;
        plan.spreads_runs =
            plan.inputs.iter().map(PlannedInput::splits).sum::<u32>() > sizing::MOST_UNSPREAD_SPLITS;
        Ok((plan, versions.join(","), cache))
    }

    /// Finds a column that a step shuffles an input by, and that the input's files lack.
    pub(super) fn check_columns(&self, input: usize, planned: &PlannedInput) -> Result {
        let Some(schema) = planned.files.schema.as_ref().filter(|schema| !schema.fields().is_empty()) else {
            return Ok(());
        };
        for Step { spec, from, .. } in
            self.task.pipeline.steps.values().filter(|step| step.spec.map.is_none())
        {
            if from.iter().any(|source| source.data == Dataset::Input(input)) {
                columns::require(schema, spec.shuffle.by.iter().flatten().map(String::as_str), "shuffle.by")?;
            }
        }
        Ok(())
    }

    /// Finds a wrong name or argument, a missing module, or a query that cannot be divided.
    pub(super) fn check_functions(&self, task: &TaskContext<'_>, imports: bool) -> Result {
        let (spec, effects) = (&task.step.spec, TaskEffects::new(task, &[]));
        let mut info = FunctionFactory::new(self.functions, task, self.job_id, Vec::new()).info;
        info.combine = spec.sql_combiner();
        info.table_names =
            task.step.tables.iter().map(|table| task.pipeline.tables[*table].source.name.clone()).collect();
        for (part, function) in spec.functions() {
            let call = FunctionCall::new(Some(function), task.handle, &effects);
            let checked = call.run(&mut String::new(), |out| {
                match self.functions.check_batch(function, part, imports, &info, out) {
                    Err(error) if !call.is_in_child() => Err(TaskError::job(error)),
                    checked => checked.map_err(|error| call.task_error(error)),
                }
            });
            let field = if task.spec.steps.is_empty() {
                format!("spec.{part}")
            } else {
                format!("the {part} of step {}", spec.name)
            };
            checked.map_err(|error| {
                if call.is_in_child() || !task.spec.steps.is_empty() { error.at(field) } else { error }
            })?;
        }
        Ok(())
    }

    /// Gives its version too.
    pub(super) fn input(
        &self,
        index: usize,
        spec: &InputSpec,
        outputs: &[Location],
        metrics: &TaskMetrics,
    ) -> Result<(PlannedInput, String)> {
        let (task, TaskContext { stores, root, .. }) = (self.task, self.task);
        let (cache, split_bytes) = (Cache::of(task)?, |bytes| {
            sizing::split_bytes(bytes, spec.split_size, task.spec.reuse.is_some())
        });
        let is_apart = |inputs: &[&Location]| {
            cache
                .iter()
                .try_for_each(|cache| inputs.iter().try_for_each(|input| cache.refuse_overlap(input)))?;
            outputs.iter().try_for_each(|output| refuse_overlap(output, inputs.iter().copied()))
        };
        if let Some(slates) = &spec.slates {
            let state = task.resolve(&slates.state_path)?;
            is_apart(&[&state])?;
            let mut checkpoint = CheckpointInput::copy_newest(task, metrics, &state, &slates.step, index)?;
            checkpoint.split(if task.sample.is_some() {
                u64::MAX
            } else {
                split_bytes(checkpoint.line_bytes())?
            });
            let version = input_version::of_slates(&checkpoint.layout);
            return Ok((PlannedInput { files: InputPlan::default(), checkpoint: Some(checkpoint) }, version));
        }
        let reader = task.input_reader(index)?;
        let paths = spec.files.paths.iter().map(|path| task.expand(path)).collect::<Result<Vec<_>>>()?;
        let named = paths.iter().map(|path| root.resolve(path)).collect::<Result<Vec<_>, _>>()?;
        is_apart(&Vec::from_iter(&named))?;
        let Listing { files, skipped } =
            task.wait(slatemill_formats::list_some(stores, root, &paths, spec.files.allow_empty))?;
        is_apart(&Vec::from_iter(files.iter().map(|file| &file.location)))?;

        let (version, bytes) = (input_version::of_files(&files), files.iter().map(|file| file.size).sum());
        metrics.count("inputFiles", files.len() as u64);
        metrics.count("inputBytes", bytes);
        metrics.count("skippedFiles", skipped);
        let files = reader.plan(files, split_bytes(bytes)?, || task.handle.note_activity());
        Ok((PlannedInput { files: files.map_err(TaskError::input)?, checkpoint: None }, version))
    }

    fn steps(&self, plan: &Plan, regrouped: &[u16]) -> Result<BTreeMap<u16, PlannedStep>> {
        let (task, is_stable) = (self.task, self.task.spec.reuse.is_some());
        let (mut planned, mut lineage) = (BTreeMap::new(), BTreeMap::<u16, BTreeSet<usize>>::new());
        let mut shares = BTreeMap::<Stage, Vec<u64>>::new();
        for (&number, step) in &task.pipeline.steps {
            let inputs = step.from.iter().flat_map(|source| match source.data {
                Dataset::Input(input) => BTreeSet::from([input]),
                Dataset::Result(port) => lineage[&port.step].clone(),
            });
            let inputs = BTreeSet::from_iter(inputs);
            let input_bytes = inputs.iter().map(|input| plan.inputs[*input].bytes()).sum();
            let reducers = match (step.spec.has_shuffle(), step.spec.shuffle.by.as_deref()) {
                (false, _) => 0,
                (true, by) if by == Some(&[]) || task.sample.is_some() => 1,
                (true, _) => {
                    step.spec.reducers.unwrap_or_else(|| sizing::usual_reducers(input_bytes, is_stable))
                }
            };
            // The number of tasks in a round, and in what reads one, is known only when it begins.
            let id = task.pipeline.id(number, 1);
            let maps = step.from.iter().map(|source| match task.pipeline.origin(source, id, 1) {
                Origin::Input(input) => Some(plan.inputs[input].shares()),
                Origin::Results(stages, _) => Some(
                    stages
                        .iter()
                        .map(|stage| shares.get(stage).cloned())
                        .collect::<Option<Vec<_>>>()?
                        .concat(),
                ),
            });
            let maps =
                maps.collect::<Option<Vec<_>>>().filter(|_| !step.is_repeated).map(|maps| maps.concat());
            shares.extend(maps.clone().map(|maps| (Stage::Map(id), maps)));
            shares.insert(Stage::Reduce(id), (0..reducers.into()).collect());
            let (is_in_bucket, recombines) =
                (task.work.path.as_path().is_none(), recombiner(&step.spec).is_some());
            let shuffle = ShuffleSize {
                maps: maps.unwrap_or_default(),
                reducers,
                input_bytes,
                is_in_bucket,
                recombines,
            };
            let (boundaries, merges) =
                (self.boundaries(plan, step, reducers)?, sizing::merges(&shuffle, is_stable));
            let is_regrouped = regrouped.contains(&number);
            planned.insert(number, PlannedStep { reducers, boundaries, merges, is_regrouped });
            lineage.insert(number, inputs);
        }
        Ok(planned)
    }

    /// A step that needs them reads only inputs.
    fn boundaries(&self, plan: &Plan, step: &Step, reducers: u32) -> Result<Option<Vec<Vec<u8>>>> {
        let task = &TaskContext { step, ..self.task.clone() };
        let Some(bytes) = sample::sample_bytes(task, reducers) else { return Ok(None) };
        let sources = Sources { task, plan, runs: self.runs };
        let tables =
            step.tables.iter().map(|table| self.tables.get(sources, *table)).collect::<Result<_>>()?;
        let mut functions = FunctionFactory::new(self.functions, task, self.job_id, tables);
        functions.info.is_trial = true;
        let mut samples = Vec::new();
        for (index, source) in step.from.iter().enumerate() {
            let Dataset::Input(input) = source.data else { continue };
            let sample = match &plan.inputs[input] {
                PlannedInput { checkpoint: Some(checkpoint), .. } => {
                    MapInput::Shards(checkpoint, checkpoint.sample(bytes))
                }
                PlannedInput { files, .. } => {
                    let (split, limits) = sample::probe_files(task, input, files, bytes)?;
                    MapInput::Files {
                        reader: task.input_reader(input)?.into(),
                        plan: files,
                        split,
                        limits: Some(limits),
                        parsed: None,
                    }
                }
            };
            samples.push((map::for_source(sources, &functions, index, &sample)?, sample));
        }
        sample::boundaries(task, reducers, &samples).map(Some)
    }
}
