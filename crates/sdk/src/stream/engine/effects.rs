//! What a batch of calls emitted and counted, and which of them failed.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::stream::emit_buffer::{EmitBuffer, Emitted, OnFailure, Step};
use crate::stream::{Context, Event};
use crate::{Counters, Error, Result};

/// A call that failed, and so had no effect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// The index in the batch of its event.
    pub cause: u32,
    /// What went wrong, with a traceback or the end of stderr if there is one.
    pub message: String,
    /// What status may say of it.
    pub summary: Option<String>,
}

/// Collects the results of a batch in buffers that are used again for the next one.
#[derive(Debug)]
pub struct Effects {
    buffer: EmitBuffer,
    failures: Vec<Failure>,
    counters: Counters,
    running: Arc<AtomicU32>,
}

impl Effects {
    /// Empty buffers for `step`.
    pub fn new(step: Step) -> Self {
        let (failures, counters, running) = Default::default();
        Self { buffer: EmitBuffer::new(step), failures, counters, running }
    }

    /// The step that these are the effects of.
    pub fn step(&self) -> &Step {
        &self.buffer.step
    }

    /// What the calls get as [`Context::watermark`].
    pub fn watermark(&self) -> Option<i64> {
        self.buffer.watermark
    }

    /// Sets that for the next batch.
    pub fn set_watermark(&mut self, watermark: Option<i64>) {
        self.buffer.watermark = watermark;
    }

    /// Sets what a Rust function can look up, by name.
    pub fn set_tables(&mut self, tables: Vec<(String, Arc<crate::batch::Table>)>) {
        self.buffer.tables = tables;
    }

    /// The index in its batch of the event whose call began last. Another thread can name a hung call by it.
    pub fn running(&self) -> Arc<AtomicU32> {
        self.running.clone()
    }

    /// Forgets emitted events and failures. Counters go on until they are taken.
    pub fn clear(&mut self) {
        self.buffer.truncate(0);
        self.failures.clear();
    }

    /// The events emitted on streams that are read, in the order of their causes.
    pub fn emitted(&self) -> impl ExactSizeIterator<Item = Emitted<'_>> {
        self.buffer.emitted()
    }

    /// The calls that failed, in the order of their events.
    pub fn failures(&self) -> &[Failure] {
        &self.failures
    }

    /// What has been counted since the last time, by name.
    pub fn take_counters(&mut self) -> Vec<(String, i64)> {
        std::mem::take(&mut self.counters).iter().map(|(name, total)| (name.to_owned(), total)).collect()
    }

    /// Makes the call for `event`, the batch's event number `cause`, and keeps all of its effects or none.
    /// Breaks if the batch must end here.
    #[inline]
    pub fn call(
        &mut self,
        cause: u32,
        event: &Event,
        function: impl FnOnce(&mut Context) -> Result,
    ) -> ControlFlow<()> {
        self.running.store(cause, Ordering::Relaxed);
        let before = self.buffer.len();
        if let Err(error) = function(&mut Context { buffer: &mut self.buffer, cause, time: event.time() }) {
            self.buffer.truncate(before);
            return self.fail_with(cause, &error);
        }
        self.buffer.move_counts_to(&mut self.counters);
        ControlFlow::Continue(())
    }

    /// Notes that the call for the batch's event number `cause` failed. Breaks if the batch must end here.
    #[cold]
    pub fn fail_with(&mut self, cause: u32, error: &Error) -> ControlFlow<()> {
        let (message, summary) = (error.to_string(), error.summary().map(String::from));
        self.failures.push(Failure { cause, message, summary });
        match self.buffer.step.on_failure {
            OnFailure::Stop => ControlFlow::Break(()),
            OnFailure::Skip => ControlFlow::Continue(()),
        }
    }
}
