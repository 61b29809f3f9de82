//! A job's status in the API server.

use std::time::Duration;

use kube::api::PostParams;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use slatemill_control::{Saved, StatusStore};
use slatemill_crds::Job;

use crate::calls::{call, refusal};

const RETRY_DELAY: Duration = Duration::from_millis(500);

/// The job has been deleted, or a newer operator has taken it over.
#[derive(Debug)]
pub struct Gone;

pub struct ApiStore<J> {
    api: Api<J>,
    /// The job as the API server last gave it.
    last: J,
}

impl<J: Job> ApiStore<J> {
    pub fn new(api: Api<J>, job: J) -> Self {
        Self { api, last: job }
    }

    /// One try. `None` means that only the spec or metadata had moved, and the write is to be repeated.
    async fn try_save(&mut self, status: &Value) -> kube::Result<Option<Result<Saved<J>, Gone>>> {
        let (name, meta) = (self.last.name_any(), self.last.meta());
        let body = json!({
            "apiVersion": J::api_version(&()),
            "kind": J::kind(&()),
            "metadata": {"name": name, "uid": meta.uid, "resourceVersion": meta.resource_version},
            "status": status,
        });
        match call(self.api.replace_subresource("status", &name, &PostParams::default(), &body)).await {
            Ok(written) => {
                self.last = written;
                return Ok(Some(Ok(Saved::Stored)));
            }
            Err(error) if matches!(refusal(&error), Some(404 | 409)) => {}
            Err(error) => return Err(error),
        }
        let fresh = call(self.api.get_opt(&name)).await?.filter(|fresh| fresh.uid() == self.last.uid());
        let Some(Ok(fresh)) = fresh.map(Job::readable) else { return Ok(Some(Err(Gone))) };
        let (before, stored) = (std::mem::replace(&mut self.last, fresh), json!(self.last.status()));
        Ok(if stored == *status {
            // An earlier try got through, and its answer did not.
            Some(Ok(Saved::Stored))
        } else if stored == json!(before.status()) {
            None
        } else {
            Some(Ok(Saved::Overtaken(Box::new(self.last.clone()))))
        })
    }
}

impl<J: Job> StatusStore<J> for ApiStore<J> {
    type Error = Gone;
    const PACE: Duration = Duration::from_millis(200);

    async fn save(&mut self, status: &J::Status) -> Result<Saved<J>, Gone> {
        let status = json!(status);
        loop {
            match self.try_save(&status).await {
                Ok(Some(outcome)) => return outcome,
                Ok(None) => {}
                Err(error) => {
                    tracing::warn!(job = self.last.name_any(), %error, "cannot write status");
                    tokio::time::sleep(RETRY_DELAY).await;
                }
            }
        }
    }
}
