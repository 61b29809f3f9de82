//! The commands on a stream's past. Those that change anything set a field of its `state`, and wait for the effect.

pub mod checkpoints;
pub mod dead_letters;
mod edit;
