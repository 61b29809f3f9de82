//! Finding runs of bytes, 64 at a time.

use std::ops::Deref;

use super::Field;
use super::mask::{CHUNK, mask};

/// The maximal runs of `text` whose bytes all pass `keep`.
///
/// This is several times faster than `split`, which pays for a mispredicted branch at the end of each run.
///
/// ```
/// let words: Vec<_> = slatemill_sdk::batch::tokens(b"to be, or", |byte| byte.is_ascii_alphabetic()).collect();
/// assert_eq!(&*words[1], b"be");
/// ```
pub fn tokens(text: &[u8], keep: impl Fn(u8) -> bool) -> impl Iterator<Item = Token<'_>> {
    let mut edges = Edges { text, keep, next_chunk: 0, edges: 0, inside: 0 };
    std::iter::from_fn(
        #[inline(always)]
        move || {
            let start = edges.next()?;
            let end = edges.next().unwrap_or(text.len());
            Some(Token { onward: &text[start..], len: end - start })
        },
    )
}

/// A run found by [`tokens`]. It dereferences to its bytes.
#[derive(Debug, Clone, Copy)]
pub struct Token<'a> {
    onward: &'a [u8],
    len: usize,
}

impl Deref for Token<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.onward[..self.len]
    }
}

impl Field for Token<'_> {
    #[inline(always)]
    fn append_to(&self, line: &mut Vec<u8>) {
        // A copy of fixed size is two instructions; one of varying size is a call that branches on it.
        match self.onward.first_chunk::<16>() {
            Some(chunk) if self.len <= chunk.len() => {
                let end = line.len() + self.len;
                line.extend_from_slice(chunk);
                line.truncate(end);
            }
            _ => line.extend_from_slice(self),
        }
    }
}

/// The offsets at which a run starts or ends, in turn.
struct Edges<'a, F> {
    text: &'a [u8],
    keep: F,
    next_chunk: usize,
    edges: u64,
    /// 1 if the chunk before ended inside a run.
    inside: u64,
}

impl<F: Fn(u8) -> bool> Edges<'_, F> {
    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        while self.edges == 0 {
            let rest = self.text.get(self.next_chunk..).filter(|rest| !rest.is_empty())?;
            let kept = mask(rest, &self.keep);
            self.edges = kept ^ (kept << 1 | self.inside);
            self.inside = kept >> (CHUNK - 1);
            self.next_chunk += CHUNK;
        }
        let bit = self.edges.trailing_zeros() as usize;
        self.edges &= self.edges - 1;
        Some(self.next_chunk - CHUNK + bit)
    }
}
