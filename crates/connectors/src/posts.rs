//! The posts that wait at the leader for a tick. The members hold the text of a large one, as they do a file's.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::{BlockText, HeldBlock, Lines, Peers, Result};

/// A source's queue turns posts away while it must wait longer than this for its rate.
const LONGEST_THROTTLE: Duration = Duration::from_secs(1);
/// What a queued post takes beyond its lines.
const POST_BYTES: usize = 256;
/// A smaller post costs the leader less to pass on than its blocks' descriptions would.
const LEAST_DEALT_BYTES: usize = 32 << 10;
const BLOCK_BYTES: (usize, usize) = (8 << 10, 256 << 10);

/// Lines that are known to parse, each ended by an LF.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Post {
    /// The source's place in the spec.
    pub source: usize,
    /// Whether the client waits for the commit.
    pub wait: bool,
    /// Whether it holds the lines of several.
    pub(crate) is_joined: bool,
    pub(crate) count: u64,
    #[serde(skip)]
    pub text: Bytes,
    /// In place of `text`, once that is dealt out: each block, with its number of lines.
    pub blocks: Vec<(HeldBlock, u64)>,
}

impl Post {
    pub fn new(source: usize, wait: bool, text: Bytes) -> Self {
        let count = memchr::memchr_iter(b'\n', &text).count() as u64;
        Self { source, wait, is_joined: false, count, text, blocks: Vec::new() }
    }

    /// Of its lines, as it is stored under its idempotency key.
    pub fn digest(&self) -> Vec<u8> {
        xxh3_64(&self.text).to_be_bytes().into()
    }

    pub fn is_large(&self) -> bool {
        self.text.len() >= LEAST_DEALT_BYTES
    }

    pub fn can_be_joined(&self) -> bool {
        self.blocks.is_empty() && !self.is_large()
    }

    /// The `others` must have its source.
    #[must_use]
    pub fn joined_with(self, others: Vec<Self>) -> Self {
        if others.is_empty() {
            return self;
        }
        let all = || [&self].into_iter().chain(&others);
        let (count, text) =
            (all().map(|it| it.count).sum(), Vec::from_iter(all().map(|it| &it.text[..])).concat());
        let wait = all().any(|it| it.wait);
        Self { is_joined: true, wait, count, text: text.into(), ..self }
    }

    /// Has the members hold its text, from the turn `first` on. The blocks must be released unless the leader takes it.
    pub async fn deal(self, peers: &dyn Peers, first: usize) -> Result<Self> {
        let bytes = self.text.len().div_ceil(peers.threads()).clamp(BLOCK_BYTES.0, BLOCK_BYTES.1);
        let mut rest = Lines::new("".into(), 1, self.count, self.text);
        let parts = std::iter::from_fn(|| (rest.count > 0).then(|| rest.take(bytes, u64::MAX)));
        let hold = |(Lines { count, text, .. }, turn)| {
            (peers.hold(turn, BlockText { lines: text, undecoded: Bytes::new() }), count)
        };
        let mut blocks = Vec::new();
        for (held, count) in Vec::from_iter(parts.zip(first..).map(hold)) {
            blocks.push((held.await?, count));
        }
        Ok(Self { text: Bytes::new(), blocks, ..self })
    }

    pub fn queued_bytes(&self) -> usize {
        POST_BYTES + self.text.len() + self.blocks.iter().map(|(block, _)| block.bytes).sum::<usize>()
    }
}

/// What has been done with a [`Post`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PostOutcome {
    /// Nothing, since this epoch takes none.
    Closed,
    /// Nothing, since too much is waiting already.
    Busy,
    /// It is in line, or was before.
    Queued,
    /// It counts if the checkpoint with this number commits in this epoch.
    Admitted(u64),
    /// Its idempotency key came before, with other lines.
    Conflict,
}

/// Is called as a post is admitted, with the number of the checkpoint that will have it.
pub type OnAdmission = Box<dyn FnOnce(u64) + Send>;

/// A queue for each source. They take nothing until they are opened.
#[derive(Default)]
pub struct PostQueues(Mutex<Queues>);

#[derive(Default)]
struct Queues {
    is_open: bool,
    /// What all of them together hold, and may hold.
    bytes: usize,
    capacity: usize,
    by_source: Vec<SourceQueue>,
}

struct SourceQueue {
    posts: VecDeque<(Post, Option<OnAdmission>)>,
    lines: u64,
    /// A second's worth of its `maxRate`.
    most_lines: u64,
    throttled_until: Instant,
}

impl PostQueues {
    /// `max_rates` has each source's.
    pub fn open(&self, max_rates: impl Iterator<Item = Option<u32>>, capacity: usize) {
        let queues = max_rates.map(|rate| SourceQueue {
            posts: VecDeque::new(),
            lines: 0,
            most_lines: rate.map_or(u64::MAX, u64::from),
            throttled_until: Instant::now(),
        });
        *self.0.lock() = Queues { is_open: true, bytes: 0, capacity, by_source: queues.collect() };
    }

    /// Takes no more. Those that are queued are still admitted.
    pub fn close(&self) {
        self.0.lock().is_open = false;
    }

    /// Notes that a source's rate lets nothing more in before `until`.
    pub fn throttle(&self, source: usize, until: Instant) {
        self.0.lock().by_source[source].throttled_until = until;
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().bytes == 0
    }

    /// Queues a post if there is room.
    pub fn offer(&self, post: Post, on_admission: Option<OnAdmission>) -> PostOutcome {
        let mut queues = self.0.lock();
        let Queues { is_open, bytes, capacity, by_source } = &mut *queues;
        let is_full = |queue: &SourceQueue| {
            queue.lines >= queue.most_lines || queue.throttled_until > Instant::now() + LONGEST_THROTTLE
        };
        match by_source.get_mut(post.source).filter(|_| *is_open) {
            None => PostOutcome::Closed,
            Some(queue) if bytes >= capacity || is_full(queue) => PostOutcome::Busy,
            Some(queue) => {
                *bytes += post.queued_bytes();
                queue.lines += post.count;
                queue.posts.push_back((post, on_admission));
                PostOutcome::Queued
            }
        }
    }

    pub(crate) fn has_any(&self, source: usize) -> bool {
        !self.0.lock().by_source[source].posts.is_empty()
    }

    pub(crate) fn pop(&self, source: usize) -> Option<(Post, Option<OnAdmission>)> {
        let mut queues = self.0.lock();
        let (post, on_admission) = queues.by_source[source].posts.pop_front()?;
        queues.by_source[source].lines -= post.count;
        queues.bytes -= post.queued_bytes();
        Some((post, on_admission))
    }
}
