//! What parsing a block of lines has found, so that the pass which finds their times is the only one.

use std::ops::Range;

use slatemill_runs::memory::prefetch;
use slatemill_sdk::stream::Json;

use super::event::{NO_KEY, ParsedEvent};

/// Shorter lines are quick to parse again, and their index would take too much memory beside them.
const LEAST_MEAN_BYTES: usize = 96;
const PREFETCHED: usize = 8;

/// It has every line of its text.
pub struct LineIndex(Vec<IndexedLine>);

struct IndexedLine {
    key: Range<u32>,
    value: Range<u32>,
    time: i64,
}

impl LineIndex {
    pub(super) fn new() -> Self {
        Self(Vec::new())
    }

    /// Adds the next line. Says whether it could: the event must have a time, and lie in `text` as it is.
    #[inline]
    pub(super) fn push(&mut self, text: &[u8], line: u32, event: &ParsedEvent) -> bool {
        let key = if event.key.is_empty() { Some(0..0) } else { range_in(text, event.key.as_bytes()) };
        let found = key.zip(range_in(text, event.value.as_bytes())).zip(event.time);
        let fits = line as usize == self.0.len() && self.0.len() * LEAST_MEAN_BYTES < text.len();
        found
            .filter(|_| fits)
            .map(|((key, value), time)| self.0.push(IndexedLine { key, value, time }))
            .is_some()
    }

    /// `text` is what it was made from.
    #[inline]
    pub fn events<'a>(&self, text: &'a [u8]) -> impl Iterator<Item = ParsedEvent<'a>> {
        let part = |range: &Range<u32>| &text[range.start as usize..range.end as usize];
        self.0.iter().enumerate().map(move |(at, IndexedLine { key, value, time })| {
            // The text has left the processor's cache since it was parsed.
            self.0
                .get(at + PREFETCHED)
                .into_iter()
                .flat_map(|later| part(&later.value).iter().step_by(64))
                .for_each(prefetch);
            let key = str::from_utf8(part(key)).unwrap_or(NO_KEY).into();
            ParsedEvent { key, value: Json::trusted(part(value)), time: Some(*time) }
        })
    }
}

#[inline]
fn range_in(text: &[u8], part: &[u8]) -> Option<Range<u32>> {
    let start = part.as_ptr().addr().checked_sub(text.as_ptr().addr())?;
    let end = u32::try_from(start + part.len()).ok().filter(|end| *end as usize <= text.len())?;
    Some(start as u32..end)
}
