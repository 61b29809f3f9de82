//! A worker's slates as a whole: opening them, and storing their checkpoints.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::future::try_join_all;
use slatemill_store::Result;
use tokio::task::spawn_blocking;

use crate::shared_runs::SharedRuns;
use crate::{FrozenChanges, Layout, ShardGroup, Shards, StateConfig};

/// The handle that stores a worker's checkpoints. Dropping the last clone stops any compaction.
#[derive(Clone)]
pub struct SlateStore(Arc<CloseOnDrop>);

struct CloseOnDrop(Arc<SharedRuns>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.closed.store(true, Ordering::Relaxed);
    }
}

impl SlateStore {
    /// Opens this worker's shards as `layout` has them. It reads indexes and the nearest timers, no slates.
    pub async fn open(config: StateConfig, layout: &Layout) -> Result<(Self, Vec<ShardGroup>)> {
        let (shards, cache_bytes) = (config.groups.clone(), config.cache_bytes / config.groups.len());
        let store = Self(Arc::new(CloseOnDrop(Arc::new(SharedRuns::open(config, layout).await?))));
        let groups =
            try_join_all(Vec::from_iter(shards.into_iter().map(|own| store.add_group(own, cache_bytes))));
        groups.await.map(|groups| (store, groups))
    }

    /// Groups that have a shard in common must use different steps there.
    pub(crate) fn add_group(
        &self,
        shards: Shards,
        cache_bytes: usize,
    ) -> impl Future<Output = Result<ShardGroup>> + use<> {
        let (shared, uploaded) = (self.0.0.clone(), &mut self.0.0.stored.lock().uploaded);
        let number = uploaded.len();
        uploaded.push(0);
        async move { spawn_blocking(move || ShardGroup::open(shared, number, shards, cache_bytes)).await? }
    }

    /// Stores what every group froze as `<name>.run`, if anything changed, and returns the layout of this
    /// worker's shards. Make one call at a time; after an error, the next freeze includes the same changes.
    ///
    /// It may start a compaction into `<name>.merged.run`, which a later call's layout names in place of its
    /// inputs. Every run that one layout names and a later one does not is no longer needed by this worker.
    pub async fn upload(&self, frozen: Vec<FrozenChanges>, name: &str, now: i64) -> Result<Layout> {
        let (shared, name) = (self.0.0.clone(), name.to_owned());
        spawn_blocking(move || shared.upload(&frozen, &name, now)).await?
    }

    /// Merges all that is stored into `<name>.all.run`, which holds nothing that was deleted, and returns the layout. It
    /// is the last thing that a store does.
    pub async fn merge_all(&self, name: &str, now: i64) -> Result<Layout> {
        self.stop_compacting();
        let (shared, name) = (self.0.0.clone(), name.to_owned());
        spawn_blocking(move || shared.merge_all(&name, now)).await?
    }

    /// The stored size of each step, and how much of all that is known to have been deleted since.
    pub fn sizes(&self) -> (Vec<u64>, u64) {
        self.0.0.sizes()
    }

    /// Whether a compaction has stored, or may yet store, a run that only a later upload will name.
    pub fn has_unnamed_run(&self) -> bool {
        self.0.0.stored.lock().has_unnamed
    }

    /// For when no checkpoint will follow the next. A merged run would then be stored, and never named.
    pub fn stop_compacting(&self) {
        self.0.0.compacts.store(false, Ordering::Relaxed);
    }

    #[cfg(test)]
    pub(crate) fn is_compacting(&self) -> bool {
        !self.0.0.stored.lock().compacting.is_empty()
    }
}
