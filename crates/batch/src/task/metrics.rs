//! The counters and warnings of one attempt. They reach status only if it wins.

use std::cell::RefCell;

use slatemill_crds::batch::LargeKey;
use slatemill_protocol::Private;
use slatemill_protocol::batch::{AttemptOutput, BYTES_REUSED, TASKS_REUSED};
use slatemill_sdk::Counters;

use super::key_sampler::KeySampler;

const MOST_WARNINGS: usize = 16;

#[derive(Default)]
pub(crate) struct TaskMetrics {
    output: RefCell<AttemptOutput>,
    /// Kept apart, so that the limit on their number leaves the engine's counters alone.
    function_counters: RefCell<Counters>,
    pub keys: RefCell<KeySampler>,
}

impl TaskMetrics {
    pub fn count(&self, name: &str, n: u64) {
        self.add(name, n as i64);
    }

    pub fn add(&self, name: &str, n: i64) {
        let mut output = self.output.borrow_mut();
        let total = output.counters.entry(name.to_owned()).or_default();
        *total = total.saturating_add(n);
    }

    pub fn add_from_function(&self, counters: &Counters, warnings: Vec<String>) {
        counters.iter().for_each(|(name, n)| self.function_counters.borrow_mut().add(name, n));
        let kept = &mut self.output.borrow_mut().warnings;
        kept.extend(warnings);
        kept.truncate(MOST_WARNINGS);
    }

    /// Counts what a task of an earlier job did, and that `input_bytes` need not be read for it.
    pub fn count_reused(
        &self,
        counters: &slatemill_protocol::Counters,
        warnings: &[String],
        input_bytes: u64,
    ) {
        counters.iter().for_each(|(name, count)| self.add(name, *count));
        self.add_from_function(&Counters::default(), warnings.to_vec());
        self.count(TASKS_REUSED, 1);
        self.count(BYTES_REUSED, input_bytes);
    }

    pub fn take_output(&self) -> AttemptOutput {
        self.function_counters.take().iter().for_each(|(name, n)| self.add(name, n));
        let mut output = self.output.take();
        if let Some((key, records)) = self.keys.take().largest() {
            output.timings.largest_keys.push(LargeKey { task: String::new(), records });
            output.largest_key = Private::new(key);
        }
        output
    }
}
