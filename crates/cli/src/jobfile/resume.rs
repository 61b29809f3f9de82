//! Which of a file's jobs an earlier run has already done.

use serde_json::json;
use slatemill_crds::{AnyJob, MapReduceJob, MapReduceJobSpec, Phase};

/// A field that cannot be edited, in which two jobs differ.
pub fn fixed_difference(one: &MapReduceJob, other: &MapReduceJob) -> Option<&'static str> {
    let [one, other] = [one, other].map(|job| {
        let mut spec = job.spec.clone();
        spec.output.iter_mut().for_each(|output| output.compression = Some(output.codec()));
        json!(spec)
    });
    MapReduceJobSpec::IMMUTABLE.iter().copied().find(|field| one[field] != other[field])
}

/// Whether two jobs agree on all that decides the result, given one data root.
pub fn has_same_result(one: &MapReduceJob, other: &MapReduceJob) -> bool {
    fixed_difference(one, other).is_none() && one.spec.common.env == other.spec.common.env
}

/// Whether two jobs name the same endpoint and bucket.
pub fn has_same_store(one: &MapReduceJob, other: &MapReduceJob) -> bool {
    let [one, other] = [one, other].map(|job| job.spec.common.storage.clone().unwrap_or_default());
    (one.endpoint, one.bucket) == (other.endpoint, other.bucket)
}

/// Whether `job`, which is to start afresh only for its own sake, can take over what the `earlier` one of its name has kept.
pub fn can_mend(earlier: &MapReduceJob, job: &MapReduceJob) -> bool {
    let keeps = earlier.status.as_ref().is_some_and(|status| {
        status.common.phase == Phase::Failed && (status.kept_tasks > 0 || !status.tasks.clean.is_complete())
    });
    keeps
        && (earlier.metadata.deletion_timestamp.is_none() || earlier.hands_over())
        && [earlier, job].iter().all(|job| job.spec.reuse.is_none())
        && has_same_store(earlier, job)
}

/// Which batch jobs must not go on from an earlier run, given which are `done`: all, if the file ran to its end, and
/// otherwise those that come after a job that is to run, since they may have read its earlier output. The jobs are
/// in the order of `after`.
pub fn afresh(jobs: &[AnyJob], done: &[bool]) -> Vec<bool> {
    let mut afresh = vec![done.iter().all(|done| *done); jobs.len()];
    for (index, job) in jobs.iter().enumerate().filter(|(_, job)| matches!(job, AnyJob::Batch(_))) {
        let is_to_run = |other: usize| afresh[other] || !done[other];
        afresh[index] |=
            (0..index).any(|other| job.common().after.contains(&jobs[other].name()) && is_to_run(other));
    }
    afresh
}
