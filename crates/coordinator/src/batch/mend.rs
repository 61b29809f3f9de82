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

/// The committed tasks of the plan and of the steps that are not repeated, unless the job is to keep nothing.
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
    let once = tasks.parallel().filter(|stage| stage.step().is_some_and(|step| step.round == 0));
    let all = [Stage::Plan].into_iter().chain(once).map(usable).filter(|(_, done)| !done.is_empty());
    keeps_work(job, status).then(|| all.collect())
}
