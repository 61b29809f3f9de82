//! Carries out ticks on one member's threads.

mod assets;
mod chain;
mod code;
mod combiner;
mod context;
mod dead_letters;
mod erasure;
mod event_queue;
mod function;
mod group_work;
mod held_event;
mod inspect;
mod join;
mod keyed_posts;
mod lateness;
mod limits;
mod metrics;
mod outbox;
mod poison;
mod posts;
mod producers;
mod reorder;
mod replay;
mod selection;
mod sink_output;
mod slate_batch;
mod snapshot;
mod sources;
mod tables;
mod task_runner;
mod time_observer;
mod trace;
mod updater;
mod upkeep;
mod window_key;
mod window_trigger;
mod window_updater;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rayon::prelude::*;
use slatemill_functions::Functions;

pub use self::assets::Assets;
pub use self::context::{RuntimeContext, state_config};
pub use self::erasure::{holds_key, stored_steps};
pub use self::function::StepFunction;
use self::group_work::GroupWork;
pub use self::keyed_posts::serve_keyed_posts;
pub use self::posts::{may_join, send_post};
pub use self::producers::serve_producers;
pub use self::reorder::ReorderBuffer;
pub use self::sink_output::SpoolStore;
pub use self::snapshot::{IntervalOutput, LocalSnapshot, note_sizes};
use self::task_runner::{Task, TaskRunner};
use self::time_observer::LateBounds;
pub use self::trace::CallTrace;
pub use self::upkeep::Upkeep;
use crate::error::{EpochError, Result};
use crate::exchange::Membership;
use crate::messages::{
    Barrier, EventBatch, Frame, IntervalMetrics, Message, Round, RoundId, RoundStats, TableVersion, Tick,
    TickPiece,
};
use crate::plan::Rounds;
use crate::progress::{Arrival, Steps};

pub struct Engine {
    pub context: RuntimeContext,
    assets: Arc<Assets>,
    functions: Functions,
    runners: Vec<TaskRunner>,
    /// By their numbers. There are several only where a tick runs ahead of a straggler.
    open_ticks: BTreeMap<u64, TickInHand>,
    /// What the work since the last report has added to the next, if there was any.
    stats: Option<RoundStats>,
    /// The time spent on rounds since the last barrier.
    busy: Duration,
}

#[derive(Default)]
struct TickInHand {
    tick: Arc<Tick>,
    late_bounds: Arc<LateBounds>,
    /// Between the [halves](Steps) of its first round: the events for the second, and what the first has emitted.
    waiting: Vec<EventBatch>,
    unsent: Vec<Round>,
}

impl Engine {
    pub fn new(context: RuntimeContext, assets: Arc<Assets>, functions: Functions) -> Result<Self> {
        context.sources().serve();
        let Membership { threads, me, .. } = &context.exchange.members;
        let runners = (0..threads[*me] as usize).map(|thread| TaskRunner::new(thread, &context, &functions));
        Ok(Self {
            runners: runners.collect::<Result<_>>()?,
            open_ticks: BTreeMap::new(),
            stats: None,
            busy: Duration::ZERO,
            context,
            assets,
            functions,
        })
    }

    /// Builds the user's functions anew, since one may have kept a table. Called only between ticks.
    pub fn replace_tables(&mut self, versions: &[TableVersion]) -> Result {
        let functions = self.functions.with_tables(self.assets.tables.load(&self.context.plan, versions)?);
        self.runners.iter_mut().try_for_each(|runner| runner.chain.rebuild(&self.context, &functions))?;
        self.functions = functions;
        Ok(())
    }

    /// Maps this member's share of a tick, into its first `round`.
    pub fn map(&mut self, round: RoundId, mut tick: Tick) -> Result {
        if tick.release.is_none() && self.context.tick.release.is_some() {
            self.close_loads();
        }
        let (exchange, mut tasks) = (&self.context.exchange, Vec::new());
        let is_sender = tick.is_sender(exchange.members.me);
        for piece in tick.pieces.iter_mut().filter(|piece| piece.member == exchange.members.me) {
            let held = piece.block.map(|block| exchange.sources.block(block.id).ok_or(EpochError::OVER));
            let sent = (std::mem::take(&mut piece.text), None);
            let (text, index) = held.transpose()?.map_or(sent, |(held, index)| (held.lines, index));
            tasks.push(Task::Piece(TickPiece { text, ..piece.clone() }, index));
        }
        tasks.extend(
            Some(std::mem::take(&mut tick.replayed)).filter(|lines| !lines.is_empty()).map(Task::Replay),
        );
        self.context.begin_tick(tick, !self.open_ticks.is_empty());
        self.open_ticks
            .insert(round.tick, TickInHand { tick: self.context.tick.clone(), ..TickInHand::default() });
        if is_sender { self.run(round, tasks).map(|parts| self.send(parts)) } else { Ok(()) }
    }

    /// Applies a round. Timers and held events go with it, and not with the maps, so that a slow call holds up no other member.
    pub fn apply(&mut self, Arrival { id, steps, mut batches, mapped }: Arrival) -> Result {
        let mut own = self.open_ticks.remove(&id.tick).ok_or(EpochError::OVER)?;
        let context = &mut self.context;
        if let Some(spec) = context.plan.spec.event_time.filter(|_| id.depth == 0 && steps != Steps::Waiting)
        {
            own.late_bounds = LateBounds::new(&spec, &own.tick, &mapped).into();
        }
        (context.tick, context.late_bounds) = (own.tick.clone(), own.late_bounds.clone());
        self.stats.get_or_insert_default().mapped = mapped;
        batches.append(&mut own.waiting);
        own.waiting.extend(batches.extract_if(.., |batch| !steps.includes(&context.rounds, batch.step)));
        let tasks = GroupWork::all(context, id, steps, batches);
        let mut parts = self.run(id.next(), tasks.into_iter().map(Task::Group).collect())?;
        for (part, earlier) in parts.iter_mut().zip(own.unsent.drain(..)) {
            part.batches.extend(earlier.batches);
            part.sent += earlier.sent;
        }
        match self.context.rounds {
            Rounds::Several(_) if steps == Steps::Leading => own.unsent = parts,
            Rounds::Several(_) => self.send(parts),
            _ if parts.iter().all(|part| part.sent == 0) => {}
            _ => return Err(EpochError::transient("a tick's only round has emitted events for another")),
        }
        self.open_ticks.insert(id.tick, own);
        Ok(())
    }

    pub fn take_stats(&mut self) -> Option<RoundStats> {
        let (stats, (pending, dirty)) = (self.stats.take()?, self.context.pending_work());
        let sinks = self.context.sinks.iter().enumerate();
        let columns = sinks.filter_map(|(index, sink)| Some((index, sink.take_new_columns()?))).collect();
        Some(RoundStats { dirty, pending, columns, ..stats })
    }

    pub fn end_tick(&mut self) {
        self.open_ticks.pop_first();
    }

    /// Does the tasks on as many threads as they can use. Gives what they emit, as each member's part of the round `id`.
    fn run(&mut self, id: RoundId, tasks: Vec<Task>) -> Result<Vec<Round>> {
        (self.context.round, self.context.opened) = (id, Instant::now());
        let (context, busy) = (&self.context, tasks.len().min(self.runners.len()));
        let tasks = Mutex::new(tasks.into_iter());
        self.runners[..busy].par_iter_mut().with_max_len(1).try_for_each(|runner| {
            let done =
                std::iter::from_fn(|| tasks.lock().next()).try_for_each(|task| runner.run(context, task));
            // The others may be in long calls, which this cancels.
            done.inspect_err(|error| context.exchange.control.end(error.0.clone()))
        })?;
        let (mut batches, mut sent) = (vec![Vec::new(); context.exchange.members.all().len()], 0);
        let mut mapped = Vec::new();
        for runner in &mut self.runners[..busy] {
            mapped.append(&mut runner.mapped);
            sent += runner.chain.outbox.end_round(&context.exchange.members.routes, &mut batches);
        }
        sent += batches.iter().flatten().map(|batch| batch.events.len() as u64).sum::<u64>();
        let stats = self.stats.get_or_insert_default();
        (stats.sent, self.busy) = (stats.sent.max(sent), self.busy + context.opened.elapsed());
        Ok(batches.into_iter().map(|batches| Round { id, batches, sent, mapped: mapped.clone() }).collect())
    }

    fn send(&self, parts: Vec<Round>) {
        for (member, part) in parts.into_iter().enumerate() {
            self.context.exchange.send(member, Frame::Message(Message::Round(part)));
        }
    }

    fn close_loads(&mut self) {
        self.runners.iter_mut().for_each(|runner| runner.chain.metrics.close_load(&self.context.plan));
    }

    /// Sets aside all that has changed up to `barrier`.
    pub fn snapshot_at(&mut self, barrier: Barrier) -> Result<LocalSnapshot> {
        if !barrier.is_releasing {
            self.close_loads();
        }
        if barrier.is_last {
            self.context.state.slates.stop_compacting();
        }
        barrier.rolls.iter().for_each(|roll| self.context.sinks[roll.sink].set_columns(&roll.columns));
        self.snapshot(barrier)
    }

    /// Sets aside all that has changed so far, even by a task that was cut short.
    pub fn snapshot(&mut self, barrier: Barrier) -> Result<LocalSnapshot> {
        let mut metrics =
            IntervalMetrics { busy: std::mem::take(&mut self.busy), ..IntervalMetrics::default() };
        for TaskRunner { chain, .. } in &mut self.runners {
            chain.flush_sinks(&self.context)?;
            metrics.merge(chain.take_metrics(&self.context.plan));
        }
        LocalSnapshot::take(&self.context, metrics, barrier)
    }
}
