//! One thread's instance of every step. What a step emits goes on at once, as far as the next shuffle.

use slatemill_connectors::Rejection;
use slatemill_crds::stream::{OnError, StreamId, Subscriber};
use slatemill_functions::Functions;
use slatemill_sdk::Error;
use slatemill_sdk::stream::engine::{self, BatchUpdate, Effects, Failure, OnFailure, Slates};
use slatemill_sdk::stream::{Event, Json};
use slatemill_state::ShardGroup;

use super::combiner::{Combiner, NoEntries, Partials};
use super::context::RuntimeContext;
use super::dead_letters::{DeadLetter, FailedInput};
use super::function::{StepFunction, give_tables};
use super::limits::BatchSize;
use super::metrics::ThreadMetrics;
use super::outbox::Outbox;
use super::selection::Selection;
use super::slate_batch::SlateBatch;
use super::time_observer::TimeObserver;
use crate::error::{EpochError, Result};
use crate::messages::{EventTag, IntervalMetrics, LinePosition, PARTIAL_STREAM};
use crate::plan::{MAX_KEY_BYTES, Plan, StatefulStep, WindowAssigner};

/// The largest value that goes from one round to the next.
const MAX_VALUE_BYTES: usize = 128 << 20;
const POISON: &str = "the worker was killed twice during this call, as it is when memory runs out; if so, raise resources.limits.memory";

pub struct OperatorChain {
    thread: usize,
    steps: Vec<Operator>,
    /// For each step.
    pub batch_sizes: Vec<BatchSize>,
    pub outbox: Outbox,
    /// For each sink, until the task ends.
    sink_buffers: Vec<Vec<u8>>,
    pub metrics: ThreadMetrics,
    /// Present while it maps a piece whose times the maps may set.
    pub observer: Option<TimeObserver>,
}

struct Operator {
    function: StepFunction,
    merge: Option<Box<dyn BatchUpdate>>,
    combiner: Combiner,
    /// They are out of their place while they are routed. That never leads back to the step, since events for one on a
    /// cycle wait for the next round.
    effects: Option<Effects>,
    is_builtin: bool,
}

/// The slates that an updater is called on.
pub enum CalledSlates<'a> {
    Stored(&'a mut SlateBatch, &'a mut ShardGroup),
    /// With the slot of each event.
    Partial(&'a mut Slates, &'a [u32], &'a mut NoEntries),
}

impl OperatorChain {
    pub fn new(thread: usize, context: &RuntimeContext, functions: &Functions) -> Result<Self> {
        let RuntimeContext { plan, exchange, .. } = context;
        let on_failure = if plan.spec.on_error == OnError::Stop { OnFailure::Stop } else { OnFailure::Skip };
        let mut steps = Vec::new();
        for (step, streams) in plan.spec.steps.iter().zip(&plan.graph.steps) {
            let function = StepFunction::new(step, functions, &exchange.control.cancel)?;
            let mut read =
                Vec::from_iter(streams.outputs.iter().map(|id| !plan.graph.stream(*id).readers.is_empty()));
            // The stream of a step with a window carries only the results.
            read[0] &= step.window.is_none();
            let mut effects = Effects::new(engine::Step { outputs: step.outputs.clone(), read, on_failure });
            give_tables(step, functions, &mut effects)?;
            let is_builtin = step.functions().all(|(_, function)| function.builtin.is_some());
            let merge = StepFunction::merge(step, functions, &exchange.control.cancel)?;
            steps.push(Operator {
                function,
                merge,
                combiner: Combiner::default(),
                effects: Some(effects),
                is_builtin,
            });
        }
        Ok(Self {
            thread,
            outbox: Outbox::new(steps.len(), &exchange.members),
            batch_sizes: vec![BatchSize::FIRST; steps.len()],
            steps,
            sink_buffers: vec![Vec::new(); plan.sinks.len()],
            metrics: ThreadMetrics::new(plan),
            observer: None,
        })
    }

    pub fn rebuild(&mut self, context: &RuntimeContext, functions: &Functions) -> Result {
        for (step, operator) in
            context.plan.spec.steps.iter().zip(&mut self.steps).filter(|(_, it)| !it.is_builtin)
        {
            operator.function = StepFunction::new(step, functions, &context.exchange.control.cancel)?;
            operator.merge = StepFunction::merge(step, functions, &context.exchange.control.cancel)?;
            operator.effects.iter_mut().try_for_each(|effects| give_tables(step, functions, effects))?;
        }
        Ok(())
    }

    pub fn flush_sinks(&mut self, context: &RuntimeContext) -> Result {
        let mut sinks = context.sinks.iter().zip(&mut self.sink_buffers);
        Ok(sinks.try_for_each(|(sink, buffer)| sink.flush(buffer))?)
    }

    /// What it has counted since the last time.
    pub fn take_metrics(&mut self, plan: &Plan) -> IntervalMetrics {
        let mut metrics = self.metrics.take(plan);
        metrics.count(
            self.steps.iter_mut().flat_map(|operator| &mut operator.effects).flat_map(Effects::take_counters),
        );
        metrics
    }

    /// Gives a map any number of events, a batch at a time.
    pub fn map(
        &mut self,
        context: &RuntimeContext,
        step: usize,
        mut events: &[Event],
        mut tags: &[EventTag],
    ) -> Result {
        while !events.is_empty() {
            let batch = self.batch_sizes[step].leading(events, context.limits.batch);
            let causes = &tags[..batch.len()];
            let effects = self.invoke(context, step, None, batch, causes)?;
            effects
                .failures()
                .iter()
                .try_for_each(|failure| self.report_failure(context, step, failure, batch, causes))?;
            self.finish(context, step, effects, (batch, causes), 0)?;
            (events, tags) = (&events[batch.len()..], &tags[batch.len()..]);
        }
        Ok(())
    }

    /// Calls a step's function on a batch. An updater needs its slates, and partial ones go to its merge function. The effects must go to
    /// [`finish`](Self::finish).
    pub fn invoke(
        &mut self,
        context: &RuntimeContext,
        step: usize,
        mut state: Option<CalledSlates>,
        events: &[Event],
        tags: &[EventTag],
    ) -> Result<Effects> {
        if context.exchange.control.has_ended() {
            return Err(EpochError::OVER);
        }
        let (name, operator) = (&context.plan.spec.steps[step].name, &mut self.steps[step]);
        let reentered = || EpochError::transient(format!("step {name:?} was re-entered"));
        let mut effects = operator.effects.take().ok_or_else(reentered)?;
        effects.clear();
        if events.is_empty() {
            return Ok(effects);
        }
        effects.set_watermark(context.watermark_of(step));
        context.trace.enter(self.thread, step, effects.running(), tags.iter().map(|tag| tag.position));
        let mut call = || {
            let update = match (&mut operator.function, &mut operator.merge) {
                (_, Some(merge)) if events[0].stream() == PARTIAL_STREAM.1 => merge,
                (StepFunction::Update(update), _) => update,
                (StepFunction::Map(map), _) => return Ok(map.map(events, &mut effects)),
            };
            match &mut state {
                Some(CalledSlates::Stored(batch, group)) => batch
                    .with_entries(group, |slates, slots, stored| {
                        update.update(events, slots, slates, stored, &mut effects)
                    }),
                Some(CalledSlates::Partial(slates, slots, stored)) => {
                    Ok(update.update(events, slots, slates, *stored, &mut effects))
                }
                None => unreachable!("only maps are called without slates"),
            }
        };
        let recorder = context.recorder.as_ref().filter(|recorder| !operator.is_builtin && recorder.is_on());
        // A batch then has one event, or that event once for each of its windows.
        let called = match recorder {
            Some(recorder) if self.batch_sizes[step].events() == 1 => recorder.call(step, &events[0], call),
            _ => Some(call()),
        };
        context.trace.leave(self.thread);
        match called {
            Some(called) => called?.map_err(|interruption| EpochError::interrupted(name, interruption))?,
            None => _ = effects.fail_with(0, &Error::public(POISON)),
        }
        Ok(effects)
    }

    #[cold]
    pub fn report_failure(
        &mut self,
        context: &RuntimeContext,
        step: usize,
        Failure { cause, message, summary }: &Failure,
        events: &[Event],
        tags: &[EventTag],
    ) -> Result {
        let (input, tag) = (FailedInput::Event(step, &events[*cause as usize]), tags[*cause as usize]);
        let summary = summary.as_deref().unwrap_or("its function gave an error");
        // A dead letter would stand for many events, and could not be replayed.
        if events[*cause as usize].stream() == PARTIAL_STREAM.1 {
            let (origin, name) = (context.trace.origin(tag.position), &context.plan.spec.steps[step].name);
            return Err(EpochError::job(format!(
                "{origin}: step {name:?} cannot merge two slates: {summary}"
            )));
        }
        self.set_aside(context, DeadLetter::new(context, input, tag, summary, message)?, tag)
    }

    /// Routes what the calls for `causes` have emitted. They have stored `bytes`.
    pub fn finish(
        &mut self,
        context: &RuntimeContext,
        step: usize,
        effects: Effects,
        causes: (&[Event], &[EventTag]),
        bytes: usize,
    ) -> Result {
        let bytes = bytes + self.route_emitted(context, step, &effects, causes)?;
        // Until it has observed a call, a batch has one event.
        let is_recorded = !self.steps[step].is_builtin
            && context.recorder.as_ref().is_some_and(|recorder| recorder.is_on());
        if !is_recorded && !causes.0.is_empty() {
            self.batch_sizes[step].observe(causes.0.len(), bytes, context.limits.batch);
        }
        self.steps[step].effects = Some(effects);
        Ok(())
    }

    /// Sinks and most maps take events here and now. Updaters and maps on a cycle get them in the next round.
    pub fn route(
        &mut self,
        context: &RuntimeContext,
        stream: StreamId,
        events: &[Event],
        tags: &[EventTag],
    ) -> Result {
        let graph = &context.plan.graph;
        self.metrics.streams[usize::from(stream.0)] += events.len() as u64;
        let mut observed = None;
        for &reader in &graph.stream(stream).readers {
            let waits = match reader {
                Subscriber::Map(step) => graph.steps[step].on_cycle,
                other => matches!(other, Subscriber::Updater(_)),
            };
            if let Some(observer) = self.observer.as_mut().filter(|_| waits && observed.is_none()) {
                observed = Some(observer.observe(stream, events, tags));
            }
            self.deliver(
                context,
                stream,
                reader,
                events,
                observed.as_deref().filter(|_| waits).unwrap_or(tags),
            )?;
        }
        Ok(())
    }

    /// Gives events to one of their stream's readers.
    pub fn deliver(
        &mut self,
        context: &RuntimeContext,
        stream: StreamId,
        reader: Subscriber,
        events: &[Event],
        tags: &[EventTag],
    ) -> Result {
        let step = match reader {
            Subscriber::Map(step) | Subscriber::Updater(step) => step,
            Subscriber::Sink(sink) => {
                let mut rejected =
                    context.sinks[sink].write(events, &mut self.sink_buffers[sink])?.into_iter();
                return rejected.try_for_each(|Rejection { index, cause }| {
                    self.fail(context, FailedInput::Row(sink, &events[index]), tags[index], &cause)
                });
            }
        };
        let selection =
            context.plan.selectors[step].as_ref().map(|selector| Selection::new(selector, events, tags));
        for (index, cause) in selection.iter().flat_map(|selection| &selection.failures) {
            self.fail(context, FailedInput::Event(step, &events[*index]), tags[*index].checked(), cause)?;
        }
        let selected = selection.as_ref().map(|selection| (selection.events(), &selection.tags));
        let (events, tags) = selected.as_ref().map_or((events, tags), |(events, tags)| (events, tags));
        match reader {
            Subscriber::Map(_) if !context.plan.graph.steps[step].on_cycle => {
                self.map(context, step, events, tags)
            }
            _ => match context
                .plan
                .stateful_at(step)
                .filter(|step| step.combines && context.recorder.is_none())
            {
                Some(stateful) if self.steps[step].combiner.should_try(events.len()) => {
                    self.combine(context, stateful, stream, events, tags)
                }
                _ => self.send_to_next_round(context, step, stream, events, tags),
            },
        }
    }

    /// Sends partial slates in place of the events that are many for their key.
    fn combine(
        &mut self,
        context: &RuntimeContext,
        stateful: &StatefulStep,
        stream: StreamId,
        events: &[Event],
        tags: &[EventTag],
    ) -> Result {
        let grid = stateful.window().and_then(|window| match &window.assigner {
            WindowAssigner::Grid(grid) => Some(grid),
            WindowAssigner::Sessions(_) => None,
        });
        let (step, closed) = (stateful.step, context.closed[stateful.tables.slates]);
        let has_small_slates = stateful.window().is_some_and(|window| window.has_small_slates);
        let spare = std::mem::take(&mut self.steps[step].combiner.spare);
        let mut partials = Partials::new(events, tags, grid, closed, has_small_slates, spare);
        let counters = self.fill_partials(context, step, &mut partials)?;
        let Some((counters, (slates, slate_tags))) = counters.zip(partials.events()) else {
            self.steps[step].combiner.observe(0, events.len());
            return self.send_to_next_round(context, step, stream, events, tags);
        };
        self.steps[step].combiner.observe(partials.combined.len(), events.len());
        self.metrics.count(counters);
        for (slate, (_, count)) in slates.iter().zip(&partials.members) {
            self.metrics.note_partial(step, slate.key(), *count, events.len());
        }
        self.send_to_next_round(context, step, PARTIAL_STREAM.0, &slates, &slate_tags)?;
        self.steps[step].combiner.spare = partials.slates;
        self.send_to_next_round(context, step, stream, &partials.rest, &partials.rest_tags)
    }

    /// Gives what the calls have counted, unless one has failed or has looked for its key's entries.
    fn fill_partials(
        &mut self,
        context: &RuntimeContext,
        step: usize,
        Partials { slates, combined, combined_tags, slots, .. }: &mut Partials,
    ) -> Result<Option<Vec<(String, i64)>>> {
        self.metrics.count(self.steps[step].effects.iter_mut().flat_map(Effects::take_counters).collect());
        let (mut counters, mut done, mut entries) = (Vec::new(), 0, NoEntries::default());
        while done < combined.len() {
            let events = self.batch_sizes[step].leading(&combined[done..], context.limits.batch);
            let calls = done..done + events.len();
            let (called, tags) =
                (CalledSlates::Partial(slates, &slots[calls.clone()], &mut entries), &combined_tags[calls]);
            let mut effects = self.invoke(context, step, Some(called), events, tags)?;
            let has_failed = !effects.failures().is_empty();
            counters.extend(effects.take_counters());
            effects.clear();
            let bytes = slates.changed().filter_map(|slot| slates.get(slot).value).map(<[u8]>::len).sum();
            self.finish(context, step, effects, (events, tags), bytes)?;
            if has_failed || entries.was_read || bytes > context.limits.batch {
                return Ok(None);
            }
            done += events.len();
        }
        Ok(Some(counters))
    }

    /// Gives the size of what was emitted.
    fn route_emitted(
        &mut self,
        context: &RuntimeContext,
        step: usize,
        effects: &Effects,
        (causes, cause_tags): (&[Event], &[EventTag]),
    ) -> Result<usize> {
        let stateful = context.plan.stateful_at(step).filter(|_| context.plan.spec.event_time.is_some());
        let is_join = context.plan.spec.steps[step].join.is_some();
        let (mut events, mut tags, mut bytes) = (Vec::new(), Vec::new(), 0);
        for (output, &stream) in (0..).zip(&context.plan.graph.steps[step].outputs) {
            let name = &context.plan.graph.stream(stream).name;
            events.clear();
            tags.clear();
            for emitted in effects.emitted().filter(|emitted| emitted.output == output) {
                events.push(Event::new(emitted.key, emitted.value, emitted.time, name));
                bytes += size_of::<Event>() + emitted.key.len() + emitted.value.as_bytes().len();
                let (cause, mut tag) = (&causes[emitted.cause as usize], cause_tags[emitted.cause as usize]);
                if emitted.time < cause.time() && is_join {
                    // It is a timer's work, whichever call has done it.
                    tag = EventTag::new(LinePosition::TIMER);
                } else if emitted.time < cause.time() && stateful.is_some() {
                    // Live, the windows before its cause would have closed.
                    tag.lateness.closed = tag.lateness.closed.max(cause.time());
                }
                tags.push(tag);
            }
            self.route(context, stream, &events, &tags)?;
        }
        Ok(bytes)
    }

    fn send_to_next_round(
        &mut self,
        context: &RuntimeContext,
        step: usize,
        stream: StreamId,
        events: &[Event],
        tags: &[EventTag],
    ) -> Result {
        let (hop, max_hops) =
            (u16::from(context.plan.graph.steps[step].on_cycle), context.plan.spec.max_hops);
        for (event, tag) in events.iter().zip(tags) {
            let tag = EventTag { hops: tag.hops + hop, ..*tag };
            let cause = if hop > 0 && tag.hops > max_hops {
                format!("it has gone round a cycle for more than maxHops ({max_hops}) steps")
            } else if event.key().len() > MAX_KEY_BYTES {
                format!("its key is longer than the limit of {MAX_KEY_BYTES} bytes")
            } else if event.value().as_bytes().len() > MAX_VALUE_BYTES {
                format!("its value is over the limit of {} MiB", MAX_VALUE_BYTES >> 20)
            } else {
                self.outbox.push(context, step, tag, stream, event)?;
                continue;
            };
            self.fail(context, FailedInput::Event(step, event), tag.checked(), &cause)?;
        }
        Ok(())
    }

    /// Fails an event for a `cause` in the engine's own words, which quote nothing of it.
    #[cold]
    pub fn fail(
        &mut self,
        context: &RuntimeContext,
        input: FailedInput,
        tag: EventTag,
        cause: &str,
    ) -> Result {
        self.set_aside(context, DeadLetter::new(context, input, tag, cause, cause)?, tag)
    }

    #[cold]
    fn set_aside(&mut self, context: &RuntimeContext, letter: DeadLetter, tag: EventTag) -> Result {
        let DeadLetter { stream, key, json, time } = letter;
        let (plan, value) = (&context.plan, Json::trusted(&json));
        self.metrics.dead_letters += 1;
        self.keep_dead_letter(context, Event::new(&key, value, time, ""))?;
        // A dead letter about too many hops that is itself led into a cycle fails once more, and must end there.
        let Some(stream) = stream.filter(|_| tag.hops <= plan.spec.max_hops + 1) else { return Ok(()) };
        self.route(context, stream, &[Event::new(&key, value, time, &plan.graph.stream(stream).name)], &[tag])
    }

    pub fn keep_dead_letter(&mut self, context: &RuntimeContext, letter: Event) -> Result {
        let sink = context.plan.dead_letter_sink();
        Ok(context.sinks[sink].write(&[letter], &mut self.sink_buffers[sink]).map(drop)?)
    }
}
