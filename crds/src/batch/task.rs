//! Names for tasks and attempts.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One run of a step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StepId {
    /// Which round of `repeat` this is, from 1. A step that is not repeated has 0.
    pub round: u32,
    /// A pipeline's steps count from 1. The step of a job that has only one is 0.
    pub number: u16,
}

impl StepId {
    /// Its stages, in order. Those that it does not need have no tasks.
    pub fn stages(self) -> [Stage; 3] {
        [Stage::Map(self), Stage::Merge(self), Stage::Reduce(self)]
    }
}

/// The stages of a batch job. A stage begins when every task of those that it reads has committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Stage {
    /// Lists the input and cuts it into splits.
    Plan,
    /// One task per split, or per task whose result it reads.
    Map(StepId),
    /// One task per group of map tasks, where reducers would otherwise make too many small reads.
    Merge(StepId),
    /// One task per partition.
    Reduce(StepId),
    /// Makes the parts visible.
    Publish,
    /// Deletes what is left over.
    Clean,
}

impl Stage {
    /// The map stage of a job of one step.
    pub const MAP: Self = Self::Map(StepId { round: 0, number: 0 });
    /// The reduce stage of a job of one step.
    pub const REDUCE: Self = Self::Reduce(StepId { round: 0, number: 0 });

    /// The step that it belongs to.
    pub fn step(self) -> Option<StepId> {
        if let Self::Map(step) | Self::Merge(step) | Self::Reduce(step) = self { Some(step) } else { None }
    }

    /// The round that it is of, or 0.
    pub fn round(self) -> u32 {
        self.step().unwrap_or_default().round
    }

    /// Whether the stage has many tasks, rather than one.
    pub fn is_parallel(self) -> bool {
        self.step().is_some()
    }

    /// Its name without its step.
    pub fn kind(self) -> &'static str {
        match self {
            Self::Plan => "plan",
            Self::Map(_) => "map",
            Self::Merge(_) => "merge",
            Self::Reduce(_) => "reduce",
            Self::Publish => "publish",
            Self::Clean => "clean",
        }
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let StepId { round, number } = self.step().unwrap_or_default();
        if round > 0 {
            write!(f, "round{round}-")?;
        }
        if number > 0 {
            write!(f, "step{number}-")?;
        }
        f.write_str(self.kind())
    }
}

impl From<Stage> for String {
    fn from(stage: Stage) -> Self {
        stage.to_string()
    }
}

impl TryFrom<String> for Stage {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let number =
            |label| text.split('-').find_map(|word| word.strip_prefix(label)?.parse().ok()).unwrap_or(0);
        let step = StepId { round: number("round"), number: number("step") as u16 };
        let stages =
            [Self::Plan, Self::Map(step), Self::Merge(step), Self::Reduce(step), Self::Publish, Self::Clean];
        stages
            .into_iter()
            .find(|stage| stage.to_string() == text)
            .ok_or_else(|| format!("{text:?} is not a stage"))
    }
}

/// A task, written `plan`, `map-7`, `step2-reduce-0`, `round3-step2-map-7`, `publish` or `clean`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct TaskId {
    /// Its stage.
    pub stage: Stage,
    /// Its split or partition; 0 in a stage of one task.
    pub index: u32,
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.stage.is_parallel() { write!(f, "{}-{}", self.stage, self.index) } else { self.stage.fmt(f) }
    }
}

impl From<TaskId> for String {
    fn from(task: TaskId) -> Self {
        task.to_string()
    }
}

impl TryFrom<String> for TaskId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (name, index) = text.rsplit_once('-').unwrap_or((&text, "0"));
        let stage = Stage::try_from(name.to_owned()).ok();
        let task = stage.zip(index.parse().ok()).map(|(stage, index)| Self { stage, index });
        task.ok_or_else(|| format!("{text:?} is not a task"))
    }
}

/// Which try at a task this is. Numbers start at 1, and a task never uses one twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Attempt(pub u32);

impl Attempt {
    /// A task's first attempt.
    pub const FIRST: Self = Self(1);
}

impl fmt::Display for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One attempt at one task, written `map-7.2`. It names everything that the attempt writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct AttemptId {
    /// The task: `plan`, `map-7`, `reduce-0`, `publish` or `clean`; in a pipeline, as in `round3-step2-map-7`.
    #[schemars(with = "String")]
    pub task: TaskId,
    /// Which try at the task this is, from 1.
    pub attempt: Attempt,
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.task, self.attempt)
    }
}

impl FromStr for AttemptId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.split_once('.').and_then(|(task, attempt)| Some((task, attempt.parse().ok()?)));
        let (task, attempt) = parts.ok_or_else(|| format!("{text:?} is not an attempt"))?;
        Ok(Self { task: task.to_owned().try_into()?, attempt: Attempt(attempt) })
    }
}
