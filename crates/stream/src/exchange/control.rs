//! How an epoch stands on one member, and how any of its threads wakes or ends it.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, mpsc};

use futures::FutureExt;
use parking_lot::Mutex;
use slatemill_connectors::{EpochHandle, Outages};
use slatemill_functions::CancelToken;
use slatemill_protocol::Private;
use slatemill_protocol::stream::{CheckpointId, Ending};
use slatemill_state::Spool;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::error::{EpochError, Result};
use crate::messages::{Message, Report};

/// What the engine's thread waits for.
pub enum Signal {
    Message(usize, Message),
    Stop,
}

/// What the leader's thread waits for.
pub enum LeaderSignal {
    /// From this member.
    Report(usize, Report),
    /// The checkpoint in flight is done with. It has these rows that sinks have yet to roll.
    Published { spools: Vec<Spool>, has_unnamed_run: bool },
    /// There may be input, an order to drain, or an ending.
    Wake,
}

pub struct SignalReceivers {
    pub engine: mpsc::Receiver<Signal>,
    pub leader: mpsc::Receiver<LeaderSignal>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct EpochStatus {
    pub flowing: bool,
    pub draining: bool,
    pub published: Option<CheckpointId>,
    /// The last of those that has left no rows to roll.
    pub wholly_published: Option<CheckpointId>,
    /// The first reason that this member found to stop.
    pub ending: Option<Ending>,
    /// The job's last checkpoint, as the coordinator gave it once this epoch could commit no more.
    pub final_checkpoint: Option<Option<CheckpointId>>,
}

pub struct EpochControl {
    pub status: watch::Sender<EpochStatus>,
    /// Ends the functions' calls.
    pub cancel: CancelToken,
    /// Ends the epoch's tasks, and so its connections.
    pub closed: CancellationToken,
    /// What its connectors are waiting for.
    pub outages: Outages,
    /// The hot keys that the leader last measured, until the worker logs them.
    pub hot_keys: Mutex<Option<Private>>,
    to_engine: mpsc::Sender<Signal>,
    to_leader: mpsc::Sender<LeaderSignal>,
    pub runtime: Handle,
}

impl EpochControl {
    pub fn new(draining: bool, runtime: Handle) -> (Arc<Self>, SignalReceivers) {
        let status = watch::Sender::new(EpochStatus { draining, ..EpochStatus::default() });
        let ((to_engine, engine), (to_leader, leader), cancel) =
            (mpsc::channel(), mpsc::channel(), CancelToken::new());
        let (closed, outages, hot_keys) = Default::default();
        let control = Self { status, cancel, closed, outages, hot_keys, to_engine, to_leader, runtime };
        (Arc::new(control), SignalReceivers { engine, leader })
    }

    pub fn signal(&self, signal: Signal) {
        drop(self.to_engine.send(signal));
    }

    /// Does nothing on any other member.
    pub fn tell_leader(&self, signal: LeaderSignal) {
        drop(self.to_leader.send(signal));
    }

    /// Runs a task for as long as the epoch is not closed. Its failure ends the epoch.
    pub fn spawn(self: &Arc<Self>, task: impl Future<Output = Result> + Send + 'static) {
        let control = self.clone();
        self.runtime.spawn(async move {
            match control.closed.run_until_cancelled(AssertUnwindSafe(task).catch_unwind()).await {
                None | Some(Ok(Ok(()))) => {}
                Some(Ok(Err(error))) => control.end(error.0),
                Some(Err(panic)) => control.end(EpochError::panic(panic).0),
            }
        });
    }

    pub fn drain(&self) {
        self.status.send_modify(|status| status.draining = true);
        self.tell_leader(LeaderSignal::Wake);
    }

    /// Stops this member's work. Only the first call's reason is kept.
    pub fn end(&self, ending: Ending) {
        self.status.send_modify(|status| _ = status.ending.get_or_insert(ending));
        self.cancel.cancel();
        self.signal(Signal::Stop);
        self.tell_leader(LeaderSignal::Wake);
    }

    pub fn has_ended(&self) -> bool {
        self.status.borrow().ending.is_some()
    }

    /// Lets go of everything, once the coordinator has said that the epoch is over and what it left committed.
    pub fn close(&self, last: Option<CheckpointId>) {
        self.end(Ending::Revoked);
        self.status.send_modify(|status| status.final_checkpoint = Some(last));
        self.closed.cancel();
    }
}

impl EpochHandle for EpochControl {
    fn wake(&self) {
        self.tell_leader(LeaderSignal::Wake);
    }

    fn fail(&self, error: slatemill_connectors::Error) {
        self.end(EpochError::from(error).0);
    }

    fn has_ended(&self) -> bool {
        self.has_ended()
    }

    fn closed(&self) -> &CancellationToken {
        &self.closed
    }

    fn outages(&self) -> &Outages {
        &self.outages
    }
}
