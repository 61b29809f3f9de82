//! One pass that checks JSON text (RFC 8259) and notes where some of its fields lie.

/// Leaves room under serde_json's limit of 128 for the envelopes that values travel in.
const MAX_DEPTH: usize = 100;
/// A string that has reached this length is likely to go on.
const LONG_STRING: usize = 96;
pub(super) const ONES: u64 = u64::from_ne_bytes([1; 8]);

/// Why some text is not JSON, and where.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem} at column {}", .at + 1)]
pub struct SyntaxError {
    problem: Problem,
    at: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
enum Problem {
    #[error("expected a JSON value")]
    Value,
    #[error("expected a name in double quotes")]
    Name,
    #[error("expected `:`")]
    Colon,
    #[error("expected `,` or `}}`")]
    ObjectEnd,
    #[error("expected `,` or `]`")]
    ArrayEnd,
    #[error("expected a digit")]
    Digit,
    #[error("expected the closing quote of a string")]
    StringEnd,
    #[error("a control character that is not escaped")]
    Control,
    #[error("an escape that JSON does not have")]
    Escape,
    #[error("bytes that are not UTF-8")]
    Encoding,
    #[error("more text after the JSON value")]
    Trailing,
    #[error("more than {MAX_DEPTH} levels of nesting")]
    Depth,
}

/// The offset just past what was read.
type End = Result<usize, SyntaxError>;

#[cold]
fn fail<T>(problem: Problem, at: usize) -> Result<T, SyntaxError> {
    Err(SyntaxError { problem, at })
}

#[inline]
pub(super) fn scan<'a, S: AsRef<str>, const N: usize>(
    text: &'a [u8],
    paths: Paths<S, N>,
) -> Result<(&'a [u8], Found<'a, N>), SyntaxError> {
    let mut scanner = Scanner { text, found: [None; N] };
    let start = skip_space(text, 0);
    let end = scanner.value(start, 0, &paths)?;
    match skip_space(text, end) {
        rest if rest < text.len() => fail(Problem::Trailing, rest),
        _ => Ok((&text[start..end], scanner.found)),
    }
}

/// For each field, the names that lead to it from the value being read; none if it is not in there.
type Paths<'f, S, const N: usize> = [&'f [S]; N];

/// The text of each field's value.
pub(super) type Found<'a, const N: usize> = [Option<&'a [u8]>; N];

struct Scanner<'a, const N: usize> {
    text: &'a [u8],
    found: Found<'a, N>,
}

impl<const N: usize> Scanner<'_, N> {
    #[inline(always)]
    fn value<S: AsRef<str>>(&mut self, at: usize, depth: usize, paths: &Paths<S, N>) -> End {
        let text = self.text;
        match text.get(at) {
            Some(b'"') => string(text, at).map(|(end, _)| end),
            Some(b'-' | b'0'..=b'9') => number(text, at),
            Some(b'{' | b'[') if depth == MAX_DEPTH => fail(Problem::Depth, at),
            Some(b'{') => self.object(at, depth + 1, paths),
            Some(b'[') => self.array(at, depth + 1),
            _ => literal(text, at),
        }
    }

    fn object<S: AsRef<str>>(&mut self, open: usize, depth: usize, paths: &Paths<S, N>) -> End {
        let text = self.text;
        let mut at = skip_space(text, open + 1);
        if text.get(at) == Some(&b'}') {
            return Ok(at + 1);
        }
        loop {
            let end = self.member(at, depth, paths)?;
            at = skip_space(text, end);
            match text.get(at) {
                Some(b',') => at = skip_space(text, at + 1),
                Some(b'}') => return Ok(at + 1),
                _ => return fail(Problem::ObjectEnd, at),
            }
        }
    }

    #[inline(always)]
    fn member<S: AsRef<str>>(&mut self, at: usize, depth: usize, paths: &Paths<S, N>) -> End {
        let text = self.text;
        if text.get(at) != Some(&b'"') {
            return fail(Problem::Name, at);
        }
        let (name_end, escaped) = string(text, at)?;
        let colon = skip_space(text, name_end);
        if text.get(colon) != Some(&b':') {
            return fail(Problem::Colon, colon);
        }

        let mut inner: Paths<S, N> = [&[]; N];
        let mut is_field = [false; N];
        for (i, path) in paths.iter().enumerate() {
            if let [name, rest @ ..] = path
                && is_name(&text[at..name_end], escaped, name.as_ref())
            {
                // A repeated name replaces all that was found under the earlier one.
                self.found[i] = None;
                (inner[i], is_field[i]) = (rest, rest.is_empty());
            }
        }

        let start = skip_space(text, colon + 1);
        let end = self.value(start, depth, &inner)?;
        for (found, is_field) in self.found.iter_mut().zip(is_field) {
            if is_field {
                *found = Some(&text[start..end]);
            }
        }
        Ok(end)
    }

    fn array(&mut self, open: usize, depth: usize) -> End {
        let text = self.text;
        let mut at = skip_space(text, open + 1);
        if text.get(at) == Some(&b']') {
            return Ok(at + 1);
        }
        loop {
            at = skip_space(text, self.value::<Box<str>>(at, depth, &[&[]; N])?);
            match text.get(at) {
                Some(b',') => at = skip_space(text, at + 1),
                Some(b']') => return Ok(at + 1),
                _ => return fail(Problem::ArrayEnd, at),
            }
        }
    }
}

#[inline(always)]
fn is_name(quoted: &[u8], escaped: bool, name: &str) -> bool {
    if escaped {
        return serde_json::from_slice::<String>(quoted).is_ok_and(|decoded| decoded == name);
    }
    // Names are short, so a loop beats a call to memcmp.
    quoted.len() == name.len() + 2 && quoted[1..].iter().zip(name.as_bytes()).all(|(a, b)| a == b)
}

#[inline(always)]
fn skip_space(text: &[u8], mut at: usize) -> usize {
    // The first test decides for nearly every byte.
    while text.get(at).is_some_and(|byte| *byte <= b' ' && matches!(byte, b' ' | b'\t' | b'\n' | b'\r')) {
        at += 1;
    }
    at
}

#[inline]
fn literal(text: &[u8], at: usize) -> End {
    match [&b"true"[..], b"false", b"null"].into_iter().find(|word| text[at..].starts_with(word)) {
        Some(word) => Ok(at + word.len()),
        None => fail(Problem::Value, at),
    }
}

#[inline(always)]
fn number(text: &[u8], mut at: usize) -> End {
    at += usize::from(text[at] == b'-');
    at = if text.get(at) == Some(&b'0') { at + 1 } else { digits(text, at)? };
    if text.get(at) == Some(&b'.') {
        at = digits(text, at + 1)?;
    }
    if let Some(b'e' | b'E') = text.get(at) {
        let sign = matches!(text.get(at + 1), Some(b'+' | b'-'));
        at = digits(text, at + 1 + usize::from(sign))?;
    }
    Ok(at)
}

#[inline(always)]
fn digits(text: &[u8], start: usize) -> End {
    let mut at = start;
    while let Some(word) = text[at..].first_chunk() {
        // With the bits of `0` cleared, a digit is the only byte below 10.
        let word = u64::from_le_bytes(*word) ^ (ONES * u64::from(b'0'));
        let others = (word.wrapping_add(ONES * (0x80 - 10)) | word) & (ONES * 0x80);
        if others != 0 {
            at += others.trailing_zeros() as usize / 8;
            return if at == start { fail(Problem::Digit, at) } else { Ok(at) };
        }
        at += 8;
    }
    while let Some(b'0'..=b'9') = text.get(at) {
        at += 1;
    }
    if at == start { fail(Problem::Digit, at) } else { Ok(at) }
}

/// Reads the string that opens at `open`. Gives its end, and whether it may have escapes.
#[inline(always)]
fn string(text: &[u8], open: usize) -> Result<(usize, bool), SyntaxError> {
    let at = skip_plain(text, open + 1);
    match text.get(at) {
        Some(b'"') => Ok((at + 1, false)),
        _ => rest_of_string(text, at),
    }
}

fn rest_of_string(text: &[u8], mut at: usize) -> Result<(usize, bool), SyntaxError> {
    let mut escaped = false;
    loop {
        match &text[at..] {
            [] => return fail(Problem::StringEnd, at),
            [b'"', ..] => return Ok((at + 1, escaped)),
            [b'\\', escape @ ..] => {
                escaped = true;
                at += match escape {
                    [b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
                    [b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(|hex| hex.is_ascii_hexdigit()) => 6,
                    _ => return fail(Problem::Escape, at),
                };
            }
            [..0x20, ..] => return fail(Problem::Control, at),
            rest => {
                let wide = rest.iter().take_while(|byte| !byte.is_ascii()).count();
                if let Err(error) = str::from_utf8(&rest[..wide]) {
                    return fail(Problem::Encoding, at + error.valid_up_to());
                }
                at += wide;
            }
        }
        at = skip_plain(text, at);
    }
}

/// Skips, eight bytes at a time, to the next quote, backslash, control character or non-ASCII byte.
#[inline(always)]
fn skip_plain(text: &[u8], mut at: usize) -> usize {
    let long = at + LONG_STRING;
    while let Some(word) = text[at..].first_chunk() {
        let word = u64::from_le_bytes(*word);
        // A subtraction sets a byte's top bit if the byte was smaller. It can also disturb later
        // bytes, but only the first one is used.
        let equal = |byte: u8| (word ^ (ONES * u64::from(byte))).wrapping_sub(ONES);
        let special = (equal(b'"') | equal(b'\\') | word.wrapping_sub(ONES * 0x20) | word) & (ONES * 0x80);
        if special != 0 {
            return at + special.trailing_zeros() as usize / 8;
        }
        at += 8;
        if at == long {
            at = skip_blocks(text, at);
        }
    }
    while text.get(at).is_some_and(|byte| matches!(byte, 0x20..0x80) && !matches!(byte, b'"' | b'\\')) {
        at += 1;
    }
    at
}

/// As [`skip_plain`], but only to the start of a block. The compiler makes the test a few vector instructions.
#[inline(never)]
fn skip_blocks(text: &[u8], at: usize) -> usize {
    let is_special = |byte: &u8| (byte.cast_signed() < 0x20) | (*byte == b'"') | (*byte == b'\\');
    let blocks = text[at..].as_chunks::<32>().0.iter();
    at + 32 * blocks.take_while(|block| !block.iter().fold(false, |any, byte| any | is_special(byte))).count()
}
