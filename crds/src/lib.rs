//! The `MapReduceJob`, `StreamJob` and `ScheduledMapReduceJob` resource types, their validation, and the YAML generated from them.
//!
//! Doc comments on fields are what `kubectl explain` prints. This crate does no I/O.

#![warn(missing_docs)]
#![expect(clippy::duplicated_attributes, reason = "printer columns repeat their keys")]

mod any;
pub mod batch;
mod code;
mod column;
mod counters;
mod default;
pub mod definition;
mod function;
mod job;
mod memory;
mod predicate;
mod problem;
pub mod schedule;
mod schema;
mod spec;
mod status;
pub mod stream;
mod units;

pub use any::AnyJob;
pub use batch::{MapReduceJob, MapReduceJobSpec, MapReduceJobStatus};
pub use code::{Code, CodeVersion};
pub use column::{ColumnType, ColumnTypes};
pub use counters::{Counters, MAX_COUNTER_NAME, MAX_COUNTERS, add_counters};
pub use function::{Form, Function};
pub use job::{
    HAND_OVER_ANNOTATION, Job, LEAST_STATUS_PACE, LOCAL_CODE_ANNOTATION, MENDS_ANNOTATION, SAMPLE_ANNOTATION,
};
pub use predicate::{Comparison, Operand, Predicate};
pub use problem::Problem;
pub use schedule::ScheduledMapReduceJob;
pub use spec::{Autoscale, CommonSpec, FilesFrom, Resources, Storage};
pub use status::{CommonStatus, Condition, ConditionStatus, ConditionType, Phase, STATUS_VERSION, Term};
pub use stream::{StreamJob, StreamJobSpec, StreamJobStatus};
pub use units::{Duration, Quantity, Size};

#[cfg(test)]
mod tests;
