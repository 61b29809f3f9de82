//! What a checkpoint keeps of time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A job's two clocks, in milliseconds. Neither goes back from one checkpoint to the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobClock {
    /// Since 1970. It gives arrival times, and fires the timers that are set against those.
    pub wall: i64,
    /// How long the job has run. Slates expire by it, so that downtime does not wipe them.
    pub running: i64,
}

/// What a checkpoint keeps of event time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watermarks {
    /// The least of `scopes`. Version 2 has only this, for all steps.
    pub watermark: Option<i64>,
    /// By updater or join, and by each source that leads to none. They never go back, and never pass the clock.
    #[serde(default)]
    pub scopes: BTreeMap<String, Option<i64>>,
    /// For each source or Kafka partition, the latest time that it has given. A time that was ahead of the clock counts
    /// as the clock's.
    pub latest: BTreeMap<String, i64>,
    /// It has an entry for each input that has given lines to maps which may set their times.
    #[serde(default, skip_serializing_if = "MappedTimes::is_empty")]
    pub mapped: MappedTimes,
    /// The inputs whose latest event was near the clock when it was read.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub live: BTreeSet<String>,
    /// By input, the latest time of all, even if it was ahead of the clock.
    #[serde(default, rename = "greatestByInput")]
    pub greatest: BTreeMap<String, i64>,
}

/// The latest time that maps have set on one stream.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LatestTime {
    /// The file that gave it, if a file did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<Arc<str>>,
    /// In milliseconds since 1970.
    pub time: i64,
}

/// By input and then by stream.
pub type MappedTimes = BTreeMap<String, BTreeMap<String, LatestTime>>;
