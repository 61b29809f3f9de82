//! What an unquoted word means to kubectl, which reads YAML 1.1 much as Go reads numbers.

use serde_json::{Number, Value};

/// The value of a plain scalar, or `None` for an infinity or NaN, which JSON cannot carry.
pub fn resolve(text: &str) -> Option<Value> {
    Some(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => false.into(),
        ".nan" | ".NaN" | ".NAN" => return None,
        _ if matches!(unsigned(text), ".inf" | ".Inf" | ".INF") => return None,
        _ => number(text).map_or_else(|| text.into(), Value::Number),
    })
}

fn unsigned(text: &str) -> &str {
    text.strip_prefix(['+', '-']).unwrap_or(text)
}

fn number(text: &str) -> Option<Number> {
    let is_between_digits = |(at, _): (usize, &str)| {
        text[..at].ends_with(|c: char| c.is_ascii_digit())
            && text[at + 1..].starts_with(|c: char| c.is_ascii_digit())
    };
    let may_be_one = match text.chars().next()? {
        '.' => text.match_indices('_').all(is_between_digits),
        first => matches!(first, '+' | '-' | '0'..='9'),
    };
    let digits = may_be_one.then(|| text.replace('_', ""))?;
    integer(&digits).or_else(|| fraction(&digits))
}

fn integer(text: &str) -> Option<Number> {
    let bare = unsigned(text);
    let (radix, digits) = match bare.get(..2).map(str::to_ascii_lowercase).as_deref() {
        Some("0x") => (16, &bare[2..]),
        Some("0o") => (8, &bare[2..]),
        Some("0b") => (2, &bare[2..]),
        _ if bare.starts_with('0') => (8, bare),
        _ => (10, bare),
    };
    let magnitude = u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?;
    Number::from_i128(if text.starts_with('-') { -i128::from(magnitude) } else { magnitude.into() })
}

/// A whole one, such as `1.0` or `1e3`, reaches the cluster as an integer.
fn fraction(text: &str) -> Option<Number> {
    let value = text.parse::<f64>().ok()?;
    value.to_string().parse::<i64>().ok().map(Number::from).or(Number::from_f64(value))
}

/// The text that a value becomes as a key.
pub fn key(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        // kubectl writes these with single precision.
        Value::Number(number) if number.is_f64() => number.as_f64().map(|value| (value as f32).to_string()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}
