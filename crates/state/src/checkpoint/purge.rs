//! Deleting state for good: under `deleteWithJob`, and after a key has been erased.
//!
//! The incarnations before this one go with it, or the next job under the path would resume from their older state.

use std::collections::HashSet;

use slatemill_protocol::stream::CheckpointId;
use slatemill_store::{Location, Result, Stores};

use super::catalog::Catalog;
use super::folder::{Marker, StateFolder};
use super::garbage::abort_all;
use super::savepoint::Savepoint;

/// A fixed list of what to delete. It is safe to act on, however late, if the job still existed after it was made: no
/// job that replaces this one can have written any of it.
pub struct Purge {
    path: Location,
    /// In an order that never leaves an older checkpoint as the newest, nor a folder that a repeat would not find.
    stages: [Vec<Location>; 4],
}

impl Purge {
    /// Lists what the job and its earlier incarnations have stored.
    pub async fn list(stores: &Stores, state: &StateFolder) -> Result<Self> {
        let (own, others): (Vec<_>, Vec<_>) =
            Marker::list(stores, &state.path).await?.into_iter().partition(|marker| marker.uid == state.uid);
        let incarnation = own.iter().map(|marker| marker.incarnation).max().unwrap_or_default();
        let earlier = Vec::from_iter(others.into_iter().filter(|marker| marker.incarnation < incarnation));
        let marker = |one: &Marker| StateFolder::new(&state.path, &one.uid)?.marker(one.incarnation, one.id);
        let markers = |markers: &[Marker]| markers.iter().map(marker).collect::<Result<Vec<_>>>();
        let dead_letters = stores.list(&state.dead_letters()?).await?;
        let objects = async |folder: &StateFolder| -> Result<Vec<Location>> {
            let suffix = format!("-{}.jsonl", folder.tag);
            let dead_letters =
                dead_letters.iter().filter(|file| file.location.name().ends_with(&suffix)).cloned();
            let listed = stores.list(&folder.own).await?.into_iter().chain(dead_letters);
            Ok(Vec::from_iter(listed.map(|object| object.location)))
        };
        let mut inherited = Vec::new();
        for markers in earlier.chunk_by(|a, b| a.uid == b.uid) {
            inherited.extend(objects(&StateFolder::new(&state.path, &markers[0].uid)?).await?);
        }
        let savepoints = Savepoint::list(stores, &state.path).await?;
        inherited.extend(
            savepoints.iter().map(|savepoint| savepoint.location(&state.path)).collect::<Result<Vec<_>>>()?,
        );
        let stages = [inherited, markers(&earlier)?, markers(&own)?, objects(state).await?];
        Ok(Self { path: state.path.clone(), stages })
    }

    /// The job's last checkpoint must be published.
    pub async fn delete(&self, stores: &Stores) -> Result<()> {
        for objects in &self.stages {
            abort_all(stores, objects.iter()).await?;
            stores.delete(&self.path, objects).await?;
        }
        Ok(())
    }
}

/// Deletes every checkpoint under the path, of every job, but for `last` and the savepoints. `last` must be published, and
/// its epoch must store no more.
pub async fn purge_history(stores: &Stores, state: &StateFolder, last: CheckpointId) -> Result<()> {
    let (listed, catalog) = (stores.list(&state.path).await?, Catalog::load(stores, &state.path).await?);
    let (mut needed, mut markers) = (HashSet::new(), Vec::new());
    for kept in &catalog.0 {
        let (folder, manifest) = (&kept.folder, &kept.manifest);
        if kept.savepoints.is_empty() && (folder.uid != state.uid || manifest.id < last) {
            markers.push(folder.marker(manifest.incarnation, manifest.id)?);
            continue;
        }
        needed.extend([folder.manifest(manifest.id)?, folder.sent(manifest.id)?]);
        needed.extend(manifest.objects().map(|(name, _)| folder.own.join(name)).collect::<Result<Vec<_>>>()?);
    }
    stores.delete(&state.path, &markers).await?;
    let is_older = |object: &Location| {
        let folder = object.parent().filter(|folder| folder.parent().as_ref() == Some(&state.path));
        // Markers and dead letters have other names, and a later epoch may have begun.
        let is_checkpoint = [".run", ".spool", ".manifest", ".copy", ".sent", ".uploads"]
            .iter()
            .any(|end| object.name().ends_with(end));
        folder.is_some()
            && is_checkpoint
            && state.writer_of(object.name()).is_some_and(|id| id.epoch <= last.epoch)
    };
    let garbage = listed
        .into_iter()
        .map(|object| object.location)
        .filter(|object| is_older(object) && !needed.contains(object));
    let garbage = Vec::from_iter(garbage);
    abort_all(stores, garbage.iter()).await?;
    stores.delete(&state.path, &garbage).await
}
