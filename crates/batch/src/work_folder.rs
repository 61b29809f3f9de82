//! The names and formats of a job's intermediate objects. Each is written once, by the attempt that it names.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use slatemill_protocol::batch::AttemptId;
use slatemill_store::{ErrorKind, Location, Result, Stores};

const FORMAT_VERSION: u32 = 1;

pub(crate) struct WorkFolder(pub Location);

impl WorkFolder {
    pub fn plan(&self, writer: AttemptId) -> Result<Location> {
        self.0.join(&format!("{writer}.json"))
    }

    pub fn run(&self, writer: AttemptId) -> Result<Location> {
        self.0.join(&format!("runs/{writer}"))
    }

    /// Where a plan attempt copies a stream's checkpoint to.
    pub fn checkpoint(&self, writer: AttemptId) -> Result<Location> {
        self.0.join(&format!("checkpoint/{writer}"))
    }

    /// Where attempts record their uploads, which stores cannot be trusted to list.
    pub fn uploads(&self) -> Result<Location> {
        self.0.join("uploads")
    }

    pub fn upload(&self, writer: AttemptId) -> Result<Location> {
        self.uploads()?.join(&format!("{writer}.json"))
    }

    /// The record of the upload of one of an attempt's intermediate objects.
    pub fn upload_of(&self, writer: AttemptId, object: &Location) -> Result<Location> {
        self.uploads()?.join(&format!("{writer}-{}.json", object.name()))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Versioned<T> {
    format_version: u32,
    content: T,
}

pub(crate) async fn save(stores: &Stores, location: &Location, content: &impl Serialize) -> Result<()> {
    let json = serde_json::to_vec(&Versioned { format_version: FORMAT_VERSION, content });
    stores.put(location, json.map_err(|error| ErrorKind::Invalid.at(location, error))?.into()).await
}

pub(crate) async fn load<T: DeserializeOwned>(stores: &Stores, location: &Location) -> Result<T> {
    let json = stores.get(location).await?;
    let damaged = |error| ErrorKind::Damaged.at(location, error);
    let Versioned { format_version, content } =
        serde_json::from_slice::<Versioned<&serde_json::value::RawValue>>(&json).map_err(damaged)?;
    if format_version > FORMAT_VERSION {
        let cause = format!(
            "it has format {format_version} and this worker reads {FORMAT_VERSION}; upgrade the worker"
        );
        return Err(ErrorKind::Invalid.at(location, cause));
    }
    serde_json::from_str(content.get()).map_err(damaged)
}
