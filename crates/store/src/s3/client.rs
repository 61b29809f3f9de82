use std::time::Duration;

use aws_config::BehaviorVersion;
use aws_config::meta::region::RegionProviderChain;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_sdk_s3::Client;
use aws_sdk_s3::config::{Builder, Credentials, ProvideCredentials, Region, StalledStreamProtectionConfig};

use super::verdict;
use crate::{ErrorKind, Location, Result};

const DEFAULT_REGION: &str = "us-east-1";

/// An S3 endpoint and its key, in place of the standard AWS environment.
#[derive(Clone)]
pub struct Endpoint {
    /// Such as `http://127.0.0.1:9000`.
    pub url: String,
    /// The access key's id.
    pub access_key: String,
    /// The access key's secret.
    pub secret_key: String,
}

/// How to reach S3. What is left out comes from the standard AWS environment.
#[derive(Clone, Default)]
pub struct Access {
    /// The URL of a store other than AWS.
    pub url: Option<String>,
    /// The bucket's region.
    pub region: Option<String>,
    /// The credentials.
    pub keys: Option<Keys>,
}

/// S3 credentials.
#[derive(Clone)]
pub struct Keys {
    /// The access key's id.
    pub id: String,
    /// The access key's secret.
    pub secret: String,
    /// Present for temporary credentials.
    pub session_token: Option<String>,
}

impl From<Endpoint> for Access {
    fn from(Endpoint { url, access_key, secret_key }: Endpoint) -> Self {
        let keys = Keys { id: access_key, secret: secret_key, session_token: None };
        Self { url: Some(url), region: Some(DEFAULT_REGION.into()), keys: Some(keys) }
    }
}

/// Builds the client. Retries and the watch for stalls are ours, so the SDK's are off.
pub(super) async fn connect(access: &Access, at: &Location) -> Result<Client> {
    let region = access.region.clone().map(Region::new);
    let keys = access
        .keys
        .clone()
        .map(|keys| Credentials::new(keys.id, keys.secret, keys.session_token, None, "given"));
    let mut config = match (region, keys) {
        (Some(region), Some(keys)) => Builder::new()
            .behavior_version(BehaviorVersion::latest())
            .region(region)
            .credentials_provider(keys),
        (region, keys) => from_environment(region, keys, at).await?,
    };
    if let Some(url) = &access.url {
        config = config.endpoint_url(url).force_path_style(true);
    }
    let config = config
        .retry_config(RetryConfig::disabled())
        .timeout_config(TimeoutConfig::builder().connect_timeout(Duration::from_secs(4)).build())
        .stalled_stream_protection(StalledStreamProtectionConfig::disabled());
    Ok(Client::from_conf(config.build()))
}

async fn from_environment(
    region: Option<Region>,
    keys: Option<Credentials>,
    at: &Location,
) -> Result<Builder> {
    let region = RegionProviderChain::first_try(region).or_default_provider().or_else(DEFAULT_REGION);
    let mut loader = aws_config::defaults(BehaviorVersion::latest()).region(region);
    if let Some(keys) = keys {
        loader = loader.credentials_provider(keys);
    }
    let shared = loader.load().await;
    // Asked here, since a request would report missing credentials like any passing fault.
    if let Some(provider) = shared.credentials_provider()
        && let Err(error) = provider.provide_credentials().await
    {
        let cause = format!(
            "no S3 credentials; set storage.credentialsSecret, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY ({})",
            verdict::causes(&error)
        );
        return Err(ErrorKind::Refused.at(at, cause));
    }
    let own_endpoint = shared.endpoint_url().is_some() || std::env::var_os("AWS_ENDPOINT_URL_S3").is_some();
    Ok(Builder::from(&shared).force_path_style(own_endpoint))
}
