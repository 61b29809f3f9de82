//! What to do about the jobs that already have a file's names. A file resumes here as it does in a local run.

use slatemill_crds::{AnyJob, MapReduceJob, Phase};

use super::code;
use crate::jobfile::resume::{afresh, can_mend, fixed_difference, has_same_result, has_same_store};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Create,
    /// Goes on with the earlier job, edited.
    Update,
    Replace,
    /// Replaces a failed job, and takes over what that has kept.
    Mend,
}

impl Action {
    pub fn deletes(self) -> bool {
        matches!(self, Self::Replace | Self::Mend)
    }
}

/// An action for each of `jobs`, given the `earlier` job of each name and why its input is `stale`, if it is.
/// Only `replace` gives up a running job's progress.
pub fn actions(
    jobs: &[AnyJob],
    earlier: &[Option<AnyJob>],
    stale: &[Option<String>],
    replace: bool,
) -> Result<Vec<Action>, String> {
    let phase = |job: &AnyJob| job.common_status().map(|status| status.phase).unwrap_or_default();
    let done = Vec::from_iter(jobs.iter().zip(earlier).zip(stale).map(|facts| match facts {
        ((AnyJob::Batch(job), Some(any @ AnyJob::Batch(earlier))), None) => {
            phase(any) == Phase::Succeeded && has_same_result(earlier, job) && has_same_setting(earlier, job)
        }
        _ => false,
    }));
    let afresh = afresh(jobs, &done);

    let mut actions = Vec::new();
    for (index, (job, earlier)) in jobs.iter().zip(earlier).enumerate() {
        let Some(earlier) = earlier else {
            actions.push(Action::Create);
            continue;
        };
        if let (AnyJob::Batch(job), AnyJob::Batch(earlier)) = (job, earlier)
            && !(replace || afresh[index])
            && can_mend(earlier, job)
        {
            actions.push(Action::Mend);
            continue;
        }
        let is_finished = matches!(phase(earlier), Phase::Succeeded | Phase::Failed);
        let is_replaced = earlier.meta().deletion_timestamp.is_some()
            || match (job, earlier) {
                (AnyJob::Batch(_), _) if replace => true,
                (AnyJob::Batch(_), _) if is_finished => afresh[index] || !done[index],
                (AnyJob::Batch(new), AnyJob::Batch(old)) => {
                    let mut before =
                        jobs.iter().zip(&actions).filter(|(_, action)| **action != Action::Update);
                    let rerun = before.find(|(other, _)| job.common().after.contains(&other.name()));
                    let conflict =
                        fixed_difference(old, new).map(|field| format!("its spec.{field} cannot change"));
                    let is_planned =
                        old.status.as_ref().is_some_and(|status| !status.tasks.plan.done.is_empty());
                    let has_begun = is_planned || phase(earlier) != Phase::Pending;
                    let recoded =
                        code::differs(old, new).then(|| "a ConfigMap in its filesFrom has changed".into());
                    let reset =
                        (old.spec.common.env != new.spec.common.env).then(|| "its env has changed".into());
                    let is_rebuilt = is_planned && old.spec.common.image != new.spec.common.image;
                    let reset = reset.or(is_rebuilt.then(|| "its image has changed".into()));
                    let conflict = conflict.or(stale[index].clone());
                    let stale = rerun.map(|(other, _)| format!("{other} is to run again"));
                    if let Some(why) = conflict.or(recoded.or(reset).or(stale).filter(|_| has_begun)) {
                        return Err(format!(
                            "{job} has not finished, and {why}; give --replace to start it again"
                        ));
                    }
                    // Pods that are starting have copies of the earlier ConfigMaps.
                    code::differs(old, new)
                }
                (_, AnyJob::Stream(old)) if is_finished && old.spec.state.delete_with_job => {
                    return Err(format!(
                        "{job} has finished, and has deleteWithJob; to lose its state and start again, delete it"
                    ));
                }
                // A new stream goes on from the checkpoint.
                (_, AnyJob::Stream(_)) => is_finished,
                _ => false,
            };
        actions.push(if is_replaced { Action::Replace } else { Action::Update });
    }
    Ok(actions)
}

/// What decides a result on a cluster, beside the fields that do so anywhere.
fn has_same_setting(earlier: &MapReduceJob, job: &MapReduceJob) -> bool {
    earlier.spec.common.image == job.spec.common.image
        && has_same_store(earlier, job)
        && !code::differs(earlier, job)
}
