//! What the two kinds of job have in common, for code that serves both.

use std::fmt::Debug;
use std::time::Duration;

use k8s_openapi::NamespaceResourceScope;
use kube::{CustomResourceExt, Resource};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{CommonSpec, CommonStatus, Function, Problem, STATUS_VERSION};

/// On a cluster, the least time between writes of any job's status, sustained.
pub const LEAST_STATUS_PACE: Duration = Duration::from_millis(200);
/// In a local run: a digest of the code that a job takes from this machine, rather than from its `files`.
pub const LOCAL_CODE_ANNOTATION: &str = "slatemill.dev/local-code";
/// Under `run --sample`: how many records of each input a job reads.
pub const SAMPLE_ANNOTATION: &str = "slatemill.dev/sample";
/// The UID of the failed job that a batch job takes the place of. What that one kept is now this one's, to use and to delete.
pub const MENDS_ANNOTATION: &str = "slatemill.dev/mends";
/// On a failed batch job: what it has kept outlasts its deletion, for the job that mends it.
pub const HAND_OVER_ANNOTATION: &str = "slatemill.dev/hand-over";
/// How many bytes a second a job's `files` may add to etcd, which keeps every revision for five to ten minutes.
const FILE_BYTES_PER_SECOND: f64 = 131_072.0;

/// A `MapReduceJob` or a `StreamJob`.
pub trait Job:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + CustomResourceExt
    + Clone
    + Debug
    + Serialize
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
    /// The kind's whole status.
    type Status: AsRef<CommonStatus> + Clone + Debug + PartialEq + Serialize + Send + Sync;

    /// The fields that both kinds have.
    fn common(&self) -> &CommonSpec;

    /// The fields that both kinds have, to edit.
    fn common_mut(&mut self) -> &mut CommonSpec;

    /// The status, once one has been written.
    fn status(&self) -> Option<&Self::Status>;

    /// Replaces the status.
    fn set_status(&mut self, status: Option<Self::Status>);

    /// The workers that are to be the last to go, when there are too many.
    fn busy_workers(_status: &Self::Status) -> Vec<&str> {
        Vec::new()
    }

    /// Every function, with the path of its field, such as `spec.map`.
    fn functions(&self) -> Vec<(String, &Function)>;

    /// Faults particular to the kind that the schema and its CEL rules cannot express.
    fn own_problems(&self) -> Vec<Problem>;

    /// Every fault that the API server lets through.
    fn problems(&self) -> Vec<Problem> {
        let mut problems = self.common().problems();
        problems.extend(self.functions().iter().flat_map(|(field, function)| function.problems(field)));
        problems.extend(self.own_problems());
        problems
    }

    /// On a cluster, the time between writes of this job's status. Each stores the whole object again, with `files`
    /// and the copy of them that `kubectl apply` keeps in an annotation. So large ones slow the writes, though never
    /// so much that workers, who wait for them, could lose their leases.
    fn status_pace(&self) -> Duration {
        let annotations = self.meta().annotations.iter().flatten();
        let bytes: usize = self.common().files.iter().chain(annotations).map(|(_, text)| text.len()).sum();
        let pace = Duration::from_secs_f64(bytes as f64 / FILE_BYTES_PER_SECOND);
        pace.min(self.common().lease_term() / 4).max(LEAST_STATUS_PACE)
    }

    /// The job, unless a newer release wrote its status: writing that back would lose what this one cannot read.
    fn readable(self) -> Result<Self, String> {
        match self.status().map(|status| status.as_ref().format_version) {
            Some(version) if version > STATUS_VERSION => Err(format!(
                "its status has format {version}, and this release reads up to {STATUS_VERSION}; upgrade"
            )),
            _ => Ok(self),
        }
    }
}
