//! The object that a commit names.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use slatemill_protocol::Counters;
use slatemill_protocol::stream::CheckpointId;
use slatemill_store::{Error, ErrorKind, Location, Object, Result, Stores, Upload};
use xxhash_rust::xxh3::xxh3_64;

use super::folder::StateFolder;
use super::restore::Provenance;
use super::rewind::RewindRecord;
use super::spool::Spool;
use super::time::{JobClock, Watermarks};
use crate::Layout;

/// Version 3 only adds to 2, but an earlier build would drop or misread that in silence.
const VERSION: u32 = 3;
const OLDEST_VERSION: u32 = 2;

/// All that a checkpoint consists of.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// One more than that of the job whose state this job took over.
    pub incarnation: u32,
    /// What the state began from.
    #[serde(default, rename = "beginning")]
    pub provenance: Provenance,
    pub id: CheckpointId,
    pub shards: u32,
    pub clock: JobClock,
    pub layout: Layout,
    /// How far the sources are read, beyond what their ledgers say.
    #[serde(flatten)]
    pub positions: SourcePositions,
    /// The sink files that this checkpoint publishes. Those of earlier ones were published before it began.
    pub uploads: Vec<Upload>,
    /// The job's totals.
    pub counters: Counters,
    /// How many lines the job has taken.
    pub lines: u64,
    /// Under `eventTime`, how far time has come.
    #[serde(rename = "marks")]
    pub watermarks: Watermarks,
    /// By updater, how many events it holds, if any.
    pub held: BTreeMap<String, u64>,
    /// The updaters that have had their `initialSlates`.
    pub seeded: BTreeSet<String>,
    /// By stream, how many events it has had.
    pub streams: BTreeMap<String, u64>,
    /// By updater or join. Version 2 has none.
    #[serde(default)]
    pub steps: BTreeMap<String, StepRecord>,
    /// The rows of file sinks that have yet to roll.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub spools: Vec<Spool>,
    /// The records that this checkpoint sends to Kafka. Those of earlier ones were sent before it began.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub transactions: Vec<Spool>,
    /// By the path of a file sink, the columns of its rows, in a form that only the sink reads.
    #[serde(default)]
    pub columns: BTreeMap<String, Value>,
    /// Every rewind that this state has had, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rewinds: Vec<RewindRecord>,
    #[serde(default)]
    pub replays: Replays,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<CodePin>,
    /// Whether each idempotency key is in its own shard. Version 2 has them all in shard 0.
    #[serde(default)]
    pub has_sharded_keys: bool,
}

/// The one version of a job's `code` and `pip` that all workers of an epoch run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CodePin {
    pub archive: Option<Object>,
    pub pip: Vec<String>,
    /// What that resolved to, a package on each line.
    pub packages: Option<String>,
}

/// The dead letters that have been given to the job again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replays {
    /// Each value of `state.replay` that has been acted on.
    pub ids: BTreeSet<String>,
    /// The letters of the checkpoints up to this one have been replayed.
    pub through: u64,
}

/// What a checkpoint keeps of a step, beside its tables.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StepRecord {
    /// Its window or join, as far as its stored state depends on that. It is empty if it has neither.
    pub shape: String,
    /// The time up to which its windows or its join may have emitted results.
    pub closed: Option<i64>,
    pub timers: u64,
    /// What its tables take in the runs.
    pub bytes: u64,
}

/// Where the sources stand, in forms that only their connectors read: by the manifest's field for a kind of source, and
/// then by the source's name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourcePositions(BTreeMap<String, BTreeMap<String, Value>>);

impl Default for SourcePositions {
    /// Every manifest has this one field, even if it is empty.
    fn default() -> Self {
        Self([("bookmarks".into(), BTreeMap::new())].into())
    }
}

impl SourcePositions {
    pub fn get(&self, field: &str, source: &str) -> Option<&Value> {
        self.0.get(field)?.get(source)
    }

    pub fn set(&mut self, field: &str, source: &str, position: Value) {
        self.0.entry(field.into()).or_default().insert(source.into(), position);
    }

    pub fn sources(&self, field: &str) -> impl Iterator<Item = &str> {
        self.0.get(field).into_iter().flat_map(BTreeMap::keys).map(String::as_str)
    }
}

#[derive(Serialize, Deserialize)]
struct ManifestFile {
    version: u32,
    checksum: String,
    manifest: Box<RawValue>,
}

impl Manifest {
    /// The state of a job that has done nothing. It is never stored.
    pub fn empty() -> Self {
        Self { incarnation: 1, provenance: Provenance::Empty, has_sharded_keys: true, ..Self::default() }
    }

    pub async fn load(stores: &Stores, state: &StateFolder, id: CheckpointId) -> Result<Self> {
        let location = state.manifest(id)?;
        let bytes = stores.get(&location).await.map_err(|error| match error {
            Error::NotFound { what, .. } => {
                let cause = "the last checkpoint is missing; put it back, or undo a change of bucket or path";
                ErrorKind::NotFound.at(what, cause)
            }
            other => other,
        })?;
        Self::decode(&location, &bytes)
    }

    /// The same state as the checkpoint `id`, which has nothing of its own to publish.
    #[must_use]
    pub fn published_as(self, id: CheckpointId) -> Self {
        Self { id, uploads: Vec::new(), transactions: Vec::new(), ..self }
    }

    /// The name and size of each object that it needs for as long as it is kept.
    pub fn objects(&self) -> impl Iterator<Item = (&str, u64)> {
        let spooled = self.spools.iter().flat_map(|spool| &spool.runs);
        self.layout.objects().chain(spooled.map(|run| (run.name.as_str(), run.size)))
    }

    /// Whether a file under `dead-letters/` is of this state's history, and has not been replayed.
    pub fn awaits_replay(&self, file: &str) -> bool {
        let is_undone = |number| self.rewinds.iter().any(|rewind| rewind.undoes(number));
        StateFolder::parse_sink_file(file).is_some_and(|(number, _)| {
            (self.replays.through + 1..=self.id.number).contains(&number) && !is_undone(number)
        })
    }

    /// Gives each of its objects another name.
    pub fn rename_objects(&mut self, new_name: impl Fn(&str) -> String) {
        let spooled = self.spools.iter_mut().flat_map(|spool| &mut spool.runs).map(|run| &mut run.name);
        self.layout
            .runs
            .iter_mut()
            .map(|run| &mut run.name)
            .chain(spooled)
            .for_each(|name| *name = new_name(name));
    }

    /// Writes it. That commits nothing yet.
    pub async fn store(&self, stores: &Stores, state: &StateFolder) -> Result<()> {
        let location = state.manifest(self.id)?;
        let bytes = self.encode().map_err(|error| ErrorKind::Invalid.at(&location, error))?;
        stores.put(&location, bytes.into()).await
    }

    pub(super) fn encode(&self) -> serde_json::Result<Vec<u8>> {
        let manifest = serde_json::value::to_raw_value(self)?;
        serde_json::to_vec(&ManifestFile { version: VERSION, checksum: checksum(&manifest), manifest })
    }

    pub(super) fn decode(location: &Location, bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let damaged = |cause: &dyn std::fmt::Display| {
            ErrorKind::Damaged.at(location, format!("it is damaged: {cause}"))
        };
        let Versioned { version } = serde_json::from_slice(bytes).map_err(|error| damaged(&error))?;
        if !(OLDEST_VERSION..=VERSION).contains(&version) {
            let fix = if version > VERSION { "upgrade Slatemill" } else { "choose another state.path" };
            let cause = format!(
                "it has manifest version {version}, and this build reads {OLDEST_VERSION} to {VERSION}; {fix}"
            );
            return Err(ErrorKind::Invalid.at(location, cause));
        }
        let envelope: ManifestFile = serde_json::from_slice(bytes).map_err(|error| damaged(&error))?;
        if envelope.checksum != checksum(&envelope.manifest) {
            return Err(damaged(&"its checksum does not match"));
        }
        serde_json::from_str(envelope.manifest.get()).map_err(|error| ErrorKind::Invalid.at(location, error))
    }

    /// Puts the marker in place. It must be committed, and it may be marked already.
    ///
    /// The marker comes before the sink files, because a later incarnation that missed it would write their events again.
    pub async fn mark(&self, stores: &Stores, state: &StateFolder) -> Result<()> {
        stores.put(&state.marker(self.incarnation, self.id)?, Default::default()).await
    }
}

fn checksum(manifest: &RawValue) -> String {
    format!("{:016x}", xxh3_64(manifest.get().as_bytes()))
}
