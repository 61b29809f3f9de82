//! What an epoch's members send each other. The coordinator admits only workers of its own protocol version, so a
//! message has one form.

mod at_most_once;
mod checkpoint;
mod event;
mod frame;
mod mapped;
mod metrics;
mod producer;
mod tick;

pub use self::at_most_once::{RecoveryPoint, SourceUpdate, SurvivorReport};
pub use self::checkpoint::{CheckpointAck, SourceProgress};
pub use self::event::{
    EventRecord, EventTag, Lateness, LinePosition, PARTIAL_STREAM, Timing, each_record, malformed_events,
    write_record,
};
pub use self::frame::{Call, EpochStart, Frame, KeyQuery, RpcReply, decode_frames};
pub use self::mapped::{MappedTime, OWN_TIME};
pub use self::metrics::{IntervalMetrics, StateChange, StepLoad};
pub use self::producer::{ProducerName, ProducerRequest, ProducerState};
pub use self::tick::{
    Barrier, Erasure, EventBatch, LEADER, Message, Release, Report, Roll, Round, RoundId, RoundStats,
    StepRelease, TableVersion, Tick, TickPiece,
};
