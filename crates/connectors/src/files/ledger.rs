//! What a source keeps of each file that it has met. It is stored with the slates, by the file's name.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use foldhash::fast::RandomState;
use serde::{Deserialize, Serialize};
use slatemill_store::{ErrorKind, Result};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::listing::FileEntry;
use super::prefix::Prefix;
use crate::Ledger;

/// How many files that have gone are still recognised under another name. Under its own, any is.
const REMEMBERED_GONE: usize = 50_000;
const PAGE_RECORDS: usize = 1024;
/// No listed file has it.
const UNKNOWN_VERSION: u64 = 0;
/// In the key of a file whose name another has taken. No name holds it.
const DISPLACED: char = '\0';

pub type FileRecords = HashMap<Arc<str>, FileRecord>;
/// A key, and its record unless that is deleted.
pub type LedgerChange = (Arc<str>, Option<FileRecord>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ReadStage {
    #[default]
    Reading,
    /// All is read but a last line that has no end.
    HalfLine,
    Read,
    /// All was read under manifest version 2 or before, which kept no [`Prefix`].
    Unmeasured,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FileRecord {
    /// The hash of the ETag of which `stage` is true.
    pub version: u64,
    pub stage: ReadStage,
    /// As stored.
    pub size: u64,
    pub inode: Option<u64>,
    pub read: Prefix,
    /// Under `eventTime`, the times at which its lines start and up to which they have come.
    pub first_time: Option<i64>,
    pub latest_time: Option<i64>,
    /// Whether it has been appended to under this name.
    pub has_grown: bool,
    /// Whether its lines were read from its compressed or uncompressed twin.
    pub is_duplicate: bool,
    /// Whether it was rotated to a name that the source's path does not match.
    pub is_outside: bool,
    /// The running time at which it was found to be removed or replaced.
    pub gone_at: Option<i64>,
}

impl FileRecord {
    fn decode(key: &str, bytes: &[u8]) -> Result<Self> {
        if let Ok(version) = bytes.try_into().map(u64::from_be_bytes) {
            return Ok(Self { version, stage: ReadStage::Unmeasured, ..Self::default() });
        }
        serde_json::from_slice(bytes)
            .map_err(|error| ErrorKind::Damaged.at(format_args!("the position of {key}"), error))
    }
}

/// Of a file's name and version.
type Fingerprint = [u8; 16];

fn fingerprint(name: &str, version: u64) -> Fingerprint {
    xxh3_128_with_seed(name.as_bytes(), version).to_le_bytes()
}

/// The warning for a file that went while it was being read.
pub fn skipped_rest(name: &str, how: &str, lines: u64) -> String {
    format!("{name} was {how} after {lines} lines were read; any others are skipped")
}

/// A source's records as the next checkpoint will have them.
#[derive(Clone)]
pub struct FileTable(pub Arc<dyn Ledger>);

impl FileTable {
    pub fn get(&self, key: &str) -> Result<Option<FileRecord>> {
        self.0.get(key)?.map(|bytes| FileRecord::decode(key, &bytes)).transpose()
    }

    fn for_each(&self, mut visit: impl FnMut(String, FileRecord)) -> Result<()> {
        let mut after = None;
        loop {
            let page = self.0.scan(&after, PAGE_RECORDS)?;
            let Some((last, _)) = page.last() else { return Ok(()) };
            after = Some(last.clone());
            for (key, bytes) in page {
                let record = FileRecord::decode(&key, &bytes)?;
                visit(key, record);
            }
        }
    }

    /// Only as a tick is filled.
    pub fn put(&self, key: &str, record: Option<&FileRecord>) -> Result<()> {
        let value = record.map(serde_json::to_vec).transpose();
        self.0.put(key, value.map_err(|error| ErrorKind::Invalid.at(key, error))?)
    }
}

/// The records as the reading thread has them, which is ahead of the [`FileTable`].
pub struct FileLedger {
    table: FileTable,
    records: FileRecords,
    /// The files that were read long ago, whose records only the table has.
    settled: HashSet<Fingerprint, RandomState>,
    /// How many records stay in memory when others are settled.
    most_kept: usize,
    changed: BTreeSet<Arc<str>>,
    /// Whether the table has files that have gone, and that `records` has not.
    is_partial: bool,
}

impl FileLedger {
    pub fn load(
        table: FileTable,
        most_kept: usize,
        has_times: bool,
        is_listed: impl Fn(&str) -> bool,
    ) -> Result<Self> {
        let (records, settled, changed, is_partial) = Default::default();
        let mut ledger = Self { table: table.clone(), records, settled, most_kept, changed, is_partial };
        let mut loaded = 0;
        table.for_each(|key, mut record| {
            if record.stage == ReadStage::Unmeasured && !is_listed(&key) {
                record.gone_at.get_or_insert(0);
            }
            let key = Arc::<str>::from(key);
            // Removing `eventTime` resets the watermark, and these with it.
            if !has_times && record.latest_time.is_some() {
                (record.first_time, record.latest_time) = (None, None);
                ledger.changed.insert(key.clone());
            }
            // Planted fault (stream, skip): files are read again after a failure.
            ledger.records.insert(key, record);
            loaded += 1;
            if loaded % most_kept == 0 {
                ledger.forget_oldest();
                ledger.settle_oldest();
            }
        })?;
        Ok(ledger)
    }

    /// Whether it knows of this version of a file.
    pub fn knows(&self, name: &str, version: u64) -> bool {
        self.get(name).is_some_and(|record| record.version == version)
            || self.settled.contains(&fingerprint(name, version))
    }

    /// Drops the oldest records of files that are wholly read, once there are too many. The table must be up to date.
    pub fn settle_oldest(&mut self) {
        let may_settle = |(key, record): &(&Arc<str>, &FileRecord)| {
            let is_read = record.stage == ReadStage::Read && record.version != UNKNOWN_VERSION;
            is_read && !record.is_outside && !self.changed.contains(*key)
        };
        let mut read = Vec::from_iter(self.present().filter(may_settle));
        let Some(excess @ 1..) = read.len().checked_sub(self.most_kept) else { return };
        read.select_nth_unstable_by_key(excess - 1, |(key, record)| {
            (record.has_grown, record.latest_time, *key)
        });
        for key in Vec::from_iter(read[..excess].iter().map(|(key, _)| Arc::clone(key))) {
            self.settled.extend(self.records.remove(&key).map(|record| fingerprint(&key, record.version)));
        }
    }

    /// Says which of all the source's files are settled. Those that were, and have changed or gone, get their records back.
    pub fn check_settled<'a>(&mut self, files: impl Iterator<Item = FileEntry<'a>>) -> Result<Vec<bool>> {
        let mut prints = Vec::from_iter(files.map(|file| fingerprint(file.name, file.version)));
        let are_settled = Vec::from_iter(prints.iter().map(|print| self.settled.contains(print)));
        if are_settled.iter().filter(|is_settled| **is_settled).count() < self.settled.len() {
            prints.sort_unstable();
            self.table.for_each(|key, record| {
                let print = fingerprint(&key, record.version);
                if prints.binary_search(&print).is_err() && self.settled.remove(&print) {
                    self.records.insert(key.into(), record);
                }
            })?;
        }
        Ok(are_settled)
    }

    pub fn unsettle(&mut self, file: FileEntry) -> Result<()> {
        self.settled.remove(&fingerprint(file.name, file.version));
        self.reload(&file.name.into())
    }

    pub fn records(&self) -> &FileRecords {
        &self.records
    }

    pub fn get(&self, key: &str) -> Option<FileRecord> {
        self.records.get(key).copied()
    }

    /// The records of the files that have not gone.
    pub fn present(&self) -> impl Iterator<Item = (&Arc<str>, &FileRecord)> {
        self.records.iter().filter(|(_, record)| record.gone_at.is_none())
    }

    /// Fetches the record of a name that went long ago, and is back.
    pub fn restore(&mut self, name: &Arc<str>) -> Result<()> {
        if self.is_partial
            && !self.records.contains_key(name)
            && let Some(record) = self.table.get(name)?
        {
            self.records.insert(name.clone(), FileRecord { gone_at: record.gone_at.or(Some(0)), ..record });
        }
        Ok(())
    }

    /// Takes up a record that the table has come to hold through ticks.
    pub fn reload(&mut self, name: &Arc<str>) -> Result<()> {
        self.records.extend(self.table.get(name)?.map(|record| (name.clone(), record)));
        Ok(())
    }

    /// Makes a file show by its text, not its version, that it is the one that was partly read.
    pub fn force_recheck(&mut self, name: &str) {
        self.records.get_mut(name).into_iter().for_each(|record| record.version = UNKNOWN_VERSION);
    }

    pub fn put(&mut self, key: &Arc<str>, record: FileRecord) {
        if self.records.insert(key.clone(), record) != Some(record) {
            self.changed.insert(key.clone());
        }
    }

    pub fn remove(&mut self, key: &Arc<str>) -> Option<FileRecord> {
        self.records.remove(key).inspect(|_| _ = self.changed.insert(key.clone()))
    }

    pub fn mark_gone(&mut self, key: &Arc<str>, mut record: FileRecord) {
        record.gone_at.get_or_insert(self.table.0.running_time());
        self.put(key, record);
    }

    /// Makes room for another file under `name`. The one that had it may yet turn up under another.
    pub fn displace(&mut self, name: &Arc<str>) -> Option<FileRecord> {
        let record = self.remove(name)?;
        if !record.read.is_empty() {
            self.mark_gone(&format!("{name}{DISPLACED}{:x}", record.version).into(), record);
        }
        Some(record)
    }

    /// What the table must gain, all in one checkpoint.
    pub fn take_changes(&mut self) -> Vec<LedgerChange> {
        let with_record = |key: Arc<str>| (key.clone(), self.records.get(&key).copied());
        let changes = Vec::from_iter(std::mem::take(&mut self.changed).into_iter().map(with_record));
        if !changes.is_empty() {
            self.forget_oldest();
        }
        changes
    }

    fn forget_oldest(&mut self) {
        let mut gone =
            Vec::from_iter(self.records.iter().filter_map(|(key, record)| Some((record.gone_at?, key))));
        let Some(excess @ 1..) = gone.len().checked_sub(REMEMBERED_GONE) else { return };
        gone.select_nth_unstable(excess);
        for key in Vec::from_iter(gone[..excess].iter().map(|(_, key)| Arc::clone(key))) {
            self.records.remove(&key);
            self.changed.extend(key.contains(DISPLACED).then_some(key));
        }
        self.is_partial = true;
    }
}
