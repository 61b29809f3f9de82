//! A `StreamJob` on real workers: ticks, checkpoints, compaction, garbage, posts, and a second incarnation.

mod checker;
mod client;
mod graph;
mod inspection;
mod two_clusters;

use std::sync::Arc;
use std::time::Duration;

use slatemill_coordinator::stream::StreamCoordinator;
use slatemill_crds::{ConditionType, Phase, StreamJob, StreamJobStatus};
use slatemill_protocol::stream::LOST_EVENTS;
use slatemill_sdk::Registry;
use tokio::sync::watch;

use self::checker::{StreamChecker, counter, logged};
use self::client::Client;
use self::graph::{Expected, Mode, RUNG, StreamCase};
use self::inspection::{Post, StateCopy, inspect_garbage, inspect_purge, inspect_sinks, inspect_uploads};
use crate::bucket::bucket;
use crate::cluster::{self, Cluster, WorkerSetup, Workload};
use crate::network::Socket;
use crate::world::{self, ensure, note, one_in, pick, tally, until};

type Current = watch::Sender<Arc<Cluster<StreamChecker>>>;

pub async fn play() {
    let case = StreamCase::draw();
    if !case.follows && case.mode != Mode::AtMostOnce && one_in(2) {
        return two_clusters::play(&case).await;
    }
    let checker = Arc::new(StreamChecker { case, history: Default::default() });
    let (watcher, case) = (checker.clone(), &checker.case);
    bucket().on_change(move |bucket, change| watcher.changed(bucket, change));

    let current = Current::new(cluster::apply(&checker, "a", case.spec.clone()));
    let posts = Client(current.subscribe()).run(if case.follows { pick(&[0, 0, 1, 3]) } else { 0 });
    let work = async { tokio::join!(feed(case, &current), posts).1 };
    let mut work = std::pin::pin!(work);
    let first = current.borrow().clone();
    let mut chaos = cluster::inject(&first, edit_the_spec);
    let posts = tokio::select! {
        posts = &mut work => posts,
        () = world::some_progress(2..16), if one_in(5) => {
            chaos.abort();
            let reapply = async {
                first.delete().await;
                tally("streams deleted and applied again");
                let second = cluster::apply(&checker, "b", case.spec.clone());
                chaos = cluster::inject(&second, edit_the_spec);
                current.send_replace(second);
            };
            tokio::join!(work, reapply).0
        }
    };
    drop(chaos);

    let last = current.borrow().clone();
    conclude(&first, &last, posts).await;
}

/// Deletes the job, and checks what it leaves.
async fn conclude(first: &Cluster<StreamChecker>, last: &Cluster<StreamChecker>, posts: Vec<Post>) {
    let checker = last.kind.clone();
    let case = &checker.case;
    let has_committed = last.status_is(|status| status.checkpoint.is_some());
    if case.follows && has_committed && one_in(3) {
        run_clean_epoch(last).await;
        inspect_garbage(&bucket(), &last.uid, case.keep);
    }
    let (purges, deleted) = (case.mode == Mode::Plain && has_committed && one_in(8), world::now());
    if purges {
        checker.history.lock().is_purging = true;
        last.edit(|job| job.spec.state.delete_with_job = true);
    }
    last.delete().await;
    last.wake_stragglers().await;
    first.wake_stragglers().await;

    inspect_uploads(&bucket(), &last.uid, deleted);
    let applied = inspect_sinks(&bucket(), case, !purges);
    if purges {
        return inspect_purge(&bucket(), &last.uid, deleted);
    }
    let lost = (case.events() - applied.len()) as i64;
    world::tally_by("events lost under atMostOnce", lost as u64);
    // A job that is applied again can be deleted before it has shown the counters that it resumes with.
    let is_reported =
        [first, last].iter().any(|job| job.status_is(|status| lost <= counter(status, LOST_EVENTS)));
    ensure!(is_reported || case.follows, "{lost} events were lost, which is more than status says");
    let copy = StateCopy::of(&bucket(), applied.len());
    let inspection = tokio::task::spawn_blocking(move || {
        let earlier = std::mem::take(&mut checker.history.lock().copies);
        earlier.iter().for_each(|copy| copy.inspect(&checker.case));
        copy.compare(checker.case.mode, &applied, &posts);
    });
    inspection.await.expect("a panic ends the process");
}

/// Puts the log in the bucket, and waits until the job has dealt with all of it.
async fn feed(case: &StreamCase, current: &Current) {
    let mut events = 0;
    for (index, entries) in case.files.iter().enumerate() {
        note(format_args!("the user uploads file {index}"));
        bucket().upload(&format!("in/{index:02}.jsonl"), graph::lines(entries));
        events += entries.len();
        if case.uploads_one_by_one {
            until("a file is committed", || current.borrow().status_is(|status| logged(status) >= events))
                .await;
        }
    }
    let timers = Expected::to(&case.log()).relay.values().map(|(seen, _)| seen).sum::<u64>() as i64;
    let is_done = |status: &StreamJobStatus| {
        let (has_ended, has_rung) =
            (status.common.phase == Phase::Succeeded, counter(status, RUNG) == timers);
        match (case.mode, case.follows) {
            (Mode::Plain, true) => logged(status) == events && has_rung,
            (Mode::EventTime, _) => has_ended && has_rung,
            (Mode::AtMostOnce, true) => logged(status) >= events,
            (Mode::Plain | Mode::AtMostOnce, false) => has_ended,
        }
    };
    until("every event and timer is committed", || current.borrow().status_is(is_done)).await;
}

/// Stops the job until every late request has landed, and then gives it one epoch with no faults.
async fn run_clean_epoch(cluster: &Cluster<StreamChecker>) {
    let suspend = async || {
        cluster.edit(|job| job.spec.common.suspend = true);
        until("the job is suspended", || cluster.status_is(|status| status.common.phase == Phase::Suspended))
            .await;
        cluster.wake_stragglers().await;
    };
    suspend().await;
    cluster.edit(|job| (job.spec.common.suspend, job.spec.common.workers) = (false, 1));
    let is_ready = |status: &StreamJobStatus| status.common.holding(ConditionType::Ready).is_some();
    until("the job is ready", || cluster.status_is(is_ready)).await;
    suspend().await;
}

fn edit_the_spec(cluster: &Cluster<StreamChecker>) {
    note("the user edits the spec");
    tally("edits that replace every worker");
    cluster
        .edit(|job| job.spec.checkpoint_interval.iter_mut().for_each(|it| it.0 += Duration::from_millis(10)));
}

impl Workload for StreamChecker {
    type Coordinator = StreamCoordinator;

    fn functions() -> Registry {
        graph::functions()
    }

    async fn work(job: StreamJob, setup: WorkerSetup) {
        let WorkerSetup { process, settings, link, stores, functions, shutdown } = setup;
        let (network, functions) = (Arc::new(Socket(Some(process))), Arc::new(functions));
        let services = slatemill_stream::Services { stores, functions, network, log: None };
        slatemill_stream::run(job, settings, link, services, shutdown).await.ok();
    }

    fn stored(&self, uid: &str, status: &StreamJobStatus) {
        self.check_status(&bucket(), uid, status);
    }
}
