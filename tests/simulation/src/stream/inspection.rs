//! Compares what a stream has stored with what sequential code gives.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use slatemill_state::CheckpointReader;
use slatemill_store::{Durability, Location, Stores};

use super::graph::{Expected, LogEntry, Mode, Relay, SINK, STATE, StreamCase};
use crate::bucket::{Bucket, StoredObject};
use crate::world::{self, ensure, fail, tally};

pub const MARKERS: &str = "state/commits/";
pub const DEAD_LETTERS: &str = "state/dead-letters/";

/// A post's events, and how often its answers allow them to count.
pub struct Post {
    pub ids: Vec<u64>,
    pub times: RangeInclusive<usize>,
}

/// A copy of `state.path`, as a user with no cluster would find it.
pub struct StateCopy {
    objects: Vec<(String, Bytes)>,
    /// How many of the log's events its newest checkpoint should cover.
    events: usize,
}

impl StateCopy {
    pub fn of(bucket: &Bucket, events: usize) -> Self {
        let state = bucket.under(STATE).filter(|(key, _)| !key.starts_with(DEAD_LETTERS));
        Self { objects: state.map(|(key, object)| (key.into(), object.body.clone())).collect(), events }
    }

    /// Checks a checkpoint from the middle of a job's life. Blocks.
    pub fn inspect(&self, case: &StreamCase) {
        let log = case.log();
        match case.mode {
            Mode::Plain => self.compare(case.mode, &log[..self.events], &[]),
            Mode::EventTime => {
                let ledger = slates::<u64>(&self.open(), "ledger");
                let is_a_prefix =
                    (0..=self.events).any(|applied| Expected::to(&log[..applied]).ledger == ledger);
                ensure!(is_a_prefix, "the ledger is {ledger:?}, which time order never gives");
            }
            Mode::AtMostOnce => drop(slates::<u64>(&self.open(), "ledger")),
        }
    }

    /// Checks a checkpoint that should have applied `log` and `posts`. Blocks.
    pub fn compare(&self, mode: Mode, log: &[LogEntry], posts: &[Post]) {
        let (snapshot, answer, events) = (self.open(), Expected::to(log), log.len());
        let (ledger, wanted) = (slates::<u64>(&snapshot, "ledger"), answer.ledger);
        ensure!(ledger == wanted, "after {events} events the ledger is {ledger:?}, not {wanted:?}");
        let relay = slates::<Relay>(&snapshot, "relay")
            .into_iter()
            .map(|(key, slate)| (key, (slate.seen, slate.checksum)));
        let relay = BTreeMap::from_iter(relay);
        ensure!(
            relay == answer.relay || mode == Mode::AtMostOnce,
            "after {events} events the relay is {relay:?}, not {:?}",
            answer.relay
        );
        if !posts.is_empty() {
            let inbox = Vec::from_iter(slates::<Vec<u64>>(&snapshot, "inbox").into_values().flatten());
            for Post { ids, times } in posts {
                let counts =
                    BTreeSet::from_iter(ids.iter().map(|id| inbox.iter().filter(|came| *came == id).count()));
                let is_right = (counts.len() == 1 || mode == Mode::AtMostOnce)
                    && counts.iter().all(|count| times.contains(count));
                ensure!(
                    is_right,
                    "the post of {ids:?} should count {times:?} times, and the inbox is {inbox:?}"
                );
            }
        }
        tally("checkpoints compared with sequential code");
    }

    fn open(&self) -> CheckpointReader {
        let folder =
            tempfile::tempdir_in(world::scratch()).expect("the scratch folder can be written").keep();
        for (key, body) in &self.objects {
            let path = folder.join(key);
            let made = path.parent().map_or(Ok(()), std::fs::create_dir_all);
            made.and_then(|()| std::fs::write(path, body)).unwrap_or_else(|error| fail(error));
        }
        let stores = Stores::new(world::outside().clone(), Durability::Unsynced);
        let opened = Location::local(&folder.join(STATE))
            .and_then(|path| stores.block_on(CheckpointReader::newest(&stores, &path)));
        opened.unwrap_or_else(|error| fail(format_args!("a checkpoint does not open: {error}")))
    }
}

fn slates<T: DeserializeOwned>(snapshot: &CheckpointReader, step: &str) -> BTreeMap<String, T> {
    let mut slates = BTreeMap::new();
    let read = snapshot.for_each(step, |key, json| {
        let is_new = slates.insert(key.into(), serde_json::from_slice(json)?).is_none();
        ensure!(is_new, "{step} has two slates for {key}");
        Ok(())
    });
    read.map_or_else(|error| fail(format_args!("the slates of {step} cannot be read: {error}")), |()| slates)
}

/// Every event's result is in the sink once, in its key's order, or else is a dead letter once. Under `atMostOnce` an
/// event may be in neither. Gives those that were applied.
pub fn inspect_sinks(bucket: &Bucket, case: &StreamCase, has_dead_letters: bool) -> Vec<LogEntry> {
    #[derive(Deserialize)]
    struct Line {
        key: String,
        value: (u64, u64),
    }
    let lines = |folder| bucket.under(folder).flat_map(|(_, file)| file.text().lines());
    let mut sink = BTreeMap::<_, Vec<_>>::new();
    for line in lines(SINK) {
        let Line { key, value } =
            serde_json::from_str(line).unwrap_or_else(|_| fail(format_args!("the sink holds {line}")));
        sink.entry(key).or_default().push(value);
    }
    let id = |line: &str| line.split('#').nth(1).and_then(|id| id.parse().ok()).unwrap_or_default();
    let mut dead = Vec::from_iter(lines(DEAD_LETTERS).map(id));
    let mut log = case.log();
    if case.mode == Mode::AtMostOnce {
        log.retain(|entry| {
            dead.contains(&entry.id) || sink.values().flatten().any(|(id, _)| *id == entry.id)
        });
    }
    let Expected { sink: results, dead_letters: mut wanted, .. } = Expected::to(&log);
    ensure!(sink == results, "the sink holds {sink:?}, not {results:?}");
    dead.sort_unstable();
    wanted.sort_unstable();
    ensure!(!has_dead_letters || dead == wanted, "the dead letters are {dead:?}, not {wanted:?}");
    log
}

/// After `deleteWithJob`, no checkpoint from before the deletion `began` is left. A stale worker may have added to it.
pub fn inspect_purge(bucket: &Bucket, uid: &str, began: Duration) {
    for (key, object) in bucket.under(MARKERS).chain(bucket.under(&format!("{STATE}{uid}/"))) {
        ensure!(object.written > began, "deleteWithJob left {key}");
        tally("excused: objects that a stale worker wrote after deleteWithJob");
    }
    tally("states deleted with their job");
}

/// After any deletion, no upload is open that was recorded before it `began`.
pub fn inspect_uploads(bucket: &Bucket, last: &str, began: Duration) {
    for upload in bucket.uploads.values().filter(|upload| upload.by.starts_with(last)) {
        ensure!(upload.recorded.is_none_or(|time| time > began), "deleting left an upload to {}", upload.key);
    }
}

/// After an epoch with no faults, a job's folder holds only its last checkpoints.
pub fn inspect_garbage(bucket: &Bucket, uid: &str, keep: usize) {
    let folder = format!("{STATE}{uid}/");
    let (manifests, others): (Vec<_>, Vec<_>) =
        bucket.under(&folder).partition(|(key, _)| key.ends_with(".manifest"));
    ensure!(manifests.len() <= keep, "{} manifests are left", manifests.len());
    let needed = BTreeSet::from_iter(manifests.iter().flat_map(|(_, manifest)| runs_of(manifest)));
    for (key, _) in others {
        ensure!(needed.contains(&key[folder.len()..]), "{key} is left, and no checkpoint needs it");
    }
    for upload in bucket.uploads.values() {
        let is_own = upload.recorded.is_some() && upload.by.starts_with(uid);
        ensure!(!is_own, "an upload to {} is left", upload.key);
    }
    tally("states found free of garbage");
}

pub fn runs_of(manifest: &StoredObject) -> impl Iterator<Item = &str> {
    manifest.text().split('"').filter(|word| word.ends_with(".run"))
}
