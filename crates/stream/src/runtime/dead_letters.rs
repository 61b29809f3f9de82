//! What becomes of an event that fails.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use slatemill_connectors::{KeyedRecord, RecordValue};
use slatemill_crds::stream::{OnError, SinkSpec, StreamId};
use slatemill_protocol::{Failure, FailureKind};
use slatemill_sdk::stream::{Event, Json};

use super::context::RuntimeContext;
use crate::error::{EpochError, Result};
use crate::messages::EventTag;
use crate::plan::MAX_KEY_BYTES;

pub enum FailedInput<'a> {
    /// A source, and a line that it cannot parse.
    Line(usize, &'a [u8]),
    /// A step, and an event that it cannot take.
    Event(usize, &'a Event<'a>),
    /// A sink, and an event that does not fit it.
    Row(usize, &'a Event<'a>),
    /// A source, and an event that it has given too late. It is set aside whatever `onError` is.
    Late(usize, &'a Event<'a>),
    /// A step, and an event that has come after its window or join had closed. The same holds.
    Missed(usize, &'a Event<'a>),
}

#[derive(Serialize, Deserialize)]
pub struct DeadLetterValue<'a> {
    pub error: Cow<'a, str>,
    /// The source, step or sink that failed.
    pub step: Cow<'a, str>,
    pub origin: Cow<'a, str>,
    /// The event's value, or the line as a string.
    #[serde(borrow)]
    pub event: &'a RawValue,
    /// The event's. A line has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream: Option<Cow<'a, str>>,
    /// Whether a replay passes it over.
    #[serde(default, rename = "final", skip_serializing_if = "std::ops::Not::not")]
    pub is_final: bool,
}

/// What a dead letter calls a sink.
pub fn sink_name(sink: &SinkSpec) -> String {
    format!("sink {}", sink.label())
}

/// The event that stands for a failed one.
pub struct DeadLetter<'a> {
    /// The error stream of the source or step that failed. A sink has none.
    pub stream: Option<StreamId>,
    pub key: Cow<'a, str>,
    pub json: Vec<u8>,
    pub time: i64,
}

impl<'a> DeadLetter<'a> {
    /// Under `onError: stop` it gives the error that halts the job instead. Only `summary` may go to status.
    pub fn new(
        context: &RuntimeContext,
        input: FailedInput<'a>,
        tag: EventTag,
        summary: &str,
        cause: &str,
    ) -> Result<Self> {
        let (plan, origin) = (&context.plan, context.trace.origin(tag.position));
        let (name, streams) = match input {
            FailedInput::Line(source, _) | FailedInput::Late(source, _) => {
                (plan.spec.sources[source].name.clone(), Some(&plan.graph.sources[source]))
            }
            FailedInput::Event(step, _) | FailedInput::Missed(step, _) => {
                (plan.spec.steps[step].name.clone(), Some(&plan.graph.steps[step]))
            }
            FailedInput::Row(sink, _) => (sink_name(&plan.spec.sinks[sink]), None),
        };
        // What has missed a window may have entered others.
        let mut is_final = matches!(input, FailedInput::Missed(..));
        let (key, time, value, failed) = match input {
            FailedInput::Line(source, line) => {
                let record =
                    plan.sources[source].kind.has_records.then(|| KeyedRecord::decode(line)).flatten();
                let text = record.map_or(line, |record| record.value.bytes());
                is_final = str::from_utf8(text).is_err()
                    || record.is_some_and(|it| {
                        matches!(it.value, RecordValue::NotAvro(_) | RecordValue::NotText(_))
                    });
                let key = record
                    .and_then(|record| Json::trusted(record.key).as_str())
                    .filter(|key| key.len() <= MAX_KEY_BYTES);
                let time =
                    record.and_then(|record| record.time).unwrap_or(i64::MAX).min(context.tick.clock.wall);
                (
                    key.unwrap_or_default(),
                    time,
                    serde_json::Value::from(String::from_utf8_lossy(text)).to_string(),
                    None,
                )
            }
            FailedInput::Late(_, event)
            | FailedInput::Missed(_, event)
            | FailedInput::Event(_, event)
            | FailedInput::Row(_, event) => {
                let key = Some(event.key()).filter(|key| key.len() <= MAX_KEY_BYTES).unwrap_or_default();
                (key.into(), event.time(), event.value().to_string(), Some(event))
            }
        };
        if plan.spec.on_error == OnError::Stop
            && !matches!(input, FailedInput::Late(..) | FailedInput::Missed(..))
        {
            let (who, shown) = match input {
                FailedInput::Line(_, line) => {
                    (String::new(), format!("line: {:.300}", String::from_utf8_lossy(line)))
                }
                FailedInput::Row(..) => {
                    (format!("the {name} cannot take an event: "), format!("value: {value:.300}"))
                }
                _ => (format!("step {name:?} failed: "), format!("key: {key:.100}\nvalue: {value:.300}")),
            };
            let fix = "The job holds at its last checkpoint. Fix the function or the data, or set onError: deadLetter.";
            let whole = format!("{who}{}\n{shown}\n{fix}", cause.trim_end());
            let failure = Failure::summarized(FailureKind::Job, format_args!("{who}{summary}\n{fix}"), whole);
            return Err(failure.at(origin).into());
        }

        let event = RawValue::from_string(value).map_err(EpochError::transient)?;
        let json = serde_json::to_vec(&DeadLetterValue {
            error: cause.into(),
            step: name.into(),
            origin: origin.into(),
            event: &event,
            stream: failed.map(|event| event.stream().into()),
            is_final: is_final || failed.is_some_and(Event::is_timer),
        });
        Ok(Self {
            stream: streams.map(|streams| streams.errors),
            key,
            json: json.map_err(EpochError::transient)?,
            time,
        })
    }
}
