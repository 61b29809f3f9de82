//! The messages of the tick protocol, which `progress` describes.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use slatemill_connectors::HeldBlock;
use slatemill_formats::LearnedColumns;
use slatemill_state::{JobClock, MappedTimes, SpoolRun};
use slatemill_store::Object;

use super::at_most_once::SourceUpdate;
use super::event::LinePosition;
use super::mapped::MappedTime;

pub const LEADER: usize = 0;

/// What members send each other in order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Message {
    Tick(Tick),
    Round(Round),
    Barrier(Barrier),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tick {
    pub clock: JobClock,
    /// Whether the timers that the wall clock has reached go off.
    pub timers: bool,
    /// Under `eventTime`, what may leave the reorder buffers.
    pub release: Option<Release>,
    /// Under `eventTime`, the least of all steps' watermarks.
    pub watermark: Option<i64>,
    /// For each source, the watermark that its lines are judged by, and the times that maps had set before them.
    pub source_watermarks: Vec<Option<i64>>,
    pub mapped: MappedTimes,
    /// Dead letters that are given to the job again, as lines. Only the leader has them.
    pub replayed: String,
    /// Present under `atMostOnce`.
    pub sources: Option<Box<SourceUpdate>>,
    /// The members that are still at an earlier tick. They have no pieces.
    pub behind: Vec<usize>,
    /// All of the tick's lines in order, so that any member can say where an event came from. Only the receiver's own
    /// pieces have their text.
    pub pieces: Vec<TickPiece>,
}

impl Tick {
    /// Whether `member` sends a first round. In a tick that has nothing to do all do, which shows that they are there.
    pub fn is_sender(&self, member: usize) -> bool {
        let is_empty =
            self.pieces.is_empty() && !self.timers && self.release.is_none() && self.behind.is_empty();
        is_empty || self.pieces.iter().any(|piece| piece.member == member)
    }
}

/// It has an entry for each stateful step that has anything to take.
pub type Release = Vec<StepRelease>;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct StepRelease {
    /// Its place among the stateful steps.
    pub step: usize,
    /// The time up to which it may take events and fire timers.
    pub limit: i64,
    /// Its own. Once its sources have ended, the latest time that they gave.
    pub watermark: i64,
    pub has_ended: bool,
}

/// Consecutive lines of one source, for one member to parse and map.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TickPiece {
    pub member: usize,
    pub source: usize,
    /// Of the first line.
    pub position: LinePosition,
    /// The file or post, and the first line's number in it.
    pub origin: (Arc<str>, u64),
    /// The time before which the first line is late by its own input, if lines can be late by their own times.
    pub late_before: Option<i64>,
    /// Present if the member has the text already.
    pub block: Option<HeldBlock>,
    #[serde(skip)]
    pub text: Bytes,
}

impl TickPiece {
    /// Names the line at `position`, unless that is before this piece. `unit` is what the source counts its lines in.
    pub fn name(&self, position: LinePosition, unit: &str) -> Option<String> {
        let (name, line) = &self.origin;
        position.0.checked_sub(self.position.0).map(|further| format!("{name} {unit} {}", line + further))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RoundId {
    /// Counts up through the epoch.
    pub tick: u64,
    /// How many of that tick's rounds come before it.
    pub depth: u64,
}

impl RoundId {
    /// The round for what applying this one emits.
    pub fn next(self) -> Self {
        Self { depth: self.depth + 1, ..self }
    }
}

/// One member's part of a round, for one other.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Round {
    pub id: RoundId,
    pub batches: Vec<EventBatch>,
    /// How many bytes of events it sent in this round, to anyone.
    pub sent: u64,
    /// In a tick's first round, what maps have made of its pieces.
    pub mapped: Vec<MappedTime>,
}

/// Events for one step in one of the receiver's groups.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EventBatch {
    pub step: usize,
    pub group: usize,
    #[serde(skip)]
    pub events: Bytes,
}

/// Tells the leader how far a member has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// Whether it is the member's first of that tick, and whether its last. A barrier has one that is both.
    pub is_first: bool,
    pub is_last: bool,
    /// If not 0, it is neither: the member has mapped so many ticks, and waits for another's part of their first rounds.
    pub unapplied: u64,
    /// Present if it has done any work since its last.
    pub stats: Option<RoundStats>,
}

/// A member's state as it reports.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RoundStats {
    /// The most bytes of events that it has sent in a round since its last report.
    pub sent: u64,
    /// How many bytes of slates and sink lines the next checkpoint has to take from it.
    pub dirty: u64,
    /// For each updater, a time that none of its timers and held events is before, if it may have any.
    pub pending: Vec<Option<i64>>,
    /// After a tick's first round, what maps have made of all of its pieces.
    pub mapped: Vec<MappedTime>,
    /// The sinks whose rows have shown new columns.
    pub columns: Vec<(usize, LearnedColumns)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Barrier {
    pub number: u64,
    pub clock: JobClock,
    /// Whether the epoch is to end with it, and whether the job is complete then.
    pub is_last: bool,
    pub is_final: bool,
    /// Whether the updaters have yet to take some of what the watermark has let through.
    pub is_releasing: bool,
    /// The file sinks that publish what they have gathered.
    pub rolls: Vec<Roll>,
    pub erasures: Vec<Erasure>,
    /// The job's tables from here on, if any has changed.
    pub tables: Option<Vec<TableVersion>>,
}

/// The files of a table.
pub type TableVersion = Vec<Object>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Roll {
    pub sink: usize,
    /// What earlier checkpoints have stored for it, oldest first.
    pub runs: Vec<SpoolRun>,
    pub columns: LearnedColumns,
}

/// A request to delete all that some steps keep for a key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Erasure {
    /// By their places among the stateful steps.
    pub steps: Vec<usize>,
    pub key: String,
    /// Whether every stored copy is to go too.
    pub purges: bool,
}
