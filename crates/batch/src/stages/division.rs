//! Which splits of an input share a task, beyond what their sizes decide.

use slatemill_crds::batch::{Dataset, InputFormat, InputSpec, Source, Step, StepSpec};
use slatemill_formats::Split;

use super::job_plan::Plan;
use super::merge::is_order_free;
use super::reuse::{self, Cache, Identity, name_of_check};
use super::sizing;
use super::sources::Sources;
use super::tables::TableCache;
use crate::io::run::RunReader;
use crate::task::record::digest;
use crate::task::{FunctionCall, FunctionFactory, Result, TaskContext, TaskEffects, digest_columns};

pub(super) struct Divider<'a> {
    pub task: &'a TaskContext<'a>,
    pub functions: &'a slatemill_functions::Functions,
    pub runs: &'a RunReader,
    pub tables: &'a TableCache,
    pub cache: Option<&'a (Cache, &'a Identity)>,
    /// How many tasks the job's workers can run at once.
    pub slots: u64,
    /// Whether it may write to the cache.
    pub is_real: bool,
}

impl Divider<'_> {
    /// Gives the steps whose tasks now go by what earlier jobs have read.
    pub fn divide(&self, plan: &mut Plan) -> Result<Vec<u16>> {
        let (task, mut regrouped) = (self.task, Vec::new());
        for (input, (_, spec)) in task.pipeline.inputs.iter().enumerate() {
            let is_it = |source: &Source| source.data == Dataset::Input(input);
            let readers =
                Vec::from_iter(task.pipeline.steps.iter().filter(|(_, it)| it.from.iter().any(is_it)));
            let is_table = task.pipeline.tables.iter().any(|table| is_it(&table.source));
            let is_text = spec.files.format == InputFormat::Lines;
            // There may be a million, so they are moved.
            let splits = std::mem::take(&mut plan.inputs[input].files.splits);
            plan.inputs[input].files.splits = match (task.sample, self.cache, &readers[..]) {
                _ if splits.is_empty() => splits,
                // One task reads from the start of all of it.
                (Some(_), ..) => {
                    vec![Split { pieces: splits.into_iter().flat_map(|split| split.pieces).collect() }]
                }
                // With two readers, an edit to one could change the other's tasks.
                (_, Some(cache), [(number, step)])
                    if self.may_join(spec) && !is_table && self.is_exact(plan, step, cache)? =>
                {
                    regrouped.push(**number);
                    let task = &TaskContext { step, ..task.clone() };
                    reuse::regroup(task, &cache.0, (&splits, self.slots), self.is_real)?
                }
                (_, Some(_), _) => sizing::stable_splits(splits),
                _ if !self.may_join(spec) => splits,
                _ if readers.iter().all(|(_, step)| is_order_free(&step.spec)) => {
                    sizing::combined_splits(splits, self.slots, sizing::COMBINED_BYTES)
                }
                _ if is_text && readers.iter().all(|(_, step)| combines_in_python(&step.spec)) => {
                    sizing::combined_splits(splits, self.slots, sizing::COMBINED_PYTHON_BYTES)
                }
                _ => splits,
            };
        }
        Ok(regrouped)
    }

    /// Dead letters are published by task, so their files would differ.
    fn may_join(&self, input: &InputSpec) -> bool {
        input.split_size.is_none() && self.task.spec.dead_letter_limit().is_none()
    }

    /// Whether a step gives the same bytes however its input is ordered and divided. For `sql` that goes by the types.
    fn is_exact(&self, plan: &Plan, step: &Step, (cache, identity): &(Cache, &Identity)) -> Result<bool> {
        let Step { spec, from, tables, is_repeated, .. } = step;
        let task = &TaskContext { step, ..self.task.clone() };
        // The plan knows the types of no other table.
        let is_input = |table: &Source| matches!(table.data, Dataset::Input(_)) && table.feed.is_none();
        let are_inputs = tables.iter().all(|table| is_input(&task.pipeline.tables[*table].source));
        let is_sql = spec.functions().all(|(_, function)| function.sql.is_some());
        let (Some(combine), Some(_), [source], false) = (&spec.combine, &spec.reduce, &from[..], is_repeated)
        else {
            return Ok(false);
        };
        if !is_sql || !are_inputs || !spec.shuffle.order_by.is_empty() {
            return Ok(is_order_free(spec));
        }
        let sources = Sources { task, plan, runs: self.runs };
        let tables = tables.iter().map(|table| self.tables.get(sources, *table)).collect::<Result<_>>()?;
        let mut info = FunctionFactory::new(self.functions, task, "", tables).info;
        (info.schemas, info.combine) = (vec![sources.relation(source)?], spec.sql_combiner());
        let columns = info.schemas.iter().chain(info.tables.iter().map(|table| &table.schema));
        let name = digest((name_of_check(task, identity), Vec::from_iter(columns.map(digest_columns))));
        cache.once(task, (&name, self.is_real), || {
            let (effects, mut answer) = (TaskEffects::new(task, &[]), String::new());
            let call = FunctionCall::new(Some(combine), task.handle, &effects);
            call.run(&mut answer, |out| {
                let asked = self.functions.write_if_exact(spec.map.as_ref().unwrap_or(combine), &info, out);
                asked.map_err(|error| call.task_error(error))
            })?;
            Ok(!answer.is_empty())
        })
    }
}

/// Such a combiner costs a call for each key of each task.
fn combines_in_python(step: &StepSpec) -> bool {
    step.map.iter().all(|map| map.python.is_some() || map.builtin.is_some())
        && step.combine.as_ref().is_some_and(|combine| combine.python.is_some())
}
