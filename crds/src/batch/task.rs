//! Names for tasks, attempts and sets of tasks.

use std::fmt;

use rangemap::RangeSet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The stages of a batch job, in order. Every task of one commits before the next begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Stage {
    /// Lists the input and cuts it into splits.
    Plan,
    /// One task per split.
    Map,
    /// One task per partition.
    Reduce,
    /// Makes the parts visible.
    Publish,
    /// Deletes what is left over.
    Clean,
}

impl Stage {
    /// Every stage, in order.
    pub const ALL: [Self; 5] = [Self::Plan, Self::Map, Self::Reduce, Self::Publish, Self::Clean];

    /// Whether the stage has many tasks, rather than one.
    pub fn is_parallel(self) -> bool {
        matches!(self, Self::Map | Self::Reduce)
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Plan => "plan",
            Self::Map => "map",
            Self::Reduce => "reduce",
            Self::Publish => "publish",
            Self::Clean => "clean",
        })
    }
}

/// A task, written `plan`, `map-7`, `reduce-0`, `publish` or `clean`.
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
        let (name, index) = text.split_once('-').unwrap_or((&text, "0"));
        let stage = Stage::ALL.into_iter().find(|stage| stage.to_string() == name);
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
    /// The task: `plan`, `map-7`, `reduce-0`, `publish` or `clean`.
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

/// Task indexes, written as ranges: `0-41,43`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct TaskSet(RangeSet<u32>);

impl TaskSet {
    /// Adds an index.
    pub fn insert(&mut self, index: u32) {
        self.0.insert(index..index + 1);
    }

    /// Removes an index.
    pub fn remove(&mut self, index: u32) {
        self.0.remove(index..index + 1);
    }

    /// Whether the index is in the set.
    pub fn contains(&self, index: u32) -> bool {
        self.0.contains(&index)
    }

    /// How many indexes there are.
    pub fn len(&self) -> u32 {
        self.0.iter().map(|range| range.end - range.start).sum()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Its indexes, as ranges with gaps between them.
    pub fn ranges(&self) -> impl Iterator<Item = std::ops::Range<u32>> {
        self.0.iter().cloned()
    }

    /// The indexes of `range` that are not in the set, in order.
    pub fn missing<'a>(&'a self, range: &'a std::ops::Range<u32>) -> impl Iterator<Item = u32> + 'a {
        self.0.gaps(range).flatten()
    }
}

impl From<TaskSet> for String {
    fn from(set: TaskSet) -> Self {
        let ranges = set.0.iter().map(|range| match (range.start, range.end - 1) {
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last}"),
        });
        ranges.collect::<Vec<_>>().join(",")
    }
}

impl TryFrom<String> for TaskSet {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let range = |item: &str| {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            let range = first.parse().ok()?..last.parse::<u32>().ok()?.checked_add(1)?;
            (!range.is_empty()).then_some(range)
        };
        (text.split_terminator(',').map(|item| range(item).ok_or_else(|| format!("{item:?} is not a range"))))
            .collect::<Result<_, _>>()
            .map(Self)
    }
}
