//! What a worker may learn of its functions beside their results.

use std::fmt::Debug;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use slatemill_sdk::stream::Event;
use slatemill_sdk::stream::engine::{BatchMap, BatchUpdate, Effects, Interruption, Slates, StoredEntries};

#[derive(Clone, Copy, Debug)]
pub enum FunctionScope<'a> {
    /// An attempt at a batch task, such as `map-7.2`.
    Attempt(&'a str),
    Step(&'a str),
}

/// Observes what one scope's functions do. It is called on their threads, so it must not wait.
pub trait FunctionObserver: Debug + Send + Sync {
    /// Whole lines that a child process wrote to stderr.
    fn stderr(&self, text: &[u8]) {
        // A worker whose own stderr is gone has nowhere to say so, and the function can still succeed.
        let _ = io::stderr().write_all(text);
    }

    /// A step's function has been through a batch.
    fn called(&self, _events: usize, _took: Duration) {}

    /// A step's function has failed an event, or cannot run at all.
    fn failed(&self, _message: &str) {}
}

#[derive(Debug)]
pub struct StderrObserver;

impl FunctionObserver for StderrObserver {}

/// A step's function, which tells its observer of each batch.
pub(crate) struct Observed<F: ?Sized>(pub Arc<dyn FunctionObserver>, pub Box<F>);

impl<F: ?Sized> Observed<F> {
    fn call(
        &mut self,
        events: usize,
        out: &mut Effects,
        call: impl FnOnce(&mut F, &mut Effects) -> Result<(), Interruption>,
    ) -> Result<(), Interruption> {
        let (Self(observer, function), began, earlier) = (self, Instant::now(), out.failures().len());
        let result = call(function, out);
        observer.called(events, began.elapsed());
        out.failures().iter().skip(earlier).for_each(|failure| observer.failed(&failure.message));
        if let Err(Interruption::Broken(error) | Interruption::OutOfResources(error)) = &result {
            observer.failed(&error.to_string());
        }
        result
    }
}

impl BatchMap for Observed<dyn BatchMap> {
    fn load(&mut self) -> Result<(), Interruption> {
        self.1.load()
    }

    fn map(&mut self, events: &[Event], out: &mut Effects) -> Result<(), Interruption> {
        self.call(events.len(), out, |function, out| function.map(events, out))
    }
}

impl BatchUpdate for Observed<dyn BatchUpdate> {
    fn load(&mut self) -> Result<(), Interruption> {
        self.1.load()
    }

    fn update(
        &mut self,
        events: &[Event],
        slate_of: &[u32],
        slates: &mut Slates,
        stored: &mut dyn StoredEntries,
        out: &mut Effects,
    ) -> Result<(), Interruption> {
        self.call(events.len(), out, |function, out| function.update(events, slate_of, slates, stored, out))
    }
}
