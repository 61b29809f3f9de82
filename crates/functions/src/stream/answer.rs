//! The line that a stream function's process gives for an event, and its effects.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;
use slatemill_sdk::stream::{Context, Items, Json, Slate, replace_lone_surrogates};
use slatemill_sdk::{Error, Result, quote};

use super::calls::{CallBatch, CallState};
use super::items::{ItemChange, ItemReply, Scan};
use crate::credentials::masked;

const NO_STATE: &str = "a map has no `slate` and no `timer`, nor items: make the step an `update`";

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a JSON object")]
struct Answer<'a> {
    #[serde(default, borrow, deserialize_with = "present")]
    slate: Option<&'a RawValue>,
    /// Left out, the timer stays; `null` clears it.
    #[serde(default, deserialize_with = "present")]
    timer: Option<Option<i64>>,
    /// In place of `slate`: it stays as it is.
    #[serde(default)]
    keep: bool,
    /// By name; `null` clears one.
    timers: Option<BTreeMap<String, Option<i64>>>,
    #[serde(borrow)]
    items: Option<Vec<ItemChange<'a>>>,
    /// With either of these the call goes on, and waits for a reply.
    get: Option<Value>,
    scan: Option<Scan>,
    #[serde(borrow)]
    emit: Option<Vec<Emit<'a>>>,
    count: Option<BTreeMap<String, i64>>,
    /// Fails the call without ending the process.
    error: Option<String>,
    /// What status may say of `error`.
    summary: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `key` and `value`")]
struct Emit<'a> {
    #[serde(borrow)]
    key: &'a RawValue,
    #[serde(borrow)]
    value: &'a RawValue,
    to: Option<&'a str>,
    time: Option<i64>,
}

/// Tells a member that is `null` from one that is left out.
fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

pub(super) enum Applied {
    /// The call is over. It breaks if the batch is too.
    Answer(ControlFlow<()>),
    /// The call has read items, and waits for this.
    Read(ItemReply),
}

/// Applies the answer to the batch's event number `call`. An error means that the line is no answer at all,
/// and that nothing has been applied.
pub(super) fn apply(line: &[u8], call: usize, batch: &mut CallBatch<'_>) -> serde_json::Result<Applied> {
    let mut copy = Vec::new();
    let answer: Answer = serde_json::from_slice(replace_lone_surrogates(line, &mut copy))?;
    if answer.get.is_some() || answer.scan.is_some() {
        let state = batch.state.as_mut().ok_or_else(|| Error::new(NO_STATE));
        let read =
            state.and_then(|state| answer.read(&mut state.slates.items(state.slate_of[call], state.stored)));
        return Ok(Applied::Read(read.unwrap_or_else(|error| ItemReply::Error(error.to_string()))));
    }
    let event = &batch.events[call];
    let flow = if batch.defers(call) {
        ControlFlow::Continue(())
    } else if let Some(message) = answer.error {
        let error = answer.summary.into_iter().fold(Error::new(masked(message)), Error::with_summary);
        batch.out.fail_with(call as u32, &error)
    } else {
        batch.out.call(call as u32, event, |ctx| {
            answer.emit_and_count(ctx)?;
            match &mut batch.state {
                Some(CallState { slate_of, slates, stored }) => {
                    slates.change(slate_of[call], event, *stored, |slate| answer.update(slate))
                }
                None if answer.has_state() => Err(Error::public(NO_STATE)),
                None => Ok(()),
            }
        })
    };
    batch.roll_back();
    Ok(Applied::Answer(flow))
}

impl Answer<'_> {
    fn has_state(&self) -> bool {
        self.slate.is_some()
            || self.keep
            || self.timer.is_some()
            || self.timers.is_some()
            || self.items.is_some()
    }

    fn change_items(&self, items: &mut Items) -> Result {
        self.items.iter().flatten().try_for_each(|change| change.apply(items))
    }

    fn read(&self, items: &mut Items) -> Result<ItemReply> {
        self.change_items(items)?;
        match (&self.get, &self.scan) {
            (Some(key), None) => Scan::of_key(key, items),
            (None, Some(scan)) => scan.read(items),
            _ => Err(Error::new("a line has either `get` or `scan`")),
        }
    }

    fn emit_and_count(&self, ctx: &mut Context) -> Result {
        for Emit { key, value, to, time } in self.emit.iter().flatten() {
            let key = json(key).as_key().ok_or_else(|| {
                let (key, allowed) = (quote(key.get().as_bytes()), "a string, a number or a boolean");
                Error::new(format!("the key {key} was emitted, but a key must be {allowed}"))
                    .with_summary(format_args!("a key was emitted that is not {allowed}"))
            })?;
            match (to, *time) {
                (None, None) => ctx.emit(&key, json(value)),
                (None, Some(time)) => ctx.at(time).emit(&key, json(value)),
                (Some(to), None) => ctx.to(to).emit(&key, json(value)),
                (Some(to), Some(time)) => ctx.to(to).at(time).emit(&key, json(value)),
            }?;
        }
        self.count.iter().flatten().for_each(|(name, n)| ctx.count(name, *n));
        Ok(())
    }

    fn update(&self, slate: &mut Slate) -> Result {
        if self.slate.is_some() == self.keep {
            return Err(Error::public(
                "the answer has no `slate`, or has `keep` too: give the new one, null to delete it, or else \"keep\": true",
            ));
        }
        self.change_items(&mut slate.items())?;
        if let Some(timer) = self.timer {
            slate.set_timer(timer);
        }
        self.timers.iter().flatten().for_each(|(name, time)| slate.set_named_timer(name, *time));
        self.slate.map_or(Ok(()), |value| slate.set(json(value)))
    }
}

fn json(raw: &RawValue) -> Json<'_> {
    Json::trusted(raw.get().as_bytes())
}
