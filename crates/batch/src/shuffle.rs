//! From a map function's lines or rows to a reducer's.

pub(crate) mod collect;
mod fold;
pub(crate) mod keys;
pub(crate) mod partition;
mod repeats;
pub(crate) mod row_collector;
pub(crate) mod row_groups;
mod row_keys;
pub(crate) mod sample;
pub(crate) mod sorted_lines;
#[cfg(test)]
mod tests;
