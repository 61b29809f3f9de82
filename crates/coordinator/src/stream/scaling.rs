//! Between the autoscaler and status: samples from checkpoints, and a record of its decisions.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use slatemill_crds::Autoscale;
use slatemill_crds::stream::AutoscaleMove;
use slatemill_protocol::stream::{Commit, Orders};

use super::autoscaler::{Autoscaler, Decision, Sample};
use super::state::JobState;
use crate::Effect;
use crate::summary::{SCALED, notice, warning};

const MOVES_KEPT: usize = 8;
/// A shorter lag is only the time between two checkpoints.
const LEAST_LAG_SECONDS: u64 = 2;

pub(super) fn sample_of(
    Commit { measures, lag_bytes, lag_events, events_per_second, .. }: &Commit,
) -> Sample {
    let (busy, backlog) =
        (measures.busy.iter().map(|percent| f64::from(*percent) / 100.0), lag_bytes + lag_events);
    let hottest = measures.load.iter().flat_map(|load| &load.shards).max();
    Sample {
        mean_busy: busy.clone().sum::<f64>() / measures.busy.len().max(1) as f64,
        most_busy: busy.fold(0.0, f64::max),
        events_per_second: *events_per_second as f64,
        backlog,
        is_behind: backlog > 0 && measures.lag_seconds >= LEAST_LAG_SECONDS,
        hot_seconds: hottest.map_or(0.0, |nanos| *nanos as f64 / 1e9),
    }
}

/// Keeps `status.autoscale` in line with the spec and, while events flow, with the autoscaler.
pub(super) fn update(
    state: &mut JobState,
    autoscaler: &mut Autoscaler,
    is_flowing: bool,
    now: Timestamp,
) -> Option<Effect<Orders>> {
    let (spec, holders) = (&state.job.spec, state.status.leases.len() as u32);
    let Some(bounds) = spec.common.autoscale else {
        state.status.autoscale = None;
        return None;
    };
    autoscaler.checkpoint_interval = spec.checkpoint_interval();
    let bounds = Autoscale { max: bounds.max.min(spec.shards).max(bounds.min), ..bounds };
    let status = state.status.autoscale.get_or_insert_default();
    // A job that gains `autoscale` starts from the size that it has.
    status.workers = bounds.bound(if status.workers == 0 { holders } else { status.workers });
    let from = status.workers;
    match is_flowing.then(|| autoscaler.decide(holders, bounds, now))?? {
        // Pods that have yet to come, as under a quota, are not asked for again.
        Decision::Move(to, _) if (holders..=from).contains(&to) => None,
        Decision::Move(to, reason) => {
            let event = notice(SCALED, format!("from {from} to {to} workers: {reason}"));
            (status.workers, status.limit) = (to, None);
            status.moves.push(AutoscaleMove { time: Time(now), from, to, reason });
            status.moves.drain(..status.moves.len().saturating_sub(MOVES_KEPT));
            Some(event)
        }
        Decision::Limited(cause) => (status.limit.replace(cause.into()).as_deref() != Some(cause))
            .then(|| warning("ScalingLimited", &format!("the job is behind and does not grow: {cause}"))),
        Decision::Stay => {
            status.limit = None;
            None
        }
    }
}
