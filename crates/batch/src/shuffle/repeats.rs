//! A combiner's sort buffer, in which a value that a key has several times in a row is held once, with a count.
//!
//! Counting emits little else. Far fewer records are then sorted.

use slatemill_runs::{Cursor, SortBuffer};
use slatemill_store::Result;
use xxhash_rust::xxh3::xxh3_64;

const COUNT_BYTES: usize = size_of::<u32>();
/// What a record takes beside its key and its value: its lengths, its count and its sort entry.
const RECORD_BYTES: usize = 24;
/// So many stay in the processor's cache. More would find rarer keys, at a greater cost than sorting those.
const SLOTS: usize = 1 << 15;

/// The rest of a key's hash, made odd, and the offset of that key's latest record. An empty one is all zeros.
type Slot = [u32; 2];

pub(super) struct RepeatBuffer {
    /// Each value ends in its count.
    records: SortBuffer,
    /// By a key's hash. Keys that share a slot take it from each other, which only costs a record.
    latest: Vec<Slot>,
    /// What the records would take with no counts, and the most that they may. A combiner may hold all of a key's values.
    bytes: usize,
    memory: usize,
    value: Vec<u8>,
}

impl RepeatBuffer {
    pub fn new(memory: usize) -> Self {
        Self {
            records: SortBuffer::with_room(memory),
            latest: vec![Slot::default(); SLOTS],
            bytes: 0,
            memory,
            value: Vec::new(),
        }
    }

    #[inline]
    pub fn push(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.bytes += key.len() + value.len() + RECORD_BYTES;
        let hash = xxh3_64(key);
        let (slot, tag) = (&mut self.latest[hash as usize % SLOTS], (hash >> 32) as u32 | 1);
        if slot[0] == tag
            && let Some((its_key, stored)) = self.records.record_mut(slot[1] as usize)
            && let Some((its_value, count)) = stored.split_last_chunk_mut()
            && (its_key, &*its_value) == (key, value)
            && let Some(more) = u32::from_ne_bytes(*count).checked_add(1)
        {
            *count = more.to_ne_bytes();
            return Ok(());
        }
        *slot = [tag, self.records.next_offset() as u32];
        value.clone_into(&mut self.value);
        self.value.extend(1_u32.to_ne_bytes());
        self.records.push(0, key, &self.value)
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.bytes >= self.memory
    }

    pub fn clear(&mut self) {
        self.records.clear();
        self.bytes = 0;
        self.latest.fill(Slot::default());
    }

    /// Every record that was pushed, by key and then in the order of pushing.
    pub fn sorted(&mut self) -> impl Cursor {
        Repeated { records: self.records.sorted(), left: 0 }
    }
}

struct Repeated<C> {
    records: C,
    /// How many more times the present record comes.
    left: u32,
}

impl<C: Cursor> Cursor for Repeated<C> {
    #[inline]
    fn advance(&mut self) -> Result<bool> {
        if self.left == 0 {
            if !self.records.advance()? {
                return Ok(false);
            }
            self.left = self.records.value().last_chunk().map_or(1, |count| u32::from_ne_bytes(*count));
        }
        self.left -= 1;
        Ok(true)
    }

    #[inline]
    fn section(&self) -> u32 {
        self.records.section()
    }

    #[inline]
    fn key(&self) -> &[u8] {
        self.records.key()
    }

    #[inline]
    fn value(&self) -> &[u8] {
        let counted = self.records.value();
        &counted[..counted.len() - COUNT_BYTES]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_gives_what_a_stable_sort_would_even_when_keys_share_slots() {
        let (mut random, mut buffer) = (fastrand::Rng::with_seed(1), RepeatBuffer::new(1 << 20));
        for keys in [9, 2 * SLOTS] {
            let mut draw = || (random.usize(..keys).to_be_bytes().to_vec(), vec![7; random.usize(..8) / 6]);
            let mut records = Vec::from_iter((0..6 * SLOTS).map(|_| draw()));
            records.iter().for_each(|(key, value)| buffer.push(key, value).unwrap());
            records.sort_by_key(|(key, _)| key.clone());
            let (mut cursor, mut found) = (buffer.sorted(), Vec::new());
            while cursor.advance().unwrap() {
                found.push((cursor.key().to_vec(), cursor.value().to_vec()));
            }
            assert!(found == records);
            drop(cursor);
            buffer.clear();
        }
    }

    #[test]
    fn repeats_are_held_once_but_still_fill_it() {
        let mut buffer = RepeatBuffer::new(1 << 16);
        (0..10_000_u32).for_each(|number| buffer.push(&[(number % 5) as u8], b"1").unwrap());
        assert!(buffer.is_full() && buffer.records.bytes() < 200);
    }
}
