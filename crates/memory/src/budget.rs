//! How a worker's bytes are divided.

use std::sync::Arc;

use crate::Pool;

/// What a stream's worker keeps in memory. A batch worker divides [`Budget::bytes`] among its attempts instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    SlateCache,
    /// Copies of changed slates on their way to disk, and the merges of their runs.
    ChangedSlates,
    /// Events that wait for the watermark.
    HeldEvents,
    /// What all sources together have read, until the tick that takes it has ended.
    Sources,
    /// Events between one step and the next.
    Rounds,
    /// What all sinks together have yet to write or send.
    Sinks,
    Uploads,
    /// HTTP bodies that a client is still sending or receiving.
    HttpBodies,
    /// Posts that are being checked and handed to the leader.
    Posts,
    /// Posts that wait at the leader for a tick. As much again may wait briefly for its idempotency keys to be looked up.
    QueuedPosts,
    Reads,
}

/// Each use's percentage, in the order of the enum.
const PERCENT: [usize; 11] = [38, 15, 5, 8, 8, 4, 12, 2, 2, 2, 4];
const CACHE_PERCENT: usize = PERCENT[Use::SlateCache as usize];

/// The bytes that a worker's buffers and caches may take in all. Clones draw on the same pools.
#[derive(Clone, Debug)]
pub struct Budget {
    bytes: usize,
    pools: Arc<[Pool; PERCENT.len()]>,
}

impl Budget {
    pub fn new(bytes: usize) -> Self {
        let cache = Self::usual_slate_cache(bytes);
        Self::with_slate_cache(cache, bytes - cache)
    }

    /// Gives the slate cache `cache` bytes, and divides `rest` among the other uses.
    pub fn with_slate_cache(cache: usize, rest: usize) -> Self {
        let pools = std::array::from_fn(|index| {
            let is_cache = index == Use::SlateCache as usize;
            Pool::new(if is_cache { cache } else { rest / (100 - CACHE_PERCENT) * PERCENT[index] })
        });
        Self { bytes: cache.saturating_add(rest), pools: Arc::new(pools) }
    }

    /// The slate cache's part of `bytes`, in a job that does not set `slateCache`.
    pub fn usual_slate_cache(bytes: usize) -> usize {
        bytes / 100 * CACHE_PERCENT
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn share(&self, of: Use) -> usize {
        self.pool(of).capacity()
    }

    pub fn pool(&self, of: Use) -> &Pool {
        &self.pools[of as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shares_add_up_to_the_budget_whatever_the_cache_is_given() {
        assert_eq!(Use::Reads as usize + 1, PERCENT.len());
        for budget in [Budget::new(6000), Budget::with_slate_cache(4760, 1240)] {
            assert_eq!(budget.pools.iter().map(Pool::capacity).sum::<usize>(), 6000);
        }
    }
}
