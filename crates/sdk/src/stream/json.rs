//! JSON that is read where it lies, without building a tree.

mod scan;
mod seek;
mod surrogates;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;

pub use scan::SyntaxError;
pub use surrogates::replace_lone_surrogates;

use crate::{Error, Result};

/// One JSON value, borrowed as text. Reading a field costs one pass over it and allocates nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Json<'a>(&'a [u8]);

impl<'a> Json<'a> {
    /// The value `null`.
    pub const NULL: Json<'static> = Json(b"null");

    /// Checks that `text` is one JSON value.
    pub fn new(text: &'a (impl AsRef<[u8]> + ?Sized)) -> Result<Self, SyntaxError> {
        Self::scan(text.as_ref(), []).map(|(json, [])| json)
    }

    /// Checks that `text` is one JSON value, and finds `fields` in the same pass.
    #[inline]
    pub fn scan<const N: usize>(
        text: &'a [u8],
        fields: [Option<&Field>; N],
    ) -> Result<(Self, [Option<Self>; N]), SyntaxError> {
        let (text, found) =
            scan::scan(text, fields.map(|field| field.map_or(&[][..], |field| &field.names)))?;
        let (json, mut found) = (Self(text), found.map(|text| text.map(Self)));
        for (found, field) in found.iter_mut().zip(fields) {
            *found = found.or_else(|| json.get_dotted(field?));
        }
        Ok((json, found))
    }

    /// Wraps bytes that came from [`Json::as_bytes`] or from a JSON writer.
    #[doc(hidden)]
    #[inline]
    pub const fn trusted(text: &'a [u8]) -> Self {
        Self(text)
    }

    /// The value of `field`. Of two members with one name the last counts, as in Python and `jq`.
    #[inline]
    pub fn get(self, field: &Field) -> Option<Self> {
        let [found] = self.get_many([field]);
        found
    }

    /// The values of several fields, for the cost of one.
    #[inline]
    pub fn get_many<const N: usize>(self, fields: [&Field; N]) -> [Option<Self>; N] {
        let paths = fields.map(|field| &*field.names);
        let scanned = || scan::scan(self.0, paths).map_or([None; N], |(_, found)| found);
        let mut found = seek::seek(self.0, paths).unwrap_or_else(scanned).map(|text| text.map(Self));
        for (found, field) in found.iter_mut().zip(fields) {
            *found = found.or_else(|| self.get_dotted(field));
        }
        found
    }

    /// Looks for a field that nesting alone does not lead to, under names that hold some of its dots.
    #[cold]
    fn get_dotted(self, field: &Field) -> Option<Self> {
        if field.names.len() > 1 { self.follow(&field.path) } else { None }
    }

    /// Tries the longest name first.
    fn follow(self, path: &str) -> Option<Self> {
        let member = |name: &str| scan::scan(self.0, [&[name][..]]).ok()?.1[0].map(Self);
        let below = |(dot, _)| member(&path[..dot])?.follow(&path[dot + 1..]);
        member(path).or_else(|| path.rmatch_indices('.').find_map(below))
    }

    /// Reads the value into any serde type, which may borrow from it.
    pub fn parse<T: Deserialize<'a>>(self) -> Result<T> {
        Ok(serde_json::from_slice(self.0)?)
    }

    /// The JSON text, in UTF-8.
    #[inline]
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    /// The content of a string. It is borrowed unless it has escapes.
    #[inline]
    pub fn as_str(self) -> Option<Cow<'a, str>> {
        let content = self.0.strip_prefix(b"\"")?.strip_suffix(b"\"")?;
        if content.contains(&b'\\') {
            serde_json::from_slice(self.0).ok().map(Cow::Owned)
        } else {
            str::from_utf8(content).ok().map(Cow::Borrowed)
        }
    }

    /// A string, number or boolean as a stream key, so that `42` and `"42"` are one key.
    #[inline]
    pub fn as_key(self) -> Option<Cow<'a, str>> {
        match self.0.first()? {
            b'"' => self.as_str(),
            b'{' | b'[' | b'n' => None,
            _ => str::from_utf8(self.0).ok().map(Cow::Borrowed),
        }
    }

    /// A number that is written without a fraction or an exponent, and fits.
    #[inline]
    pub fn as_i64(self) -> Option<i64> {
        let digit = |byte: &u8| byte.is_ascii_digit().then(|| i64::from(byte - b'0'));
        match self.0 {
            [] => None,
            [b'-', digits @ ..] => {
                digits.iter().try_fold(0_i64, |n, d| n.checked_mul(10)?.checked_sub(digit(d)?))
            }
            digits => digits.iter().try_fold(0_i64, |n, d| n.checked_mul(10)?.checked_add(digit(d)?)),
        }
    }

    /// Any number, rounded to the nearest `f64`.
    pub fn as_f64(self) -> Option<f64> {
        str::from_utf8(self.0).ok()?.parse().ok()
    }

    /// Whether the value is `null`.
    #[inline]
    pub fn is_null(self) -> bool {
        self.0 == b"null"
    }
}

impl fmt::Display for Json<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&String::from_utf8_lossy(self.0))
    }
}

impl fmt::Debug for Json<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A path through nested objects, such as `user.id`. Where there is no such nesting, it finds names that hold its
/// dots, as in `{"user.id": 7}`. Make it once, and use it for every event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    path: Box<str>,
    names: Box<[Box<str>]>,
}

impl Field {
    /// Reads a dotted path.
    pub fn new(path: &str) -> Result<Self> {
        if path.is_empty() {
            return Err(Error::new(format!(
                "{path:?} is not a field: write names joined by dots, as in `user.id`"
            )));
        }
        Ok(Self { path: path.into(), names: path.split('.').map(Box::from).collect() })
    }

    /// The member of this very name, whatever dots it holds.
    pub fn member(name: &str) -> Self {
        Self { path: name.into(), names: [name.into()].into() }
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.path)
    }
}

/// What can be emitted or kept in a slate: any serde type, or a [`Json`], which is copied as it is.
pub trait ToJson: sealed::Write {}

impl<T: sealed::Write> ToJson for T {}

mod sealed {
    use serde::Serialize;

    use super::Json;
    use crate::Result;

    pub trait Write {
        fn write(&self, out: &mut Vec<u8>) -> Result;
    }

    impl<T: Serialize> Write for T {
        #[inline]
        fn write(&self, out: &mut Vec<u8>) -> Result {
            Ok(serde_json::to_writer(out, self)?)
        }
    }

    impl Write for Json<'_> {
        #[inline]
        fn write(&self, out: &mut Vec<u8>) -> Result {
            out.extend_from_slice(self.0);
            Ok(())
        }
    }
}

/// Appends `value` on one line, as sinks and child processes need it, or leaves `out` as it was.
#[inline]
pub(super) fn write_line(value: &impl ToJson, out: &mut Vec<u8>) -> Result {
    let start = out.len();
    value.write(out).inspect_err(|_| out.truncate(start))?;
    let text = &mut out[start..];
    // JSON allows a bare line end only between tokens, where a space means the same.
    if memchr::memchr2(b'\n', b'\r', text).is_some() {
        text.iter_mut().filter(|byte| matches!(byte, b'\n' | b'\r')).for_each(|byte| *byte = b' ');
    }
    Ok(())
}
