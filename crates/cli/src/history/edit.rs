//! Sets fields of a stream's `state`, and waits until its checkpoints show the effect.

use std::time::Duration;

use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use slatemill_crds::{AnyJob, Job, StreamJob};
use slatemill_state::Catalog;

use crate::cluster::{Cluster, ClusterOptions, JobKind, JobName};
use crate::error::{Error, failed};
use crate::follow::{self, WaitOptions};
use crate::state_path::StatePath;

const LOOK_EVERY: Duration = Duration::from_millis(500);

pub struct StateEditor {
    cluster: Cluster,
    pub job: StreamJob,
    pub state: StatePath,
}

impl StateEditor {
    pub async fn open(flags: &ClusterOptions, name: &JobName) -> Result<Self, Error> {
        let cluster = flags.connect().await?;
        let job = cluster.find_stream(name).await?;
        Ok(Self { state: StatePath::of_job(&cluster, &job).await?, cluster, job })
    }

    /// Whether it has no worker, and will get none.
    pub fn is_at_rest(&self) -> bool {
        let is_still = |status: &slatemill_crds::stream::StreamJobStatus| {
            status.common.workers == 0 && (status.common.is_finished() || self.job.spec.common.suspend)
        };
        self.job.status.as_ref().is_some_and(is_still)
    }

    /// A value that no earlier edit has had.
    pub fn new_id() -> String {
        jiff::Timestamp::now().strftime("at-%Y%m%dT%H%M%S-%3f").to_string()
    }

    pub async fn set(&self, fields: Value) -> Result<(), Error> {
        let (name, patch) = (self.job.name_any(), Patch::Merge(json!({"spec": {"state": fields}})));
        let patched =
            self.cluster.jobs(JobKind::Stream, false).patch(&name, &PatchParams::default(), &patch).await;
        patched.map(drop).map_err(self.cluster.failure(format_args!("cannot edit {name}")))
    }

    /// Sets `fields`, and waits until `effect` finds something. An edit that the job refuses is taken back.
    pub async fn apply<T>(
        &self,
        fields: Value,
        wait: &WaitOptions,
        effect: impl Fn(&Catalog) -> Option<T>,
    ) -> Result<T, Error> {
        let name = JobName::of(&AnyJob::from(self.job.clone()));
        if self.is_at_rest() {
            return Err(failed!("{name} is suspended or complete; resume it or submit it again first"));
        }
        self.set(fields.clone()).await?;
        let waiting = async {
            loop {
                // A halt that comes after the effect is not the edit's doing.
                let job = self.cluster.find_stream(&name).await?;
                if let Some(found) = effect(&Catalog::load(&self.state.stores, &self.state.path).await?) {
                    return Ok(found);
                }
                let status = job.status().map(|status| &status.common);
                if let Some(cause) = status
                    .filter(|it| it.observed_generation >= job.metadata.generation)
                    .and_then(follow::failure)
                {
                    let (before, fields) =
                        (json!(self.job.spec.state), fields.as_object().into_iter().flatten());
                    self.set(fields.map(|(field, _)| (field.clone(), before[field].clone())).collect())
                        .await?;
                    return Err(failed!("{name}: {}", cause.message));
                }
                tokio::time::sleep(LOOK_EVERY).await;
            }
        };
        wait.start()
            .bound(waiting, format!("the edit stays in the spec of {name}, and acts once the job runs"))
            .await
    }
}
