//! Takes each input to the part that it concerns, then ends or begins an epoch and answers workers.

use std::time::Duration;

use jiff::Timestamp;
use slatemill_crds::{ConditionType, StreamJob, StreamJobStatus};
use slatemill_protocol::stream::{
    Activity, Assignment, Commit, Ending, Epoch, Order, Orders, Report, Request,
};
use slatemill_protocol::{Failure, FailureKind, WorkerId};

use super::autoscaler::Autoscaler;
use super::balance::{LoadSample, Rebalancer};
use super::epochs::Epochs;
use super::health::{HALTED, Health};
use super::poison::PoisonSearch;
use super::shutdown::Shutdown;
use super::state::JobState;
use super::workers::WorkerRegistry;
use super::{commits, lease_expiry, leases, scaling, summary};
use crate::machine::later;
use crate::summary::{WORKER_CRASHED, WORKER_INCOMPATIBLE, finish, invalid, notice, warning};
use crate::{Cause, Coordinator, CoordinatorInput, Demand, Effect, RequestId, WorkerLoss};

const WORKER_LOST: &str = "WorkerLost";

pub struct StreamCoordinator {
    state: JobState,
    workers: WorkerRegistry,
    epochs: Epochs,
    shutdown: Shutdown,
    health: Health,
    poison_search: PoisonSearch,
    rebalancer: Rebalancer,
    autoscaler: Autoscaler,
    /// How a worker failed before its first report, until another has made one.
    startup_failure: Option<Cause>,
    /// When the rate in status has gone stale.
    rate_expiry: Timestamp,
    /// The time of the current step, or else of the last.
    now: Timestamp,
    effects: Vec<Effect<Orders>>,
}

impl Coordinator for StreamCoordinator {
    type Job = StreamJob;
    type Request = Request;
    type Reply = Orders;

    fn resume(job: &StreamJob, now: Timestamp) -> Self {
        let mut status = job.status.clone().unwrap_or_default();
        // The spec was edited while no coordinator was looking, and nothing says which fields.
        let edited = status.common.observed_generation != job.metadata.generation;
        if edited {
            status.worker_generation = job.metadata.generation.unwrap_or_default();
        }
        let mut health = Health::default();
        if let Some(stall) =
            status.common.holding(ConditionType::Stalled).filter(|s| s.reason == HALTED && !edited)
        {
            health.record_failure(&Failure::new(FailureKind::Job, &stall.message));
        }
        let ready = status.common.holding(ConditionType::Ready).is_some();
        let holders = status.leases.iter().map(|lease| WorkerId(lease.holder.clone()));
        Self {
            workers: WorkerRegistry::of(holders, now),
            epochs: Epochs { last_end: now, draining_since: None, flowing_since: ready.then_some(now) },
            shutdown: Shutdown::resume(&status),
            rate_expiry: summary::rate_expiry(&job.spec, &status, now),
            state: JobState { job: job.clone(), status, invalid: invalid(job), environment: None },
            health,
            poison_search: PoisonSearch::default(),
            rebalancer: Rebalancer::default(),
            autoscaler: Autoscaler::new(now),
            startup_failure: None,
            now,
            effects: Vec::new(),
        }
    }

    fn step(&mut self, input: CoordinatorInput<Self>, now: Timestamp) -> Vec<Effect<Orders>> {
        self.now = now;
        match input {
            CoordinatorInput::Edited(job) => self.edit(*job),
            CoordinatorInput::Environment(environment) => {
                // No holder has outlived the last coordinator, so there is no term to wait out.
                if self.state.environment.is_none() && environment.workers == 0 {
                    self.epochs.end(&mut self.state, now);
                    self.workers = WorkerRegistry::default();
                }
                self.state.environment = Some(environment);
            }
            CoordinatorInput::Request { request_id, worker, request } => match request {
                Request::Report(report) => self.take_report(request_id, &worker, report),
                Request::Commit(commit) => {
                    self.commit(&worker, &commit);
                    self.reply(request_id, Order::Continue);
                }
                Request::Purge(epoch) => {
                    let is_due = self.shutdown.must_purge(&self.state);
                    self.confirm(request_id, is_due && self.state.is_led_by(&worker, epoch))
                }
                Request::Confirm(epoch) => self.confirm(request_id, self.state.is_led_by(&worker, epoch)),
            },
            CoordinatorInput::WorkerLost(worker, loss) => self.take_loss(&worker, loss),
            CoordinatorInput::Wake => self.expire_leases(),
        }
        let is_flowing = self.epochs.flowing_since.is_some() && self.epochs.draining_since.is_none();
        self.effects.extend(scaling::update(&mut self.state, &mut self.autoscaler, is_flowing, now));
        self.reconcile();
        self.describe();
        self.answer_reports();
        std::mem::take(&mut self.effects)
    }

    fn status(&self) -> &StreamJobStatus {
        &self.state.status
    }

    fn demand(&self) -> Demand {
        let (state, is_owed) = (&self.state, self.shutdown.needs_epoch(&self.state, &self.health));
        let workers = match (state.should_run(), state.is_live()) {
            (true, _) => state.workers().max(is_owed.into()),
            // A draining epoch needs its members. When there are more workers than these, the newest go.
            (false, true) => state.workers().max(state.status.leases.len() as u32),
            (false, false) => is_owed.into(),
        };
        let is_over = state.status.common.is_finished() || state.is_deleted();
        Demand { workers, is_done: is_over && !state.is_live() && !is_owed }
    }

    fn wake_at(&self) -> Option<Timestamp> {
        let times = [
            self.workers.waiting().map(|(_, _, since)| later(since, self.heartbeat())).min(),
            self.epochs.drain_deadline(),
            self.next_epoch_at(),
            self.epochs.flowing_since.and_then(|since| self.health.healthy_at(since)),
            self.state.checkpoint().map(|_| self.rate_expiry),
            self.shutdown.deadline(&self.state),
            self.state.status.autoscale.as_ref().map(|_| self.autoscaler.next_decision()),
        ];
        // Only a lease waits for `Wake`. Every other time that has passed was acted on in the last step.
        let expiry = lease_expiry::next(&self.workers, self.state.lease_duration());
        times.into_iter().flatten().filter(|time| *time > self.now).chain(expiry).min()
    }
}

impl StreamCoordinator {
    fn edit(&mut self, job: StreamJob) {
        let (old, mut unscaled) = (&self.state.job, job.spec.clone());
        (unscaled.common.workers, unscaled.common.autoscale) =
            (old.spec.common.workers, old.spec.common.autoscale);
        if unscaled != old.spec {
            (self.health, self.poison_search) = Default::default();
        }
        unscaled.common.suspend = old.spec.common.suspend;
        if unscaled != old.spec {
            self.state.status.worker_generation = job.metadata.generation.unwrap_or_default();
            self.rebalancer = Rebalancer::default();
        }
        self.shutdown.publish_abandoned &= job.metadata.deletion_timestamp == old.metadata.deletion_timestamp;
        (self.state.invalid, self.state.job) = (invalid(&job), job);
    }

    fn take_report(&mut self, request_id: RequestId, worker: &WorkerId, report: Report) {
        self.startup_failure.take_if(|_| self.workers.report(worker).is_none());
        let (outcome, superseded) = self.workers.record(worker, request_id, report, self.now);
        if let Some(request_id) = superseded {
            self.reply(request_id, Order::Continue);
        }
        if let Some(outcome) = outcome.filter(|outcome| outcome.epoch == self.state.status.epoch) {
            self.take_ending(worker, outcome.ending);
        }
    }

    /// Takes a worker's word on how the latest epoch ended. Several may give theirs, in any order.
    fn take_ending(&mut self, worker: &WorkerId, ending: Ending) {
        let first = self.state.holds_lease(worker);
        self.effects.extend(self.shutdown.record_ending(&self.state, &ending, first));
        match ending {
            // An edit may have given the job more to read.
            Ending::Finished if first && !self.is_outdated(worker) => {
                self.health.reset();
                let message = "every source is read, and every sink is published".into();
                self.effects.push(finish(&mut self.state.status.common, Ok(message), self.now));
            }
            Ending::PeerLost { peer, cause } if first => {
                self.record_lost_holder(format!("{worker} lost {peer}: {cause}"));
                if self.health.keeps_failing() {
                    self.dismiss(&peer);
                }
            }
            Ending::Revoked | Ending::Drained | Ending::Finished | Ending::PeerLost { .. } => {}
            // An edit may have fixed what an older worker tripped on.
            Ending::Failed(_) | Ending::NotOwner(_) if self.is_outdated(worker) => {}
            Ending::NotOwner(cause) => self.health.record_failure(&Failure::new(FailureKind::Job, cause)),
            Ending::Failed(failure) => {
                if first {
                    self.health.record_failed_epoch(self.now);
                }
                self.health.record_failure(&failure);
                // A new pod picks up a corrected Secret, and has an empty scratch disk.
                let new_pod_may_help =
                    matches!(failure.kind, FailureKind::StoreRefused | FailureKind::Attempt);
                if self.health.keeps_failing() && new_pod_may_help {
                    self.dismiss(worker);
                }
            }
        }
        if first {
            self.epochs.end(&mut self.state, self.now);
        }
    }

    fn commit(&mut self, worker: &WorkerId, commit: &Commit) {
        if !commits::is_allowed(&self.state, worker, commit.id) {
            return;
        }
        self.rate_expiry = summary::rate_expiry(&self.state.job.spec, &self.state.status, self.now);
        commits::record(&mut self.state.status, commit, self.now);
        self.effects.extend(commit.warnings.iter().map(|message| warning("FileWarning", message)));
        self.effects.extend(commit.alerts.iter().map(|(reason, message)| warning(reason, message)));
        self.health.reset();
        self.poison_search.record_checkpoint();
        if self.state.status.autoscale.is_some() {
            self.autoscaler.record(scaling::sample_of(commit), self.now);
        }
        if let Some(load) = commit.measures.load.as_ref().filter(|_| self.epochs.draining_since.is_none()) {
            self.rebalance(&load.shards, commit.measures.busy.iter().copied().max().unwrap_or_default());
        }
    }

    fn rebalance(&mut self, load: &[u64], busiest: u32) {
        let (leases, shards) = (&self.state.status.leases, self.state.job.spec.shards);
        let members = leases::members(leases, &self.workers).filter(|_| load.len() == shards as usize);
        let Some(members) = members else { return };
        let threads = &Vec::from_iter(members.iter().map(|member| member.threads));
        let sample = LoadSample { placement: &leases::placement_of(leases, shards), threads, load, busiest };
        if let Some(skew) = self.rebalancer.evaluate(&sample, self.now) {
            self.epochs.draining_since = Some(self.now);
            let message =
                format!("one worker has {skew:.1} times the mean load, so the shards are reassigned");
            self.effects.push(notice("ShardsMoved", message));
        }
    }

    fn take_loss(&mut self, worker: &WorkerId, loss: WorkerLoss) {
        if self.workers.is_gone(worker) {
            return;
        }
        let holder = self.state.holds_lease(worker);
        if let WorkerLoss::Killed { is_out_of_memory, call } = loss {
            self.poison_search.record_kill(is_out_of_memory, call, self.now);
        }
        if let Some(how) = loss.fault() {
            let cause = Cause::new(WORKER_CRASHED, format!("worker {worker} {how}"));
            if holder {
                self.health.record_failed_epoch(self.now);
            } else if self.workers.report(worker).is_none() {
                self.startup_failure = Some(cause.clone());
            }
            self.effects.push(warning(WORKER_LOST, &cause.message));
            self.health.record_loss(cause);
        } else if let WorkerLoss::Incompatible(message) = loss {
            self.startup_failure = Some(Cause::new(WORKER_INCOMPATIBLE, message));
        } else if holder {
            self.effects.push(warning(WORKER_LOST, &format!("worker {worker} is gone")));
        }
        self.remove_worker(worker);
    }

    fn expire_leases(&mut self) {
        for worker in lease_expiry::expired(&self.workers, self.state.lease_duration(), self.now) {
            if self.state.holds_lease(&worker) {
                let term = self.state.job.spec.common.lease_duration;
                self.record_lost_holder(format!("{worker} was silent for {term}"));
            }
            self.dismiss(&worker);
            self.remove_worker(&worker);
        }
    }

    fn record_lost_holder(&mut self, message: String) {
        self.effects.push(warning(WORKER_LOST, &message));
        self.health.record_failed_epoch(self.now);
        self.health.record_loss(Cause::new("WorkersFailing", message));
    }

    fn remove_worker(&mut self, worker: &WorkerId) {
        if self.state.holds_lease(worker) {
            self.epochs.end(&mut self.state, self.now);
        }
        if let Some(request_id) = self.workers.forget(worker) {
            self.reply(request_id, Order::Wait(String::new()));
        }
    }

    fn dismiss(&mut self, worker: &WorkerId) {
        self.effects.extend(self.workers.dismiss(worker).then(|| Effect::Dismiss(worker.clone())));
    }

    /// Brings the leases in line with the spec, the workers and the time.
    fn reconcile(&mut self) {
        let is_overdue =
            self.shutdown.abandon_overdue(&self.state, &self.health, &mut self.effects, self.now);
        // As one does that was told to exit before it could join.
        let has_declined =
            self.any_holder(|report| report.leaving && matches!(report.activity, Activity::Idle(_)));
        if is_overdue || has_declined || self.has_come(self.epochs.drain_deadline()) {
            self.epochs.end(&mut self.state, self.now);
        }
        if self.state.is_live() { self.reconcile_live() } else { self.reconcile_idle() }
    }

    fn reconcile_live(&mut self) {
        let flowing_since = self.epochs.observe_flow(&self.state, &self.workers, self.now);
        if self.has_come(flowing_since.and_then(|since| self.health.healthy_at(since))) {
            self.health.reset();
        }
        let generation = self.state.status.worker_generation;
        let loses_a_holder = self.any_holder(|report| report.leaving || report.generation < generation);
        if loses_a_holder || self.has_come(self.next_epoch_at()) || !self.state.should_run() {
            self.epochs.draining_since.get_or_insert(self.now);
        }
    }

    fn reconcile_idle(&mut self) {
        let last = self.state.checkpoint();
        if let Some(checkpoint) = &mut self.state.status.checkpoint {
            checkpoint.published |= self.workers.reports().any(|(_, report)| report.published == last);
        }
        let outdated = self.workers.reports().map(|(worker, _)| worker).filter(|it| self.is_outdated(it));
        Vec::from_iter(outdated.cloned()).iter().for_each(|worker| self.dismiss(worker));
        if self.has_come(self.next_epoch_at()) {
            self.begin_epoch();
        }
    }

    fn begin_epoch(&mut self) {
        let available = self.workers.available(self.state.status.worker_generation).take(self.wanted());
        let (holders, threads): (Vec<_>, Vec<_>) =
            available.filter_map(|(holder, _)| Some((holder, self.workers.report(holder)?.threads))).unzip();
        let placement = self.rebalancer.place(self.state.job.spec.shards as usize, &threads);
        let epoch = Epoch(self.state.status.epoch.0 + 1);
        self.state.status.leases = leases::grant(epoch, &holders, &placement, self.now);
        self.state.status.epoch = epoch;
        self.autoscaler.settle(self.now);
        self.epochs.draining_since =
            self.shutdown.record_epoch(&self.state, &self.health).then_some(self.now);
        let from = self.state.checkpoint().map(|last| format!(", from checkpoint {}", last.number));
        let message =
            format!("epoch {epoch} began on {} worker(s){}", threads.len(), from.unwrap_or_default());
        self.effects.push(notice("EpochBegan", message));
    }

    fn describe(&mut self) {
        let is_short = self.state.status.leases.len() < self.wanted();
        let fallback = self.startup_failure.as_ref().filter(|_| is_short);
        let mut stalled = summary::stalled(&self.state, &self.health, &self.workers, fallback);
        let mut waiting = self.state.waiting().cloned();
        // Whoever sees `Halted` may take the sinks to be whole, and a local run exits on it.
        if self.shutdown.must_publish(&self.state, &self.health) && self.health.is_halted() {
            waiting = stalled.take().map(|cause| Cause::new("Publishing", cause.message));
        }
        if !self.state.is_live() || self.rate_expiry <= self.now {
            summary::clear_rates(&mut self.state.status);
        }
        let is_flowing = self.epochs.flowing_since.is_some();
        self.effects.extend(summary::describe(&mut self.state, stalled, waiting, is_flowing, self.now));
    }

    /// Answers each waiting report for which there is news, or whose heartbeat is due.
    fn answer_reports(&mut self) {
        let answers = self.workers.waiting().filter_map(|(worker, report, since)| {
            let (order, news) = self.epochs.order_for(worker, report, &self.state, || self.assignment());
            (news || later(since, self.heartbeat()) <= self.now).then(|| (worker.clone(), order, news))
        });
        for (worker, order, news) in Vec::from_iter(answers) {
            // From a stale status, an order to wait would tell a client that a committed post was rolled back.
            self.effects.extend(news.then_some(Effect::VerifyStatus));
            if let Some(request_id) = self.workers.take_request(&worker) {
                self.reply(request_id, order);
            }
        }
    }

    /// The live epoch, once this coordinator has heard from all its members.
    pub(super) fn assignment(&self) -> Option<Assignment> {
        let clean_up = self.shutdown.is_cleaning_up(&self.state);
        Some(Assignment {
            epoch: self.state.status.epoch,
            members: leases::members(&self.state.status.leases, &self.workers)?,
            secret: self.workers.report(&self.state.leader()?)?.secret,
            drain: self.epochs.draining_since.is_some(),
            clean_up,
            purge: clean_up && self.shutdown.must_purge(&self.state),
            poison: self.poison_search.poison(self.now),
        })
    }

    fn confirm(&mut self, request_id: RequestId, yes: bool) {
        self.effects.push(Effect::VerifyStatus);
        self.reply(request_id, if yes { Order::Continue } else { Order::Wait(String::new()) });
    }

    fn reply(&mut self, request_id: RequestId, order: Order) {
        self.effects.push(Effect::Reply(request_id, Orders { checkpoint: self.state.checkpoint(), order }));
    }

    /// How many holders the next epoch should have.
    fn wanted(&self) -> usize {
        let (spec, may_run) = (&self.state.job.spec, self.state.should_run() && !self.health.is_halted());
        let holders = if may_run { self.state.workers().min(spec.shards) as usize } else { 0 };
        if self.shutdown.needs_epoch(&self.state, &self.health) { 1 } else { holders }
    }

    fn next_epoch_at(&self) -> Option<Timestamp> {
        Some(self.epochs.next_at(self.wanted(), &self.state, &self.workers)?.max(self.health.retry_at()))
    }

    fn any_holder(&self, test: impl Fn(&Report) -> bool) -> bool {
        self.workers.reports().any(|(worker, report)| test(report) && self.state.holds_lease(worker))
    }

    fn is_outdated(&self, worker: &WorkerId) -> bool {
        self.workers.report(worker).is_some_and(|it| it.generation < self.state.status.worker_generation)
    }

    fn has_come(&self, time: Option<Timestamp>) -> bool {
        time.is_some_and(|time| time <= self.now)
    }

    /// How long a report may wait for its answer.
    fn heartbeat(&self) -> Duration {
        (self.state.lease_duration() / 4).min(Duration::from_secs(10))
    }
}
