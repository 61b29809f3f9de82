//! What every sink is to the engine.

use std::fs::File;
use std::path::PathBuf;

use slatemill_formats::LearnedColumns;
use slatemill_runs::Sorter;
use slatemill_sdk::stream::Event;
use slatemill_store::Location;

use crate::{Outages, Result, SpoolTarget};

/// Blocks until a sink's receiver has all that was written before it was made.
pub type PendingDelivery = Box<dyn FnOnce() -> Result + Send>;

/// One of a job's sinks, as its spec describes it.
pub trait Sink: Send + Sync {
    /// Where checkpoints publish its files, if it writes any.
    fn folder(&self) -> Option<&Location> {
        None
    }

    /// Present if its events wait in the job's state, in *spools*, until they are published.
    fn spool_target(&self) -> Option<SpoolTarget> {
        None
    }

    /// Starts writing for one member in one epoch. It may block.
    fn open(&self, context: &WriterContext) -> Result<Box<dyn SinkWriter>>;
}

/// Takes events from all of a member's threads. Each thread brings a `buffer` that it keeps for this sink.
pub trait SinkWriter: Send + Sync {
    /// It blocks while the receiver is behind, which holds the tick up. It gives the events that it has left out.
    fn write(&self, events: &[Event], buffer: &mut Vec<u8>) -> Result<Vec<Rejection>>;

    /// The columns that its rows have shown, if they have grown since the last time.
    fn take_new_columns(&self) -> Option<LearnedColumns> {
        None
    }

    /// Tells it the columns that all members' rows have shown.
    fn set_columns(&self, _columns: &LearnedColumns) {}

    /// Empties `buffer`, as a thread's task ends.
    fn flush(&self, _buffer: &mut Vec<u8>) -> Result {
        Ok(())
    }

    /// How much the next checkpoint has to take.
    fn pending_bytes(&self) -> u64 {
        0
    }

    /// Hands all that was written and flushed to a checkpoint. It does not block.
    fn prepare_commit(&self) -> PendingOutput;

    /// The epoch is over: drops what is not delivered, and fails every call that waits. It may block.
    fn abort(&self) {}
}

/// An event that does not fit its sink.
pub struct Rejection {
    /// Among those that were to be written.
    pub index: usize,
    /// It quotes nothing of the event.
    pub cause: String,
}

/// A sink's part in a checkpoint.
#[derive(Default)]
pub struct PendingOutput {
    /// A local file, which appears in the sink's folder once the checkpoint has committed.
    pub file: Option<File>,
    /// What is to be stored for its [`SpoolTarget`].
    pub spool: Option<Sorter>,
    /// The checkpoint does not commit before this has returned.
    pub delivery: Option<PendingDelivery>,
}

#[derive(Clone)]
pub struct WriterContext {
    /// A local folder.
    pub scratch: PathBuf,
    /// What each thread's buffer may hold.
    pub buffer_bytes: usize,
    /// What the writer itself may hold.
    pub queue_bytes: usize,
    /// Where to report a long wait.
    pub outages: Outages,
}
