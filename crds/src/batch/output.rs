//! Where a batch job's results go.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ColumnTypes, Problem, column};

/// A job's output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Output {
    /// The folder for `part-00000`, `part-00001` and so on, and lastly `_SUCCESS`. It may not overlap the input.
    #[schemars(length(min = 1, max = 2048))]
    pub path: String,
    /// Whether to replace the parts of an earlier job, at publish: with `partitionBy`, only the partitions that this
    /// job writes. Otherwise a folder that holds files is refused.
    #[serde(default)]
    pub overwrite: bool,
    /// How parts are compressed. By default Parquet has Snappy, inside the file, and the other formats have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compression: Option<Compression>,
    /// What the parts hold. Under `lines`, a row is written as JSON.
    #[serde(default)]
    pub format: OutputFormat,
    /// For rows: the types to give some or all columns, by SQL's names.
    #[serde(default, skip_serializing_if = "ColumnTypes::is_empty")]
    #[schemars(extend("maxProperties" = 1024))]
    pub schema: ColumnTypes,
    /// For rows: the columns that become folders, such as `day=2026-01-05/`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 16), inner(length(min = 1, max = 127)))]
    pub partition_by: Vec<String>,
}

/// One of a pipeline's outputs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NamedOutput {
    /// A step, `<step>.<output>`, or an input.
    #[schemars(length(max = 127))]
    pub from: String,
    /// Where it goes.
    #[serde(flatten)]
    pub output: Output,
}

/// What parts hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum OutputFormat {
    /// Lines, as they were written.
    #[default]
    Lines,
    /// A JSON object on each line.
    Jsonl,
    /// CSV, with a header.
    Csv,
    /// Parquet.
    Parquet,
}

impl OutputFormat {
    /// What it is compressed with unless a job says otherwise.
    pub fn usual_compression(self) -> Compression {
        if self == Self::Parquet { Compression::Snappy } else { Compression::None }
    }
}

/// How parts are compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Compression {
    /// Not at all.
    None,
    /// With gzip; names end in `.gz`.
    Gzip,
    /// With Zstandard; names end in `.zst`.
    Zstd,
    /// With Snappy, for Parquet alone.
    Snappy,
}

impl Output {
    /// Its `compression`, or else its format's.
    pub fn codec(&self) -> Compression {
        self.compression.unwrap_or(self.format.usual_compression())
    }

    /// Whether its parts are written from typed columns, which must then be the same in all of them.
    pub fn is_typed(&self) -> bool {
        let has_columns = matches!(self.format, OutputFormat::Csv | OutputFormat::Parquet);
        has_columns || !self.schema.is_empty() || !self.partition_by.is_empty()
    }

    pub(super) fn problems(&self, field: &str) -> Vec<Problem> {
        let mut problems = column::problems(&self.schema, field);
        if self.format == OutputFormat::Lines && self.is_typed() {
            let cause = "must be parquet, csv or jsonl, since schema and partitionBy are for rows";
            problems.push(Problem::new(format!("{field}.format"), cause));
        }
        if self.format != OutputFormat::Parquet && self.codec() == Compression::Snappy {
            problems.push(Problem::new(
                format!("{field}.compression"),
                "snappy is only for parquet; use zstd or gzip",
            ));
        }
        problems
    }
}
