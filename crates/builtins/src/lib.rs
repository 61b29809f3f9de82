//! The functions that a job names with `builtin:`. Only the aggregates use more of the SDK than a user's function can.

mod aggregate;
mod batch;
mod number;
mod operand;
mod stream;

pub use aggregate::{Aggregation, Pane, SlidingAggregation};
use slatemill_sdk::Registry;

pub fn registry() -> Registry {
    stream::register(batch::register(Registry::new()))
}
