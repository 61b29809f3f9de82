//! Gives dead letters to the sources, steps and sinks that failed on them, once more.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;
use slatemill_connectors::{RecordValue, encode_record, split_lines};
use slatemill_crds::stream::Subscriber;
use slatemill_sdk::stream::{Event, Json};

use super::chain::OperatorChain;
use super::context::RuntimeContext;
use super::dead_letters::{DeadLetterValue, FailedInput, sink_name};
use crate::error::{EpochError, Result};
use crate::messages::{EventTag, LinePosition};

/// A line of a file under `dead-letters/`.
#[derive(Deserialize)]
struct StoredLetter<'a> {
    key: Cow<'a, str>,
    #[serde(borrow)]
    value: &'a RawValue,
    time: i64,
}

pub struct Replay<'a> {
    pub chain: &'a mut OperatorChain,
    pub context: &'a RuntimeContext,
}

impl Replay<'_> {
    pub fn letters(&mut self, lines: &str) -> Result {
        for line in split_lines(lines.as_bytes()) {
            let malformed = |_| {
                EpochError::job(
                    "state.replay: a file under dead-letters/ has a line that the job did not write",
                )
            };
            let stored: StoredLetter = serde_json::from_slice(line).map_err(malformed)?;
            let letter: DeadLetterValue = serde_json::from_str(stored.value.get()).map_err(malformed)?;
            if letter.is_final || !self.give(&stored, &letter)? {
                let kept =
                    Event::new(&stored.key, Json::trusted(stored.value.get().as_bytes()), stored.time, "");
                self.chain.keep_dead_letter(self.context, kept)?;
            }
        }
        Ok(())
    }

    /// Says whether the job still has what the letter is for.
    fn give(&mut self, stored: &StoredLetter, letter: &DeadLetterValue) -> Result<bool> {
        let (context, tag) = (self.context, EventTag::new(LinePosition::REPLAYED));
        let (spec, graph) = (&context.plan.spec, &context.plan.graph);
        let value = Json::trusted(letter.event.get().as_bytes());
        let event = |stream| Event::new(&stored.key, value, stored.time, &graph.stream(stream).name);
        if let Some(source) = spec.sources.iter().position(|source| source.name == letter.step) {
            let stream = graph.sources[source].outputs[0];
            match value.as_str().filter(|_| letter.stream.is_none()) {
                Some(line) => self.parse(source, stored, line.as_bytes(), tag)?,
                None => self.chain.route(context, stream, &[event(stream)], &[tag])?,
            }
            return Ok(true);
        }
        let is_addressed = |reader: &Subscriber| match *reader {
            Subscriber::Map(step) | Subscriber::Updater(step) => spec.steps[step].name == letter.step,
            Subscriber::Sink(sink) => sink_name(&spec.sinks[sink]) == letter.step,
        };
        // An earlier release did not say which stream it was from, and an edit may have put another in its place.
        let inputs = graph.readers().filter(|(_, reader)| is_addressed(reader));
        let found =
            inputs.min_by_key(|(stream, _)| Some(&*graph.stream(*stream).name) != letter.stream.as_deref());
        let Some((stream, reader)) = found else { return Ok(false) };
        self.chain.deliver(context, stream, reader, &[event(stream)], &[tag]).map(|()| true)
    }

    fn parse(&mut self, source: usize, stored: &StoredLetter, line: &[u8], tag: EventTag) -> Result {
        let (context, mut text) = (self.context, Vec::new());
        let (plan, clock) = (&context.plan, context.tick.clock.wall);
        if plan.sources[source].kind.has_records {
            encode_record(&mut text, Some(stored.time), stored.key.as_bytes(), RecordValue::Json(line));
        } else {
            text.extend(line.iter().chain(b"\n"));
        }
        let (stream, mut routed) = (plan.graph.sources[source].outputs[0], Ok(()));
        plan.sources[source].parser.parse(clock, &text, &mut Vec::new(), |_, parsed| {
            routed = match parsed {
                Ok(parsed) => {
                    let event = Event::new(
                        &parsed.key,
                        parsed.value,
                        parsed.time.unwrap_or(clock),
                        &plan.graph.stream(stream).name,
                    );
                    self.chain.route(context, stream, &[event], &[tag])
                }
                Err((line, cause)) => self.chain.fail(context, FailedInput::Line(source, line), tag, &cause),
            };
        });
        routed
    }
}
