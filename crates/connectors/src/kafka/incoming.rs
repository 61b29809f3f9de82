//! From a record that a source has fetched to its line.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use slatemill_crds::stream::{KeyFormat, SourceFormat};

use super::avro::AvroSchema;
use crate::record::encode_record;
use crate::{RecordValue, push_string};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Clone, Copy, Debug, Default)]
pub struct RecordFormat {
    pub value: SourceFormat,
    pub key: KeyFormat,
    pub has_headers: bool,
    /// Whether the source looks for a key or a time in each value, which a tombstone lacks.
    pub reads_fields: bool,
}

#[derive(Default)]
pub struct IncomingRecord<'a> {
    pub time: Option<i64>,
    pub key: &'a [u8],
    pub value: Option<&'a [u8]>,
    pub headers: Vec<(&'a str, Option<&'a [u8]>)>,
    pub has_unreadable_header: bool,
    /// The one that its value names, if that is Avro.
    pub schema: Option<&'a AvroSchema>,
}

impl IncomingRecord<'_> {
    /// Appends its line. `made` is room for a value that is not the record's own bytes.
    pub fn encode(&self, format: RecordFormat, made: &mut Vec<u8>, out: &mut Vec<u8>) {
        made.clear();
        let (wrapped, base64);
        let mut value = self.value.map_or(RecordValue::Null, |bytes| self.decode(bytes, format.value, made));
        if self.has_unreadable_header {
            value = RecordValue::NotText(value.bytes());
        }
        let json = match value {
            _ if !format.has_headers => None,
            RecordValue::Json(json) => {
                Some(json).filter(|json| serde_json::from_slice::<IgnoredAny>(json).is_ok())
            }
            RecordValue::Null => (!format.reads_fields).then_some(value.bytes()),
            RecordValue::NotText(_) | RecordValue::NotAvro(_) => None,
        };
        if let Some(json) = json {
            wrapped = [br#"{"value":"#, json, br#","headers":"#, self.headers().to_string().as_bytes(), b"}"]
                .concat();
            value = RecordValue::Json(&wrapped);
        }
        let key = match format.key {
            KeyFormat::Text => self.key,
            KeyFormat::Bytes => {
                base64 = BASE64_STANDARD.encode(self.key);
                base64.as_bytes()
            }
        };
        encode_record(out, self.time, key, value);
    }

    fn decode<'a>(&self, bytes: &'a [u8], format: SourceFormat, made: &'a mut Vec<u8>) -> RecordValue<'a> {
        let text = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes);
        match format {
            SourceFormat::Bytes => push_string(made, &BASE64_STANDARD.encode(bytes)),
            SourceFormat::Avro if self.schema.and_then(|schema| schema.write_json(bytes, made)).is_some() => {
            }
            SourceFormat::Avro => {
                *made = BASE64_STANDARD.encode(bytes).into();
                return RecordValue::NotAvro(made);
            }
            _ if !format.is_text() => return RecordValue::Json(text),
            _ => match str::from_utf8(text) {
                Ok(text) => push_string(made, text),
                Err(_) => return RecordValue::NotText(text),
            },
        }
        RecordValue::Json(made)
    }

    /// In the form that a sink takes.
    fn headers(&self) -> Value {
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for (name, bytes) in &self.headers {
            let text = |bytes| {
                str::from_utf8(bytes)
                    .map_or_else(|_| json!({"base64": BASE64_STANDARD.encode(bytes)}), Value::from)
            };
            by_name.entry(*name).or_default().push(bytes.map_or(Value::Null, text));
        }
        let one_or_all = |mut all: Vec<Value>| if all.len() == 1 { all.remove(0) } else { all.into() };
        Value::Object(by_name.into_iter().map(|(name, all)| (name.into(), one_or_all(all))).collect())
    }
}
