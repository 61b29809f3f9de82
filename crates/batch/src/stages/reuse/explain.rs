//! `run --explain`: what would run, and why.

use slatemill_protocol::batch::Stage;

use super::cache::Cache;
use super::naming::{COLUMNS, Recipe, TABLES};
use super::survey::{Survey, SurveyedStage};
use crate::stages::job_plan::Plan;
use crate::task::{Result, TaskContext};

const FILES_SHOWN: usize = 3;

/// A line for each stage.
pub(crate) fn explain(
    task: &TaskContext<'_>,
    plan: &Plan,
    survey: Option<(Survey, &Cache)>,
) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for (number, step) in &task.pipeline.steps {
        let (id, name) = (task.pipeline.id(*number, 0), &step.spec.name);
        let Some((survey, cache)) = &survey else {
            let reducers = Some(plan.steps[number].reducers).filter(|reducers| *reducers > 0);
            let reducers =
                reducers.map(|reducers| format!(", with {reducers} reducer(s)")).unwrap_or_default();
            lines.push(format!("{name}: runs whole{reducers}: the job has no reuse"));
            continue;
        };
        if task.pipeline.steps.range(..=number).any(|(_, step)| step.is_repeated) {
            lines.push(format!("{name}: known only as the rounds run, in which unchanged tasks are reused"));
        }
        for (stage, surveyed) in
            id.stages().into_iter().filter_map(|stage| Some((stage, survey.stages.get(&stage)?)))
        {
            let (all, reused) =
                (surveyed.tasks.len(), surveyed.tasks.iter().flat_map(|task| &task.found).count());
            let mut line =
                format!("{name} {}: {} of {all} tasks run, {reused} reused", stage.kind(), all - reused);
            if step.spec.reuse == Some(false) {
                line += ": the step has reuse: false";
            } else if reused < all {
                let last = task.wait(cache.read(&surveyed.key))?.map(|(recipe, _)| recipe);
                line += &format!(": {}", cause(task, stage, surveyed, last));
            }
            lines.push(line);
        }
    }
    Ok(lines)
}

fn cause(task: &TaskContext<'_>, stage: Stage, surveyed: &SurveyedStage, last: Option<Recipe>) -> String {
    let Some(last) = last else { return "the cache has nothing of this step".into() };
    let mut to_run = surveyed.tasks.iter().filter(|task| task.found.is_none());
    let is_after_others = to_run.clone().all(|task| !task.is_named && task.file.is_none());
    let changed = surveyed
        .recipe
        .iter()
        .filter(|(part, digest)| last.get(*part) != Some(digest))
        .map(|(part, _)| &**part);
    // Tables and columns that an earlier step has yet to give are not known.
    let changed =
        Vec::from_iter(changed.filter(|part| !is_after_others || ![TABLES, COLUMNS].contains(part)));
    let files =
        Vec::from_iter(to_run.clone().filter_map(|own| Some(own.file.as_ref()?.display_from(&task.root))));
    if !changed.is_empty() {
        format!("changed: {}", changed.join(", "))
    } else if !files.is_empty() {
        let more = files
            .len()
            .checked_sub(FILES_SHOWN)
            .filter(|more| *more > 0)
            .map(|more| format!(" and {more} more"));
        let what = match to_run.any(|task| task.has_several_files) {
            true => "a file is new, changed or gone in the tasks that begin at",
            false => "new or changed",
        };
        format!("{what}: {}{}", files[..files.len().min(FILES_SHOWN)].join(", "), more.unwrap_or_default())
    } else if to_run.any(|task| !task.is_named) {
        format!("{} that they read run", if matches!(stage, Stage::Map(_)) { "steps" } else { "tasks" })
    } else {
        "the cache has no result for their input".into()
    }
}
