//! Where a spool goes, as a checkpoint stores it. Each connector publishes its own kind.

use serde::{Deserialize, Serialize};
use slatemill_crds::stream::{FileSink, KafkaTopic};
use slatemill_store::Location;

/// All that it takes to publish a spool. It is stored with that, since the sink may have been edited or removed by then.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SpoolTarget {
    Files(RollingFolder),
    Kafka(TransactionalTopic),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RollingFolder {
    pub folder: Location,
    pub spec: FileSink,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TransactionalTopic {
    pub at: KafkaTopic,
    /// What the transactional ids of its producers start with.
    pub id: String,
}

impl TransactionalTopic {
    /// That of the producer which sends the records of the member with this index.
    pub fn id_of(&self, member: usize) -> String {
        format!("{}.{member}", self.id)
    }
}
