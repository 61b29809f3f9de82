//! `repeat`: whether a round that has ended was the last, and if not, the tasks of the next.

use slatemill_crds::batch::{AttemptId, Pipeline, Repeat, Stage, StageTasks, Stages, TaskId};
use slatemill_crds::{Counters, MapReduceJobStatus};

use super::graph::{Graph, count_maps};

/// These bound status. A round has more tasks than the one before if it maps its own result along with an input.
const MOST_TASKS: u32 = 200_000;
const MOST_WITH_FILES: usize = 4096;

/// Begins the next round, or ends them, if the present one is complete. Gives warnings, or why the job cannot go on.
pub(super) fn advance(pipeline: &Pipeline, status: &mut MapReduceJobStatus) -> Result<Vec<String>, String> {
    let Some(repeat) = &pipeline.repeat else { return Ok(Vec::new()) };
    let tasks = &mut status.tasks;
    let in_round = |tasks: &Stages| {
        Vec::from_iter(tasks.parallel().filter(|stage| stage.step().is_some_and(|step| step.round > 0)))
    };
    while in_round(tasks).into_iter().all(|stage| tasks[stage].is_complete())
        && let Some(rounds) = tasks.rounds.as_mut().filter(|rounds| !rounds.finished)
    {
        let has_converged = holds(repeat, &rounds.counters)?;
        if has_converged || rounds.round >= repeat.max {
            rounds.finished = true;
            return Ok(warnings(repeat, has_converged, &status.common.counters));
        }
        let (round, stages, graph) = (rounds.round + 1, in_round(tasks), Graph { pipeline, tasks });
        let with_files = Vec::from_iter(stages.iter().flat_map(|stage| with_files(*stage, &tasks[*stage])));
        let is_fed = |id| graph.is_fed(Stage::Map(id)) || graph.is_fed(Stage::Reduce(id));
        tasks.previous_round = tasks.steps.iter().filter(|step| is_fed(step.id())).cloned().collect();
        for step in tasks.steps.iter_mut().filter(|step| step.round > 0) {
            let reduce = StageTasks { total: step.reduce.total, ..StageTasks::default() };
            (step.round, step.map, step.reduce) = (round, StageTasks::default(), reduce);
        }
        count_maps(pipeline, &tasks.splits.clone(), tasks, round);
        let rounds = tasks.rounds.get_or_insert_default();
        (rounds.round, rounds.counters) = (round, Counters::new());
        rounds.with_files.extend(with_files);
        if rounds.with_files.len() > MOST_WITH_FILES {
            return Err(format!(
                "over {MOST_WITH_FILES} tasks of repeated steps have dead letters or files of ctx.open"
            ));
        }
        if let Some(step) = tasks.steps.iter().find(|step| step.map.total > MOST_TASKS) {
            return Err(format!(
                "step {} would have over {MOST_TASKS} tasks in round {round}; give it a shuffle",
                step.name
            ));
        }
    }
    Ok(Vec::new())
}

/// The winners of a stage that have files to publish.
pub(super) fn with_files(stage: Stage, tasks: &StageTasks) -> impl Iterator<Item = AttemptId> {
    let indexes = tasks.with_files.ranges().flatten();
    indexes.map(move |index| AttemptId { task: TaskId { stage, index }, attempt: tasks.winners.of(index) })
}

fn holds(repeat: &Repeat, counters: &Counters) -> Result<bool, String> {
    let Some(until) = repeat.predicate()? else { return Ok(false) };
    let zeros = until.fields().into_iter().flatten().map(|name| (name, 0));
    let fields = std::collections::HashMap::<_, i64>::from_iter(zeros.chain(counters.clone()));
    until.holds(fields).map_err(|error| format!("repeat.until cannot be evaluated: {error}"))
}

fn warnings(repeat: &Repeat, has_converged: bool, totals: &Counters) -> Vec<String> {
    let Ok(Some(until)) = repeat.predicate() else { return Vec::new() };
    let unknown = until.fields().into_iter().flatten().filter(|name| !totals.contains_key(name));
    let unknown =
        unknown.map(|name| format!("repeat.until reads the counter {name}, which no round added to"));
    let cut_short = format!("repeat ended at its max of {} rounds, before `until` held", repeat.max);
    unknown.chain((!has_converged).then_some(cut_short)).collect()
}
