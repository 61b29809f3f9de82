//! Deletes what no checkpoint can need again.
//!
//! Every future checkpoint descends from the last committed one, and names only that one's objects and objects of
//! epochs that can still commit. So once something is garbage it stays garbage, and a leader that is paused for any
//! length of time between choosing an object and deleting it does no harm.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use slatemill_protocol::stream::{CheckpointId, Epoch};
use slatemill_store::{Error, Location, Result, Stores, Upload};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep_until};

use super::{Manifest, Marker, StateFolder, UPLOADS};

const ABORTS_AT_ONCE: usize = 16;

/// Deletes in the background, after a grace period for those who still read an older checkpoint.
pub struct Collector {
    pub stores: Stores,
    pub state: StateFolder,
    pub grace: Duration,
}

impl Collector {
    /// First sweeps up after the epochs before `epoch`, which starts from `start`, and then deletes what is retired.
    pub async fn run(self, epoch: Epoch, start: Manifest, mut retired: UnboundedReceiver<Vec<Location>>) {
        let mut sweep_at = Some(Instant::now() + self.grace);
        let mut waiting = VecDeque::new();
        loop {
            let next = sweep_at.or(waiting.front().map(|(due, _)| *due));
            tokio::select! {
                objects = retired.recv() => match objects {
                    Some(objects) => waiting.push_back((Instant::now() + self.grace, objects)),
                    None => return,
                },
                () = sleep_until(next.unwrap_or_else(Instant::now)), if next.is_some() => {
                    let done = match (sweep_at, waiting.front()) {
                        (None, Some((_, objects))) => self.stores.delete(self.state.path(), objects).await,
                        _ => sweep(&self.stores, &self.state, &start, epoch).await,
                    };
                    match (done, &mut sweep_at) {
                        (Ok(()), Some(_)) => sweep_at = None,
                        (Ok(()), None) => drop(waiting.pop_front()),
                        (Err(error), _) => {
                            tracing::warn!(%error, "cannot delete garbage yet");
                            tokio::time::sleep(self.grace).await;
                        }
                    }
                }
            }
        }
    }
}

/// Deletes all that the epochs before `live` have left and `last` does not name. `last` must be published, and none of
/// those epochs may have committed after it or be able to.
pub async fn sweep(stores: &Stores, state: &StateFolder, last: &Manifest, live: Epoch) -> Result<()> {
    let (markers, listed) = tokio::try_join!(Marker::list(stores, state.path()), stores.list(state.own()))?;
    let markers = markers.iter().filter(|marker| marker.uid == state.uid && marker.id < last.id);
    let markers: Vec<_> =
        markers.map(|marker| state.marker(marker.incarnation, marker.id)).collect::<Result<_>>()?;
    stores.delete(state.path(), &markers).await?;

    let garbage = garbage(state, listed.into_iter().map(|object| object.location), last, live)?;
    // The last checkpoint's epoch published all of its own before it, so those need no look.
    let is_published = |id: CheckpointId| id.epoch == last.id.epoch && id <= last.id;
    let records = garbage.iter().filter(|object| object.name().ends_with(UPLOADS));
    let records = records.filter(|record| !state.writer_of(record.name()).is_some_and(is_published));
    let aborts: Vec<_> = records.map(|record| abort_uploads(stores, record)).collect();
    stream::iter(aborts).buffer_unordered(ABORTS_AT_ONCE).try_collect::<()>().await?;
    stores.delete(state.path(), &garbage).await
}

/// Frees those of a record's uploads that were never completed.
async fn abort_uploads(stores: &Stores, record: &Location) -> Result<()> {
    let uploads: Vec<Upload> = match stores.get(record).await {
        Err(Error::NotFound { .. }) => return Ok(()),
        read => serde_json::from_slice(&read?).unwrap_or_default(),
    };
    for upload in &uploads {
        stores.abort(upload).await?;
    }
    Ok(())
}

pub(super) fn garbage(
    state: &StateFolder,
    listed: impl Iterator<Item = Location>,
    last: &Manifest,
    live: Epoch,
) -> Result<Vec<Location>> {
    let manifest = state.manifest(last.id)?;
    let needed: HashSet<_> = last.layout.objects().map(|(name, _)| name).chain([manifest.name()]).collect();
    // With nothing committed, a later epoch may yet take over another incarnation's runs.
    let oldest = Epoch(if last.id.number == 0 { 1 } else { 0 });
    let is_over = |name: &str| state.writer_of(name).is_some_and(|id| oldest <= id.epoch && id.epoch < live);
    Ok(listed.filter(|object| is_over(object.name()) && !needed.contains(object.name())).collect())
}

impl Manifest {
    /// What `self` needed and `next` does not. The marker comes first, so that it never names a manifest that is gone.
    pub fn retired_by(&self, next: &Self, state: &StateFolder) -> Result<Vec<Location>> {
        if self.id.number == 0 {
            return Ok(Vec::new());
        }
        let kept: HashSet<_> = next.layout.objects().collect();
        let runs =
            self.layout.objects().filter(|run| !kept.contains(run)).map(|(name, _)| state.own().join(name));
        [state.marker(self.incarnation, self.id), state.manifest(self.id)].into_iter().chain(runs).collect()
    }
}
