//! How a source is read on every worker.
//!
//! The leader's [`SourceReader`](crate::SourceReader) has each file or partition read by one worker's [`SplitServer`].
//! That deals the text out in blocks, and each worker holds those that it is to parse. The leader gets only their
//! descriptions, which it puts in order as it would the lines themselves.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use slatemill_memory::Reservation;
use tokio::runtime::Handle;

use crate::{Error, Result};

/// The answer to a request that is already on its way. It fails only with its epoch.
pub type PeerReply<T> = Pin<Box<dyn Future<Output = Result<T>> + Send>>;

/// The members of an epoch, this one included, as one source reaches them.
pub trait Peers: Send + Sync {
    fn members(&self) -> usize;

    /// Of all members together.
    fn threads(&self) -> usize;

    /// Asks a member's [`SplitServer`].
    fn ask(&self, member: usize, request: Value) -> PeerReply<Value>;

    /// Has a member hold a block. Turn 0 is this member's, and successive turns go round all threads of the job.
    fn hold(&self, turn: usize, text: BlockText) -> PeerReply<HeldBlock>;

    fn fetch(&self, block: &HeldBlock) -> PeerReply<BlockText>;

    fn release(&self, block: &HeldBlock);

    fn runtime(&self) -> &Handle;
}

impl dyn Peers {
    pub(crate) fn request<T: DeserializeOwned>(
        &self,
        member: usize,
        request: impl Serialize,
    ) -> PeerReply<T> {
        let reply = self.ask(member, json!(request));
        Box::pin(async move { decode_message(reply.await?) })
    }

    pub(crate) fn wait<T>(&self, reply: PeerReply<T>) -> Result<T> {
        self.runtime().block_on(reply)
    }
}

/// Reads the parts of a source that the leader gives this member.
pub trait SplitServer: Send + Sync {
    /// The request and the reply are the connector's own. It may block.
    fn serve(&self, request: Value) -> Result<Value>;
}

pub(crate) fn decode_message<T: DeserializeOwned>(message: Value) -> Result<T> {
    serde_json::from_value(message).map_err(|error| Error::Transient(format!("a peer's message: {error}")))
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlockText {
    #[serde(skip)]
    pub lines: Bytes,
    /// A file's own lines, if `lines` were decoded from them.
    #[serde(skip)]
    pub undecoded: Bytes,
}

/// Describes lines that a member holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeldBlock {
    pub member: usize,
    pub id: u64,
    pub bytes: usize,
    pub times: BlockTimes,
}

/// What the watermark needs to know of some lines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlockTimes {
    pub latest: Option<i64>,
    /// Whether any event is to get the time of its arrival.
    pub has_untimed: bool,
}

/// The leader's claim on a block. Its holder keeps the text until this is dropped.
pub struct RemoteText {
    pub block: HeldBlock,
    peers: Arc<dyn Peers>,
    /// Of the memory that all members have for this source.
    pub(crate) room: Option<Reservation>,
}

impl RemoteText {
    pub(crate) fn new(block: HeldBlock, peers: &Arc<dyn Peers>) -> Self {
        Self { block, peers: peers.clone(), room: None }
    }

    /// The claim lasts as long as the lines do.
    pub(crate) fn fetch(self: Arc<Self>) -> Result<BlockText> {
        let BlockText { lines, undecoded } = self.peers.wait(self.peers.fetch(&self.block))?;
        Ok(BlockText { lines: Bytes::from_owner(Fetched { lines, _claim: self }), undecoded })
    }
}

impl Drop for RemoteText {
    fn drop(&mut self) {
        self.peers.release(&self.block);
    }
}

impl fmt::Debug for RemoteText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.block.fmt(f)
    }
}

struct Fetched {
    lines: Bytes,
    _claim: Arc<RemoteText>,
}

impl AsRef<[u8]> for Fetched {
    fn as_ref(&self) -> &[u8] {
        &self.lines
    }
}
