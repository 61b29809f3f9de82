//! The slates of a member's shards, shared by the engine, the sources' ledgers and the HTTP routes.

use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use slatemill_store::Result;

use crate::page::{as_text, single};
use crate::{
    Layout, PageRequest, ShardGroup, Shards, SlatePage, SlateQuery, SlateStore, StateConfig, hash, shard_of,
};

/// How long a read waits for a group that a slow function holds, before the last checkpoint answers instead.
pub const READ_TIMEOUT: Duration = Duration::from_secs(2);
/// The part of the cache, as one in so many, that is for the ledgers.
const LEDGER_SHARE: usize = 16;

/// What a source's ledger keeps of a file or an idempotency key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LedgerEntry {
    /// The ledger's table.
    pub ledger: usize,
    pub key: String,
    /// Absent if the entry is deleted.
    pub value: Option<Vec<u8>>,
}

impl LedgerEntry {
    /// Into the shard that `hash` gives its key, which the group must have.
    pub fn write(&self, group: &mut ShardGroup, hash: fn(&[u8]) -> u64, now: i64) -> Result<()> {
        let key = self.key.as_bytes();
        group.load(self.ledger, &[(hash(key), key)], now, &mut Vec::new())?;
        group.put(0, self.value.as_deref(), None);
        Ok(())
    }
}

/// Every table of one member's shards, for all of its threads.
pub struct KeyedState {
    pub slates: SlateStore,
    /// Each is used by one thread at a time.
    pub groups: Vec<Mutex<ShardGroup>>,
    /// The sources' tables, if the member has any of them. They are a group of their own, which no function's call holds.
    pub ledgers: Option<Mutex<ShardGroup>>,
    group_shards: Vec<Shards>,
    shards: u32,
    /// The running time at the epoch's start, and when that was.
    started: (i64, Instant),
}

impl KeyedState {
    /// Opens a checkpoint's `layout`, which was taken at the running time `running`. Ledgers are in shard 0, unless they
    /// `have_keys`.
    pub async fn open(config: StateConfig, layout: &Layout, running: i64, have_keys: bool) -> Result<Self> {
        let (group_shards, shards) = (config.groups.clone(), config.shards);
        let ledger_shards = if have_keys { config.held() } else { (0..1).into() };
        let ledger_bytes =
            (have_keys || config.held().contains(0)).then_some(config.cache_bytes / LEDGER_SHARE);
        let cache_bytes = config.cache_bytes - ledger_bytes.unwrap_or_default();
        let (slates, groups) = SlateStore::open(StateConfig { cache_bytes, ..config }, layout).await?;
        let ledgers = match ledger_bytes {
            Some(bytes) => Some(slates.add_group(ledger_shards, bytes).await?.into()),
            None => None,
        };
        let groups = groups.into_iter().map(Mutex::new).collect();
        let started = (running, Instant::now());
        Ok(Self { slates, groups, ledgers, group_shards, shards, started })
    }

    /// The job's running time, in milliseconds.
    pub fn running(&self) -> i64 {
        self.started.0 + self.started.1.elapsed().as_millis() as i64
    }

    /// The group that has a key, if this member does, and it can be had in good time. Blocks.
    pub fn group_of(&self, key: &str) -> Option<MutexGuard<'_, ShardGroup>> {
        let shard = shard_of(hash(key.as_bytes()), self.shards);
        self.groups[self.group_shards.iter().position(|shards| shards.contains(shard))?]
            .try_lock_for(READ_TIMEOUT)
    }

    /// Up to `bytes` of live slates, if they can be had in good time. Blocks.
    pub fn read(&self, table: usize, query: &SlateQuery, bytes: usize) -> Option<SlatePage<String>> {
        let (now, deadline) = (self.running(), Instant::now() + READ_TIMEOUT);
        let mut found = SlatePage::default();
        for (group, shards) in self.groups.iter().zip(&self.group_shards) {
            let more = match query {
                SlateQuery::Key(key) if !shards.contains(shard_of(hash(key.as_bytes()), self.shards)) => {
                    continue;
                }
                SlateQuery::Key(key) => {
                    let mut group = group.try_lock_until(deadline)?;
                    group
                        .get(table, hash(key.as_bytes()), key.as_bytes(), now)
                        .map(|value| single(key, value, bytes))
                }
                SlateQuery::Page { prefix, after, limit } => group.try_lock_until(deadline)?.scan(
                    table,
                    PageRequest::new(prefix, after, *limit, bytes),
                    now,
                ),
            };
            let more = more.inspect_err(|error| tracing::warn!(%error, "cannot read a slate")).ok()?;
            found = found.join(more, query.limit(), bytes);
        }
        Some(as_text(found))
    }
}
