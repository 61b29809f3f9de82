//! A slate as it is held in the cache and in runs.

use slatemill_sdk::stream::engine::SlateState;

const HAS_VALUE: u8 = 1;
const HAS_TIMER: u8 = 2;
const HAS_ENTRIES: u8 = 4;
const HAS_TIMER_INDEX: u8 = 8;

/// With no value, timer or entries it is a tombstone, and takes no bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct SlateRecord<'a> {
    pub state: SlateState<'a>,
    pub updated: i64,
}

impl<'a> SlateRecord<'a> {
    /// The bytes are ours, and have passed a checksum.
    #[inline]
    pub fn decode(bytes: &'a [u8]) -> Self {
        let number =
            |bytes: &'a [u8]| bytes.split_first_chunk().map(|(n, rest)| (i64::from_le_bytes(*n), rest));
        let decode = || {
            let (&flags, rest) = bytes.split_first()?;
            let (updated, rest) = number(rest)?;
            let (timer, rest) = match flags & HAS_TIMER {
                0 => (None, rest),
                _ => number(rest).map(|(timer, rest)| (Some(timer), rest))?,
            };
            let (has_entries, has_timer_index) = (flags & HAS_ENTRIES != 0, flags & HAS_TIMER_INDEX != 0);
            let value = (flags & HAS_VALUE != 0).then_some(rest);
            Some(Self { state: SlateState { value, timer, has_entries, has_timer_index }, updated })
        };
        decode().unwrap_or_default()
    }

    #[inline]
    pub fn len(&self) -> usize {
        match (self.state.value, self.state.timer) {
            (None, None) if !self.state.has_entries => 0,
            (value, timer) => 9 + timer.map_or(0, |_| 8) + value.map_or(0, <[u8]>::len),
        }
    }

    /// `bytes` must be `len()` long.
    #[inline]
    pub fn encode(&self, bytes: &mut [u8]) {
        let Some((flags, rest)) = bytes.split_first_mut() else { return };
        let SlateState { value, timer, has_entries, has_timer_index } = self.state;
        *flags = (u8::from(value.is_some()) * HAS_VALUE)
            | (u8::from(timer.is_some()) * HAS_TIMER)
            | (u8::from(has_entries) * HAS_ENTRIES)
            | (u8::from(has_timer_index) * HAS_TIMER_INDEX);
        let value = value.unwrap_or_default();
        let (numbers, rest) = rest.split_at_mut(rest.len() - value.len());
        numbers[..8].copy_from_slice(&self.updated.to_le_bytes());
        if let Some(timer) = timer {
            numbers[8..].copy_from_slice(&timer.to_le_bytes());
        }
        rest.copy_from_slice(value);
    }

    /// Hides a value that has outlived its step's TTL, unless a timer has yet to fire.
    #[inline]
    pub fn unless_expired(self, expiry: Expiry) -> Self {
        let has_timer = self.state.timer.is_some() || self.state.has_timer_index;
        match expiry.ttl {
            Some(ttl) if !has_timer && expiry.now.saturating_sub(self.updated) >= ttl => Self::default(),
            _ => self,
        }
    }
}

/// What decides whether a value has expired, in milliseconds.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Expiry {
    pub ttl: Option<i64>,
    pub now: i64,
}

/// What a rewrite may leave out.
pub(crate) struct Pruning {
    /// One for each step.
    pub expiry: Vec<Expiry>,
    /// True only if no older run is left for a tombstone to hide.
    pub tombstones: bool,
}
