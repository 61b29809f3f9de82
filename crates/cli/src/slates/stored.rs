//! Slates from a checkpoint, with no job running.

use std::path::Path;

use kube::ResourceExt;
use slatemill_crds::StreamJob;
use slatemill_store::{Durability, Location, Stores};
use slatemill_stream::Snapshot;

use crate::error::Error;
use crate::run::state::{self, ROOT_ANNOTATION};
use crate::run::{kinds, locate};

pub async fn open(folder: &str) -> Result<Snapshot, Error> {
    let mut place = locate(folder)?;
    if let Some(job) = place.as_path().map(local_stream).transpose()?.flatten() {
        let root = job.annotations().get(ROOT_ANNOTATION).map(String::as_str).unwrap_or_default();
        place =
            kinds::state_of(&job, &Location::parse(root).map_err(Error::failed)?).map_err(Error::Usage)?;
    }
    let stores = Stores::new(tokio::runtime::Handle::current(), Durability::Unsynced);
    Snapshot::newest(&stores, &place).await.map_err(Error::failed)
}

/// The stream that was run from `folder`, which is a job's state folder or the one above it.
fn local_stream(folder: &Path) -> Result<Option<StreamJob>, Error> {
    let inner =
        folder.read_dir().map_err(|error| Error::Usage(format!("--state: {}: {error}", folder.display())))?;
    let folders =
        inner.flatten().map(|entry| entry.path()).chain([folder.into()]).filter(|path| path.is_dir());
    let mut jobs = folders
        .filter_map(|path| state::read::<StreamJob>(&path).transpose())
        .collect::<Result<Vec<_>, _>>()?;
    if jobs.len() > 1 {
        let names: Vec<_> = jobs.iter().map(ResourceExt::name_any).collect();
        return Err(Error::Usage(format!(
            "--state: add the job's folder to {}: {}",
            folder.display(),
            names.join(" or ")
        )));
    }
    Ok(jobs.pop())
}
