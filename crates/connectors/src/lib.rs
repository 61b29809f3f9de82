//! A stream's sources and sinks: files, HTTP and Kafka.
//!
//! The engine knows them only as a [`Source`], which opens a [`SourceReader`] for each epoch, and as a [`Sink`], which
//! opens a [`SinkWriter`]. A new connector is a module that implements either pair, and an entry in `registry.rs`.
//!
//! This crate touches no checkpoint. A reader keeps its position as JSON and in a [`Ledger`], and the engine stores both.

mod error;
mod files;
mod http;
mod kafka;
mod lines;
mod outage;
mod peers;
mod posts;
mod record;
mod registry;
mod sink;
mod source;
mod spec;
mod spool;
mod spool_target;

pub use error::{Error, Result};
pub use files::FolderSink;
pub use kafka::TransactionalWriter;
pub use lines::{Lines, WholeBlocks, push_string, split_lines};
pub use outage::Outages;
pub use peers::{BlockText, BlockTimes, HeldBlock, PeerReply, Peers, RemoteText, SplitServer};
pub use posts::{OnAdmission, Post, PostOutcome, PostQueues};
pub use record::{KeyedRecord, RecordValue, encode_record};
pub use registry::{SOURCES, build_sink, build_source};
pub use sink::{PendingDelivery, PendingOutput, Rejection, Sink, SinkWriter, WriterContext};
pub use source::{
    Backlog, CheckpointDemand, EpochHandle, Ledger, MAX_WARNINGS, ReadRequest, ReaderContext, ServerContext,
    Source, SourceKind, SourceReader, SourceReport, SplitStatus, TimeOrder,
};
pub use spec::SpecContext;
pub use spool_target::{RollingFolder, SpoolTarget, TransactionalTopic};
