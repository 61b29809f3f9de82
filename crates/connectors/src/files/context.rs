//! What the parts of a source's reading thread share: its settings, and its share of memory.

use std::sync::Arc;
use std::time::Duration;

use slatemill_crds::batch::FileInput;
use slatemill_crds::stream::{FileSource, SourceFormat};
use slatemill_formats::{BufferSizes, JsonLines, Pattern};
use slatemill_memory::{Pool, Reservation};
use slatemill_store::{ErrorKind, Location, Object, Stores};

use super::prefix::HEAD_BYTES;
use crate::{EpochHandle, Error, Peers, Result, ServerContext, TimeOrder};

/// Small enough to stay in a core's own cache.
const BLOCK_BYTES: usize = 256 << 10;
const MOST_READ_AHEAD: usize = 16 << 20;
/// About what an open file takes, with its decoder.
const OPEN_FILE_BYTES: usize = 640 << 10;
/// One turn of each of the files that overlap comes to about this much, all of which is held.
const ROUND_BYTES: u64 = 4 << 20;
const MOST_OPEN: usize = 16;
/// About what a file takes from its listing until it is read.
const LISTED_FILE_BYTES: usize = 2 << 10;
const FEWEST_LISTED: usize = 4096;
/// For a look at a few lines.
pub const SMALL_BUFFERS: BufferSizes = BufferSizes { block_bytes: 4 * HEAD_BYTES, read_ahead: 0 };

/// One source's part of the budget for all.
pub struct ReadBudget {
    /// For lines that are read, until their tick has ended. It is the source's own, since the leader may pass one
    /// source over until another has caught up.
    queue: Pool,
    /// The same for the lines that all members hold.
    held: Pool,
    /// For the lines that they hold of files whose turn has not come.
    pub ahead: Pool,
    /// All sources take turns at this with lines that are longer than `longest_line`.
    shared: Pool,
    pub longest_line: usize,
    pub buffers: BufferSizes,
    /// How many files may be open beside the one that is being read.
    pub most_open: usize,
    /// How many new files are taken from one listing, and the fewest read ones whose records stay in memory.
    pub most_listed: usize,
}

impl ReadBudget {
    fn new(share: usize, members: usize, shared: Pool) -> Self {
        let block_bytes = (share / 8).clamp(SMALL_BUFFERS.block_bytes, BLOCK_BYTES);
        Self {
            queue: Pool::new(share / 2),
            held: Pool::new(share / 4 * members),
            ahead: Pool::new(share / 4 * members),
            shared,
            longest_line: (share / 4).max(BLOCK_BYTES),
            buffers: BufferSizes { block_bytes, read_ahead: (share / 8 * 3).min(MOST_READ_AHEAD) },
            most_open: (share / OPEN_FILE_BYTES).min(MOST_OPEN),
            most_listed: (share / LISTED_FILE_BYTES).max(FEWEST_LISTED),
        }
    }

    /// For a member that reads for the leader, which counts what it has asked for.
    pub fn lift_queue_limit(&mut self) {
        self.queue = Pool::new(usize::MAX);
    }

    /// To read about `bytes`.
    pub fn buffers_for(&self, bytes: u64) -> BufferSizes {
        let bytes = usize::try_from(bytes).unwrap_or(usize::MAX);
        let BufferSizes { block_bytes, read_ahead } = self.buffers;
        BufferSizes {
            block_bytes: bytes.clamp(SMALL_BUFFERS.block_bytes, block_bytes),
            read_ahead: bytes.min(read_ahead),
        }
    }
}

/// The files that a source's spec names.
#[derive(Clone)]
pub struct FileSet {
    /// The source's.
    pub name: String,
    pub spec: FileSource,
    pub format: SourceFormat,
    /// Present if their records must be decoded. The ledger still goes by their lines, so no edit to this can mislead it.
    pub input: Option<FileInput>,
    pub root: Location,
    pub pattern: Pattern,
    /// What `startAfter` is measured from: the path as far as its first wildcard's folder.
    pub folder: Location,
}

pub struct ScanContext {
    pub files: FileSet,
    pub stores: Stores,
    pub epoch: Arc<dyn EpochHandle>,
    pub time_order: Option<TimeOrder>,
    pub idle_timeout: Option<Duration>,
    pub checkpoint_interval: Duration,
    pub memory: ReadBudget,
    pub peers: Option<Arc<dyn Peers>>,
}

impl ScanContext {
    pub fn new(files: FileSet, context: ServerContext) -> Self {
        let ServerContext {
            time_order,
            idle_timeout,
            checkpoint_interval,
            epoch,
            stores,
            peers,
            read_ahead_bytes,
            shared_memory,
        } = context;
        let members = peers.as_ref().map_or(1, |peers| peers.members());
        let memory = ReadBudget::new(read_ahead_bytes, members, shared_memory);
        Self { files, stores, epoch, time_order, idle_timeout, checkpoint_interval, memory, peers }
    }

    /// For a file that is opened while `others` wait for their next turns.
    pub fn buffers(&self, others: u64) -> BufferSizes {
        let BufferSizes { block_bytes, read_ahead } = self.memory.buffers;
        // A request takes too long to fetch less than a whole block.
        let turn = match self.is_local() {
            true => self.memory.buffers_for(ROUND_BYTES / (others + 1)).block_bytes,
            false => block_bytes,
        };
        BufferSizes { block_bytes: turn, read_ahead: read_ahead / (others as usize + 1).saturating_pow(2) }
    }

    pub fn is_local(&self) -> bool {
        self.files.folder.as_path().is_some()
    }

    /// Whether a file may be listed while it is being written, and be waited for.
    pub fn may_grow(&self) -> bool {
        self.files.spec.follow && self.is_local()
    }

    /// Whether each is one record too, so that nothing in it shows that it is whole.
    pub fn awaits_whole_files(&self) -> bool {
        self.may_grow() && self.files.input.as_ref().is_some_and(|input| input.format.is_whole_files())
    }

    /// A file's events, unless those are simply its lines.
    pub fn decoder(&self, file: &Object) -> slatemill_store::Result<Option<JsonLines>> {
        let open = |input| JsonLines::open(&self.stores, &self.files.root, input, file);
        self.files.input.as_ref().map(open).transpose()
    }

    pub fn is_ordered(&self) -> bool {
        self.time_order.is_some()
    }

    /// As for the watermark, a time that is ahead of the clock counts as the clock's.
    pub fn time_of(&self, line: &[u8]) -> Option<i64> {
        let time = (self.time_order.as_ref()?.time_of)(line)?;
        Some(time.min(jiff::Timestamp::now().as_millisecond()))
    }

    /// Whether nothing has been appended to a local file since it was listed.
    pub fn is_unchanged(&self, file: &Object) -> bool {
        !file.location.as_path().is_some_and(|path| path.metadata().is_ok_and(|now| now.len() > file.size))
    }

    /// Runs `task` on the runtime, and gives up when the epoch is over. A timer that this thread polled itself would
    /// panic once the runtime had shut down.
    pub fn wait<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> Result<T> {
        let task = self.stores.runtime().spawn(self.epoch.closed().clone().run_until_cancelled_owned(task));
        match self.stores.block_on(task) {
            Err(error) if error.is_panic() => Err(Error::Panicked(error.into_panic())),
            done => done.ok().flatten().ok_or(Error::Cancelled),
        }
    }

    /// Waits for room in the queue to the leader.
    pub fn reserve(&self, bytes: usize) -> slatemill_store::Result<Reservation> {
        self.reserve_from(&self.memory.queue, bytes)
    }

    /// The same, for a block that a member holds.
    pub fn reserve_held(&self, bytes: usize) -> slatemill_store::Result<Reservation> {
        self.reserve_from(&self.memory.held, bytes)
    }

    /// Waits until all that was sent has had its tick.
    pub fn drain(&self) -> slatemill_store::Result<()> {
        drop(self.reserve_held(usize::MAX)?);
        self.reserve(usize::MAX).map(drop)
    }

    /// No other source has a long line in memory meanwhile. The queue is drained first, so that the leader takes it next.
    pub fn reserve_long_line(&self) -> slatemill_store::Result<Reservation> {
        self.drain()?;
        self.reserve_from(&self.memory.shared, usize::MAX)
    }

    fn reserve_from(&self, pool: &Pool, bytes: usize) -> slatemill_store::Result<Reservation> {
        let reserved = self.stores.block_on(self.epoch.closed().run_until_cancelled(pool.reserve(bytes)));
        reserved.ok_or_else(|| ErrorKind::Unavailable.at("a source", "its epoch is over"))
    }
}
