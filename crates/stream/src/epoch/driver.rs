//! The loop that takes one member through an epoch's ticks and barriers.

use std::sync::mpsc::Receiver;

use slatemill_crds::stream::Delivery;
use slatemill_protocol::stream::{CheckpointId, Ending};

use crate::at_most_once::{RecoveryTracker, RetainedState};
use crate::error::{EpochError, Result};
use crate::exchange::Signal;
use crate::leader::{Leader, LeaderStep};
use crate::messages::{Barrier, Frame, LEADER};
use crate::progress::{TickAction, Ticker};
use crate::runtime::{Engine, RuntimeContext};

pub struct EpochDriver {
    engine: Engine,
    ticker: Ticker,
    /// Present under `atMostOnce`.
    recovery: Option<RecoveryTracker>,
}

impl EpochDriver {
    pub fn new(engine: Engine) -> Self {
        let RuntimeContext { plan, exchange, .. } = &engine.context;
        let recovery =
            (plan.spec.delivery == Delivery::AtMostOnce).then(|| RecoveryTracker::new(plan.stateful.len()));
        Self { ticker: Ticker::new(exchange.members.all().len()), engine, recovery }
    }

    /// Runs until the epoch ends. It must be called on a thread of the pool that it is to use.
    pub fn run(&mut self, signals: &Receiver<Signal>, mut leader: Option<Leader>) -> Result<Ending> {
        let (control, mut first) = (self.engine.context.exchange.control.clone(), None);
        loop {
            for signal in first.take().into_iter().chain(signals.try_iter()) {
                match signal {
                    Signal::Message(from, message) => self.ticker.receive(from, message),
                    Signal::Published(spools) => {
                        leader.iter_mut().for_each(|leader| leader.published(spools.clone()))
                    }
                    Signal::Wake => {}
                }
            }
            if control.has_ended() {
                return Err(EpochError::OVER);
            }
            match (self.ticker.next().map_err(EpochError::transient)?, &mut leader) {
                (Some(TickAction::Map(mut tick)), _) => {
                    self.recovery.iter_mut().for_each(|recovery| recovery.begin_tick(&mut tick));
                    self.engine.map(tick, &self.ticker)?;
                }
                (Some(TickAction::Apply(batches)), _) => self.engine.apply(batches, &self.ticker)?,
                (Some(TickAction::Barrier(barrier)), _) => self.checkpoint(barrier)?,
                (Some(TickAction::End(stats)), leader) => {
                    if let Some(leader) = leader {
                        leader.end_tick(stats)?;
                    }
                    self.recovery.iter_mut().for_each(RecoveryTracker::end_tick);
                    self.engine.context.tick.pieces.clear();
                    control.status.send_if_modified(|status| !std::mem::replace(&mut status.flowing, true));
                }
                (None, Some(leader)) if self.ticker.is_between_ticks() => match leader.advance()? {
                    LeaderStep::Go => {}
                    LeaderStep::Wait(longest) => first = signals.recv_timeout(longest).ok(),
                    LeaderStep::End(ending) => return Ok(ending),
                },
                (None, _) => first = signals.recv().ok(),
            }
        }
    }

    /// Sets aside all that has changed, stores it in the background, and then acks it to the leader.
    fn checkpoint(&mut self, mut barrier: Barrier) -> Result {
        let (number, running, tables) = (barrier.number, barrier.clock.running, barrier.tables.take());
        // A snapshot that fails has taken part of what recovery would need.
        let snapshot = self.engine.snapshot_at(barrier).inspect_err(|_| self.recovery = None)?;
        if let Some(recovery) = &mut self.recovery {
            recovery.barrier(number, snapshot.output.clone());
        }
        let exchange = self.engine.context.exchange.clone();
        let id = CheckpointId { number, epoch: exchange.members.epoch };
        self.engine.context.exchange.control.spawn(async move {
            let ack = snapshot.store(id, exchange.members.me, running).await?;
            exchange.send(LEADER, Frame::Ack(ack));
            Ok(())
        });
        tables.map_or(Ok(()), |tables| self.engine.replace_tables(&tables))
    }

    /// What the next epoch may use of this one, which has failed.
    pub fn into_retained(self) -> Option<RetainedState> {
        self.recovery?.retain(self.engine, self.ticker)
    }
}
