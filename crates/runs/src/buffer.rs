//! Sorting in memory.

use std::ops::Range;

use slatemill_store::{ErrorKind, Result};

use crate::Cursor;
use crate::block::{check_size, put_record, record};
use crate::cursor::{DIGIT_BYTES, GOES_ON, digit};
use crate::memory::{prefer_huge_pages, prefetch};

/// A record's section, a digit of its key, and its offset. Sorting these as numbers touches no record, and
/// the offset makes it stable.
type SortEntry = u128;

/// Sorting more at once gains nothing.
pub(crate) const MOST_BYTES: usize = 1 << 30;
/// Records are asked for this far ahead of their use, so that their cache misses overlap.
const PREFETCHED: usize = 16;

/// Records in memory, up to 4 GiB, to be sorted by section and key. Equal keys keep their order.
#[derive(Default)]
pub struct SortBuffer {
    records: Vec<u8>,
    entries: Vec<SortEntry>,
    /// Sorting leaves deeper digits in the entries that it had to tell apart.
    sorted: usize,
}

impl SortBuffer {
    /// A buffer that will grow to about `bytes`. The room is taken from the system only as it is used.
    pub fn with_room(bytes: usize) -> Self {
        let bytes = bytes.min(MOST_BYTES);
        let (mut records, mut entries) =
            (Vec::with_capacity(bytes), Vec::with_capacity(bytes / size_of::<SortEntry>()));
        prefer_huge_pages(&mut records);
        prefer_huge_pages(&mut entries);
        Self { records, entries, sorted: 0 }
    }

    #[inline]
    pub fn push(&mut self, section: u32, key: &[u8], value: &[u8]) -> Result<()> {
        check_size(key, value)?;
        let offset = u32::try_from(self.records.len());
        let offset = offset.map_err(|_| ErrorKind::Invalid.at("a sort buffer", "it holds at most 4 GiB"))?;
        self.entries.push(entry(section, key, offset));
        put_record(&mut self.records, key, value);
        Ok(())
    }

    /// The memory that its records take.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.records.len() + self.entries.len() * size_of::<SortEntry>()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Forgets the records and keeps the memory.
    pub fn clear(&mut self) {
        self.records.clear();
        self.entries.clear();
        self.sorted = 0;
    }

    pub fn sorted(&mut self) -> SortBufferCursor<'_> {
        self.sort();
        SortBufferCursor { buffer: self, next: 0, section: 0, key: 0..0, value: 0..0 }
    }

    /// Sorts by one digit, then sorts each group that it left tied by the next.
    fn sort(&mut self) {
        if self.sorted == self.entries.len() {
            return;
        }
        load_digits(&mut self.entries[..self.sorted], &self.records, 0);
        self.entries.sort_unstable();
        // The parts still to be searched for ties, and how many bytes of their keys are compared.
        let mut pending = vec![(0..self.entries.len(), DIGIT_BYTES)];
        while let Some((part, depth)) = pending.pop() {
            let Some(tied) = first_tie(&self.entries, part.clone()) else { continue };
            if tied.end < part.end {
                pending.push((tied.end..part.end, depth));
            }
            load_digits(&mut self.entries[tied.clone()], &self.records, depth);
            self.entries[tied.clone()].sort_unstable();
            pending.push((tied, depth + DIGIT_BYTES));
        }
        self.sorted = self.entries.len();
    }
}

#[inline]
fn entry(section: u32, key: &[u8], offset: u32) -> SortEntry {
    SortEntry::from(section) << 96 | SortEntry::from(digit(key)) << 32 | SortEntry::from(offset)
}

fn load_digits(entries: &mut [SortEntry], records: &[u8], depth: usize) {
    for slot in entries {
        let (key, _) = record(records, *slot as u32 as usize).unwrap_or_default();
        *slot = entry((*slot >> 96) as u32, &records[key][depth..], *slot as u32);
    }
}

/// The first entries of `part` that share a digit, and whose keys go on beyond it.
fn first_tie(entries: &[SortEntry], part: Range<usize>) -> Option<Range<usize>> {
    let tied = |pair: &[SortEntry]| pair[0] >> 32 == pair[1] >> 32 && (pair[0] >> 32) as u8 == GOES_ON;
    let start = part.start + entries[part.clone()].windows(2).position(tied)?;
    Some(start..start + 1 + entries[start..part.end].windows(2).take_while(|pair| tied(pair)).count())
}

pub struct SortBufferCursor<'a> {
    buffer: &'a SortBuffer,
    next: usize,
    section: u32,
    key: Range<usize>,
    value: Range<usize>,
}

impl Cursor for SortBufferCursor<'_> {
    #[inline]
    fn advance(&mut self) -> Result<bool> {
        let SortBuffer { records, entries, .. } = self.buffer;
        let Some(&entry) = entries.get(self.next) else { return Ok(false) };
        if let Some(&ahead) = entries.get(self.next + PREFETCHED) {
            // Records tend to be of a size, so the last one says how far to reach.
            let (start, reach) = (ahead as u32 as usize, (self.value.end - self.key.start).min(128));
            [0, reach / 2, reach].iter().filter_map(|offset| records.get(start + offset)).for_each(prefetch);
        }
        self.next += 1;
        self.section = (entry >> 96) as u32;
        (self.key, self.value) = record(records, entry as u32 as usize).unwrap_or_default();
        Ok(true)
    }

    #[inline]
    fn section(&self) -> u32 {
        self.section
    }

    #[inline]
    fn key(&self) -> &[u8] {
        &self.buffer.records[self.key.clone()]
    }

    #[inline]
    fn value(&self) -> &[u8] {
        &self.buffer.records[self.value.clone()]
    }
}
