//! A stream's reference data.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::batch::FileInput;
use crate::{Duration, Problem};

/// Reference data that each worker holds once, in memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StreamTable {
    /// What `ctx.table` calls it.
    #[schemars(length(max = 63), pattern(crate::schema::NAME))]
    pub name: String,
    /// The files, and how to read them.
    #[serde(flatten)]
    pub files: FileInput,
    /// The column by which functions look rows up. No two rows may share its value.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub key: Option<String>,
    /// How often its files are looked at. A change takes effect between two checkpoints, for all workers at once.
    /// Default: whenever the job's workers start, change or recover.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refresh: Option<Duration>,
}

impl StreamTable {
    pub(super) fn problems(&self, field: &str, earlier: &[Self]) -> Vec<Problem> {
        let rules = [
            ("name", earlier.iter().any(|other| other.name == self.name), "is that of an earlier table"),
            ("paths", self.files.paths.is_empty(), "is required"),
            ("format", !self.files.format.is_rows(), "must be csv, jsonl or parquet"),
            (
                "refresh",
                self.refresh.is_some_and(|every| every.0.as_millis() < 100),
                "must be at least 100ms",
            ),
        ];
        Problem::of_rules(field, rules).chain(self.files.problems(field, None)).collect()
    }
}
