//! The keys of items, as bytes that sort as the keys do: integers, then strings, then lists of them.

use serde_json::Value;

use crate::{Error, Result};

const END: u8 = 0;
const INTEGER: u8 = 1;
const STRING: u8 = 2;
const LIST: u8 = 3;
/// Follows a zero byte that is part of a string.
const ESCAPED: u8 = 0xff;

/// An integer as bytes that sort as it does.
#[inline]
pub fn sortable(number: i64) -> [u8; 8] {
    (number ^ i64::MIN).to_be_bytes()
}

/// Takes what [`sortable`] made from the front of `bytes`.
#[inline]
pub fn split_sortable(bytes: &[u8]) -> Option<(i64, &[u8])> {
    bytes.split_first_chunk().map(|(number, rest)| (i64::from_be_bytes(*number) ^ i64::MIN, rest))
}

pub(super) fn encode(key: &Value, out: &mut Vec<u8>) -> Result {
    match (key, key.as_i64()) {
        (_, Some(number)) => out.extend([INTEGER].into_iter().chain(sortable(number))),
        (Value::String(text), _) => {
            out.push(STRING);
            text.bytes()
                .for_each(|byte| if byte == END { out.extend([END, ESCAPED]) } else { out.push(byte) });
            out.push(END);
        }
        (Value::Array(parts), _) => {
            out.push(LIST);
            parts.iter().try_for_each(|part| encode(part, out))?;
            out.push(END);
        }
        _ => {
            return Err(Error::public("an item's key must be a 64-bit integer, a string, or a list of them"));
        }
    }
    Ok(())
}

/// Takes a key from the front of `bytes`.
pub(super) fn decode(bytes: &mut &[u8]) -> Option<Value> {
    match *bytes.split_off_first()? {
        INTEGER => {
            let number;
            (number, *bytes) = split_sortable(bytes)?;
            Some(number.into())
        }
        STRING => {
            let mut text = Vec::new();
            loop {
                match *bytes.split_off_first()? {
                    END if bytes.first() != Some(&ESCAPED) => {
                        return String::from_utf8(text).ok().map(Value::from);
                    }
                    END => text.extend(bytes.split_off_first().map(|_| END)),
                    byte => text.push(byte),
                }
            }
        }
        LIST => {
            let mut parts = Vec::new();
            while *bytes.first()? != END {
                parts.push(decode(bytes)?);
            }
            bytes.split_off_first().map(|_| parts.into())
        }
        _ => None,
    }
}

#[test]
fn keys_sort_as_their_bytes_and_read_back() {
    let keys = serde_json::json!([
        i64::MIN,
        -1,
        0,
        9,
        10,
        "",
        "a",
        "a\u{0}",
        "a\u{0}b",
        "ab",
        "é",
        [],
        [1],
        [1, ""],
        [1, [2]],
        [2],
        ["a", 1],
        ["a\u{0}"]
    ]);
    let encoded = Vec::from_iter(keys.as_array().unwrap().iter().map(|key| {
        let mut bytes = Vec::new();
        encode(key, &mut bytes).unwrap();
        assert_eq!(decode(&mut &bytes[..]).as_ref(), Some(key));
        bytes
    }));
    assert!(encoded.is_sorted_by(|a, b| a < b));
    assert!(encode(&1.5.into(), &mut Vec::new()).is_err());
}
