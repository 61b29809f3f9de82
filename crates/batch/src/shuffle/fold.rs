//! Combining integer values in a hash table, before any sort.
//!
//! With many keys nearly every look-up misses the processor's cache. So short keys sit in the slots themselves,
//! and a batch of slots is prefetched before any of them is read.

use slatemill_runs::memory::{prefetch, zeroed};
use slatemill_sdk::batch::{Field, Fold, Lines};
use xxhash_rust::xxh3::xxh3_64;

use crate::halt::Result;

const BATCH: usize = 64;
const FIRST_SLOTS: usize = 1 << 10;
const LONGEST_INLINE: usize = 15;
const TAG_SHIFT: u32 = 56;
const LONG: u64 = 0xff << TAG_SHIFT;

/// Two words of key, then the value. The second word's top byte is 0 in an empty slot; for a short key it is the
/// length plus one, after the key's bytes. A long key is its hash, then `LONG` with its offset in `long_keys`.
type Slot = [u64; 3];

#[derive(Clone, Copy, Default)]
struct Pending<'a> {
    line: &'a [u8],
    key_length: usize,
    key: [u64; 2],
    hash: u64,
    value: i64,
}

pub(crate) struct FoldTable {
    fold: Fold,
    key_fields: usize,
    slots: Vec<Slot>,
    used: usize,
    /// Each followed by a line end.
    long_keys: Vec<u8>,
    memory: usize,
}

/// Where the lines that leave the table go.
pub(crate) trait Overflow {
    /// A line that stands for several records, already combined.
    fn folded(&mut self, line: &[u8]) -> Result;
    /// A record that the table cannot hold.
    fn unfolded(&mut self, line: &[u8]) -> Result;
}

impl FoldTable {
    pub fn new(fold: Fold, key_fields: usize, memory: usize) -> Self {
        Self { fold, key_fields, slots: zeroed(FIRST_SLOTS), used: 0, long_keys: Vec::new(), memory }
    }

    pub fn add(&mut self, lines: Lines<'_>, overflow: &mut impl Overflow) -> Result {
        let mut batch = [Pending::default(); BATCH];
        let mut count = 0;
        let mut onward = lines.as_bytes();
        for line in lines {
            if let Some((key_length, value)) = integer_value(line) {
                let key = pack(onward, key_length);
                let hash = hash(key);
                let slot = &self.slots[self.home(hash)];
                prefetch(&slot[0]);
                prefetch(&slot[2]);
                batch[count] = Pending { line, key_length, key, hash, value };
                count += 1;
                if count == BATCH {
                    self.apply(&batch, overflow)?;
                    count = 0;
                }
            } else {
                overflow.unfolded(line)?;
            }
            onward = onward.get(line.len() + 1..).unwrap_or_default();
        }
        self.apply(&batch[..count], overflow)
    }

    fn apply(&mut self, batch: &[Pending<'_>], overflow: &mut impl Overflow) -> Result {
        for record in batch {
            if !self.fold_in(record) {
                overflow.unfolded(record.line)?;
            }
        }
        if self.used * 2 > self.slots.len() || self.long_keys.len() > self.memory / 4 {
            self.make_room(overflow)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn fold_in(&mut self, record: &Pending<'_>) -> bool {
        let mut index = self.home(record.hash);
        loop {
            let [low, high, value] = self.slots[index];
            if low == record.key[0]
                && (high == record.key[1] && high < LONG || self.is_long_key(high, record))
            {
                let folded = (self.fold)(value as i64, record.value);
                return folded.map(|folded| self.slots[index][2] = folded as u64).is_some();
            }
            if high == 0 {
                return self.insert(index, record);
            }
            index = self.after(index);
        }
    }

    fn is_long_key(&self, high: u64, record: &Pending<'_>) -> bool {
        let stored =
            || self.long_keys[(high - LONG) as usize..].strip_prefix(&record.line[..record.key_length]);
        high >= LONG && stored().is_some_and(|rest| rest.first() == Some(&b'\n'))
    }

    #[inline]
    fn insert(&mut self, index: usize, record: &Pending<'_>) -> bool {
        // The value was found from the line's end. What precedes it is the key only if it has the key's fields.
        let key = &record.line[..record.key_length];
        if key.iter().filter(|&&byte| byte == b'\t').count() + 1 != self.key_fields {
            return false;
        }
        let [low, mut high] = record.key;
        if high == LONG {
            high += self.long_keys.len() as u64;
            self.long_keys.extend_from_slice(key);
            self.long_keys.push(b'\n');
        }
        self.slots[index] = [low, high, record.value as u64];
        self.used += 1;
        true
    }

    /// Grows the table or, if the old and the new one would not both fit, empties it.
    #[cold]
    fn make_room(&mut self, overflow: &mut impl Overflow) -> Result {
        let spare = (self.memory / 4 * 3 / size_of::<Slot>()).saturating_sub(self.slots.len());
        let grown = spare.min(self.slots.len() * 4);
        if grown < self.slots.len() * 3 / 2 || self.long_keys.len() > self.memory / 4 {
            self.drain(overflow)?;
            self.slots.fill([0; 3]);
            self.long_keys.clear();
            self.used = 0;
            return Ok(());
        }
        for slot in std::mem::replace(&mut self.slots, zeroed(grown)).into_iter().filter(|slot| slot[1] != 0)
        {
            let mut index = self.home(hash([slot[0], slot[1].min(LONG)]));
            while self.slots[index][1] != 0 {
                index = self.after(index);
            }
            self.slots[index] = slot;
        }
        Ok(())
    }

    pub fn finish(self, overflow: &mut impl Overflow) -> Result {
        self.drain(overflow)
    }

    fn drain(&self, overflow: &mut impl Overflow) -> Result {
        let mut line = Vec::new();
        for &[low, high, value] in self.slots.iter().filter(|slot| slot[1] != 0) {
            line.clear();
            if high >= LONG {
                line.extend_from_slice(
                    Lines::new(&self.long_keys[(high - LONG) as usize..]).next().unwrap_or_default(),
                );
            } else {
                line.extend_from_slice([low.to_le_bytes(), high.to_le_bytes()].as_flattened());
                line.truncate((high >> TAG_SHIFT) as usize - 1);
            }
            line.push(b'\t');
            (value as i64).append_to(&mut line);
            overflow.folded(&line)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn home(&self, hash: u64) -> usize {
        ((u128::from(hash) * self.slots.len() as u128) >> 64) as usize
    }

    #[inline(always)]
    fn after(&self, index: usize) -> usize {
        if index + 1 == self.slots.len() { 0 } else { index + 1 }
    }
}

/// The offset of a line's last tab and the integer after it, if that is spelt the way it would be written back.
#[inline(always)]
fn integer_value(line: &[u8]) -> Option<(usize, i64)> {
    if let [key @ .., b'\t', digit @ b'0'..=b'9'] = line {
        return Some((key.len(), i64::from(digit - b'0')));
    }
    let tab = line.iter().rposition(|&byte| byte == b'\t')?;
    let (sign, digits) = match &line[tab + 1..] {
        [b'-', digits @ ..] => (-1, digits),
        digits => (1, digits),
    };
    if !matches!(digits, [b'1'..=b'9', ..]) {
        return None;
    }
    let push = |value: i64, digit: &u8| {
        digit.is_ascii_digit().then(|| value.checked_mul(10)?.checked_add(i64::from(digit - b'0')))?
    };
    Some((tab, sign * digits.iter().try_fold(0, push)?))
}

/// The slot form of the key `text[..length]`. Reading past a short key and masking is quicker than a copy.
#[inline(always)]
fn pack(text: &[u8], length: usize) -> [u64; 2] {
    const MASKS: [u128; LONGEST_INLINE + 1] = {
        let mut masks = [0; LONGEST_INLINE + 1];
        let mut length = 1;
        while length <= LONGEST_INLINE {
            masks[length] = masks[length - 1] << 8 | 0xff;
            length += 1;
        }
        masks
    };
    let Some(mask) = MASKS.get(length) else { return [xxh3_64(&text[..length]), LONG] };
    let bytes = text.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0; 16];
        padded[..text.len()].copy_from_slice(text);
        padded
    });
    let key = u128::from_le_bytes(bytes) & mask;
    [key as u64, (key >> 64) as u64 | (length as u64 + 1) << TAG_SHIFT]
}

#[inline(always)]
fn hash([low, high]: [u64; 2]) -> u64 {
    let product = u128::from(low ^ 0x243f_6a88_85a3_08d3) * u128::from(high ^ 0x9e37_79b9_7f4a_7c15);
    (product >> 64) as u64 ^ product as u64
}
