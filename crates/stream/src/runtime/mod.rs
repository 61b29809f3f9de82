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
mod held_event;
mod inspect;
mod join;
mod lateness;
mod limits;
mod metrics;
mod outbox;
mod poison;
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
pub use self::producers::serve_producers;
pub use self::reorder::ReorderBuffer;
pub use self::sink_output::SpoolStore;
pub use self::snapshot::{IntervalOutput, LocalSnapshot, note_sizes};
pub use self::sources::source_peers;
use self::task_runner::{Task, TaskRunner};
use self::time_observer::LateBounds;
pub use self::trace::CallTrace;
pub use self::upkeep::Upkeep;
use crate::error::{EpochError, Result};
use crate::exchange::Membership;
use crate::messages::{
    Barrier, EventBatch, Frame, IntervalMetrics, RoundStats, TableVersion, Tick, TickPiece,
};
use crate::progress::Ticker;

pub struct Engine {
    pub context: RuntimeContext,
    assets: Arc<Assets>,
    functions: Functions,
    runners: Vec<TaskRunner>,
    /// The tick's work on timers and held events, where that comes after the first round, so that a slow call holds up no
    /// other member.
    timer_tasks: Vec<Task>,
    /// The time spent on rounds since the last barrier.
    busy: Duration,
}

impl Engine {
    pub fn new(context: RuntimeContext, assets: Arc<Assets>, functions: Functions) -> Result<Self> {
        context.sources().serve();
        let Membership { threads, me, .. } = &context.exchange.members;
        let runners = (0..threads[*me] as usize).map(|thread| TaskRunner::new(thread, &context, &functions));
        Ok(Self {
            runners: runners.collect::<Result<_>>()?,
            timer_tasks: Vec::new(),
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

    /// Does this member's part of a tick's first round.
    pub fn map(&mut self, mut tick: Tick, ticker: &Ticker) -> Result {
        if tick.release.is_none() && self.context.tick.release.is_some() {
            self.close_loads();
        }
        let RuntimeContext { plan, exchange, state, .. } = &self.context;
        let replay =
            Some(std::mem::take(&mut tick.replayed)).filter(|lines| !lines.is_empty()).map(Task::Replay);
        let mut sources = Vec::from_iter(tick.pieces.iter().map(|piece| piece.source));
        sources.retain(|source| plan.spec.sources[*source].watermark);
        let unparks =
            state.groups.iter().enumerate().filter(|_| !sources.is_empty()).filter_map(|(index, group)| {
                let group = group.lock();
                let parked =
                    plan.stateful.iter().filter(|step| group.next_timer(step.tables.parked).is_some());
                let fed = parked.filter(|step| step.sources.iter().any(|source| sources.contains(source)));
                Some(Vec::from_iter(fed.map(|step| step.tables.slates)))
                    .filter(|steps| !steps.is_empty())
                    .map(|steps| Task::Unpark(index, steps))
            });
        let timers = (0..state.groups.len()).filter(|_| tick.timers).map(Task::Timers);
        let releases = (0..state.groups.len()).filter(|_| tick.release.is_some()).map(Task::Release);
        let mut tasks = Vec::from_iter(unparks.chain(timers).chain(releases));
        if ticker.has_single_round {
            self.timer_tasks = std::mem::take(&mut tasks);
        }
        for piece in tick.pieces.iter_mut().filter(|piece| piece.member == exchange.members.me) {
            let held = piece.block.map(|block| exchange.sources.block(block.id).ok_or(EpochError::OVER));
            let sent = (std::mem::take(&mut piece.text), None);
            let (text, index) = held.transpose()?.map_or(sent, |(held, index)| (held.lines, index));
            tasks.push(Task::Piece(TickPiece { text, ..piece.clone() }, index));
        }
        tasks.extend(replay);
        self.context.begin_tick(tick);
        if ticker.is_sender() { self.run_round(ticker, tasks) } else { Ok(()) }
    }

    /// Does a later round.
    pub fn apply(&mut self, batches: Vec<EventBatch>, ticker: &Ticker) -> Result {
        if let Some(spec) = &self.context.plan.spec.event_time {
            self.context.late_bounds = LateBounds::new(spec, &self.context.tick, ticker.mapped());
        }
        let timer_tasks = std::mem::take(&mut self.timer_tasks);
        self.run_tasks(timer_tasks)?;
        let mut ahead = self.context.exchange.overflow.take(ticker.round() - 1);
        let mut groups = BTreeMap::from_iter(ahead.keys().map(|group| (*group, Vec::new())));
        for batch in batches {
            groups.entry(batch.group).or_default().push(batch);
        }
        let mut groups = Vec::from_iter(groups);
        // The largest go first, so that no thread starts on one while the others are finishing.
        groups.sort_by_cached_key(|(_, batches)| {
            !batches.iter().map(|batch| batch.events.len()).sum::<usize>()
        });
        let task = |(group, batches)| Task::ShardGroup(group, batches, ahead.remove(&group));
        self.run_round(ticker, groups.into_iter().map(task).collect())
    }

    /// Does the tasks on as many threads as they can use.
    fn run_tasks(&mut self, tasks: Vec<Task>) -> Result {
        let (context, busy, began) = (&self.context, tasks.len().min(self.runners.len()), Instant::now());
        let tasks = Mutex::new(tasks.into_iter());
        self.runners[..busy].par_iter_mut().with_max_len(1).try_for_each(|runner| {
            let done =
                std::iter::from_fn(|| tasks.lock().next()).try_for_each(|task| runner.run(context, task));
            // The others may be in long calls, which this cancels.
            done.inspect_err(|error| context.exchange.control.end(error.0.clone()))
        })?;
        self.busy += began.elapsed();
        Ok(())
    }

    /// Does the tasks, and sends the round that results.
    fn run_round(&mut self, ticker: &Ticker, tasks: Vec<Task>) -> Result {
        self.context.round = ticker.round();
        let busy = tasks.len().min(self.runners.len());
        self.run_tasks(tasks)?;
        let (context, began) = (&self.context, Instant::now());
        let (mut batches, mut sent) = (vec![Vec::new(); context.exchange.members.all().len()], 0);
        let mut mapped = Vec::new();
        for runner in &mut self.runners[..busy] {
            mapped.append(&mut runner.mapped);
            sent += runner.chain.outbox.end_round(&context.exchange.members.routes, &mut batches);
        }
        let (pending, dirty) = context.pending_work();
        let sinks = context.sinks.iter().enumerate();
        let columns = sinks.filter_map(|(index, sink)| Some((index, sink.take_new_columns()?))).collect();
        for (member, message) in ticker.send(batches, RoundStats { sent, dirty, pending, mapped, columns }) {
            context.exchange.send(member, Frame::Message(message));
        }
        self.busy += began.elapsed();
        Ok(())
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
