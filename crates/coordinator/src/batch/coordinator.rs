//! Takes each input to the part that it concerns, then advances the job, grants leases and answers workers.

use std::time::Duration;

use jiff::Timestamp;
use slatemill_crds::batch::Pipeline;
use slatemill_crds::{MapReduceJob, MapReduceJobStatus, add_counters};
use slatemill_protocol::batch::{AttemptId, AttemptReport, AttemptState, Heartbeat, Reply, Request};
use slatemill_protocol::{Failure, FailureKind, WorkerId};

use super::attempts::Attempts;
use super::autoscaler::Autoscaler;
use super::health::Health;
use super::lease_expiry;
use super::lifecycle::Lifecycle;
use super::scheduler::Scheduler;
use super::task_table::TaskTable;
use super::workers::WorkerRegistry;
use crate::summary::{SCALED, STORE_REFUSED, STORE_UNAVAILABLE, notice};
use crate::{Cause, Coordinator, CoordinatorInput, Demand, Effect, RequestId};

/// The longest that a request with no news waits, which is how often a worker is heard.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// How long a worker that the store refuses is kept. Only a new pod reads a corrected Secret.
const REFUSED_WORKER_LIFE: Duration = Duration::from_secs(8);

/// Leases the tasks of a `MapReduceJob` to workers, stage by stage.
pub struct BatchCoordinator {
    lifecycle: Lifecycle,
    tasks: TaskTable,
    workers: WorkerRegistry,
    scheduler: Scheduler,
    health: Health,
    autoscaler: Autoscaler,
    effects: Vec<Effect<Reply>>,
    now: Timestamp,
}

impl Coordinator for BatchCoordinator {
    type Job = MapReduceJob;
    type Request = Request;
    type Reply = Reply;

    fn resume(job: &MapReduceJob, now: Timestamp) -> Self {
        let mut job = job.clone();
        let mut status = job.status.take().unwrap_or_default();
        // What it was handed is its own to delete, even if it never begins.
        if job.mends().is_some() && !status.common.is_finished() {
            status.tasks.clean.total = 1;
        }
        let tasks = TaskTable::new(status, Pipeline::of(&job.spec).unwrap_or_default());
        let leases = tasks.status.leases.iter().map(|lease| (WorkerId(lease.holder.clone()), lease.id));
        let workers = WorkerRegistry::of(leases, now);
        let (scheduler, health, autoscaler, effects) = Default::default();
        Self { lifecycle: Lifecycle::new(job), tasks, workers, scheduler, health, autoscaler, effects, now }
    }

    fn step(&mut self, input: CoordinatorInput<Self>, now: Timestamp) -> Vec<Effect<Reply>> {
        self.step_all(vec![input], now)
    }

    fn step_all(&mut self, inputs: Vec<CoordinatorInput<Self>>, now: Timestamp) -> Vec<Effect<Reply>> {
        self.now = now;
        let was_finished = self.tasks.status.common.is_finished();
        inputs.into_iter().for_each(|input| self.take(input));
        let Self { lifecycle, tasks, workers, scheduler, health, effects, .. } = self;
        lifecycle.advance(tasks, workers, health, effects, now);
        // What held the job up no longer matters once it has failed.
        health.stall.take_if(|_| !was_finished && tasks.status.common.is_finished());
        let is_backing_off = health.backoff_until.is_some_and(|until| now < until);
        if !is_backing_off {
            let stages = lifecycle.leasable_stages(tasks, workers, now);
            effects.extend(scheduler.schedule(&stages, &lifecycle.job, tasks, workers, now));
        }
        self.autoscale();
        self.answer();
        self.effects.extend(self.lifecycle.describe(&mut self.tasks, &self.workers, &self.health, now));
        std::mem::take(&mut self.effects)
    }

    fn status(&self) -> &MapReduceJobStatus {
        &self.tasks.status
    }

    fn demand(&self) -> Demand {
        self.lifecycle.demand(&self.tasks, self.autoscaler.workers)
    }

    fn wake_at(&self) -> Option<Timestamp> {
        let Self { lifecycle, tasks, workers, health, .. } = self;
        let own = [
            health.backoff_until,
            self.autoscaler.shrinks_at(),
            lifecycle.deadline(tasks),
            lifecycle.closing_deadline(tasks, workers),
        ];
        let coming = own.into_iter().flatten().filter(|time| *time > self.now);
        let expiry = lease_expiry::next(&lifecycle.job.spec.common, workers);
        coming.chain(workers.next_answer()).chain(expiry).min()
    }
}

impl BatchCoordinator {
    fn take(&mut self, input: CoordinatorInput<Self>) {
        match input {
            CoordinatorInput::Edited(job) => self.lifecycle.edit(*job),
            CoordinatorInput::Environment(environment) => {
                if environment.workers == 0 {
                    // No holder has outlived the last coordinator, so there is no term to wait out.
                    self.workers.take_unheard().iter().for_each(|holder| self.tasks.release_all(holder));
                }
                self.lifecycle.environment = environment;
            }
            CoordinatorInput::Request { request_id, worker, request: Request::Heartbeat(heartbeat) } => {
                self.take_heartbeat(request_id, &worker, heartbeat)
            }
            CoordinatorInput::Request { request_id, worker, request: Request::Confirm(id) } => {
                let revoked = Vec::from_iter((!self.tasks.holds(&worker, id)).then_some(id));
                let reply = Reply { revoked, ..Reply::default() };
                // Planted fault (batch, skip): a lease is confirmed from memory.
                self.effects.push(Effect::VerifyStatus);
                self.effects.push(Effect::Reply(request_id, reply));
            }
            CoordinatorInput::WorkerLost(worker, loss) => {
                if !self.workers.is_gone(&worker) {
                    let was_idle = self.tasks.leases_of(&worker).next().is_none();
                    let workers = self.lifecycle.job.spec.common.most_workers();
                    self.health.record_death(&worker, &loss, was_idle, workers);
                }
                self.remove_worker(&worker, loss.fault());
            }
            CoordinatorInput::Wake => {
                let spec = &self.lifecycle.job.spec.common;
                self.effects.extend(lease_expiry::expire(spec, &mut self.workers, &mut self.tasks, self.now));
                self.workers.prune(self.now);
            }
        }
    }

    fn autoscale(&mut self) {
        let Some(bounds) = self.lifecycle.job.spec.common.autoscale else { return };
        let (tasks, holders) = (self.tasks.runnable(), self.tasks.by_holder().len() as u32);
        let needed = tasks.div_ceil(self.workers.usual_slots()).max(holders);
        let is_running = self.lifecycle.demand(&self.tasks, 1).workers > 0 && !self.tasks.is_publishing();
        if let Some(before) = self.autoscaler.follow(bounds, needed, self.now).filter(|_| is_running) {
            let message =
                format!("from {before} to {} workers: {tasks} task(s) can run", self.autoscaler.workers);
            self.effects.push(notice(SCALED, message));
        }
    }

    fn attempts(&mut self) -> Attempts<'_> {
        let Self { lifecycle, tasks, effects, now, .. } = self;
        Attempts { job: &lifecycle.job, tasks, effects, now: *now }
    }

    fn take_heartbeat(&mut self, request_id: RequestId, worker: &WorkerId, mut heartbeat: Heartbeat) {
        if self.workers.has_heard_later(worker, heartbeat.sequence) {
            return self.effects.push(Effect::Reply(request_id, Reply::default()));
        }
        let mut reply = Reply::default();
        for report in std::mem::take(&mut heartbeat.reports) {
            let id = report.id;
            if self.take_report(worker, report) { reply.accepted.push(id) } else { reply.revoked.push(id) }
        }
        self.scheduler.record_progress(&heartbeat.held, self.now);
        let (leaving, term) = (heartbeat.leaving, self.lifecycle.job.spec.common.lease_term());
        let wait = if leaving { Duration::ZERO } else { HEARTBEAT.min(term / 3) };
        if let Some(superseded) = self.workers.record(worker, heartbeat, request_id, reply, self.now, wait) {
            self.effects.push(Effect::Reply(superseded, Reply::default()));
        }
        if leaving {
            self.remove_worker(worker, None);
        }
    }

    /// Records a report, and says whether it is accepted.
    fn take_report(
        &mut self,
        worker: &WorkerId,
        AttemptReport { id, took, result, store }: AttemptReport,
    ) -> bool {
        // Planted fault (batch, false): a report counts after its lease has ended.
        if !self.tasks.holds(worker, id) {
            let repeated = self.tasks.has_won(id);
            if !repeated && result.is_ok() {
                let message =
                    format!("{worker} finished {} attempt {} after its lease had ended", id.task, id.attempt);
                self.effects.push(notice("ReportRefused", message));
            }
            return repeated;
        }
        add_counters(&mut self.tasks.status.common.store, store);
        match result {
            Ok(output) if output.lost.is_empty() => {
                self.health.record_commit();
                self.scheduler.record_duration(id.task.stage, took);
                self.attempts().commit(id, output);
            }
            Ok(output) => self.attempts().rerun_lost(worker, id, &output.lost),
            Err(failure) => self.take_failure(worker, id, &failure),
        }
        true
    }

    fn take_failure(&mut self, worker: &WorkerId, id: AttemptId, failure: &Failure) {
        if failure.kind == FailureKind::Job {
            return self.attempts().fail_for_good(worker, id, &failure.message);
        }
        // Planted fault (batch, true): a store outage uses up an attempt.
        if failure.kind == FailureKind::Attempt {
            return self.attempts().fail(worker, id, &failure.message);
        }
        let reason =
            if failure.kind == FailureKind::StoreRefused { STORE_REFUSED } else { STORE_UNAVAILABLE };
        self.tasks.release(id);
        self.health.record_store_failure(Cause::new(reason, &failure.message), self.now);
        let is_old =
            self.workers.joined(worker).is_some_and(|joined| joined + REFUSED_WORKER_LIFE <= self.now);
        if failure.kind == FailureKind::StoreRefused && is_old {
            self.remove_worker(worker, None);
            self.effects.push(Effect::Dismiss(worker.clone()));
        }
    }

    /// Ends a worker's leases. A `crash` fails the attempts that were running.
    fn remove_worker(&mut self, worker: &WorkerId, crash: Option<&str>) {
        self.workers.mark_gone(worker, self.now);
        for id in Vec::from_iter(self.tasks.leases_of(worker)) {
            match crash.filter(|_| self.workers.state_of(worker, id) != Some(AttemptState::Queued)) {
                Some(how) => self.attempts().fail(worker, id, &format!("worker {worker} {how}")),
                None => self.tasks.release(id),
            }
        }
    }

    /// Answers each waiting worker that has news or has waited long enough.
    fn answer(&mut self) {
        let (tasks, job) = (&self.tasks, &self.lifecycle.job);
        let by_holder = tasks.by_holder();
        let replies = self.workers.answer(self.now, |worker, held| {
            let leases = by_holder.get(worker.0.as_str()).map_or(&[][..], Vec::as_slice);
            let is_named = |id: &AttemptId| held.iter().any(|held| held.id == *id);
            let lapsed =
                held.iter().filter(|held| held.state != AttemptState::Stopping && !leases.contains(&held.id));
            let grants = leases.iter().filter(|id| !is_named(id)).map(|id| tasks.grant_for(*id, job));
            (grants.collect(), lapsed.map(|held| held.id).collect())
        });
        // A grant or a revocation from a stale status would have an attempt run twice, over its own output.
        let binds = |effect: &_| matches!(effect, Effect::Reply(_, Reply { grants, revoked, .. }) if !grants.is_empty() || !revoked.is_empty());
        // Planted fault (batch, skip): a lease is granted again or revoked from memory.
        self.effects.extend(replies.iter().any(binds).then_some(Effect::VerifyStatus));
        self.effects.extend(replies);
    }
}
