//! Deletes what no checkpoint can need again.
//!
//! Every future checkpoint descends from the last committed one, and names only that one's objects and objects of
//! epochs that can still commit. So once something is garbage it stays garbage, and a leader that is paused for any
//! length of time between choosing an object and deleting it does no harm.

use std::collections::VecDeque;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use slatemill_protocol::stream::{CheckpointId, Epoch};
use slatemill_store::{Error, Location, Result, Stores, UPLOAD_RECORD_SUFFIX};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep_until};

use super::folder::{Marker, StateFolder};
use super::history::{CheckpointHistory, RetainedCheckpoint, Retention};
use super::manifest::Manifest;

const ABORTS_AT_ONCE: usize = 16;

/// Deletes in the background, after a grace period for those who still read an older checkpoint.
pub struct GarbageCollector {
    pub stores: Stores,
    pub state: StateFolder,
    /// How long a retired checkpoint stays readable.
    pub grace: Duration,
    pub retention: Retention,
}

impl GarbageCollector {
    /// First sweeps up after the epochs before `epoch`, which starts from `start`. Then it deletes what each checkpoint
    /// that is `published` retires, and what comes with it: the records and copies of its uploads, and the spools that it has sent.
    pub async fn run(
        self,
        epoch: Epoch,
        start: Manifest,
        mut published: UnboundedReceiver<(RetainedCheckpoint, Vec<Location>)>,
    ) -> Result<()> {
        let mut sweep_at = Some(Instant::now() + self.grace);
        let start = loop {
            match CheckpointHistory::load(&self.stores, &self.state, &start, self.retention).await {
                Ok(history) => break history,
                Err(error) => self.back_off(&error).await,
            }
        };
        let mut history = start.clone();
        let mut waiting = VecDeque::new();
        loop {
            let next = sweep_at.or(waiting.front().map(|(due, _)| *due));
            tokio::select! {
                next = published.recv() => {
                    let Some((next, records)) = next else { return Ok(()) };
                    waiting.push_back((Instant::now() + self.grace, [history.push(next, &self.state)?, records].concat()));
                }
                () = sleep_until(next.unwrap_or_else(Instant::now)), if next.is_some() => {
                    let done = match (sweep_at, waiting.front()) {
                        (None, Some((_, objects))) => self.stores.delete(&self.state.path, objects).await,
                        _ => sweep(&self.stores, &self.state, &start, epoch).await,
                    };
                    match (done, &mut sweep_at) {
                        (Ok(()), Some(_)) => sweep_at = None,
                        (Ok(()), None) => drop(waiting.pop_front()),
                        (Err(error), _) => self.back_off(&error).await,
                    }
                }
            }
        }
    }

    async fn back_off(&self, error: &Error) {
        tracing::warn!(%error, "cannot delete garbage yet");
        tokio::time::sleep(self.grace).await;
    }
}

/// Deletes all that the epochs before `live` have left and `kept` does not name. Its last checkpoint must be published,
/// and none of those epochs may have committed after it or be able to.
pub async fn sweep(
    stores: &Stores,
    state: &StateFolder,
    kept: &CheckpointHistory,
    live: Epoch,
) -> Result<()> {
    let last = kept.last();
    let (markers, listed) = tokio::try_join!(Marker::list(stores, &state.path), stores.list(&state.own))?;
    let own = markers.iter().filter(|marker| marker.uid == state.uid);
    let retired = own.filter(|marker| marker.id < last && kept.ids().all(|id| id != marker.id));
    let markers: Vec<_> = retired.map(|old| state.marker(old.incarnation, old.id)).collect::<Result<_>>()?;
    stores.delete(&state.path, &markers).await?;

    let garbage = find_garbage(state, listed.into_iter().map(|object| object.location), kept, live)?;
    // The last checkpoint's epoch published all of its own before it, so those need no look.
    let is_published = |id: CheckpointId| id.epoch == last.epoch && id <= last;
    let unpublished =
        garbage.iter().filter(|object| !state.sinks_of(object.name()).is_some_and(is_published));
    abort_all(stores, unpublished).await?;
    stores.delete(&state.path, &garbage).await
}

/// Frees the open uploads of every record among `objects`.
pub(super) fn abort_all<'a>(
    stores: &'a Stores,
    objects: impl Iterator<Item = &'a Location>,
) -> impl Future<Output = Result<()>> {
    let records = objects.filter(|object| object.name().ends_with(UPLOAD_RECORD_SUFFIX));
    let aborts = Vec::from_iter(records.map(|record| stores.abort_recorded(record)));
    stream::iter(aborts).buffer_unordered(ABORTS_AT_ONCE).try_collect()
}

pub(super) fn find_garbage(
    state: &StateFolder,
    listed: impl Iterator<Item = Location>,
    kept: &CheckpointHistory,
    live: Epoch,
) -> Result<Vec<Location>> {
    let manifests = kept.ids().map(|id| state.manifest(id)).collect::<Result<Vec<_>>>()?;
    // With nothing committed, a later epoch may yet take over another incarnation's runs.
    let oldest = Epoch(if kept.last().number == 0 { 1 } else { 0 });
    let has_ended = |id: CheckpointId| {
        // Planted fault (stream, true): a sweep deletes what later epochs have written.
        oldest <= id.epoch && id.epoch < live
    };
    let is_over = |name: &str| state.writer_of(name).is_some_and(has_ended);
    Ok(listed
        .filter(|object| is_over(object.name()) && !kept.names(object.name()) && !manifests.contains(object))
        .collect())
}

/// Aborts the uploads of each record whose name is `wanted`, and deletes it.
pub async fn free_uploads(stores: &Stores, state: &StateFolder, wanted: impl Fn(&str) -> bool) -> Result<()> {
    let listed = stores.list_where(&state.own, "", |name| name.ends_with(UPLOAD_RECORD_SUFFIX)).await?;
    let records = listed.into_iter().map(|record| record.location);
    let records = Vec::from_iter(records.filter(|record| wanted(record.name())));
    abort_all(stores, records.iter()).await?;
    stores.delete(&state.own, &records).await
}
