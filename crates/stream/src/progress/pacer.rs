//! How large the leader makes ticks, and when it takes a checkpoint. Times count from the epoch's start.

use std::time::Duration;

use slatemill_connectors::CheckpointDemand;

use super::open_ticks::{EndedTick, Lead};
use super::tick_cost::TickCost;

/// A slow function gets ticks small enough to end in about this time.
const TICK_TIME: Duration = Duration::from_millis(250);
/// One that takes this many times as long is slow beyond chance.
const SLOW_RATIO: f64 = 1.1;
const LEAST_BYTES_PER_THREAD: usize = 256;
const MOST_BYTES_PER_THREAD: usize = 2 << 20;
const MOST_BYTES: usize = 256 << 20;
/// This much on one member forces a checkpoint, and pauses the sources if one is in flight.
const DIRTY_BYTES: u64 = 512 << 20;
/// Each checkpoint is a status write, so waiting posts bring them no closer than this.
const LEAST_GAP: Duration = Duration::from_millis(200);
/// The others get ahead of a straggler by as many lines as ticks have lately taken in this time.
const LEAD_TIME: Duration = Duration::from_secs(2);
/// While no checkpoint has had more than this to take, the wait for the next grows by a part of that time.
const TRICKLE_BYTES: u64 = 64 << 10;
const TRICKLE_PER_INTERVAL: u32 = 4;

#[derive(Default)]
pub struct Pacer {
    /// The usual time between checkpoints, and the longest under a trickle.
    intervals: (Duration, Duration),
    threads: usize,
    /// Functions that emit much get ticks small enough that no member sends more than this in a round.
    round_bytes: usize,
    budget: usize,
    cost: TickCost,
    /// In the last tick that had lines.
    bytes_per_second: f64,
    last_barrier: Duration,
    /// That of the last checkpoint that had more than a trickle, and the bytes of lines since the last of any kind.
    last_bulk: Duration,
    taken: u64,
    in_flight: bool,
    pub demand: CheckpointDemand,
    dirty: u64,
}

impl Pacer {
    pub fn new(intervals: (Duration, Duration), threads: usize, round_bytes: usize) -> Self {
        Self { intervals, threads, round_bytes, budget: threads * LEAST_BYTES_PER_THREAD, ..Self::default() }
    }

    /// How many bytes of lines the next tick may take.
    pub fn budget(&self) -> usize {
        self.budget
    }

    /// The largest block that one thread can be given whole, with the tick still shared about evenly.
    pub fn block_bytes(&self) -> usize {
        self.budget / self.threads / 2
    }

    /// Whether the sources must wait for a checkpoint.
    pub fn is_paused(&self) -> bool {
        self.dirty >= DIRTY_BYTES
    }

    pub fn lead(&self) -> Lead {
        // One small tick may have been slow by chance, and the budget goes by many.
        let by_budget = self.budget as f64 / TICK_TIME.as_secs_f64();
        let bytes = self.bytes_per_second.max(by_budget) * LEAD_TIME.as_secs_f64();
        Lead { bytes: bytes as usize, sent: self.round_bytes as u64 }
    }

    pub fn end_tick(&mut self, &EndedTick { bytes, took, sent, dirty, .. }: &EndedTick) {
        (self.dirty, self.taken) = (dirty, self.taken + bytes as u64);
        self.demand.has_changes |= bytes > 0 || dirty > 0;
        if bytes == 0 {
            return;
        }
        self.bytes_per_second = bytes as f64 / took.as_secs_f64();
        self.cost.observe(bytes, took, took > self.tick_time().mul_f64(SLOW_RATIO));
        let by_time =
            if self.cost.needs_larger_tick() { 2.0 } else { self.tick_time().div_duration_f64(took) };
        let room = by_time.min(self.round_bytes as f64 / sent as f64);
        // A tick that was neither full nor slow says nothing about how large one could be.
        if room < 1.0 || bytes >= self.budget / 2 {
            let wanted = (bytes as f64 * room.min(4.0)) as usize;
            let most = MOST_BYTES.min(self.threads * MOST_BYTES_PER_THREAD);
            self.budget = wanted.min(most).max(self.threads * LEAST_BYTES_PER_THREAD);
        }
    }

    /// No tick is quicker than what it costs at any size, so a smaller one would only do less.
    fn tick_time(&self) -> Duration {
        TICK_TIME.max(2 * self.cost.fixed())
    }

    /// Something other than a tick has changed what a checkpoint holds.
    pub fn mark_changed(&mut self) {
        self.demand.has_changes = true;
    }

    fn is_trickle(&self) -> bool {
        self.taken.max(self.dirty) < TRICKLE_BYTES
    }

    fn is_needed(&self) -> bool {
        self.demand.has_changes || self.demand.is_awaited
    }

    /// When to begin a checkpoint, if there is anything to commit. `last` means that no more will come in.
    pub fn checkpoint_at(&self, last: bool) -> Option<Duration> {
        let (usual, longest) = self.intervals;
        let gap = match () {
            () if last || self.is_paused() => Duration::ZERO,
            () if self.demand.is_awaited => usual.min(LEAST_GAP),
            () if self.is_trickle() => {
                ((self.last_barrier - self.last_bulk) / TRICKLE_PER_INTERVAL).min(longest).max(usual)
            }
            () => usual,
        };
        (self.is_needed() && !self.in_flight).then(|| self.last_barrier.saturating_add(gap))
    }

    /// Starts a checkpoint, and gives the time since the one before.
    pub fn begin_checkpoint(&mut self, now: Duration) -> Duration {
        self.last_bulk = if self.is_trickle() { self.last_bulk } else { now };
        (self.in_flight, self.demand, self.dirty, self.taken) = (true, CheckpointDemand::default(), 0, 0);
        now - std::mem::replace(&mut self.last_barrier, now)
    }

    pub fn published(&mut self) {
        self.in_flight = false;
    }

    /// Whether everything that was taken in is committed and published.
    pub fn is_clean(&self) -> bool {
        !self.is_needed() && !self.in_flight
    }
}

/// A source's `maxRate`, as the time up to which its allowance is spent.
pub struct RateLimit {
    per_second: f64,
    spent_until: Duration,
}

impl RateLimit {
    /// How much unused allowance is kept.
    const BURST: Duration = Duration::from_millis(250);
    /// Waiting for this much allowance keeps ticks from shrinking to one event each.
    const STEP: Duration = Duration::from_millis(10);
    /// At a high rate the wait is this long, so that ticks are large enough to take blocks whole. The last block may
    /// go as far again beyond the allowance.
    const BLOCK_STEP: Duration = Duration::from_millis(100);

    pub fn new(per_second: u32) -> Self {
        Self { per_second: per_second.into(), spent_until: Duration::ZERO }
    }

    /// At a lower rate most blocks would have to be cut, which takes their text, and reading is little work.
    pub fn is_high(&self) -> bool {
        self.per_second >= 100_000.0
    }

    pub fn ready_at(&self) -> Duration {
        self.spent_until + if self.is_high() { Self::BLOCK_STEP } else { Self::STEP }
    }

    pub fn allowance(&self, now: Duration) -> u64 {
        let saved = now.saturating_sub(self.spent_until).min(Self::BURST);
        if now < self.ready_at() { 0 } else { (saved.as_secs_f64() * self.per_second).ceil() as u64 }
    }

    pub fn excess_lines(&self) -> u64 {
        (Self::BLOCK_STEP.as_secs_f64() * self.per_second) as u64
    }

    /// A post or a block is taken whole, so this may go beyond the allowance. The excess is then waited out.
    pub fn spend(&mut self, events: u64, now: Duration) {
        let from = self.spent_until.max(now.saturating_sub(Self::BURST));
        self.spent_until = from + Duration::from_secs_f64(events as f64 / self.per_second);
    }
}
