//! Finds fields in JSON that is known to be valid, from its end. Of two members with one name the last
//! counts, so a search in this direction can stop as soon as it has them all.

use super::scan::{Found, ONES};

/// Gives up, with `None`, at nesting or an escape that it would have to understand.
#[inline]
pub(super) fn seek<'a, const N: usize>(text: &'a [u8], paths: [&[Box<str>]; N]) -> Option<Found<'a, N>> {
    let mut found = [None; N];
    let mut rest = text.strip_suffix(b"}")?;
    while found.iter().any(Option::is_none) {
        let (before, value) = last_scalar(rest.trim_ascii_end())?;
        let (before, name) = last_string(before.trim_ascii_end().strip_suffix(b":")?.trim_ascii_end())?;
        for (names, found) in paths.iter().zip(&mut found) {
            let wanted = names[0].as_bytes();
            // Names are short, so a loop beats a call to memcmp.
            if name.len() == wanted.len() + 2 && name[1..].iter().zip(wanted).all(|(a, b)| a == b) {
                found.get_or_insert((names.len() == 1).then_some(value)?);
            }
        }
        match before.trim_ascii_end() {
            [members @ .., b','] => rest = members,
            _ => break,
        }
    }
    Some(found)
}

#[inline(always)]
fn last_scalar(text: &[u8]) -> Option<(&[u8], &[u8])> {
    match text.last()? {
        b'"' => last_string(text),
        b'}' | b']' => None,
        _ => {
            let (before, value) = text.split_at(last_of(text, b':', b':')? + 1);
            Some((before, value.trim_ascii_start()))
        }
    }
}

/// `text` ends with a string's closing quote.
#[inline(always)]
fn last_string(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let (_, inside) = text.split_last()?;
    let (before, string) = text.split_at(last_of(inside, b'"', b'\\')?);
    (string[0] == b'"' && !before.ends_with(b"\\")).then_some((before, string))
}

/// Where either byte is last. It is mostly near the end, where two words are searched sooner than a call is made.
#[inline(always)]
fn last_of(mut text: &[u8], one: u8, other: u8) -> Option<usize> {
    for _ in 0..2 {
        let Some((before, word)) = text.split_last_chunk() else {
            return text.iter().rposition(|byte| *byte == one || *byte == other);
        };
        // The top bit of each byte that differs.
        let differs = |byte: u8| {
            let bits = u64::from_le_bytes(*word) ^ (ONES * u64::from(byte));
            ((bits & (ONES * 0x7f)) + ONES * 0x7f) | bits
        };
        let found = !(differs(one) & differs(other)) & (ONES * 0x80);
        if found != 0 {
            return Some(before.len() + found.ilog2() as usize / 8);
        }
        text = before;
    }
    memchr::memrchr2(one, other, text)
}
