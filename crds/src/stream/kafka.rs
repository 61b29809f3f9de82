//! Kafka topics as sources and sinks.

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schema;

const TOPIC: &str = "^[A-Za-z0-9._-]+$";
/// A Secret's name is also that of a folder.
const SECRET: &str = "^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$";

/// How to reach some brokers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KafkaCluster {
    /// The `host:port` of some of the brokers.
    #[schemars(length(min = 1, max = 64), inner(length(min = 1, max = 512)))]
    pub brokers: Vec<String>,
    /// A Secret whose keys are client settings, such as `security.protocol`, `sasl.password` and `ca.crt`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(SECRET))]
    pub config_secret: Option<String>,
}

/// A topic, and how to reach it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct KafkaTopic {
    /// Where it is.
    #[serde(flatten)]
    pub cluster: KafkaCluster,
    /// The topic's name. The job does not create it.
    #[schemars(length(max = 249), pattern(TOPIC))]
    pub topic: String,
}

/// Topics to read: every partition, and only what is committed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = schema::exactly_one(&["topic", "topicPattern"]))]
pub struct KafkaSource {
    /// Where they are.
    #[serde(flatten)]
    pub cluster: KafkaCluster,
    /// The topic's name. The job does not create it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 249), pattern(TOPIC))]
    pub topic: Option<String>,
    /// In place of `topic`: a regular expression for the whole name. A topic that appears later is read from its start.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub topic_pattern: Option<String>,
    /// How a record's key becomes an event's.
    #[serde(default)]
    pub key_format: KeyFormat,
    /// Whether each event's value is `{"value", "headers"}`.
    #[serde(default)]
    pub headers: bool,
    /// For `format: avro`: the URL of the registry that has the records' schemas.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 2048), pattern("^https?://[^@]+$"))]
    pub schema_registry: Option<String>,
    /// Where a source with no checkpoint starts: `earliest`, `latest`, or a time in epoch milliseconds or RFC 3339.
    #[serde(default)]
    pub start_from: StartFrom,
    /// The consumer group that shows the checkpoint's offsets to tools that watch lag. They are never read from it.
    /// Default: `slatemill.<namespace>.<job>.<source>`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 255))]
    pub group: Option<String>,
    /// Whether to go on, with a warning, when the brokers have dropped records that the job has not read. Otherwise
    /// the job halts.
    #[serde(default)]
    pub skip_lost: bool,
}

impl KafkaSource {
    /// `topicPattern`, if it has one.
    pub fn pattern(&self) -> Option<Result<Regex, regex::Error>> {
        self.topic_pattern.as_ref().map(|pattern| Regex::new(&format!("^(?:{pattern})$")))
    }
}

/// A topic to write.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KafkaSink {
    /// Where it is.
    #[serde(flatten)]
    pub at: KafkaTopic,
    /// How an event's value becomes a record's.
    #[serde(default)]
    pub format: ValueFormat,
    /// How an event's key becomes a record's.
    #[serde(default)]
    pub key_format: KeyFormat,
    /// Whether each event's value is `{"value", "headers"}`, as a source with `headers` gives it.
    #[serde(default)]
    pub headers: bool,
}

/// How a Kafka sink writes an event's value. `null` is a tombstone in each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum ValueFormat {
    /// As JSON.
    #[default]
    Json,
    /// A string, as its text.
    Text,
    /// A string in base64, as the bytes that it stands for.
    Bytes,
}

/// How an event's key stands for a Kafka record's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum KeyFormat {
    /// As its text.
    #[default]
    Text,
    /// As its bytes in base64.
    Bytes,
}

/// `startFrom`, as it was written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum StartFrom {
    /// Since 1970.
    Milliseconds(i64),
    /// A word, or a time in RFC 3339.
    Text(String),
}

/// What a [`StartFrom`] means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KafkaStart {
    /// The oldest record that the brokers have.
    Earliest,
    /// After the newest.
    Latest,
    /// In milliseconds since 1970.
    Time(i64),
}

impl StartFrom {
    /// What it means, or what it must be.
    pub fn parse(&self) -> Result<KafkaStart, &'static str> {
        match self {
            Self::Milliseconds(time) => Ok(KafkaStart::Time(*time)),
            Self::Text(word) if word == "earliest" => Ok(KafkaStart::Earliest),
            Self::Text(word) if word == "latest" => Ok(KafkaStart::Latest),
            Self::Text(time) => {
                time.parse().map(|time: jiff::Timestamp| KafkaStart::Time(time.as_millisecond())).map_err(
                    |_| "must be earliest, latest, epoch milliseconds or an RFC 3339 time with its offset",
                )
            }
        }
    }
}

impl Default for StartFrom {
    fn default() -> Self {
        Self::Text("earliest".into())
    }
}

schema::literal!(StartFrom, {
    "x-kubernetes-int-or-string": true,
    "minimum": 0,
    "pattern": "^(earliest|latest|[0-9]{4}-[0-9]{2}-[0-9]{2}[Tt ][0-9:.]{5,18}([Zz]|[+-][0-9]{2}:[0-9]{2}))$",
});
