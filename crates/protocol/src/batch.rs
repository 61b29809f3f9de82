//! The batch protocol.
//!
//! A worker sends its whole state in each [`Heartbeat`], and the reply is the difference from what status says. So a lost,
//! repeated or late message needs no handling of its own: the next exchange corrects it.

use std::time::Duration;

use serde::{Deserialize, Serialize};
pub use slatemill_crds::batch::{Attempt, AttemptId, Stage, StepId, TaskId, TaskSet, Timings, Winners};

use crate::{Counters, Failure, Private};

/// The counter of the records that reduce tasks read.
pub const REDUCE_INPUT_RECORDS: &str = "reduceInputRecords";
/// The counters of the tasks that took an earlier job's result, and of the bytes of input that those did not read.
pub const TASKS_REUSED: &str = "tasksReused";
pub const BYTES_REUSED: &str = "bytesReused";
/// The counter of the records that were set aside.
pub const DEAD_LETTERS: &str = "deadLetters";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Request {
    /// Heartbeat, report and request for work in one. With no news, the reply waits for some.
    Heartbeat(Heartbeat),
    /// Asks whether a lease still stands; if not, the reply revokes it.
    Confirm(AttemptId),
}

/// A worker's whole state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Heartbeat {
    /// Rises with each message, so that one that was overtaken is ignored.
    pub sequence: u64,
    /// How many attempts the worker runs at once.
    pub slots: u32,
    /// The attempts that it has and has not finished. Naming one renews its lease.
    pub held: Vec<HeldAttempt>,
    /// The attempts that it has finished and that have been neither accepted nor revoked.
    pub reports: Vec<AttemptReport>,
    /// A request to the store that keeps failing.
    pub store_error: Option<String>,
    /// Whether the worker is about to exit, and gives up whatever it has not reported.
    pub leaving: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeldAttempt {
    pub id: AttemptId,
    pub state: AttemptState,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum AttemptState {
    /// It was leased ahead, and waits for a slot.
    Queued,
    /// It runs, and has done this fraction of its work.
    Running(f32),
    /// It was revoked, and may still be writing.
    Stopping,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttemptReport {
    pub id: AttemptId,
    /// How long it ran.
    pub took: Duration,
    pub result: Result<AttemptOutput, Failure>,
    /// The requests that its worker has made to the store since its last report.
    pub store: Counters,
}

/// What an attempt that ran to its end has to say.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AttemptOutput {
    pub counters: Counters,
    /// Things that did not stop it but may surprise.
    pub warnings: Vec<String>,
    /// Whether it has stored a list of files to publish.
    pub has_files: bool,
    /// Whether it took the result of an earlier job.
    pub is_reused: bool,
    pub timings: Timings,
    /// The key of `timings.largest_keys`, quoted. It stays with the worker.
    #[serde(skip)]
    pub largest_key: Private,
    /// From a plan task: the tasks that take the results of an earlier job.
    pub reused: Vec<ReusedTasks>,
    /// From a clean task: how many tasks' results it has kept.
    pub kept: u32,
    /// From a plan task: how many tasks follow.
    pub shape: Option<TaskCounts>,
    /// From a plan task: a digest of the input that it listed.
    pub input_version: Option<String>,
    /// Earlier winners whose output is missing or damaged. When there are any, this attempt did not do its work: it
    /// does not commit, and is tried again after those tasks have been.
    pub lost: Vec<AttemptId>,
}

/// The tasks of a stage that need no lease. They count as won by their first attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReusedTasks {
    pub stage: Stage,
    pub tasks: TaskSet,
    /// Those of them that have a list of files to publish.
    pub with_files: TaskSet,
    /// In the last round that has any: what they counted, for `until`.
    pub counters: Counters,
}

/// How many tasks a job has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskCounts {
    /// The number of splits of each input; 0 when it is empty.
    pub splits: Vec<u32>,
    /// The number of partitions of each step, in order; 0 for one with no shuffle.
    pub reducers: Vec<u32>,
    /// The number of merge tasks of each step that has any, by the step's number.
    pub merges: Vec<(u16, u32)>,
}

/// What the coordinator answers. All of it is already in status.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    /// Leases that the worker holds and did not name.
    pub grants: Vec<Grant>,
    /// Reports that have been recorded, now or earlier.
    pub accepted: Vec<AttemptId>,
    /// Attempts and reports with no lease. The worker stops and forgets them, and deletes nothing.
    pub revoked: Vec<AttemptId>,
}

/// A lease, with what its worker needs to know.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    /// The attempt. Its task's index is the split or partition.
    pub id: AttemptId,
    /// The attempt that wrote the plan.
    pub plan: Attempt,
    /// The job's present round, or its last.
    pub round: u32,
    /// The stages whose output it reads or, for a publish task, makes visible.
    pub upstream: Vec<Committed>,
    /// For a publish task: the attempts that have a list of files.
    pub with_files: Vec<AttemptId>,
    /// Stages whose output nothing needs any more, for it to delete.
    pub free: Vec<Stage>,
    /// For the clean task of a failed job: the tasks whose results it keeps for a mended one. Their winners are in `upstream`.
    pub keep: Option<Vec<(Stage, TaskSet)>>,
    /// How long it may go without reading, writing or reporting anything.
    pub timeout: Duration,
    /// Whether the task has committed before, so that what the cache has for it is not to be trusted.
    pub is_remake: bool,
    /// What the tag of the job's image stands for.
    pub image: Option<String>,
}

/// A stage whose tasks have committed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Committed {
    pub stage: Stage,
    pub tasks: u32,
    pub winners: Winners,
}

impl Grant {
    /// For an attempt that reads no other's output.
    pub fn new(id: AttemptId, timeout: Duration) -> Self {
        let (round, upstream, with_files, free, keep, is_remake, image) = Default::default();
        Self { id, plan: Attempt::FIRST, round, upstream, with_files, free, keep, timeout, is_remake, image }
    }

    /// The attempts that won the tasks of an upstream stage, in task order.
    pub fn winners(&self, stage: Stage) -> impl Iterator<Item = AttemptId> {
        self.upstream.iter().filter(move |committed| committed.stage == stage).flat_map(move |committed| {
            let winner = move |index| AttemptId {
                task: TaskId { stage, index },
                attempt: committed.winners.of(index),
            };
            (0..committed.tasks).map(winner)
        })
    }
}
