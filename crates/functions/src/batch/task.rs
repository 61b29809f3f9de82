//! What a batch function is told about its task.

use std::sync::Arc;

use arrow_schema::SchemaRef;

use super::table::TableFile;

/// The attempt that a batch function is built for.
#[derive(Clone, Debug, Default)]
pub struct TaskInfo {
    /// `mapreduce_job_id`.
    pub job_id: String,
    /// `mapreduce_task_attempt_id`.
    pub attempt_id: String,
    /// `mapreduce_task_partition`: a map's split, or a reduce's partition.
    pub partition: u64,
    /// Whether a map's records are whole files.
    pub whole_file: bool,
    /// Whether Python gets those as `bytes`.
    pub bytes: bool,
    /// Whether the function gets typed rows.
    pub has_rows: bool,
    /// If the task's lines go to a shuffle, how many of their fields are the key.
    pub key_fields: Option<usize>,
    /// The names in the step's `from`, and the one that a map reads.
    pub sources: Vec<String>,
    pub source: String,
    /// For `sql`: the columns of each source.
    pub schemas: Vec<SchemaRef>,
    /// For `sql`: the step's combiner, which a map is to run on its own result, or a reducer on its input.
    pub combine: Option<String>,
    /// The columns of `shuffle.by`.
    pub by: Option<Vec<String>>,
    /// Whether rows are to keep their types in the function's own result, as opposed to becoming JSON.
    pub is_typed: bool,
    /// The step's `outputs`.
    pub outputs: Vec<String>,
    pub tables: Vec<Arc<TableFile>>,
    /// For checking `sql` before any table is loaded.
    pub table_names: Vec<String>,
    /// Whether a Python map goes on after a record that it fails on.
    pub rejects: bool,
    /// Whether its results will be thrown away, and so its process too.
    pub is_trial: bool,
    /// The bytes that `sql` may hold.
    pub memory: usize,
}

impl TaskInfo {
    /// As Hadoop Streaming has them.
    pub(super) fn variables(&self) -> [(&'static str, String); 3] {
        [
            ("mapreduce_job_id", self.job_id.clone()),
            ("mapreduce_task_attempt_id", self.attempt_id.clone()),
            ("mapreduce_task_partition", self.partition.to_string()),
        ]
    }
}
