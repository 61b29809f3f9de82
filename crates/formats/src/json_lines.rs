//! A file of any format as lines of JSON, each at its record's line or row, for readers that know only lines.

use std::io::{self, BufRead};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use slatemill_crds::batch::{FileInput, InputFormat};
use slatemill_store::{Error, ErrorKind, Location, Object, Result, Stores};

use crate::{BadRecord, InputReader, RecordConsumer, Records};

/// A record that cannot be parsed is a line of this, its text, [`CAUSE`], and the cause.
const UNPARSED: u8 = b'\t';
const CAUSE: u8 = 0;

/// Whole lines, and the position of each.
type NumberedLines = (Vec<u8>, Vec<u64>);

/// It decodes on a thread of its own, a little ahead, until it is dropped.
pub struct JsonLines {
    blocks: Receiver<Result<Option<NumberedLines>>>,
    file: Location,
    text: io::Cursor<Vec<u8>>,
    positions: std::vec::IntoIter<u64>,
    has_ended: bool,
}

impl JsonLines {
    pub fn open(stores: &Stores, root: &Location, spec: &FileInput, object: &Object) -> Result<Self> {
        let ((sender, blocks), file) = (sync_channel(1), object.location.clone());
        let (stores, root, spec, object) = (stores.clone(), root.clone(), spec.clone(), object.clone());
        let decode = move || {
            let (name, field) = (object.location.display_from(&root), object.location.to_string());
            let mut lines = LineSender { sender: &sender, name, format: spec.format, bad: Vec::new() };
            let decoded = InputReader::new(&stores, &root, &field, &spec).and_then(|reader| {
                let plan = reader.plan(vec![object.clone()], u64::MAX, || {})?;
                plan.splits.iter().try_for_each(|split| reader.read(&plan, split, &mut lines, |_, _| Ok(())))
            });
            lines.send(Vec::new());
            drop(sender.send(decoded.map(|()| None)));
        };
        let thread = std::thread::Builder::new().name("decode".into()).spawn(decode);
        thread.map_err(|error| ErrorKind::Unavailable.at(&file, error))?;
        Ok(Self { blocks, file, text: Default::default(), positions: Default::default(), has_ended: false })
    }

    /// One line for each of `count` positions from `first`, which is blank where no record starts. Each call must ask for
    /// later ones than the last.
    pub fn take(&mut self, first: u64, count: u64) -> Result<Vec<u8>> {
        let (mut lines, mut next, end) = (Vec::new(), first, first + count);
        while let Some(position) = self.peek()?.filter(|position| *position < end) {
            self.positions.next();
            // Reading from memory cannot fail.
            if position < next {
                drop(self.text.skip_until(b'\n'));
                continue;
            }
            lines.extend((next..position).map(|_| b'\n'));
            drop(self.text.read_until(b'\n', &mut lines));
            next = position + 1;
        }
        lines.extend((next..end).map(|_| b'\n'));
        Ok(lines)
    }

    fn peek(&mut self) -> Result<Option<u64>> {
        while self.positions.as_slice().is_empty() && !self.has_ended {
            match self
                .blocks
                .recv()
                .map_err(|_| ErrorKind::Invalid.at(&self.file, "its decoder has crashed"))??
            {
                Some((text, positions)) => {
                    (self.text, self.positions) = (io::Cursor::new(text), positions.into_iter())
                }
                None => self.has_ended = true,
            }
        }
        Ok(self.positions.as_slice().first().copied())
    }

    /// If a line stands for a record that could not be parsed: a text that does so too, and the cause.
    #[inline]
    pub fn unparsed(line: &[u8]) -> Option<(&[u8], String)> {
        (line.first() == Some(&UNPARSED)).then(|| match memchr::memrchr(CAUSE, line) {
            Some(end) => (&line[..end], String::from_utf8_lossy(&line[end + 1..]).into()),
            None => (line, "it could not be parsed when its file was read; put it in a new file".into()),
        })
    }
}

struct LineSender<'a> {
    sender: &'a SyncSender<Result<Option<NumberedLines>>>,
    name: String,
    format: InputFormat,
    /// A block's bad records come before its others.
    bad: Vec<(u64, Vec<u8>)>,
}

impl LineSender<'_> {
    /// Says whether more are wanted.
    fn send(&mut self, good: Vec<(u64, &[u8])>) -> bool {
        let last = good.last().map_or(u64::MAX, |(position, _)| *position);
        let bad = Vec::from_iter(self.bad.extract_if(.., |(position, _)| *position < last));
        let mut all = Vec::from_iter(bad.iter().map(|(position, line)| (*position, &line[..])).chain(good));
        all.sort_by_key(|(position, _)| *position);
        let (positions, lines): (_, Vec<_>) = all.into_iter().unzip();
        self.sender.send(Ok(Some((lines.concat(), positions)))).is_ok()
    }

    fn refuse(&mut self, position: u64, text: &str, cause: &str) {
        let [text, cause] = [text, cause].map(|part| part.replace(['\n', '\r', '\0'], " "));
        self.bad.push((position, [&[UNPARSED], text.as_bytes(), &[CAUSE], cause.as_bytes(), b"\n"].concat()));
    }

    fn whole_file(&mut self, bytes: &[u8]) -> bool {
        let content = match str::from_utf8(bytes) {
            _ if self.format == InputFormat::Bytes => BASE64_STANDARD.encode(bytes),
            Ok(text) => text.into(),
            Err(_) => {
                self.refuse(1, "", "it is not UTF-8 text; set its `encoding`, or format: bytes");
                return true;
            }
        };
        let line = format!("{}\n", json!({"file": self.name, "content": content}));
        self.send(vec![(1, line.as_bytes())])
    }
}

impl RecordConsumer for LineSender<'_> {
    type Error = Error;

    fn take(&mut self, records: Records<'_>, _: u64) -> Result<bool> {
        let (block, positions) = match records {
            Records::Whole(bytes) => return Ok(self.whole_file(bytes)),
            Records::Block(block, positions) => (block, positions),
        };
        if let Ok(text) = block.text() {
            let lines = text.split_inclusive(|byte| *byte == b'\n').map(<[u8]>::trim_ascii_start);
            return Ok(
                self.send(lines.enumerate().map(|(index, line)| (positions.of(index), line)).collect())
            );
        }
        for index in 0..block.count() {
            match block.slice(index..index + 1).text() {
                Ok(line) if !self.send(vec![(positions.of(index), &line)]) => return Ok(false),
                Ok(_) => {}
                Err(error) => self.refuse(
                    positions.of(index),
                    "",
                    error.summary().unwrap_or("it cannot be written as JSON"),
                ),
            }
        }
        Ok(true)
    }

    fn take_bad(&mut self, BadRecord { position, text, cause }: BadRecord) -> Result<()> {
        self.refuse(position, &text, &cause);
        Ok(())
    }
}
