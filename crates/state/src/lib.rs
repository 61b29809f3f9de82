//! Slates: the state that a stream's updaters keep for each key.
//!
//! A worker's shards are divided among [`ShardGroup`]s, each used by one thread at a time. A group looks for a
//! slate in its cache, then in its layers (changes that no checkpoint has stored yet), then in the runs that
//! the last checkpoints stored. A checkpoint freezes every group's changes and uploads them as one run; the
//! resulting [`Layout`] names all the runs that make up the state, and is what a manifest records.
//!
//! [`KeyedState`] shares the groups among a worker's threads. A [`Manifest`] is all that a checkpoint consists of, and a
//! [`CheckpointReader`] reads one with no job running.
//!
//! This crate writes objects once, and only under a job's `state.path` and in its sinks' folders.

mod cache;
mod checkpoint;
mod compaction;
mod config;
mod disk_cache;
mod entry_tree;
mod key;
mod keyed;
mod layer;
mod layout;
mod page;
mod record;
mod run;
mod seed;
mod shard_group;
mod shards;
mod shared_runs;
mod slate_store;
mod snapshot;
mod stack;
#[cfg(test)]
mod tests;
mod timers;

pub use checkpoint::{
    Catalog, CheckpointHistory, CheckpointReader, CodePin, GarbageCollector, JobClock, KeptCheckpoint,
    LatestTime, LocalPart, Manifest, MappedTimes, Marker, Provenance, Purge, Replays, RestorePoint,
    RetainedCheckpoint, Retention, RewindRecord, Savepoint, SourcePositions, Spool, SpoolRun, StateFolder,
    StepRecord, Watermarks, copy_objects, free_uploads, publish_sink_files, purge_history, stage_sink_files,
    sweep,
};
pub use config::StateConfig;
pub use entry_tree::{EntryTree, owner_of_page};
pub use key::{hash, hash_beside, hash_in_first_shard, shard_of};
pub use keyed::{KeyedState, LedgerEntry, READ_TIMEOUT};
pub use layer::FrozenChanges;
pub use layout::{Layout, TableSpec};
pub use page::{PageRequest, SlatePage, SlateQuery};
pub use seed::SeedWriter;
pub use shard_group::ShardGroup;
pub use shards::Shards;
pub use slate_store::SlateStore;
pub use snapshot::SlateSnapshot;
