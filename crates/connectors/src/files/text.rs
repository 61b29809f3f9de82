//! A listed file's text, block by block, within the source's share of memory.

use slatemill_formats::{Block, BufferSizes, FileReader, ReadOptions, outline};
use slatemill_memory::Reservation;
use slatemill_store::{Object, Result};

use super::context::{SMALL_BUFFERS, ScanContext};
use super::prefix::{Anchor, Digest, Head, Prefix, PrefixMatch};
use crate::split_lines;

pub struct FileText {
    pub reader: FileReader,
    /// The start of the next block.
    pub next: Anchor,
}

pub struct Chunk<'a> {
    pub block: Block<'a>,
    pub start: Anchor,
    pub is_compressed: bool,
    /// Present if its first line is too long for the source's own share.
    pub long_line: Option<Reservation>,
}

impl<'a> Chunk<'a> {
    /// Without the LF that a reader adds to a last line that has none.
    pub fn text(&self) -> &'a [u8] {
        &self.block.bytes[..self.block.bytes.len() - usize::from(self.block.is_unterminated)]
    }
}

impl FileText {
    /// It ends where the file did when it was listed, whatever has been appended since.
    pub fn open(context: &ScanContext, object: &Object, from: Anchor, buffers: BufferSizes) -> Result<Self> {
        let source = context.stores.open_appendable(object)?;
        let (stores, input) = (&context.stores, context.files.input.as_ref());
        let reader = match input.map(|input| outline(stores, input, object)).transpose()?.flatten() {
            Some(text) => FileReader::in_place_of(source, text, from.position, buffers.block_bytes),
            None => {
                let options =
                    input.map_or(Ok(ReadOptions::default()), |input| ReadOptions::new(&input.encoding, 0))?;
                FileReader::resume(stores, source, options, from.position, buffers)?
            }
        };
        Ok(Self { reader, next: from })
    }

    pub fn next_chunk(&mut self, context: &ScanContext) -> Result<Option<Chunk<'_>>> {
        let is_long = self.reader.is_next_line_longer_than(context.memory.longest_line)?;
        let long_line = is_long.then(|| context.reserve_long_line()).transpose()?;
        let is_compressed = self.reader.is_compressed();
        let Some(block) = self.reader.next_block()? else { return Ok(None) };
        let chunk = Chunk { block, start: self.next, is_compressed, long_line };
        self.next = Anchor { position: block.end(), before: chunk.start.before.then(chunk.text()) };
        Ok(Some(chunk))
    }
}

/// What a file's first lines show.
#[derive(Clone, Copy, Debug, Default)]
pub struct HeadSample {
    pub head: Head,
    /// The earliest of their times, if the source is read in time order.
    pub time: Option<i64>,
    pub is_compressed: bool,
}

pub fn sample_head(context: &ScanContext, object: &Object) -> Result<HeadSample> {
    let (mut text, mut prefix, mut time) =
        (FileText::open(context, object, Anchor::default(), SMALL_BUFFERS)?, Prefix::default(), None);
    let mut decoder = context.is_ordered().then(|| context.decoder(object)).transpose()?.flatten();
    while !prefix.head.is_full()
        && let Some(chunk) = text.next_chunk(context)?
    {
        prefix.extend(chunk.text(), chunk.block.lines);
        let decoded = decoder
            .as_mut()
            .map(|decoder| decoder.take(chunk.block.first_line, chunk.block.lines))
            .transpose()?;
        time = split_lines(decoded.as_deref().unwrap_or(chunk.block.bytes))
            .filter_map(|line| context.time_of(line))
            .chain(time)
            .min();
    }
    Ok(HeadSample { head: prefix.head, time, is_compressed: text.reader.is_compressed() })
}

/// As [`FileContents::longest`](super::identity::FileContents::longest).
pub fn longest_prefix(
    context: &ScanContext,
    object: &Object,
    from: Anchor,
    ends: &[Digest],
) -> Result<PrefixMatch> {
    let Some(last) = ends.last() else { return Ok(None) };
    let buffers = context.memory.buffers_for(last.length.saturating_sub(from.before.length));
    let (mut text, mut found) = (FileText::open(context, object, from, buffers)?, None);
    let mut ends = ends.iter().enumerate().peekable();
    while ends.peek().is_some()
        && let Some(chunk) = text.next_chunk(context)?
    {
        let (mut digest, mut rest) = (chunk.start.before, chunk.text());
        let reached = digest.length + rest.len() as u64;
        while let Some((index, end)) = ends.next_if(|(_, end)| end.length <= reached) {
            let between;
            (between, rest) = rest.split_at(end.length.saturating_sub(digest.length) as usize);
            digest = digest.then(between);
            found = (digest == *end).then_some((index, chunk.start)).or(found);
        }
    }
    Ok(found)
}

/// The file's first `lines` lines, or all that it has.
pub fn measure_prefix(context: &ScanContext, object: &Object, lines: u64) -> Result<Prefix> {
    let mut text = FileText::open(context, object, Anchor::default(), context.memory.buffers)?;
    let mut prefix = Prefix::default();
    while prefix.lines < lines
        && let Some(chunk) = text.next_chunk(context)?
    {
        let (count, text) = (chunk.block.lines.min(lines - prefix.lines), chunk.text());
        let last =
            (count < chunk.block.lines).then(|| memchr::memchr_iter(b'\n', text).nth(count as usize - 1));
        prefix.anchor = chunk.start;
        prefix.extend(&text[..last.flatten().map_or(text.len(), |end| end + 1)], count);
    }
    Ok(prefix)
}
