//! A job's counters, and the bounds that keep them from swelling its status.

use std::collections::BTreeMap;

/// Totals by name.
pub type Counters = BTreeMap<String, i64>;

/// The most counters that a job has.
pub const MAX_COUNTERS: usize = 256;
/// The longest name of a counter, in bytes.
pub const MAX_COUNTER_NAME: usize = 128;

/// Adds to the totals, and says whether every name found room. Those that did not are dropped.
pub fn add_counters(totals: &mut Counters, counted: impl IntoIterator<Item = (String, i64)>) -> bool {
    let mut all_fit = true;
    for (name, count) in counted {
        if totals.contains_key(&name) || (totals.len() < MAX_COUNTERS && name.len() <= MAX_COUNTER_NAME) {
            let total = totals.entry(name).or_default();
            *total = total.saturating_add(count);
        } else {
            all_fit = false;
        }
    }
    all_fit
}
