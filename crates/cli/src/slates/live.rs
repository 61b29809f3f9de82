//! Slates from a running job's workers, through a port-forward: the caller's own RBAC guards them.

use axum::http::{Method, StatusCode};
use kube::ResourceExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use slatemill_coordinator::JOB_UID_LABEL;
use slatemill_crds::StreamJob;
use slatemill_crds::stream::Http;

use crate::cluster::{Cluster, Tunnel};
use crate::error::Error;
use crate::slate_page::{Page, SlateVisitor, escaped, refusal};
use crate::terminal::Stdout;

const PAGE_SLATES: usize = 1000;

pub struct Live {
    tunnel: Tunnel,
    token: Option<String>,
}

impl Live {
    /// `None` if no worker answers: there is none, or it is starting or stopping. `secret` has the token to show.
    pub async fn connect(
        cluster: &Cluster,
        job: &StreamJob,
        secret: Option<&str>,
    ) -> Result<Option<Self>, Error> {
        let pods =
            cluster.running_pods(&format!("{JOB_UID_LABEL}={}", job.uid().unwrap_or_default())).await?;
        let leases = || job.status.iter().flat_map(|status| &status.leases);
        let Some(pod) = pods.iter().find(|pod| leases().any(|lease| lease.holder == pod.name_any())) else {
            return Ok(None);
        };
        let mut tunnel = Tunnel::open(cluster, &pod.name_any(), Http::PORT).await?;
        if tunnel.get("/healthz", None).await.is_err() {
            return Ok(None);
        }
        let token = match secret {
            Some(secret) => cluster.secret(secret).await?.remove("token"),
            None => None,
        };
        Ok(Some(Self { tunnel, token }))
    }

    pub async fn get(&mut self, step: &str, key: &str) -> Result<Vec<u8>, Error> {
        match self.tunnel.get(&route("slates", step, key), self.token.as_deref()).await? {
            (StatusCode::OK, slate) => Ok(slate.trim_ascii_end().into()),
            // The worker's words tell a missing slate from a missing step.
            (status, body) => Err(refusal(status, &body)),
        }
    }

    /// Those of the keys that have slates, each with its JSON.
    pub async fn get_some(&mut self, step: &str, keys: &[String]) -> Result<Vec<(String, Vec<u8>)>, Error> {
        let query = Vec::from_iter(keys.iter().map(|key| format!("key={}", escaped(key)))).join("&");
        let page: Page = self.ask(Method::GET, &format!("/v1/slates/{}?{query}", escaped(step))).await?;
        Ok(page.slates.into_iter().map(|slate| (slate.key, slate.value.get().into())).collect())
    }

    pub async fn print_windows(&mut self, step: &str, key: &str, out: &mut Stdout) -> Result<(), Error> {
        #[derive(Deserialize)]
        struct Windows {
            windows: Vec<Box<RawValue>>,
        }
        let Windows { windows } = self.ask(Method::GET, &route("windows", step, key)).await?;
        windows.iter().try_for_each(|window| out.line(window.get().as_bytes()))
    }

    pub async fn print_items(&mut self, step: &str, key: &str, out: &mut Stdout) -> Result<(), Error> {
        #[derive(Deserialize)]
        struct Items {
            items: Vec<Box<RawValue>>,
            next: Option<Box<RawValue>>,
        }
        let mut after = String::new();
        loop {
            let path = format!("{}?limit={PAGE_SLATES}{after}", route("items", step, key));
            let Items { items, next } = self.ask(Method::GET, &path).await?;
            items.iter().try_for_each(|item| out.line(item.get().as_bytes()))?;
            let Some(next) = next else { return Ok(()) };
            after = format!("&after={}", escaped(next.get()));
        }
    }

    /// Gives the number of the first checkpoint that lacks the key.
    pub async fn erase(&mut self, step: &str, key: &str, purges: bool) -> Result<u64, Error> {
        #[derive(Deserialize)]
        struct Erased {
            checkpoint: u64,
        }
        let path = format!("{}?purge={purges}", route("slates", step, key));
        self.ask(Method::DELETE, &path).await.map(|Erased { checkpoint }| checkpoint)
    }

    async fn ask<T: DeserializeOwned>(&mut self, method: Method, path: &str) -> Result<T, Error> {
        match self.tunnel.send(method, path, self.token.as_deref()).await? {
            (StatusCode::OK, body) => serde_json::from_slice(&body).map_err(Error::failed),
            (status, body) => Err(refusal(status, &body)),
        }
    }

    pub(super) async fn for_each(
        &mut self,
        step: &str,
        prefix: &str,
        mut visit: impl SlateVisitor,
    ) -> Result<(), Error> {
        let first = Page::path(step, prefix, PAGE_SLATES);
        let mut path = first.clone();
        loop {
            let (status, body) = self.tunnel.get(&path, self.token.as_deref()).await?;
            let Page { slates, next } = Page::read(status, &body)?;
            for slate in slates {
                if visit(&slate.key, slate.value.get().as_bytes())?.is_break() {
                    return Ok(());
                }
            }
            let Some(next) = next else { return Ok(()) };
            path = format!("{first}&after={}", escaped(&next));
        }
    }
}

fn route(what: &str, step: &str, key: &str) -> String {
    format!("/v1/{what}/{}/{}", escaped(step), escaped(key))
}
