//! Where a key belongs. All of this is part of the stored format.

use slatemill_sdk::stream::engine::sortable;
use xxhash_rust::xxh3::xxh3_64;

pub(crate) const MAX_SHARDS: u32 = 1 << 16;
pub(crate) const MAX_STEPS: usize = 1 << 15;

/// A key's hash. The high half chooses its shard, and the low half its place in a cache.
#[inline]
pub fn hash(key: &[u8]) -> u64 {
    xxh3_64(key)
}

/// A hash that puts the key in shard 0, for a step whose slates must all be in one place.
#[inline]
pub fn hash_in_first_shard(key: &[u8]) -> u64 {
    hash_beside(key, 0)
}

/// A hash that puts the key in the same shard as a key with the hash `other`.
#[inline]
pub fn hash_beside(key: &[u8], other: u64) -> u64 {
    hash(key) & u64::from(u32::MAX) | other & !u64::from(u32::MAX)
}

#[inline]
pub fn shard_of(hash: u64, shards: u32) -> u32 {
    (((hash >> 32) * u64::from(shards)) >> 32) as u32
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Key<'a> {
    pub bytes: &'a [u8],
    pub shard: u32,
    pub low_hash: u32,
}

impl<'a> Key<'a> {
    #[inline]
    pub fn new(hash: u64, bytes: &'a [u8], shards: u32) -> Self {
        Self { bytes, shard: shard_of(hash, shards), low_hash: hash as u32 }
    }

    #[inline]
    pub fn in_shard(shard: u32, bytes: &'a [u8]) -> Self {
        Self { bytes, shard, low_hash: hash(bytes) as u32 }
    }
}

/// What a section of a run holds. Each step and shard has one section of each.
#[derive(Debug, Clone, Copy)]
pub(crate) enum SectionKind {
    Slates = 0,
    /// An entry for each of the run's slates that has a timer, in order of time.
    Timers = 1,
}

impl SectionKind {
    #[inline]
    pub fn section(self, step: usize, shard: u32) -> u32 {
        (step as u32) << 17 | shard << 1 | self as u32
    }
}

pub(crate) fn shard_of_section(section: u32) -> u32 {
    section >> 1 & (MAX_SHARDS - 1)
}

pub(crate) fn step_of_section(section: u32) -> usize {
    (section >> 17) as usize
}

/// The key of a timer's entry in a run, which sorts by time.
pub(crate) fn encode_timer<'a>(time: i64, key: &[u8], entry: &'a mut Vec<u8>) -> &'a [u8] {
    entry.clear();
    entry.extend_from_slice(&sortable(time));
    entry.extend_from_slice(key);
    entry
}
