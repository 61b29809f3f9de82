//! Slates from a running job's workers, through a port-forward: the caller's own RBAC guards them.

use std::io;
use std::net::Ipv4Addr;

use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use reqwest::{RequestBuilder, StatusCode, Url};
use serde::Deserialize;
use serde_json::value::RawValue;
use slatemill_crds::StreamJob;
use slatemill_crds::stream::Http;
use tokio::net::TcpListener;

use crate::error::Error;

pub struct Live {
    client: reqwest::Client,
    base: Url,
    token: Option<String>,
}

#[derive(Deserialize)]
struct Page {
    slates: Vec<Entry>,
    next: Option<String>,
}

#[derive(Deserialize)]
struct Entry {
    key: String,
    value: Box<RawValue>,
}

impl Live {
    pub async fn connect(name: &str, namespace: Option<&str>) -> Result<Self, Error> {
        let client = Client::try_default().await.map_err(Error::failed)?;
        let namespace = namespace.unwrap_or(client.default_namespace()).to_owned();
        let job = Api::<StreamJob>::namespaced(client.clone(), &namespace)
            .get_opt(name)
            .await
            .map_err(Error::failed)?;
        let job = job
            .ok_or_else(|| Error::Usage(format!("there is no StreamJob {name} in namespace {namespace}")))?;

        let pods = Api::<Pod>::namespaced(client.clone(), &namespace);
        let selector = format!("{}={}", slatemill_coordinator::JOB_UID_LABEL, job.uid().unwrap_or_default());
        let running = ListParams::default().labels(&selector).fields("status.phase=Running");
        let running = pods.list_metadata(&running).await.map_err(Error::failed)?;
        let pod = running.iter().find(|pod| pod.metadata.deletion_timestamp.is_none()).ok_or_else(|| {
            Error::Failed(format!(
                "{name} has no running worker; read its checkpoint with --state s3://BUCKET/{}",
                job.state_path()
            ))
        })?;
        let token = match &job.spec.http.read_token_secret {
            Some(secret) => {
                Api::<Secret>::namespaced(client, &namespace).get(secret).await.map_err(Error::failed)?.data
            }
            None => None,
        };
        let token = token
            .and_then(|mut data| data.remove("token"))
            .map(|token| String::from_utf8_lossy(&token.0).trim().into());

        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(Error::failed)?;
        let base = format!("http://{}/v1/slates", listener.local_addr().map_err(Error::failed)?);
        let mut forwarder = pods.portforward(&pod.name_any(), &[Http::PORT]).await.map_err(Error::failed)?;
        let mut remote =
            forwarder.take_stream(Http::PORT).ok_or_else(|| Error::failed("the port was not forwarded"))?;
        // One connection is all that the client below needs, and all that the port lets through.
        tokio::spawn(async move {
            let (mut local, _) = listener.accept().await?;
            drop(listener);
            tokio::io::copy_bidirectional(&mut local, &mut remote).await.inspect(|_| forwarder.abort())
        });
        let client = reqwest::Client::builder().no_proxy().build().map_err(Error::failed)?;
        Ok(Self { client, base: base.parse().map_err(Error::failed)?, token })
    }

    pub async fn get(&self, step: &str, key: &str) -> Result<Option<Vec<u8>>, Error> {
        let response = self.request(&[step, key]).send().await.map_err(Error::failed)?;
        if response.status() == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        body(response).await.map(|slate| Some(slate.trim_ascii_end().into()))
    }

    pub async fn for_each(
        &self,
        step: &str,
        mut each: impl FnMut(&str, &[u8]) -> io::Result<()>,
    ) -> Result<(), Error> {
        let mut after = None;
        loop {
            let request =
                self.request(&[step]).query(&[("limit", Some("1000")), ("after", after.as_deref())]);
            let page = body(request.send().await.map_err(Error::failed)?).await?;
            let page: Page = serde_json::from_slice(&page).map_err(Error::failed)?;
            page.slates
                .iter()
                .try_for_each(|slate| each(&slate.key, slate.value.get().as_bytes()))
                .map_err(Error::failed)?;
            after = page.next;
            if after.is_none() {
                return Ok(());
            }
        }
    }

    fn request(&self, path: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.extend(path);
        }
        self.token.iter().fold(self.client.get(url), RequestBuilder::bearer_auth)
    }
}

async fn body(response: reqwest::Response) -> Result<Vec<u8>, Error> {
    let (status, body) = (response.status(), response.bytes().await.map_err(Error::failed)?);
    if !status.is_success() {
        return Err(Error::Failed(format!(
            "the worker answered {status}: {}",
            String::from_utf8_lossy(&body).trim()
        )));
    }
    Ok(body.into())
}
