//! The parts of a stream's status that are for people. They follow from the rest, and an idle job changes none.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use slatemill_crds::{ConditionType, Phase, StreamJobSpec, StreamJobStatus};
use slatemill_protocol::stream::{EVENTS, Orders, Stall};

use super::health::Health;
use super::state::JobState;
use super::workers::WorkerRegistry;
use crate::machine::later;
use crate::summary::{explain, notice, observe};
use crate::{Cause, Effect, KAFKA_UNAVAILABLE, STORE_UNAVAILABLE};

/// When the rates of a checkpoint that commits `now`, after the last in `status`, will have gone stale.
pub(super) fn rate_expiry(spec: &StreamJobSpec, status: &StreamJobStatus, now: Timestamp) -> Timestamp {
    let span = status.checkpoint.as_ref().map(|last| now.duration_since(last.time.0).unsigned_abs());
    let interval =
        span.unwrap_or_default().clamp(spec.checkpoint_interval(), spec.longest_checkpoint_interval());
    later(now, interval.saturating_mul(2).saturating_add(Duration::from_secs(2)))
}

pub(super) fn clear_rates(status: &mut StreamJobStatus) {
    status.events_per_second = 0;
    status.streams.values_mut().for_each(|flow| flow.events_per_second = 0);
    status.leases.iter_mut().for_each(|lease| lease.load = 0);
}

pub(super) fn describe(
    state: &mut JobState,
    stalled: Option<Cause>,
    waiting: Option<Cause>,
    is_flowing: bool,
    now: Timestamp,
) -> Vec<Effect<Orders>> {
    let (phase, mut effects) = (phase(state), Vec::new());
    let (ready, reason) = match &stalled {
        _ if is_flowing => (true, "Flowing"),
        Some(cause) => (false, cause.reason.as_str()),
        None if phase == Phase::Succeeded => (false, crate::COMPLETED),
        None if phase == Phase::Suspended => (false, "Suspended"),
        None if state.is_live() => (false, "Starting"),
        None => (false, waiting.as_ref().map_or("WaitingForWorkers", |cause| &cause.reason)),
    };

    let workers = state.environment.as_ref().map_or(0, |environment| environment.workers);
    let pending = state.environment.as_ref().and_then(|environment| environment.pending.as_ref());
    let common = &mut state.status.common;
    observe(common, &state.job, workers);
    if phase != common.phase {
        match phase {
            Phase::Running => common.start_time = Some(Time(now)),
            Phase::Suspended => {
                effects.push(notice("Suspended", "the job is suspended, and keeps its state"))
            }
            _ => {}
        }
        common.phase = phase;
    }
    if let Some(last) = &state.status.checkpoint {
        let events = common.counters.get(EVENTS).copied().unwrap_or_default();
        common.progress = format!("{events} events, checkpoint {}", last.number);
    }
    common.set_condition(ConditionType::Ready, ready, reason, "", now);
    effects.extend(explain(common, stalled.as_ref(), waiting.as_ref().or(pending), now));
    effects
}

fn phase(state: &JobState) -> Phase {
    match state.status.common.phase {
        finished @ (Phase::Succeeded | Phase::Failed) => finished,
        _ if state.is_live() => Phase::Running,
        _ if state.job.spec.common.suspend => Phase::Suspended,
        Phase::Suspended => Phase::Pending,
        unchanged => unchanged,
    }
}

/// `fallback` is the cause if there is no other.
pub(super) fn stalled(
    state: &JobState,
    health: &Health,
    workers: &WorkerRegistry,
    fallback: Option<&Cause>,
) -> Option<Cause> {
    if state.status.common.is_finished() {
        return None;
    }
    let reported = || {
        let (worker, stall) = workers.reports().find_map(|(w, report)| Some((w, report.stall.as_ref()?)))?;
        let (reason, cause) = match stall {
            Stall::Store(cause) => (STORE_UNAVAILABLE, cause),
            Stall::Kafka(cause) => (KAFKA_UNAVAILABLE, cause),
            Stall::Function(cause) => ("FunctionStuck", cause),
        };
        Some(Cause::new(reason, format!("worker {worker}: {cause}")))
    };
    let pod_failure = || state.environment.as_ref()?.pod_failure.clone();
    state
        .invalid
        .clone()
        .or_else(|| health.stall())
        .or_else(reported)
        .or_else(pod_failure)
        .or(fallback.cloned())
}

/// All that has yet to take effect: it reads 0 only when nothing is unread and nothing is held.
pub(super) fn lag(status: &StreamJobStatus) -> String {
    let (bytes, events, held) = (status.lag_bytes, status.lag_events, status.held_events.unwrap_or_default());
    let parts =
        [(bytes, rounded(bytes)), (events, format!("{events} events")), (held, format!("{held} held"))];
    let shown = Vec::from_iter(parts.into_iter().filter(|(amount, _)| *amount > 0).map(|(_, text)| text));
    if shown.is_empty() { "0".into() } else { shown.join(" + ") }
}

/// A number of bytes in the largest unit of which it has at least ten, rounded up so that some lag never reads 0.
fn rounded(bytes: u64) -> String {
    let units = [(40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")];
    let (shift, unit) = units.into_iter().find(|(shift, _)| bytes >> shift >= 10).unwrap_or((0, ""));
    format!("{}{unit}", bytes.div_ceil(1 << shift))
}
