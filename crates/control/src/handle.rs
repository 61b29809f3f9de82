//! The way to speak to a job's actor and to hear from it.

use serde_json::Value;
use slatemill_coordinator::{Cause, Coordinator, Demand, Loss, Severity, Surroundings};
use slatemill_crds::Job;
use slatemill_protocol::WorkerId;
use tokio::sync::{mpsc, oneshot};

pub(crate) enum Message<C: Coordinator> {
    Edited(Box<C::Job>),
    Surroundings(Surroundings),
    WorkerLost(WorkerId, Loss),
    Request(WorkerId, C::Request, oneshot::Sender<C::Reply>),
    Describe(oneshot::Sender<Value>),
}

/// A job as of its last save.
#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot<Status> {
    /// The stored status.
    pub status: Status,
    /// What the job needs.
    pub demand: Demand,
}

/// What the actor tells its owner, in order, each only once the status behind it is stored.
#[derive(Debug)]
pub enum Happening<Status, Error> {
    /// The status or the demand has changed.
    Changed(Box<Snapshot<Status>>),
    /// Something to tell the user.
    Notice(Severity, Cause),
    /// A worker to stop and replace.
    Dismiss(WorkerId),
    /// The store can take no more saves, and the actor has stopped.
    Stopped(Error),
}

/// The owner's end of an actor. Dropping it stops the actor.
pub struct Handle<C: Coordinator, Error> {
    pub(crate) inbox: mpsc::UnboundedSender<Message<C>>,
    pub(crate) happenings: mpsc::UnboundedReceiver<Happening<<C::Job as Job>::Status, Error>>,
    pub(crate) _task: tokio_util::task::AbortOnDropHandle<()>,
    pub(crate) surroundings: Surroundings,
}

impl<C: Coordinator, Error> Handle<C, Error> {
    /// The next thing that happened, or `None` once the actor has stopped. Safe to cancel.
    pub async fn next(&mut self) -> Option<Happening<<C::Job as Job>::Status, Error>> {
        self.happenings.recv().await
    }

    /// Something that has already happened, if anything has.
    pub fn try_next(&mut self) -> Option<Happening<<C::Job as Job>::Status, Error>> {
        self.happenings.try_recv().ok()
    }

    /// Passes on a new spec, or the start of deletion.
    pub fn edit(&self, job: C::Job) {
        self.send(Message::Edited(Box::new(job)));
    }

    /// Passes on the job's surroundings, if they have changed.
    pub fn surround(&mut self, surroundings: Surroundings) {
        if surroundings != self.surroundings {
            self.surroundings = surroundings.clone();
            self.send(Message::Surroundings(surroundings));
        }
    }

    /// Passes on a worker's death.
    pub fn lose(&self, worker: WorkerId, loss: Loss) {
        self.send(Message::WorkerLost(worker, loss));
    }

    // An actor that has stopped says so through `next`.
    fn send(&self, message: Message<C>) {
        let _ = self.inbox.send(message);
    }
}
