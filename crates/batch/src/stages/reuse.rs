//! `reuse`: a task's name covers all that decides its result, and the cache has results by their tasks' names.
//!
//! The plan looks up every task that it can name, and those that have nothing to publish never get a lease. Any other
//! looks itself up when it starts. Runs stay in the cache, where later tasks read them.

mod attempt;
mod cache;
mod explain;
mod grouping;
mod identity;
mod naming;
mod survey;

pub(crate) use self::attempt::run_or_reuse;
pub(crate) use self::cache::Cache;
pub(crate) use self::explain::explain;
pub(crate) use self::grouping::regroup;
pub(crate) use self::identity::{Identity, LazyIdentity, digest_worker};
pub(crate) use self::naming::{StageNames, TaskName, name_of_check};
pub(crate) use self::survey::Survey;
