//! Where a stream keeps its checkpoints, and what becomes of them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::source::NAME;
use crate::{Problem, schema};

/// It starts with a letter, and so is no checkpoint's number or time.
const SAVEPOINT: &str = "^[A-Za-z][A-Za-z0-9_.-]*$";
/// What a savepoint's name follows in `state.drop`.
pub const SAVEPOINTS: &str = "savepoints/";

/// A job's stored state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(transform = schema::immutable(&["path"]))]
pub struct State {
    /// The folder of checkpoints. A new job resumes from the newest one here, source positions included.
    /// Immutable. Default: `_slatemill/<namespace>/<name>/`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 2048))]
    pub path: Option<String>,
    /// A checkpoint to start from if `path` holds none: another `state.path` for its newest, `<path>@<number>`,
    /// or `<path>/@<savepoint>`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 2048))]
    pub restore_from: Option<String>,
    /// How many of the newest checkpoints are kept.
    #[schemars(range(min = 1, max = 100))]
    pub keep: u32,
    /// Older checkpoints to keep as well.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history: Option<History>,
    /// Names for checkpoints that are kept until they are dropped. A new name is given to the checkpoint that the job
    /// takes at this edit.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100), inner(length(max = 63), pattern(SAVEPOINT)))]
    pub savepoints: Vec<String>,
    /// Takes the job back to a checkpoint that is kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rewind: Option<Rewind>,
    /// Each new id here gives the dead letters that have not been replayed to their sources, steps and sinks again.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), pattern(NAME))]
    pub replay: Option<String>,
    /// Updaters and sources that the job no longer has, and whose state may be forgotten. `savepoints/<name>` deletes a
    /// savepoint, and `unsent/<number>` gives up those records of that checkpoint that Kafka does not take.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 192), inner(length(max = 74)))]
    pub drop: Vec<String>,
    /// Whether deleting the job deletes its checkpoints and dead letters. Sink files always stay.
    pub delete_with_job: bool,
}

impl Default for State {
    fn default() -> Self {
        let (path, restore_from, history, savepoints, rewind, replay, drop) = Default::default();
        Self {
            path,
            restore_from,
            keep: 3,
            history,
            savepoints,
            rewind,
            replay,
            drop,
            delete_with_job: false,
        }
    }
}

impl State {
    /// The savepoints that `drop` lists.
    pub fn dropped_savepoints(&self) -> impl Iterator<Item = &str> {
        self.drop.iter().filter_map(|name| name.strip_prefix(SAVEPOINTS))
    }

    /// The checkpoints that `drop` lists as unsent.
    pub fn dropped_unsent(&self) -> impl Iterator<Item = u64> {
        self.drop.iter().filter_map(|name| name.strip_prefix("unsent/")?.parse().ok())
    }

    pub(super) fn problem(&self) -> Option<Problem> {
        let both = self.dropped_savepoints().find(|name| self.savepoints.iter().any(|kept| kept == name))?;
        Some(Problem::new(
            "spec.state.drop",
            format!("lists the savepoint {both:?}; remove that from state.savepoints too"),
        ))
    }
}

/// How far back checkpoints are kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct History {
    /// Keeps the first checkpoint of each of the last so many hours in which the job took any.
    #[schemars(range(max = 168))]
    pub hourly: u32,
    /// The same for days, in UTC.
    #[schemars(range(max = 366))]
    pub daily: u32,
}

/// A return to an earlier checkpoint.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Rewind {
    /// A savepoint's name, a checkpoint's number, or an RFC 3339 time for the last checkpoint that is kept from before it.
    pub to: NumberOrText,
    /// The job rewinds once for each id, so the field can stay in its file.
    pub id: NumberOrText,
    /// What becomes of the sink files that were published after that checkpoint.
    #[serde(default)]
    pub sinks: RewoundSinks,
}

/// Text, which a job file may give as a number.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum NumberOrText {
    /// Digits alone.
    Number(u64),
    /// Anything else.
    Text(String),
}

impl std::fmt::Display for NumberOrText {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

schema::literal!(NumberOrText, {"x-kubernetes-int-or-string": true, "minimum": 0, "pattern": "^[A-Za-z0-9][-A-Za-z0-9_:.+]{0,62}$"});

/// What a rewind does with the sink files that the job will write again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum RewoundSinks {
    /// Moves them to `_rewound/` in their folder, so that each result is there once.
    #[default]
    SetAside,
    /// Leaves them, so that those results are there twice.
    Repeat,
}
