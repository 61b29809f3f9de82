//! Where a topic is.

use std::path::PathBuf;
use std::sync::Arc;

use slatemill_crds::stream::KafkaCluster;

use super::error::{Result, TopicErrorKind};
use super::offsets::Offsets;
use super::settings::ClientSettings;

/// Names the folder that has a folder for each Secret.
const SECRETS: &str = "SLATEMILL_SECRETS";

#[derive(Clone, Debug)]
pub struct Topic {
    pub brokers: String,
    pub name: String,
    pub secret: Option<String>,
}

impl Topic {
    /// The Secret is read from `$SLATEMILL_SECRETS/<secret>/` for each new client, so a corrected one takes effect.
    pub fn new(KafkaCluster { brokers, config_secret }: &KafkaCluster, name: &str) -> Self {
        Self { brokers: brokers.join(","), name: name.into(), secret: config_secret.clone() }
    }

    pub fn owns(&self, offsets: &Offsets) -> Result {
        if offsets.topic == self.name {
            return Ok(());
        }
        let fix = "put that back, or rename the source and list its old name in state.drop";
        let cause = format!("the source has offsets in the topic {:?}; {fix}", offsets.topic);
        Err(TopicErrorKind::Invalid.at(&self.name, cause))
    }

    /// Names a partition to the user.
    pub fn origin(&self, partition: i32) -> Arc<str> {
        format!("topic {} partition {partition}", self.name).into()
    }

    pub fn settings(&self) -> Result<ClientSettings> {
        let Some(secret) = &self.secret else { return Ok(ClientSettings::default()) };
        let folder = std::env::var_os(SECRETS).map(PathBuf::from).ok_or_else(|| {
            format!("cannot be found; set {SECRETS} to a folder that has {secret}/, with a file for each key")
        });
        folder.and_then(|folder| ClientSettings::read(&folder.join(secret))).map_err(|cause| {
            TopicErrorKind::Refused.at(&self.name, format!("the configSecret {secret:?} {cause}"))
        })
    }
}
