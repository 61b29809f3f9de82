//! A sink of a stream, as a job file gives it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::KafkaSink;
use crate::batch::{Compression, OutputFormat};
use crate::{ColumnTypes, Duration, Problem, Size, column, schema};

/// Writes one stream to exactly one of `files` and `kafka`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = schema::exactly_one(&["files", "kafka"]))]
#[schemars(transform = schema::require(
    "has(self.kafka) || self.delivery == 'exactlyOnce'",
    "delivery is for kafka, since files are always written exactly once"
))]
pub struct SinkSpec {
    /// The stream to write.
    #[schemars(length(max = 127))]
    pub from: String,
    /// Writes files, with each event exactly once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<FileSink>,
    /// Writes each event as a record with its key, its value and its time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kafka: Option<KafkaSink>,
    /// How often a Kafka sink may write an event.
    #[serde(default)]
    pub delivery: SinkDelivery,
}

// These name every field, so that a new kind of sink does not compile until it is handled here.
impl SinkSpec {
    /// Where it writes, for people.
    pub fn label(&self) -> String {
        let Self { from: _, delivery: _, files, kafka } = self;
        let topic = kafka.as_ref().map(|kafka| format!("kafka {}", kafka.at.topic));
        files.as_ref().map(|files| files.path.clone()).or(topic).unwrap_or_default()
    }

    /// The Secret that its workers must have mounted.
    pub fn secret(&self) -> Option<&str> {
        let Self { from: _, delivery: _, files: _, kafka } = self;
        kafka.as_ref()?.at.cluster.config_secret.as_deref()
    }
}

/// How often a Kafka sink may write an event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum SinkDelivery {
    /// Once for `read_committed` readers. Each checkpoint's records go out in a transaction, when it has committed.
    #[default]
    ExactlyOnce,
    /// Records go out as they are made, and those since the last checkpoint again after a failure.
    AtLeastOnce,
}

/// A folder of sink files.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FileSink {
    /// The folder. Each worker publishes a file in it, or in each partition, when the sink rolls.
    #[schemars(length(min = 1, max = 2048))]
    pub path: String,
    /// Writes each value as a row or a line. Default: JSON Lines of `{"key","value","time"}`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<OutputFormat>,
    /// How files are compressed. By default Parquet has Snappy, inside the file, and the other formats have none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compression: Option<Compression>,
    /// The types to give some or all columns, by SQL's names. The others take theirs from the rows of the first files.
    #[serde(default, skip_serializing_if = "ColumnTypes::is_empty")]
    #[schemars(extend("maxProperties" = 1024))]
    pub schema: ColumnTypes,
    /// The columns that become folders. Where a row has no such column, `key` is the event's, and `date` and `hour` are
    /// those of its time in UTC.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 16), inner(length(min = 1, max = 127)))]
    pub partition_by: Vec<String>,
    /// How long rows gather, across checkpoints, before their files are published. Default: no longer than one
    /// checkpoint, or with `rollSize`, 1h.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub roll_after: Option<Duration>,
    /// Files are published sooner once a worker has gathered this much, counted as JSON. Default: 1Gi.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub roll_size: Option<Size>,
}

impl FileSink {
    /// Its format, and its `compression` or else its format's.
    pub fn encoding(&self) -> (OutputFormat, Compression) {
        let format = self.format.unwrap_or(OutputFormat::Jsonl);
        (format, self.compression.unwrap_or(format.usual_compression()))
    }

    /// How long rows gather, and how many bytes of them.
    pub fn roll(&self) -> (Duration, u64) {
        let after = Duration::from_secs(self.roll_size.map_or(0, |_| 3600));
        (self.roll_after.unwrap_or(after), self.roll_size.map_or(1 << 30, |size| size.0))
    }

    pub(super) fn problems(&self, field: &str) -> Vec<Problem> {
        let (format, compression) = self.encoding();
        let by = &self.partition_by;
        let rules = [
            (
                "compression",
                compression == Compression::Snappy && format != OutputFormat::Parquet,
                "snappy is only for parquet",
            ),
            (
                "schema",
                !self.schema.is_empty() && self.format.is_none_or(|format| format == OutputFormat::Lines),
                "needs a format of rows: jsonl, csv or parquet",
            ),
            ("partitionBy", (0..by.len()).any(|at| by[..at].contains(&by[at])), "names a column twice"),
        ];
        Problem::of_rules(field, rules).chain(column::problems(&self.schema, field)).collect()
    }
}
