//! Applies the events of a hot key where they are, to a partial slate that the key's holder then merges into its own.
//!
//! A partial slate lives for one round, so checkpoints and reads see only whole ones. Whenever one would not say all that
//! its events do, the events go on as they are.

use std::collections::HashMap;

use slatemill_sdk::stream::engine::{EntryVisitor, SlateState, Slates, StoredEntries};
use slatemill_sdk::stream::{Event, Json};

use crate::messages::{EventTag, Lateness, PARTIAL_STREAM, Timing};
use crate::plan::{MAX_KEY_BYTES, WindowGrid};

/// Fewer events than this cost less to send than to merge.
const LEAST_EVENTS: usize = 4;
/// But an event of this size costs more than a built-in's partial slate of a few numbers, which its windows then share.
const LARGE_EVENT_BYTES: usize = 128;
/// The most batches that are passed over after a try that gained little.
const LONGEST_PAUSE: u32 = 64;

/// Decides when to try, for one step on one thread.
#[derive(Default)]
pub struct Combiner {
    /// Those of the last try, for their buffers.
    pub spare: Slates,
    pause: u32,
    left: u32,
}

impl Combiner {
    pub fn should_try(&mut self, events: usize) -> bool {
        let is_paused = self.left > 0;
        self.left = self.left.saturating_sub(1);
        events >= LEAST_EVENTS && !is_paused
    }

    /// A try has `combined` so many of `all` events.
    pub fn observe(&mut self, combined: usize, all: usize) {
        self.pause = if combined * 4 >= all { 0 } else { (self.pause * 2).clamp(1, LONGEST_PAUSE) };
        self.left = self.pause;
    }
}

/// A batch of events, divided into those that go to partial slates and the rest.
#[derive(Default)]
pub struct Partials<'a> {
    pub slates: Slates,
    pub combined: Vec<Event<'a>>,
    pub combined_tags: Vec<EventTag>,
    /// The slate of each of those.
    pub slots: Vec<u32>,
    /// For each slate, the index in `combined` of its first event, and how many it has.
    pub members: Vec<(usize, usize)>,
    pub rest: Vec<Event<'a>>,
    pub rest_tags: Vec<EventTag>,
}

impl<'a> Partials<'a> {
    /// Events share a slate if they have the same key and windows. No window that ends after `closed` has closed.
    pub fn new(
        events: &[Event<'a>],
        tags: &[EventTag],
        grid: Option<&WindowGrid>,
        closed: Option<i64>,
        has_small_slates: bool,
        mut slates: Slates,
    ) -> Self {
        let (mut groups, mut sizes) =
            (HashMap::with_hasher(foldhash::fast::FixedState::default()), Vec::new());
        // Neighbours often have the same time.
        let mut last = None;
        let group_of = |(event, tag): (&Event<'a>, &EventTag)| {
            let (key, time) = (event.key(), event.time());
            let is_on_time =
                tag.timing == Timing::Checked && tag.lateness == Lateness::NONE && Some(time) >= closed;
            (is_on_time && key.len() <= MAX_KEY_BYTES).then(|| {
                last.take_if(|(known, _)| *known != time);
                let windows = last
                    .get_or_insert_with(|| (time, grid.map(|grid| grid.windows(time, time).into_inner())))
                    .1;
                let group = *groups.entry((key, windows)).or_insert(sizes.len());
                sizes.resize(sizes.len().max(group + 1), 0);
                sizes[group] += 1;
                group
            })
        };
        let found = Vec::from_iter(events.iter().zip(tags).map(group_of));

        slates.clear();
        slates.policy.is_refused = grid.is_some();
        let (mut partials, mut slots) = (Self { slates, ..Self::default() }, vec![None; sizes.len()]);
        for ((event, tag), group) in events.iter().zip(tags).zip(found) {
            let is_large = has_small_slates && event.value().as_bytes().len() >= LARGE_EVENT_BYTES;
            let Some(group) = group.filter(|group| is_large || sizes[*group] >= LEAST_EVENTS) else {
                partials.rest.push(*event);
                partials.rest_tags.push(*tag);
                continue;
            };
            let slot = *slots[group].get_or_insert_with(|| {
                partials.members.push((partials.combined.len(), 0));
                partials.slates.push(SlateState { has_entries: true, ..SlateState::default() })
            });
            partials.slots.push(slot);
            partials.members[slot as usize].1 += 1;
            partials.combined.push(*event);
            partials.combined_tags.push(*tag);
        }
        partials
    }

    /// Each slate as an event, unless one is missing or has a timer or entries beside it.
    pub fn events(&self) -> Option<(Vec<Event<'_>>, Vec<EventTag>)> {
        let event = |(slot, &(first, _)): (u32, &(usize, usize))| {
            let (state, cause) = (self.slates.get(slot), &self.combined[first]);
            let value =
                state.value.filter(|_| state.timer.is_none() && self.slates.entry_changes(slot).is_none())?;
            Some((
                Event::new(cause.key(), Json::trusted(value), cause.time(), PARTIAL_STREAM.1),
                self.combined_tags[first],
            ))
        };
        (0..).zip(&self.members).map(event).collect()
    }
}

/// A partial slate has none of its key's entries, so a call that looks for any must be made again with them.
#[derive(Default)]
pub struct NoEntries {
    pub was_read: bool,
}

impl StoredEntries for NoEntries {
    fn scan(&mut self, _: u32, _: &[u8], _: EntryVisitor) {
        self.was_read = true;
    }
}
