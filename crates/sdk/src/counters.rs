//! Named totals that functions keep.

use std::collections::BTreeMap;

const MOST_NAMES: usize = 256;
const LONGEST_NAME: usize = 128;
/// The counter that takes what the others have no room for.
const OVERFLOW: &str = "counterOverflow";

/// Named totals. They reach the job's status when the work that counted them commits.
///
/// There is room for 256 names of up to 128 bytes. What is added under any other goes to `counterOverflow`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Counters(BTreeMap<String, i64>);

impl Counters {
    /// Adds `n` to a counter. Only the first use of a name allocates.
    pub fn add(&mut self, name: &str, n: i64) {
        if let Some(total) = self.0.get_mut(name) {
            *total = total.saturating_add(n);
        } else if name == OVERFLOW || (self.0.len() < MOST_NAMES && name.len() <= LONGEST_NAME) {
            self.0.insert(name.to_owned(), n);
        } else {
            self.add(OVERFLOW, n);
        }
    }

    /// A counter's total; 0 if it was never added to.
    pub fn get(&self, name: &str) -> i64 {
        self.0.get(name).copied().unwrap_or(0)
    }

    /// Words for a status, if some names found no room.
    pub(crate) fn overflow_warning(&self) -> Option<String> {
        self.0.contains_key(OVERFLOW).then(|| {
            format!("counters may have {MOST_NAMES} names of up to {LONGEST_NAME} bytes; the others were added to {OVERFLOW}")
        })
    }

    /// Every counter, in name order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, i64)> {
        self.0.iter().map(|(name, total)| (name.as_str(), *total))
    }
}
