//! The cache's entries, laid end to end in one allocation: a header, the key, then room for the record.
//! A hit thus costs one place in memory beyond the index, and an update allocates nothing.

use std::ops::Range;

use slatemill_runs::memory::{prefer_huge_pages, prefetch};

use crate::key::Key;

const ALIGNMENT: usize = 4;
const HEADER_BYTES: usize = 28;

/// Where an entry starts, in units of `ALIGNMENT`. Never zero.
pub(super) type At = u32;

/// The header's 32-bit fields, by offset.
#[derive(Clone, Copy)]
pub(super) enum Field {
    KeyBytes = 0,
    Room = 4,
    RecordBytes = 8,
    /// Its slot in the last batch that it was in.
    Slot = 12,
    Hash = 16,
    StepAndShard = 20,
}

const USES: usize = 24;
const STATE: usize = 25;
const IS_UNSTORED: usize = 26;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    /// Its record has not been read. It stays so if the read fails, and so can never pass for absent.
    Unread = 0,
    Clean = 1,
    Dirty = 2,
    /// It outgrew its room, and lives on further along.
    Moved = 3,
}

pub(super) struct Entries(Vec<u8>);

impl Entries {
    pub fn new() -> Self {
        Self(vec![0; ALIGNMENT])
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    /// Moves, once, to an allocation of `bytes` on huge pages. Only what is used of it takes memory.
    pub fn preallocate(&mut self, bytes: usize) {
        if self.0.capacity() < bytes {
            let mut roomy = Vec::with_capacity(bytes);
            prefer_huge_pages(&mut roomy);
            roomy.extend_from_slice(&self.0);
            self.0 = roomy;
        }
    }

    /// Gives back what it has taken beyond `bytes` and no longer uses.
    pub fn shrink_to(&mut self, bytes: usize) {
        self.0.shrink_to(bytes);
    }

    /// Appends an unread entry.
    pub fn push(&mut self, step: usize, key: Key, hash: u32, room: usize) -> At {
        let at = (self.0.len() / ALIGNMENT) as At;
        self.0.extend_from_slice(&[0; HEADER_BYTES]);
        self.0.extend_from_slice(key.bytes);
        self.set(at, Field::KeyBytes, key.bytes.len() as u32);
        self.set(at, Field::Hash, hash);
        self.set(at, Field::StepAndShard, (step as u32) << 16 | key.shard);
        self.make_room(at, room);
        at
    }

    /// Appends a copy of an entry's header and key, with more room.
    pub fn push_copy(&mut self, of: At, room: usize) -> At {
        let at = (self.0.len() / ALIGNMENT) as At;
        self.0.extend_from_within(start(of)..self.key_range(of).end);
        self.make_room(at, room);
        at
    }

    fn make_room(&mut self, last: At, room: usize) {
        let key_end = self.0.len();
        self.0.resize((key_end + room).next_multiple_of(ALIGNMENT), 0);
        self.set(last, Field::Room, (self.0.len() - key_end) as u32);
    }

    #[inline]
    pub fn get(&self, at: At, field: Field) -> u32 {
        self.0[start(at) + field as usize..].first_chunk().map_or(0, |bytes| u32::from_ne_bytes(*bytes))
    }

    #[inline]
    pub fn set(&mut self, at: At, field: Field, value: u32) {
        self.0[start(at) + field as usize..][..4].copy_from_slice(&value.to_ne_bytes());
    }

    #[inline]
    pub fn state(&self, at: At) -> State {
        [State::Unread, State::Clean, State::Dirty, State::Moved][usize::from(self.0[start(at) + STATE] & 3)]
    }

    #[inline]
    pub fn set_state(&mut self, at: At, state: State) {
        self.0[start(at) + STATE] = state as u8;
    }

    /// Whether no layer or run has a value for its key, so that to delete it takes no tombstone.
    #[inline]
    pub fn is_unstored(&self, at: At) -> bool {
        self.0[start(at) + IS_UNSTORED] == 1
    }

    #[inline]
    pub fn set_unstored(&mut self, at: At, is_unstored: bool) {
        self.0[start(at) + IS_UNSTORED] = is_unstored.into();
    }

    /// How often it was used lately.
    #[inline]
    pub fn uses(&self, at: At) -> u8 {
        self.0[start(at) + USES]
    }

    #[inline]
    pub fn uses_mut(&mut self, at: At) -> &mut u8 {
        &mut self.0[start(at) + USES]
    }

    #[inline]
    pub fn step_and_shard(&self, at: At) -> (usize, u32) {
        let both = self.get(at, Field::StepAndShard);
        ((both >> 16) as usize, both & 0xffff)
    }

    #[inline]
    pub fn key(&self, at: At) -> &[u8] {
        &self.0[self.key_range(at)]
    }

    #[inline]
    pub fn record(&self, at: At) -> &[u8] {
        &self.0[self.key_range(at).end..][..self.get(at, Field::RecordBytes) as usize]
    }

    /// Sets the record's length, which must fit its room, and returns it to be filled.
    #[inline]
    pub fn resize_record(&mut self, at: At, length: usize) -> &mut [u8] {
        self.set(at, Field::RecordBytes, length as u32);
        let key_end = self.key_range(at).end;
        &mut self.0[key_end..][..length]
    }

    /// Starts loading the cache lines that a small entry spans.
    #[inline]
    pub fn prefetch(&self, at: At) {
        [0, 48, 96].iter().filter_map(|offset| self.0.get(start(at) + offset)).for_each(prefetch);
    }

    /// Keeps the entries that `keep` wants, given each one's size, and closes the gaps.
    pub fn retain(&mut self, mut keep: impl FnMut(&mut Self, At, usize) -> bool) {
        let (mut from, mut to) = (ALIGNMENT, ALIGNMENT);
        while from < self.0.len() {
            let at = (from / ALIGNMENT) as At;
            let size = self.size(at);
            if keep(self, at, size) {
                self.0.copy_within(from..from + size, to);
                to += size;
            }
            from += size;
        }
        self.0.truncate(to);
    }

    /// Every entry, in the order of their places.
    pub fn iter(&self) -> impl Iterator<Item = At> {
        let within = |at: At| Some(at).filter(|&at| start(at) < self.0.len());
        std::iter::successors(within(1), move |&at| within(at + (self.size(at) / ALIGNMENT) as At))
    }

    pub fn size(&self, at: At) -> usize {
        HEADER_BYTES + self.get(at, Field::KeyBytes) as usize + self.get(at, Field::Room) as usize
    }

    #[inline]
    fn key_range(&self, at: At) -> Range<usize> {
        let key = start(at) + HEADER_BYTES;
        key..key + self.get(at, Field::KeyBytes) as usize
    }
}

#[inline]
fn start(at: At) -> usize {
    at as usize * ALIGNMENT
}
