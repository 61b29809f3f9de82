//! The `MapReduceJob` resource.

mod spec;
mod status;
mod task;

pub use spec::{
    Compression, Input, InputFormat, KeyOrder, MapReduceJob, MapReduceJobSpec, Output, Partitioning, Shuffle,
    SlatesInput,
};
pub use status::*;
pub use task::{Attempt, AttemptId, Stage, TaskId, TaskSet};
