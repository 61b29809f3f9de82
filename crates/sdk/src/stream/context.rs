//! How a stream function emits and counts.

use super::ToJson;
use super::emit_buffer::EmitBuffer;
use crate::batch::Table;
use crate::{Error, Result};

/// One call's way to the step's streams and to the job's counters.
pub struct Context<'a> {
    pub(super) buffer: &'a mut EmitBuffer,
    pub(super) cause: u32,
    pub(super) time: i64,
}

impl Context<'_> {
    /// Emits an event on the step's own stream, with the time of the event that caused it.
    #[inline]
    pub fn emit(&mut self, key: &str, value: impl ToJson) -> Result {
        self.at(self.time).emit(key, value)
    }

    /// Picks one of the step's `outputs` to emit on.
    pub fn to<'c>(&'c mut self, output: &'c str) -> Output<'c> {
        self.at(self.time).to(output)
    }

    /// Picks the time, in milliseconds since 1970, to emit with.
    #[inline]
    pub fn at(&mut self, time: i64) -> Output<'_> {
        Output { buffer: self.buffer, cause: self.cause, name: None, time }
    }

    /// Whether a step or a sink reads the step's own stream. If none does, [`Context::emit`] drops the
    /// event, so a function can skip making it.
    #[inline]
    pub fn is_read(&self) -> bool {
        self.buffer.is_read(0)
    }

    /// Under `eventTime`, the time that the step's inputs have come to, once there is one. It depends on when events
    /// arrive, so a result that rests on it can differ between two runs.
    pub fn watermark(&self) -> Option<i64> {
        self.buffer.watermark
    }

    /// One of the job's `tables`.
    pub fn table(&self, name: &str) -> Result<&Table> {
        let found = self.buffer.tables.iter().find(|(own, _)| own == name);
        found
            .map(|(_, table)| &**table)
            .ok_or_else(|| Error::public("the function asked for a table that the job lacks"))
    }

    /// Adds `n` to one of the job's counters.
    #[inline]
    pub fn count(&mut self, name: &str, n: i64) {
        self.buffer.count(name, n);
    }
}

/// A stream and a time to emit with, as in `ctx.to("alerts").at(noon).emit(key, value)`.
#[must_use = "nothing is sent until `emit` is called"]
pub struct Output<'a> {
    buffer: &'a mut EmitBuffer,
    cause: u32,
    name: Option<&'a str>,
    time: i64,
}

impl<'a> Output<'a> {
    /// Picks one of the step's `outputs`.
    pub fn to(self, output: &'a str) -> Self {
        Self { name: Some(output), ..self }
    }

    /// Picks the time, in milliseconds since 1970.
    pub fn at(self, time: i64) -> Self {
        Self { time, ..self }
    }

    /// Emits an event. It is an error if the step has no such output.
    #[inline]
    pub fn emit(&mut self, key: &str, value: impl ToJson) -> Result {
        let output = self.name.map_or(Ok(0), |name| self.buffer.output_named(name))?;
        self.buffer.push(self.cause, output, key, &value, self.time)
    }
}
