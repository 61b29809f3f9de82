//! The slates of a member's shards, shared by the engine, the sources' ledgers and the HTTP routes.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use slatemill_slates::{Config, Lane, Page, Shards, Slates, hash, hash_in_first_shard, shard_of};
use slatemill_store::Result;

use crate::exchange::{Query, Start};

/// How long a read waits for a lane that a slow function holds, before the last checkpoint answers instead.
pub const READ_PATIENCE: Duration = Duration::from_secs(2);

pub struct Shelf {
    pub slates: Slates,
    pub lanes: Vec<Mutex<Lane>>,
    lane_shards: Vec<Shards>,
    shards: u32,
    /// The running time at the epoch's start, and when that was.
    started: (i64, Instant),
}

impl Shelf {
    pub async fn open(config: Config, start: &Start) -> Result<Self> {
        let (lane_shards, shards) = (config.lanes.clone(), config.shards);
        let (slates, lanes) = Slates::open(config, &start.layout).await?;
        let lanes = lanes.into_iter().map(Mutex::new).collect();
        Ok(Self { slates, lanes, lane_shards, shards, started: (start.clock.running, Instant::now()) })
    }

    /// The job's running time, in milliseconds.
    pub fn running(&self) -> i64 {
        self.started.0 + self.started.1.elapsed().as_millis() as i64
    }

    /// Live slates, if they can be had in good time and fit in a page. Blocks.
    pub fn read(&self, table: usize, query: &Query) -> Option<Vec<(String, String)>> {
        let (now, deadline) = (self.running(), Instant::now() + READ_PATIENCE);
        let mut found = Vec::new();
        for (lane, shards) in self.lanes.iter().zip(&self.lane_shards) {
            let slates = match query {
                Query::Key(key) if !shards.contains(shard_of(hash(key.as_bytes()), self.shards)) => continue,
                Query::Key(key) => {
                    let value =
                        lane.try_lock_until(deadline)?.get(table, hash(key.as_bytes()), key.as_bytes(), now);
                    value.map(|value| Vec::from_iter(value.map(|value| (key.clone().into_bytes(), value))))
                }
                Query::Page { prefix, after, limit } => {
                    lane.try_lock_until(deadline)?.scan(table, page(prefix, after, *limit), now)
                }
            };
            found.extend(slates.inspect_err(|error| tracing::warn!(%error, "cannot read a slate")).ok()?);
            if let Query::Page { limit, .. } = query {
                found.sort_unstable();
                found.truncate(*limit);
                if found.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() > Page::MAX_BYTES {
                    return None;
                }
            }
        }
        Some(as_text(found))
    }

    /// An entry of a source's ledger. Ledgers are in shard 0, and so in the leader's first lane.
    pub fn entry(&self, ledger: usize, key: &str) -> Result<Option<Vec<u8>>> {
        self.lanes[0].lock().get(ledger, hash_in_first_shard(key.as_bytes()), key.as_bytes(), self.running())
    }

    pub fn is_blank(&self, ledger: usize) -> Result<bool> {
        Ok(self.lanes[0].lock().scan(ledger, page("", &None, 1), self.running())?.is_empty())
    }

    pub fn record(&self, ledger: usize, key: &str, value: &[u8]) -> Result<()> {
        let (mut lane, key) = (self.lanes[0].lock(), key.as_bytes());
        lane.load(ledger, &[(hash_in_first_shard(key), key)], self.running(), &mut Vec::new())?;
        lane.put(0, Some(value), None);
        Ok(())
    }
}

pub fn page<'a>(prefix: &'a str, after: &'a Option<String>, limit: usize) -> Page<'a> {
    Page { prefix: prefix.as_bytes(), after: after.as_deref().map(str::as_bytes), limit }
}

/// Keys and values are stored from text, so nothing is lost.
pub fn as_text(slates: Vec<(Vec<u8>, Vec<u8>)>) -> Vec<(String, String)> {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    slates.iter().map(|(key, value)| (text(key), text(value))).collect()
}
