//! The loop that takes one member through an epoch's ticks and barriers.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::Receiver;
use std::time::Duration;

use rayon::ThreadPool;
use slatemill_crds::stream::Delivery;
use slatemill_protocol::stream::{CheckpointId, Ending};

use crate::at_most_once::{RecoveryTracker, RetainedState};
use crate::error::{EpochError, Result};
use crate::exchange::{Signal, SignalReceivers};
use crate::leader::Leader;
use crate::messages::{Barrier, Frame, LEADER, Report};
use crate::progress::{TickAction, Ticker};
use crate::runtime::{Engine, RuntimeContext};

/// How long a member that has mapped waits for the rest of the round, before it says that it is waiting.
const REPORT_DELAY: Duration = Duration::from_millis(100);

pub struct EpochDriver {
    engine: Engine,
    ticker: Ticker,
    /// Present under `atMostOnce`.
    recovery: Option<RecoveryTracker>,
}

impl EpochDriver {
    pub fn new(engine: Engine) -> Self {
        let RuntimeContext { plan, exchange, rounds, .. } = &engine.context;
        let recovery =
            (plan.spec.delivery == Delivery::AtMostOnce).then(|| RecoveryTracker::new(plan.stateful.len()));
        // Whether a line is late depends on the times that maps have set before it.
        let maps_ahead = plan.spec.event_time.is_none();
        let ticker = Ticker::new(exchange.members.all().len(), rounds.clone(), maps_ahead);
        Self { ticker, engine, recovery }
    }

    /// Runs until the epoch ends. It must be called on a thread of the pool that it is to use. The leader has a pool of its
    /// own, so that it can go on while a function here is slow.
    pub fn run(&mut self, signals: SignalReceivers, leader: Option<(Leader, ThreadPool)>) -> Result<Ending> {
        let Some((leader, pool)) = leader else {
            drop(signals.leader);
            return self.follow(&signals.engine).and(Err(EpochError::OVER));
        };
        let (control, mut led) = (&self.engine.context.exchange.control.clone(), Err(EpochError::OVER));
        let followed = pool.in_place_scope(|scope| {
            scope.spawn(|_| {
                let leading = AssertUnwindSafe(|| leader.run(signals.leader));
                led = catch_unwind(leading).map_err(EpochError::panic).flatten();
                led.as_ref()
                    .map_or_else(|error| control.end(error.0.clone()), |_| control.signal(Signal::Stop));
            });
            // The scope waits for the leader, even for a panic.
            let following = catch_unwind(AssertUnwindSafe(|| self.follow(&signals.engine)));
            let following = following.inspect_err(|_| self.recovery = None).map_err(EpochError::panic);
            following.flatten().inspect_err(|error| control.end(error.0.clone()))
        });
        // The leader may have opened more ticks, which a salvage must know of.
        signals.engine.try_iter().for_each(|signal| _ = self.receive(signal));
        followed.and(led)
    }

    /// Does as the leader says, until it is stopped.
    fn follow(&mut self, signals: &Receiver<Signal>) -> Result {
        let control = self.engine.context.exchange.control.clone();
        while signals.try_iter().all(|signal| self.receive(signal)) && !control.has_ended() {
            match self.ticker.next() {
                Some(TickAction::Map(round, mut tick)) => {
                    self.recovery.iter_mut().for_each(|recovery| recovery.begin_tick(&mut tick));
                    self.engine.map(round, tick)?;
                }
                Some(TickAction::Apply(arrival)) => self.engine.apply(arrival)?,
                Some(TickAction::Report(report)) => {
                    if report.is_last {
                        self.end_tick();
                    }
                    let stats = self.engine.take_stats();
                    self.report(Report { stats, ..report });
                }
                Some(TickAction::Barrier(barrier)) => {
                    self.checkpoint(barrier)?;
                    self.report(Report { is_first: true, is_last: true, ..Report::default() });
                }
                None if self.wait(signals) => {}
                None => break,
            }
        }
        Ok(())
    }

    /// Waits for a signal, and says whether to go on.
    fn wait(&mut self, signals: &Receiver<Signal>) -> bool {
        if !self.ticker.owes_report() {
            return signals.recv().is_ok_and(|signal| self.receive(signal));
        }
        match signals.recv_timeout(REPORT_DELAY) {
            Ok(signal) => return self.receive(signal),
            Err(_) => self.ticker.hasten_report(),
        }
        true
    }

    /// Says whether to go on.
    fn receive(&mut self, signal: Signal) -> bool {
        let Signal::Message(from, message) = signal else { return false };
        self.ticker.receive(from, message);
        true
    }

    fn end_tick(&mut self) {
        self.engine.end_tick();
        self.recovery.iter_mut().for_each(RecoveryTracker::end_tick);
        let status = &self.engine.context.exchange.control.status;
        status.send_if_modified(|status| !std::mem::replace(&mut status.flowing, true));
    }

    fn report(&self, report: Report) {
        self.engine.context.exchange.send(LEADER, Frame::Report(report));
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
