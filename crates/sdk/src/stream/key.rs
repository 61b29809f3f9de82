//! A slate's key as the first field of a `key<TAB>JSON` line.

use std::borrow::Cow;

/// Appends `key` as it is or, if it holds a tab or a line end or starts with `"`, as a JSON string.
pub fn write_key(key: &str, line: &mut Vec<u8>) {
    if needs_quotes(key) {
        // Writing a string to memory cannot fail.
        let _ = serde_json::to_writer(line, key);
    } else {
        line.extend_from_slice(key.as_bytes());
    }
}

fn needs_quotes(key: &str) -> bool {
    key.starts_with('"') || key.bytes().any(|byte| matches!(byte, b'\t' | b'\n' | b'\r'))
}

/// The key that [`write_key`] wrote as `field`. What it cannot have written, such as a batch job's `"word"`, stays as it is.
pub fn read_key(field: &str) -> Cow<'_, str> {
    let unquoted = field.starts_with('"').then(|| serde_json::from_str::<String>(field).ok()).flatten();
    unquoted.filter(|key| needs_quotes(key)).map_or(Cow::Borrowed(field), Cow::Owned)
}

#[test]
fn any_key_is_one_field_and_reads_back() {
    for (key, field) in [
        (r#"a\t "é""#, r#"a\t "é""#),
        ("", ""),
        ("a\tb", r#""a\tb""#),
        ("a\r\n", r#""a\r\n""#),
        (r#""a""#, r#""\"a\"""#),
    ] {
        let mut line = Vec::new();
        write_key(key, &mut line);
        assert_eq!((str::from_utf8(&line).unwrap(), &*read_key(field)), (field, key));
    }
    assert_eq!(read_key("\"word\""), "\"word\"");
    assert_eq!(read_key("\"unclosed"), "\"unclosed");
}
