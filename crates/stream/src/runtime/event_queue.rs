//! The held events that are in memory: sorted runs, which are merged as events are taken.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use super::held_event::{HeldEvent, HeldEvents, SortKey};

#[derive(Default)]
pub struct EventQueue {
    runs: BinaryHeap<Run>,
    bytes: usize,
}

/// Those that come first are the greatest.
struct Run {
    /// The next event's key, and its offset.
    next: SortKey,
    offset: usize,
    events: HeldEvents,
}

impl EventQueue {
    pub fn push(&mut self, events: HeldEvents) {
        let Some(next) = HeldEvent::read(events.as_bytes()).map(|first| first.order) else { return };
        self.bytes += size_of::<Run>() + events.capacity();
        self.runs.push(Run { next, offset: 0, events });
    }

    /// Its memory. A run counts whole until its last event is taken.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub fn first(&self) -> Option<SortKey> {
        self.runs.peek().map(|run| run.next)
    }

    /// Removes the first event, and lends it to `take`.
    #[inline]
    pub fn pop<T>(&mut self, take: impl FnOnce(HeldEvent) -> T) -> Option<T> {
        let mut run = self.runs.peek_mut()?;
        let event = HeldEvent::read(&run.events.as_bytes()[run.offset..])?;
        let (offset, taken) = (run.offset + event.bytes(), take(event));
        match HeldEvent::read(&run.events.as_bytes()[offset..]).map(|next| next.order) {
            Some(next) => (run.next, run.offset) = (next, offset),
            None => self.bytes -= size_of::<Run>() + PeekMut::pop(run).events.capacity(),
        }
        Some(taken)
    }
}

impl Ord for Run {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        other.next.cmp(&self.next)
    }
}

impl PartialOrd for Run {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Run {
    fn eq(&self, other: &Self) -> bool {
        self.next == other.next
    }
}

impl Eq for Run {}
