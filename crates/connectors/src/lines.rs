//! Lines, which are what every source gives.

use std::sync::Arc;

use bytes::Bytes;
use memchr::{memchr, memchr_iter};

use crate::Result;
use crate::peers::RemoteText;

/// Consecutive lines of a file, a post or a partition, each ended by an LF.
#[derive(Clone, Debug)]
pub struct Lines {
    /// What messages call that.
    pub origin: Arc<str>,
    /// The first line's number or offset there.
    pub first_line: u64,
    pub count: u64,
    pub text: Bytes,
    /// Present in place of `text` while another member holds that.
    pub remote: Option<Arc<RemoteText>>,
}

/// Which of the blocks that members hold a tick can take as they are.
#[derive(Clone, Copy)]
pub struct WholeBlocks {
    /// A larger one would keep its thread busy for too long.
    pub bytes: usize,
    /// An event with a later time fails, and so must not move the watermark.
    pub latest_time: i64,
    /// By how many lines one may exceed what the tick has room for.
    pub excess_lines: u64,
}

impl Lines {
    pub fn new(origin: Arc<str>, first_line: u64, count: u64, text: Bytes) -> Self {
        Self { origin, first_line, count, text, remote: None }
    }

    pub(crate) fn remote(origin: Arc<str>, first_line: u64, count: u64, text: RemoteText) -> Self {
        Self { origin, first_line, count, text: Bytes::new(), remote: Some(text.into()) }
    }

    /// The size of the text, wherever that is.
    pub fn bytes(&self) -> usize {
        self.remote.as_ref().map_or(self.text.len(), |remote| remote.block.bytes)
    }

    /// Brings the text here, unless it can go `whole` into a tick that has room for `most` lines. Gives the lines
    /// that it was decoded from, if it was brought and has any.
    pub(crate) fn fetch_unless(&mut self, whole: Option<WholeBlocks>, most: u64) -> Result<Option<Self>> {
        let fits = |remote: &RemoteText, whole: WholeBlocks| {
            (remote.block.bytes <= whole.bytes || self.count == 1)
                && self.count <= most.saturating_add(whole.excess_lines)
                && remote.block.times.latest <= Some(whole.latest_time)
        };
        let Some(remote) = self.remote.take_if(|remote| !whole.is_some_and(|whole| fits(remote, whole)))
        else {
            return Ok(None);
        };
        let fetched = remote.fetch()?;
        self.text = fetched.lines;
        Ok((!fetched.undecoded.is_empty()).then(|| Self { text: fetched.undecoded, ..self.clone() }))
    }

    /// Takes the leading lines: as many as it takes to reach `bytes`, but no more than `most`, which is at least 1.
    /// Lines that are remote are all taken.
    pub fn take(&mut self, bytes: usize, most: u64) -> Self {
        if self.remote.is_some() {
            let rest = Self::new(self.origin.clone(), self.first_line + self.count, 0, Bytes::new());
            return std::mem::replace(self, rest);
        }
        let last = bytes.clamp(1, self.text.len()) - 1;
        let mut end = memchr(b'\n', &self.text[last..]).map_or(self.text.len(), |found| last + found + 1);
        let ends = |end| memchr_iter(b'\n', &self.text[..end]);
        let mut count = if end == self.text.len() { self.count } else { ends(end).count() as u64 };
        if count > most {
            (end, count) = (ends(end).nth(most as usize - 1).map_or(end, |found| found + 1), most);
        }
        let taken = Self::new(self.origin.clone(), self.first_line, count, self.text.split_to(end));
        self.first_line += count;
        self.count -= count;
        taken
    }
}

/// Appends `text` as a JSON string.
#[inline]
pub fn push_string(out: &mut Vec<u8>, text: &str) {
    // Writing a string to memory cannot fail.
    let _ = serde_json::to_writer(out, text);
}

/// The lines of `text`, without their ends.
#[inline]
pub fn split_lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr_iter(b'\n', text).map(move |end| &text[std::mem::replace(&mut start, end + 1)..end])
}
