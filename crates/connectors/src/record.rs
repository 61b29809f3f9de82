//! A record as one line, since lines are what a job distributes: `<timestamp> TAB <key> TAB <tag><value> LF`.

use std::io::Write;

use memchr::{memchr, memchr2};
use serde::de::IgnoredAny;

use crate::lines::push_string;

const JSON: u8 = b'j';
const NULL: u8 = b'n';
const NOT_TEXT: u8 = b'x';
const NOT_AVRO: u8 = b'a';

/// One line of a source that [has records](crate::SourceKind::has_records).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyedRecord<'a> {
    /// Its timestamp, in milliseconds since 1970.
    pub time: Option<i64>,
    /// A JSON string. It is empty if the record has no key, and `0x` and hex digits if the key is not UTF-8.
    pub key: &'a [u8],
    pub value: RecordValue<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordValue<'a> {
    /// What should be JSON, and is not yet checked.
    Json(&'a [u8]),
    /// A tombstone.
    Null,
    /// What should be text, and is not UTF-8.
    NotText(&'a [u8]),
    /// What should be Avro, in base64.
    NotAvro(&'a [u8]),
}

impl<'a> RecordValue<'a> {
    pub fn bytes(self) -> &'a [u8] {
        match self {
            Self::Json(bytes) | Self::NotText(bytes) | Self::NotAvro(bytes) => bytes,
            Self::Null => b"null",
        }
    }
}

impl<'a> KeyedRecord<'a> {
    /// Takes a line without its LF. There is no event in a gap between offsets, or in a blank JSON value.
    #[inline]
    pub fn decode(line: &'a [u8]) -> Option<Self> {
        let (time, rest) = field(line)?;
        let (key, rest) = field(rest)?;
        let value = match rest.split_first()? {
            (&JSON, json) if json.trim_ascii_start().is_empty() => return None,
            (&JSON, json) => RecordValue::Json(json),
            (&NULL, _) => RecordValue::Null,
            (&NOT_AVRO, base64) => RecordValue::NotAvro(base64),
            (_, bytes) => RecordValue::NotText(bytes),
        };
        Some(Self { time: number(time), key, value })
    }
}

#[inline]
fn field(line: &[u8]) -> Option<(&[u8], &[u8])> {
    memchr(b'\t', line).map(|end| (&line[..end], &line[end + 1..]))
}

#[inline]
fn number(digits: &[u8]) -> Option<i64> {
    str::from_utf8(digits).ok()?.parse().ok()
}

/// The timestamp in a line that is not a gap.
pub fn record_time(line: &[u8]) -> Option<i64> {
    number(field(line)?.0)
}

/// Appends a record's line. Writing to memory cannot fail, so that result is dropped.
pub fn encode_record(out: &mut Vec<u8>, time: Option<i64>, key: &[u8], value: RecordValue) {
    let _ = time.map(|time| write!(out, "{time}"));
    out.push(b'\t');
    match str::from_utf8(key) {
        Ok(key) => push_string(out, key),
        Err(_) => {
            let digits = String::from_iter(key.iter().map(|byte| format!("{byte:02x}")));
            push_string(out, &format!("0x{digits}"));
        }
    }
    out.push(b'\t');
    match value {
        RecordValue::Null => out.push(NULL),
        RecordValue::Json(json) => push_on_one_line(out, JSON, json),
        RecordValue::NotText(bytes) => push_on_one_line(out, NOT_TEXT, bytes),
        RecordValue::NotAvro(base64) => push_on_one_line(out, NOT_AVRO, base64),
    }
    out.push(b'\n');
}

fn push_on_one_line(out: &mut Vec<u8>, tag: u8, value: &[u8]) {
    out.push(tag);
    if memchr2(b'\n', b'\r', value).is_none() {
        return out.extend_from_slice(value);
    }
    // In JSON a line end is only ever space. Inside a string it is an error, and so is the tab that replaces it.
    let blank = if serde_json::from_slice::<IgnoredAny>(value).is_ok() { b' ' } else { b'\t' };
    out.extend(value.iter().map(|byte| if matches!(byte, b'\n' | b'\r') { blank } else { *byte }));
}
