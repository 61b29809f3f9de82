//! What a `MapReduceJob` has done. A new operator resumes from this alone.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Index;
use std::sync::LazyLock;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Attempt, AttemptId, Lease, Retries, Stage, StepId, TaskSet, Timings, Winners, leases, retries};
use crate::{CommonStatus, Counters};

const PARTITIONS_KEPT: usize = 32;

/// What the job has done.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MapReduceJobStatus {
    /// The fields that both kinds have.
    #[serde(flatten)]
    pub common: CommonStatus,
    /// The attempts that workers hold now.
    #[serde(default, skip_serializing_if = "Vec::is_empty", with = "leases")]
    #[schemars(with = "Vec<leases::LeaseEntry>")]
    pub leases: Vec<Lease>,
    /// A digest of the names and versions of the files that the plan listed. By it, a job file that is run again knows
    /// whether the input has changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_version: Option<String>,
    /// The counters as they were when reducing began, in case it has to begin again. Gone once the job has finished.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub counters_before_reduce: Counters,
    /// The tasks of each stage.
    #[serde(default)]
    pub tasks: Stages,
    /// How many finished tasks a failed job has kept for a mended one. They are deleted with the job.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub kept_tasks: u32,
    /// The last few failed attempts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<FailedAttempt>,
    /// The first few things that did not stop the job but may surprise.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// Where the time went, by the name of the step.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub timings: BTreeMap<String, Timings>,
    /// The largest partitions that have been reduced, largest first; at most 32.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub partitions: Vec<Partition>,
}

impl MapReduceJobStatus {
    /// How many map and reduce tasks are done, and how many there are.
    pub fn task_progress(&self) -> (u32, u32) {
        let stages = self.tasks.parallel().map(|stage| &self.tasks[stage]);
        stages.fold((0, 0), |(done, total), tasks| (done + tasks.done.len(), total + tasks.total))
    }

    /// How many tasks the step of this name has, in all its rounds so far.
    pub fn tasks_of(&self, step: &str) -> u32 {
        let id = self.tasks.steps.iter().find(|own| own.name == step).map(StepTasks::id).unwrap_or_default();
        id.stages().into_iter().map(|stage| self.tasks[stage].total).sum::<u32>() * id.round.max(1)
    }

    /// Records a partition's size, if it is among the largest.
    pub fn rank_partition(&mut self, index: u32, records: u64) {
        self.partitions.retain(|ranked| ranked.index != index);
        self.partitions.push(Partition { index, records });
        self.partitions.sort_by_key(|ranked| (Reverse(ranked.records), ranked.index));
        self.partitions.truncate(PARTITIONS_KEPT);
    }
}

impl AsRef<CommonStatus> for MapReduceJobStatus {
    fn as_ref(&self) -> &CommonStatus {
        &self.common
    }
}

/// A failed attempt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FailedAttempt {
    /// The attempt.
    #[serde(flatten)]
    pub id: AttemptId,
    /// The worker's pod.
    pub holder: String,
    /// The cause.
    pub message: String,
    /// When it was reported.
    pub time: Time,
}

/// The size of a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Partition {
    /// The index of its reduce task.
    pub index: u32,
    /// How many records that task read.
    pub records: u64,
}

/// The tasks of each stage.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Stages {
    /// Listing the input and cutting it into splits.
    #[serde(default, skip_serializing_if = "StageTasks::is_empty")]
    pub plan: StageTasks,
    /// In a job of one step: one task per split.
    #[serde(default, skip_serializing_if = "StageTasks::is_empty")]
    pub map: StageTasks,
    /// In a job of one step: one task per group of map tasks, if their runs are merged.
    #[serde(default, skip_serializing_if = "StageTasks::is_empty")]
    pub merge: StageTasks,
    /// In a job of one step: one task per partition.
    #[serde(default, skip_serializing_if = "StageTasks::is_empty")]
    pub reduce: StageTasks,
    /// A pipeline's steps. The tasks of the first are `step1-map-0` and so on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<StepTasks>,
    /// With `repeat`: the steps whose results the present round reads, as they were in the round before.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub previous_round: Vec<StepTasks>,
    /// With `repeat`: how far it has come.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rounds: Option<Rounds>,
    /// With `repeat`: how many splits each input has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub splits: Vec<u32>,
    /// Making the parts visible.
    #[serde(default, skip_serializing_if = "StageTasks::is_empty")]
    pub publish: StageTasks,
    /// Deleting intermediate files.
    #[serde(default, skip_serializing_if = "StageTasks::is_empty")]
    pub clean: StageTasks,
}

/// The tasks of one of a pipeline's steps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StepTasks {
    /// The step's name. One that Slatemill adds, to parse an input or to write an output, starts with that verb.
    pub name: String,
    /// Its number in the names of tasks.
    pub number: u16,
    /// The round that these tasks are of, if the step is repeated.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub round: u32,
    /// One task per split, or per task whose result the step reads.
    #[serde(default, skip_serializing_if = "StageTasks::is_empty")]
    pub map: StageTasks,
    /// One task per group of map tasks, if their runs are merged.
    #[serde(default, skip_serializing_if = "StageTasks::is_empty")]
    pub merge: StageTasks,
    /// One task per partition.
    #[serde(default, skip_serializing_if = "StageTasks::is_empty")]
    pub reduce: StageTasks,
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}

impl StepTasks {
    /// Which run of which step this is.
    pub fn id(&self) -> StepId {
        StepId { round: self.round, number: self.number }
    }
}

/// How far `repeat` has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rounds {
    /// The present round, from 1.
    pub round: u32,
    /// Whether it has ended, and was the last.
    #[serde(default)]
    pub finished: bool,
    /// What it has counted.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub counters: Counters,
    /// The attempts of earlier rounds that have files to publish.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub with_files: Vec<AttemptId>,
}

impl Stages {
    /// The map and reduce stages of the present round and of the steps that are not repeated, in order.
    pub fn parallel(&self) -> impl Iterator<Item = Stage> {
        let steps = [StepId::default()].into_iter().chain(self.steps.iter().map(StepTasks::id));
        steps.flat_map(StepId::stages)
    }

    /// A stage's tasks, unless its round has left status.
    pub fn get_mut(&mut self, stage: Stage) -> Option<&mut StageTasks> {
        let step = self.steps.iter_mut().find(|step| Some(step.id()) == stage.step());
        match stage {
            Stage::Plan => Some(&mut self.plan),
            Stage::MAP => Some(&mut self.map),
            Stage::REDUCE => Some(&mut self.reduce),
            Stage::Map(_) => Some(&mut step?.map),
            Stage::Merge(StepId { number: 0, .. }) => Some(&mut self.merge),
            Stage::Merge(_) => Some(&mut step?.merge),
            Stage::Reduce(_) => Some(&mut step?.reduce),
            Stage::Publish => Some(&mut self.publish),
            Stage::Clean => Some(&mut self.clean),
        }
    }
}

/// A stage that has left status has no tasks.
impl Index<Stage> for Stages {
    type Output = StageTasks;

    fn index(&self, stage: Stage) -> &StageTasks {
        static NONE: LazyLock<StageTasks> = LazyLock::new(StageTasks::default);
        let find = |id| self.steps.iter().chain(&self.previous_round).find(|step| step.id() == id);
        match stage {
            Stage::Plan => &self.plan,
            Stage::MAP => &self.map,
            Stage::REDUCE => &self.reduce,
            Stage::Map(id) => find(id).map_or(&NONE, |step| &step.map),
            Stage::Merge(StepId { number: 0, .. }) => &self.merge,
            Stage::Merge(id) => find(id).map_or(&NONE, |step| &step.merge),
            Stage::Reduce(id) => find(id).map_or(&NONE, |step| &step.reduce),
            Stage::Publish => &self.publish,
            Stage::Clean => &self.clean,
        }
    }
}

/// The tasks of one stage.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StageTasks {
    /// How many tasks there are.
    pub total: u32,
    /// The tasks that have committed, as ranges or, if those would be very long, as `bits:` and a bitmap in base64.
    #[serde(default, skip_serializing_if = "TaskSet::is_empty")]
    #[schemars(with = "String")]
    pub done: TaskSet,
    /// The tasks won by an attempt other than the first, by attempt. For a task that is in several sets, add their numbers.
    #[serde(default, skip_serializing_if = "Winners::is_empty")]
    #[schemars(with = "BTreeMap<String, String>")]
    pub winners: Winners,
    /// The highest attempt that any task has been given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub highest_attempt: Option<Attempt>,
    /// The finished tasks that have files to publish beside a part: partitions, dead letters, or those of `ctx.open`.
    #[serde(default, skip_serializing_if = "TaskSet::is_empty")]
    #[schemars(with = "String")]
    pub with_files: TaskSet,
    /// The finished tasks that took the result of an earlier job.
    #[serde(default, skip_serializing_if = "TaskSet::is_empty")]
    #[schemars(with = "String")]
    pub reused: TaskSet,
    /// The unfinished tasks that have lost an attempt.
    #[serde(default, skip_serializing_if = "Retries::is_empty")]
    #[schemars(with = "Vec<retries::RetryEntry>")]
    pub retries: Retries,
}

impl StageTasks {
    fn is_empty(&self) -> bool {
        self.total == 0
    }

    /// Whether every task has committed.
    pub fn is_complete(&self) -> bool {
        self.done.len() >= self.total
    }
}
