//! Where a [`Context`](super::Context) puts what its call emits and counts.

use std::sync::Arc;

use super::json::write_line;
use super::{Json, ToJson};
use crate::batch::Table;
use crate::{Counters, Error, Result};

/// What a function's host must know about the step that it runs in.
#[derive(Clone, Debug)]
pub struct Step {
    /// The names of the step's further streams.
    pub outputs: Vec<String>,
    /// Whether anything reads the step's own stream, and then each of `outputs`.
    pub read: Vec<bool>,
    /// What becomes of the batch when a call fails.
    pub on_failure: OnFailure,
}

/// What becomes of a batch when a call fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnFailure {
    /// The batch ends, and the caller discards it.
    Stop,
    /// The other events go on as if that one had not been there.
    Skip,
}

/// An event that a call emitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Emitted<'a> {
    /// The index in the batch of the event that caused it.
    pub cause: u32,
    /// 0 for the step's own stream; otherwise one more than its index in [`Step::outputs`].
    pub output: u32,
    /// The key.
    pub key: &'a str,
    /// The value, on one line.
    pub value: Json<'a>,
    /// Milliseconds since 1970.
    pub time: i64,
}

/// An emitted event. Its key and value start where those of the one before it end.
#[derive(Clone, Copy, Debug, Default)]
struct StoredEvent {
    cause: u32,
    output: u32,
    key_end: usize,
    value_end: usize,
    time: i64,
}

#[derive(Debug)]
pub(super) struct EmitBuffer {
    pub step: Step,
    pub watermark: Option<i64>,
    pub tables: Vec<(String, Arc<Table>)>,
    records: Vec<StoredEvent>,
    keys: String,
    values: Vec<u8>,
    /// What the running call has counted, held back until it succeeds. A name is given by where it
    /// starts in `counted_names`.
    counted: Vec<(usize, i64)>,
    counted_names: String,
}

impl EmitBuffer {
    pub fn new(step: Step) -> Self {
        let (records, keys, values, counted, counted_names) = Default::default();
        Self { step, watermark: None, tables: Vec::new(), records, keys, values, counted, counted_names }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn emitted(&self) -> impl ExactSizeIterator<Item = Emitted<'_>> {
        let mut before = StoredEvent::default();
        self.records.iter().map(move |record| {
            let key = &self.keys[before.key_end..record.key_end];
            let value = Json::trusted(&self.values[before.value_end..record.value_end]);
            before = *record;
            Emitted { cause: record.cause, output: record.output, key, value, time: record.time }
        })
    }

    #[inline]
    pub fn move_counts_to(&mut self, counters: &mut Counters) {
        while let Some((start, n)) = self.counted.pop() {
            counters.add(&self.counted_names[start..], n);
            self.counted_names.truncate(start);
        }
    }

    /// Keeps the first `records` events, and none of the counts.
    pub fn truncate(&mut self, records: usize) {
        self.counted.clear();
        self.counted_names.clear();
        self.records.truncate(records);
        let last = self.records.last().copied().unwrap_or_default();
        self.keys.truncate(last.key_end);
        self.values.truncate(last.value_end);
    }

    #[inline]
    pub fn is_read(&self, output: u32) -> bool {
        self.step.read.get(output as usize) == Some(&true)
    }

    pub fn output_named(&self, name: &str) -> Result<u32> {
        let found = (1..).zip(&self.step.outputs).find(|(_, output)| *output == name);
        found.map(|(index, _)| index).ok_or_else(|| {
            let outputs = self.step.outputs.join(", ");
            Error::new(format!("the step has no output {name:?}: add it to `outputs`, which is [{outputs}]"))
                .with_summary(format_args!(
                    "it emitted to a stream that is not in `outputs`, which is [{outputs}]"
                ))
        })
    }

    #[inline]
    pub fn push(&mut self, cause: u32, output: u32, key: &str, value: &impl ToJson, time: i64) -> Result {
        if self.is_read(output) {
            write_line(value, &mut self.values)?;
            self.keys.push_str(key);
            self.records.push(StoredEvent {
                cause,
                output,
                key_end: self.keys.len(),
                value_end: self.values.len(),
                time,
            });
        }
        Ok(())
    }

    pub fn count(&mut self, name: &str, n: i64) {
        self.counted.push((self.counted_names.len(), n));
        self.counted_names.push_str(name);
    }
}
