//! The built-in updaters that summarize a key's events: one aggregate, or several at once.
//!
//! The slate is the result. What that does not show, a mean's sum and a distinct count's values, is in the key's entries.

mod column;
mod sliding;
#[cfg(test)]
mod tests;
mod updater;

pub use self::sliding::{Pane, SlidingAggregation};
pub use self::updater::Aggregation;
