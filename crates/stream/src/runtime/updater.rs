//! Brings an updater or a join together with its slates, for events and for timers.

use std::time::{Duration, Instant};

use slatemill_sdk::stream::Event;
use slatemill_sdk::stream::engine::TimerPolicy;
use slatemill_state::{ShardGroup, hash};

use super::chain::{CalledSlates, OperatorChain};
use super::context::RuntimeContext;
use super::held_event::HeldEvents;
use super::limits::BATCH_EVENTS;
use super::reorder::ReorderBuffer;
use super::slate_batch::SlateBatch;
use super::window_trigger::{WindowResults, WindowTrigger};
use super::window_updater::WindowUpdater;
use crate::error::{EpochError, Result};
use crate::messages::{EventTag, LinePosition, StepRelease};
use crate::plan::{StatefulStep, StepKind, WindowPlan};

/// A batch of held events that takes longer is followed by a smaller one.
const BATCH_TIME: Duration = Duration::from_millis(50);
/// A timer that is set for this long ago was not counted from the present.
const LONG_AGO_MS: i64 = 24 * 3_600_000;
/// A time before 1973, such as 0, is no date: it means "at once".
const LEAST_DATE_MS: i64 = 100_000_000_000;

/// One step in one group, for as long as the group is locked.
pub struct Updater<'a> {
    pub context: &'a RuntimeContext,
    pub chain: &'a mut OperatorChain,
    pub batch: &'a mut SlateBatch,
    pub step: &'a StatefulStep,
    pub group: &'a mut ShardGroup,
    /// Present while it takes what a tick releases.
    pub release: Option<StepRelease>,
}

impl Updater<'_> {
    /// Gives it any number of events, a batch at a time.
    pub fn update_all(&mut self, mut events: &[Event], mut tags: &[EventTag]) -> Result {
        if let Some(window) = self.step.window() {
            let Self { context, chain, batch, step, group, .. } = self;
            return WindowUpdater { context, chain, batch, step, window, group }.update_all(events, tags);
        }
        while !events.is_empty() {
            self.load(events)?;
            let count = self.batch.slots.len();
            self.update(&events[..count], &tags[..count])?;
            (events, tags) = (&events[count..], &tags[count..]);
        }
        Ok(())
    }

    /// Under `eventTime`: gives it a batch of its held events up to `limit`, or else of its timers. Says whether there
    /// were any.
    pub fn release(&mut self, buffer: &mut ReorderBuffer, limit: i64) -> Result<bool> {
        let began = Instant::now();
        let held = buffer.take(self.group, limit, self.context.tick.clock.running)?;
        let taken = held.len();
        // A timer whose key has no event after it can wait until the events are through.
        let (done, closed) = match (&self.step.kind, taken) {
            (StepKind::Window(window), 0) => self.close_windows(window, limit, buffer.batch_size)?,
            (_, 0) => self.fire(limit, buffer.batch_size)?,
            (StepKind::Plain, _) => (self.update_in_order(&held, buffer)?, None),
            (kind, _) => {
                let (events, tags) = held.open()?;
                self.update_all(&events, &tags)?;
                (taken, events.last().map(Event::due).filter(|_| matches!(kind, StepKind::Join { .. })))
            }
        };
        buffer.closed = buffer.closed.max(closed.filter(|_| self.step.is_timed()));
        if taken + done == 0 {
            return Ok(false);
        }
        let batch_size = match () {
            () if began.elapsed() > BATCH_TIME => done / 2,
            // Calls that timers put off are wasted.
            () if done < taken => done * 2,
            () => buffer.batch_size.max(done * 2),
        };
        buffer.batch_size = batch_size.clamp(1, BATCH_EVENTS);
        Ok(true)
    }

    /// Fires the earliest timers that `clock` has reached, `most` of them at most. Gives their number, and the time that
    /// the step has come to by them.
    pub fn fire(&mut self, clock: i64, most: usize) -> Result<(usize, Option<i64>)> {
        let most = most.min(self.chain.batch_sizes[self.step.step].events());
        let loaded = self.group.due(self.step.tables.slates, clock, self.context.tick.clock.running, most)?;
        Ok((loaded as usize, self.fire_slots(loaded, &Vec::from_iter(0..loaded))?))
    }

    /// As [`fire`](Self::fire).
    fn close_windows(
        &mut self,
        window: &WindowPlan,
        limit: i64,
        most: usize,
    ) -> Result<(usize, Option<i64>)> {
        let Self { context, chain, batch, step, group, .. } = self;
        let (sliding, now) = (context.sliding[step.tables.slates].as_ref(), context.tick.clock.running);
        let results = WindowResults::default();
        let mut trigger =
            WindowTrigger { step, window, sliding, batch, group, now, results, timer_growth: 0 };
        let fired = trigger.fire(limit, most)?;
        chain.metrics.timers[step.tables.slates] += trigger.timer_growth;
        let (events, stream) =
            (trigger.results.events(&step.name), context.plan.graph.steps[step.step].outputs[0]);
        chain.route(context, stream, &events, &vec![EventTag::new(LinePosition::TIMER); events.len()])?;
        Ok(fired)
    }

    fn set_policy(&mut self) {
        // A join drops what has expired before it takes an event, so its timers can wait.
        let is_plain = !self.step.is_timed();
        self.batch.slates.policy = TimerPolicy {
            in_time_order: is_plain && self.context.plan.spec.event_time.is_some(),
            is_refused: false,
            end: self
                .release
                .filter(|release| release.has_ended && is_plain)
                .map(|release| release.watermark),
            on_cycle: self.context.plan.graph.steps[self.step.step].on_cycle,
        };
    }

    /// Loads a batch of the first `events`, each of which then has a slot. Gives how many slates there are.
    fn load(&mut self, events: &[Event]) -> Result<u32> {
        self.set_policy();
        let events = self.chain.batch_sizes[self.step.step].leading(events, self.context.limits.batch);
        let keys =
            Vec::from_iter(events.iter().map(|event| event.key().as_bytes()).map(|key| (hash(key), key)));
        self.batch.load(self.group, self.step.tables, &keys, self.context.tick.clock.running)
    }

    /// Applies events to the slates that were loaded for them.
    fn update(&mut self, events: &[Event], tags: &[EventTag]) -> Result {
        self.call(events, tags)?;
        let SlateBatch { slates, slots, began, .. } = &*self.batch;
        self.chain.metrics.note_batch(self.step, self.group, slots, slates.deferred(), began.elapsed());
        Ok(())
    }

    fn call(&mut self, events: &[Event], tags: &[EventTag]) -> Result {
        let (context, step) = (self.context, self.step.step);
        let effects = self.chain.invoke(
            context,
            step,
            Some(CalledSlates::Stored(self.batch, self.group)),
            events,
            tags,
        )?;
        let mut failures = effects.failures().iter();
        failures.try_for_each(|failure| self.chain.report_failure(context, step, failure, events, tags))?;
        self.check_timers(events, tags)?;
        let bytes = self.batch.store(self.group, context.tick.clock.running)?;
        self.chain.metrics.timers[self.step.tables.slates] += self.batch.slates.timer_growth;
        self.chain.finish(context, step, effects, (events, tags), bytes)
    }

    /// Applies each key's events as far as its timer, fires that, and holds the rest again. Gives how many calls counted.
    fn update_in_order(&mut self, held: &HeldEvents, buffer: &mut ReorderBuffer) -> Result<usize> {
        let (events, tags) = held.open()?;
        let loaded = self.load(&events)?;
        let slots = self.batch.slots.clone();
        let events = &events[..slots.len()];
        let called =
            Vec::from_iter((0..events.len()).filter(|i| !self.batch.slates.is_due(slots[*i], &events[*i])));
        self.batch.slots = called.iter().map(|i| slots[*i]).collect();
        let calls: (Vec<_>, Vec<_>) = called.iter().map(|i| (events[*i], tags[*i])).unzip();
        self.update(&calls.0, &calls.1)?;

        let mut applied = vec![false; events.len()];
        called.iter().for_each(|i| applied[*i] = true);
        self.batch.slates.deferred().iter().for_each(|call| applied[called[*call as usize]] = false);
        let (mut seen, mut due) = (vec![false; loaded as usize], Vec::new());
        for i in (0..events.len()).filter(|i| !applied[*i]) {
            let is_first = !std::mem::replace(&mut seen[slots[i] as usize], true);
            due.extend((is_first && self.batch.slates.is_due(slots[i], &events[i])).then_some(slots[i]));
        }
        self.fire_slots(loaded, &due)?;
        let done = due.len() + applied.iter().filter(|applied| **applied).count();
        let unapplied = held.iter().enumerate().filter(|(i, _)| applied.get(*i) != Some(&true));
        buffer.put_back(unapplied.map(|(_, held)| held).collect());
        Ok(done)
    }

    /// Fires the earliest timer of each of the slots `due`, which are among those that the group has `loaded`. Gives the
    /// time that the step has come to by them.
    fn fire_slots(&mut self, loaded: u32, due: &[u32]) -> Result<Option<i64>> {
        if due.is_empty() {
            return Ok(None);
        }
        self.set_policy();
        self.batch.copy(self.group, self.step.tables, 0..loaded);
        let timers = self.batch.with_entries(self.group, |slates, _, stored| {
            Vec::from_iter(due.iter().filter_map(|slot| Some((*slot, slates.pop_timer(*slot, stored)?))))
        })?;
        self.batch.slots = timers.iter().map(|(slot, _)| *slot).collect();
        let keys = Vec::from_iter(
            timers.iter().map(|(slot, _)| String::from_utf8_lossy(self.group.key(*slot)).into_owned()),
        );
        // A join has had all its events up to here, so one call can drop all that has expired by then.
        let reached =
            self.release.filter(|_| self.step.is_timed()).map(|release| release.limit.min(release.watermark));
        let events = Vec::from_iter(keys.iter().zip(&timers).map(|(key, (_, (time, name)))| {
            let named = name.as_ref().map(|name| Event::named_timer(key, name, *time, &self.step.name));
            named
                .unwrap_or(Event::timer(key, *time, &self.step.name))
                .due_at(reached.unwrap_or(*time).max(*time))
        }));
        self.call(&events, &vec![EventTag::new(LinePosition::TIMER); events.len()])?;
        Ok(events.iter().map(Event::due).max())
    }

    /// Without `eventTime` timers fire by the wall clock, which says nothing of the times in the data. So it refuses a
    /// batch that has set a timer by such a time, before the group takes any of its changes.
    fn check_timers(&self, events: &[Event], tags: &[EventTag]) -> Result {
        let (context, SlateBatch { slates, slots, .. }) = (self.context, &*self.batch);
        if context.plan.spec.event_time.is_some()
            || slates.changed().all(|slot| slates.get(slot).timer.is_none())
        {
            return Ok(());
        }
        let wall = context.tick.clock.wall;
        let set_for = |slot| slates.get(slot).timer.filter(|time| Some(*time) != self.group.timer(slot));
        let found = events.iter().zip(tags).zip(slots).find(|((event, tag), slot)| {
            let is_from_data =
                |time| event.time() != wall || (LEAST_DATE_MS..wall - LONG_AGO_MS).contains(&time);
            tag.position != LinePosition::TIMER && set_for(**slot).is_some_and(is_from_data)
        });
        let Some(((_, tag), _)) = found else { return Ok(()) };
        let (origin, name) = (context.trace.origin(tag.position), &self.step.name);
        Err(EpochError::job(format!(
            "{origin}: step {name:?} set a timer by a time that comes from the data, and without eventTime it would \
             fire by the wall clock; add `eventTime: {{}}` to the spec, and `time` to the source"
        )))
    }
}
