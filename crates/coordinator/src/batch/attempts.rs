//! What the end of an attempt means for its task and its job.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use slatemill_crds::batch::FailedAttempt;
use slatemill_crds::{Form, MAX_COUNTER_NAME, MAX_COUNTERS, MapReduceJob, add_counters};
use slatemill_protocol::WorkerId;
use slatemill_protocol::batch::{
    AttemptId, AttemptOutput, DEAD_LETTERS, REDUCE_INPUT_RECORDS, Reply, Stage, StepId, Timings,
};

use super::lifecycle::{abandon_cleaning, fail_job};
use super::rounds;
use super::task_table::TaskTable;
use crate::summary::{clip, notice, warning};
use crate::{ATTEMPT_FAILED, BAD_INPUT, Cause, Effect, TASK_FAILED, clip_to};

const ERRORS_KEPT: usize = 5;
const WARNINGS_KEPT: usize = 10;
const AFTER_ROUNDS: &str = "and rounds that have ended cannot be run again; run the job anew";

/// Writes into status how attempts that still hold their leases have ended.
pub(super) struct Attempts<'a> {
    pub job: &'a MapReduceJob,
    pub tasks: &'a mut TaskTable,
    pub effects: &'a mut Vec<Effect<Reply>>,
    pub now: Timestamp,
}

impl Attempts<'_> {
    pub fn commit(&mut self, id: AttemptId, output: AttemptOutput) {
        if id.task.stage == Stage::REDUCE {
            let records =
                output.counters.get(REDUCE_INPUT_RECORDS).map_or(0, |records| records.unsigned_abs());
            self.tasks.status.rank_partition(id.task.index, records);
        }
        let is_first = self.tasks.commit(id, &output);
        if !is_first {
            self.follow_remade_task(id);
        }
        let step = id.task.stage.step().and_then(|step| self.tasks.pipeline.steps.get(&step.number));
        if let Some(step) = step.filter(|_| output.timings != Timings::default()) {
            self.tasks.status.timings.entry(step.spec.name.clone()).or_default().add(output.timings);
        }
        let is_in_round = id.task.stage.round() > 0;
        if let Some(rounds) = self.tasks.status.tasks.rounds.as_mut().filter(|_| is_first && is_in_round) {
            add_counters(&mut rounds.counters, output.counters.clone());
        }
        if is_first && !add_counters(&mut self.tasks.status.common.counters, output.counters) {
            self.warn(&format!(
                "some counters were dropped: a job has at most {MAX_COUNTERS}, with names of up to {MAX_COUNTER_NAME} bytes"
            ));
        }
        output.warnings.iter().for_each(|message| self.warn(message));
        let mut resumed = Ok(());
        if let Some(counts) = output.shape.filter(|_| id.task.stage == Stage::Plan) {
            self.tasks.set_counts(counts);
            let reused: u32 = output.reused.iter().map(|stage| stage.tasks.len()).sum();
            resumed = rounds::set_reused(&self.tasks.pipeline, &mut self.tasks.status, output.reused);
            self.tasks.status.input_version = output.input_version;
            let tasks = &self.tasks.status.tasks;
            let [maps, reducers]: [u32; 2] = ["map", "reduce"].map(|kind| {
                tasks.parallel().filter(|stage| stage.kind() == kind).map(|stage| tasks[stage].total).sum()
            });
            self.effects.push(notice("Planned", format!("{maps} map and {reducers} reduce tasks")));
            if reused > 0 && self.job.mends().is_some() {
                let message = format!("{reused} task(s) that the failed job had finished are not run again");
                self.effects.push(notice("WorkKept", message));
            }
        }
        if id.task.stage == Stage::Clean {
            self.tasks.status.kept_tasks = output.kept;
        }
        match resumed.and_then(|()| rounds::advance(&self.tasks.pipeline, &mut self.tasks.status)) {
            Ok(warnings) => warnings.iter().for_each(|message| self.warn(message)),
            // The job has failed for that very cause.
            Err(_) if id.task.stage == Stage::Clean => {}
            Err(cause) => self.give_up(id.task.stage, Cause::new(BAD_INPUT, cause)),
        }
        let set_aside = self.tasks.status.common.counters.get(DEAD_LETTERS).copied().unwrap_or(0);
        if let Some(limit) = self
            .job
            .spec
            .dead_letter_limit()
            .filter(|limit| set_aside > i64::from(*limit) && id.task.stage < Stage::Publish)
        {
            let cause = format!(
                "{set_aside} records are bad, which is more than maxDeadLetters ({limit}); raise it, or set onError: stop to see one"
            );
            self.give_up(id.task.stage, Cause::new(BAD_INPUT, cause));
        }
    }

    /// A function may give other records the second time, as one that calls `random()` does. So no task that has seen
    /// the earlier output may stand beside one that sees the new.
    fn follow_remade_task(&mut self, id: AttemptId) {
        let (stage, graph) = (id.task.stage, self.tasks.graph());
        let Some((step_id, step)) =
            stage.step().and_then(|id| Some((id, graph.pipeline.steps.get(&id.number)?)))
        else {
            return;
        };
        let functions =
            step.spec.functions().filter(|(field, _)| (*field == "reduce") == (stage.kind() == "reduce"));
        if { functions }.all(|(_, function)| matches!(function.form(), Form::Builtin(_))) {
            return;
        }
        let stages = graph.downstream(stage);
        let first_round = graph
            .tasks
            .steps
            .iter()
            .filter(|step| step.round > 1)
            .map(|step| Stage::Map(StepId { round: 1, ..step.id() }));
        let read_by_rounds = Vec::from_iter(first_round.flat_map(|first| graph.pipeline.upstream(first, 1)));
        let undone = self.tasks.restart(&stages);
        if step_id.round == 0 && read_by_rounds.iter().any(|read| *read == stage || stages.contains(read)) {
            self.tasks.forget_rounds();
            return self.give_up(
                stage,
                Cause::new(BAD_INPUT, format!("{} was lost and made again, {AFTER_ROUNDS}", id.task)),
            );
        }
        if undone > 0 {
            let message =
                format!("{} was run again, so {undone} finished task(s) after it run again too", id.task);
            self.effects.push(notice("ReducingRestarted", message));
        }
    }

    /// Runs again the tasks whose output `id` could not find. Finding a new loss costs `id` an attempt, so that a store
    /// that keeps losing objects ends the job. Damage to the cache costs none, since a task is not reused twice.
    pub fn rerun_lost(&mut self, worker: &WorkerId, id: AttemptId, lost: &[AttemptId]) {
        let mut first = None;
        for winner in lost {
            if winner
                .task
                .stage
                .step()
                .is_some_and(|step| ![0, self.tasks.graph().round()].contains(&step.round))
            {
                let message = format!("the output of {} is missing or damaged, {AFTER_ROUNDS}", winner.task);
                self.fail_for_good(worker, id, &message);
                return self.tasks.forget_rounds();
            }
            if winner.task.stage.is_parallel() && self.tasks.has_won(*winner) {
                let was_reused =
                    self.tasks.status.tasks[winner.task.stage].reused.contains(winner.task.index);
                self.tasks.reopen(winner.task);
                first = first.or((!was_reused).then_some(winner));
            }
        }
        match first.or(lost.iter().find(|winner| !winner.task.stage.is_parallel())) {
            Some(winner) => {
                self.fail(worker, id, &format!("the output of {} is missing or damaged", winner.task))
            }
            None => self.tasks.release(id),
        }
    }

    /// Ends an attempt whose error another would only repeat.
    pub fn fail_for_good(&mut self, worker: &WorkerId, id: AttemptId, message: &str) {
        self.record(worker, id, message);
        let is_in_pipeline = id.task.stage.step().is_some_and(|step| step.number > 0);
        let place = if is_in_pipeline { format!("{}: ", self.tasks.title(id.task)) } else { String::new() };
        self.give_up(id.task.stage, Cause::new(BAD_INPUT, place + message));
    }

    /// Ends an attempt as a failure that counts against `maxAttempts`.
    pub fn fail(&mut self, worker: &WorkerId, id: AttemptId, message: &str) {
        self.record(worker, id, message);
        let failures = self.tasks.fail(id);
        if failures < self.job.spec.max_attempts {
            self.effects
                .push(warning(ATTEMPT_FAILED, &format!("{} attempt {}: {message}", id.task, id.attempt)));
        } else {
            let times = if failures == 1 { String::new() } else { format!(" {failures} times") };
            let message = format!("{} failed{times}: {message}", self.tasks.title(id.task));
            self.give_up(id.task.stage, Cause::new(TASK_FAILED, message));
        }
    }

    fn give_up(&mut self, stage: Stage, cause: Cause) {
        self.effects.extend(match stage {
            Stage::Clean => Some(abandon_cleaning(self.job, self.tasks, &cause.message)),
            _ => fail_job(self.tasks, cause, self.now),
        });
    }

    fn record(&mut self, worker: &WorkerId, id: AttemptId, message: &str) {
        let errors = &mut self.tasks.status.errors;
        let (holder, time) = (worker.0.clone(), Time(self.now));
        errors.push(FailedAttempt { id, holder, message: clip(message), time });
        errors.drain(..errors.len().saturating_sub(ERRORS_KEPT));
    }

    fn warn(&mut self, message: &str) {
        let (warnings, message) = (&mut self.tasks.status.warnings, clip_to(message, 600));
        if warnings.len() < WARNINGS_KEPT && !warnings.contains(&message) {
            self.effects.push(warning("TaskWarning", &message));
            warnings.push(message);
        }
    }
}
