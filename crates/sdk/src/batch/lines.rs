//! Blocks of lines, and the fields of a line.

/// A block of lines, each ended by `\n`. As an iterator it gives them without their ends.
#[derive(Debug, Clone)]
pub struct Lines<'a>(&'a [u8]);

impl<'a> Lines<'a> {
    /// Views `block`, which should be empty or end in `\n`.
    pub fn new(block: &'a [u8]) -> Self {
        Self(block)
    }

    /// The lines not yet taken, with their ends.
    pub fn as_bytes(&self) -> &'a [u8] {
        self.0
    }
}

impl<'a> Iterator for Lines<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        let Some(end) = memchr::memchr(b'\n', self.0) else {
            return Some(std::mem::take(&mut self.0)).filter(|last| !last.is_empty());
        };
        let line = &self.0[..end];
        self.0 = &self.0[end + 1..];
        Some(line)
    }
}

/// Cuts a line after its first `fields` tab-separated fields. With too few, the second half is empty.
#[inline]
pub fn split_fields(line: &[u8], fields: usize) -> (&[u8], &[u8]) {
    match memchr::memchr_iter(b'\t', line).nth(fields.saturating_sub(1)) {
        Some(tab) => (&line[..tab], &line[tab + 1..]),
        None => (line, &[]),
    }
}
