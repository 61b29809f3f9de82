//! Rows from CSV. Every field is text here, and gets its type later.

use std::io::{BufRead, Read};
use std::sync::Arc;

use arrow_array::builder::StringBuilder;
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType, Field, Schema};
use csv::{ByteRecord, ReaderBuilder};
use slatemill_crds::batch::FileInput;
use slatemill_store::{Error, ErrorKind, Location, Object, Result, Stores};

use crate::selection::Selector;
use crate::{FileReader, MAX_LINE_BYTES, Piece, ReadOptions, RecordConsumer};

const BLOCK_BYTES: usize = 1 << 20;
/// Follows the text. A quote that is never closed swallows it.
const END: &[u8] = b"\0the end\0\n";
const UNCLOSED: &str = "a quote in it is never closed";
const PADDED_QUOTE: &str =
    "a space stands before an opening quote; save the file with no space after its delimiters";

/// What a file's first lines say.
pub(crate) struct Header {
    delimiter: u8,
    /// A column with no name is `None`, and must be empty.
    names: Vec<Option<String>>,
    /// How many records stand before the rows, not counting blank ones.
    records: usize,
    /// Whether it has a space after each delimiter, which then is no part of any row's fields either.
    is_padded: bool,
}

impl Header {
    pub fn read(stores: &Stores, file: &Object, input: &FileInput, options: ReadOptions) -> Result<Self> {
        let mut reader = FileReader::open(stores, &Piece::whole(file.clone()), options)?;
        let (at, mut text) = (&file.location, reader.as_text());
        let head = text.fill_buf().map_err(|error| Error::from_io(at, error))?;
        // Excel's note of its delimiter.
        let noted =
            if let [b's', b'e', b'p', b'=', delimiter, b'\n', ..] = *head { Some(delimiter) } else { None };
        let given = input.csv.as_ref().and_then(|csv| csv.delimiter.as_ref()?.bytes().next());
        let delimiter = given.or(noted).unwrap_or_else(|| usual_delimiter(head));
        let (mut rows, notes) = (Rows::new(text, delimiter, at), usize::from(noted.is_some()));
        if input.csv.as_ref().is_some_and(|csv| !csv.header) {
            return Ok(Self {
                delimiter,
                names: input.columns.iter().cloned().map(Some).collect(),
                records: notes,
                is_padded: false,
            });
        }
        let mut first = Vec::new();
        while first.len() < notes + 2 && rows.advance()? {
            first.push(rows.record.clone());
        }
        let Some(header) = first.get(notes) else {
            return Ok(Self { delimiter, names: Vec::new(), records: notes, is_padded: false });
        };
        let later = Vec::from_iter(header.iter().skip(1).filter(|field| !field.is_empty()));
        let is_padded = !later.is_empty() && later.iter().all(|field| field.starts_with(b" "));
        if is_padded && has_padded_quote(header) {
            return Err(ErrorKind::Invalid.at(at, format!("in its header, {PADDED_QUOTE}")));
        }
        let name = |field| {
            str::from_utf8(field).map(|name| Some(name.trim().to_owned()).filter(|name| !name.is_empty()))
        };
        let names = header.iter().map(name).collect::<Result<Vec<_>, _>>();
        let mut names = names.map_err(|_| {
            ErrorKind::Invalid.at(at, "its header is not UTF-8; set `encoding`, as to windows-1252")
        })?;
        let next = first.get(notes + 1).map_or(0, |row| row.iter().filter(|field| !field.is_empty()).count());
        if names.iter().flatten().count() == 1 && next > 1 && (names[0].is_some() || names.len() > 2) {
            let cause = "its header names one column, and the row below has more; if a title stands above the header, set skipLines, and otherwise csv.delimiter";
            return Err(ErrorKind::Invalid.at(at, cause));
        }
        if header[0].starts_with(b"#") && first.get(notes + 1).is_some_and(|row| row.len() != header.len()) {
            let cause = "its first line starts with # and does not fit the row below; if comments stand above the header, set skipLines";
            return Err(ErrorKind::Invalid.at(at, cause));
        }
        // pandas writes its index with no name, and many programs end each line with a delimiter.
        let named = names.iter().rposition(Option::is_some).unwrap_or(0);
        (0..named).for_each(|index| _ = names[index].get_or_insert_with(|| format!("column{index}")));
        match (0..names.len())
            .find(|index| names[*index].is_some() && names[..*index].contains(&names[*index]))
        {
            Some(index) => {
                let cause = format!(
                    "field {} of its header repeats a name; rename it, or if there is no header set csv.header: false",
                    index + 1
                );
                Err(ErrorKind::Invalid.at(at, cause))
            }
            None => Ok(Self { delimiter, names, records: notes + 1, is_padded }),
        }
    }

    pub fn schema(&self) -> Schema {
        Schema::new(Vec::from_iter(
            self.names.iter().flatten().map(|name| Field::new(name, DataType::Utf8, true)),
        ))
    }
}

/// The parser has taken such a quote for text.
fn has_padded_quote(record: &ByteRecord) -> bool {
    record.iter().skip(1).any(|field| field.starts_with(b" ") && field.trim_ascii_start().starts_with(b"\""))
}

/// Whichever of the three comes most often outside quotes in the first line. If that has none, it may be a title, and the
/// next line that is not blank decides.
fn usual_delimiter(head: &[u8]) -> u8 {
    let unquoted =
        Vec::from_iter(head.split(|byte| *byte == b'"').step_by(2).map(<[u8]>::to_vec)).join(&b'"');
    let commonest = |line: &[u8]| {
        let counts =
            [b'\t', b';', b','].map(|delimiter| (memchr::memchr_iter(delimiter, line).count(), delimiter));
        counts.into_iter().filter(|(count, _)| *count > 0).max_by_key(|(count, _)| *count)
    };
    let lines = unquoted.split(|byte| *byte == b'\n').filter(|line| !line.is_empty());
    lines.take(2).find_map(commonest).map_or(b',', |(_, delimiter)| delimiter)
}

/// The records that are not blank.
struct Rows<'a, R> {
    parser: csv::Reader<std::io::Chain<R, &'static [u8]>>,
    record: ByteRecord,
    file: &'a Location,
}

impl<'a, R: Read> Rows<'a, R> {
    fn new(text: R, delimiter: u8, file: &'a Location) -> Self {
        let parser = ReaderBuilder::new()
            .delimiter(delimiter)
            .has_headers(false)
            .flexible(true)
            .from_reader(text.chain(END));
        Self { parser, record: ByteRecord::new(), file }
    }

    fn advance(&mut self) -> Result<bool> {
        loop {
            let has_more =
                self.parser.read_byte_record(&mut self.record).map_err(|error| match error.into_kind() {
                    csv::ErrorKind::Io(error) => Error::from_io(self.file, error),
                    _ => ErrorKind::Invalid.at(self.file, "it is not CSV"),
                })?;
            let fields = self.record.as_slice();
            if fields.ends_with(END) || fields.len() > MAX_LINE_BYTES {
                return Err(ErrorKind::Invalid.at(self.file, UNCLOSED));
            }
            if !has_more || fields.starts_with(&END[..4]) && fields.ends_with(b"end\0") {
                return Ok(false);
            }
            if !fields.trim_ascii().is_empty() {
                return Ok(true);
            }
        }
    }

    /// The line on which the record starts, from 0. The parser's own would be that of any blank lines before it.
    fn line(&self) -> u64 {
        self.parser.position().line() - 2 - memchr::memchr_iter(b'\n', self.record.as_slice()).count() as u64
    }
}

/// Moves each of `cuts` on to the start of a record. Only a parser that has come from the start knows which line ends are quoted.
pub(crate) fn record_starts(
    stores: &Stores,
    file: &Object,
    header: &Header,
    body: u64,
    cuts: impl Iterator<Item = u64>,
) -> Result<Vec<u64>> {
    let stored = stores.open(file)?.stream(body..file.size, 16 << 20);
    let mut rows = Rows::new(stored.chain(&b"\n"[..]), header.delimiter, &file.location);
    let (mut starts, mut read) = (Vec::new(), 0);
    for cut in cuts {
        while read < header.records.max(1) || body + rows.parser.position().byte() < cut {
            if !rows.advance()? {
                return Ok(starts);
            }
            read += 1;
        }
        starts.extend(Some(body + rows.parser.position().byte()).filter(|start| *start < file.size));
    }
    starts.dedup();
    Ok(starts)
}

pub(crate) fn read<C: RecordConsumer>(
    file: &mut FileReader,
    piece: &Piece,
    header: &Header,
    selector: &mut Selector<'_, C>,
) -> Result<(), C::Error> {
    let (selection, first_line, start) = (selector.selection, file.first_line(), piece.range.start);
    let mut rows = Rows::new(file.as_text(), header.delimiter, selector.file);
    for _ in 0..if start == 0 { header.records } else { 0 } {
        rows.advance()?;
    }
    let read = header
        .names
        .iter()
        .enumerate()
        .filter_map(|(at, name)| Some((at, name.as_ref().filter(|name| selection.reads(name))?)));
    let is_text = |name| {
        selection.declared.field_with_name(name).map_or(true, |field| *field.data_type() == DataType::Utf8)
    };
    let mut columns = Vec::from_iter(read.map(|(at, name)| (at, name, is_text(name), StringBuilder::new())));
    let named = header.names.iter().flatten().count();
    loop {
        let (mut positions, mut bytes) = (Vec::new(), 0);
        while bytes < BLOCK_BYTES && rows.advance()? {
            let (record, position) = (&rows.record, first_line + rows.line());
            let mut fields = record.iter().map(str::from_utf8).collect::<Result<Vec<_>, _>>();
            if let (Ok(fields), true) = (&mut fields, header.is_padded) {
                fields[1..].iter_mut().for_each(|field| *field = field.trim_start_matches(' '));
            }
            let cause = match &fields {
                _ if header.is_padded && has_padded_quote(record) => PADDED_QUOTE.into(),
                Ok(fields)
                    if fields.get(named..).is_some_and(|rest| rest.iter().all(|field| field.is_empty())) =>
                {
                    for (at, _, is_text, column) in &mut columns {
                        column.append_option(if *is_text {
                            Some(fields[*at])
                        } else {
                            Some(fields[*at].trim()).filter(|field| !field.is_empty())
                        });
                    }
                    positions.push(position);
                    bytes += record.as_slice().len() + fields.len();
                    continue;
                }
                Ok(fields) => format!("its number of fields is {}, and not {named}", fields.len()),
                Err(_) => "it is not UTF-8; set `encoding`, as to windows-1252".into(),
            };
            selector.refuse(position, &Vec::from_iter(record).join(&header.delimiter), cause)?;
        }
        let fields = columns.iter().map(|(_, name, ..)| Field::new(*name, DataType::Utf8, true));
        let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
        let arrays = columns.iter_mut().map(|(.., column)| Arc::new(column.finish()) as ArrayRef).collect();
        let options = arrow_array::RecordBatchOptions::new().with_row_count(Some(positions.len()));
        let block = RecordBatch::try_new_with_options(schema, arrays, &options)
            .map_err(|error| ErrorKind::Invalid.at(selector.file, error))?;
        if !selector.rows(&block, &positions, rows.parser.position().byte().min(piece.bytes()))?
            || bytes < BLOCK_BYTES
        {
            return Ok(());
        }
    }
}
