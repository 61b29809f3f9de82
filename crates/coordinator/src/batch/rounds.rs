//! `repeat`: whether a round that has ended was the last, and if not, the tasks of the next.

use slatemill_crds::batch::{Attempt, AttemptId, Pipeline, Repeat, Stage, StageTasks, Stages, TaskId};
use slatemill_crds::{Counters, MapReduceJobStatus, add_counters};
use slatemill_protocol::batch::ReusedTasks;

use super::graph::{Graph, count_maps};

/// These bound status. A round has more tasks than the one before if it maps its own result along with an input.
const MOST_TASKS: u32 = 200_000;
const MOST_WITH_FILES: usize = 4096;

/// Begins the next round, or ends them, if the present one is complete. Gives warnings, or why the job cannot go on.
pub(super) fn advance(pipeline: &Pipeline, status: &mut MapReduceJobStatus) -> Result<Vec<String>, String> {
    let Some(repeat) = &pipeline.repeat else { return Ok(Vec::new()) };
    let tasks = &mut status.tasks;
    while in_round(tasks).into_iter().all(|stage| tasks[stage].is_complete())
        && let Some(rounds) = tasks.rounds.as_mut().filter(|rounds| !rounds.finished)
    {
        let has_converged = repeat.has_converged(&rounds.counters)?;
        if has_converged || rounds.round >= repeat.max {
            rounds.finished = true;
            return Ok(warnings(repeat, has_converged, &status.common.counters));
        }
        begin_next(pipeline, tasks)?;
    }
    Ok(Vec::new())
}

fn in_round(tasks: &Stages) -> Vec<Stage> {
    tasks.parallel().filter(|stage| stage.round() > 0).collect()
}

fn begin_next(pipeline: &Pipeline, tasks: &mut Stages) -> Result<(), String> {
    let (stages, graph) = (in_round(tasks), Graph { pipeline, tasks });
    let round = graph.round() + 1;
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
    Ok(())
}

/// Marks the tasks for which the plan has found an earlier job's results as won by their first attempt. It has found
/// those of a round only if the round before is whole, and is not the last.
pub(super) fn set_reused(
    pipeline: &Pipeline,
    status: &mut MapReduceJobStatus,
    mut reused: Vec<ReusedTasks>,
) -> Result<(), String> {
    reused.sort_by_key(|it| it.stage.round());
    for ReusedTasks { stage, tasks: found, with_files, counters } in reused {
        while status.tasks.rounds.as_ref().is_some_and(|rounds| rounds.round < stage.round()) {
            begin_next(pipeline, &mut status.tasks)?;
        }
        if let Some(tasks) = status.tasks.get_mut(stage) {
            (tasks.done, tasks.reused, tasks.with_files) = (found.clone(), found, with_files);
            tasks.highest_attempt = Some(Attempt::FIRST);
        }
        if let Some(rounds) = &mut status.tasks.rounds {
            add_counters(&mut rounds.counters, counters);
        }
    }
    Ok(())
}

/// The winners of a stage that have files to publish.
pub(super) fn with_files(stage: Stage, tasks: &StageTasks) -> impl Iterator<Item = AttemptId> {
    let indexes = tasks.with_files.ranges().flatten();
    indexes.map(move |index| AttemptId { task: TaskId { stage, index }, attempt: tasks.winners.of(index) })
}

fn warnings(repeat: &Repeat, has_converged: bool, totals: &Counters) -> Vec<String> {
    let Ok(Some(until)) = repeat.predicate() else { return Vec::new() };
    let unknown = until.fields().into_iter().flatten().filter(|name| !totals.contains_key(name));
    let unknown =
        unknown.map(|name| format!("repeat.until reads the counter {name}, which no round added to"));
    let cut_short = format!("repeat ended at its max of {} rounds, before `until` held", repeat.max);
    unknown.chain((!has_converged).then_some(cut_short)).collect()
}
