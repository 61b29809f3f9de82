//! Rows from JSON: lines of objects, or one array of them.

mod shape;

use std::fmt;
use std::io::BufRead;

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error as _, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use slatemill_sdk::batch::{Block, Lines};
use slatemill_sdk::stream::replace_lone_surrogates;
use slatemill_store::{Error, ErrorKind, Location};

use self::shape::Shape;
use crate::columns::{self, ColumnError};

/// Says, without quoting it, why a line is no row.
pub fn check_row(line: &[u8]) -> Result<(), String> {
    match serde_json::from_slice::<&RawValue>(line) {
        Ok(value) if value.get().starts_with('{') => Ok(()),
        Ok(_) => Err("it is JSON, but not an object".into()),
        Err(error) if error.is_eof() => {
            Err("its JSON ends too soon; each row must be whole on one line".into())
        }
        Err(error) => Err(format!("it is not JSON, from its byte {}", error.column())),
    }
}

/// The columns that [`to_rows`] would give, for a fraction of its work.
pub fn columns_of(lines: &[u8]) -> Result<SchemaRef, ColumnError> {
    survey(replace_lone_surrogates(lines, &mut Vec::new()), &Schema::empty()).map(|(found, _)| found)
}

/// The types in which to read the lines, and how many rows they hold.
fn survey(lines: &[u8], declared: &Schema) -> Result<(SchemaRef, usize), ColumnError> {
    let (mut shape, mut rows) = (Shape::default(), 0);
    for line in Lines::new(lines).filter(|line| !line.trim_ascii().is_empty()) {
        let mut parser = serde_json::Deserializer::from_slice(line);
        if line.trim_ascii_start()[0] != b'{'
            || shape.deserialize(&mut parser).and_then(|()| parser.end()).is_err()
        {
            let cause =
                check_row(line).err().unwrap_or("it is nested too deep, or has a number out of range".into());
            return Err(ColumnError(format!(
                "a line must be a row, as a JSON object, but {cause}; in Python, give a dict and not a key and a value"
            )));
        }
        rows += 1;
    }
    // Read as text, a declared value keeps all its digits, and is parsed as strictly as in CSV.
    let field = |(name, shape): &(String, Shape)| match declared.field_with_name(name) {
        Ok(field) => Ok(Field::new(name, as_text(field.data_type()), true)),
        Err(_) => Ok::<_, ColumnError>(Field::new(name, shape.data_type(name)?, true)),
    };
    Ok((Schema::new(shape.members.iter().map(field).collect::<Result<Vec<_>, _>>()?).into(), rows))
}

/// Lines of objects as columns. Those that are `declared` have that type, and the others one that fits every value here.
pub fn to_rows(lines: &[u8], declared: &Schema) -> Result<RecordBatch, ColumnError> {
    let mut copy = Vec::new();
    let lines = replace_lone_surrogates(lines, &mut copy);
    let (found, rows) = survey(lines, declared)?;
    let read = match found.fields().is_empty() {
        true => RecordBatch::try_new_with_options(
            found.clone(),
            Vec::new(),
            &RecordBatchOptions::new().with_row_count(Some(rows)),
        )?,
        false => {
            let builder = arrow_json::ReaderBuilder::new(found.clone()).with_coerce_primitive(true);
            let mut decoder = builder.with_batch_size(rows + 1).build_decoder()?;
            let decoded = decoder.decode(lines).and_then(|_| decoder.flush()).ok().flatten();
            decoded.ok_or_else(|| {
                ColumnError("a value is a list or an object where `schema` has none, or the reverse".into())
            })?
        }
    };
    columns::conform(&read, &columns::retype(&found, declared))
}

/// Any block as rows in a normalized schema. Only lines take the `declared` types.
pub fn rows_of(block: &Block<'_>, declared: &Schema) -> Result<RecordBatch, ColumnError> {
    match block {
        Block::Rows(rows) => columns::normalized(rows),
        Block::Lines(text) | Block::Json(text) => to_rows(text, declared),
    }
}

fn as_text(declared: &DataType) -> DataType {
    match declared {
        DataType::List(item) => DataType::new_list(as_text(item.data_type()), true),
        _ => DataType::Utf8,
    }
}

/// An object's members, in order and unparsed.
pub struct Members<'a>(pub Vec<(String, &'a RawValue)>);

impl<'de: 'a, 'a> Deserialize<'de> for Members<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::new()))
    }
}

impl<'de: 'a, 'a> Visitor<'de> for Members<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

/// Whether the text is one array, rather than lines. Blank lines before it are left to be read.
pub(crate) fn is_array(head: &[u8]) -> bool {
    head.trim_ascii_start().starts_with(b"[")
}

/// Gives each element of an array as one line, for as long as `take` says to go on.
pub(crate) fn for_each_element<E: From<Error>>(
    text: impl BufRead,
    file: &Location,
    take: impl FnMut(&[u8]) -> Result<bool, E>,
) -> Result<(), E> {
    let (mut parser, mut stopped) = (serde_json::Deserializer::from_reader(text), None);
    match parser.deserialize_seq(Elements(take, &mut stopped)).and_then(|()| parser.end()) {
        Ok(()) => Ok(()),
        Err(_) if let Some(outcome) = stopped => outcome,
        Err(error) if error.is_io() => Err(Error::from_io(file, error.into()).into()),
        Err(error) => {
            let cause = format!(
                "it starts as one JSON array, but is none from line {}; a row must be an object",
                error.line()
            );
            Err(ErrorKind::Invalid.at(file, cause).into())
        }
    }
}

struct Elements<'a, F, E>(F, &'a mut Option<Result<(), E>>);

impl<'de, F: FnMut(&[u8]) -> Result<bool, E>, E> Visitor<'de> for Elements<'_, F, E> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut elements: A) -> Result<(), A::Error> {
        while let Some(element) = elements.next_element::<Box<RawValue>>()? {
            // JSON allows a bare line end only between tokens.
            let taken = self.0(element.get().replace('\n', " ").as_bytes());
            if !matches!(taken, Ok(true)) {
                *self.1 = Some(taken.map(drop));
                return Err(A::Error::custom("stopped"));
            }
        }
        Ok(())
    }
}
