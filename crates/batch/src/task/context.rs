//! Which attempt is running, where its data is, and how much memory it may use.

use std::path::Path;

use slatemill_crds::MapReduceJobSpec;
use slatemill_crds::batch::{Origin, Pipeline, Source, Step, StepId};
use slatemill_formats::InputReader;
use slatemill_protocol::batch::{AttemptId, Grant};
use slatemill_runs::Scratch;
use slatemill_store::{ErrorKind, Location, Stores, expand_declared};

use super::record::Recorder;
use super::work_folder::WorkFolder;
use super::{AttemptHandle, Result, TaskError};

/// What the readers and writers of remote objects hold for one attempt.
const TRANSFER_BYTES: usize = 48 << 20;

#[derive(Clone)]
pub(crate) struct TaskContext<'a> {
    pub id: AttemptId,
    pub grant: &'a Grant,
    pub handle: &'a AttemptHandle,
    pub spec: &'a MapReduceJobSpec,
    pub pipeline: &'a Pipeline,
    /// That of a map or reduce task, or the one that a plan task is looking at. Otherwise it is empty.
    pub step: &'a Step,
    pub stores: &'a Stores,
    pub root: Location,
    pub work: WorkFolder,
    pub scratch_folder: &'a Path,
    /// The bytes that the attempt may hold.
    pub memory: usize,
    /// Present in a map, merge or reduce task of a job with `reuse`.
    pub recorder: Option<&'a Recorder>,
    /// Under `run --sample`, how many records of an input are read.
    pub sample: Option<u64>,
    /// The UID of the failed job whose kept work this one was handed.
    pub mends: Option<&'a str>,
}

impl TaskContext<'_> {
    /// A path of the job file, with its `$(NAME)`s replaced.
    pub fn expand(&self, path: &str) -> Result<String> {
        Ok(expand_declared(path, self.spec.common.env.iter().map(|variable| &variable.name))?)
    }

    pub fn resolve(&self, path: &str) -> Result<Location> {
        Ok(self.root.resolve(&self.expand(path)?)?)
    }

    pub fn step_id(&self) -> StepId {
        self.id.task.stage.step().unwrap_or_default()
    }

    pub fn origin(&self, source: &Source) -> Origin {
        self.pipeline.origin(source, self.step_id(), self.grant.round)
    }

    /// A reader for the pipeline's input of this index.
    pub fn input_reader(&self, input: usize) -> Result<InputReader<'_>> {
        let (field, spec) = &self.pipeline.inputs[input];
        Ok(InputReader::new(self.stores, &self.root, field, &spec.files)?)
    }

    /// The bytes that it may spend on combining, sorting and merging.
    pub fn sort_memory(&self) -> usize {
        self.memory.saturating_sub(TRANSFER_BYTES).max(self.memory / 4)
    }

    /// How many objects it has the memory to copy at once, if it does nothing else.
    pub fn most_transfers(&self) -> usize {
        self.memory / TRANSFER_BYTES
    }

    pub fn scratch(&self) -> Scratch {
        let handle = self.handle.clone();
        Scratch::from(self.scratch_folder).with_progress(move || {
            handle.keep_alive().map_err(|_| ErrorKind::Unavailable.at("a spill", "cancelled"))
        })
    }

    /// Waits for requests, which are dropped if the attempt is cancelled.
    pub fn wait<T, E: Into<TaskError>>(&self, requests: impl Future<Output = Result<T, E>>) -> Result<T> {
        let answer =
            self.stores.block_on(self.handle.unless_cancelled(requests)).ok_or_else(TaskError::cancelled)?;
        self.handle.note_activity();
        answer.map_err(Into::into)
    }
}
