//! The little in which the two kinds of job differ for a local run.

use kube::ResourceExt;
use slatemill_coordinator::stream::StreamCoordinator;
use slatemill_coordinator::{BatchCoordinator, Coordinator, StatusOf};
use slatemill_crds::{
    AnyJob, CommonSpec, HAND_OVER_ANNOTATION, Job, MENDS_ANNOTATION, MapReduceJob, MapReduceJobStatus, Phase,
    StreamJob,
};
use slatemill_store::Location;

use super::environment;
use crate::jobfile::resume;

pub trait LocalKind: Coordinator {
    /// Whether a job of this kind has an end, so that stopping it earlier is no success.
    const ENDS: bool;

    /// The status to go on from, if `job` continues the `earlier` one of its name.
    fn inherit(earlier: &Self::Job, job: &Self::Job, root: &Location) -> Option<StatusOf<Self>>;

    /// Has `job` take over what the `earlier` one has kept or was handed, if it can. It `resumes` that one, or else replaces it.
    fn take_over(_earlier: &mut Self::Job, _job: &mut Self::Job, _resumes: bool) {}

    /// How many tasks are done, and how many there are.
    fn tasks(_status: &StatusOf<Self>) -> Option<(u32, u32)> {
        None
    }
}

/// Whether two jobs agree on all that decides the result, their data root included.
pub fn has_same_result(one: &MapReduceJob, other: &MapReduceJob) -> bool {
    let [notes, others] =
        [one, other].map(|job| job.annotations().iter().filter(|(name, _)| *name != MENDS_ANNOTATION));
    notes.eq(others) && resume::has_same_result(one, other)
}

impl LocalKind for BatchCoordinator {
    const ENDS: bool = true;

    fn inherit(earlier: &MapReduceJob, job: &MapReduceJob, _: &Location) -> Option<MapReduceJobStatus> {
        let mut status = earlier.status.clone().filter(|status| status.common.phase != Phase::Failed)?;
        // The deadline does not count the time for which nothing ran.
        status.common.start_time.take_if(|_| status.common.completion_time.is_none());
        (earlier.metadata.deletion_timestamp.is_none() && has_same_result(earlier, job)).then_some(status)
    }

    fn take_over(earlier: &mut MapReduceJob, job: &mut MapReduceJob, resumes: bool) {
        let failed = if resumes {
            earlier.mends().map(String::from)
        } else if resume::can_mend(earlier, job) {
            earlier.annotations_mut().insert(HAND_OVER_ANNOTATION.into(), "true".into());
            earlier.uid()
        } else {
            None
        };
        job.annotations_mut().extend(failed.map(|uid| (MENDS_ANNOTATION.into(), uid)));
    }

    fn tasks(status: &MapReduceJobStatus) -> Option<(u32, u32)> {
        Some(status.task_progress())
    }
}

impl LocalKind for StreamCoordinator {
    const ENDS: bool = false;

    fn inherit(earlier: &StreamJob, job: &StreamJob, root: &Location) -> Option<StatusOf<Self>> {
        let place = state_of(job, root).ok()?;
        // Someone who has deleted the state wants to start again.
        let is_deleted = place.as_path().is_some_and(|path| !path.exists());
        let is_same = earlier.metadata.annotations == job.metadata.annotations
            && state_of(earlier, root).ok()? == place;
        let continues = is_same && !is_deleted && earlier.spec.shards == job.spec.shards;
        let mut status = earlier.status.clone().filter(|_| continues)?;
        // A bounded stream that has completed goes on with the files that have come since.
        (status.common.phase, status.common.completion_time) = (Phase::Pending, None);
        status.common.conditions.clear();
        Some(status)
    }
}

/// Where a stream keeps its checkpoints.
pub fn state_of(job: &StreamJob, root: &Location) -> Result<Location, String> {
    resolve(&job.state_path(), job.common(), root)
}

/// A stream's `state.path`, or a batch job's first output. Either holds the job's dead letters.
pub fn folder_of(job: &AnyJob, root: &Location) -> Result<Location, String> {
    match job {
        AnyJob::Stream(job) => state_of(job, root),
        AnyJob::Batch(job) => {
            resolve(&job.spec.all_outputs().next().ok_or("the job has no output")?.path, job.common(), root)
        }
    }
}

fn resolve(path: &str, spec: &CommonSpec, root: &Location) -> Result<Location, String> {
    let env = environment::of(spec)?;
    let path = slatemill_store::expand(path, |name| env.get(name).cloned());
    path.and_then(|path| root.resolve(&path)).map_err(|error| error.to_string())
}
