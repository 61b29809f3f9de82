//! Reads one partition's section of every winning run, and reduces it into the step's result.

use arrow_cast::display::array_value_to_string;
use slatemill_protocol::batch::{AttemptId, AttemptOutput, REDUCE_INPUT_RECORDS};
use slatemill_runs::{Extent, merge_extents};
use slatemill_sdk::batch::Block;

use super::results;
use super::sources::Sources;
use crate::io::files::FileList;
use crate::io::part::ResultSink;
use crate::io::run::{Blocks, StoredSection, classify};
use crate::shuffle::keys::KeyEncoder;
use crate::shuffle::row_groups::{align, reduce_rows};
use crate::shuffle::sorted_lines::SortedLines;
use crate::task::record::ObjectKind;
use crate::task::{FunctionCall, FunctionFactory, Result, TaskEffects, TaskError, Work};

pub(crate) fn run(sources: Sources<'_>, functions: &FunctionFactory<'_>) -> Result<AttemptOutput> {
    let Sources { task, plan, runs } = sources;
    let (effects, mut files) = (&TaskEffects::new(task, &functions.info.tables), FileList::new(task)?);
    let _lap = task.handle.time(Work::Shuffle);
    let writers = sources.writers(&[plan.shuffled_by(task.step_id())]);
    let sections = runs.sections(task, ObjectKind::Shuffle, &writers, task.id.task.index)?;
    let reducer = Reducer { sources, functions, effects };
    let parts = (&plan.folders()[..], sources.stage_tasks());
    let records = match task.step.spec.shuffle.by {
        Some(_) => reducer.rows(&writers, sections, parts, &mut files)?,
        None => reducer.lines(&sections, parts, &mut files)?,
    };
    effects.metrics.add(REDUCE_INPUT_RECORDS, records);
    results::store(task, effects, plan, files, None)
}

#[derive(Clone, Copy)]
struct Reducer<'a> {
    sources: Sources<'a>,
    functions: &'a FunctionFactory<'a>,
    effects: &'a TaskEffects<'a>,
}

type Parts<'a> = (&'a [slatemill_store::Location], u32);

/// Each gives the number of records that were read.
impl Reducer<'_> {
    fn lines(&self, sections: &[StoredSection], parts: Parts<'_>, files: &mut FileList) -> Result<i64> {
        let (Self { functions, effects, .. }, task) = (*self, self.sources.task);
        let function = task
            .step
            .spec
            .reduce
            .as_ref()
            .ok_or_else(|| TaskError::job("the step has no reduce function"))?;
        let mut reducer = functions.reducer(function)?;
        let keys = KeyEncoder::new(&task.step.spec.shuffle, functions.sorts_values()?);
        let records = sections.iter().map(|stored| stored.section.records).sum();

        let extents = sections
            .iter()
            .map(|stored| Ok(Extent::new(task.stores.open(&stored.object)?, stored.section.range())));
        let classify = |error| classify(sections.iter().map(|stored| (stored.writer, &stored.object)), error);
        let merged = merge_extents(extents, task.scratch(), task.sort_memory()).map_err(classify)?;
        let call = FunctionCall::new(Some(function), task.handle, effects);
        let mut lines = SortedLines::new(&call, &keys, merged, classify, Some(records));
        let unread = ResultSink::write(task, effects, parts, files, |sink| {
            lines.reduce(&mut *reducer, keys.group_fields(), sink)
        })?;
        Ok(records as i64 - unread as i64)
    }

    fn rows(
        &self,
        writers: &[AttemptId],
        sections: Vec<StoredSection>,
        parts: Parts<'_>,
        files: &mut FileList,
    ) -> Result<i64> {
        let (Self { effects, sources: Sources { task, plan, .. }, .. }, mut functions) =
            (*self, self.functions.clone());
        let spec = &task.step.spec;
        if plan.steps[&task.step_id().number].is_regrouped {
            functions.info.combine = spec.sql_combiner();
        }
        let (functions, names) = (&functions, &functions.info.sources);
        let found = self.sources.runs.schemas(task, ObjectKind::Shuffle, writers)?;
        let schemas = align(
            &spec.shuffle,
            names,
            &Vec::from_iter((0..names.len() as u8).map(|source| found.get(&source).cloned())),
        )?;
        let (mut blocks, mut records) = (Blocks::new(task, sections), 0);
        let mut next = || {
            // The rest is for the function.
            task.handle.set_progress(blocks.progress.0 as f32 / blocks.progress.1.max(1) as f32 / 2.0);
            let Some((source, Block::Rows(rows))) = blocks.next()? else { return Ok(None) };
            records += rows.num_rows() as i64;
            let by = spec.shuffle.by.iter().flatten().filter_map(|name| rows.column_by_name(name));
            let key = |row| {
                Vec::from_iter(by.clone().filter_map(|column| array_value_to_string(column, row).ok()))
                    .join(", ")
            };
            effects
                .metrics
                .keys
                .borrow_mut()
                .pass(if by.clone().next().is_some() { rows.num_rows() } else { 0 }, key);
            Ok(Some((usize::from(source), rows)))
        };
        ResultSink::write(task, effects, parts, files, |sink| {
            reduce_rows((task, functions, effects), spec.reduce.as_ref(), &schemas, &mut next, sink)
        })?;
        Ok(records)
    }
}
