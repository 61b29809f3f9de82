//! The job as a whole: when it may run, when it ends, and how that reads in status.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use slatemill_crds::batch::{Stage, Stages, StepId, StepTasks, TaskId};
use slatemill_crds::{ConditionType, MapReduceJob, Phase};
use slatemill_protocol::batch::Reply;

use super::health::Health;
use super::mend;
use super::task_table::TaskTable;
use super::workers::WorkerRegistry;
use crate::summary::{self, notice, warning};
use crate::{Cause, DEADLINE_EXCEEDED, Demand, Effect, Environment, STORE_UNAVAILABLE};

/// How long a closing task that cannot start, or cannot reach the store, is waited for.
const CLOSING_TIMEOUT: Duration = Duration::from_secs(45);

pub(super) struct Lifecycle {
    /// Its status is in the [`TaskTable`].
    pub job: MapReduceJob,
    pub environment: Environment,
    /// Why the spec cannot run.
    invalid: Option<Cause>,
    /// Since when the job has had only its closing tasks left: cleaning, and publishing if it is being deleted.
    closing_since: Option<Timestamp>,
}

impl Lifecycle {
    pub fn new(job: MapReduceJob) -> Self {
        let invalid = summary::invalid(&job);
        Self { job, environment: Environment::default(), invalid, closing_since: None }
    }

    pub fn edit(&mut self, job: MapReduceJob) {
        (self.invalid, self.job) = (summary::invalid(&job), job);
    }

    /// Whether the job has finished or is being deleted.
    fn is_ending(&self, tasks: &TaskTable) -> bool {
        tasks.status.common.is_finished() || self.job.metadata.deletion_timestamp.is_some()
    }

    /// The first stage with a task left.
    fn stage(&self, tasks: &TaskTable) -> Option<Stage> {
        let all = &tasks.status.tasks;
        let work = [Stage::Plan].into_iter().chain(all.parallel()).chain([Stage::Publish]);
        let goes_on = !self.is_ending(tasks) || tasks.is_publishing();
        work.filter(|_| goes_on).chain([Stage::Clean]).find(|stage| !all[*stage].is_complete())
    }

    /// Why the job has not begun. Once it has, the jobs before it no longer matter.
    fn waiting(&self, tasks: &TaskTable) -> Option<&Cause> {
        self.environment.waiting.as_ref().filter(|_| !tasks.has_begun() && !self.is_ending(tasks))
    }

    /// The stage to work on. Cleaning, and publishing once begun, go ahead whatever the spec says.
    fn active_stage(&self, tasks: &TaskTable) -> Option<Stage> {
        let held = self.job.spec.common.suspend || self.invalid.is_some() || self.waiting(tasks).is_some();
        self.stage(tasks).filter(|stage| *stage == Stage::Clean || tasks.is_publishing() || !held)
    }

    /// The stages whose tasks may be leased now.
    pub fn leasable_stages(&self, tasks: &TaskTable, workers: &WorkerRegistry, now: Timestamp) -> Vec<Stage> {
        let Some(stage) = self.active_stage(tasks) else { return Vec::new() };
        if stage.is_parallel() {
            return tasks.graph().ready();
        }
        // An attempt that has lost its lease may still be writing, and what it wrote after cleaning would stay.
        let must_wait = stage == Stage::Clean
            && self.closing_since.is_some_and(|since| now < since + self.job.spec.common.lease_term())
            && workers.held().any(|id| id.task.stage != Stage::Clean);
        Vec::from_iter((!must_wait).then_some(stage))
    }

    /// `autoscaled` is how many workers the job is to have if it has `autoscale`.
    pub fn demand(&self, tasks: &TaskTable, autoscaled: u32) -> Demand {
        let wanted = self.job.spec.common.autoscale.map_or(self.job.spec.common.workers, |_| autoscaled);
        let workers = match self.active_stage(tasks) {
            Some(stage) if stage == Stage::Clean || tasks.is_publishing() => {
                self.environment.workers.min(wanted).max(1)
            }
            Some(_) => wanted,
            None => 0,
        };
        Demand { workers, is_done: self.is_ending(tasks) && self.stage(tasks).is_none() }
    }

    /// When the job runs out of time.
    pub fn deadline(&self, tasks: &TaskTable) -> Option<Timestamp> {
        let limit = Duration::from_secs(self.job.spec.active_deadline_seconds?.into());
        let start = tasks.status.common.start_time.as_ref()?.0;
        (!self.is_ending(tasks) && !tasks.is_publishing()).then(|| start + limit)
    }

    pub fn closing_deadline(&self, tasks: &TaskTable, workers: &WorkerRegistry) -> Option<Timestamp> {
        let going_well = !tasks.status.leases.is_empty() && workers.store_error().is_none();
        self.closing_since.filter(|_| !going_well).map(|since| since + CLOSING_TIMEOUT)
    }

    /// Makes the changes that follow from the spec, the tasks and the time.
    pub fn advance(
        &mut self,
        tasks: &mut TaskTable,
        workers: &WorkerRegistry,
        health: &Health,
        effects: &mut Vec<Effect<Reply>>,
        now: Timestamp,
    ) {
        if self.deadline(tasks).is_some_and(|deadline| deadline <= now) {
            let seconds = self.job.spec.active_deadline_seconds.unwrap_or_default();
            let stall = self.stalled(tasks, workers, health);
            let held_by = stall.map(|cause| format!(": {}", cause.message)).unwrap_or_default();
            let message = format!("the job ran past activeDeadlineSeconds ({seconds}){held_by}");
            effects.extend(fail_job(tasks, Cause::new(DEADLINE_EXCEEDED, message), now));
        }
        if tasks.status.kept_tasks > 0 && !mend::keeps_work(&self.job, &tasks.status) {
            tasks.status.kept_tasks = 0;
            tasks.reopen(TaskId { stage: Stage::Clean, index: 0 });
        }
        if self.closing_deadline(tasks, workers).is_some_and(|deadline| deadline <= now) {
            let stall = self.stalled(tasks, workers, health);
            let cause = stall.map_or("no worker came to do it".into(), |cause| cause.message);
            if self.stage(tasks).is_some_and(|stage| stage != Stage::Clean) {
                effects.extend(fail_job(tasks, Cause::new("PublishAbandoned", &cause), now));
            }
            effects.push(abandon_cleaning(&self.job, tasks, &cause));
        }

        let active = self.active_stage(tasks);
        if active.is_none_or(|stage| stage == Stage::Clean) {
            tasks.release_unless(|stage| Some(stage) == active);
        }
        let closing = active.is_some_and(|stage| stage == Stage::Clean || self.is_ending(tasks));
        self.closing_since = closing.then(|| self.closing_since.unwrap_or(now));

        if self.is_ending(tasks) {
            return;
        }
        if self.stage(tasks).is_none() {
            let paths = Vec::from_iter(self.job.spec.all_outputs().map(|output| output.path.as_str()));
            let message = format!("the output is in {}", paths.join(", "));
            return effects.push(summary::finish(&mut tasks.status.common, Ok(message), now));
        }
        let (was_suspended, suspended) =
            (tasks.status.common.phase == Phase::Suspended, active.is_none() && self.job.spec.common.suspend);
        let common = &mut tasks.status.common;
        if suspended != was_suspended {
            let (phase, reason, message) = match suspended {
                true => (Phase::Suspended, "Suspended", "its progress is kept"),
                false => (Phase::Pending, "Resumed", "it goes on where it stopped"),
            };
            (common.phase, common.start_time) = (phase, None);
            effects.push(notice(reason, message));
        }
        if active.is_some() {
            common.start_time.get_or_insert(Time(now));
        }
    }

    fn stalled(&self, tasks: &TaskTable, workers: &WorkerRegistry, health: &Health) -> Option<Cause> {
        self.stage(tasks)?;
        let store_error =
            || workers.store_error().map(|store_error| Cause::new(STORE_UNAVAILABLE, store_error));
        let stall = health.stall.as_ref().filter(|_| self.active_stage(tasks).is_some());
        self.invalid
            .as_ref()
            .or(self.environment.pod_failure.as_ref())
            .or(stall)
            .cloned()
            .or_else(store_error)
    }

    /// Brings the fields of status that are there for people up to date.
    pub fn describe(
        &self,
        tasks: &mut TaskTable,
        workers: &WorkerRegistry,
        health: &Health,
        now: Timestamp,
    ) -> Option<Effect<Reply>> {
        let (stalled, waiting) = (self.stalled(tasks, workers, health), self.waiting(tasks).cloned());
        let running = tasks.status.common.phase == Phase::Pending && !tasks.status.leases.is_empty();
        let status = &mut tasks.status;
        if status.common.is_finished() {
            status.counters_before_reduce.clear();
        }
        status.common.progress = progress(&status.tasks);
        let common = &mut status.common;
        if running {
            common.phase = Phase::Running;
        }
        match &waiting {
            Some(cause) => {
                common.set_condition(ConditionType::Complete, false, &cause.reason, &cause.message, now)
            }
            None if common.phase != Phase::Succeeded => {
                common.conditions.retain(|c| c.kind != ConditionType::Complete)
            }
            None => {}
        }
        summary::observe(common, &self.job, self.environment.workers);
        let pending = self.environment.pending.as_ref().filter(|_| !common.is_finished());
        summary::explain(common, stalled.as_ref(), waiting.as_ref().or(pending), now)
    }
}

/// Such as `map 8/8, reduce 1/4`, or `steps 2/5, round 3, totals: map 2/8`.
fn progress(tasks: &Stages) -> String {
    let count = |stage: Stage| format!("{} {}/{}", stage.kind(), tasks[stage].done.len(), tasks[stage].total);
    let of_step = |id: StepId| {
        let stages =
            id.stages().into_iter().filter(|stage| *stage == Stage::Map(id) || tasks[*stage].total > 0);
        Vec::from_iter(stages.map(count)).join(", ")
    };
    if !tasks.plan.is_complete() {
        return count(Stage::Plan);
    }
    if tasks.steps.is_empty() || !(tasks.map.is_complete() && tasks.reduce.is_complete()) {
        return of_step(Default::default());
    }
    let is_done = |step: &&StepTasks| step.map.is_complete() && step.reduce.is_complete();
    let steps = format!("steps {}/{}", tasks.steps.iter().filter(is_done).count(), tasks.steps.len());
    let round = tasks.rounds.as_ref().map(|rounds| format!("round {}", rounds.round));
    let present = tasks
        .steps
        .iter()
        .find(|step| !is_done(step))
        .map(|step| format!("{}: {}", step.name, of_step(step.id())));
    Vec::from_iter([steps].into_iter().chain(round).chain(present)).join(", ")
}

pub(super) fn fail_job(tasks: &mut TaskTable, mut cause: Cause, now: Timestamp) -> Option<Effect<Reply>> {
    if tasks.is_publishing() {
        cause.message += "\nPublishing had begun, so some parts may be in the output folder.";
    }
    let status = &mut tasks.status.common;
    (!status.is_finished()).then(|| summary::finish(status, Err(cause), now))
}

pub(super) fn abandon_cleaning(job: &MapReduceJob, tasks: &mut TaskTable, cause: &str) -> Effect<Reply> {
    tasks.skip_cleaning();
    let uid = job.metadata.uid.as_deref().unwrap_or_default();
    let folders =
        Vec::from_iter([uid].into_iter().chain(job.mends()).map(|uid| format!("_slatemill/jobs/{uid}/")));
    let message = format!("intermediate files may be left under {}, because {cause}", folders.join(" and "));
    warning("CleanUpAbandoned", &message)
}
