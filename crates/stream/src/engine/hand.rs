//! One thread's functions and buffers, and the tasks that it does with them.

use std::time::Instant;

use slatemill_crds::stream::OnError;
use slatemill_functions::Functions;
use slatemill_protocol::Counters;
use slatemill_protocol::stream::{DEAD_LETTERS, EVENTS};
use slatemill_sdk::stream::engine::{self, BatchMap, BatchUpdate, Effects, Halt, OnFailure, Slates};
use slatemill_sdk::stream::{Event, Json};
use slatemill_slates::{Lane, hash};

use super::Bench;
use super::letters::Culprit;
use super::record::{Outbox, Record, Tag};
use crate::fault::{Fault, Result};
use crate::plan::Plan;
use crate::team::Team;
use crate::tick::{Parcel, Piece, Position};

/// Enough to spread the cost of a call into another process, and few enough to stay in a core's cache.
pub const BATCH_EVENTS: usize = 1024;
/// How many of one lane's timers go off for one step in a tick. The rest open another at once.
const TIMERS_PER_TICK: usize = 1024;

pub enum Task {
    /// Parse and map these lines.
    Piece(Piece),
    /// Fire this lane's timers.
    Timers(usize),
    /// Apply these events to this lane.
    Lane(usize, Vec<Parcel>),
}

pub struct Hand {
    index: usize,
    /// A step is out of its place while its output is routed. That never leads back to it, since events for a step
    /// on a cycle wait for the next round.
    steps: Vec<Option<Runner>>,
    slates: Slates,
    slots: Vec<u32>,
    pub outbox: Outbox,
    /// Lines for each sink, until the task ends.
    pub sink_lines: Vec<Vec<u8>>,
    pub dead_letters: i64,
    events: i64,
}

struct Runner {
    function: Function,
    effects: Effects,
}

enum Function {
    Map(Box<dyn BatchMap>),
    Update(Box<dyn BatchUpdate>),
}

impl Hand {
    pub fn new(index: usize, plan: &Plan, team: &Team, functions: &Functions) -> Result<Self> {
        let on_failure = if plan.spec.on_error == OnError::Stop { OnFailure::Stop } else { OnFailure::Skip };
        let mut steps = Vec::new();
        for (step, streams) in plan.spec.steps.iter().zip(&plan.graph.steps) {
            let functions = functions.of_step(&step.name);
            let function = match (&step.update, &step.map) {
                (Some(update), _) => functions.stream_update(update, &team.cancel).map(Function::Update),
                (None, map) => {
                    functions.stream_map(&map.clone().unwrap_or_default(), &team.cancel).map(Function::Map)
                }
            };
            let function =
                function.map_err(|error| Fault::halt(&step.name, Halt::Broken(error.to_string())))?;
            let read = streams.outputs.iter().map(|id| !plan.graph.stream(*id).readers.is_empty()).collect();
            let effects = Effects::new(engine::Step { outputs: step.outputs.clone(), read, on_failure });
            steps.push(Some(Runner { function, effects }));
        }
        Ok(Self {
            index,
            outbox: Outbox::new(steps.len(), team.routes.lanes.len()),
            steps,
            slates: Slates::new(),
            slots: Vec::new(),
            sink_lines: vec![Vec::new(); plan.sinks.len()],
            dead_letters: 0,
            events: 0,
        })
    }

    pub fn perform(&mut self, bench: &Bench, task: Task) -> Result {
        match task {
            Task::Piece(piece) => self.parse(bench, &piece)?,
            Task::Timers(lane) => {
                bench.plan.updaters().try_for_each(|(step, _)| self.fire(bench, step, lane))?
            }
            Task::Lane(lane, mut parcels) => {
                parcels.sort_by_key(|parcel| parcel.step);
                parcels
                    .chunk_by(|a, b| a.step == b.step)
                    .try_for_each(|parcels| self.apply(bench, lane, parcels))?;
            }
        }
        // A lane is one task, so a key's lines reach the spool in order.
        (self.sink_lines.iter_mut().enumerate())
            .try_for_each(|(sink, lines)| bench.spools.append(sink, lines))
    }

    pub fn take_counters(&mut self, totals: &mut Counters) {
        let own = [(EVENTS, &mut self.events), (DEAD_LETTERS, &mut self.dead_letters)];
        let own = own.map(|(name, count)| (name.to_owned(), std::mem::take(count)));
        let functions = self.steps.iter_mut().flatten().flat_map(|runner| runner.effects.take_counters());
        for (name, count) in own.into_iter().chain(functions) {
            let total = totals.entry(name).or_default();
            *total = total.saturating_add(count);
        }
    }

    fn parse(&mut self, bench: &Bench, piece: &Piece) -> Result {
        let (plan, arrival) = (&bench.plan, bench.tick.clock.wall);
        let (mut quoted, mut parsed, mut tags, mut failed) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        plan.parsers[piece.source].parse(&piece.text, &mut quoted, |line, result| {
            let tag = Tag { position: Position(piece.position.0 + line), hops: 0 };
            match result {
                Ok(event) => {
                    parsed.push(event);
                    tags.push(tag);
                }
                Err(failure) => failed.push((tag, failure)),
            }
        });
        self.events += (parsed.len() + failed.len()) as i64;
        for (tag, (line, cause)) in failed {
            self.fail(bench, Culprit::Line(piece.source, line), tag, &cause)?;
        }
        let stream = plan.graph.sources[piece.source].outputs[0];
        let name = &plan.graph.stream(stream).name;
        let events = parsed
            .iter()
            .map(|event| Event::new(&event.key, event.value, event.time.unwrap_or(arrival), name));
        self.route(bench, stream, &Vec::from_iter(events), &tags)
    }

    /// Gives one step all of its events in a lane, in the order of their causes.
    fn apply(&mut self, bench: &Bench, lane: usize, parcels: &[Parcel]) -> Result {
        let malformed =
            || Fault::passing("a peer sent malformed events; do all workers run the same version?");
        let mut order = Vec::new();
        for parcel in parcels {
            let mut rest = &parcel.events[..];
            while !rest.is_empty() {
                let start = rest;
                order.push((Record::read(&mut rest).ok_or_else(malformed)?.tag.position, start));
            }
        }
        order.sort_by_key(|(position, _)| *position);

        let (step, mut events, mut tags) = (parcels[0].step, Vec::new(), Vec::new());
        for batch in order.chunks_mut(BATCH_EVENTS) {
            events.clear();
            tags.clear();
            for (_, bytes) in batch {
                let Record { tag, stream, time, key, value } = Record::read(bytes).ok_or_else(malformed)?;
                let key = str::from_utf8(key).map_err(|_| malformed())?;
                events.push(Event::new(
                    key,
                    Json::trusted(value),
                    time,
                    &bench.plan.graph.stream(stream).name,
                ));
                tags.push(tag);
            }
            if bench.plan.spec.steps[step].update.is_some() {
                self.update(bench, step, lane, &events, &tags)?;
            } else {
                self.call(bench, step, None, &events, &tags)?;
            }
        }
        Ok(())
    }

    fn update(&mut self, bench: &Bench, step: usize, lane: usize, events: &[Event], tags: &[Tag]) -> Result {
        let keys: Vec<_> =
            events.iter().map(|event| event.key().as_bytes()).map(|key| (hash(key), key)).collect();
        let mut lane = bench.shelf.lanes[lane].lock();
        let slots = lane.load(bench.plan.table(step), &keys, bench.tick.clock.running, &mut self.slots)?;
        self.slates.clear();
        for slot in 0..slots {
            // The timer of a slate that has expired goes with it.
            let value = lane.value(slot);
            self.slates.push(value, value.and_then(|_| lane.timer(slot)));
        }
        self.call(bench, step, Some(&mut lane), events, tags)
    }

    fn fire(&mut self, bench: &Bench, step: usize, lane: usize) -> Result {
        let (mut lane, clock) = (bench.shelf.lanes[lane].lock(), bench.tick.clock);
        let slots = lane.due(bench.plan.table(step), clock.wall, clock.running, TIMERS_PER_TICK)?;
        let mut due = Vec::new();
        self.slates.clear();
        self.slots.clear();
        for slot in 0..slots {
            self.slates.push(lane.value(slot), None);
            if let (Some(_), Some(time)) = (lane.value(slot), lane.timer(slot)) {
                due.push((String::from_utf8_lossy(lane.key(slot)).into_owned(), time));
                self.slots.push(slot);
            }
            lane.put(slot, self.slates.get(slot).0, None);
        }
        let name = &bench.plan.spec.steps[step].name;
        let events: Vec<_> = due.iter().map(|(key, time)| Event::timer(key, *time, name)).collect();
        self.call(
            bench,
            step,
            Some(&mut lane),
            &events,
            &vec![Tag { position: Position::TIMER, hops: 0 }; due.len()],
        )
    }

    /// Calls a step's function on a batch, and routes what it emits. An updater needs the lane that `slates` are from.
    pub fn call(
        &mut self,
        bench: &Bench,
        step: usize,
        lane: Option<&mut Lane>,
        events: &[Event],
        tags: &[Tag],
    ) -> Result {
        if events.is_empty() {
            return Ok(());
        }
        if bench.team.has_ended() {
            return Err(Fault::OVER);
        }
        let name = &bench.plan.spec.steps[step].name;
        let mut runner =
            self.steps[step].take().ok_or_else(|| Fault::passing(format!("step {name:?} was re-entered")))?;
        runner.effects.clear();
        *bench.team.calling[self.index].lock() = Some((step, Instant::now()));
        let called = match &mut runner.function {
            Function::Map(map) => map.map(events, &mut runner.effects),
            Function::Update(update) => {
                update.update(events, &self.slots, &mut self.slates, &mut runner.effects)
            }
        };
        *bench.team.calling[self.index].lock() = None;
        called.map_err(|halt| Fault::halt(name, halt))?;

        for failure in runner.effects.failures() {
            let cause = failure.cause as usize;
            self.fail(bench, Culprit::Event(step, &events[cause]), tags[cause], &failure.message)?;
        }
        if let Some(lane) = lane {
            for (slot, value, timer) in self.slates.changed() {
                lane.put(slot, value, timer);
            }
        }
        self.route_emitted(bench, step, &runner.effects, tags)?;
        self.steps[step] = Some(runner);
        Ok(())
    }
}
