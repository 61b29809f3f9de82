//! Named totals that functions keep.

use std::collections::BTreeMap;

/// Named totals. They reach the job's status when the work that counted them commits.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Counters(BTreeMap<String, i64>);

impl Counters {
    /// Adds `n` to a counter. Only the first use of a name allocates.
    pub fn add(&mut self, name: &str, n: i64) {
        match self.0.get_mut(name) {
            Some(total) => *total = total.saturating_add(n),
            None => _ = self.0.insert(name.to_owned(), n),
        }
    }

    /// A counter's total; 0 if it was never added to.
    pub fn get(&self, name: &str) -> i64 {
        self.0.get(name).copied().unwrap_or(0)
    }

    /// Every counter, in name order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, i64)> {
        self.0.iter().map(|(name, total)| (name.as_str(), *total))
    }
}
