//! What only a job under `atMostOnce` sends.

use serde::{Deserialize, Serialize};
use slatemill_state::{JobClock, LedgerEntry, Shards};

use super::checkpoint::{CheckpointAck, SourceProgress};

/// What a tick has done to the sources.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SourceUpdate {
    /// Where they stand after it.
    pub progress: SourceProgress,
    /// What their ledgers have gained.
    pub entries: Vec<LedgerEntry>,
    /// How many lines of a post that it has begun are left for later ticks.
    pub unfinished: u64,
}

/// How far the job had come, as far as one member knows. It learns of a tick before it applies any of it, so the
/// furthest point covers all that any survivor has applied.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RecoveryPoint {
    /// How many ticks it knows of.
    pub ticks: u64,
    pub clock: JobClock,
    /// Where the sources stand after the last tick.
    pub progress: SourceProgress,
    /// How many lines the job had taken with the last tick that has ended here.
    pub applied: u64,
    /// How many lines of a post are taken, and in no tick yet.
    pub unfinished: u64,
    /// What the sources' ledgers gained before the last barrier, and since. All before that is committed.
    pub entries: [Vec<LedgerEntry>; 2],
    /// For each stateful step, the time up to which its timers and held events may have gone off.
    pub spent: Vec<Option<i64>>,
}

/// What a survivor tells the next epoch's leader.
#[derive(Debug, Serialize, Deserialize)]
pub struct SurvivorReport {
    pub shards: Shards,
    /// Absent if the last checkpoint has all that it did.
    pub ack: Option<CheckpointAck>,
    pub point: RecoveryPoint,
}
