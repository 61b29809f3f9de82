//! Frees what a job leaves behind, but for what a failed one keeps. It may run at any stage, so it needs no plan.

use std::collections::{BTreeSet, HashSet};

use futures::{StreamExt, TryStreamExt, stream};
use slatemill_ownership::{Owner, OwnerRecord};
use slatemill_protocol::batch::{AttemptId, AttemptOutput, Stage};
use slatemill_store::Object;

use super::mend::KeptWork;
use super::reuse::Cache;
use crate::io::winners::REQUESTS_AT_ONCE;
use crate::task::work_folder::{WorkFolder, load_if_intact, save, writer_of};
use crate::task::{Result, TaskContext, TaskError};

/// A list of kept work goes last, since only it leads to the folders that it names. So an attempt can go on where another stopped.
pub(crate) fn run(task: &TaskContext<'_>, owner: &Owner) -> Result<AttemptOutput> {
    let TaskContext { stores, work, .. } = task;
    let failed = task.mends.map(|uid| work.of_job(uid)).transpose()?;
    let handed = failed.as_ref().map(|failed| KeptWork::load(task, failed)).transpose()?.flatten();
    let listed = KeptWork::load(task, work)?;
    let kept = match listed.as_ref().filter(|_| task.grant.keep.is_some()) {
        Some(listed) => listed.clone(),
        None => KeptWork::select(task, handed.as_ref())?,
    };
    task.handle.confirm_lease()?;
    if !kept.attempts.is_empty() {
        task.wait(save(stores, &work.kept_work()?, &kept))?;
    }
    // The folder of a job that has listed nothing may be in use.
    let failed = task.mends.filter(|_| handed.is_some());
    let mut jobs = BTreeSet::from_iter(handed.iter().chain(&listed).flat_map(KeptWork::jobs));
    jobs.retain(|job| *job != work.job() && Some(*job) != failed);
    for job in jobs.into_iter().chain(failed) {
        free(task, owner, &work.of_job(job)?, &kept)?;
    }
    free(task, owner, work, &kept)?;
    // The cache is no part of the job's result, and the next job tries again.
    if let Ok(Some(cache)) = Cache::of(task)
        && let Err(TaskError::Failed(failure)) = task.wait(cache.delete_expired())
    {
        tracing::warn!("the cache keeps what has expired: {failure}");
    }
    Ok(AttemptOutput { kept: kept.attempts.len() as u32, ..AttemptOutput::default() })
}

/// Aborts the uploads of a work `folder` and deletes its objects, other than those that are `kept`.
fn free(task: &TaskContext<'_>, owner: &Owner, folder: &WorkFolder, kept: &KeptWork) -> Result {
    let stores = task.stores;
    let in_folder = kept.attempts.iter().filter(|attempt| attempt.job == folder.job());
    let (spared, list) = (HashSet::<AttemptId>::from_iter(in_folder.map(|it| it.id)), folder.kept_work()?);
    let is_spared = |Object { location, .. }: &Object| {
        *location == list || writer_of(location).is_some_and(|writer| spared.contains(&writer))
    };
    let records = task.wait(stores.list(&folder.uploads()?))?;
    let end_upload = async |record: &Object| {
        task.handle.note_activity();
        let Some(upload) = load_if_intact(stores, &record.location).await? else { return Ok(()) };
        match writer_of(&record.location).filter(|writer| spared.contains(writer)) {
            Some(writer) => stores.shelve(&upload, &folder.shelf(writer, &upload)?).await,
            // Aborting a published upload does nothing, so winners need no telling apart.
            None => stores.abort(&upload).await,
        }
    };
    // Planted fault (batch, skip): cleaning leaves uploads open.
    task.wait(stream::iter(&records).map(end_upload).buffer_unordered(REQUESTS_AT_ONCE).try_collect::<()>())?;
    // A publisher of this job that was killed has left its owner objects. A path that is none had no publisher.
    let outputs = task.spec.all_outputs().filter_map(|output| task.resolve(&output.path).ok());
    for output in outputs.filter(|_| !records.is_empty()) {
        task.wait(OwnerRecord::remove_if_of(stores, &output, owner))?;
    }
    let is_own = folder.job() == task.work.job();
    if !is_own || !kept.attempts.is_empty() {
        let objects = task.wait(stores.list(&folder.path))?.into_iter().filter(|object| !is_spared(object));
        task.wait(stores.delete(&folder.path, &Vec::from_iter(objects.map(|object| object.location))))?;
    }
    match (is_own, spared.is_empty()) {
        (true, _) if !kept.attempts.is_empty() => Ok(()),
        (_, true) => task.wait(stores.delete_folder(&folder.path)),
        (_, false) => task.wait(stores.delete(&folder.path, &[list])),
    }
}

/// Deletes the runs that no later task needs. What this misses, the clean task deletes.
pub(crate) fn free_unneeded(task: &TaskContext<'_>) -> Result {
    let TaskContext { stores, work, .. } = task;
    let free = async |stage: &Stage| {
        let adopted = work.adopted.iter().filter(|(task, _)| task.stage == *stage);
        for (job, stage) in HashSet::<_>::from_iter(adopted.map(|(_, kept)| (&kept.job, kept.id.task.stage)))
        {
            stores.delete_folder(&work.of_job(job)?.runs(stage)?).await?;
        }
        stores.delete_folder(&work.runs(*stage)?).await
    };
    if !task.grant.free.is_empty() {
        task.wait(futures::future::try_join_all(task.grant.free.iter().map(free)))?;
    }
    Ok(())
}
