//! What members send each other, and its form on the wire.
//!
//! A frame is a count of parts, their lengths, and the parts: first the frame as JSON, then the bulk that the JSON
//! leaves out. Numbers are 32-bit and big-endian.

use std::io;

use bytes::{Buf, BufMut, Bytes};
use futures::FutureExt;
use serde::{Deserialize, Serialize};
use slatemill_connectors::{BlockText, HeldBlock, Post, PostOutcome};
use slatemill_formats::LearnedColumns;
use slatemill_protocol::Failure;
use slatemill_protocol::stream::CheckpointId;
use slatemill_state::{CodePin, JobClock, Layout, LedgerEntry, SlatePage, SlateQuery};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::at_most_once::SurvivorReport;
use super::checkpoint::CheckpointAck;
use super::event::EventRecord;
use super::producer::{ProducerName, ProducerRequest, ProducerState};
use super::tick::{Erasure, EventBatch, Message, Report, Round, RoundId, TableVersion};

const MAX_FRAME_BYTES: u64 = 1 << 30;
/// More room than this is made only as bytes arrive.
const FIRST_RESERVE: u64 = 16 << 20;
const MAX_PARTS: u32 = 1 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub enum Frame {
    Ping,
    /// Under `atMostOnce`, a member's first frame: what it has left of the epoch before.
    Survivor(Option<Box<SurvivorReport>>),
    /// The leader's first frame.
    Start(EpochStart),
    Message(Message),
    Report(Report),
    /// A member's share of the checkpoint in flight is in the store.
    Ack(CheckpointAck),
    /// A checkpoint is committed, and its marker and sink files are in place. It is whole unless it has rows that a sink
    /// has yet to roll.
    Published {
        id: CheckpointId,
        is_whole: bool,
    },
    /// The post with this ticket counts if that checkpoint commits in this epoch.
    Admitted {
        ticket: u64,
        checkpoint: u64,
    },
    /// There is no more use for the block with this id.
    DropBlock(u64),
    /// The answer has the same number.
    Call(u64, Call),
    RpcReply(u64, RpcReply),
}

/// The state that an epoch starts from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EpochStart {
    pub number: u64,
    pub layout: Layout,
    pub clock: JobClock,
    /// For each stateful step, the time up to which it may have emitted windows or pairs.
    pub closed: Vec<Option<i64>>,
    /// For each sink.
    pub columns: Vec<LearnedColumns>,
    pub code: Option<CodePin>,
    pub tables: Vec<TableVersion>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Call {
    /// Reads slates of the updater with this index, up to so many bytes.
    Read(usize, SlateQuery, usize),
    /// Reads more than the slate of one key of the stateful step with this index.
    Inspect(usize, String, KeyQuery),
    Post(Post),
    /// A post with an idempotency key, for the member that has the key's shard.
    KeyedPost(Post, LedgerEntry),
    /// From that member to the leader, which answers at once. `journal` has the keys, if every member is to know of them.
    ClaimedPost {
        post: Post,
        ticket: u64,
        journal: Vec<LedgerEntry>,
    },
    Erase(Erasure),
    /// A request for the `SplitServer` of the source with this index.
    ReadSplit(usize, serde_json::Value),
    /// Lines of that source, for the receiver to keep until a tick has it parse them.
    HoldBlock(usize, BlockText),
    FetchBlock(u64),
    Producer(Box<ProducerName>, ProducerRequest),
    /// Events that belong to this round, and did not fit in the memory for it. With true, they are for the steps that
    /// wait for a straggler while others take that round.
    Overflow(RoundId, bool, Vec<EventBatch>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum KeyQuery {
    Windows,
    Items { after: Option<serde_json::Value>, limit: usize },
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RpcReply {
    /// The answer to a [`KeyQuery`].
    Json(String),
    /// An erasure is done, as of the checkpoint with this number.
    Erased(u64),
    /// Keys and their JSON.
    Slates(SlatePage<String>),
    /// The member cannot serve the call in this epoch, and has done nothing.
    Unable,
    /// The epoch ended with no reply from the member.
    NoReply,
    /// The overflow is sorted in.
    Stored,
    Post(PostOutcome),
    Split(serde_json::Value),
    Held(HeldBlock),
    Block(BlockText),
    Producer(Result<ProducerState, Failure>),
}

impl Frame {
    fn bulk(&mut self) -> Vec<&mut Bytes> {
        match self {
            Self::Message(Message::Tick(tick)) => {
                tick.pieces.iter_mut().map(|piece| &mut piece.text).collect()
            }
            Self::Message(Message::Round(Round { batches, .. }))
            | Self::Call(_, Call::Overflow(_, _, batches)) => {
                batches.iter_mut().map(|batch| &mut batch.events).collect()
            }
            Self::Call(_, Call::Post(post) | Call::KeyedPost(post, _) | Call::ClaimedPost { post, .. }) => {
                vec![&mut post.text]
            }
            Self::Call(_, Call::HoldBlock(_, text)) | Self::RpcReply(_, RpcReply::Block(text)) => {
                vec![&mut text.lines, &mut text.undecoded]
            }
            _ => Vec::new(),
        }
    }

    pub async fn write(mut self, out: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let mut parts = vec![Bytes::from(serde_json::to_vec(&self)?)];
        parts.extend(self.bulk().into_iter().map(std::mem::take));
        check_size(parts.iter().map(|part| part.len() as u64).sum())?;
        let mut lengths = Vec::new();
        lengths.put_u32(parts.len() as u32);
        parts.iter().for_each(|part| lengths.put_u32(part.len() as u32));
        out.write_all(&lengths).await?;
        for part in &parts {
            out.write_all(part).await?;
        }
        Ok(())
    }

    pub async fn read(input: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        let count = input.read_u32().await?;
        if !(1..=MAX_PARTS).contains(&count) {
            return Err(malformed());
        }
        let mut table = read_bytes(input, u64::from(count) * 4).await?;
        let lengths: Vec<_> = (0..count).map(|_| table.get_u32() as usize).collect();
        let mut body = read_bytes(input, lengths.iter().map(|length| *length as u64).sum()).await?;
        let mut frame: Self = serde_json::from_slice(&body.split_to(lengths[0]))?;
        let bulk = frame.bulk();
        if bulk.len() != lengths.len() - 1 {
            return Err(malformed());
        }
        bulk.into_iter().zip(&lengths[1..]).for_each(|(part, length)| *part = body.split_to(*length));
        Ok(frame)
    }
}

/// Reads frames and the events in them until the first error, as a worker would. It is for fuzzing.
pub fn decode_frames(mut wire: &[u8]) {
    while let Some(Ok(frame)) = Frame::read(&mut wire).now_or_never() {
        let Frame::Message(Message::Round(round)) = frame else { continue };
        for mut events in round.batches.iter().map(|batch| &batch.events[..]) {
            while EventRecord::read(&mut events).is_some() {}
        }
    }
}

async fn read_bytes(input: &mut (impl AsyncRead + Unpin), length: u64) -> io::Result<Bytes> {
    check_size(length)?;
    let mut bytes = Vec::with_capacity(length.min(FIRST_RESERVE) as usize).limit(length as usize);
    while bytes.has_remaining_mut() {
        if input.read_buf(&mut bytes).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(bytes.into_inner().into())
}

fn check_size(bytes: u64) -> io::Result<()> {
    let too_large =
        || io::Error::other(format!("a frame of {bytes} bytes is over the limit of {MAX_FRAME_BYTES}"));
    if bytes > MAX_FRAME_BYTES { Err(too_large()) } else { Ok(()) }
}

fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a frame is malformed")
}
