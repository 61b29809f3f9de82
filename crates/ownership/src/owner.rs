//! Which job an owner object names.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use slatemill_crds::Job;
use slatemill_store::{Location, Stores};

/// Over twice the interval at which a live owner looks for probes.
pub(crate) const SHORTEST_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(60);
/// Time enough to notice a lost worker and to start another.
const LEASES_PER_TIMEOUT: u32 = 3;
/// The file in which a local run keeps a job's resource, beside the job's work folder.
const LOCAL_RESOURCE: &str = "job.json";

/// A job, as other jobs know it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Owner {
    pub(crate) kind: String,
    pub(crate) namespace: Option<String>,
    pub(crate) name: String,
    pub uid: String,
    /// For a local run, the job's folder under `--state`.
    pub local_folder: Option<Location>,
    /// For how long it may leave a probe unanswered.
    pub(crate) timeout_seconds: u64,
}

impl Owner {
    /// Whether it is a MapReduceJob, which owns a path only while it publishes.
    pub fn is_batch(&self) -> bool {
        self.kind == "MapReduceJob"
    }

    /// `job`, whose work folder is `work`.
    pub fn of<J: Job>(job: &J, work: &str) -> Self {
        let (metadata, work) = (job.meta(), Location::parse(work).ok());
        let timeout = job.common().lease_term() * LEASES_PER_TIMEOUT;
        Self {
            kind: J::kind(&()).into(),
            namespace: metadata.namespace.clone(),
            name: metadata.name.clone().unwrap_or_default(),
            uid: metadata.uid.clone().or(metadata.name.clone()).unwrap_or_default(),
            local_folder: work.filter(|work| work.as_path().is_some()).and_then(|work| work.parent()),
            timeout_seconds: timeout.clamp(SHORTEST_TIMEOUT, LONGEST_TIMEOUT).as_secs(),
        }
    }

    /// Whether `other` is the same job file, applied or run again. A local run is in no namespace.
    pub(crate) fn has_name_of(&self, other: &Self) -> bool {
        let is_local = self.local_folder.is_some() || other.local_folder.is_some();
        (&self.kind, &self.name) == (&other.kind, &other.name)
            && (is_local || self.namespace == other.namespace)
    }

    /// Whether it was a local run, whose folder is not here or now holds another job.
    pub(crate) async fn is_removed(&self, stores: &Stores) -> bool {
        let Some(Ok(file)) = self.local_folder.as_ref().map(|folder| folder.join(LOCAL_RESOURCE)) else {
            return false;
        };
        match stores.get_version(&file).await {
            Ok(Some((_, json))) => serde_json::from_slice::<serde_json::Value>(&json)
                .is_ok_and(|resource| resource["metadata"]["uid"] != *self.uid),
            Ok(None) => true,
            Err(_) => false,
        }
    }

    /// Its kind and name, such as `StreamJob team/visits`.
    pub fn title(&self) -> String {
        let namespace = self.namespace.as_ref().filter(|_| self.local_folder.is_none());
        format!("{} {}{}", self.kind, namespace.map_or(String::new(), |name| format!("{name}/")), self.name)
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.local_folder.as_ref().and_then(Location::as_path) {
            Some(folder) => write!(f, "{} (the local run in {})", self.title(), folder.display()),
            None => write!(f, "{} (UID {})", self.title(), self.uid),
        }
    }
}
