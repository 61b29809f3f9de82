//! What a stream function's process is sent.

use std::io::{self, Write};
use std::ops::Range;

use serde::Serialize;
use slatemill_sdk::stream::Event;

use super::calls::{CallBatch, CallState};
use super::items::ItemReply;
use crate::child::ChildKind;
use crate::python::FrameKind;

/// The requests for a range of calls, written as they become possible.
pub(super) struct RequestWriter {
    child_kind: ChildKind,
    /// The calls that have not been written.
    calls: Range<usize>,
    /// For each slate, the call after the last written one that uses it.
    busy_until: Vec<usize>,
    bytes: Vec<u8>,
    sent: usize,
}

impl RequestWriter {
    pub(super) fn new(child_kind: ChildKind, batch: &CallBatch<'_>, calls: Range<usize>) -> Self {
        let slates = batch.state.as_ref().map_or(0, |state| state.slates.len());
        Self { child_kind, calls, busy_until: vec![0; slates], bytes: Vec::new(), sent: 0 }
    }

    /// The first call that has not been written.
    pub(super) fn written(&self) -> usize {
        self.calls.start
    }

    pub(super) fn unsent(&self) -> &[u8] {
        &self.bytes[self.sent..]
    }

    /// Notes that all but the last `unsent` bytes have been sent.
    pub(super) fn keep_last(&mut self, unsent: usize) {
        if unsent == 0 {
            self.bytes.clear();
        }
        self.sent = self.bytes.len() - unsent;
    }

    /// Writes the requests that can be made once the calls before `unanswered` have been answered.
    pub(super) fn write_ready(&mut self, batch: &CallBatch<'_>, unanswered: usize) -> io::Result<()> {
        match self.child_kind {
            ChildKind::Command => self.write_lines(batch, unanswered),
            ChildKind::Python if self.calls.is_empty() => Ok(()),
            ChildKind::Python => self.write_frames(batch),
        }
    }

    pub(super) fn write_reply(&mut self, reply: &ItemReply) {
        // Writing JSON to memory cannot fail.
        let reply = serde_json::to_vec(reply).unwrap_or_default();
        match self.child_kind {
            ChildKind::Command => self.bytes.extend(reply.into_iter().chain(*b"\n")),
            ChildKind::Python => {
                self.bytes.extend(FrameKind::Json.header(reply.len()).into_iter().chain(reply))
            }
        }
    }

    /// An update carries one event, although its `events` could hold more. An answer does not say which of
    /// several events caused what it emits, and without that, emitted events could not keep source order.
    fn write_lines(&mut self, batch: &CallBatch<'_>, unanswered: usize) -> io::Result<()> {
        let (out, watermark) = (&mut self.bytes, batch.out.watermark());
        for call in self.calls.clone() {
            let event = &batch.events[call];
            if let Some(CallState { slate_of, slates, .. }) = &batch.state {
                let busy_until = &mut self.busy_until[slate_of[call] as usize];
                if *busy_until > unanswered || (batch.is_serial && call > unanswered) {
                    break;
                }
                *busy_until = call + 1;
                out.extend(br#"{"key":"#);
                serde_json::to_writer(&mut *out, event.key())?;
                out.extend(br#","slate":"#);
                out.extend(slates.get(slate_of[call]).value.unwrap_or(b"null"));
                out.extend(br#","events":["#);
                write_event(event, watermark, out)?;
                out.extend(b"]}");
            } else {
                write_event(event, watermark, out)?;
            }
            out.push(b'\n');
            self.calls.start = call + 1;
        }
        Ok(())
    }

    /// Python gets all the calls at once, in columns, and passes each slate from call to call itself. Values
    /// and slates follow as lines, so that one which Python cannot parse fails only its own call.
    fn write_frames(&mut self, batch: &CallBatch<'_>) -> io::Result<()> {
        let (calls, step) = (self.calls.clone(), batch.out.step());
        let events = &batch.events[calls.clone()];
        let mut lines = Vec::new();
        let mut add_line = |json: &[u8]| {
            lines.extend_from_slice(json);
            lines.push(b'\n');
        };
        events.iter().for_each(|event| add_line(event.value().as_bytes()));

        let mut slate_lines = Vec::new();
        if let Some(CallState { slate_of, slates, .. }) = &batch.state {
            let (mut line_of, mut count) = (vec![None; slates.len()], events.len());
            for &slate in &slate_of[calls] {
                slate_lines.push(*line_of[slate as usize].get_or_insert_with(|| {
                    add_line(slates.get(slate).value.unwrap_or(b"null"));
                    count += 1;
                    count - 1
                }));
            }
        }

        let columns = serde_json::to_vec(&Columns {
            outputs: &step.outputs,
            read: &step.read,
            keys: events.iter().map(Event::key).collect(),
            times: events.iter().map(Event::time).collect(),
            streams: events.iter().map(Event::stream).collect(),
            timers: events.iter().map(Event::is_timer).collect(),
            timer_names: (0..)
                .zip(events)
                .filter_map(|(call, event)| Some((call, event.timer_name()?)))
                .collect(),
            has_timers: batch.state.as_ref().is_some_and(|state| !state.slates.policy.is_refused),
            watermark: batch.out.watermark(),
            slate_lines,
            checks_keys: batch.checks_keys,
        })?;
        for (frame, payload) in [(FrameKind::Settings, columns), (FrameKind::Lines, lines)] {
            self.bytes.extend(frame.header(payload.len()));
            self.bytes.extend(payload);
        }
        self.calls.start = self.calls.end;
        Ok(())
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Columns<'a> {
    outputs: &'a [String],
    read: &'a [bool],
    keys: Vec<&'a str>,
    times: Vec<i64>,
    streams: Vec<&'a str>,
    timers: Vec<bool>,
    /// By the index of the call.
    timer_names: Vec<(usize, &'a str)>,
    has_timers: bool,
    watermark: Option<i64>,
    slate_lines: Vec<usize>,
    checks_keys: bool,
}

fn write_event(event: &Event, watermark: Option<i64>, out: &mut Vec<u8>) -> io::Result<()> {
    out.extend(br#"{"key":"#);
    serde_json::to_writer(&mut *out, event.key())?;
    out.extend(br#","value":"#);
    out.extend(event.value().as_bytes());
    write!(out, r#","time":{},"stream":"#, event.time())?;
    serde_json::to_writer(&mut *out, event.stream())?;
    if let Some(watermark) = watermark {
        write!(out, r#","watermark":{watermark}"#)?;
    }
    if let Some(name) = event.timer_name() {
        out.extend(br#","timerName":"#);
        serde_json::to_writer(&mut *out, name)?;
    }
    out.write_all(if event.is_timer() { br#","timer":true}"# } else { b"}" })
}
