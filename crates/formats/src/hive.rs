//! Folders that stand for a column's value, as in `day=2026-01-05/`.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

/// What a file system allows in a name.
pub const LONGEST_FOLDER: usize = 255;
const NULL: &str = "__HIVE_DEFAULT_PARTITION__";
/// What DuckDB has written for null.
const OTHER_NULL: &str = "NULL";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// The folder for a value. It is one folder whatever the value holds.
pub fn partition_folder(column: &str, value: Option<&str>) -> String {
    let value = match value {
        None => NULL.to_owned(),
        Some(text @ (NULL | OTHER_NULL)) => format!("%{:02X}{}", text.as_bytes()[0], &text[1..]),
        Some(text) => utf8_percent_encode(text, ESCAPED).to_string(),
    };
    format!("{}={value}", utf8_percent_encode(column, ESCAPED))
}

/// The columns that the folders of a file's `path` give. Of two with one name, the inner counts.
pub fn partition_columns(path: &str) -> Vec<(String, Option<String>)> {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let mut columns = Vec::<(String, _)>::new();
    for (name, value) in path.rsplit('/').skip(1).filter_map(|folder| folder.split_once('=')) {
        if !name.is_empty() && columns.iter().all(|(inner, _)| *inner != decode(name)) {
            columns.insert(0, (decode(name), (![NULL, OTHER_NULL].contains(&value)).then(|| decode(value))));
        }
    }
    columns
}
