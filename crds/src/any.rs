//! A job whose kind is known only at run time.

use std::fmt;

use kube::core::ObjectMeta;
use kube::{Resource, ResourceExt};
use serde::{Deserialize, Serialize, Serializer};

use crate::{CommonSpec, CommonStatus, Job, MapReduceJob, StreamJob};

/// A job of either kind. It reads and writes as the resource itself, and displays as its kind and name.
#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "kind")]
pub enum AnyJob {
    /// A `MapReduceJob`.
    #[serde(rename = "MapReduceJob")]
    Batch(Box<MapReduceJob>),
    /// A `StreamJob`.
    #[serde(rename = "StreamJob")]
    Stream(Box<StreamJob>),
}

macro_rules! either {
    ($any:expr, $job:ident => $body:expr) => {
        match $any {
            AnyJob::Batch($job) => $body,
            AnyJob::Stream($job) => $body,
        }
    };
}

impl AnyJob {
    /// `MapReduceJob` or `StreamJob`.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Batch(_) => "MapReduceJob",
            Self::Stream(_) => "StreamJob",
        }
    }

    /// Its name, or else its `generateName`.
    pub fn name(&self) -> String {
        either!(self, job => job.name_any())
    }

    /// Its metadata.
    pub fn meta(&self) -> &ObjectMeta {
        either!(self, job => job.meta())
    }

    /// Its metadata, to edit.
    pub fn meta_mut(&mut self) -> &mut ObjectMeta {
        either!(self, job => job.meta_mut())
    }

    /// The fields of the spec that both kinds have.
    pub fn common(&self) -> &CommonSpec {
        either!(self, job => job.common())
    }

    /// The fields of the spec that both kinds have, to edit.
    pub fn common_mut(&mut self) -> &mut CommonSpec {
        either!(self, job => job.common_mut())
    }

    /// The fields of the status that both kinds have, once one has been written.
    pub fn common_status(&self) -> Option<&CommonStatus> {
        either!(self, job => job.status().map(AsRef::as_ref))
    }
}

impl From<MapReduceJob> for AnyJob {
    fn from(job: MapReduceJob) -> Self {
        Self::Batch(Box::new(job))
    }
}

impl From<StreamJob> for AnyJob {
    fn from(job: StreamJob) -> Self {
        Self::Stream(Box::new(job))
    }
}

// A resource writes its own `kind`, which a derived tag would repeat.
impl Serialize for AnyJob {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        either!(self, job => job.serialize(serializer))
    }
}

impl fmt::Display for AnyJob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind(), self.name())
    }
}
