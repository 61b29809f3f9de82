//! A combiner's sort buffer, in which a value that a key has several times in a row is held once, with a count.
//!
//! Counting emits little else. Far fewer records are then sorted.

use slatemill_runs::memory::prefetch;
use slatemill_runs::{Cursor, SortBuffer};
use slatemill_store::Result;
use xxhash_rust::xxh3::xxh3_64;

const COUNT_BYTES: usize = size_of::<u32>();
/// What a record takes beside its key and its value: its lengths, its count and its sort entry.
const RECORD_BYTES: usize = 24;
/// More would find rarer keys, at a greater cost than sorting those.
const SLOTS: usize = 1 << 17;
const PREFETCHED: usize = 64;
/// The longest key and value, together, that are counted. It makes a slot half of a cache line.
const TEXT_BYTES: usize = 22;

/// The latest record of the keys that lead here, which goes to the buffer when another comes.
#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Slot {
    record: ShortRecord,
    count: u32,
    /// What all the records of those keys would take with no counts.
    bytes: u32,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct ShortRecord {
    text: [u8; TEXT_BYTES],
    key_end: u8,
    end: u8,
}

impl ShortRecord {
    #[inline]
    fn new(key: &[u8], value: &[u8]) -> Option<Self> {
        let (mut text, end) = ([0; TEXT_BYTES], key.len() + value.len());
        text.get_mut(key.len()..end)?.copy_from_slice(value);
        text[..key.len()].copy_from_slice(key);
        Some(Self { text, key_end: key.len() as u8, end: end as u8 })
    }
}

/// Each value ends in its count.
struct CountedRecords(SortBuffer, Vec<u8>);

impl CountedRecords {
    #[inline]
    fn push(&mut self, key: &[u8], value: &[u8], count: u32) -> Result<()> {
        value.clone_into(&mut self.1);
        self.1.extend(count.to_ne_bytes());
        self.0.push(0, key, &self.1)
    }

    #[inline]
    fn take_from(&mut self, slot: &mut Slot) -> Result<()> {
        let ShortRecord { text, key_end, end } = slot.record;
        let (key, value) = text[..end.into()].split_at(key_end.into());
        if slot.count > 0 { self.push(key, value, std::mem::take(&mut slot.count)) } else { Ok(()) }
    }
}

pub(super) struct RepeatBuffer {
    records: CountedRecords,
    /// By a key's hash. Keys that share a slot take it from each other, which only costs a record. Empty until a push.
    latest: Vec<Slot>,
    /// The latest records, whose slots are being fetched, with the indexes of those.
    coming: Vec<(usize, ShortRecord)>,
    /// The most that the combiner could hold at once, with no counts: all of a key's records if it `takes_keys_apart`, and
    /// otherwise all.
    held_bytes: usize,
    takes_keys_apart: bool,
    memory: usize,
}

impl RepeatBuffer {
    /// `memory` must be under 4 GiB, so that no count overflows.
    pub fn new(memory: usize, takes_keys_apart: bool) -> Self {
        let records = CountedRecords(SortBuffer::with_room(memory), Vec::new());
        Self { records, latest: Vec::new(), coming: Vec::new(), held_bytes: 0, takes_keys_apart, memory }
    }

    #[inline]
    pub fn push(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        if self.latest.is_empty() {
            self.latest.resize(SLOTS, Slot::default());
        }
        let index = xxh3_64(key) as usize % SLOTS;
        prefetch(&self.latest[index]);
        let Some(record) = ShortRecord::new(key, value) else {
            self.count_coming()?;
            self.add_held(index, key.len() + value.len());
            self.records.take_from(&mut self.latest[index])?;
            return self.records.push(key, value, 1);
        };
        self.coming.push((index, record));
        if self.coming.len() == PREFETCHED { self.count_coming() } else { Ok(()) }
    }

    fn count_coming(&mut self) -> Result<()> {
        for at in 0..self.coming.len() {
            let (index, record) = self.coming[at];
            self.add_held(index, record.end.into());
            let slot = &mut self.latest[index];
            if slot.record != record {
                self.records.take_from(slot)?;
            }
            (slot.record, slot.count) = (record, slot.count + 1);
        }
        self.coming.clear();
        Ok(())
    }

    #[inline]
    fn add_held(&mut self, index: usize, text_bytes: usize) {
        let (slot, bytes) = (&mut self.latest[index], text_bytes + RECORD_BYTES);
        slot.bytes = slot.bytes.saturating_add(bytes as u32);
        self.held_bytes = match self.takes_keys_apart {
            true => self.held_bytes.max(slot.bytes as usize),
            false => self.held_bytes + bytes,
        };
    }

    pub fn is_empty(&self) -> bool {
        self.latest.is_empty()
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.records.0.bytes().max(self.held_bytes) >= self.memory
    }

    pub fn clear(&mut self) {
        self.records.0.clear();
        self.held_bytes = 0;
        self.latest.clear();
        self.coming.clear();
    }

    /// Every record that was pushed, by key and then in the order of pushing.
    pub fn sorted(&mut self) -> Result<impl Cursor> {
        self.count_coming()?;
        self.latest.iter_mut().try_for_each(|slot| self.records.take_from(slot))?;
        Ok(Repeated { records: self.records.0.sorted(), left: 0 })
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
        let (mut random, mut buffer) = (fastrand::Rng::with_seed(1), RepeatBuffer::new(1 << 20, true));
        for keys in [9, 2 * SLOTS] {
            let mut draw =
                || (random.usize(..keys).to_be_bytes().to_vec(), vec![7; random.usize(..8) / 3 * 9]);
            let mut records = Vec::from_iter((0..3 * SLOTS).map(|_| draw()));
            records.iter().for_each(|(key, value)| buffer.push(key, value).unwrap());
            records.sort_by_key(|(key, _)| key.clone());
            let (mut cursor, mut found) = (buffer.sorted().unwrap(), Vec::new());
            while cursor.advance().unwrap() {
                found.push((cursor.key().to_vec(), cursor.value().to_vec()));
            }
            assert!(found == records);
            drop(cursor);
            buffer.clear();
        }
    }

    #[test]
    fn repeats_are_held_once_and_fill_it_if_the_combiner_could_hold_them_all() {
        for (keys, takes_keys_apart, is_full) in [(10, true, false), (1, true, true), (10, false, true)] {
            let mut buffer = RepeatBuffer::new(1 << 16, takes_keys_apart);
            (0..10_000_u32).for_each(|number| buffer.push(&[(number % keys) as u8], b"1").unwrap());
            assert!(buffer.is_full() == is_full && buffer.records.0.bytes() < 400);
        }
    }
}
