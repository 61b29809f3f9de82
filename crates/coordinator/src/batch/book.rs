//! The bookkeeping of tasks and leases in a status. It holds two invariants: a task never uses an attempt number
//! twice, and a finished task has no lease.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use slatemill_crds::MapReduceJobStatus;
use slatemill_crds::batch::{Attempt, AttemptId, Lease, Retry, Stage, TaskId};
use slatemill_protocol::WorkerId;
use slatemill_protocol::batch::{Grant, Shape, Work};

pub(super) struct Book {
    pub status: MapReduceJobStatus,
}

impl Book {
    pub fn open(mut status: MapReduceJobStatus) -> Self {
        status.tasks.plan.total = 1;
        Self { status }
    }

    /// Whether any lease was ever granted, so that the store may hold something.
    pub fn has_begun(&self) -> bool {
        self.status.tasks.plan.highest_attempt.is_some()
    }

    pub fn lay_out(&mut self, shape: Shape) {
        let tasks = &mut self.status.tasks;
        (tasks.map.total, tasks.reduce.total, tasks.publish.total) = (shape.maps, shape.reducers, 1);
    }

    pub fn holds(&self, worker: &WorkerId, id: AttemptId) -> bool {
        self.leases_of(worker).any(|held| held == id)
    }

    pub fn leases_of(&self, worker: &WorkerId) -> impl Iterator<Item = AttemptId> {
        self.status.leases.iter().filter(|lease| lease.holder == worker.0).map(|lease| lease.id)
    }

    pub fn leases_on(&self, task: TaskId) -> impl Iterator<Item = &Lease> {
        self.status.leases.iter().filter(move |lease| lease.id.task == task)
    }

    pub fn has_won(&self, id: AttemptId) -> bool {
        let ledger = &self.status.tasks[id.task.stage];
        ledger.done.contains(id.task.index) && ledger.winners.of(id.task.index) == id.attempt
    }

    /// The first `limit` tasks of a stage that are neither done nor leased. Lowest first, which puts retries ahead of
    /// fresh tasks and so keeps both `retries` and the ranges of `done` short.
    pub fn unleased(&self, stage: Stage, limit: usize) -> Vec<TaskId> {
        let ledger = &self.status.tasks[stage];
        if limit == 0 {
            return Vec::new();
        }
        let tasks = self.status.leases.iter().map(|lease| lease.id.task);
        let mut leased: Vec<_> = tasks.filter(|task| task.stage == stage).map(|task| task.index).collect();
        leased.sort_unstable();
        (ledger.done.missing(&(0..ledger.total)).filter(|index| leased.binary_search(index).is_err()))
            .map(|index| TaskId { stage, index })
            .take(limit)
            .collect()
    }

    pub fn lease(&mut self, task: TaskId, worker: &WorkerId, now: Timestamp) -> AttemptId {
        let live = self.leases_on(task).map(|lease| lease.id.attempt).max();
        let ledger = &mut self.status.tasks[task.stage];
        let ended =
            ledger.retries.iter().find(|retry| retry.index == task.index).map(|retry| retry.last_attempt);
        let attempt = live.max(ended).map_or(Attempt::FIRST, |last| Attempt(last.0 + 1));
        ledger.highest_attempt = ledger.highest_attempt.max(Some(attempt));
        // From the first lease on, the store may hold something to clean.
        if task.stage == Stage::Plan {
            self.status.tasks.clean.total = 1;
        }
        let id = AttemptId { task, attempt };
        self.status.leases.push(Lease { id, holder: worker.0.clone(), acquire_time: Time(now) });
        id
    }

    /// Ends a lease at no cost to its task.
    pub fn release(&mut self, id: AttemptId) {
        self.end(id);
    }

    /// Ends a lease as a failure, and gives the task's number of failures.
    pub fn charge(&mut self, id: AttemptId) -> u32 {
        let retry = self.end(id);
        retry.failures += 1;
        retry.failures
    }

    fn end(&mut self, id: AttemptId) -> &mut Retry {
        self.status.leases.retain(|lease| lease.id != id);
        let retries = &mut self.status.tasks[id.task.stage].retries;
        let at = retries.iter().position(|retry| retry.index == id.task.index).unwrap_or_else(|| {
            retries.push(Retry {
                index: id.task.index,
                last_attempt: id.attempt,
                failures: 0,
                counted: false,
            });
            retries.len() - 1
        });
        retries[at].last_attempt = retries[at].last_attempt.max(id.attempt);
        &mut retries[at]
    }

    /// Makes `id` its task's winner and ends every lease on the task. Says whether its counters are new.
    pub fn commit(&mut self, id: AttemptId) -> bool {
        self.status.leases.retain(|lease| lease.id.task != id.task);
        let ledger = &mut self.status.tasks[id.task.stage];
        ledger.done.insert(id.task.index);
        ledger.winners.set(id.task.index, id.attempt);
        let retry = ledger.retries.extract_if(.., |retry| retry.index == id.task.index).next();
        !retry.is_some_and(|retry| retry.counted)
    }

    /// Puts a winner's task back to be run. The numbers of the attempts that it beat were not kept, so the next one
    /// starts above the stage's highest.
    pub fn reopen(&mut self, winner: AttemptId) {
        let ledger = &mut self.status.tasks[winner.task.stage];
        let last_attempt = ledger.highest_attempt.unwrap_or(winner.attempt);
        ledger.done.remove(winner.task.index);
        ledger.retries.push(Retry { index: winner.task.index, last_attempt, failures: 0, counted: true });
    }

    /// Ends, at no cost, the leases of every stage that `keep` turns down.
    pub fn release_unless(&mut self, keep: impl Fn(Stage) -> bool) {
        let ids: Vec<_> =
            self.status.leases.iter().map(|lease| lease.id).filter(|id| !keep(id.task.stage)).collect();
        ids.into_iter().for_each(|id| self.release(id));
    }

    pub fn skip_cleaning(&mut self) {
        self.status.leases.clear();
        self.status.tasks.clean = Default::default();
    }

    pub fn grant_for(&self, id: AttemptId, timeout: Duration) -> Grant {
        let tasks = &self.status.tasks;
        let plan = tasks.plan.winners.of(0);
        let last = if tasks.reduce.total > 0 { &tasks.reduce } else { &tasks.map };
        let work = match id.task.stage {
            Stage::Plan => Work::Plan,
            Stage::Map => Work::Map { plan },
            Stage::Reduce => Work::Reduce { plan, maps: tasks.map.winners.clone() },
            Stage::Publish => Work::Publish { plan, parts: last.winners.clone() },
            Stage::Clean => Work::Clean,
        };
        Grant { id, work, timeout }
    }
}
