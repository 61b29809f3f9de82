//! The leader's part: one checkpoint from the survivors' reports.

use std::sync::Arc;

use slatemill_protocol::Link;
use slatemill_protocol::stream::{EVENTS, LOST_EVENTS};
use slatemill_state::{Layout, ShardGroup, Shards, SlateStore, StateConfig, hash_in_first_shard};

use crate::error::Result;
use crate::leader::{Committer, PendingCheckpoint, ReplayQueue, store_keys};
use crate::messages::{CheckpointAck, IntervalMetrics, RecoveryPoint, SurvivorReport};
use crate::plan::Plan;
use crate::runtime::{ReorderBuffer, Upkeep, note_sizes};

const REPAIR_CACHE_BYTES: usize = 16 << 20;

pub async fn salvage(
    committer: &mut Committer<impl Link>,
    plan: &Arc<Plan>,
    config: StateConfig,
    survivors: Vec<SurvivorReport>,
) -> Result {
    let furthest = survivors.iter().map(|survivor| &survivor.point).max_by_key(|point| point.ticks);
    let changed = survivors.iter().any(|survivor| survivor.ack.is_some());
    let Some(point) = furthest.filter(|_| changed).cloned() else { return Ok(()) };
    let (id, last) = (committer.next_id(), &committer.last);
    let kept: Shards = survivors.iter().flat_map(|survivor| survivor.shards.iter()).collect();
    let lost: Shards = (0..plan.spec.shards).filter(|shard| !kept.contains(*shard)).collect();

    let taken = point.progress.lines.saturating_sub(last.lines);
    // What a sink had queued or spooled went with its writer.
    let queues = plan.spec.event_time.is_some()
        || plan.sinks.iter().any(|sink| sink.folder().is_none() || sink.spool_target().is_some());
    let applied = survivors.iter().map(|survivor| survivor.point.applied).min().unwrap_or_default();
    let in_flight = point.progress.lines.saturating_sub(applied.max(last.lines));
    let begun = if lost.is_empty() && !queues { in_flight } else { taken + last.held.values().sum::<u64>() };
    let at_risk = begun + point.unfinished;
    let mut metrics = IntervalMetrics::default();
    metrics.count([(EVENTS.into(), taken as i64), (LOST_EVENTS.into(), at_risk as i64)]);
    let (clock, progress) = (point.clock, point.progress.clone());
    // A replay comes before all else in an epoch, so the survivors have had it.
    let replays = Some(ReplayQueue::open(plan, &config.stores, last).await?.1);
    let mut pending = PendingCheckpoint { id, clock, progress, replays, ..Default::default() };
    if at_risk > 0 {
        let message = format!(
            "a failure lost some effects of at most {at_risk} events, and {} of {} shards are back at checkpoint {}",
            lost.iter().count(),
            plan.spec.shards,
            last.id.number
        );
        pending.alerts.push(("EventsLost".into(), message));
    }

    let mut acks = Vec::new();
    for SurvivorReport { shards, ack, .. } in survivors {
        let mut ack = ack
            .unwrap_or_else(|| CheckpointAck { layout: last.layout.within(&shards), ..Default::default() });
        ack.metrics.counters.remove(EVENTS);
        acks.push(ack);
    }
    // No survivor has stored a key since its last barrier.
    let entries = point.entries.iter().flatten();
    let keys = store_keys(committer, (plan, &config.scratch), entries, point.clock.running).await?;
    let mut layout = last.layout.within(&lost);
    if !lost.is_empty() {
        let config = StateConfig { groups: vec![lost], cache_bytes: REPAIR_CACHE_BYTES, ..config };
        let (slates, mut groups) = SlateStore::open(config, &layout).await?;
        let (name, running, own) =
            (format!("{}-lost", plan.state.stem(id, 0)), point.clock.running, plan.clone());
        let repairing = move || {
            repair(&mut groups[0], &point, &own, &mut metrics).map(|()| (groups[0].freeze(), metrics))
        };
        let frozen;
        (frozen, metrics) = tokio::task::spawn_blocking(repairing).await??;
        layout = slates.upload(vec![frozen], &name, running).await?;
        note_sizes(plan, &slates, &mut metrics);
    }
    acks.push(CheckpointAck { layout: Layout::join([layout, keys]), metrics, ..Default::default() });
    committer.commit_pending(plan, pending, acks).await
}

/// Tells the lost shards what must not happen again: files that were read, and timers and held events that may have gone
/// off and reached a survivor.
fn repair(
    group: &mut ShardGroup,
    point: &RecoveryPoint,
    plan: &Plan,
    metrics: &mut IntervalMetrics,
) -> Result {
    let now = point.clock.running;
    if group.shards().contains(0) {
        let mut files = point.entries.iter().flatten().filter(|entry| !plan.has_keys(entry.ledger));
        files.try_for_each(|entry| entry.write(group, hash_in_first_shard, now))?;
    }
    for (step, spent) in
        plan.stateful.iter().zip(&point.spent).filter_map(|(step, spent)| Some((step, (*spent)?)))
    {
        let mut upkeep = Upkeep::new(group, step, now);
        upkeep.drop_timers(spent)?;
        let change = metrics.state_of(&step.name);
        change.timers += upkeep.timer_growth;
        change.closed =
            change.closed.max(Some(spent).filter(|spent| step.is_timed() && *spent < i64::MAX - 1));
        if let Some(table) = step.tables.held {
            let mut buffer = ReorderBuffer::new(table, plan.spec.shards, REPAIR_CACHE_BYTES, 0);
            while !buffer.take(group, spent, now)?.is_empty() {}
            buffer.spill(group, now)?;
            change.held += buffer.growth;
        }
    }
    Ok(())
}
