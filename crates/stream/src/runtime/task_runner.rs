//! The tasks of a round, as one thread does them.

use std::sync::Arc;
use std::time::Duration;

use slatemill_functions::Functions;
use slatemill_runs::{Cursor, Sorter};
use slatemill_sdk::stream::{Event, Json};

use super::chain::OperatorChain;
use super::context::RuntimeContext;
use super::dead_letters::FailedInput;
use super::group_work::GroupWork;
use super::lateness::LateFilter;
use super::limits::BATCH_EVENTS;
use super::reorder::ReorderBuffer;
use super::replay::Replay;
use super::slate_batch::SlateBatch;
use super::time_observer::TimeObserver;
use super::updater::Updater;
use super::upkeep::Upkeep;
use crate::error::Result;
use crate::exchange::sort_batch;
use crate::messages::{
    EventBatch, EventRecord, EventTag, LinePosition, MappedTime, PARTIAL_STREAM, TickPiece, each_record,
    malformed_events,
};
use crate::plan::{LineIndex, ParsedEvent, StatefulStep, StepKind};

/// How many of one group's timers go off for one step in a tick. The rest open another at once.
const TIMERS_PER_TICK: usize = 1024;
/// After this long a tick ends with the batch in hand, so that checkpoints can come between.
const TICK_TIME: Duration = Duration::from_millis(200);

pub enum Task {
    /// Parse and map these lines. The leader sends a block whole only if none of its times is too far ahead, so an index
    /// has all that parsing would give.
    Piece(TickPiece, Option<Arc<LineIndex>>),
    /// Give these dead letters to the job again.
    Replay(String),
    Group(GroupWork),
}

pub struct TaskRunner {
    pub chain: OperatorChain,
    batch: SlateBatch,
    /// What maps have made of its pieces, until the round ends.
    pub mapped: Vec<MappedTime>,
}

impl TaskRunner {
    pub fn new(thread: usize, context: &RuntimeContext, functions: &Functions) -> Result<Self> {
        let chain = OperatorChain::new(thread, context, functions)?;
        Ok(Self { chain, batch: SlateBatch::default(), mapped: Vec::new() })
    }

    pub fn run(&mut self, context: &RuntimeContext, task: Task) -> Result {
        match task {
            Task::Piece(piece, index) => self.parse(context, &piece, index.as_deref())?,
            Task::Replay(lines) => Replay { chain: &mut self.chain, context }.letters(&lines)?,
            Task::Group(work) => self.work_on_group(context, work)?,
        }
        // A group is one task, so a key's lines reach a sink in order.
        self.chain.flush_sinks(context)
    }

    fn work_on_group(&mut self, context: &RuntimeContext, work: GroupWork) -> Result {
        let GroupWork { group, unparks, timers, releases, mut batches, overflow } = work;
        for step in unparks {
            let (mut group, now) = (context.state.groups[group].lock(), context.tick.clock.running);
            Upkeep::new(&mut group, &context.plan.stateful[step], now).unpark()?;
        }
        self.fire_timers(context, group, &timers)?;
        if releases {
            self.release(context, group)?;
        }
        if let Some(sorter) = overflow {
            self.apply_sorted(context, group, sorter, batches)?;
        } else {
            batches.sort_by_key(|batch| batch.step);
            let mut steps = batches.chunk_by(|a, b| a.step == b.step);
            steps.try_for_each(|batches| self.apply(context, group, batches))?;
        }
        Ok(context.state.groups[group].lock().trim()?)
    }

    fn fire_timers(&mut self, context: &RuntimeContext, group: usize, steps: &[usize]) -> Result {
        for step in steps.iter().map(|step| &context.plan.stateful[*step]) {
            let (mut group, mut left) = (context.state.groups[group].lock(), TIMERS_PER_TICK);
            let mut updater = Updater {
                context,
                chain: &mut self.chain,
                batch: &mut self.batch,
                step,
                group: &mut group,
                release: None,
            };
            while left > 0
                && let (fired @ 1.., _) = updater.fire(context.tick.clock.wall, left)?
            {
                left -= fired;
            }
        }
        Ok(())
    }

    /// Gives each updater its held events and its timers, each key's in the order of their times.
    fn release(&mut self, context: &RuntimeContext, group: usize) -> Result {
        let (mut buffers, group) = (context.reorder_buffers[group].lock(), &context.state.groups[group]);
        for &own in context.tick.release.iter().flatten() {
            let (step, buffer, release) =
                (&context.plan.stateful[own.step], &mut buffers[own.step], Some(own));
            let (chain, batch) = (&mut self.chain, &mut self.batch);
            // The group is unlocked between two batches, so that reads get their turn.
            while (Updater { context, chain, batch, step, group: &mut group.lock(), release })
                .release(buffer, own.limit)?
                && context.opened.elapsed() <= TICK_TIME
            {}
        }
        Ok(())
    }

    fn parse(&mut self, context: &RuntimeContext, piece: &TickPiece, index: Option<&LineIndex>) -> Result {
        let (plan, clock) = (&context.plan, context.tick.clock.wall);
        // A command with no time of its own must not wait for a backlog to reach the present.
        let is_command = plan.spec.event_time.is_some() && !plan.spec.sources[piece.source].watermark;
        let arrival =
            if is_command { context.tick.source_watermarks[piece.source].unwrap_or_default() } else { clock };
        let (mut quoted, mut parsed, mut tags, mut failed) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let mut take = |line: u32, result| {
            let tag = EventTag::new(LinePosition(piece.position.0 + u64::from(line)));
            match result {
                Ok(event) => {
                    parsed.push(event);
                    tags.push(tag);
                }
                Err(failure) => failed.push((tag, failure)),
            }
        };
        match index {
            Some(index) => {
                (0..).zip(index.events(&piece.text)).for_each(|(line, event)| take(line, Ok(event)))
            }
            None => plan.sources[piece.source].parser.parse(clock, &piece.text, &mut quoted, take),
        }
        self.chain.metrics.source_events += (parsed.len() + failed.len()) as i64;
        for (tag, (line, cause)) in failed {
            self.chain.fail(context, FailedInput::Line(piece.source, line), tag, &cause)?;
        }
        let stream = plan.graph.sources[piece.source].outputs[0];
        let name = &plan.graph.stream(stream).name;
        let time = |event: &ParsedEvent| event.time.unwrap_or(arrival);
        let mut events = Vec::from_iter(parsed.iter().map(|e| Event::new(&e.key, e.value, time(e), name)));
        // Maps may replace the times, so their events are judged as they leave them.
        if !plan.sources[piece.source].is_mapped {
            LateFilter { chain: &mut self.chain, context }.source_events(piece, &mut events, &mut tags)?;
        }
        let spec = plan.spec.event_time.filter(|_| plan.sources[piece.source].is_mapped);
        self.chain.observer = spec.map(|spec| TimeObserver::new(&spec, &context.tick, piece, &events, &tags));
        self.chain.route(context, stream, &events, &tags)?;
        self.chain.observer.take().into_iter().for_each(|seen| self.mapped.extend(seen.reports(plan, piece)));
        Ok(())
    }

    /// Gives one step all of its events in a group, in the order of their causes.
    fn apply(&mut self, context: &RuntimeContext, group: usize, batches: &[EventBatch]) -> Result {
        let mut order = Vec::new();
        for batch in batches {
            each_record(&batch.events, |record, bytes| {
                order.push((record.stream == PARTIAL_STREAM.0, record.tag.position, bytes));
                Ok(())
            })?;
        }
        order.sort_by_key(|(is_partial, position, _)| (*is_partial, *position));

        let (step, mut events, mut tags) = (batches[0].step, Vec::new(), Vec::new());
        // Partial slates go to another function than events do.
        for chunk in order.chunk_by_mut(|a, b| a.0 == b.0).flat_map(|kind| kind.chunks_mut(BATCH_EVENTS)) {
            events.clear();
            tags.clear();
            for (is_partial, _, bytes) in chunk {
                let EventRecord { tag, stream, time, key, value } =
                    EventRecord::read(bytes).ok_or_else(malformed_events)?;
                let key = str::from_utf8(key).map_err(|_| malformed_events())?;
                let stream =
                    if *is_partial { PARTIAL_STREAM.1 } else { &context.plan.graph.stream(stream).name };
                events.push(Event::new(key, Json::trusted(value), time, stream));
                tags.push(tag);
            }
            LateFilter { chain: &mut self.chain, context }.mapped_events(step, &mut events, &mut tags)?;
            match context.plan.stateful_at(step) {
                Some(step) => self.update(context, group, step, &mut events, &mut tags)?,
                None => self.chain.map(context, step, &events, &tags)?,
            }
        }
        Ok(())
    }

    /// Gives a stateful step its events, or holds them until their time.
    fn update(
        &mut self,
        context: &RuntimeContext,
        group: usize,
        step: &StatefulStep,
        events: &mut Vec<Event>,
        tags: &mut Vec<EventTag>,
    ) -> Result {
        let (mut buffers, mut group) =
            (context.reorder_buffers[group].lock(), context.state.groups[group].lock());
        let (chain, batch, buffer) = (&mut self.chain, &mut self.batch, buffers.get_mut(step.tables.slates));
        if let Some(buffer) = buffer.as_ref().filter(|_| step.is_timed()) {
            LateFilter { chain, context }.timed_events(step, buffer.closed, events, tags)?;
        }
        let Some(buffer) = buffer.filter(|_| step.window().is_none_or(|window| !window.is_order_free)) else {
            return Updater { context, chain, batch, step, group: &mut group, release: None }
                .update_all(events, tags);
        };
        let last = if let StepKind::Join { as_of_left } = &step.kind { as_of_left.as_deref() } else { None };
        buffer.add(events, tags, last);
        ReorderBuffer::trim_all(&mut buffers, &mut group, context.tick.clock.running)
    }

    /// Applies what came ahead of a round together with the round's own `batches`.
    fn apply_sorted(
        &mut self,
        context: &RuntimeContext,
        group: usize,
        mut sorter: Sorter,
        batches: Vec<EventBatch>,
    ) -> Result {
        batches.into_iter().try_for_each(|batch| sort_batch(&mut sorter, &batch))?;
        let (mut records, mut events, mut count, mut step) = (sorter.finish()?, Vec::new(), 0, 0);
        loop {
            let next = records.advance()?.then(|| records.section() as usize);
            if count > 0
                && (next != Some(step) || count == BATCH_EVENTS || events.len() >= context.limits.batch)
            {
                let batch = EventBatch { step, group, events: std::mem::take(&mut events).into() };
                self.apply(context, group, &[batch])?;
                count = 0;
            }
            let Some(next) = next else { return Ok(()) };
            events.extend_from_slice(records.value());
            (step, count) = (next, count + 1);
        }
    }
}
