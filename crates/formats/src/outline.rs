//! For a file whose records are not told apart by lines: a text with a line for each, by which a reader keeps its place.

use std::io::{self, BufRead, Read};

use slatemill_crds::batch::{FileInput, InputFormat};
use slatemill_store::{Error, Object, Result, Stores};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::parquet::ParquetFile;
use crate::{FileReader, Piece, ReadOptions, json};

/// So much of each end of a file tells it from others.
const END_BYTES: u64 = 64 << 10;
/// About how much larger a record is as JSON than as it is stored.
const GROWTH: u64 = 4;
const WIDEST: u64 = 1 << 14;

/// The text depends only on the file's content. Its lines are about as long as the records are in JSON, so that a block of
/// them stands for a like amount of memory. A file that has lines of its own gets none.
pub fn outline(stores: &Stores, spec: &FileInput, object: &Object) -> Result<Option<Box<dyn Read + Send>>> {
    let records = match spec.format {
        InputFormat::Lines | InputFormat::Csv => return Ok(None),
        _ if object.size == 0 => return Ok(None),
        InputFormat::Jsonl => return Ok(elements(stores, spec, object)?.map(|all| text(all.into_iter()))),
        InputFormat::Bytes | InputFormat::WholeFile => 1,
        InputFormat::Parquet => stores.block_on(ParquetFile::open(stores.open(object)?))?.rows(),
    };
    let (source, size) = (stores.open(object)?, object.size);
    let ends = [source.read(0..size.min(END_BYTES))?, source.read(size.saturating_sub(END_BYTES)..size)?];
    let line = (xxh3_64_with_seed(&ends.concat(), size), size * GROWTH / records.max(1));
    Ok(Some(text((0..records).map(move |_| line))))
}

/// If the file is one JSON array, the hash and the length of each element. So an array that has grown starts as it did.
fn elements(stores: &Stores, spec: &FileInput, object: &Object) -> Result<Option<Vec<(u64, u64)>>> {
    let options = ReadOptions::new(&spec.encoding, spec.skip_lines.into())?;
    let mut reader =
        FileReader::open(stores, &Piece { object: object.clone(), range: 0..object.size }, options)?;
    let (mut text, mut elements, file) = (reader.as_text(), Vec::new(), &object.location);
    if !json::is_array(text.fill_buf().map_err(|error| Error::from_io(file, error))?) {
        return Ok(None);
    }
    json::for_each_element(text, file, |element| {
        elements.push((xxh3_64(element), element.len() as u64));
        Result::<_>::Ok(true)
    })?;
    Ok(Some(elements))
}

fn text(lines: impl Iterator<Item = (u64, u64)> + Send + 'static) -> Box<dyn Read + Send> {
    let line = |(hash, width): (u64, u64)| format!("{hash:<0$x}\n", width.min(WIDEST) as usize).into_bytes();
    Box::new(Joined(lines.map(line), io::Cursor::default()))
}

struct Joined<I>(I, io::Cursor<Vec<u8>>);

impl<I: Iterator<Item = Vec<u8>>> Read for Joined<I> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = self.1.read(buffer)?;
        while filled < buffer.len()
            && let Some(line) = self.0.next()
        {
            self.1 = io::Cursor::new(line);
            filled += self.1.read(&mut buffer[filled..])?;
        }
        Ok(filled)
    }
}
