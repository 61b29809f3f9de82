//! The tables of the sources' readers. They are in shard 0, and so on the leader.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use slatemill_connectors::Ledger;
use slatemill_state::{KeyedState, LedgerEntry, PageRequest, ShardGroup, hash_in_first_shard};
use slatemill_store::{ErrorKind, Result};

const MOST_UNWRITTEN: usize = 4096;

/// Values by table and key. One that is absent is deleted.
type Changes = BTreeMap<(usize, String), Option<Vec<u8>>>;

/// Writes wait here until they are flushed, so that a checkpoint has only those that came before its barrier.
pub struct Ledgers {
    state: Arc<KeyedState>,
    unwritten: Mutex<Changes>,
    /// What has been flushed since it was last taken.
    pub journal: Mutex<Vec<LedgerEntry>>,
}

impl Ledgers {
    pub fn new(state: &Arc<KeyedState>) -> Arc<Self> {
        Arc::new(Self { state: state.clone(), unwritten: Mutex::default(), journal: Mutex::default() })
    }

    pub fn of(self: &Arc<Self>, table: usize) -> Arc<dyn Ledger> {
        Arc::new(SourceLedger { all: self.clone(), table })
    }

    fn group(&self) -> Result<MutexGuard<'_, ShardGroup>> {
        let group = self.state.ledgers.as_ref().map(Mutex::lock);
        group.ok_or_else(|| ErrorKind::Invalid.at("the sources' ledgers", "the leader lacks shard 0"))
    }

    pub fn is_full(&self) -> bool {
        self.unwritten.lock().len() >= MOST_UNWRITTEN
    }

    /// Must come before a barrier. Nothing is written between that and its snapshot, since the leader waits.
    pub fn flush(&self) -> Result<()> {
        let mut unwritten = self.unwritten.lock();
        std::mem::take(&mut *unwritten).into_iter().try_for_each(|((ledger, key), value)| {
            let entry = LedgerEntry { ledger, key, value };
            entry.write(&mut *self.group()?, hash_in_first_shard, self.state.running())?;
            self.journal.lock().push(entry);
            Ok(())
        })
    }
}

struct SourceLedger {
    all: Arc<Ledgers>,
    table: usize,
}

impl Ledger for SourceLedger {
    fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        if let Some(value) = self.all.unwritten.lock().get(&(self.table, key.into())) {
            return Ok(value.clone());
        }
        let key = key.as_bytes();
        self.all.group()?.get(self.table, hash_in_first_shard(key), key, self.running_time())
    }

    fn scan(&self, after: &Option<String>, limit: usize) -> Result<Vec<(String, Vec<u8>)>> {
        self.all.flush()?;
        let page = PageRequest::new("", after, limit, usize::MAX);
        let entries = self.all.group()?.scan(self.table, page, self.running_time())?.slates;
        Ok(entries.into_iter().map(|(key, value)| (String::from_utf8_lossy(&key).into(), value)).collect())
    }

    fn put(&self, key: &str, value: Option<Vec<u8>>) -> Result<()> {
        self.all.unwritten.lock().insert((self.table, key.into()), value);
        Ok(())
    }

    fn running_time(&self) -> i64 {
        self.all.state.running()
    }
}
