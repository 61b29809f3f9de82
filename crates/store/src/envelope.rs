//! Small JSON objects that carry their format's version and a checksum.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use xxhash_rust::xxh3::xxh3_64;

use crate::{Error, ErrorKind, Location, Result};

#[derive(Deserialize)]
struct Envelope<'a> {
    /// Of `content` as it is written.
    checksum: String,
    #[serde(borrow)]
    content: &'a RawValue,
}

/// All that a later format has to keep, so that this build can refuse it by name.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct VersionOnly {
    format_version: u32,
}

/// The bytes of the object at `location`, in the format `version`.
pub fn encode(location: &Location, version: u32, content: &impl Serialize) -> Result<Vec<u8>> {
    // A plan may be hundreds of MiB, so the content is written in its place, and only then summed.
    let mut json = format!(r#"{{"formatVersion":{version},"content":"#).into_bytes();
    let start = json.len();
    serde_json::to_writer(&mut json, content).map_err(|error| ErrorKind::Invalid.at(location, error))?;
    json.extend(format!(r#","checksum":"{}"}}"#, checksum(&json[start..])).bytes());
    Ok(json)
}

/// Reads the object at `location`. A format above `newest` is `Invalid`, and bytes that have changed are `Damaged`.
pub fn decode<T: DeserializeOwned>(location: &Location, newest: u32, json: &[u8]) -> Result<T> {
    let (format_version, damaged) = (version(location, json)?, |error| damaged(location, error));
    if format_version > newest {
        let cause =
            format!("it has format {format_version}, and this build reads up to {newest}; upgrade Slatemill");
        return Err(ErrorKind::Invalid.at(location, cause));
    }
    let Envelope { checksum: written, content } = serde_json::from_slice(json).map_err(damaged)?;
    if written != checksum(content.get().as_bytes()) {
        return Err(ErrorKind::Damaged.at(location, "it is damaged: its checksum does not match"));
    }
    serde_json::from_str(content.get()).map_err(damaged)
}

/// The format that the object at `location` is in.
pub fn version(location: &Location, json: &[u8]) -> Result<u32> {
    let found: VersionOnly = serde_json::from_slice(json).map_err(|error| damaged(location, error))?;
    Ok(found.format_version)
}

fn damaged(location: &Location, error: serde_json::Error) -> Error {
    ErrorKind::Damaged.at(location, format!("it is damaged: {error}"))
}

fn checksum(content: &[u8]) -> String {
    format!("{:016x}", xxh3_64(content))
}
