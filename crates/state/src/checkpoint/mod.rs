//! A job's stored state: its names, its manifests, and what may be deleted.
//!
//! ```text
//! <state.path>/commits/<incarnation>-<number>-<epoch>-<uid>    a marker: that checkpoint is committed
//! <state.path>/<uid>/<epoch>-<number>-<tag>.manifest           all that a checkpoint consists of
//! <state.path>/<uid>/<epoch>-<number>-<tag>-<member>*.run      slates
//! <state.path>/<uid>/<epoch>-<number>-<tag>-<member>.uploads   sink files that were begun
//! <state.path>/<uid>/<epoch>-<number>-<tag>-<member>-*.spool   a sink's events, until they are published
//! <state.path>/<uid>/<epoch>-<number>-<tag>.sent               its transactions have committed
//! <state.path>/savepoints/<name>@<marker>                      that checkpoint is kept
//! <state.path>/<uid>/<object>.<token>.uploads                  the upload of a large object, while it is open
//! <state.path>/dead-letters/
//! <state.path>/.slatemill-owner                                the job that may commit and publish
//! ```
//!
//! The tag is a short hash of the UID. It tells a job's own runs from those copied from the incarnation before it.

mod catalog;
mod copy;
mod folder;
mod garbage;
mod history;
mod manifest;
mod purge;
mod reader;
mod restore;
mod rewind;
mod savepoint;
mod sink_files;
mod spool;
#[cfg(test)]
mod tests;
mod time;

pub use self::catalog::{Catalog, KeptCheckpoint};
pub use self::copy::copy_objects;
pub use self::folder::{Marker, StateFolder};
pub use self::garbage::{GarbageCollector, free_uploads, sweep};
pub use self::history::{CheckpointHistory, RetainedCheckpoint, Retention};
pub use self::manifest::{CodePin, Manifest, Replays, SourcePositions, StepRecord};
pub use self::purge::{Purge, purge_history};
pub use self::reader::CheckpointReader;
pub use self::restore::{Provenance, RestorePoint};
pub use self::rewind::RewindRecord;
pub use self::savepoint::Savepoint;
pub use self::sink_files::{LocalPart, publish_sink_files, stage_sink_files};
pub use self::spool::{Spool, SpoolRun};
pub use self::time::{JobClock, LatestTime, MappedTimes, Watermarks};
