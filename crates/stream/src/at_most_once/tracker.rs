//! What a member keeps of an epoch that has failed, for the first checkpoint of the next.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use slatemill_protocol::stream::{CheckpointId, Epoch};
use slatemill_state::Shards;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::error::Result;
use crate::exchange::{Exchange, Membership};
use crate::messages::{Barrier, Frame, LEADER, RecoveryPoint, SourceUpdate, SurvivorReport, Tick};
use crate::progress::Ticker;
use crate::runtime::{Engine, IntervalOutput, LocalSnapshot};

/// How long the threads of a failed epoch may take to leave their functions, before their slates are given up.
const RETAIN_TIMEOUT: Duration = Duration::from_secs(10);

/// What a member keeps up while its epoch runs.
#[derive(Default)]
pub struct RecoveryTracker {
    point: RecoveryPoint,
    /// How many lines the job had taken with each tick that has begun here and not ended.
    open: VecDeque<u64>,
    /// The number and output of the last barrier, which may never commit.
    at_barrier: Option<(u64, IntervalOutput)>,
    /// Whether a tick has had anything to do since then.
    changed: bool,
}

impl RecoveryTracker {
    pub fn new(stateful_steps: usize) -> Self {
        Self {
            point: RecoveryPoint { spent: vec![None; stateful_steps], ..RecoveryPoint::default() },
            ..Self::default()
        }
    }

    pub fn begin_tick(&mut self, tick: &mut Tick) {
        let (point, SourceUpdate { progress, entries, unfinished }) =
            (&mut self.point, tick.sources.take().map(|update| *update).unwrap_or_default());
        self.open.push_back(progress.lines);
        for (step, spent) in point.spent.iter_mut().enumerate() {
            let limit = tick.release.iter().flatten().find(|own| own.step == step).map(|own| own.limit);
            *spent = (*spent).max(limit).max(tick.timers.then_some(tick.clock.wall));
        }
        (point.ticks, point.clock, point.progress) = (point.ticks + 1, tick.clock, progress);
        point.unfinished = unfinished;
        point.entries[1].extend(entries);
        self.changed |=
            !tick.pieces.is_empty() || tick.timers || tick.release.is_some() || !tick.replayed.is_empty();
    }

    pub fn end_tick(&mut self) {
        self.point.applied = self.open.pop_front().unwrap_or_default();
    }

    pub fn barrier(&mut self, number: u64, output: IntervalOutput) {
        self.point.entries[0] = std::mem::take(&mut self.point.entries[1]);
        (self.at_barrier, self.changed) = (Some((number, output)), false);
    }

    /// Call it once the epoch is over.
    pub fn retain(mut self, mut engine: Engine, ticker: Ticker) -> Option<RetainedState> {
        // The leader has recorded these ticks' files as read.
        ticker.into_unbegun().for_each(|mut tick| self.begin_tick(&mut tick));
        let mut snapshot = engine
            .snapshot(Barrier::default())
            .inspect_err(|error| tracing::warn!(?error, "cannot keep the slates"))
            .ok()?;
        snapshot.drop_queued();
        let Membership { epoch, me, routes, .. } = &engine.context.exchange.members;
        Some(RetainedState { epoch: *epoch, shards: routes.shards_of(*me), snapshot, tracker: self })
    }
}

pub struct RetainedState {
    epoch: Epoch,
    shards: Shards,
    snapshot: LocalSnapshot,
    tracker: RecoveryTracker,
}

impl RetainedState {
    /// Stores it as part of the checkpoint after `last`, if `epoch` directly follows its own. An epoch in between may
    /// have read the same events again, or swept away runs that it needs.
    async fn store(
        self,
        epoch: Epoch,
        member: usize,
        last: Option<CheckpointId>,
    ) -> Result<Option<SurvivorReport>> {
        let Self {
            shards, mut snapshot, tracker: RecoveryTracker { point, at_barrier, changed, .. }, ..
        } = self;
        if epoch.0 != self.epoch.0 + 1 {
            return Ok(None);
        }
        let number = last.map_or(0, |last| last.number) + 1;
        let uncommitted = at_barrier.filter(|(at_barrier, _)| *at_barrier >= number);
        if !changed && uncommitted.is_none() {
            return Ok(Some(SurvivorReport { shards, ack: None, point }));
        }
        if let Some((_, earlier)) = uncommitted {
            let later = std::mem::replace(&mut snapshot.output, earlier);
            snapshot.output.append(later);
        }
        let ack = snapshot.store(CheckpointId { number, epoch }, member, point.clock.running).await?;
        Ok(Some(SurvivorReport { shards, ack: Some(ack), point }))
    }
}

/// Tells the leader what this member has left of the epoch before.
pub async fn report_retained(
    retained: Option<oneshot::Receiver<RetainedState>>,
    exchange: &Arc<Exchange>,
    last: Option<CheckpointId>,
) -> Result {
    let mut report = None;
    if let Some(retained) = retained
        && let Ok(Ok(retained)) = timeout(RETAIN_TIMEOUT, retained).await
    {
        report = retained.store(exchange.members.epoch, exchange.members.me, last).await?;
    }
    exchange.send(LEADER, Frame::Survivor(report.map(Box::new)));
    Ok(())
}
