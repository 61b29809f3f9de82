//! All the checkpoints that are kept under a `state.path`.

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use slatemill_store::{Location, Result, Stores, if_found};

use super::folder::{Marker, StateFolder};
use super::manifest::Manifest;
use super::savepoint::Savepoint;

const READS_AT_ONCE: usize = 16;

pub struct KeptCheckpoint {
    pub folder: StateFolder,
    pub manifest: Manifest,
    /// The names that it has.
    pub savepoints: Vec<String>,
}

/// Oldest first.
pub struct Catalog(pub Vec<KeptCheckpoint>);

impl Catalog {
    pub async fn load(stores: &Stores, path: &Location) -> Result<Self> {
        let (mut markers, savepoints) =
            tokio::try_join!(Marker::list(stores, path), Savepoint::list(stores, path))?;
        markers.sort_unstable();
        let loads = Vec::from_iter(markers.into_iter().map(|marker| {
            let own = savepoints.iter().filter(|savepoint| savepoint.marker == marker);
            let savepoints = own.map(|savepoint| savepoint.name.clone()).collect();
            async move {
                let folder = StateFolder::new(path, &marker.uid)?;
                // A running job may have just retired it.
                let manifest = if_found(Manifest::load(stores, &folder, marker.id).await)?;
                Result::<_>::Ok(manifest.map(|manifest| KeptCheckpoint { folder, manifest, savepoints }))
            }
        }));
        let loaded: Vec<_> = stream::iter(loads).buffered(READS_AT_ONCE).try_collect().await?;
        Ok(Self(loaded.into_iter().flatten().collect()))
    }

    /// The checkpoint with this number or name, or the last from before this time. The error says what there is.
    pub fn find(&self, wanted: &str) -> Result<&KeptCheckpoint, String> {
        let (number, time) = (wanted.parse::<u64>().ok(), wanted.parse::<Timestamp>().ok());
        let found = self.0.iter().rfind(|KeptCheckpoint { manifest, savepoints, .. }| {
            Some(manifest.id.number) == number
                || time.is_some_and(|time| manifest.clock.wall <= time.as_millisecond())
                || savepoints.iter().any(|name| name == wanted)
        });
        found.ok_or_else(|| {
            let numbers = self.0.iter().map(|kept| kept.manifest.id.number.to_string());
            let known = Vec::from_iter(
                self.0.iter().flat_map(|kept| kept.savepoints.clone()).chain(numbers).take(40),
            );
            let what = if time.is_some() { "is from before" } else { "is called" };
            format!("no checkpoint that is kept {what} {wanted}; there are [{}]", known.join(", "))
        })
    }
}
