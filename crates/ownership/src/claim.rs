//! Holding a path, and letting it go.

use std::time::Duration;

use slatemill_store::{Location, Object, Stores};

use crate::{Error, OwnerRecord, OwnerState, Result};

/// How often an active owner looks for probes. Each look is a billed read, even in an idle job.
const POLL: Duration = Duration::from_secs(4);

/// One generation of a path's ownership.
#[derive(Clone)]
pub struct Claim {
    pub(crate) stores: Stores,
    pub(crate) path: Location,
    pub(crate) job_uid: String,
    pub(crate) attempt: u64,
    pub(crate) generation: u64,
}

impl Claim {
    /// Succeeds if the generation is still this one. Whoever takes over later sees all that was written before the call.
    pub async fn check(&self) -> Result {
        self.read().await.map(drop)
    }

    /// Answers other jobs' probes until the claim ends, and says why it did. It must run while the owner is active.
    pub async fn answer_probes(&self) -> Error {
        let answer = async || {
            if self.read().await?.is_probed() {
                self.update(|record| record.answers = record.probes).await?;
            }
            Ok(())
        };
        loop {
            tokio::time::sleep(POLL).await;
            match answer().await {
                Ok(()) => {}
                Err(Error::Store(error)) => tracing::warn!(%error, "cannot look at the owner object"),
                Err(ended) => return ended,
            }
        }
    }

    /// Keeps the path for a job that will have no worker to answer probes.
    pub async fn stop(&self) -> Result {
        self.update(|record| record.state = OwnerState::Stopped).await
    }

    /// Gives the path up. The owner object stays, and with it the generation.
    pub async fn release(&self) -> Result {
        self.update(|record| record.state = OwnerState::Released).await
    }

    /// Gives the path up, and leaves nothing in it. A claim that has ended is no error.
    pub async fn remove(&self) -> Result {
        // A probe that comes in between makes another version.
        loop {
            match self.read_version().await {
                Err(Error::Owned(_) | Error::Ended) => return Ok(()),
                found => self.stores.delete_version(&found?.0).await?,
            }
        }
    }

    async fn update(&self, change: impl Fn(&mut OwnerRecord)) -> Result {
        loop {
            let (version, found) = self.read_version().await?;
            let mut next = found.clone();
            change(&mut next);
            if next == found || next.write(&self.stores, &self.path, Some(&version)).await? {
                return Ok(());
            }
        }
    }

    async fn read(&self) -> Result<OwnerRecord> {
        self.own(OwnerRecord::read(&self.stores, &self.path).await?.ok_or(Error::Ended)?)
    }

    async fn read_version(&self) -> Result<(Object, OwnerRecord)> {
        let found = OwnerRecord::read_version(&self.stores, &self.path).await?;
        let (version, record) = found.ok_or(Error::Ended)?;
        Ok((version, self.own(record)?))
    }

    fn own(&self, found: OwnerRecord) -> Result<OwnerRecord> {
        if found.owner.uid != self.job_uid {
            return Err(Error::Owned(found.owner.into()));
        }
        let is_current = (found.generation, found.attempt) == (self.generation, self.attempt);
        if is_current { Ok(found) } else { Err(Error::Ended) }
    }
}
