//! What a worker does under a batch task's lease: plan, map, reduce, publish or clean.
//!
//! An attempt reads what earlier winners wrote and writes objects named after itself, so one that has lost its
//! lease can only add garbage. Everything here blocks, and belongs on a plain thread.
//!
//! Each module uses only those before it: `task`, `io`, `shuffle`, `stages`, `executor`.

mod executor;
mod io;
mod shuffle;
mod stages;
mod task;
#[cfg(test)]
mod tests;

pub use executor::Executor;
pub use io::output::DEAD_LETTERS;
pub use stages::input_version::has_input_changed;
pub use task::AttemptHandle;
