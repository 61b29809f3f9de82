//! A map task's output on its way to its run: through the fold table, the combiner and the sort.
//!
//! Each record is combined exactly once. A combiner may change keys, so its output is sorted anew.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use slatemill_runs::{SortBuffer, Sorter};
use slatemill_sdk::batch::{Lines, Reducer};

use super::fold::{FoldTable, Overflow};
use super::keys::KeyEncoder;
use super::partition::Partitioner;
use super::repeats::RepeatBuffer;
use super::sorted_lines::SortedLines;
use crate::io::run;
use crate::task::record::ObjectKind;
use crate::task::{FunctionCall, FunctionFactory, RecordSink, Result, TaskContext, TaskEffects, TaskError};

/// Sorting more at once gains nothing, and a sort buffer's offsets have 32 bits.
const MOST_COMBINED_BYTES: usize = 1 << 30;

/// What a worker's map tasks leave for the next ones. It changes their speed, never their output.
#[derive(Default)]
pub(crate) struct MapBuffers {
    sort_buffers: Mutex<Vec<SortBuffer>>,
    folded_keys: AtomicUsize,
}

impl MapBuffers {
    /// Gives the memory back, for a task of another stage.
    pub fn free(&self) {
        self.sort_buffers.lock().clear();
    }
}

pub(crate) enum MapOutputCollector<'a> {
    Sorting(ShuffleWriter),
    Combining(Combiner<'a>),
    Folding(FoldTable, Combiner<'a>),
}

impl<'a> MapOutputCollector<'a> {
    pub fn new(
        task: &TaskContext<'a>,
        functions: &FunctionFactory<'_>,
        effects: &'a TaskEffects<'a>,
        buffers: &MapBuffers,
        partitioner: Partitioner,
    ) -> Result<Self> {
        let memory = task.sort_memory();
        let keys = KeyEncoder::new(&task.step.spec.shuffle, functions.sorts_values()?);
        let writer = |memory| {
            let buffer = buffers.sort_buffers.lock().pop().unwrap_or_else(|| SortBuffer::with_room(memory));
            let sorter = Sorter::new(task.scratch(), memory).in_buffer(buffer);
            ShuffleWriter { keys: keys.clone(), partitioner, sorter, encoded: Vec::new() }
        };
        let Some(function) = &task.step.spec.combine else {
            return Ok(Self::Sorting(writer(memory / 4 * 3)));
        };
        let reducer = functions.reducer(function)?;
        let (fold, call) = (reducer.fold(), FunctionCall::new(Some(function), task.handle, effects));
        let combiner = |memory: usize, next| Combiner {
            call,
            reducer,
            buffer: RepeatBuffer::new(memory.min(MOST_COMBINED_BYTES), function.python.is_some()),
            next,
        };
        Ok(match fold {
            None => Self::Combining(combiner(memory / 2, writer(memory / 3))),
            Some(fold) => {
                let expected_keys = buffers.folded_keys.load(Relaxed);
                let table = FoldTable::new(fold, keys.key_fields(), memory / 2, expected_keys);
                Self::Folding(table, combiner(memory / 8, writer(memory / 4)))
            }
        })
    }

    pub fn finish(self, buffers: &MapBuffers) -> Result<ShuffleWriter> {
        let mut combiner = match self {
            Self::Sorting(writer) => return Ok(writer),
            Self::Combining(combiner) => combiner,
            Self::Folding(table, mut combiner) => {
                buffers.folded_keys.store(table.finish(&mut combiner)?, Relaxed);
                combiner
            }
        };
        combiner.combine()?;
        Ok(combiner.next)
    }
}

impl RecordSink for MapOutputCollector<'_> {
    fn counter(&self) -> Option<&'static str> {
        Some("mapOutputRecords")
    }

    fn take(&mut self, mut lines: Lines<'_>) -> Result {
        match self {
            Self::Sorting(writer) => writer.take(lines),
            Self::Combining(combiner) => lines.try_for_each(|line| combiner.unfolded(line)),
            Self::Folding(table, combiner) => table.add(lines, combiner),
        }
    }
}

/// Sorts a buffer of records at a time, and runs the combine function over it.
pub(crate) struct Combiner<'a> {
    call: FunctionCall<'a>,
    reducer: Box<dyn Reducer>,
    buffer: RepeatBuffer,
    next: ShuffleWriter,
}

impl Combiner<'_> {
    fn combine(&mut self) -> Result {
        if self.buffer.is_empty() {
            return Ok(());
        }
        let keys = self.next.keys.clone();
        SortedLines::new(&self.call, &keys, self.buffer.sorted()?, TaskError::from, None).reduce(
            &mut *self.reducer,
            keys.key_fields(),
            &mut self.next,
        )?;
        self.buffer.clear();
        Ok(())
    }
}

impl Overflow for Combiner<'_> {
    #[inline]
    fn folded(&mut self, line: &[u8]) -> Result {
        self.next.push(line)
    }

    #[inline]
    fn unfolded(&mut self, line: &[u8]) -> Result {
        let record = self.next.keys.record(line, &mut self.next.encoded)?;
        self.buffer.push(record.key, record.value)?;
        if self.buffer.is_full() { self.combine() } else { Ok(()) }
    }
}

/// Partitions and sorts the records that are bound for reducers, and writes their run.
pub(crate) struct ShuffleWriter {
    keys: KeyEncoder,
    partitioner: Partitioner,
    sorter: Sorter,
    encoded: Vec<u8>,
}

impl ShuffleWriter {
    #[inline]
    fn push(&mut self, line: &[u8]) -> Result {
        let record = self.keys.record(line, &mut self.encoded)?;
        let partition = self.partitioner.partition(record.group);
        self.sorter.push(partition, record.key, record.value).map_err(TaskError::scratch)
    }

    /// Gives the run's size.
    pub fn store(mut self, task: &TaskContext<'_>, buffers: &MapBuffers) -> Result<u64> {
        let stored = run::store(task, ObjectKind::Shuffle, &mut self.sorter)?;
        buffers.sort_buffers.lock().push(self.sorter.into_buffer());
        Ok(stored)
    }
}

impl RecordSink for ShuffleWriter {
    fn take(&mut self, mut lines: Lines<'_>) -> Result {
        lines.try_for_each(|line| self.push(line))
    }
}
