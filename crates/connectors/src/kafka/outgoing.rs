//! From an event to the record that a sink sends, and that record as a spool holds it.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::{Buf, BufMut};
use serde::Deserialize;
use serde_json::value::RawValue;
use slatemill_crds::stream::{KafkaSink, KeyFormat, ValueFormat};
use slatemill_formats::json::Members;
use slatemill_sdk::stream::{Event, Json};

type Bytes<'a> = Cow<'a, [u8]>;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct OutgoingRecord<'a> {
    pub key: Option<Bytes<'a>>,
    /// With none it is a tombstone.
    pub value: Option<Bytes<'a>>,
    pub headers: Vec<(Bytes<'a>, Option<Bytes<'a>>)>,
    /// In milliseconds since 1970.
    pub time: i64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WithHeaders<'a> {
    #[serde(borrow)]
    value: &'a RawValue,
    #[serde(borrow)]
    headers: Option<Members<'a>>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum HeaderValue {
    Text(Option<String>),
    Bytes { base64: String },
    Several(Vec<HeaderValue>),
}

impl<'a> OutgoingRecord<'a> {
    /// An empty key is no key. The error quotes nothing of the event.
    pub fn of(event: &Event<'a>, spec: &KafkaSink) -> Result<Self, &'static str> {
        let (mut value, mut headers) = (event.value(), Vec::new());
        if spec.headers {
            let parts: WithHeaders =
                value.parse().map_err(|_| r#"under `headers`, its value must be {"value", "headers"}"#)?;
            value = Json::trusted(parts.value.get().as_bytes());
            for (name, text) in parts.headers.into_iter().flat_map(|members| members.0) {
                let parsed = serde_json::from_str(text.get()).ok();
                let added = parsed.and_then(|parsed| add_header(&name, parsed, &mut headers));
                added.ok_or(r#"a header must be a string, null, {"base64": ...}, or a list of these"#)?;
            }
        }
        let key = match (Some(event.key()).filter(|key| !key.is_empty()), spec.key_format) {
            (None, _) => None,
            (Some(key), KeyFormat::Text) => Some(key.as_bytes().into()),
            (Some(key), KeyFormat::Bytes) => {
                Some(from_base64(key).ok_or("under keyFormat: bytes, its key must be base64")?)
            }
        };
        let value = match spec.format {
            _ if value.is_null() => None,
            ValueFormat::Json => Some(value.as_bytes().into()),
            ValueFormat::Text => Some(
                value
                    .as_str()
                    .ok_or("under format: text, its value must be a string")?
                    .into_owned()
                    .into_bytes()
                    .into(),
            ),
            ValueFormat::Bytes => Some(
                value
                    .as_str()
                    .and_then(|text| from_base64(&text))
                    .ok_or("under format: bytes, its value must be a string in base64")?,
            ),
        };
        Ok(Self { key, value, headers, time: event.time() })
    }

    /// The size of its key and value.
    pub fn bytes(&self) -> usize {
        self.key.iter().chain(&self.value).map(|bytes| bytes.len()).sum()
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_i64(self.time);
        out.put_u32(self.headers.len() as u32);
        let headers = self.headers.iter().flat_map(|(name, value)| [Some(name), value.as_ref()]);
        for field in [self.key.as_ref(), self.value.as_ref()].into_iter().chain(headers) {
            out.put_u32(field.map_or(0, |bytes| bytes.len() as u32 + 1));
            out.extend_from_slice(field.map_or(&[], |bytes| bytes));
        }
    }

    /// Takes the first record of `block`, unless there is none.
    pub fn decode(block: &mut &'a [u8]) -> Option<Self> {
        let (time, count) = (block.try_get_i64().ok()?, block.try_get_u32().ok()?);
        let mut field = || match block.try_get_u32().ok()?.checked_sub(1) {
            Some(length) => block.split_off(..length as usize).map(|bytes| Some(Cow::Borrowed(bytes))),
            None => Some(None),
        };
        let (key, value) = (field()?, field()?);
        let headers = (0..count).map(|_| Some((field()??, field()?))).collect::<Option<_>>()?;
        Some(Self { key, value, headers, time })
    }
}

fn add_header(name: &str, value: HeaderValue, headers: &mut Vec<(Bytes, Option<Bytes>)>) -> Option<()> {
    let bytes = match value {
        HeaderValue::Text(text) => text.map(|text| text.into_bytes().into()),
        HeaderValue::Bytes { base64 } => Some(from_base64(&base64)?),
        HeaderValue::Several(values) => {
            return values.into_iter().try_for_each(|value| add_header(name, value, headers));
        }
    };
    headers.push((name.as_bytes().to_vec().into(), bytes));
    Some(())
}

fn from_base64(text: &str) -> Option<Bytes<'static>> {
    BASE64_STANDARD.decode(text).ok().map(Cow::Owned)
}
