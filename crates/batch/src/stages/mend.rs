//! A job without `reuse` that fails keeps its finished tasks in its work folder, and the mended job that takes its place
//! adopts those that the mend does not touch.
//!
//! Each task notes its name and its counters. That is all that a job which succeeds pays.

mod adopt;
mod choice;
mod kept;
mod outcome;

pub(crate) use self::adopt::adopt;
pub(crate) use self::kept::KeptWork;
pub(crate) use self::outcome::run_and_note;
