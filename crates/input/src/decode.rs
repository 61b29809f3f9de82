//! From a file's stored bytes to its text.

use std::io::{self, Read};

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use slatemill_store::{Error, ErrorKind, Location, Result};

pub(crate) type Stream = Box<dyn Read + Send>;

/// The longest byte-order mark.
pub(crate) const MARK_BYTES: u64 = 3;

/// How to read files. The default is UTF-8 with no header.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Reading {
    pub(crate) encoding: &'static Encoding,
    pub(crate) skip_lines: u64,
}

impl Reading {
    /// `encoding` is a label of the WHATWG Encoding Standard; a file's byte-order mark overrides it. The
    /// first `skip_lines` of each file are dropped.
    pub fn new(encoding: &str, skip_lines: u64) -> Result<Self> {
        let unknown = || {
            let mend =
                "it is not known; use a name such as utf-8, utf-16le, latin1, windows-1251 or shift_jis";
            ErrorKind::Invalid.at(format_args!("encoding {encoding:?}"), mend)
        };
        let encoding = Encoding::for_label_no_replacement(encoding.as_bytes()).ok_or_else(unknown)?;
        Ok(Self { encoding, skip_lines })
    }

    /// The encoding of a file that starts with `head`, and the length of its byte-order mark.
    pub(crate) fn encoding_of(&self, head: &[u8]) -> (&'static Encoding, usize) {
        Encoding::for_bom(head).unwrap_or((self.encoding, 0))
    }
}

impl Default for Reading {
    fn default() -> Self {
        Self { encoding: UTF_8, skip_lines: 0 }
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Packing {
    Gzip,
    Zstd,
    Bzip2,
}

impl Packing {
    pub fn of(file: &Location) -> Option<Self> {
        match file.name().rsplit_once('.')?.1.to_ascii_lowercase().as_str() {
            "gz" => Some(Self::Gzip),
            "zst" => Some(Self::Zstd),
            "bz2" => Some(Self::Bzip2),
            _ => None,
        }
    }

    fn unpack(self, packed: Stream) -> io::Result<Stream> {
        let packed = io::BufReader::with_capacity(128 << 10, packed);
        Ok(match self {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(packed)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(packed)?),
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(packed)),
        })
    }
}

/// A file's bytes: unpacked if its extension says so, and otherwise as they are stored.
pub fn unpacked(file: &Location, stored: Box<dyn Read + Send>) -> io::Result<Box<dyn Read + Send>> {
    match Packing::of(file) {
        Some(packing) => packing.unpack(stored),
        None => Ok(stored),
    }
}

/// Drops a byte-order mark from the start of a file and decodes the rest.
pub(crate) fn decode_file(mut bytes: Stream, reading: Reading) -> io::Result<Stream> {
    let mut head = Vec::new();
    bytes.by_ref().take(MARK_BYTES).read_to_end(&mut head)?;
    let (encoding, mark) = reading.encoding_of(&head);
    Ok(decode(Box::new(io::Cursor::new(head.split_off(mark)).chain(bytes)), encoding))
}

/// UTF-8 passes untouched, valid or not.
pub(crate) fn decode(bytes: Stream, encoding: &'static Encoding) -> Stream {
    if encoding == UTF_8 {
        return bytes;
    }
    let bytes = io::BufReader::with_capacity(128 << 10, bytes);
    Box::new(DecodeReaderBytesBuilder::new().encoding(Some(encoding)).bom_sniffing(false).build(bytes))
}

/// An error that did not come from the store came from unpacking.
pub(crate) fn blame(file: &Location, error: io::Error) -> Error {
    error.downcast::<Error>().unwrap_or_else(|error| {
        let cause = match error.kind() {
            io::ErrorKind::UnexpectedEof => "the archive is truncated; copy it again".to_owned(),
            _ => format!("it cannot be unpacked ({error}); it is damaged, or is not what its extension says"),
        };
        ErrorKind::Invalid.at(file, cause)
    })
}
