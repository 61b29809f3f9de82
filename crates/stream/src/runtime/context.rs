//! What all of a member's threads work with.

use std::sync::Arc;
use std::time::Instant;

use futures::future::try_join_all;
use parking_lot::Mutex;
use slatemill_builtins::SlidingAggregation;
use slatemill_connectors::{Sink, SinkWriter, WriterContext};
use slatemill_memory::{Budget, Use};
use slatemill_protocol::Settings;
use slatemill_protocol::stream::Fingerprint;
use slatemill_state::{KeyedState, StateConfig};
use slatemill_store::Stores;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use super::inspect::inspect;
use super::limits::BufferLimits;
use super::poison::CallRecorder;
use super::reorder::ReorderBuffer;
use super::sink_output::SpoolStore;
use super::sources::SourceEnvironment;
use super::time_observer::LateBounds;
use super::trace::CallTrace;
use crate::error::Result;
use crate::exchange::{Exchange, Membership};
use crate::messages::{EpochStart, RoundId, Tick};
use crate::plan::{Plan, Rounds, StatefulStep, aggregation_of};

pub struct RuntimeContext {
    pub plan: Arc<Plan>,
    pub rounds: Rounds,
    pub exchange: Arc<Exchange>,
    pub stores: Stores,
    pub spools: SpoolStore,
    pub state: Arc<KeyedState>,
    pub memory: Budget,
    pub trace: Arc<CallTrace>,
    /// For each group, one for each stateful step; none without `eventTime`. They are locked before their group is.
    pub reorder_buffers: Vec<Mutex<Vec<ReorderBuffer>>>,
    /// For each stateful step that has panes.
    pub sliding: Vec<Option<SlidingAggregation>>,
    /// For each stateful step, a time that no member has closed windows beyond.
    pub closed: Vec<Option<i64>>,
    /// One for each of the plan's sinks.
    pub sinks: Vec<Arc<dyn SinkWriter>>,
    pub limits: BufferLimits,
    /// Present in an epoch that begins with a search for a poison event.
    pub recorder: Option<CallRecorder>,
    /// The tick that the work in hand is of, and when that work began.
    pub tick: Arc<Tick>,
    pub opened: Instant,
    /// What that tick's first round has shown of the times that maps set.
    pub late_bounds: Arc<LateBounds>,
    /// The round that the work in hand is for.
    pub round: RoundId,
}

impl RuntimeContext {
    /// Opens this member's slates as `start` has them, and its sinks.
    pub async fn open(
        plan: Arc<Plan>,
        exchange: Arc<Exchange>,
        trace: Arc<CallTrace>,
        settings: &Settings,
        stores: Stores,
        start: &EpochStart,
        poison: Option<Vec<Fingerprint>>,
    ) -> Result<Self> {
        let config = state_config(&plan, &exchange.members, settings, &stores);
        let have_keys = plan.sources.iter().any(|source| source.kind.is_pushed);
        let state = Arc::new(KeyedState::open(config, &start.layout, start.clock.running, have_keys).await?);
        exchange.state.get_or_init(|| state.clone());
        let (inspected, planned) = (state.clone(), plan.clone());
        exchange.inspector.get_or_init(|| {
            Box::new(move |step, key, query| inspect(&planned, &inspected, step, key, query))
        });
        let memory = settings.memory.clone();
        let limits = BufferLimits::new(&memory, &exchange.members, &plan);
        let writing = WriterContext {
            scratch: settings.scratch.clone(),
            buffer_bytes: limits.sink,
            queue_bytes: memory.share(Use::Sinks) / plan.spec.sinks.len().max(1),
            outages: exchange.control.outages.clone(),
        };
        let room = (memory.share(Use::HeldEvents) + lent_to_held_events(&plan, &memory)) / state.groups.len();
        let buffer = |(step, closed): (&StatefulStep, &Option<i64>)| {
            let mut buffer = ReorderBuffer::new(step.tables.held?, plan.spec.shards, room, start.number);
            buffer.closed = *closed;
            Some(buffer)
        };
        let sliding = |step: &StatefulStep| {
            step.window().filter(|window| window.has_panes)?;
            aggregation_of(&plan.spec.steps[step.step]).map(SlidingAggregation)
        };
        let reorder_buffers = state
            .groups
            .iter()
            .map(|_| Mutex::new(plan.stateful.iter().zip(&start.closed).filter_map(buffer).collect()))
            .collect();
        let (log, interval) = (settings.termination_log.as_deref(), plan.spec.checkpoint_interval());
        let sinks = open_sinks(&plan, writing, &exchange.control.closed).await?;
        sinks.iter().zip(&start.columns).for_each(|(sink, columns)| sink.set_columns(columns));
        Ok(Self {
            sinks,
            rounds: plan.rounds(),
            spools: SpoolStore::new(&stores, &plan.state, settings),
            sliding: plan.stateful.iter().map(sliding).collect(),
            closed: start.closed.clone(),
            recorder: poison.map(|poison| CallRecorder::new(poison, log, interval)),
            plan,
            exchange,
            stores,
            state,
            memory,
            trace,
            reorder_buffers,
            limits,
            tick: Arc::default(),
            opened: Instant::now(),
            late_bounds: Arc::default(),
            round: RoundId::default(),
        })
    }

    pub fn sources(&self) -> SourceEnvironment<'_> {
        SourceEnvironment {
            plan: &self.plan,
            exchange: &self.exchange,
            stores: &self.stores,
            memory: &self.memory,
        }
    }

    /// `overtakes` says that an earlier tick has not ended here.
    pub fn begin_tick(&mut self, tick: Tick, overtakes: bool) {
        let unit = |source: usize| if self.plan.sources[source].kind.has_records { "offset" } else { "line" };
        self.trace.open_tick(&tick.pieces, overtakes || self.plan.spec.event_time.is_some(), unit);
        for release in tick.release.iter().flatten() {
            self.closed[release.step] = self.closed[release.step].max(Some(release.limit));
        }
        self.tick = tick.into();
    }

    /// What a step's function gets as the watermark.
    pub fn watermark_of(&self, step: usize) -> Option<i64> {
        let own = self.plan.stateful_at(step).zip(self.tick.release.as_ref()).and_then(|(step, release)| {
            release.iter().find(|own| own.step == step.tables.slates).map(|own| own.watermark)
        });
        own.or(self.tick.watermark)
    }

    /// For each stateful step, a time that none of this member's timers and held events is before, and the bytes that the next
    /// checkpoint has to take.
    pub fn pending_work(&self) -> (Vec<Option<i64>>, u64) {
        let mut pending = vec![None; self.plan.stateful.len()];
        let mut dirty: u64 = self.sinks.iter().map(|sink| sink.pending_bytes()).sum();
        dirty += self.state.ledgers.as_ref().map_or(0, |ledgers| ledgers.lock().dirty_bytes() as u64);
        for (buffers, group) in self.reorder_buffers.iter().zip(&self.state.groups) {
            let (buffers, group) = (buffers.lock(), group.lock());
            dirty += group.dirty_bytes() as u64;
            for (table, time) in pending.iter_mut().enumerate() {
                let held = buffers.get(table).and_then(|buffer| buffer.earliest(&group));
                *time = [*time, held, group.next_timer(table)].into_iter().flatten().min();
            }
        }
        (pending, dirty)
    }
}

pub fn state_config(plan: &Plan, members: &Membership, settings: &Settings, stores: &Stores) -> StateConfig {
    let (routes, memory) = (&members.routes, &settings.memory);
    StateConfig {
        stores: stores.clone(),
        folder: plan.state.own.clone(),
        scratch: settings.scratch.clone(),
        steps: plan.tables.clone(),
        shards: plan.spec.shards,
        groups: routes.groups[routes.groups_of(members.me)]
            .iter()
            .map(|(_, shards)| shards.clone())
            .collect(),
        cache_bytes: plan
            .spec
            .slate_cache
            .map_or(memory.share(Use::SlateCache) - lent_to_held_events(plan, memory), |size| {
                size.0 as usize
            }),
        disk_bytes: settings.disk_cache,
        batch_bytes: BufferLimits::new(memory, members, plan).batch,
        memory: memory.clone(),
    }
}

/// Held events that find no room pass through the slate cache anyway, at several times the cost.
fn lent_to_held_events(plan: &Plan, memory: &Budget) -> usize {
    let lends = plan.spec.event_time.is_some() && plan.spec.slate_cache.is_none();
    if lends { memory.share(Use::SlateCache) / 3 } else { 0 }
}

/// The writers are aborted once the epoch is `closed`.
async fn open_sinks(
    plan: &Plan,
    context: WriterContext,
    closed: &CancellationToken,
) -> Result<Vec<Arc<dyn SinkWriter>>> {
    let open = |sink: &Arc<dyn Sink>| {
        let (sink, context) = (sink.clone(), context.clone());
        async move {
            Result::<Arc<dyn SinkWriter>>::Ok(spawn_blocking(move || sink.open(&context)).await??.into())
        }
    };
    let writers = try_join_all(Vec::from_iter(plan.sinks.iter().map(open))).await?;
    let (aborted, closed) = (writers.clone(), closed.clone());
    tokio::spawn(async move {
        closed.cancelled().await;
        spawn_blocking(move || aborted.iter().for_each(|writer| writer.abort()));
    });
    Ok(writers)
}
