//! A map, merge or reduce attempt of a job with `reuse`: it takes its result from the cache, or else leaves it there.

use std::fs::File;
use std::io::{self, Read, Seek, Write};

use slatemill_protocol::batch::AttemptOutput;
use slatemill_store::Error;

use super::cache::{Cache, Entry, stem_of};
use super::identity::Identity;
use super::naming::StageNames;
use crate::io::files::FileList;
use crate::stages::sources::Sources;
use crate::task::record::{Hashing, ObjectKind, Recorder, StoredObject, TaskRecord, digest};
use crate::task::work_folder::save;
use crate::task::{Result, TaskContext, TaskError, TaskMetrics};

const READ_AHEAD_BYTES: usize = 16 << 20;

/// `run` does the task's work, in the context that it is given. `job` is the job's UID.
pub(crate) fn run_or_reuse(
    sources: Sources<'_>,
    (cache, identity, job): (&Cache, &Identity, &str),
    run: impl FnOnce(&TaskContext<'_>) -> Result<AttemptOutput>,
) -> Result<AttemptOutput> {
    let Sources { task, plan, runs } = sources;
    let records = |stage| Ok(runs.records(task, &sources.writers(&[stage]))?.into_iter().map(Some).collect());
    let names = StageNames::new(task, (plan, identity), task.id.task.stage, &records)?;
    let (name, own) = (names.name(task.id.task.index), task.work.record(task.id)?);
    if let Some(name) = name.as_ref().filter(|_| !task.grant.is_remake)
        && let Some(entry) = task.wait(cache.find(&name.name, true))?
        && let Some(has_files) = restore(sources, &entry)?
    {
        task.wait(save(task.stores, &own, &entry.record))?;
        let metrics = TaskMetrics::default();
        metrics.count_reused(&entry.counters, &entry.warnings, name.input_bytes);
        return Ok(AttemptOutput { has_files, is_reused: true, ..metrics.take_output() });
    }

    let record = TaskRecord { share: names.share(task.id.task.index), ..TaskRecord::default() };
    let mut recorder = Recorder { record: record.into(), ..Recorder::default() };
    if let Some(name) = &name {
        task.wait(cache.keep(&name.name, &[]))?;
        recorder.place = Some((cache.folder_of(&name.name)?, stem_of(task, job)));
    }
    let output = run(&TaskContext { recorder: Some(&recorder), ..task.clone() })?;
    let (counters, warnings) = (output.counters.clone(), output.warnings.clone());
    let mut entry = Entry {
        record: recorder.record.into_inner(),
        files: recorder.files.into_inner(),
        counters,
        warnings,
    };
    // A file that was rewritten meanwhile has another name by now.
    if let Some(name) =
        name.filter(|name| names.name(task.id.task.index).is_some_and(|now| now.name == name.name))
    {
        let contents = Vec::from_iter(entry.record.objects.values().map(|stored| &stored.digest));
        entry.record.version = Some(digest((&name.name, contents)));
        task.wait(cache.write(&name.name, &entry))?;
    }
    task.wait(save(task.stores, &own, &entry.record)).map(|()| output)
}

/// Makes the entry's files this attempt's, and says whether it has any beside its part. It gives nothing if the entry
/// turns out to be damaged.
fn restore(sources: Sources<'_>, Entry { record, files, .. }: &Entry) -> Result<Option<bool>> {
    let task = sources.task;
    // Elsewhere a run that is damaged shows when it is read, and its task is run again then. A round cannot be.
    for (_, run) in record
        .objects
        .iter()
        .filter(|(kind, _)| **kind != ObjectKind::Files && task.pipeline.repeat.is_some())
    {
        if !fetch(task, run, io::sink())? {
            return Ok(None);
        }
    }
    let Some(stored) = record.objects.get(&ObjectKind::Files) else { return Ok(Some(false)) };
    let mut copy: File = tempfile::tempfile_in(task.scratch_folder).map_err(TaskError::attempt)?;
    if !fetch(task, stored, &mut copy)? {
        return Ok(None);
    }
    copy.rewind().map_err(TaskError::attempt)?;
    let (mut list, folders) = (FileList::default(), sources.plan.folders());
    for (role, size) in files {
        list.copy(task, (&folders, sources.stage_tasks()), role.clone(), (&mut copy).take(*size))?;
    }
    list.store(task).map(Some)
}

/// Says whether the object is as it was stored.
fn fetch(
    task: &TaskContext<'_>,
    StoredObject { object, digest }: &StoredObject,
    to: impl Write,
) -> Result<bool> {
    let mut hashing = Hashing::new(to);
    let mut copy = || {
        let mut bytes = task.stores.open(object)?.stream(0..object.size, READ_AHEAD_BYTES);
        let mut some = || io::copy(&mut (&mut bytes).take(READ_AHEAD_BYTES as u64), &mut hashing);
        while some().map_err(|error| Error::from_io(&object.location, error))? > 0
            && task.handle.keep_alive().is_ok()
        {}
        Ok(())
    };
    match copy() {
        Err(Error::NotFound { .. } | Error::Damaged { .. } | Error::Changed { .. }) => Ok(false),
        copied => copied
            .map_err(TaskError::from)
            .and_then(|()| task.handle.keep_alive())
            .map(|()| hashing.digest() == *digest),
    }
}
