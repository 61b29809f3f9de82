//! The names and formats of a job's intermediate objects. Each is written once, by the attempt that it names.

use serde::Serialize;
use serde::de::DeserializeOwned;
use slatemill_protocol::batch::AttemptId;
use slatemill_store::{Location, Result, Stores, record};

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

pub(crate) async fn save(stores: &Stores, location: &Location, content: &impl Serialize) -> Result<()> {
    stores.put(location, record::encode(location, FORMAT_VERSION, content)?.into()).await
}

pub(crate) async fn load<T: DeserializeOwned>(stores: &Stores, location: &Location) -> Result<T> {
    record::decode(location, FORMAT_VERSION, &stores.get(location).await?)
}
