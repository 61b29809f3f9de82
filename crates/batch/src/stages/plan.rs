//! Lists the inputs, checks the functions and the outputs' paths, and writes the plan.

use std::collections::{BTreeMap, BTreeSet};

use slatemill_crds::batch::{Dataset, InputSpec, Step};
use slatemill_formats::{InputPlan, Listing};
use slatemill_functions::Functions;
use slatemill_protocol::batch::AttemptOutput;
use slatemill_store::Location;

use super::code::InstalledCode;
use super::job_plan::{Plan, PlannedInput, PlannedOutput, PlannedStep, split_bytes, usual_reducers};
use super::sources::Sources;
use super::tables::TableCache;
use super::{input_version, map};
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
}

impl Planner<'_> {
    pub fn run(&self) -> Result<AttemptOutput> {
        let (task, pipeline, metrics) = (self.task, self.task.pipeline, TaskMetrics::default());
        let code =
            self.code.plan(task, &FunctionFactory::new(self.functions, task, self.job_id, Vec::new()))?;
        let mut plan = Plan { code, ..Plan::default() };
        for step in pipeline.steps.values() {
            self.check_functions(&TaskContext { step, ..task.clone() })?;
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
            let (planned, version) = self.input(index, input, &folders, &metrics)?;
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
            let earlier = task.wait(EarlierOutput::list(task.stores, output, spec))?;
            plan.outputs.push(PlannedOutput { output: output.clone(), earlier });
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
        plan.steps = self.steps(&plan)?;
        task.wait(plan.save(task.stores, &task.work.plan(task.id.attempt)?))?;
        let (shape, input_version) = (Some(plan.counts()), Some(versions.join(",")));
        Ok(AttemptOutput { shape, input_version, ..metrics.take_output() })
    }

    /// Finds a wrong name or argument, a missing module, or a query that cannot be divided.
    fn check_functions(&self, task: &TaskContext<'_>) -> Result {
        let (spec, effects) = (&task.step.spec, TaskEffects::new(task, &[]));
        let mut info = FunctionFactory::new(self.functions, task, self.job_id, Vec::new()).info;
        info.combine = spec.combine.as_ref().and_then(|combine| combine.sql.clone());
        info.table_names =
            task.step.tables.iter().map(|table| task.pipeline.tables[*table].source.name.clone()).collect();
        for (part, function) in spec.functions() {
            let call = FunctionCall::new(Some(function), task.handle, &effects);
            let checked = call.run(&mut String::new(), |out| {
                match self.functions.check_batch(function, part, &info, out) {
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
    fn input(
        &self,
        index: usize,
        spec: &InputSpec,
        outputs: &[Location],
        metrics: &TaskMetrics,
    ) -> Result<(PlannedInput, String)> {
        let (task, TaskContext { stores, root, .. }) = (self.task, self.task);
        let is_apart = |inputs: &[&Location]| {
            outputs.iter().try_for_each(|output| refuse_overlap(output, inputs.iter().copied()))
        };
        if let Some(slates) = &spec.slates {
            let state = task.resolve(&slates.state_path)?;
            is_apart(&[&state])?;
            let mut checkpoint = CheckpointInput::copy_newest(task, metrics, &state, &slates.step, index)?;
            checkpoint.split(split_bytes(checkpoint.line_bytes(), spec.split_size)?);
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
        let files = reader.plan(files, split_bytes(bytes, spec.split_size)?, || task.handle.note_activity());
        Ok((PlannedInput { files: files.map_err(TaskError::input)?, checkpoint: None }, version))
    }

    fn steps(&self, plan: &Plan) -> Result<BTreeMap<u16, PlannedStep>> {
        let (mut planned, mut lineage) = (BTreeMap::new(), BTreeMap::<u16, BTreeSet<usize>>::new());
        for (&number, step) in &self.task.pipeline.steps {
            let inputs = step.from.iter().flat_map(|source| match source.data {
                Dataset::Input(input) => BTreeSet::from([input]),
                Dataset::Result(port) => lineage[&port.step].clone(),
            });
            let inputs = BTreeSet::from_iter(inputs);
            let reducers = match (step.spec.has_shuffle(), step.spec.shuffle.by.as_deref()) {
                (false, _) => 0,
                (true, Some([])) => 1,
                (true, _) => step.spec.reducers.unwrap_or_else(|| {
                    usual_reducers(inputs.iter().map(|input| plan.inputs[*input].bytes()).sum())
                }),
            };
            planned
                .insert(number, PlannedStep { reducers, boundaries: self.boundaries(plan, step, reducers)? });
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
