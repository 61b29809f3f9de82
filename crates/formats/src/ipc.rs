//! Rows as bytes, in Arrow's stream format.

use arrow_array::RecordBatch;
use arrow_buffer::Buffer;
use arrow_ipc::reader::StreamDecoder;
use arrow_ipc::writer::{StreamEncoder, StreamWriter};
use arrow_schema::ArrowError;

/// Copying so much costs about what one more write does.
const SMALL_PART_BYTES: usize = 32 << 10;

/// Appends `rows`, with their schema.
pub fn encode(rows: &RecordBatch, out: &mut Vec<u8>) -> Result<(), ArrowError> {
    let mut writer = StreamWriter::try_new(out, rows.schema_ref())?;
    writer.write(rows)?;
    writer.finish()
}

/// What [`encode`] gives, in parts that are worth a write each. The large ones are the columns' own buffers, not copies.
pub fn encode_in_parts(rows: &RecordBatch) -> Result<Vec<Buffer>, ArrowError> {
    let mut encoder = StreamEncoder::try_new(rows.schema_ref())?;
    let buffers = [encoder.encode(rows)?, encoder.finish()?].concat();
    let joined = |parts: &[Buffer]| match parts {
        [only] => only.clone(),
        _ => Vec::from_iter(parts.iter().map(Buffer::as_slice)).concat().into(),
    };
    Ok(buffers.chunk_by(|one, next| one.len().max(next.len()) < SMALL_PART_BYTES).map(joined).collect())
}

pub fn decode(bytes: &[u8]) -> Result<RecordBatch, ArrowError> {
    let rows = StreamDecoder::new().decode(&mut Buffer::from_slice_ref(bytes))?;
    rows.ok_or_else(|| ArrowError::IpcError("it holds no rows".into()))
}

/// The memory that `rows` take. Arrow's own figure counts all of a buffer for each column that shares it.
pub fn size(rows: &RecordBatch) -> usize {
    rows.columns().iter().map(|column| column.to_data().get_slice_memory_size().unwrap_or_default()).sum()
}

/// For `#[serde(with)]`: a schema as base64.
pub(crate) mod schema {
    use arrow_array::RecordBatch;
    use arrow_schema::SchemaRef;
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

    use crate::ipc::{decode, encode};

    pub fn serialize<S: Serializer>(schema: &Option<SchemaRef>, serializer: S) -> Result<S::Ok, S::Error> {
        let mut bytes = Vec::new();
        let encoded = schema.clone().map(|schema| encode(&RecordBatch::new_empty(schema), &mut bytes));
        encoded
            .transpose()
            .map_err(ser::Error::custom)?
            .map(|()| BASE64_STANDARD.encode(bytes))
            .serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<SchemaRef>, D::Error> {
        let Some(text) = Option::<String>::deserialize(deserializer)? else { return Ok(None) };
        let bytes = BASE64_STANDARD.decode(text).map_err(de::Error::custom)?;
        Ok(Some(decode(&bytes).map_err(de::Error::custom)?.schema()))
    }
}
