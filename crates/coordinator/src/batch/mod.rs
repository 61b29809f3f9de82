//! The coordinator of a `MapReduceJob`.
//!
//! Its durable state is the job's status. The rest (who was heard when, how fast tasks go) only tunes timing, and is
//! learnt again after a restart.

mod attempts;
mod autoscaler;
mod coordinator;
mod graph;
mod health;
mod lease_expiry;
mod lifecycle;
mod mend;
mod rounds;
mod scheduler;
mod task_table;
#[cfg(test)]
mod tests;
mod workers;

pub use coordinator::BatchCoordinator;
