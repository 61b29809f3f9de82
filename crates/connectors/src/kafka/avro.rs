//! Avro values, in a schema registry's framing, as JSON.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::Write;

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::{NamesRef, ResolvedSchema};
use apache_avro::types::Value;
use apache_avro::{BigDecimal, Schema};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

use crate::push_string;

/// A value is this byte, the id of its schema, and the datum.
const MAGIC: u8 = 0;

/// A writer's schema, after those that it refers to.
pub struct AvroSchema(Vec<Schema>);

impl AvroSchema {
    pub fn parse(text: &str, references: &[String]) -> Result<Self, apache_avro::Error> {
        let (own, mut all) = Schema::parse_str_with_list(text, references)?;
        all.push(own);
        ResolvedSchema::new_with_schemata(all.iter().collect())?;
        Ok(Self(all))
    }

    /// The id of a value's schema, and its datum.
    pub fn unframe(value: &[u8]) -> Option<(i32, &[u8])> {
        let (id, datum) = value.strip_prefix(&[MAGIC])?.split_first_chunk()?;
        Some((i32::from_be_bytes(*id), datum)).filter(|(id, _)| *id >= 0)
    }

    /// Gives nothing if the value does not fit the schema, or JSON.
    pub fn write_json(&self, value: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let ((_, mut datum), own) = (Self::unframe(value)?, self.0.last()?);
        let resolved = ResolvedSchema::new_with_schemata(self.0.iter().collect()).ok()?;
        let names = &resolved.get_names().clone();
        let reader = GenericDatumReader::builder(own).resolved_writer_schemata(resolved).build().ok()?;
        let value = reader.read_value(&mut datum).ok().filter(|_| datum.is_empty())?;
        JsonWriter { names, out }.write(&value, own)
    }
}

struct JsonWriter<'a> {
    names: &'a NamesRef<'a>,
    out: &'a mut Vec<u8>,
}

impl<'a> JsonWriter<'a> {
    /// The schema is followed too, since only that has a decimal's scale.
    fn write(&mut self, value: &Value, schema: &'a Schema) -> Option<()> {
        let instant = |count: i64, nanos: i128| Timestamp::from_nanosecond(i128::from(count) * nanos).ok();
        let civil = |count, nanos| instant(count, nanos).map(|time| Offset::UTC.to_datetime(time));
        match (value, schema) {
            (_, Schema::Ref { name }) => {
                let named = self.names.get(name).or_else(|| {
                    self.names.iter().find(|(own, _)| own.name() == name.name()).map(|found| found.1)
                });
                self.write(value, named?)
            }
            (Value::Union(index, value), Schema::Union(union)) => {
                self.write(value, union.variants().get(*index as usize)?)
            }
            (Value::Record(members), Schema::Record(record)) => {
                let members = members.iter().zip(&record.fields);
                self.join("{}", members.map(|((name, value), field)| (Some(name), value, &field.schema)))
            }
            (Value::Map(members), Schema::Map(map)) => {
                let members = BTreeMap::from_iter(members).into_iter();
                self.join("{}", members.map(|(name, value)| (Some(name), value, &*map.types)))
            }
            (Value::Array(items), Schema::Array(array)) => {
                self.join("[]", items.iter().map(|item| (None, item, &*array.items)))
            }
            (Value::Decimal(digits), Schema::Decimal(decimal)) => {
                self.plain(BigDecimal::new(digits.clone().into(), decimal.scale as i64).to_plain_string())
            }
            (Value::BigDecimal(number), _) => self.plain(number),
            (Value::Null, _) => self.plain("null"),
            (Value::Boolean(value), _) => self.plain(value),
            (Value::Int(number), _) => self.plain(number),
            (Value::Long(number), _) => self.plain(number),
            (Value::Float(number), _) if number.is_finite() => {
                serde_json::to_writer(&mut *self.out, number).ok()
            }
            (Value::Double(number), _) if number.is_finite() => {
                serde_json::to_writer(&mut *self.out, number).ok()
            }
            (Value::String(text) | Value::Enum(_, text), _) => self.text(text),
            (Value::Bytes(bytes) | Value::Fixed(_, bytes), _) => self.text(BASE64_STANDARD.encode(bytes)),
            (Value::Uuid(uuid), _) => self.text(uuid),
            (Value::Date(days), _) => {
                self.text(civil((*days).into(), SignedDuration::from_hours(24).as_nanos())?.date())
            }
            (Value::TimeMillis(time), _) => self.text(civil((*time).into(), 1_000_000)?.time()),
            (Value::TimeMicros(time), _) => self.text(civil(*time, 1000)?.time()),
            (Value::TimestampMillis(time), _) => self.text(instant(*time, 1_000_000)?),
            (Value::TimestampMicros(time), _) => self.text(instant(*time, 1000)?),
            (Value::TimestampNanos(time), _) => self.text(instant(*time, 1)?),
            (Value::LocalTimestampMillis(time), _) => self.text(civil(*time, 1_000_000)?),
            (Value::LocalTimestampMicros(time), _) => self.text(civil(*time, 1000)?),
            (Value::LocalTimestampNanos(time), _) => self.text(civil(*time, 1)?),
            (Value::Duration(span), _) => {
                let (months, days, millis) =
                    (u32::from(span.months()), u32::from(span.days()), u32::from(span.millis()));
                self.plain(serde_json::json!({"months": months, "days": days, "millis": millis}))
            }
            _ => None,
        }
    }

    /// Writes an object's members or an array's items between two `brackets`.
    fn join<'v>(
        &mut self,
        brackets: &str,
        parts: impl Iterator<Item = (Option<&'v String>, &'v Value, &'a Schema)>,
    ) -> Option<()> {
        self.plain(&brackets[..1])?;
        for (index, (name, value, schema)) in parts.enumerate() {
            self.out.extend((index > 0).then_some(b','));
            if let Some(name) = name {
                push_string(self.out, name);
                self.out.push(b':');
            }
            self.write(value, schema)?;
        }
        self.plain(&brackets[1..])
    }

    fn plain(&mut self, json: impl Display) -> Option<()> {
        write!(self.out, "{json}").ok()
    }

    fn text(&mut self, text: impl Display) -> Option<()> {
        serde_json::to_writer(&mut *self.out, &format_args!("{text}")).ok()
    }
}
