//! What a failed job keeps for a mended one, and for how long.

use slatemill_crds::batch::{Stage, TaskSet};
use slatemill_crds::{MapReduceJob, MapReduceJobStatus, Phase};

use super::graph::Graph;

/// Whether the job's finished work may yet serve another. With `reuse` the cache has it.
pub(super) fn keeps_work(job: &MapReduceJob, status: &MapReduceJobStatus) -> bool {
    status.common.phase == Phase::Failed
        && job.spec.reuse.is_none()
        && (job.metadata.deletion_timestamp.is_none() || job.hands_over())
}

/// The committed tasks that status has, unless the job is to keep nothing. If any is of a round, earlier rounds are kept too.
pub(super) fn tasks_to_keep(
    job: &MapReduceJob,
    status: &MapReduceJobStatus,
    Graph { pipeline, tasks }: Graph<'_>,
) -> Option<Vec<(Stage, TaskSet)>> {
    // An upload that may have been published, or aborted by a rival, is of no use to another job.
    let has_published = tasks.publish.highest_attempt.is_some();
    let writes = |stage: Stage| {
        let step = stage.step().and_then(|id| Some((id, pipeline.steps.get(&id.number)?)));
        step.is_some_and(|(id, step)| step.writes.is_some() && step.last_stage(id) == stage)
    };
    let usable = |stage: Stage| {
        let is_spent =
            |index: &u32| has_published && (writes(stage) || tasks[stage].with_files.contains(*index));
        (stage, tasks[stage].done.ranges().flatten().filter(|index| !is_spent(index)).collect::<TaskSet>())
    };
    let has_spent_rounds = has_published && tasks.rounds.iter().any(|rounds| !rounds.with_files.is_empty());
    let stages = tasks.parallel().chain(tasks.previous_round.iter().flat_map(|step| step.id().stages()));
    let stages = stages.filter(|stage| !has_spent_rounds || stage.round() == 0);
    let all = [Stage::Plan].into_iter().chain(stages).map(usable).filter(|(_, done)| !done.is_empty());
    keeps_work(job, status).then(|| all.collect())
}
