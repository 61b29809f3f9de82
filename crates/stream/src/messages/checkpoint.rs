//! What a checkpoint is made of, on its way to the manifest.

use serde::{Deserialize, Serialize};
use slatemill_state::{Layout, SourcePositions, SpoolRun, Watermarks};
use slatemill_store::Upload;

use super::metrics::IntervalMetrics;

/// Where the sources stand.  Its fields are a manifest's.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SourceProgress {
    pub positions: SourcePositions,
    pub lines: u64,
    pub watermarks: Watermarks,
}

/// One member's share of a checkpoint, already in the store.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct CheckpointAck {
    pub member: usize,
    pub layout: Layout,
    /// As [`SlateStore::has_unnamed_run`](slatemill_state::SlateStore::has_unnamed_run).
    pub has_unnamed_run: bool,
    pub uploads: Vec<Upload>,
    /// By sink.
    pub spooled: Vec<(usize, SpoolRun)>,
    /// What it has counted since the checkpoint before.
    pub metrics: IntervalMetrics,
}
