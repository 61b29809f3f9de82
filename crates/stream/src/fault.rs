//! Sorts errors by what the coordinator should do about them.

use std::any::Any;
use std::fmt::Display;

use slatemill_protocol::stream::Ending;
use slatemill_protocol::{Blame, Failure};
use slatemill_sdk::panic_message;
use slatemill_sdk::stream::engine::Halt;
use slatemill_store::{Error, ErrorKind};

pub type Result<T = (), E = Fault> = std::result::Result<T, E>;

/// What ends an epoch before its time.
#[derive(Clone, Debug)]
pub struct Fault(pub Ending);

impl Fault {
    /// For code that finds the epoch already over. The first cause is the one that is reported.
    pub const OVER: Self = Self(Ending::Revoked);

    /// The job must be edited: another epoch would only fail in the same way.
    pub fn job(message: impl Display) -> Self {
        Self(Ending::Failed(Failure::new(Blame::Job, message)))
    }

    /// Another epoch may do better.
    pub fn passing(message: impl Display) -> Self {
        Self(Ending::Failed(Failure::new(Blame::Attempt, message)))
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let blame = match error.kind() {
            ErrorKind::Unavailable => Blame::StoreUnavailable,
            ErrorKind::Refused => Blame::StoreRefused,
            ErrorKind::Invalid => Blame::Job,
            ErrorKind::NotFound | ErrorKind::Changed | ErrorKind::Damaged => Blame::Attempt,
        };
        Self(Ending::Failed(Failure::new(blame, error)))
    }
}

impl Fault {
    /// Without this, an epoch that has lost one of its tasks would wait for ever and say nothing.
    pub fn panic(panic: Box<dyn Any + Send>) -> Self {
        Self::passing(format_args!("the worker panicked: {}", panic_message(&*panic)))
    }

    /// A step's function stopped, through no fault of its events.
    pub fn halt(step: &str, halt: Halt) -> Self {
        match halt {
            Halt::Cancelled => Self::OVER,
            Halt::Starved(cause) => Self::passing(format_args!("step {step:?} cannot run for now: {cause}")),
            Halt::Broken(cause) => Self::job(format_args!("step {step:?} cannot run: {cause}")),
        }
    }
}
