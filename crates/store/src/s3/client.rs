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

/// Builds the client. Retries and the watch for stalls are ours, so the SDK's are off.
pub(super) async fn connect(endpoint: Option<&Endpoint>, at: &Location) -> Result<Client> {
    let config = match endpoint {
        Some(endpoint) => Builder::new()
            .behavior_version(BehaviorVersion::latest())
            .region(Region::new(DEFAULT_REGION))
            .endpoint_url(&endpoint.url)
            .credentials_provider(Credentials::new(
                &endpoint.access_key,
                &endpoint.secret_key,
                None,
                None,
                "given",
            ))
            .force_path_style(true),
        None => from_environment(at).await?,
    };
    let config = config
        .retry_config(RetryConfig::disabled())
        .timeout_config(TimeoutConfig::builder().connect_timeout(Duration::from_secs(4)).build())
        .stalled_stream_protection(StalledStreamProtectionConfig::disabled());
    Ok(Client::from_conf(config.build()))
}

async fn from_environment(at: &Location) -> Result<Builder> {
    let region = RegionProviderChain::default_provider().or_else(DEFAULT_REGION);
    let shared = aws_config::defaults(BehaviorVersion::latest()).region(region).load().await;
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
