//! A source of a stream's events, as a job file gives it.

use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{KafkaSource, TimeFormat, time_format};
use crate::batch::{CsvOptions, FileInput, InputFormat, default_encoding};
use crate::{ColumnTypes, Problem, schema};

/// Names appear in URLs and stored keys, and a dot joins a step's name to its output's.
pub(super) const NAME: &str = "^[A-Za-z0-9][A-Za-z0-9_-]{0,62}$";

/// A source of events: exactly one of `files`, `http` and `kafka`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = schema::exactly_one(&["files", "http", "kafka"]))]
#[schemars(transform = schema::require(
    "!(self.format in ['text', 'lines']) || !(has(self.key) || has(self.time))",
    "key and time need format: json; a map can key a text event"
))]
#[schemars(transform = schema::require(
    "has(self.time) || !(has(self.timeFormat) || has(self.timeZone))",
    "timeFormat and timeZone need time, the field that they describe"
))]
pub struct SourceSpec {
    /// The name of the source and of its stream. Checkpoints know it by this name.
    #[schemars(length(max = 63), pattern(NAME))]
    pub name: String,
    /// Reads the records of files, in name order.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<FileSource>,
    /// Takes lines posted to `/v1/sources/<name>` on any worker.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http: Option<HttpSource>,
    /// Reads the records of a Kafka topic.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kafka: Option<KafkaSource>,
    /// What a file holds, or how a posted line or a Kafka record's value becomes an event's value.
    #[serde(default)]
    pub format: SourceFormat,
    /// For files of rows and `wholeFile`: their text encoding, by its WHATWG label. A byte-order mark overrides it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub encoding: Option<String>,
    /// For those too: how many lines to skip at the start of each file. In CSV, those above the header.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skip_lines: Option<u32>,
    /// For files of rows: the only columns to read. CSV with no header takes its names from here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 1024), inner(length(min = 1, max = 253)))]
    pub columns: Vec<String>,
    /// For files of rows: the types of some or all columns, by SQL's names.
    #[serde(default, skip_serializing_if = "ColumnTypes::is_empty")]
    #[schemars(extend("maxProperties" = 1024))]
    pub schema: ColumnTypes,
    /// For files of rows: a condition in CEL on `value`. Row groups in which it cannot hold are not read.
    #[serde(rename = "where", skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 4096))]
    pub condition: Option<String>,
    /// The dialect of `format: csv`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub csv: Option<CsvOptions>,
    /// The dotted field that holds an event's key. Needed to feed an updater, unless a Kafka record's own key will do.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub key: Option<String>,
    /// The dotted field that holds an event's time. Default: arrival time, or a Kafka record's timestamp.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub time: Option<String>,
    /// How `time` is written: `epochSeconds`, `epochMillis`, `epochMicros`, `epochNanos`, `rfc3339` or a strftime
    /// pattern. Default: epoch milliseconds or RFC 3339.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 128))]
    pub time_format: Option<String>,
    /// The zone of the times that have no offset, as in `UTC`, `Europe/Paris` or `+02:00`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64))]
    pub time_zone: Option<String>,
    /// Whether `eventTime`'s watermark goes by this source. Set it to false for one of rules or commands.
    #[serde(default = "crate::default::yes")]
    pub watermark: bool,
    /// The most events to take in a second.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 2_000_000_000))]
    pub max_rate: Option<u32>,
}

impl SourceSpec {
    /// The Secret that its workers must have mounted.
    pub fn secret(&self) -> Option<&str> {
        self.kafka.as_ref()?.cluster.config_secret.as_deref()
    }

    /// Its `timeFormat`, and the zone of the times that have no offset. A problem's field is named from the source.
    pub fn time_syntax(&self) -> Result<(Option<TimeFormat>, Option<TimeZone>), Problem> {
        time_format::parse(self.time_format.as_deref(), self.time_zone.as_deref())
    }

    /// How its files are read, unless each line of them is simply an event.
    pub fn file_input(&self) -> Option<FileInput> {
        let format = match self.format {
            SourceFormat::Json | SourceFormat::Text | SourceFormat::Lines | SourceFormat::Avro => {
                return None;
            }
            SourceFormat::Jsonl => InputFormat::Jsonl,
            SourceFormat::Csv => InputFormat::Csv,
            SourceFormat::Parquet => InputFormat::Parquet,
            SourceFormat::WholeFile => InputFormat::WholeFile,
            SourceFormat::Bytes => InputFormat::Bytes,
        };
        Some(FileInput {
            paths: vec![self.files.as_ref()?.path.clone()],
            format,
            encoding: self.encoding.clone().unwrap_or_else(default_encoding),
            skip_lines: self.skip_lines.unwrap_or_default(),
            columns: self.columns.clone(),
            schema: self.schema.clone(),
            condition: self.condition.clone(),
            csv: self.csv.clone(),
            allow_empty: false,
        })
    }

    pub(super) fn problems(&self, field: &str) -> Vec<Problem> {
        use SourceFormat::{Avro, Bytes, Csv, Parquet, WholeFile};
        const FOR_ROWS: &str = "is for files with the format jsonl, csv or parquet";
        let (input, kafka, format) = (self.file_input(), self.kafka.as_ref(), self.format);
        let (is_plain, has_registry) =
            (input.is_none(), kafka.is_some_and(|kafka| kafka.schema_registry.is_some()));
        let start = kafka.and_then(|kafka| kafka.start_from.parse().err());
        let pattern = kafka.and_then(|kafka| kafka.pattern()?.err()).map(|error| error.to_string());
        let syntax = self
            .time_syntax()
            .err()
            .map(|problem| Problem::new(format!("{field}.{}", problem.field), problem.message));
        let rules = [
            (
                "format",
                matches!(format, Csv | Parquet | WholeFile) && self.files.is_none(),
                "is only for files",
            ),
            ("format", format == Bytes && self.http.is_some(), "is only for files and kafka"),
            ("format", format == Avro && !has_registry, "avro needs kafka.schemaRegistry"),
            ("kafka.schemaRegistry", format != Avro && has_registry, "needs format: avro"),
            ("kafka.startFrom", start.is_some(), start.unwrap_or_default()),
            ("kafka.topicPattern", pattern.is_some(), pattern.as_deref().unwrap_or_default()),
            ("encoding", is_plain && self.encoding.is_some(), FOR_ROWS),
            ("skipLines", is_plain && self.skip_lines.is_some(), FOR_ROWS),
            ("columns", is_plain && !self.columns.is_empty(), FOR_ROWS),
            ("schema", is_plain && !self.schema.is_empty(), FOR_ROWS),
            (
                "where",
                is_plain && self.condition.is_some(),
                "is for files of rows; give it to a step instead",
            ),
            ("csv", is_plain && self.csv.is_some(), "needs format: csv"),
        ];
        let of_input = input.iter().flat_map(|input| input.problems(field, None));
        Problem::of_rules(field, rules).chain(syntax).chain(of_input).collect()
    }
}

/// Files to read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FileSource {
    /// An object, a folder (recursive) or a glob.
    #[schemars(length(min = 1, max = 2048))]
    pub path: String,
    /// Whether to wait for more files. A job whose sources all end is complete.
    #[serde(default = "crate::default::yes")]
    pub follow: bool,
    /// Skips the files whose names, from the source's folder, sort at or before this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 2048))]
    pub start_after: Option<String>,
}

/// Events posted over HTTP. It has no settings of its own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HttpSource {}

/// What an event's value is made from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum SourceFormat {
    /// One JSON value a line. Blank lines are skipped.
    #[default]
    Json,
    /// Each line, as a string.
    Text,
    /// The same as `text`.
    Lines,
    /// In files, a row from a line of JSON or from a file that is one JSON array. Otherwise the same as `json`.
    Jsonl,
    /// A row of CSV.
    Csv,
    /// A row of Parquet.
    Parquet,
    /// A file, as `{"file", "content"}`.
    WholeFile,
    /// A Kafka record's value in base64, or a file as `{"file", "content"}` with its content in base64.
    Bytes,
    /// A Kafka record's value in Avro, after a schema registry's header.
    Avro,
}

impl SourceFormat {
    /// Whether each line or record is taken as a string.
    pub fn is_text(self) -> bool {
        matches!(self, Self::Text | Self::Lines)
    }
}
