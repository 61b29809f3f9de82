//! Calls to the coordinator, over HTTP.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use backon::{ExponentialBuilder, Retryable};
use prometheus_client::metrics::counter::Counter;
use reqwest::{Client, RequestBuilder};
use serde::Serialize;
use serde::de::DeserializeOwned;
use slatemill_protocol::{
    Launch, Link, LinkError, PROTOCOL_HEADER, PROTOCOL_VERSION, WORKER_HEADER, WorkerId,
};

/// How long a call may take until the job is known, and at most.
const FIRST_TIMEOUT: Duration = Duration::from_secs(5);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(30);
/// An operator whose node has died closes no connection. This is how soon that is noticed, well within the term that
/// the next operator gives every lease. It bounds connecting too, but unlike a connect timeout lets DNS be slow.
const DEAD_PEER: Duration = Duration::from_secs(3);
/// How long a spare connection is kept. After a call to a paused operator, the next must not take another to it.
const IDLE: Duration = Duration::from_secs(2);
/// How long a refusal must last to be believed. A token review can fail in passing, as if the token were bad.
const REFUSAL_GRACE: Duration = Duration::from_secs(3);
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(20))
    .with_max_delay(Duration::from_millis(300))
    .with_jitter()
    .without_max_times();

#[derive(Clone)]
pub(crate) struct HttpLink {
    client: Client,
    url: String,
    token_file: PathBuf,
    pub name: WorkerId,
    timeout: Duration,
    retries: Counter,
}

enum CallError {
    Transient(String),
    Permanent(String),
}

impl HttpLink {
    pub fn new(launch: &Launch, name: WorkerId, retries: Counter) -> Result<Self, LinkError> {
        // It speaks plain HTTP, and an image may have no certificates to load.
        let client = Client::builder()
            .tls_certs_only([])
            .no_proxy()
            .pool_idle_timeout(IDLE)
            .tcp_keepalive(DEAD_PEER / 3)
            .tcp_keepalive_interval(DEAD_PEER / 3)
            .tcp_keepalive_retries(2);
        #[cfg(target_os = "linux")]
        let client = client.tcp_user_timeout(DEAD_PEER);
        let client = client.build().map_err(|error| LinkError(error.to_string()))?;
        let (url, token_file) = (launch.coordinator.clone(), launch.token_file.clone());
        Ok(Self { client, url, token_file, name, timeout: FIRST_TIMEOUT, retries })
    }

    /// A paused operator's kernel keeps its connections open. So a call is given up in time to reach the next operator
    /// within a lease's `term`, though not before a long poll has had its answer.
    pub fn with_lease_term(self, term: Duration) -> Self {
        Self { timeout: (term / 2 + Duration::from_secs(1)).min(LONGEST_TIMEOUT), ..self }
    }

    /// The job that this worker belongs to.
    pub async fn job<Job: DeserializeOwned>(&self) -> Result<Job, LinkError> {
        self.call_with_retries(|| self.client.get(&self.url)).await
    }

    /// Has the operator note that the job has stored logs, so that they are deleted with it.
    pub async fn declare_logs(&self) -> Result<(), LinkError> {
        self.call_with_retries(|| self.client.put(format!("{}/logs", self.url))).await
    }

    async fn call_with_retries<Reply: DeserializeOwned>(
        &self,
        request: impl Fn() -> RequestBuilder,
    ) -> Result<Reply, LinkError> {
        let (mut warned, mut first_refusal) = (false, None);
        let reply = (|| self.send(request().timeout(self.timeout)))
            .retry(BACKOFF)
            .when(|error| {
                matches!(error, CallError::Transient(_))
                    || first_refusal.get_or_insert_with(Instant::now).elapsed() < REFUSAL_GRACE
            })
            .notify(|(CallError::Transient(cause) | CallError::Permanent(cause)), _| {
                self.retries.inc();
                if !std::mem::replace(&mut warned, true) {
                    tracing::warn!(cause, "waiting for the coordinator");
                }
            });
        reply.await.map_err(|(CallError::Transient(cause) | CallError::Permanent(cause))| LinkError(cause))
    }

    async fn send<Reply: DeserializeOwned>(&self, request: RequestBuilder) -> Result<Reply, CallError> {
        let token = std::fs::read_to_string(&self.token_file).map_err(|error| {
            CallError::Permanent(format!("cannot read {}: {error}", self.token_file.display()))
        })?;
        let transient = |error: reqwest::Error| CallError::Transient(format!("{error:?}"));
        let request = request.header(PROTOCOL_HEADER, PROTOCOL_VERSION).header(WORKER_HEADER, &self.name.0);
        let response = request.bearer_auth(token).send().await.map_err(transient)?;
        let (status, body) = (response.status(), response.bytes().await.map_err(transient)?);
        if status.is_success() {
            return serde_json::from_slice(&body)
                .map_err(|error| CallError::Permanent(format!("its reply cannot be read: {error}")));
        }
        let cause = format!("{status}: {}", String::from_utf8_lossy(&body));
        Err(if status.is_client_error() { CallError::Permanent(cause) } else { CallError::Transient(cause) })
    }
}

impl Link for HttpLink {
    async fn call<Request, Reply>(&self, request: &Request) -> Result<Reply, LinkError>
    where
        Request: Serialize + Sync,
        Reply: DeserializeOwned + Send,
    {
        self.call_with_retries(|| self.client.post(&self.url).json(request)).await
    }
}
