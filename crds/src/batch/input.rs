//! What a batch job reads: inputs and tables.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ColumnTypes, Predicate, Problem, Size, column, schema};

/// A job's input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct InputSpec {
    /// The files, and how to read them.
    #[serde(flatten)]
    pub files: FileInput,
    /// In place of `paths`: one checkpoint of a stream's updater, as `key<TAB>JSON` lines.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slates: Option<SlatesInput>,
    /// How much input one map task reads. Default: 64Mi, and more when the input is very large.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub split_size: Option<Size>,
}

/// One of a pipeline's inputs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = schema::exactly_one(&["paths", "slates"]))]
pub struct NamedInput {
    /// What `from` and `sql` call it.
    #[schemars(length(max = 63), pattern(crate::schema::NAME))]
    pub name: String,
    /// What it holds.
    #[serde(flatten)]
    pub input: InputSpec,
}

/// Reference data that each worker holds once, in memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = schema::exactly_one(&["paths", "from"]))]
pub struct TableSpec {
    /// What `ctx.table` and `sql` call it.
    #[schemars(length(max = 63), pattern(crate::schema::NAME))]
    pub name: String,
    /// The files, and how to read them.
    #[serde(flatten)]
    pub files: FileInput,
    /// In place of `paths`: a step, or `<step>.<output>`. The steps after that one can use the table.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 127))]
    pub from: Option<String>,
    /// The column by which functions look rows up. No two rows may share its value. `sql` needs none.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub key: Option<String>,
}

/// Files, and how to read them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FileInput {
    /// Objects, folders (recursive) or globs: `s3://bucket/key`, `file:///path`, or relative to the data root.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 1024), inner(length(min = 1, max = 2048)))]
    pub paths: Vec<String>,
    /// What a record is: a line, a whole file as text or as bytes, or a row.
    #[serde(default)]
    pub format: InputFormat,
    /// The files' text encoding, by its WHATWG label. A byte-order mark overrides it.
    #[serde(default = "default_encoding")]
    #[schemars(length(max = 64))]
    pub encoding: String,
    /// How many lines to skip at the start of each file. In CSV, those above the header.
    #[serde(default)]
    pub skip_lines: u32,
    /// For rows: the only columns to read. CSV with no header takes its names from here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 1024), inner(length(min = 1, max = 253)))]
    pub columns: Vec<String>,
    /// For rows: the types of some or all columns, by SQL's names, such as bigint, date or "decimal(12,2)".
    #[serde(default, skip_serializing_if = "ColumnTypes::is_empty")]
    #[schemars(extend("maxProperties" = 1024))]
    pub schema: ColumnTypes,
    /// For rows: a condition in CEL on `value`. Folders and row groups in which it cannot hold are not read.
    #[serde(rename = "where", skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 4096))]
    pub condition: Option<String>,
    /// The dialect of `format: csv`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub csv: Option<CsvOptions>,
    /// Whether a path may match no file.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub allow_empty: bool,
}

pub(crate) fn default_encoding() -> String {
    "utf-8".into()
}

/// A dialect of CSV.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CsvOptions {
    /// What separates fields. Default: whichever of a comma, a semicolon and a tab does in a file's header.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1), pattern(r"^[\t\x01\x1f -!#-~]$"))]
    pub delimiter: Option<String>,
    /// Whether each file starts with the names of its columns.
    #[serde(default = "crate::default::yes")]
    pub header: bool,
}

/// An updater's slates, as of the stream's newest checkpoint when the job is planned. The stream may be running.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SlatesInput {
    /// The stream's `state.path`, which by default is `_slatemill/<namespace>/<name>/`. It is only read.
    #[schemars(length(min = 1, max = 2048))]
    pub state_path: String,
    /// The updater's name.
    #[schemars(length(min = 1, max = 253))]
    pub step: String,
}

/// What one call of a map function gets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum InputFormat {
    /// One line.
    #[default]
    Lines,
    /// All of one file.
    WholeFile,
    /// All of one file's bytes, untouched.
    Bytes,
    /// A row from a line of JSON, or from a file that is one JSON array.
    Jsonl,
    /// A row of CSV.
    Csv,
    /// A row of Parquet.
    Parquet,
}

impl InputFormat {
    /// Whether records have named columns.
    pub fn is_rows(self) -> bool {
        matches!(self, Self::Jsonl | Self::Csv | Self::Parquet)
    }

    /// Whether each file is one record.
    pub fn is_whole_files(self) -> bool {
        matches!(self, Self::WholeFile | Self::Bytes)
    }
}

impl FileInput {
    /// `where`, parsed.
    pub fn predicate(&self) -> Result<Option<Predicate>, String> {
        self.condition.as_deref().map(|text| Predicate::parse(text, "value")).transpose()
    }

    /// `instead` names what stands in place of `paths`, if anything does.
    pub(crate) fn problems(&self, field: &str, instead: Option<&str>) -> Vec<Problem> {
        let (format, is_table) = (self.format, instead == Some("from"));
        let binary = match format {
            InputFormat::Bytes => Some("is for text; leave it out with format: bytes"),
            InputFormat::Parquet => Some("is for text; leave it out with format: parquet"),
            _ => None,
        };
        let not_rows = (!format.is_rows()).then_some("is for rows; set format to csv, jsonl or parquet");
        let settings = [
            ("format", format != InputFormat::Lines, None),
            ("encoding", self.encoding != default_encoding(), binary),
            ("skipLines", self.skip_lines != 0, binary),
            ("columns", !self.columns.is_empty(), not_rows),
            ("schema", !self.schema.is_empty() && !is_table, not_rows),
            ("where", self.condition.is_some(), not_rows),
            ("csv", self.csv.is_some(), (format != InputFormat::Csv).then_some("needs format: csv")),
            ("allowEmpty", self.allow_empty, None),
        ];
        let mut problems = column::problems(&self.schema, field);
        for (name, _, misfit) in settings.into_iter().filter(|(_, is_set, _)| *is_set) {
            let not_files = instead.map(|instead| format!("is for files; leave it out with {instead}"));
            let cause = not_files.or(misfit.map(String::from));
            problems.extend(cause.map(|cause| Problem::new(format!("{field}.{name}"), cause)));
        }
        problems.extend(self.predicate().err().map(|cause| Problem::new(format!("{field}.where"), cause)));
        if self.csv.as_ref().is_some_and(|csv| !csv.header) && self.columns.is_empty() {
            problems.push(Problem::new(
                format!("{field}.columns"),
                "must name the columns of CSV with no header",
            ));
        }
        problems
    }
}
