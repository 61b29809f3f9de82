//! Finds what a map task or a table reads: splits in the plan, or the results of the winners in a grant.

use arrow_schema::{DataType, Field, Schema, SchemaRef};
use slatemill_crds::batch::{InputFormat, Origin, Source, Stage};
use slatemill_formats::Split;
use slatemill_protocol::batch::AttemptId;

use super::job_plan::{Plan, PlannedInput};
use crate::io::map_input::MapInput;
use crate::io::run::RunReader;
use crate::task::record::ObjectKind;
use crate::task::{Result, TaskContext, TaskError};

#[derive(Clone, Copy)]
pub(crate) struct Sources<'a> {
    pub task: &'a TaskContext<'a>,
    pub plan: &'a Plan,
    pub runs: &'a RunReader,
}

impl<'a> Sources<'a> {
    pub fn writers(self, stages: &[Stage]) -> Vec<AttemptId> {
        stages.iter().flat_map(|stage| self.task.grant.winners(*stage)).collect()
    }

    /// How many map tasks a source makes.
    pub fn count(self, source: &Source) -> u32 {
        match self.task.origin(source) {
            Origin::Input(input) => self.plan.inputs[input].splits(),
            Origin::Results(stages, _) => self.writers(&stages).len() as u32,
        }
    }

    /// How many tasks this one's stage has, if that is a step's last.
    pub fn stage_tasks(self) -> u32 {
        match self.task.id.task.stage {
            Stage::Map(_) => self.task.step.from.iter().map(|source| self.count(source)).sum(),
            _ => self.plan.steps[&self.task.step_id().number].reducers,
        }
    }

    /// The format of its files, if it is an input.
    pub fn format(self, source: &Source) -> Option<InputFormat> {
        let Origin::Input(input) = self.task.origin(source) else { return None };
        Some(self.task.pipeline.inputs[input].1.files.format)
    }

    /// The index of the source that this map task reads, and that of its share.
    fn place(self) -> Result<(usize, usize)> {
        let mut share = self.task.id.task.index;
        for (index, source) in self.task.step.from.iter().enumerate() {
            match share.checked_sub(self.count(source)) {
                Some(later) => share = later,
                None => return Ok((index, share as usize)),
            }
        }
        Err(TaskError::job(format!("the plan has no {}", self.task.id.task)))
    }

    /// The index of the source that this map task reads, and its share of that.
    pub fn own_share(self) -> Result<(usize, MapInput<'a>)> {
        let (index, share) = self.place()?;
        Ok((index, self.input(&self.task.step.from[index], Some(share))?))
    }

    /// The first file that this map task reads, or else its source.
    pub fn describe_share(self) -> String {
        let Ok((index, share)) = self.place() else { return String::new() };
        let source = &self.task.step.from[index];
        let Origin::Input(input) = self.task.origin(source) else { return source.name.clone() };
        let first = self.plan.inputs[input].files.splits.get(share).and_then(|split| split.pieces.first());
        first.map_or(source.name.clone(), |piece| piece.object.location.display_from(&self.task.root))
    }

    /// One task's share of a source, or else all of it.
    pub fn input(self, source: &'a Source, share: Option<usize>) -> Result<MapInput<'a>> {
        let Self { task, runs, .. } = self;
        let (stages, port) = match task.origin(source) {
            Origin::Input(input) => return self.files(input, share, None),
            Origin::Results(stages, port) => (stages, port),
        };
        let writers = self.writers(&stages);
        let schema = runs.schemas(task, ObjectKind::Results, &writers)?.get(&(port as u8)).cloned();
        // Only the files know the place of each record.
        if let Some(input) = stages[0].step().and_then(|step| task.pipeline.parsed_by(step.number)) {
            return self.files(input, share, schema);
        }
        let writers = share.map_or(writers.clone(), |share| vec![writers[share]]);
        let schema = schema.unwrap_or_else(|| Schema::empty().into());
        Ok(MapInput::Results { name: &source.name, runs, writers, port, schema })
    }

    fn files(self, input: usize, share: Option<usize>, parsed: Option<SchemaRef>) -> Result<MapInput<'a>> {
        let PlannedInput { checkpoint, files: plan } = &self.plan.inputs[input];
        if let Some(checkpoint) = checkpoint {
            return Ok(MapInput::Shards(
                checkpoint,
                share.map_or(0..0, |share| checkpoint.splits[share].clone()),
            ));
        }
        let splits = share.map_or(&plan.splits[..], |share| &plan.splits[share..=share]);
        let split = Split { pieces: splits.iter().flat_map(|split| split.pieces.iter().cloned()).collect() };
        // DuckDB keeps columns so too, and most of a query's time goes in moving its rows.
        let is_sql = self.task.step.spec.map.as_ref().is_some_and(|map| map.sql.is_some());
        let reader = self.task.input_reader(input)?.narrow_if(is_sql && share.is_some()).into();
        Ok(MapInput::Files { reader, plan, split, limits: None, parsed })
    }

    /// A source as a relation for `sql`, to which lines are one column.
    pub fn relation(self, source: &'a Source) -> Result<SchemaRef> {
        Ok(match self.format(source) {
            Some(InputFormat::Lines) => Schema::new(vec![Field::new("line", DataType::Utf8, true)]).into(),
            _ => self.input(source, None)?.schema().unwrap_or_else(|| Schema::empty().into()),
        })
    }
}
