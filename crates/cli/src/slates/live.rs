//! Slates from a running job's workers, through a port-forward: the caller's own RBAC guards them.

use axum::http::StatusCode;
use kube::ResourceExt;
use percent_encoding::{NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use slatemill_coordinator::JOB_UID_LABEL;
use slatemill_crds::StreamJob;
use slatemill_crds::stream::Http;

use super::Visit;
use crate::cluster::{Cluster, Tunnel};
use crate::error::Error;

const PAGE_SLATES: usize = 1000;

pub struct Live {
    tunnel: Tunnel,
    token: Option<String>,
}

#[derive(Deserialize)]
pub struct Page {
    pub slates: Vec<Entry>,
    next: Option<String>,
}

#[derive(Deserialize)]
pub struct Entry {
    pub key: String,
    pub value: Box<RawValue>,
}

impl Page {
    pub fn path(step: &str, prefix: &str, limit: usize) -> String {
        format!("/v1/slates/{}?limit={limit}&prefix={}", escaped(step), escaped(prefix))
    }

    /// Reads a worker's answer to a request for [`path`](Self::path).
    pub fn read(status: StatusCode, body: &[u8]) -> Result<Self, Error> {
        if !status.is_success() {
            return Err(refusal(status, body));
        }
        serde_json::from_slice(body).map_err(Error::failed)
    }
}

impl Live {
    /// `None` if no worker answers: there is none, or it is starting or stopping.
    pub async fn connect(cluster: &Cluster, job: &StreamJob) -> Result<Option<Self>, Error> {
        let pods =
            cluster.running_pods(&format!("{JOB_UID_LABEL}={}", job.uid().unwrap_or_default())).await?;
        let leases = || job.status.iter().flat_map(|status| &status.leases);
        let Some(pod) = pods.iter().find(|pod| leases().any(|lease| lease.holder == pod.name_any())) else {
            return Ok(None);
        };
        let mut tunnel = cluster.tunnel(&pod.name_any(), Http::PORT).await?;
        if tunnel.get("/healthz", None).await.is_err() {
            return Ok(None);
        }
        let token = match &job.spec.http.read_token_secret {
            Some(secret) => cluster.secret(secret).await?.remove("token"),
            None => None,
        };
        Ok(Some(Self { tunnel, token }))
    }

    pub async fn get(&mut self, step: &str, key: &str) -> Result<Vec<u8>, Error> {
        let path = format!("/v1/slates/{}/{}", escaped(step), escaped(key));
        match self.tunnel.get(&path, self.token.as_deref()).await? {
            (StatusCode::OK, slate) => Ok(slate.trim_ascii_end().into()),
            // The worker's words tell a missing slate from a missing step.
            (status, body) => Err(refusal(status, &body)),
        }
    }

    pub(super) async fn for_each(
        &mut self,
        step: &str,
        prefix: &str,
        mut visit: impl Visit,
    ) -> Result<(), Error> {
        let first = Page::path(step, prefix, PAGE_SLATES);
        let mut path = first.clone();
        loop {
            let Page { slates, next } = self.page(&path).await?;
            for slate in slates {
                if visit(&slate.key, slate.value.get().as_bytes())?.is_break() {
                    return Ok(());
                }
            }
            let Some(next) = next else { return Ok(()) };
            path = format!("{first}&after={}", escaped(&next));
        }
    }

    async fn page(&mut self, path: &str) -> Result<Page, Error> {
        let (status, body) = self.tunnel.get(path, self.token.as_deref()).await?;
        Page::read(status, &body)
    }
}

fn escaped(text: &str) -> PercentEncode<'_> {
    utf8_percent_encode(text, NON_ALPHANUMERIC)
}

fn refusal(status: StatusCode, body: &[u8]) -> Error {
    let answer: Value = serde_json::from_slice(body).unwrap_or_default();
    answer["error"]
        .as_str()
        .map_or_else(|| Error::Failed(format!("the worker answered {status}")), Error::failed)
}
