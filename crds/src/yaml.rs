//! The only module that knows which YAML library is in use.

use serde::{Deserialize, Serialize};

/// Text that is not YAML, with the line and column.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(#[from] serde_yaml::Error);

/// Every document in `text` that is not empty, with merge keys applied.
pub fn documents(text: &str) -> Result<Vec<serde_json::Value>, Error> {
    let mut documents = Vec::new();
    for document in serde_yaml::Deserializer::from_str(text) {
        let mut value = serde_yaml::Value::deserialize(document)?;
        value.apply_merge()?;
        if !value.is_null() {
            documents
                .push(serde_json::to_value(value).map_err(<serde_yaml::Error as serde::de::Error>::custom)?);
        }
    }
    Ok(documents)
}

/// `value` as one YAML document.
pub fn to_string(value: &impl Serialize) -> Result<String, Error> {
    Ok(serde_yaml::to_string(value)?)
}
