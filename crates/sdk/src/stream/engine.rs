//! How Slatemill's own crates call stream functions of every form: a batch at a time. This is not part of
//! the stable API.

mod effects;
mod slates;

use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};

pub use effects::{Effects, Failure};
pub use slates::{MAX_SLATE_BYTES, MAX_TIMER_NAME_BYTES, SlateState, Slates, TimerPolicy};

pub use super::emit_buffer::{Emitted, OnFailure, Step};
pub use super::entries::{Entries, EntryChanges, EntryVisitor, StoredEntries};
pub use super::item_key::{sortable, split_sortable};
pub use super::items::ItemRange;
use super::{Event, Map, Update};
use crate::{Error, Result, panic_message};

/// Why a batch ended, through no fault of its events. What it has left in [`Effects`] and [`Slates`] is
/// incomplete.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Interruption {
    /// The caller asked for it.
    #[error("the call was cancelled")]
    Cancelled,
    /// The function cannot run at all, so no event may be set aside for it.
    #[error("{0}")]
    Broken(Error),
    /// The machine lacks the memory, disk, files or processes to start the function. Another try may work.
    #[error("{0}")]
    OutOfResources(Error),
}

/// A map, called on many events.
pub trait BatchMap: Send {
    /// Loads the function now, which otherwise waits for the first call.
    fn load(&mut self) -> Result<(), Interruption> {
        Ok(())
    }

    /// Maps `events` in order. Those that fail are listed in `out`.
    fn map(&mut self, events: &[Event], out: &mut Effects) -> Result<(), Interruption>;
}

/// An updater, called on many events.
pub trait BatchUpdate: Send {
    /// Loads the function now, which otherwise waits for the first call.
    fn load(&mut self) -> Result<(), Interruption> {
        Ok(())
    }

    /// Applies each `events[i]`, in order, to the slate `slate_of[i]`, unless `slates` defers it. Those that
    /// fail are listed in `out`.
    fn update(
        &mut self,
        events: &[Event],
        slate_of: &[u32],
        slates: &mut Slates,
        stored: &mut dyn StoredEntries,
        out: &mut Effects,
    ) -> Result<(), Interruption>;
}

/// Runs a Rust function on the calling thread, compiled into the loop over a batch.
pub struct InProcess<F>(pub F);

impl<F: Map> BatchMap for InProcess<F> {
    fn map(&mut self, events: &[Event], out: &mut Effects) -> Result<(), Interruption> {
        let _ = (0..).zip(events).try_for_each(|(cause, event)| {
            out.call(cause, event, |ctx| catch_panic(|| self.0.map(event, ctx)))
        });
        Ok(())
    }
}

impl<F: Update> BatchUpdate for InProcess<F> {
    fn update(
        &mut self,
        events: &[Event],
        slate_of: &[u32],
        slates: &mut Slates,
        stored: &mut dyn StoredEntries,
        out: &mut Effects,
    ) -> Result<(), Interruption> {
        let _ = (0..).zip(events).zip(slate_of).try_for_each(|((cause, event), &index)| {
            if slates.defers(cause, index, event) {
                return ControlFlow::Continue(());
            }
            out.call(cause, event, |ctx| {
                slates.change(index, event, stored, |slate| catch_panic(|| self.0.update(event, slate, ctx)))
            })
        });
        Ok(())
    }
}

/// Makes a panic the failure of one event, so that `onError` applies to it.
#[inline]
fn catch_panic(call: impl FnOnce() -> Result) -> Result {
    const PANICKED: &str = "the function panicked";
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|panic| {
        Err(Error::new(panic_message(&*panic)).context(PANICKED).with_summary(PANICKED))
    })
}
