//! One member's share of a checkpoint, from the barrier to the store.

use std::collections::BTreeMap;
use std::sync::Arc;

use rayon::prelude::*;
use slatemill_connectors::{PendingDelivery, PendingOutput, SpoolTarget};
use slatemill_crds::add_counters;
use slatemill_memory::Use;
use slatemill_protocol::stream::CheckpointId;
use slatemill_runs::Sorter;
use slatemill_state::{
    FrozenChanges, LocalPart, ShardGroup, SlateStore, SpoolRun, hash, shard_of, stage_sink_files,
};
use tokio::task::spawn_blocking;

use super::context::RuntimeContext;
use super::keyed_posts::write_admitted_keys;
use super::reorder::ReorderBuffer;
use super::sink_output::{SinkFile, SpoolStore};
use super::upkeep::Upkeep;
use crate::error::Result;
use crate::messages::{Barrier, CheckpointAck, Erasure, IntervalMetrics, Roll, StateChange};
use crate::plan::{Plan, StatefulStep, millis};

/// A job that completes merges all its runs if at least one part in this many is known to be gone.
const FINAL_WASTE: u64 = 8;

type Spooled = Vec<(usize, SpoolRun)>;

/// All that has changed since the barrier before.
pub struct LocalSnapshot {
    plan: Arc<Plan>,
    barrier: Barrier,
    spools: SpoolStore,
    slates: SlateStore,
    frozen: Vec<FrozenChanges>,
    /// By sink.
    spooled: BTreeMap<usize, Sorter>,
    deliveries: Vec<PendingDelivery>,
    pub output: IntervalOutput,
}

/// The part of a snapshot that no later one repeats.
#[derive(Clone, Default)]
pub struct IntervalOutput {
    /// By sink, the parts of its file.
    files: BTreeMap<usize, Vec<LocalPart>>,
    metrics: IntervalMetrics,
}

impl IntervalOutput {
    pub fn append(&mut self, later: Self) {
        later.files.into_iter().for_each(|(sink, files)| self.files.entry(sink).or_default().extend(files));
        self.metrics.merge(later.metrics);
    }
}

impl LocalSnapshot {
    /// No task may be running. `metrics` are those of the threads.
    pub fn take(context: &RuntimeContext, mut metrics: IntervalMetrics, barrier: Barrier) -> Result<Self> {
        let RuntimeContext { plan, state, reorder_buffers, .. } = context;
        let now = context.tick.clock.running.max(barrier.clock.running);
        let frozen = state.groups.par_iter().zip(reorder_buffers).map(|(group, buffers)| {
            let (mut buffers, mut group) = (buffers.lock(), group.lock());
            let changes = settle(plan, &mut group, &mut buffers, &barrier.erasures, now)?;
            Ok((group.freeze(), changes))
        });
        let (mut frozen, changes): (Vec<_>, Vec<_>) = frozen.collect::<Result<_>>()?;
        if let Some(mut ledgers) = state.ledgers.as_ref().map(|ledgers| ledgers.lock()) {
            // What is left of a failed epoch has no number, and a salvage adds its keys.
            if barrier.number > 0 {
                write_admitted_keys(&context.exchange, &mut ledgers, now)?;
            }
            frozen.push(ledgers.freeze());
        }
        for (step, change) in changes.into_iter().flat_map(|changes| plan.stateful.iter().zip(changes)) {
            metrics.state_of(&step.name).merge(change);
        }
        let mut output = IntervalOutput { files: BTreeMap::new(), metrics };
        let (mut spooled, mut deliveries) = (BTreeMap::new(), Vec::new());
        for (index, sink) in context.sinks.iter().enumerate() {
            let PendingOutput { file, spool, delivery } = sink.prepare_commit();
            output.files.extend(file.map(|file| (index, vec![LocalPart::Open(file.into())])));
            spooled.extend(spool.map(|blocks| (index, blocks)));
            deliveries.extend(delivery);
        }
        let (plan, spools, slates) = (plan.clone(), context.spools.clone(), state.slates.clone());
        Ok(Self { plan, barrier, spools, slates, frozen, spooled, deliveries, output })
    }

    /// Gives up what sinks have queued or spooled, which is lost with a failed epoch.
    pub fn drop_queued(&mut self) {
        (self.spooled, self.deliveries) = Default::default();
    }

    /// Ends once the store and the sinks have all of it. `running` is the job's running time at the checkpoint.
    pub async fn store(self, id: CheckpointId, member: usize, running: i64) -> Result<CheckpointAck> {
        let Self { plan, barrier, spools, slates, frozen, spooled, deliveries, mut output } = self;
        let (name, mut files) = (plan.state.stem(id, member), Vec::new());
        for (number, (sink, folder)) in plan.folders().enumerate() {
            if let Some(parts) = output.files.remove(&sink) {
                files.push((folder.join(&plan.state.sink_file(id.number, member, number))?, parts));
            }
        }
        let (rolling, rolls) = ((plan.clone(), spools.clone()), barrier.rolls);
        let staging = async {
            let (rolled, spooled) =
                spawn_blocking(move || roll(&rolling.0, &rolling.1, (id, member), &rolls, spooled)).await??;
            files.extend(rolled);
            let memory = spools.memory.pool(Use::Uploads);
            Result::<_>::Ok((
                stage_sink_files(&spools.stores, &plan.state, (id, member), files, memory).await?,
                spooled,
            ))
        };
        let (mut layout, (uploads, spooled)) =
            tokio::try_join!(async { Ok(slates.upload(frozen, &name, running).await?) }, staging)?;
        if barrier.erasures.iter().any(|erasure| erasure.purges)
            || (barrier.is_final && is_wasteful(&plan, &slates))
        {
            layout = slates.merge_all(&name, running).await?;
        }
        note_sizes(&plan, &slates, &mut output.metrics);
        for delivery in deliveries {
            spawn_blocking(delivery).await??;
        }
        add_counters(&mut output.metrics.store, spools.stores.take_usage());
        Ok(CheckpointAck {
            member,
            layout,
            has_unnamed_run: slates.has_unnamed_run(),
            uploads,
            spooled,
            metrics: output.metrics,
        })
    }
}

/// Brings a group to the state that is to be stored, and gives what has become of each stateful step's there.
fn settle(
    plan: &Plan,
    group: &mut ShardGroup,
    buffers: &mut [ReorderBuffer],
    erasures: &[Erasure],
    now: i64,
) -> Result<Vec<StateChange>> {
    let is_here = |erasure: &&Erasure| {
        group.shards().contains(shard_of(hash(erasure.key.as_bytes()), plan.spec.shards))
    };
    let erasures = Vec::from_iter(erasures.iter().filter(is_here));
    let settled = plan.stateful.iter().enumerate().map(|(index, step)| {
        let mut erased =
            erasures.iter().filter(|erasure| erasure.steps.contains(&index)).map(|erasure| &erasure.key);
        let mut change = StateChange::default();
        if let Some(buffer) = buffers.get_mut(index) {
            buffer.spill(group, now)?;
            erased.clone().try_for_each(|key| buffer.erase(group, key, now))?;
            (change.held, change.closed) = (std::mem::take(&mut buffer.growth), buffer.closed);
        }
        let mut upkeep = Upkeep::new(group, step, now);
        erased.try_for_each(|key| upkeep.erase(key, plan.spec.shards))?;
        let ttl = plan.spec.steps[step.step].ttl.filter(|_| step.tables.may_expire);
        ttl.map_or(Ok(()), |ttl| upkeep.sweep_entries(millis(ttl)))?;
        Ok(StateChange { timers: upkeep.timer_growth, ..change })
    });
    settled.collect()
}

/// Gives the files of the sinks that roll, and stores what the others have spooled. Blocks.
fn roll(
    plan: &Plan,
    spools: &SpoolStore,
    (id, member): (CheckpointId, usize),
    rolls: &[Roll],
    mut spooled: BTreeMap<usize, Sorter>,
) -> Result<(Vec<SinkFile>, Spooled)> {
    let mut files = Vec::new();
    for Roll { sink, runs, columns } in rolls {
        let Some(SpoolTarget::Files(folder)) = plan.sinks[*sink].spool_target() else { continue };
        let blocks = spools.read(runs.iter().filter(|run| run.member == member), spooled.remove(sink))?;
        files.extend(spools.roll((*sink, &folder), (id.number, member), blocks, columns)?);
    }
    let stored =
        spooled.into_iter().map(|(sink, blocks)| Ok((sink, spools.store(blocks, (id, member), sink)?)));
    Ok((files, stored.collect::<Result<_>>()?))
}

pub fn note_sizes(plan: &Plan, slates: &SlateStore, metrics: &mut IntervalMetrics) {
    let (sizes, _) = slates.sizes();
    for step in &plan.stateful {
        metrics.state_of(&step.name).bytes = step.tables.all().map(|table| sizes[table]).sum();
    }
}

/// By the end, every held event and window has gone, whichever epoch deleted it. Any of a window's bytes count, since
/// an edit to a step is refused while they are there.
fn is_wasteful(plan: &Plan, slates: &SlateStore) -> bool {
    let (sizes, deleted) = slates.sizes();
    let has_intervals = |step: &&StatefulStep| {
        step.is_timed() && plan.spec.steps[step.step].join.iter().all(|join| !join.as_of)
    };
    let held: u64 = plan.stateful.iter().filter_map(|step| Some(sizes[step.tables.held?])).sum();
    plan.stateful.iter().filter(has_intervals).any(|step| sizes[step.tables.slates] > 0)
        || held.max(deleted) * FINAL_WASTE > sizes.iter().sum()
}
