//! What every source is to the engine.

use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value;
use slatemill_crds::stream::SourceSpec;
use slatemill_memory::Pool;
use slatemill_store::{Location, Stores};
use tokio_util::sync::CancellationToken;

use crate::{Error, Lines, Outages, Peers, PostQueues, Result, SpecContext, SplitServer, WholeBlocks};

/// Each becomes an Event, so a checkpoint carries only so many from one place.
pub const MAX_WARNINGS: usize = 3;

/// Gives nothing for a source of another kind.
type BuildSource = fn(&SourceSpec, &SpecContext) -> Result<Option<Arc<dyn Source>>>;

/// What holds for all sources of one kind. It also explains the state of one that the spec no longer has.
pub struct SourceKind {
    pub(crate) build: BuildSource,
    /// What the name of its ledger's table starts with. It starts with `$`, as no step's name can.
    pub ledger_prefix: &'static str,
    /// How long an entry of that ledger lasts, in running time.
    pub ledger_ttl: Option<Duration>,
    /// The manifest's field for its positions, if it has any.
    pub position_field: Option<&'static str>,
    /// What a message calls its stored state, before the source's name.
    pub state_name: &'static str,
    /// Whether each line is a [`KeyedRecord`](crate::KeyedRecord) at an offset, as opposed to plain text.
    pub has_records: bool,
    /// Whether each origin has a watermark of its own, as a partition does.
    pub has_watermark_per_origin: bool,
    /// Whether an origin may start earlier in time than the one before it ended, as a file may.
    pub has_overlapping_origins: bool,
    /// Whether clients post to it. It is then read first, and also while the job drains.
    pub is_pushed: bool,
}

/// One of a job's sources, as its spec describes it.
pub trait Source: Send + Sync {
    fn would_read(&self, _location: &Location) -> bool {
        false
    }

    /// Where an epoch is to start, given the last checkpoint's position. A new one is committed before anything is read.
    /// It may block.
    fn start_position(&self, stored: Option<Value>) -> Result<Option<Value>> {
        Ok(stored)
    }

    fn open(&self, context: ReaderContext) -> Result<Box<dyn SourceReader>>;

    /// What each member runs for the leader's reader, if the source can be read on several.
    fn split_server(&self, _context: ServerContext) -> Option<Box<dyn SplitServer>> {
        None
    }
}

/// Reads a source until it is dropped. It is called between ticks, so it waits for input on threads of its own.
pub trait SourceReader: Send {
    /// The next lines, if any are ready. They go into a tick before the next checkpoint, which records them as read.
    fn poll(&mut self, request: ReadRequest, demand: &mut CheckpointDemand) -> Result<Option<Lines>>;

    /// How many more lines must be polled before a checkpoint, because they count only together with some that have been.
    fn unfinished_lines(&self) -> u64 {
        0
    }

    /// Each of its parts that has a watermark of its own.
    fn splits(&self) -> Vec<SplitStatus>;

    /// Just after all that was polled, beyond what the ledger says.
    fn position(&self) -> Option<Value> {
        None
    }

    /// Adds what it has to say to a checkpoint that is being taken.
    fn report(&mut self, _report: &mut SourceReport) {}

    fn has_ended(&self) -> bool {
        false
    }

    /// Whether it must not be passed over, because other sources wait for its memory.
    fn blocks_others(&self) -> bool {
        false
    }

    /// Notes the latest time of some lines from `origin`. If lines are late by their own origin, it gives the latest time
    /// of those before them there.
    fn observe_time(&mut self, _origin: &str, _latest: Option<i64>) -> Result<Option<Option<i64>>> {
        Ok(None)
    }
}

pub struct ReaderContext {
    /// The source's place in the spec.
    pub index: usize,
    /// From [`Source::start_position`].
    pub position: Option<Value>,
    pub ledger: Arc<dyn Ledger>,
    /// How many lines the job has taken before this epoch, from all sources.
    pub lines_taken: u64,
    pub posts: Arc<PostQueues>,
    pub member: ServerContext,
}

/// What any member has for reading a source.
pub struct ServerContext {
    /// Present if the watermark goes by the times in this source's lines.
    pub time_order: Option<TimeOrder>,
    pub epoch: Arc<dyn EpochHandle>,
    pub stores: Stores,
    /// Under `eventTime`, how long the source may give nothing before the watermark goes on without it.
    pub idle_timeout: Option<Duration>,
    pub checkpoint_interval: Duration,
    /// Absent if the leader is to read alone.
    pub peers: Option<Arc<dyn Peers>>,
    /// What it may hold of lines that have yet to end their tick.
    pub read_ahead_bytes: usize,
    /// All sources take turns at this with lines that are too long for that.
    pub shared_memory: Pool,
}

/// A table of one source's own, which checkpoints store with the slates.
pub trait Ledger: Send + Sync {
    fn get(&self, key: &str) -> slatemill_store::Result<Option<Vec<u8>>>;
    /// The entries that follow `after`, in the order of their keys.
    fn scan(&self, after: &Option<String>, limit: usize) -> slatemill_store::Result<Vec<(String, Vec<u8>)>>;
    /// No value deletes the entry. Only within a call of the [`SourceReader`], so that no checkpoint comes between.
    fn put(&self, key: &str, value: Option<Vec<u8>>) -> slatemill_store::Result<()>;
    /// The job's running time, in milliseconds.
    fn running_time(&self) -> i64;
}

/// How a connector's threads reach their epoch.
pub trait EpochHandle: Send + Sync {
    /// Has the engine poll its readers again.
    fn wake(&self);
    fn fail(&self, error: Error);
    fn has_ended(&self) -> bool;
    /// Cancelled once nothing of the epoch is needed any more.
    fn closed(&self) -> &CancellationToken;
    /// Where to report a long wait.
    fn outages(&self) -> &Outages;
}

/// What a reader needs to give its lines in about the order of their times, which are in milliseconds.
pub struct TimeOrder {
    /// The time of a line that has no LF, unless it has none that the job would take.
    #[expect(clippy::type_complexity)]
    pub time_of: Box<dyn Fn(&[u8]) -> Option<i64> + Send + Sync>,
    /// `eventTime.maxDelay`.
    pub max_delay: i64,
    /// How long an origin must give nothing before it is no longer waited for.
    pub idle_timeout: Duration,
    /// As of the last checkpoint.
    pub watermark: Option<i64>,
}

/// What a tick has room for.
#[derive(Clone, Copy)]
pub struct ReadRequest {
    /// About this many bytes.
    pub bytes: usize,
    /// No more than this many lines, which is at least 1, but for a block that is taken `whole`.
    pub lines: u64,
    /// With none, every block is fetched.
    pub whole: Option<WholeBlocks>,
    /// The number of the checkpoint that will record them.
    pub checkpoint: u64,
}

/// Why the next checkpoint is needed.
#[derive(Debug, Default)]
pub struct CheckpointDemand {
    /// What it holds has changed. Lines say so by themselves.
    pub has_changes: bool,
    /// A client waits for it.
    pub is_awaited: bool,
}

/// How much a source or partition has left to give.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Backlog {
    /// Something, or it has not looked yet, or it cannot look.
    #[default]
    Some,
    /// Nothing for now.
    Empty,
    /// Nothing ever again.
    Ended,
}

/// How far a source, or one of its partitions, has come.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SplitStatus {
    /// That of its lines, if each origin has a watermark of its own.
    pub origin: Option<Arc<str>>,
    pub backlog: Backlog,
    /// No line that it has yet to give is expected before this time, though it may have given later ones.
    /// `i64::MIN` if that time is not known yet.
    pub floor: Option<i64>,
    /// Whether lines wait in other files than the one that it gave lines of last.
    pub has_other_files: bool,
}

/// What the sources add to a checkpoint, beside their positions.
#[derive(Default)]
pub struct SourceReport {
    /// How many listed bytes it does not cover.
    pub lag_bytes: u64,
    /// How many offsets it does not cover.
    pub lag_events: u64,
    /// For the user.
    pub warnings: Vec<String>,
    /// Called once it has committed, unless the epoch ends first.
    pub on_commit: Vec<Box<dyn FnOnce() + Send>>,
}

pub(crate) fn decode_position<T: DeserializeOwned>(position: Value) -> Result<T> {
    serde_json::from_value(position)
        .map_err(|error| Error::Invalid(format!("a source's stored position: {error}")))
}
