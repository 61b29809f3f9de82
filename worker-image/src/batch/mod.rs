//! A batch worker's loop: keep the coordinator told, and run what it grants, one thread per attempt.

mod slots;

use std::sync::Arc;
use std::time::{Duration, Instant};

use slatemill_batch::{AttemptHandle, Executor};
use slatemill_crds::MapReduceJob;
use slatemill_functions::Functions;
use slatemill_protocol::batch::{AttemptReport, Grant, Heartbeat, Reply, Request};
use slatemill_protocol::{FailureKind, JobLog, Link, LinkError, Settings};
use slatemill_store::Stores;
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, timeout};
use tokio_util::sync::CancellationToken;

use self::slots::TaskSlots;
use crate::observe::Observer;

/// How often attempts are checked for a timeout.
const TIMEOUT_CHECK: Duration = Duration::from_millis(250);
/// How long a worker that is leaving waits for its attempts to stop, and again for its last message to be taken.
const EXIT_TIMEOUT: Duration = Duration::from_secs(3);

/// The loop alone, with no stored logs and no metrics, for the simulation. This is not part of the stable API.
pub async fn run_batch(
    job: &MapReduceJob,
    settings: &Settings,
    link: impl Link,
    stores: Stores,
    functions: Functions,
    shutdown: CancellationToken,
) -> Result<(), LinkError> {
    run(job, settings, link, stores, functions, &Observer::default(), shutdown).await
}

pub(crate) async fn run(
    job: &MapReduceJob,
    settings: &Settings,
    link: impl Link,
    stores: Stores,
    functions: Functions,
    observer: &Observer,
    shutdown: CancellationToken,
) -> Result<(), LinkError> {
    let executor = Arc::new(Executor::new(job, settings, stores.clone(), functions));
    executor.warm_up();
    let mut slots = TaskSlots::new(settings.threads);
    let mut threads = JoinSet::new();
    let mut ticks = interval(TIMEOUT_CHECK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);

    'working: while !slots.is_stuck() {
        while let Some(grant) = slots.next_to_start() {
            let handle = handle_for(&link, &grant);
            slots.started(&grant, handle.clone());
            let (executor, observer, stores) = (executor.clone(), observer.clone(), stores.clone());
            threads.spawn_blocking(move || {
                let report = attempt(&executor, &grant, &handle, &observer);
                AttemptReport { store: stores.take_usage(), ..report }
            });
        }
        if threads.is_empty() {
            observer.logs.flush_soon();
        }
        // The call waits for the coordinator's news. News from this side abandons it for a fresh one.
        let request = Request::Heartbeat(slots.heartbeat(stores.failing_request()));
        let mut call = std::pin::pin!(link.call(&request));
        loop {
            tokio::select! {
                biased;
                Some(Ok(report)) = threads.join_next() => break slots.finished(report),
                () = shutdown.cancelled() => break 'working,
                reply = &mut call => break slots.apply(reply?),
                _ = ticks.tick() => {
                    let timed_out = slots.check_timeouts(TIMEOUT_CHECK, stores.failing_request().is_some());
                    for report in timed_out.iter_mut() {
                        log_failure(report, observer);
                    }
                    if !timed_out.is_empty() { break }
                }
            }
        }
    }

    slots.stop_all();
    let stopping = async {
        while let Some(Ok(report)) = threads.join_next().await {
            slots.finished(report);
        }
    };
    let _ = timeout(EXIT_TIMEOUT, stopping).await;
    let last = Request::Heartbeat(Heartbeat { leaving: true, ..slots.heartbeat(None) });
    // Should this not arrive, the coordinator learns the same from the worker's exit.
    let _ = timeout(EXIT_TIMEOUT, link.call::<_, Reply>(&last)).await;
    Ok(())
}

fn handle_for(link: &impl Link, grant: &Grant) -> AttemptHandle {
    let (link, request, runtime) = (link.clone(), Request::Confirm(grant.id), Handle::current());
    AttemptHandle::new(move || {
        runtime.block_on(link.call::<_, Reply>(&request)).is_ok_and(|reply| reply.revoked.is_empty())
    })
}

fn attempt(executor: &Executor, grant: &Grant, handle: &AttemptHandle, observer: &Observer) -> AttemptReport {
    let began = Instant::now();
    observer.metrics.attempts_running.inc();
    let result = executor.run(grant, handle);
    observer.metrics.attempts_running.dec();
    let took = began.elapsed();
    let outcome = match &result {
        Ok(output) => {
            for key in &output.timings.largest_keys {
                observer.logs.note(&key.log_source(), &format!("{}\n", output.largest_key.reveal()));
            }
            tracing::info!(attempt = %grant.id, ?took, "done");
            "done"
        }
        Err(_) if handle.is_cancelled() => {
            tracing::info!(attempt = %grant.id, "stopped");
            "stopped"
        }
        Err(failure) => {
            tracing::warn!(attempt = %grant.id, "failed: {failure}");
            "failed"
        }
    };
    observer.metrics.attempt_ended(grant.id.task.stage, outcome, took);
    let mut report = AttemptReport { id: grant.id, took, result, store: Default::default() };
    // Whoever learns of the failure from status can then read its log at once.
    if !handle.is_cancelled() && log_failure(&mut report, observer) {
        Handle::current().block_on(observer.logs.flush());
    }
    report
}

/// Logs an attempt that has failed by its own fault, or has more to say than status may. Says whether this one did.
fn log_failure(report: &mut AttemptReport, observer: &Observer) -> bool {
    match &mut report.result {
        Err(failure) if failure.kind == FailureKind::Attempt || failure.has_detail() => {
            *failure = failure.logged(&observer.logs, &report.id.to_string());
            true
        }
        _ => false,
    }
}
