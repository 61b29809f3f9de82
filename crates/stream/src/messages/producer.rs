//! What the leader asks of a member's transactional Kafka producers.

use serde::{Deserialize, Serialize};
use slatemill_connectors::TransactionalTopic;
use slatemill_state::SpoolRun;
use slatemill_store::Location;

/// The producer that sends one member's records to a topic. Any member can run it, as after a change of their number.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProducerName {
    pub target: TransactionalTopic,
    pub member: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ProducerRequest {
    /// Opens it anew, which fences every earlier producer of its name.
    Open,
    /// Sends these runs, which lie in `folder`, and marks the checkpoint as sent.
    Send {
        checkpoint: u64,
        folder: Location,
        runs: Vec<SpoolRun>,
    },
    Close,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProducerState {
    /// With the number of the last checkpoint that is marked as sent, if the brokers know of any.
    Open(Option<u64>),
    /// Also after a transaction that was stuck.
    Closed,
}
