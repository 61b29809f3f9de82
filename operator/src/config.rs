//! The operator's settings, which the chart gives as environment variables.

use std::net::SocketAddr;

use clap::Parser;
use k8s_openapi::api::core::v1::EnvVar;
use slatemill_crds::Storage;

/// Runs MapReduceJobs and StreamJobs as pods.
#[derive(Clone, Debug, Parser)]
#[command(version)]
pub struct Config {
    /// Where to serve workers and probes.
    #[arg(long, env = "SLATEMILL_LISTEN", default_value = "0.0.0.0:8080")]
    pub listen: SocketAddr,
    /// The URL at which pods reach this operator.
    #[arg(long, env = "SLATEMILL_OPERATOR_URL")]
    pub url: String,
    /// The image that holds the worker.
    #[arg(long, env = "SLATEMILL_WORKER_IMAGE")]
    pub worker_image: String,
    /// That image's pull policy.
    #[arg(long, env = "SLATEMILL_WORKER_PULL_POLICY", default_value = "")]
    pub worker_pull_policy: String,
    /// Variables for every worker: a JSON list, as in a container.
    #[arg(long, env = "SLATEMILL_WORKER_ENV", default_value = "", value_parser = parse_env)]
    pub worker_env: std::vec::Vec<EnvVar>,
    /// The default of a job's `storage.endpoint`.
    #[arg(long, env = "SLATEMILL_STORAGE_ENDPOINT")]
    storage_endpoint: Option<String>,
    /// The default of a job's `storage.bucket`.
    #[arg(long, env = "SLATEMILL_STORAGE_BUCKET")]
    storage_bucket: Option<String>,
    /// The default of a job's `storage.region`.
    #[arg(long, env = "SLATEMILL_STORAGE_REGION")]
    storage_region: Option<String>,
    /// The default of a job's `storage.credentialsSecret`.
    #[arg(long, env = "SLATEMILL_STORAGE_CREDENTIALS_SECRET")]
    storage_credentials_secret: Option<String>,
}

fn parse_env(text: &str) -> serde_json::Result<Vec<EnvVar>> {
    if text.is_empty() { Ok(Vec::new()) } else { serde_json::from_str(text) }
}

impl Config {
    /// A job's storage with the defaults filled in, and nothing empty.
    pub fn storage_for(&self, own: Option<&Storage>) -> Storage {
        let own = own.cloned().unwrap_or_default();
        let pick = |own: Option<String>, default: Option<&String>| {
            own.or(default.cloned()).filter(|text| !text.is_empty())
        };
        // The chart's keys are for the chart's store. They are never sent to one that a job names.
        let secret = self.storage_credentials_secret.as_ref().filter(|_| own.endpoint.is_none());
        Storage {
            endpoint: pick(own.endpoint, self.storage_endpoint.as_ref()),
            bucket: pick(own.bucket, self.storage_bucket.as_ref()),
            region: pick(own.region, self.storage_region.as_ref()),
            credentials_secret: pick(own.credentials_secret, secret),
        }
    }
}
