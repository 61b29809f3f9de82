//! A task's name: a digest of all that decides its result. When in doubt, a name covers more.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::json;
use slatemill_crds::batch::{Origin, Port, Source, Stage, Step};
use slatemill_crds::{Form, Function};

use super::identity::Identity;
use crate::stages::input_version;
use crate::stages::job_plan::{Plan, PlannedInput};
use crate::task::record::{Digest, ObjectKind, TaskRecord, digest};
use crate::task::{Result, TaskContext, digest_columns};

/// What is known of each task of a stage that has committed, or is in the cache.
pub(super) type Records = Vec<Option<Arc<TaskRecord>>>;

/// What all tasks of a stage share, by the words in which an explanation says that it has changed.
pub(super) type Recipe = BTreeMap<String, Digest>;

/// The parts of a recipe that come from data.
pub(super) const TABLES: &str = "its tables";
pub(super) const COLUMNS: &str = "its input's columns";

pub(crate) struct TaskName {
    pub name: Digest,
    /// The size of what it reads.
    pub input_bytes: u64,
}

/// Names the tasks of one stage.
pub(crate) struct StageNames<'a> {
    plan: &'a Plan,
    stage: Stage,
    pub recipe: Recipe,
    /// Of the recipe and all else that the tasks share. Absent if that cannot be named.
    shared: Option<Digest>,
    /// What the tasks read, in their order.
    reads: Vec<Read<'a>>,
    /// Whether the names would change, should a task that has no record give other columns than those that have one.
    pub is_tentative: bool,
}

enum Read<'a> {
    Input(&'a PlannedInput),
    Tasks(Records),
}

impl Read<'_> {
    fn len(&self) -> usize {
        match self {
            Self::Input(input) => input.splits() as usize,
            Self::Tasks(records) => records.len(),
        }
    }

    /// The version of all of it, as a table or a reducer reads it.
    fn version(&self) -> Option<Digest> {
        Some(digest((0..self.len()).map(|index| self.version_of(index)).collect::<Option<Vec<_>>>()?))
    }

    fn version_of(&self, index: usize) -> Option<Digest> {
        match self {
            Self::Tasks(records) => records[index].as_ref()?.version.clone(),
            Self::Input(PlannedInput { checkpoint: Some(checkpoint), .. }) => {
                Some(digest((input_version::of_slates(&checkpoint.layout), &checkpoint.splits[index])))
            }
            Self::Input(PlannedInput { files, .. }) => {
                let pieces = &files.splits[index].pieces;
                let (objects, ranges) =
                    (pieces.iter().map(|piece| &piece.object), pieces.iter().map(|piece| &piece.range));
                let are_versioned = objects.clone().all(|object| object.etag.is_some());
                are_versioned.then(|| digest((input_version::of_files(objects), Vec::from_iter(ranges))))
            }
        }
    }

    /// What decides the columns that a reader of `port` gets, which are those of all of it together.
    fn columns(&self, port: u32) -> Vec<Digest> {
        match self {
            Self::Input(input) => input.files.schema.iter().map(digest_columns).collect(),
            Self::Tasks(records) => {
                let mut distinct = Vec::new();
                for columns in records.iter().flatten().filter_map(|record| record.columns.get(&(port as u8)))
                {
                    distinct.extend((!distinct.contains(columns)).then(|| columns.clone()));
                }
                distinct
            }
        }
    }

    fn bytes_of(&self, index: usize, kind: ObjectKind) -> u64 {
        match self {
            Self::Input(input) => input.files.splits.get(index).map_or(0, |split| split.bytes()),
            Self::Tasks(records) => {
                records[index].as_ref().and_then(|it| it.objects.get(&kind)).map_or(0, |it| it.object.size)
            }
        }
    }
}

impl<'a> StageNames<'a> {
    /// `task` says what the job is, and the stage's `step`. `records` gives those of an earlier stage.
    pub fn new(
        task: &TaskContext<'_>,
        (plan, identity): (&'a Plan, &Identity),
        stage: Stage,
        records: &dyn Fn(Stage) -> Result<Records>,
    ) -> Result<Self> {
        let (id, step) = (stage.step().unwrap_or_default(), task.step);
        let read = |source: &Source| -> Result<_> {
            Ok(match task.pipeline.origin(source, id, task.grant.round) {
                Origin::Input(input) => (Read::Input(&plan.inputs[input]), 0),
                Origin::Results(stages, port) => {
                    (Read::Tasks(stages.into_iter().map(records).collect::<Result<Vec<_>>>()?.concat()), port)
                }
            })
        };
        let (mut recipe, mut columns) = (recipe(task, plan, identity, stage), Vec::new());
        let reads = match stage {
            Stage::Map(_) => {
                let (reads, ports): (Vec<_>, Vec<_>) = step.from.iter().map(read).collect::<Result<_>>()?;
                columns.extend(reads.iter().zip(ports).map(|(read, port)| read.columns(port)));
                reads
            }
            Stage::Merge(_) => vec![Read::Tasks(records(Stage::Map(id))?)],
            _ => vec![Read::Tasks(records(plan.shuffled_by(id))?)],
        };
        let table = |index: &usize| {
            let (rows, port) = read(&task.pipeline.tables[*index].source)?;
            Ok(rows.version().map(|version| (version, rows.columns(port))))
        };
        let tables = step.tables.iter().filter(|_| !matches!(stage, Stage::Merge(_))).map(table);
        let tables = tables.collect::<Result<Option<Vec<_>>>>()?;
        recipe.extend(
            [(TABLES, digest(&tables)), (COLUMNS, digest(columns))].map(|(part, it)| (part.into(), it)),
        );
        let whole = if let Stage::Reduce(_) = stage { reads[0].version() } else { Some(Digest::new()) };
        let shared = whole
            .zip(tables)
            .filter(|_| step.spec.reuse != Some(false))
            .map(|(whole, _)| digest((whole, &recipe)));
        let has_gaps =
            |read: &Read| matches!(read, Read::Tasks(records) if records.iter().any(Option::is_none));
        let is_tentative = matches!(stage, Stage::Map(_)) && reads.iter().any(has_gaps);
        Ok(Self { plan, stage, recipe, shared, reads, is_tentative })
    }

    pub fn tasks(&self) -> u32 {
        let planned = &self.plan.steps[&self.stage.step().unwrap_or_default().number];
        match self.stage {
            Stage::Map(_) => self.reads.iter().map(Read::len).sum::<usize>() as u32,
            Stage::Merge(_) => planned.merges.len() as u32,
            _ => planned.reducers,
        }
    }

    /// The source that the map task of this index reads, and its share of that.
    fn source_of(&self, mut index: usize) -> (usize, usize) {
        for (source, read) in self.reads.iter().enumerate() {
            match index.checked_sub(read.len()) {
                Some(later) => index = later,
                None => return (source, index),
            }
        }
        (0, 0)
    }

    /// As in a [`TaskRecord`].
    pub fn share(&self, index: u32) -> u64 {
        let Stage::Map(_) = self.stage else { return index.into() };
        let (source, own) = self.source_of(index as usize);
        let share = match &self.reads[source] {
            Read::Input(input) => input.share(own),
            Read::Tasks(records) => records[own].as_ref().map_or(0, |record| record.share),
        };
        xxhash_rust::xxh3::xxh3_64_with_seed(&share.to_le_bytes(), source as u64) >> 11
    }

    /// What the task of this index reads of files.
    pub fn pieces_of(&self, index: u32) -> &[slatemill_formats::Piece] {
        let (source, own) = self.source_of(index as usize);
        let (Stage::Map(_), Read::Input(input)) = (self.stage, &self.reads[source]) else { return &[] };
        input.files.splits.get(own).map_or(&[], |split| &split.pieces)
    }

    pub fn name(&self, index: u32) -> Option<TaskName> {
        let (shared, share, read) = (self.shared.as_ref()?, self.share(index), self.reads.first()?);
        let (own, input_bytes) = match self.stage {
            Stage::Map(_) => {
                let (source, own) = self.source_of(index as usize);
                let read = &self.reads[source];
                (json!([source, share, read.version_of(own)?]), read.bytes_of(own, ObjectKind::Results))
            }
            Stage::Merge(id) => {
                let maps = self.plan.steps[&id.number].merged_by(index);
                let versions = maps.clone().map(|map| read.version_of(map)).collect::<Option<Vec<_>>>()?;
                (json!(versions), maps.map(|map| read.bytes_of(map, ObjectKind::Shuffle)).sum())
            }
            _ => {
                let all: u64 = (0..read.len()).map(|map| read.bytes_of(map, ObjectKind::Shuffle)).sum();
                (json!(index), all / u64::from(self.tasks()))
            }
        };
        Some(TaskName { name: digest((shared, own)), input_bytes })
    }
}

/// All but the data.
fn recipe(task: &TaskContext<'_>, plan: &Plan, identity: &Identity, stage: Stage) -> Recipe {
    let (id, Step { spec, from, tables, writes, .. }, pipeline) =
        (stage.step().unwrap_or_default(), task.step, task.pipeline);
    // The order in which a map leaves values goes by a reducer that the worker holds.
    let sorter = spec.reduce.as_ref().filter(|it| matches!(it.form(), Form::Builtin(_) | Form::Rust(_)));
    let functions = match stage {
        Stage::Map(_) => [spec.map.as_ref(), spec.combine.as_ref(), sorter],
        Stage::Merge(_) => [None, spec.combine.as_ref().filter(|it| it.builtin.is_some()), sorter],
        _ => [None, None, spec.reduce.as_ref()],
    };
    let files_of = |source: &Source| match pipeline.origin(source, id, task.grant.round) {
        Origin::Input(input) => {
            let files = slatemill_crds::batch::FileInput {
                paths: Vec::new(),
                ..pipeline.inputs[input].1.files.clone()
            };
            let slates = &pipeline.inputs[input].1.slates;
            json!([source.name, files, slates, pipeline.is_first_reader(input, id), task.root])
        }
        Origin::Results(_, port) => json!([source.name, port]),
    };
    let table = |index: &usize| {
        let table = &pipeline.tables[*index];
        json!([files_of(&table.source), table.key, table.schema])
    };
    let port = |index| {
        let port = Port { step: id.number, index };
        let readers = pipeline.readers(port).filter(|_| task.step.is_added).map(|(_, step)| &step.spec.name);
        let needs = [pipeline.is_read(port), pipeline.needs_columns(port), pipeline.is_batched(port)];
        json!([
            needs,
            pipeline.declared_numbers(port),
            pipeline.parsed_by(id.number).is_some(),
            Vec::from_iter(readers)
        ])
    };
    let output =
        writes.filter(|_| stage == task.step.last_stage(id)).map(|output| &pipeline.outputs[output].1);
    let written = output.map(|it| json!([it.format, it.codec(), it.schema, it.partition_by]));
    let (planned, ports) =
        (&plan.steps[&id.number], Vec::from_iter((0..=spec.outputs.len() as u32).map(port)));
    let sources = (Vec::from_iter(from.iter().map(files_of)), Vec::from_iter(tables.iter().map(table)));
    let mut recipe = vec![
        ("its function or args", digest(functions)),
        ("its settings", digest((&spec.name, stage.kind(), id.round, &spec.shuffle, task.spec.on_error))),
        ("how its input is read", digest(sources)),
        ("how its result is written or read", digest((&spec.outputs, ports, written))),
        ("its partitions", digest((planned.reducers, &planned.boundaries, planned.is_regrouped))),
    ];
    recipe.extend(surroundings(&Vec::from_iter(functions.into_iter().flatten()), identity));
    recipe.into_iter().map(|(part, digest)| (part.into(), digest)).collect()
}

/// The parts of a worker's identity that can reach these functions.
fn surroundings(
    functions: &[&Function],
    identity: &Identity,
) -> impl Iterator<Item = (&'static str, Digest)> {
    let has_files =
        functions.iter().any(|it| matches!(it.form(), Form::Python(_) | Form::Command(_) | Form::Rust(_)));
    let is_users = functions.iter().any(|function| function.builtin.is_none());
    let parts = [
        ("the worker's build", identity.worker.as_ref()),
        ("the code", has_files.then_some(&identity.code)),
        ("env", is_users.then_some(&identity.env)),
        ("the packages", is_users.then_some(&identity.packages)),
        ("the image or podTemplate", is_users.then_some(&identity.image)),
    ];
    parts.into_iter().filter_map(|(part, digest)| Some((part, digest?.clone())))
}

/// Names the check of the functions of the task's step.
pub(crate) fn name_of_check(task: &TaskContext<'_>, identity: &Identity) -> Digest {
    let functions = Vec::from_iter(task.step.spec.functions().map(|(_, function)| function));
    let tables =
        Vec::from_iter(task.step.tables.iter().map(|table| &task.pipeline.tables[*table].source.name));
    digest(("check", &task.step.spec, tables, Vec::from_iter(surroundings(&functions, identity))))
}
