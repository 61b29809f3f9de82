//! The `MapReduceJob` resource.

mod spec;
mod status;
mod task;

pub use spec::{
    Compression, Input, InputFormat, KeyOrder, MapReduceJob, MapReduceJobSpec, Output, Partitioning, Shuffle,
};
pub use status::{Lease, Ledger, Ledgers, MapReduceJobStatus, Retry, TaskError, Winners};
pub use task::{Attempt, AttemptId, Stage, TaskId, TaskSet};
