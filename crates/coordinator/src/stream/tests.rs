mod ownership;

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::json;
use slatemill_crds::{ConditionType, Phase, StreamJob, StreamJobStatus};
use slatemill_protocol::stream::*;
use slatemill_protocol::{Failure, FailureKind, WorkerId};

use super::{HALTED, StreamCoordinator};
use crate::{Cause, Coordinator, CoordinatorInput, Effect, Environment, RequestId, WorkerLoss};

/// A coordinator and model workers, which obey at once unless they are `frozen`.
struct World {
    job: StreamJob,
    coordinator: StreamCoordinator,
    now: Timestamp,
    workers: BTreeMap<&'static str, Report>,
    frozen: Vec<&'static str>,
    request_ids: Vec<Option<&'static str>>,
    dismissed: Vec<String>,
    notices: Vec<Cause>,
}

impl World {
    fn with(names: &[&'static str]) -> Self {
        let spec = json!({"workers": names.len(), "sources": [{"name": "in", "http": {}}]});
        let job = serde_json::from_value(json!({"metadata": {"name": "j", "generation": 1}, "spec": spec}))
            .unwrap();
        let now = Timestamp::UNIX_EPOCH;
        let coordinator = StreamCoordinator::resume(&job, now);
        let (workers, frozen, request_ids, dismissed, notices) = Default::default();
        let mut world = Self { job, coordinator, now, workers, frozen, request_ids, dismissed, notices };
        world.step(CoordinatorInput::Environment(Environment::default()));
        names.iter().for_each(|name| world.start(name));
        world
    }

    fn start(&mut self, name: &'static str) {
        let report = Report {
            serial: 0,
            address: ([127, 0, 0, 1], 1).into(),
            threads: 1,
            secret: Secret([0; 16]),
            generation: self.job.metadata.generation.unwrap(),
            leaving: false,
            activity: Activity::Idle(None),
            checkpoint: None,
            published: None,
            stall: None,
        };
        self.workers.insert(name, report);
        self.report(name, |_| {});
    }

    fn report(&mut self, name: &'static str, change: impl FnOnce(&mut Report)) {
        let report = self.workers.get_mut(name).unwrap();
        change(report);
        report.serial += 1;
        let request = Request::Report(report.clone());
        let earlier = self.request_ids.iter_mut().filter(|reply_to| **reply_to == Some(name));
        earlier.for_each(|reply_to| *reply_to = None);
        self.ask(Some(name), name, request);
    }

    fn ask(&mut self, listener: Option<&'static str>, name: &str, request: Request) {
        self.request_ids.push(listener);
        let request_id = RequestId(self.request_ids.len() as u64 - 1);
        self.step(CoordinatorInput::Request { request_id, worker: WorkerId(name.into()), request });
    }

    fn step(&mut self, input: CoordinatorInput<StreamCoordinator>) {
        for effect in self.coordinator.step(input, self.now) {
            match effect {
                Effect::Reply(request_id, orders) => {
                    let listener = self.request_ids[request_id.0 as usize];
                    if let Some(name) = listener.filter(|name| !self.frozen.contains(name)) {
                        self.obey(name, orders);
                    }
                }
                Effect::Dismiss(worker) => self.dismissed.push(worker.0),
                Effect::Notice(_, cause) => self.notices.push(cause),
                Effect::VerifyStatus => {}
            }
        }
    }

    fn obey(&mut self, name: &'static str, orders: Orders) {
        let report = &self.workers[name];
        let activity = match (orders.order, report.activity.clone()) {
            (Order::Wait(_), Activity::Idle(_)) if report.leaving => return,
            (Order::Wait(_), Activity::Running { epoch, .. }) => {
                Activity::Idle(Some(Outcome { epoch, ending: Ending::Revoked }))
            }
            (Order::Wait(_), Activity::Ended(outcome)) => Activity::Idle(Some(outcome)),
            (Order::Begin(to), _) => Activity::Running { epoch: to.epoch, flowing: true, draining: to.drain },
            (Order::Drain, Activity::Running { epoch, flowing, .. }) => {
                Activity::Running { epoch, flowing, draining: true }
            }
            (_, unchanged) => unchanged,
        };
        self.report(name, |report| (report.activity, report.checkpoint) = (activity, orders.checkpoint));
    }

    fn pass(&mut self, millis: u64) {
        let end = self.now + Duration::from_millis(millis);
        while let Some(time) = self.coordinator.wake_at().filter(|time| *time <= end) {
            self.now = time.max(self.now);
            self.step(CoordinatorInput::Wake);
        }
        self.now = end;
    }

    fn edit(&mut self, change: impl FnOnce(&mut StreamJob)) {
        change(&mut self.job);
        self.job.metadata.generation = self.job.metadata.generation.map(|generation| generation + 1);
        self.step(CoordinatorInput::Edited(Box::new(self.job.clone())));
    }

    fn end(&mut self, name: &'static str, ending: Ending) {
        let (epoch, last) = (self.coordinator.status().epoch, self.checkpoint());
        let published = last.filter(|_| matches!(ending, Ending::Drained | Ending::Finished));
        self.report(name, |r| {
            (r.activity, r.published) = (Activity::Ended(Outcome { epoch, ending }), published)
        });
    }

    fn commit(&mut self, name: &str, epoch: u64, number: u64) -> bool {
        self.commit_with(name, epoch, number, CheckpointMetrics::default())
    }

    fn commit_with(&mut self, name: &str, epoch: u64, number: u64, measures: CheckpointMetrics) -> bool {
        let id = CheckpointId { number, epoch: Epoch(epoch) };
        let counters = [(EVENTS.into(), 7)].into();
        let commit =
            Commit { id, counters, lag_bytes: 30_000, events_per_second: 7, measures, ..Commit::default() };
        self.ask(None, name, Request::Commit(commit));
        self.checkpoint() == Some(id)
    }

    fn restart_coordinator(&mut self) {
        self.job.status = Some(self.coordinator.status().clone());
        self.coordinator = StreamCoordinator::resume(&self.job, self.now);
        let workers = self.workers.len() as u32;
        self.step(CoordinatorInput::Environment(Environment { workers, ..Default::default() }));
        Vec::from_iter(self.workers.keys().copied()).into_iter().for_each(|name| self.report(name, |_| {}));
    }

    fn status(&self) -> &StreamJobStatus {
        self.coordinator.status()
    }

    fn checkpoint(&self) -> Option<CheckpointId> {
        let last = self.status().checkpoint.as_ref()?;
        Some(CheckpointId { number: last.number, epoch: last.epoch })
    }

    fn leases(&self) -> Vec<String> {
        self.status().leases.iter().map(|it| format!("{} {} {}", it.epoch, it.holder, it.shards)).collect()
    }

    fn is_draining(&self, name: &str) -> bool {
        matches!(self.workers[name].activity, Activity::Running { draining: true, .. })
    }

    fn stall(&self) -> Option<&str> {
        self.holding(ConditionType::Stalled)
    }

    fn holding(&self, kind: ConditionType) -> Option<&str> {
        self.coordinator.status().common.holding(kind).map(|condition| condition.reason.as_str())
    }
}

#[test]
fn an_idle_job_is_ready_and_changes_no_status() {
    let mut world = World::with(&["a", "b"]);
    assert_eq!(world.leases(), ["1 a 0-127", "1 b 128-255"]);
    assert!(world.commit_with("a", 1, 1, CheckpointMetrics { busy: vec![50, 50], ..Default::default() }));
    assert_eq!((world.status().lag.as_str(), world.status().events_per_second), ("30Ki", 7));
    world.pass(13_000);
    let idle = world.status().clone();
    assert_eq!((world.holding(ConditionType::Ready), idle.events_per_second), (Some("Flowing"), 0));
    world.pass(600_000);
    assert_eq!(world.status(), &idle);
}

#[test]
fn only_the_live_epochs_leader_commits_and_a_repeat_succeeds() {
    let mut world = World::with(&["a", "b"]);
    assert!(!world.commit("b", 1, 1));
    assert!(world.commit("a", 1, 1) && !world.commit("a", 1, 3));
    world.end("b", Ending::PeerLost { peer: WorkerId("a".into()), cause: "reset".into() });
    assert_eq!(world.leases(), ["2 a 0-127", "2 b 128-255"]);
    assert!(world.commit("a", 1, 1) && !world.commit("a", 1, 2) && world.commit("a", 2, 2));
}

#[test]
fn survivors_take_over_a_second_after_a_kill_and_share_with_the_replacement() {
    let mut world = World::with(&["a", "b"]);
    world.frozen.push("a");
    world.end("b", Ending::PeerLost { peer: WorkerId("a".into()), cause: "reset".into() });
    world.pass(1000);
    assert_eq!(world.leases(), ["2 b 0-255"]);
    world.step(CoordinatorInput::WorkerLost(WorkerId("a".into()), WorkerLoss::Disrupted));
    world.start("c");
    assert!(world.is_draining("b"));
    world.end("b", Ending::Drained);
    assert_eq!(world.leases(), ["3 b 0-127", "3 c 128-255"]);
    assert_eq!(world.stall(), None);
}

#[test]
fn a_worker_that_has_waited_out_a_slow_drain_does_not_begin_without_the_others() {
    for drains in [true, false] {
        let mut world = World::with(&["a"]);
        world.edit(|job| job.spec.common.workers = 2);
        world.start("b");
        world.pass(if drains { 3000 } else { 24_999 });
        world.frozen.push("a");
        if drains {
            world.end("a", Ending::Drained);
        }
        world.pass(if drains { 5000 } else { 900 });
        assert!(world.leases().is_empty());
        world.frozen.clear();
        world.report("a", |_| {});
        assert_eq!(world.leases(), ["2 a 0-127", "2 b 128-255"]);
    }
}

#[test]
fn a_silent_leader_is_replaced_and_its_late_commit_is_refused() {
    let mut world = World::with(&["a", "b"]);
    world.frozen.push("a");
    world.pass(9_999);
    assert_eq!(world.leases().len(), 2);
    world.pass(1_001);
    assert_eq!((world.leases(), &world.dismissed), (vec!["2 b 0-255".into()], &vec!["a".into()]));
    assert!(!world.commit("a", 1, 1) && !world.commit("a", 2, 1));
}

#[test]
fn workers_carry_on_under_a_new_coordinator() {
    let mut world = World::with(&["a", "b"]);
    world.restart_coordinator();
    world.pass(60_000);
    assert_eq!(world.leases(), ["1 a 0-127", "1 b 128-255"]);
    assert!(world.commit("a", 1, 1) && world.dismissed.is_empty());
}

#[test]
fn a_leaving_worker_keeps_its_lease_until_the_epoch_has_drained() {
    let mut world = World::with(&["a", "b", "c"]);
    world.edit(|job| job.spec.common.workers = 2);
    world.report("c", |report| report.leaving = true);
    assert!(world.is_draining("a") && world.commit("a", 1, 1));
    world.end("a", Ending::Drained);
    assert_eq!(world.leases(), ["2 a 0-127", "2 b 128-255"]);
}

#[test]
fn suspending_frees_the_workers_after_a_last_checkpoint_or_a_deadline() {
    for drains in [true, false] {
        let mut world = World::with(&["a", "b"]);
        world.edit(|job| job.spec.common.suspend = true);
        assert!(world.is_draining("a") && world.coordinator.demand().workers == 2);
        if drains {
            world.end("a", Ending::Drained)
        } else {
            world.pass(25_000)
        }
        assert_eq!((world.status().common.phase, world.coordinator.demand().workers), (Phase::Suspended, 0));
        world.edit(|job| job.spec.common.suspend = false);
        assert_eq!(world.leases().len(), 2);
    }
}

#[test]
fn a_failed_event_halts_the_job_until_an_edit_replaces_the_workers() {
    let mut world = World::with(&["a", "b"]);
    world.end("b", Ending::Failed(Failure::new(FailureKind::Job, "in.jsonl line 3: not JSON")));
    world.restart_coordinator();
    world.pass(60_000);
    assert_eq!((world.stall(), world.leases().len()), (Some(HALTED), 0));
    assert_eq!(world.status().common.message, "in.jsonl line 3: not JSON");
    world.edit(|job| job.spec.max_hops = 3);
    assert_eq!(world.dismissed, ["a", "b"]);
    ["c", "d"].into_iter().for_each(|name| world.start(name));
    assert_eq!((world.stall(), world.leases()[0].as_str()), (None, "2 c 0-127"));
}

#[test]
fn a_failing_store_is_retried_with_backoff_and_stalls_until_a_commit() {
    let mut world = World::with(&["a"]);
    for backoff in [1000, 2000, 4000] {
        world.end("a", Ending::Failed(Failure::new(FailureKind::StoreUnavailable, "503")));
        world.pass(backoff - 1);
        assert!(world.leases().is_empty());
        world.pass(1);
        assert_eq!((world.leases().len(), world.stall()), (1, Some("StoreUnavailable")));
    }
    assert!(world.commit("a", 4, 1));
    assert_eq!(world.stall(), None);
}

#[test]
fn the_end_of_the_sources_completes_the_job() {
    let mut world = World::with(&["a", "b"]);
    world.commit("a", 1, 1);
    world.end("a", Ending::Finished);
    assert_eq!(world.holding(ConditionType::Complete), Some("Completed"));
    assert!(world.coordinator.demand().is_done && world.coordinator.demand().workers == 0);
}

#[test]
fn deletion_waits_for_the_last_checkpoint_to_be_published_but_not_for_ever() {
    for publishes in [true, false] {
        let mut world = World::with(&["a"]);
        world.commit("a", 1, 1);
        world.frozen.push("a");
        world.step(CoordinatorInput::WorkerLost(WorkerId("a".into()), WorkerLoss::Disrupted));
        world.edit(|job| job.metadata.deletion_timestamp = Some(Time(Timestamp::UNIX_EPOCH)));
        assert!(!world.coordinator.demand().is_done && world.coordinator.demand().workers == 1);
        if publishes {
            world.start("b");
            assert!(world.is_draining("b") && !world.coordinator.assignment().unwrap().clean_up);
            world.end("b", Ending::Drained);
            assert!(world.coordinator.assignment().is_some_and(|epoch| epoch.clean_up && !epoch.purge));
            world.end("b", Ending::Drained);
        } else {
            world.pass(60_000);
        }
        assert!(world.coordinator.demand().is_done);
    }
}

#[test]
fn delete_with_job_purges_in_an_epoch_of_its_own_once_all_is_published_but_not_for_ever() {
    for purges in [true, false] {
        let mut world = World::with(&[]);
        world.edit(|job| (job.spec.common.workers, job.spec.state.delete_with_job) = (1, true));
        world.start("a");
        world.commit("a", 1, 1);
        world.edit(|job| job.metadata.deletion_timestamp = Some(Time(Timestamp::UNIX_EPOCH)));
        assert!(world.is_draining("a") && !world.coordinator.assignment().unwrap().purge);
        world.end("a", Ending::Drained);
        assert!(world.coordinator.assignment().unwrap().purge);
        let mut may_purge = |epoch| {
            let (worker, request) = (WorkerId("a".into()), Request::Purge(Epoch(epoch)));
            let input = CoordinatorInput::Request { request_id: RequestId(0), worker, request };
            let effects = world.coordinator.step(input, world.now);
            matches!(
                effects[..],
                [Effect::VerifyStatus, Effect::Reply(_, Orders { order: Order::Continue, .. })]
            )
        };
        assert!(may_purge(2) && !may_purge(1));
        world.end("a", Ending::Failed(Failure::new(FailureKind::StoreUnavailable, "503")));
        world.pass(1000);
        assert!(world.coordinator.assignment().unwrap().purge && !world.coordinator.demand().is_done);
        if purges {
            world.end("a", Ending::Drained)
        } else {
            world.pass(60_000)
        }
        assert!(world.coordinator.demand().is_done && world.coordinator.demand().workers == 0);
    }
}

#[test]
fn a_lasting_skew_drains_the_epoch_and_the_new_placement_outlives_workers_and_coordinators() {
    let mut world = World::with(&["a", "b"]);
    for number in 1..=5 {
        assert!(!world.is_draining("a"));
        world.pass(1000);
        let shards = (0..256).map(|shard| if shard == 9 { 256 } else { 1 }).collect();
        let load = Some(Load { shards, hot_keys: Vec::new(), quoted_keys: Default::default() });
        let measures = CheckpointMetrics { busy: vec![95, 30], load, ..CheckpointMetrics::default() };
        assert!(world.commit_with("a", 1, number, measures));
    }
    assert!(world.is_draining("a") && world.status().leases[0].load == 95);
    world.end("a", Ending::Drained);
    assert_eq!(world.leases(), ["2 a 0-8,10-255", "2 b 9"]);
    world.end("b", Ending::PeerLost { peer: WorkerId("a".into()), cause: "reset".into() });
    world.restart_coordinator();
    let members = world.coordinator.assignment().unwrap().members;
    assert_eq!(members[0].shards, [0..9, 10..256]);
    assert!(members[1].shards.iter().eq([&(9..10)]));
}

#[test]
fn after_holds_back_the_first_epoch() {
    let mut world = World::with(&[]);
    world.edit(|job| job.spec.common.workers = 1);
    let waiting = Some(Cause::new("WaitingForJob", "backfill has not completed"));
    world.step(CoordinatorInput::Environment(Environment { waiting, ..Default::default() }));
    assert_eq!(world.coordinator.demand().workers, 0);
    assert_eq!(world.status().common.message, "backfill has not completed");
    world.step(CoordinatorInput::Environment(Environment::default()));
    assert_eq!(world.coordinator.demand().workers, 1);
}

#[test]
fn crashes_stall_the_job_when_they_repeat_or_keep_a_worker_from_starting() {
    let crash = |name: &str| {
        CoordinatorInput::WorkerLost(WorkerId(name.into()), WorkerLoss::Crashed("ran out of memory".into()))
    };
    let mut world = World::with(&["a"]);
    for (name, next) in [("a", "b"), ("b", "c"), ("c", "d")] {
        assert_eq!(world.stall(), None);
        world.frozen.push(name);
        world.step(crash(name));
        world.step(crash(name));
        world.start(next);
    }
    assert!(world.status().common.message.ends_with("worker c ran out of memory"));
    assert!(world.commit("d", 4, 1) && world.stall().is_none());

    world.edit(|job| job.spec.common.workers = 2);
    world.step(crash("e"));
    assert_eq!(world.stall(), Some("WorkerCrashed"));
    world.start("f");
    assert_eq!(world.stall(), None);
}

#[test]
fn a_job_that_halts_or_is_suspended_in_mid_commit_publishes_first() {
    for halts in [true, false] {
        let mut world = World::with(&["a", "b"]);
        world.commit("a", 1, 1);
        if halts {
            world.end("b", Ending::Failed(Failure::new(FailureKind::Job, "a bad line")));
        } else {
            world.edit(|job| job.spec.common.suspend = true);
            world.end("b", Ending::PeerLost { peer: WorkerId("a".into()), cause: "reset".into() });
        }
        world.pass(1000);
        assert!(world.is_draining("a") && world.stall().is_none());
        world.end("a", Ending::Drained);
        world.restart_coordinator();
        world.pass(120_000);
        assert!(world.leases().is_empty() && world.status().checkpoint.as_ref().unwrap().published);
        assert_eq!(world.stall(), halts.then_some(HALTED));
        assert_eq!(world.coordinator.demand().workers, if halts { 2 } else { 0 });
    }
}

#[test]
fn a_job_whose_checkpoint_cannot_be_published_until_an_edit_halts_at_once() {
    let mut world = World::with(&["a"]);
    world.commit("a", 1, 1);
    for _ in ["the ordinary epoch", "the one that is to publish"] {
        assert!(world.stall().is_none());
        world.end("a", Ending::Failed(Failure::new(FailureKind::Job, "the topic refuses a record")));
        world.pass(2000);
    }
    assert_eq!((world.stall(), world.leases().len()), (Some(HALTED), 0));
    assert_eq!(world.notices.iter().filter(|cause| cause.reason == "PublishAbandoned").count(), 1);
}

#[test]
fn status_fits_with_a_thousand_workers_and_the_most_shards() {
    let mut world = World::with(&[]);
    (world.job.spec.common.workers, world.job.spec.shards) = (1000, 4096);
    world.step(CoordinatorInput::Edited(Box::new(world.job.clone())));
    let names = Vec::from_iter((0..1000).map(|n| &*format!("{n:063}").leak()));
    world.frozen = names.clone();
    names.iter().for_each(|name| world.start(name));
    assert_eq!(world.status().leases.len(), 1000);
    world.report(names[0], |report| report.stall = Some(Stall::Function("x".repeat(1 << 20))));
    assert!(world.status().common.holding(ConditionType::Stalled).is_some());
    assert!(json!(world.status()).to_string().len() < 256 << 10);
}
