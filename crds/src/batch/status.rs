//! What a `MapReduceJob` has done. A new operator resumes from this alone.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Attempt, AttemptId, Stage, TaskSet};
use crate::CommonStatus;

const PARTITIONS_KEPT: usize = 32;

/// What the job has done.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MapReduceJobStatus {
    /// The fields that both kinds have.
    #[serde(flatten)]
    pub common: CommonStatus,
    /// The attempts that workers hold now.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub leases: Vec<Lease>,
    /// The tasks of each stage.
    #[serde(default)]
    pub tasks: Ledgers,
    /// The last few failed attempts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<TaskError>,
    /// The first few things that did not stop the job but may surprise.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The largest partitions that have been reduced, largest first; at most 32.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub partitions: Vec<Partition>,
}

impl MapReduceJobStatus {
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

/// A worker's right to run one attempt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Lease {
    /// The attempt.
    #[serde(flatten)]
    pub id: AttemptId,
    /// The worker's pod.
    pub holder: String,
    /// When the lease was granted. Renewals are not written.
    pub acquire_time: Time,
}

/// A failed attempt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TaskError {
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

/// One ledger per stage.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ledgers {
    /// Listing the input and cutting it into splits.
    #[serde(default, skip_serializing_if = "Ledger::is_empty")]
    pub plan: Ledger,
    /// One task per split.
    #[serde(default, skip_serializing_if = "Ledger::is_empty")]
    pub map: Ledger,
    /// One task per partition.
    #[serde(default, skip_serializing_if = "Ledger::is_empty")]
    pub reduce: Ledger,
    /// Making the parts visible.
    #[serde(default, skip_serializing_if = "Ledger::is_empty")]
    pub publish: Ledger,
    /// Deleting intermediate files.
    #[serde(default, skip_serializing_if = "Ledger::is_empty")]
    pub clean: Ledger,
}

impl Index<Stage> for Ledgers {
    type Output = Ledger;

    fn index(&self, stage: Stage) -> &Ledger {
        [&self.plan, &self.map, &self.reduce, &self.publish, &self.clean][stage as usize]
    }
}

impl IndexMut<Stage> for Ledgers {
    fn index_mut(&mut self, stage: Stage) -> &mut Ledger {
        [&mut self.plan, &mut self.map, &mut self.reduce, &mut self.publish, &mut self.clean][stage as usize]
    }
}

/// The tasks of one stage. Its size follows the number of retries, not the number of tasks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Ledger {
    /// How many tasks there are.
    pub total: u32,
    /// The tasks that have committed, as ranges.
    #[serde(default, skip_serializing_if = "TaskSet::is_empty")]
    #[schemars(with = "String")]
    pub done: TaskSet,
    /// The tasks won by an attempt other than the first, by attempt.
    #[serde(default, skip_serializing_if = "Winners::is_empty")]
    #[schemars(with = "BTreeMap<String, String>")]
    pub winners: Winners,
    /// The highest attempt that any task has been given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub highest_attempt: Option<Attempt>,
    /// The unfinished tasks that have lost an attempt.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub retries: Vec<Retry>,
}

impl Ledger {
    fn is_empty(&self) -> bool {
        self.total == 0
    }

    /// Whether every task has committed.
    pub fn is_complete(&self) -> bool {
        self.done.len() >= self.total
    }
}

/// The history of an unfinished task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Retry {
    /// The task's index in its stage.
    pub index: u32,
    /// The highest attempt that has ended.
    pub last_attempt: Attempt,
    /// How many attempts count against `maxAttempts`.
    #[serde(default)]
    pub failures: u32,
    /// Whether the task committed once and its output was lost, so that its counters are already in the totals.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub counted: bool,
}

/// Which attempt won each finished task of a stage.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "BTreeMap<String, TaskSet>", into = "BTreeMap<String, TaskSet>")]
pub struct Winners(BTreeMap<Attempt, TaskSet>);

impl Winners {
    /// The attempt that won the finished task `index`.
    pub fn of(&self, index: u32) -> Attempt {
        self.0.iter().find(|(_, tasks)| tasks.contains(index)).map_or(Attempt::FIRST, |(attempt, _)| *attempt)
    }

    /// Records that `attempt` won the task `index`, in place of any earlier winner.
    pub fn set(&mut self, index: u32, attempt: Attempt) {
        self.0.retain(|_, tasks| {
            tasks.remove(index);
            !tasks.is_empty()
        });
        if attempt != Attempt::FIRST {
            self.0.entry(attempt).or_default().insert(index);
        }
    }

    /// Whether every winner is a first attempt.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl From<Winners> for BTreeMap<String, TaskSet> {
    fn from(winners: Winners) -> Self {
        winners.0.into_iter().map(|(attempt, tasks)| (attempt.to_string(), tasks)).collect()
    }
}

impl TryFrom<BTreeMap<String, TaskSet>> for Winners {
    type Error = std::num::ParseIntError;

    fn try_from(by_attempt: BTreeMap<String, TaskSet>) -> Result<Self, Self::Error> {
        let entries = by_attempt.into_iter().map(|(attempt, tasks)| Ok((Attempt(attempt.parse()?), tasks)));
        entries.collect::<Result<_, _>>().map(Self)
    }
}
