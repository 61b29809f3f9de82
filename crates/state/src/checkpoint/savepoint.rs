//! Checkpoints that have a name, and are kept until that is dropped.

use slatemill_store::{Location, Result, Stores};

use super::folder::Marker;

const SAVEPOINTS: &str = "savepoints";

/// It is stored as an empty object, `savepoints/<name>@<marker>`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Savepoint {
    pub name: String,
    pub marker: Marker,
}

impl Savepoint {
    /// Those under a `state.path`, of whichever incarnation.
    pub async fn list(stores: &Stores, path: &Location) -> Result<Vec<Self>> {
        let parse = |name: &str| {
            let (name, marker) = name.split_once('@')?;
            Some(Self { name: name.into(), marker: Marker::parse(marker)? })
        };
        Ok(stores
            .list(&path.join(SAVEPOINTS)?)
            .await?
            .iter()
            .filter_map(|object| parse(object.location.name()))
            .collect())
    }

    pub fn location(&self, path: &Location) -> Result<Location> {
        path.join(SAVEPOINTS)?.join(&format!("{}@{}", self.name, self.marker.name()))
    }
}
