//! The plan: all that is decided about a job before its first map task.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use slatemill_formats::{InputPlan, Split};
use slatemill_protocol::batch::{Attempt, AttemptId, Stage, StepId, TaskCounts, TaskId};
use slatemill_store::{ErrorKind, Location, Object, Stores, envelope};

use super::sizing::share_of;
use crate::io::checkpoint::CheckpointInput;
use crate::io::output::EarlierOutput;
use crate::shuffle::partition::Partitioner;
use crate::task::record::TaskRecord;
use crate::task::work_folder::{KeptAttempt, WorkFolder};

const FORMAT_VERSION: u32 = 3;

/// Its lists are in the order of the pipeline's.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Plan {
    pub inputs: Vec<PlannedInput>,
    pub steps: BTreeMap<u16, PlannedStep>,
    pub outputs: Vec<PlannedOutput>,
    #[serde(default)]
    pub code: PlannedCode,
    /// The tasks whose results it has found in the cache, and that have nothing to publish.
    #[serde(default)]
    pub reused: BTreeMap<TaskId, Arc<TaskRecord>>,
    /// These two are as in a [`WorkFolder`].
    #[serde(default)]
    pub spreads_runs: bool,
    #[serde(default)]
    pub adopted: Arc<BTreeMap<TaskId, KeptAttempt>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct PlannedInput {
    /// Empty if the input is a checkpoint, which has splits of its own.
    pub files: InputPlan,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<CheckpointInput>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct PlannedStep {
    /// 0 with no shuffle.
    pub reducers: u32,
    /// Present under range partitioning.
    pub boundaries: Option<Vec<Vec<u8>>>,
    /// For each merge task, the index after its last map task. Empty if reducers read the maps' own runs.
    #[serde(default)]
    pub merges: Vec<u32>,
    /// Whether its map tasks go by what earlier jobs have read, which its reducers must not show.
    #[serde(default)]
    pub is_regrouped: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct PlannedOutput {
    pub output: Location,
    pub earlier: EarlierOutput,
}

/// The one version of the code that every attempt runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct PlannedCode {
    pub archive: Option<Object>,
    /// What `pip` resolved to, a package on each line.
    pub packages: Option<String>,
}

impl Plan {
    pub async fn save(&self, stores: &Stores, location: &Location) -> slatemill_store::Result<()> {
        stores.put(location, envelope::encode(location, FORMAT_VERSION, self)?.into()).await
    }

    /// Format 1 has the fields of one input, one step and one output, side by side.
    pub async fn load(stores: &Stores, location: &Location) -> slatemill_store::Result<Self> {
        let json = stores.get(location).await?;
        if envelope::version(location, &json)? > 1 {
            return envelope::decode(location, FORMAT_VERSION, &json);
        }
        let all: Value = envelope::decode(location, FORMAT_VERSION, &json)?;
        let input = json!({"files": all, "checkpoint": all["checkpoint"]});
        serde_json::from_value(json!({"inputs": [input], "steps": {"0": all}, "outputs": [all]}))
            .map_err(|error| ErrorKind::Damaged.at(location, error))
    }

    /// The job's `work` folder, as its tasks use it.
    pub fn laid_out(&self, work: &WorkFolder) -> WorkFolder {
        WorkFolder { path: work.path.clone(), spreads_runs: self.spreads_runs, adopted: self.adopted.clone() }
    }

    pub fn counts(&self) -> TaskCounts {
        let reducers = self.steps.values().map(|step| step.reducers).collect();
        let merges = self.steps.iter().map(|(number, step)| (*number, step.merges.len() as u32));
        let merges = merges.filter(|(_, tasks)| *tasks > 0).collect();
        TaskCounts { splits: self.inputs.iter().map(PlannedInput::splits).collect(), reducers, merges }
    }

    /// Whether a step's stage is one that the step needs.
    pub fn has(&self, stage: Stage) -> bool {
        match stage {
            Stage::Merge(step) => !self.steps[&step.number].merges.is_empty(),
            Stage::Reduce(step) => self.steps[&step.number].reducers > 0,
            _ => true,
        }
    }

    /// The stage whose runs a step's reducers read.
    pub fn shuffled_by(&self, step: StepId) -> Stage {
        if self.has(Stage::Merge(step)) { Stage::Merge(step) } else { Stage::Map(step) }
    }

    pub fn reused_records(&self) -> impl Iterator<Item = (AttemptId, Arc<TaskRecord>)> {
        self.reused
            .iter()
            .map(|(task, record)| (AttemptId { task: *task, attempt: Attempt::FIRST }, record.clone()))
    }

    pub fn folders(&self) -> Vec<Location> {
        self.outputs.iter().map(|planned| planned.output.clone()).collect()
    }
}

impl PlannedInput {
    pub fn splits(&self) -> u32 {
        self.checkpoint.as_ref().map_or(self.files.splits.len(), |checkpoint| checkpoint.splits.len()) as u32
    }

    /// For each split, a number that stays with its data.
    pub fn shares(&self) -> Vec<u64> {
        (0..self.splits() as usize).map(|split| self.share(split)).collect()
    }

    pub fn share(&self, split: usize) -> u64 {
        self.files.splits.get(split).and_then(|split| split.pieces.first()).map_or(split as u64, share_of)
    }

    pub fn bytes(&self) -> u64 {
        self.checkpoint
            .as_ref()
            .map_or_else(|| self.files.splits.iter().map(Split::bytes).sum(), CheckpointInput::line_bytes)
    }
}

impl PlannedStep {
    /// The map tasks whose runs the merge task of this index reads.
    pub fn merged_by(&self, index: u32) -> Range<usize> {
        let end = |index: u32| self.merges.get(index as usize).map_or(0, |end| *end as usize);
        index.checked_sub(1).map_or(0, end)..end(index)
    }

    pub fn partitioner(&self) -> Partitioner {
        self.boundaries.clone().map_or(Partitioner::Hash { partitions: self.reducers }, Partitioner::range)
    }
}
