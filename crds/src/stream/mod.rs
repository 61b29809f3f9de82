//! The `StreamJob` resource.

mod graph;
mod spec;
mod status;
#[cfg(test)]
mod tests;

pub use graph::{Graph, Reader, StepStreams, Stream, StreamId};
pub use spec::{
    Delivery, FileSink, FileSource, Http, HttpSource, OnError, Sink, Source, SourceFormat, State, Step,
    StreamJob, StreamJobSpec,
};
pub use status::{Checkpoint, Epoch, Lease, StreamJobStatus};
