//! The bookkeeping of tasks and leases in a status. It holds two invariants: a task never uses an attempt number
//! twice, and a finished task has no lease.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use slatemill_crds::batch::{Attempt, AttemptId, Lease, Pipeline, Retry, Rounds, Stage, StageTasks, TaskId};
use slatemill_crds::{MapReduceJob, MapReduceJobStatus};
use slatemill_protocol::WorkerId;
use slatemill_protocol::batch::{AttemptOutput, Committed, Grant, TaskCounts};

use super::graph::{self, Graph};
use super::{mend, rounds};

pub(super) struct TaskTable {
    pub status: MapReduceJobStatus,
    /// Empty while the spec is invalid, and then nothing but cleaning runs.
    pub pipeline: Pipeline,
}

impl TaskTable {
    pub fn new(mut status: MapReduceJobStatus, pipeline: Pipeline) -> Self {
        status.tasks.plan.total = 1;
        Self { status, pipeline }
    }

    pub fn graph(&self) -> Graph<'_> {
        Graph { pipeline: &self.pipeline, tasks: &self.status.tasks }
    }

    fn stage_mut(&mut self, stage: Stage) -> &mut StageTasks {
        self.status.tasks.get_mut(stage).expect("a round leaves status only when it has no leases")
    }

    /// Whether any lease was ever granted, so that the store may hold something.
    pub fn has_begun(&self) -> bool {
        self.status.tasks.plan.highest_attempt.is_some()
    }

    /// Whether parts may be showing. Only a failure cuts that short, because stopping would leave some of the output.
    /// That holds too while a part that the store has lost is made again.
    pub fn is_publishing(&self) -> bool {
        self.status.tasks.publish.highest_attempt.is_some() && !self.status.common.is_finished()
    }

    pub fn set_counts(&mut self, counts: TaskCounts) {
        graph::lay_out(&self.pipeline, counts, &mut self.status.tasks);
        self.status.tasks.rounds =
            self.pipeline.repeat.as_ref().map(|_| Rounds { round: 1, ..Rounds::default() });
    }

    /// Takes back what status has of the rounds, so that a mended job does not go on from them.
    pub fn forget_rounds(&mut self) {
        self.status.tasks.previous_round.clear();
        let repeated = self.status.tasks.steps.iter().filter(|step| step.round > 0);
        self.restart(&Vec::from_iter(repeated.flat_map(|step| step.id().stages())));
    }

    /// How many tasks could have a lease now.
    pub fn runnable(&self) -> u32 {
        let stages = self.graph().ready().into_iter().map(|stage| &self.status.tasks[stage]);
        stages.map(|tasks| tasks.total - tasks.done.len()).sum()
    }

    pub fn holds(&self, worker: &WorkerId, id: AttemptId) -> bool {
        self.leases_of(worker).any(|held| held == id)
    }

    pub fn leases_of(&self, worker: &WorkerId) -> impl Iterator<Item = AttemptId> {
        self.status.leases.iter().filter(|lease| lease.holder == worker.0).map(|lease| lease.id)
    }

    /// Every holder's leases, for a pass over all workers.
    pub fn by_holder(&self) -> BTreeMap<&str, Vec<AttemptId>> {
        let mut by_holder = BTreeMap::<_, Vec<_>>::new();
        for lease in &self.status.leases {
            by_holder.entry(lease.holder.as_str()).or_default().push(lease.id);
        }
        by_holder
    }

    pub fn leases_on(&self, task: TaskId) -> impl Iterator<Item = &Lease> {
        self.status.leases.iter().filter(move |lease| lease.id.task == task)
    }

    pub fn has_won(&self, id: AttemptId) -> bool {
        let stage_tasks = &self.status.tasks[id.task.stage];
        stage_tasks.done.contains(id.task.index) && stage_tasks.winners.of(id.task.index) == id.attempt
    }

    /// The first `limit` tasks of a stage that are neither done nor leased. Lowest first, which puts retries ahead of
    /// fresh tasks and so keeps both `retries` and the ranges of `done` short.
    pub fn unleased(&self, stage: Stage, limit: usize) -> Vec<TaskId> {
        let stage_tasks = &self.status.tasks[stage];
        if limit == 0 {
            return Vec::new();
        }
        let tasks = self.status.leases.iter().map(|lease| lease.id.task);
        let mut leased: Vec<_> = tasks.filter(|task| task.stage == stage).map(|task| task.index).collect();
        leased.sort_unstable();
        let all = 0..stage_tasks.total;
        let unleased = stage_tasks.done.missing(&all).filter(|index| leased.binary_search(index).is_err());
        unleased.map(|index| TaskId { stage, index }).take(limit).collect()
    }

    pub fn lease(&mut self, task: TaskId, worker: &WorkerId, now: Timestamp) -> AttemptId {
        let live = self.leases_on(task).map(|lease| lease.id.attempt).max();
        if task.stage == Stage::REDUCE && self.status.tasks.reduce.highest_attempt.is_none() {
            self.status.counters_before_reduce = self.status.common.counters.clone();
        }
        let stage_tasks = self.stage_mut(task.stage);
        // Planted fault (batch, default): an attempt's number is used again.
        let ended = stage_tasks.retries.of(task.index).map(|retry| retry.last_attempt);
        let attempt = live.max(ended).map_or(Attempt::FIRST, |last| Attempt(last.0 + 1));
        stage_tasks.highest_attempt = stage_tasks.highest_attempt.max(Some(attempt));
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
    pub fn fail(&mut self, id: AttemptId) -> u32 {
        let retry = self.end(id);
        retry.failures += 1;
        retry.failures
    }

    /// Ends a worker's leases at no cost to their tasks.
    pub fn release_all(&mut self, worker: &WorkerId) {
        Vec::from_iter(self.leases_of(worker)).into_iter().for_each(|id| self.release(id));
    }

    fn end(&mut self, id: AttemptId) -> &mut Retry {
        self.status.leases.retain(|lease| lease.id != id);
        self.stage_mut(id.task.stage).retries.ended(id.task.index, id.attempt)
    }

    /// Makes `id` its task's winner and ends every lease on the task. Says whether its counters are new.
    pub fn commit(
        &mut self,
        id: AttemptId,
        AttemptOutput { has_files, is_reused, .. }: &AttemptOutput,
    ) -> bool {
        self.status.leases.retain(|lease| lease.id.task != id.task);
        let stage_tasks = self.stage_mut(id.task.stage);
        stage_tasks.done.insert(id.task.index);
        if *is_reused {
            stage_tasks.reused.insert(id.task.index);
        }
        if *has_files {
            stage_tasks.with_files.insert(id.task.index);
        }
        stage_tasks.winners.set(id.task.index, id.attempt);
        !stage_tasks.retries.remove(id.task.index).is_some_and(|retry| retry.counted)
    }

    /// Puts a finished task back to be run. The numbers of the attempts that it beat were not kept, so the next one
    /// starts above the stage's highest.
    pub fn reopen(&mut self, TaskId { stage, index }: TaskId) {
        let stage_tasks = self.stage_mut(stage);
        stage_tasks.done.remove(index);
        stage_tasks.with_files.remove(index);
        stage_tasks.reused.remove(index);
        let retry = stage_tasks.retries.ended(index, stage_tasks.highest_attempt.unwrap_or(Attempt::FIRST));
        // Planted fault (batch, skip): a task that is run again is counted again.
        *retry = Retry { counted: true, ..*retry };
    }

    /// Takes back every attempt of `stages`, running or committed. Gives how many had committed.
    pub fn restart(&mut self, stages: &[Stage]) -> u32 {
        self.release_unless(|stage| stage != Stage::Publish && !stages.contains(&stage));
        let mut undone = 0;
        for &stage in stages {
            let done = self.status.tasks[stage].done.clone();
            done.ranges().flatten().for_each(|index| self.reopen(TaskId { stage, index }));
            undone += done.len();
        }
        let status = &mut self.status;
        // Only a job of one step has these, and not in a status of format 1. Without them each task's first counts stand.
        if stages.contains(&Stage::REDUCE) && !status.counters_before_reduce.is_empty() {
            status.partitions.clear();
            status.common.counters = status.counters_before_reduce.clone();
            for &stage in stages {
                self.stage_mut(stage).retries.uncount();
            }
        }
        undone
    }

    /// Ends, at no cost, the leases of every stage that `keep` turns down.
    pub fn release_unless(&mut self, keep: impl Fn(Stage) -> bool) {
        for Lease { id, .. } in
            Vec::from_iter(self.status.leases.extract_if(.., |lease| !keep(lease.id.task.stage)))
        {
            self.stage_mut(id.task.stage).retries.ended(id.task.index, id.attempt);
        }
    }

    pub fn skip_cleaning(&mut self) {
        self.status.leases.clear();
        self.status.tasks.clean = Default::default();
    }

    pub fn grant_for(&self, id: AttemptId, job: &MapReduceJob) -> Grant {
        let (graph, tasks, stage) = (self.graph(), &self.status.tasks, id.task.stage);
        let (round, mut upstream, mut with_files) = (graph.round(), graph.upstream(stage), Vec::new());
        if stage == Stage::Publish {
            let writers = self.pipeline.steps.iter().filter(|(_, step)| step.writes.is_some());
            upstream.extend(writers.map(|(number, step)| step.last_stage(self.pipeline.id(*number, round))));
            with_files.extend(tasks.rounds.iter().flat_map(|rounds| &rounds.with_files));
            with_files.extend(tasks.parallel().flat_map(|stage| rounds::with_files(stage, &tasks[stage])));
        }
        let keep = (stage == Stage::Clean).then(|| mend::tasks_to_keep(job, &self.status, graph)).flatten();
        upstream.extend(keep.iter().flatten().map(|(stage, _)| *stage));
        let committed = |stage| Committed {
            stage,
            tasks: tasks[stage].total,
            // Planted fault (batch, default): reducers read each map task's first attempt, not its winner.
            winners: tasks[stage].winners.clone(),
        };
        let upstream = upstream.into_iter().map(committed).collect();
        let free = if id.task.index == 0 { graph.unneeded(stage) } else { Vec::new() };
        let is_remake = tasks[stage].retries.of(id.task.index).is_some_and(|retry| retry.counted);
        let image = self.status.common.code.as_ref().and_then(|code| code.image.clone());
        Grant {
            id,
            plan: tasks.plan.winners.of(0),
            round,
            upstream,
            with_files,
            free,
            keep,
            timeout: job.spec.task_timeout.0,
            is_remake,
            image,
        }
    }

    /// A task's name in a message: with that of its step, in a pipeline.
    pub fn title(&self, task: TaskId) -> String {
        let step = self.status.tasks.steps.iter().find(|step| Some(step.id()) == task.stage.step());
        step.map_or(task.to_string(), |step| format!("{task} ({})", step.name))
    }
}
