//! One module for each stage of a job, and what they share.

mod bad_records;
pub(crate) mod check;
pub(crate) mod clean;
pub(crate) mod code;
mod division;
pub(crate) mod input_version;
pub(crate) mod job_plan;
pub(crate) mod map;
pub(crate) mod mend;
pub(crate) mod merge;
pub(crate) mod plan;
pub(crate) mod publish;
pub(crate) mod reduce;
mod results;
pub(crate) mod reuse;
pub(crate) mod sizing;
pub(crate) mod sources;
pub(crate) mod tables;
