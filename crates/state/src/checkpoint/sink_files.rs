//! A checkpoint stages its sink files as uploads, and completes them only after it has committed. An upload completes
//! once, however often and by whomever that is asked.

use std::fs::File;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use slatemill_memory::Pool;
use slatemill_protocol::stream::CheckpointId;
use slatemill_store::{Error, ErrorKind, Location, ObjectReader, Result, Stores, Upload};
use tempfile::TempPath;
use tokio::task::JoinSet;

use super::folder::StateFolder;
use super::manifest::Manifest;

/// Each takes a thread and a small buffer, beside the parts that it reserves.
const COPIES_AT_ONCE: usize = 16;
const MOST_REFILLS: usize = 3;

/// A sink file on local disk, or a part of one.
#[derive(Clone)]
pub enum LocalPart {
    Open(Arc<File>),
    /// A sink may have more partitions than a process has descriptors.
    Closed(Arc<TempPath>),
}

/// Stages a member's sink files for the checkpoint `id`. Each is given as its target and its parts on local disk.
pub async fn stage_sink_files(
    stores: &Stores,
    state: &StateFolder,
    (id, member): (CheckpointId, usize),
    files: Vec<(Location, Vec<LocalPart>)>,
    memory: &Pool,
) -> Result<Vec<Upload>> {
    let beginning = Vec::from_iter(files.iter().map(|(target, _)| stores.begin_upload(target)));
    let uploads: Vec<_> = stream::iter(beginning).buffered(COPIES_AT_ONCE).try_collect().await?;
    if !uploads.is_empty() {
        // Uploads cannot be listed everywhere, so this is how those of a failed epoch are found and freed.
        let record = state.uploads(id, member)?;
        let json = serde_json::to_vec(&uploads).map_err(|error| ErrorKind::Invalid.at(&record, error))?;
        stores.put(&record, json.into()).await?;
    }
    let mut copies = Vec::new();
    for ((_, files), upload) in files.into_iter().zip(&uploads) {
        for copy in [None].into_iter().chain(state.copy_of(id, upload)?.map(Some)) {
            let (stores, files, upload, memory) =
                (stores.clone(), files.clone(), upload.clone(), memory.clone());
            copies.push(move || {
                let writer =
                    copy.map_or_else(|| stores.upload_writer(&upload), |copy| stores.writer(&copy))?;
                writer.copy(&open(&files, &upload.location)?, &memory).map(drop)
            });
        }
    }
    let mut running = JoinSet::new();
    let mut copies = copies.into_iter();
    loop {
        for copy in copies.by_ref().take(COPIES_AT_ONCE - running.len()) {
            running.spawn_blocking(copy);
        }
        let Some(copied) = running.join_next().await else { return Ok(uploads) };
        copied??;
    }
}

fn open(files: &[LocalPart], sink_file: &Location) -> Result<Vec<ObjectReader>> {
    let own = |part: &LocalPart| {
        let opened = match part {
            LocalPart::Open(file) => file.try_clone(),
            LocalPart::Closed(path) => File::open(&**path),
        };
        opened.map_err(|error| Error::from_io(sink_file, error))
    };
    files.iter().map(|file| ObjectReader::from_file(own(file)?, sink_file.clone())).collect()
}

/// Completes the sink files of a committed checkpoint.
///
/// Gives a warning for each file that is neither staged nor in place. Its reader may simply have taken it away,
/// so that cannot stop the job.
pub async fn publish_sink_files(
    stores: &Stores,
    state: &StateFolder,
    manifest: &Manifest,
) -> Result<Vec<String>> {
    let complete = async |upload: &Upload| {
        // Planted fault (stream, default): a sink file whose upload has lost its parts is given up.
        let copy = state.copy_of(manifest.id, upload)?;
        match complete(stores, upload, copy).await {
            Err(Error::NotFound { .. }) => Ok(Some(format!(
                "the sink file {} is gone; unless a reader removed it, its events are missing",
                upload.location
            ))),
            done => done.map(|()| None),
        }
    };
    let completing = Vec::from_iter(manifest.uploads.iter().map(complete));
    let warnings: Vec<_> = stream::iter(completing).buffered(4 * COPIES_AT_ONCE).try_collect().await?;
    Ok(warnings.into_iter().flatten().collect())
}

/// An upload that has lost its parts is filled again. It is never begun again, so it still completes only once.
async fn complete(stores: &Stores, upload: &Upload, copy: Option<Location>) -> Result<()> {
    let Some(copy) = copy else { return stores.complete(upload).await };
    for _ in 0..MOST_REFILLS {
        match stores.complete(upload).await {
            Err(Error::NotFound { .. }) => match stores.refill(upload, &copy).await {
                // Another worker may have been quicker.
                Err(Error::NotFound { .. }) if stores.is_completed(upload).await? => return Ok(()),
                refilled => refilled?,
            },
            done => return done,
        }
    }
    Err(ErrorKind::Unavailable.at(&upload.location, "the store keeps losing the parts of its upload"))
}
