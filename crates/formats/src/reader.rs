//! Reads files and pieces of files. Everything here blocks, and belongs on a plain thread.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use encoding_rs::UTF_8;
use slatemill_store::{Error, ErrorKind, Object, ObjectReader, RangeReader, Result, Stores};

use crate::compression::ByteStream;
use crate::content::Content;
use crate::decode::{Decompressed, decode, read_error};
use crate::lines::{LineError, LineReader, second_line};
use crate::split::{line_start, too_long, uncompressed_head};
use crate::{Block, Piece, Position, ReadOptions, Split};

/// The largest file that `read_whole` takes, once decompressed, and that `read_bytes` takes.
const MAX_WHOLE_FILE_BYTES: usize = 256 << 20;

/// Small enough to stay in a core's own cache while a function works on it.
const BLOCK_BYTES: u64 = 256 << 10;
const READ_AHEAD_BYTES: usize = 16 << 20;
const SMALL_FILE_BYTES: u64 = 1 << 20;
const SMALL_FILES_AHEAD: usize = 16;
/// To number a line, at most this much of the file before its piece is read.
const COUNTED_BYTES: u64 = 1 << 30;

/// How much a [`FileReader`] keeps in memory, beside any decoder's own.
#[derive(Debug, Clone, Copy)]
pub struct BufferSizes {
    /// About how large its blocks are.
    pub block_bytes: usize,
    /// As for [`ObjectReader::stream`].
    pub read_ahead: usize,
}

impl Default for BufferSizes {
    fn default() -> Self {
        Self { block_bytes: BLOCK_BYTES as usize, read_ahead: READ_AHEAD_BYTES }
    }
}

/// Hands out a split's files in order, fetching small ones ahead.
pub struct SplitReader {
    stores: Stores,
    options: ReadOptions,
    unopened: VecDeque<Piece>,
    opened: VecDeque<Result<FileReader>>,
}

impl SplitReader {
    /// Reads nothing yet.
    pub fn new(stores: &Stores, split: &Split, options: ReadOptions) -> Self {
        let unopened = split.pieces.clone().into();
        Self { stores: stores.clone(), options, unopened, opened: VecDeque::new() }
    }

    pub fn next_file(&mut self) -> Result<Option<FileReader>> {
        while let Some(piece) = self.unopened.pop_front_if(|piece| {
            self.opened.is_empty()
                || (self.opened.len() < SMALL_FILES_AHEAD && piece.bytes() <= SMALL_FILE_BYTES)
        }) {
            self.opened.push_back(FileReader::open(&self.stores, &piece, self.options));
        }
        self.opened.pop_front().transpose()
    }
}

/// Reads one file, or one piece of it.
pub struct FileReader {
    source: ObjectReader,
    options: ReadOptions,
    /// The stored bytes being read.
    range: Range<u64>,
    /// Where the lines that are numbered from 1 start.
    numbered_from: u64,
    from: Position,
    block_bytes: usize,
    is_compressed: bool,
    is_utf8: bool,
    consumed: Arc<AtomicU64>,
    /// Present until the first read: opening a file must not wait for its bytes.
    stored: Option<ByteStream>,
    line_reader: Option<LineReader<ByteStream>>,
}

impl FileReader {
    pub fn open(stores: &Stores, piece: &Piece, options: ReadOptions) -> Result<Self> {
        let source = stores.open(&piece.object)?;
        let Range { mut start, mut end } = piece.range;
        if piece.range != (0..piece.object.size) {
            let edges = futures::future::try_join(line_start(&source, start), line_start(&source, end));
            let (head, edges) =
                stores.block_on(futures::future::join(uncompressed_head(&source, options), edges));
            // Other tasks of such a plan may have committed what they made of the compressed bytes.
            let cause =
                "it is compressed, but an earlier release planned to read it as text; start the job anew";
            head?.ok_or_else(|| ErrorKind::Invalid.at(&piece.object.location, cause))?;
            (start, end) = edges?;
        }
        let from = Position { skip: if start == 0 { options.skip_lines } else { 0 }, ..Position::default() };
        let reader = Self::new(source, start..end, options, from, BufferSizes::default());
        Ok(Self { numbered_from: start, ..reader })
    }

    /// Reads a file from a position that one of its blocks gave. Plain UTF-8 is read from there; any other
    /// file is decoded again from its start.
    pub fn resume(
        stores: &Stores,
        source: ObjectReader,
        options: ReadOptions,
        mut from: Position,
        buffers: BufferSizes,
    ) -> Result<Self> {
        if from == Position::default() {
            from.skip = options.skip_lines;
        }
        let (size, mut start) = (source.object().size, 0);
        if from.offset > 0
            && let Some(head) = stores.block_on(uncompressed_head(&source, options))?
        {
            let (encoding, mark) = options.encoding_of(&head);
            start = if encoding == UTF_8 { size.min(mark as u64 + from.offset) } else { 0 };
        }
        let options = if start > 0 { ReadOptions { encoding: UTF_8, ..options } } else { options };
        let reader = Self::new(source, start..size, options, from, buffers);
        reader.consumed.store(start, Ordering::Relaxed);
        Ok(reader)
    }

    /// Reads `text` in place of the file's own, from a position that one of its blocks gave.
    pub fn in_place_of(
        source: ObjectReader,
        text: Box<dyn Read + Send>,
        from: Position,
        block_bytes: usize,
    ) -> Self {
        let line_reader = Some(LineReader::new(text, from, block_bytes));
        let reader =
            Self::new(source, 0..0, ReadOptions::default(), from, BufferSizes { block_bytes, read_ahead: 0 });
        Self { line_reader, is_utf8: false, ..reader }
    }

    fn new(
        source: ObjectReader,
        range: Range<u64>,
        options: ReadOptions,
        from: Position,
        buffers: BufferSizes,
    ) -> Self {
        let consumed = Arc::<AtomicU64>::default();
        let stored =
            Counted { bytes: source.stream(range.clone(), buffers.read_ahead), consumed: consumed.clone() };
        Self {
            source,
            options,
            range,
            numbered_from: 0,
            from,
            block_bytes: buffers.block_bytes,
            is_compressed: false,
            is_utf8: options.encoding == UTF_8,
            consumed,
            stored: Some(Box::new(stored)),
            line_reader: None,
        }
    }

    pub fn object(&self) -> &Object {
        self.source.object()
    }

    /// How far reading has come, in stored bytes from the start of the piece.
    pub fn bytes_read(&self) -> u64 {
        self.consumed.load(Ordering::Relaxed)
    }

    /// Gives [`bytes_read`](Self::bytes_read) while the reader is lent out.
    pub(crate) fn progress(&self) -> impl Fn() -> u64 + use<> {
        let consumed = self.consumed.clone();
        move || consumed.load(Ordering::Relaxed)
    }

    /// Whether the file is compressed. Known once it has been read from.
    pub fn is_compressed(&self) -> bool {
        self.is_compressed
    }

    /// Whether the file can be resumed without being decoded from its start. Known once it has been read from.
    pub fn is_seekable(&self) -> bool {
        self.is_utf8 && !self.is_compressed
    }

    /// The next lines. After an error, open the file again.
    pub fn next_block(&mut self) -> Result<Option<Block<'_>>> {
        let more = self.cut(LineReader::advance)?;
        Ok(self.line_reader.as_ref().filter(|_| more).map(LineReader::block))
    }

    /// Tells, with little more than `bytes` in memory, whether the next block will take more.
    pub fn is_next_line_longer_than(&mut self, bytes: usize) -> Result<bool> {
        self.cut(|line_reader| line_reader.is_next_line_longer_than(bytes))
    }

    fn cut(
        &mut self,
        step: impl FnOnce(&mut LineReader<ByteStream>) -> Result<bool, LineError>,
    ) -> Result<bool> {
        let mut line_reader = match self.line_reader.take() {
            Some(line_reader) => line_reader,
            None => {
                let stored = self.range.end.saturating_sub(self.range.start);
                let block_bytes = stored.saturating_mul(8).max(4 << 10).min(self.block_bytes as u64);
                LineReader::new(self.text()?, self.from, block_bytes as usize)
            }
        };
        let answer = step(&mut line_reader).map_err(|error| match error {
            LineError::Io(error) => read_error(&self.object().location, error),
            LineError::LineTooLong { line } => too_long(self.object(), &self.place(line)),
        })?;
        self.line_reader = Some(line_reader);
        Ok(answer)
    }

    /// All that is left, as text. Its errors hold an [`Error`].
    pub(crate) fn as_text(&mut self) -> impl io::BufRead {
        io::BufReader::with_capacity(64 << 10, TextReader { file: self, block: io::Cursor::default() })
    }

    /// The number of the first line that it gives, as [`Block::first_line`] counts.
    pub(crate) fn first_line(&self) -> u64 {
        self.from.skip + 1
    }

    /// The file as it is stored. In place of any `next_block`.
    pub fn read_bytes(&mut self) -> Result<Vec<u8>> {
        let Object { location, size, .. } = self.object().clone();
        if size > MAX_WHOLE_FILE_BYTES as u64 {
            return Err(self.too_large("the format bytes", "divide it"));
        }
        let mut bytes = vec![0; size as usize];
        self.take_stored()?.read_exact(&mut bytes).map_err(|error| Error::from_io(location, error))?;
        Ok(bytes)
    }

    /// All the text after the header lines, with its line ends as they are. In place of any `next_block`.
    pub fn read_whole(&mut self) -> Result<Vec<u8>> {
        let (file_bytes, mut text) = (self.decompress()?, Vec::new());
        let content = match file_bytes.content(self.options) {
            // What looks like a byte-order mark is part of the data.
            Content::Binary(_) if self.options.encoding == UTF_8 => file_bytes.bytes(),
            Content::Binary(_) => file_bytes.text(self.options),
            other => other.require_text(&self.object().location).map(|()| file_bytes.text(self.options))?,
        };
        let read = content.take(MAX_WHOLE_FILE_BYTES as u64 + 1).read_to_end(&mut text);
        if read.map_err(|error| read_error(&self.object().location, error))? > MAX_WHOLE_FILE_BYTES {
            return Err(self.too_large("wholeFile", "use the format lines"));
        }
        let starts = std::iter::successors(Some(0), |&at| second_line(&text[at..]).map(|next| at + next));
        let header = { starts }.nth(self.from.skip as usize).unwrap_or(text.len());
        text.drain(..header);
        Ok(text)
    }

    /// Names a line for an error message, such as `line 12`, given its number as [`Block::first_line`] counts.
    /// For a piece that starts within its file, this reads the file up to there.
    pub fn place(&self, line: u64) -> String {
        match self.lines_before() {
            Some(before) => format!("line {}", before + line),
            None => format!("line {line} after byte {}", self.numbered_from),
        }
    }

    fn too_large(&self, format: &str, fix: &str) -> Error {
        let cause =
            format!("it is larger than the {} MiB that {format} takes; {fix}", MAX_WHOLE_FILE_BYTES >> 20);
        ErrorKind::Invalid.at(&self.object().location, cause)
    }

    /// How many lines come before the piece, unless they are too many to count.
    pub fn lines_before(&self) -> Option<u64> {
        let before = Some(0..self.numbered_from).filter(|before| before.end <= COUNTED_BYTES)?;
        let bytes = self.source.stream(before, READ_AHEAD_BYTES);
        let mut line_reader = LineReader::new(bytes, Position::default(), BLOCK_BYTES as usize);
        let mut lines = 0;
        while line_reader.advance().ok()? {
            lines += line_reader.block().lines;
        }
        Some(lines)
    }

    fn text(&mut self) -> Result<ByteStream> {
        if self.range.start > 0 {
            return Ok(decode(self.take_stored()?, self.options.encoding));
        }
        let file_bytes = self.decompress()?;
        (self.is_compressed, self.is_utf8) = (file_bytes.was_compressed, file_bytes.is_utf8(self.options));
        let file = &self.object().location;
        // The first piece may hold too little of its file to judge by, and `open` has judged the file.
        if self.range.end == self.object().size {
            file_bytes.content(self.options).require_text(file)?;
        }
        let mut text = file_bytes.text(self.options);
        io::copy(&mut text.by_ref().take(self.from.offset), &mut io::sink())
            .map_err(|error| read_error(file, error))?;
        Ok(text)
    }

    fn decompress(&mut self) -> Result<Decompressed> {
        Decompressed::new(self.take_stored()?).map_err(|error| read_error(&self.object().location, error))
    }

    fn take_stored(&mut self) -> Result<ByteStream> {
        let file = &self.source.object().location;
        let spent = || ErrorKind::Unavailable.at(file, "its reader has failed or finished; open it again");
        self.stored.take().ok_or_else(spent)
    }
}

struct TextReader<'a> {
    file: &'a mut FileReader,
    block: io::Cursor<Vec<u8>>,
}

impl Read for TextReader<'_> {
    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        if self.block.position() == self.block.get_ref().len() as u64
            && let Some(block) = self.file.next_block().map_err(io::Error::other)?
        {
            self.block = io::Cursor::new(block.bytes.into());
        }
        self.block.read(room)
    }
}

struct Counted {
    bytes: RangeReader,
    consumed: Arc<AtomicU64>,
}

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.bytes.read(buffer)?;
        self.consumed.fetch_add(read as u64, Ordering::Relaxed);
        Ok(read)
    }
}
