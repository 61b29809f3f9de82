use serde::{Deserialize, Serialize};

use super::engine::{Effects, OnFailure, SlateState, Slates, Step};
use super::{Event, Json};
use crate::{Args, Error, Registry};

struct Outcome {
    /// `value@timer` of the one key, if it changed.
    slate: Option<String>,
    out: Effects,
}

impl Outcome {
    fn emitted(&self) -> Vec<String> {
        let emitted = self.out.emitted();
        emitted.map(|e| format!("{}>{} {} {} @{}", e.cause, e.output, e.key, e.value, e.time)).collect()
    }

    fn failures(&self) -> Vec<(u32, &str)> {
        self.out.failures().iter().map(|failure| (failure.cause, failure.message.as_str())).collect()
    }
}

fn update(registry: &Registry, values: &[&'static str], on_failure: OnFailure) -> Outcome {
    let outputs = vec!["unread".into(), "alerts".into()];
    let mut out = Effects::new(Step { outputs, read: vec![true, false, true], on_failure });
    let event = |(time, value): (i64, &&'static str)| Event::new("k", Json::new(*value).unwrap(), time, "in");
    let (mut slates, events) = (Slates::new(), Vec::from_iter((10..).zip(values).map(event)));
    let slate_of = vec![slates.push(SlateState::default()); values.len()];
    let mut updater = registry.build_updater("history", Args::default()).unwrap();
    updater.update(&events, &slate_of, &mut slates, &mut (), &mut out).unwrap();
    let slate = slates.changed().next().map(|index| {
        let SlateState { value, timer, .. } = slates.get(index);
        let value = value.map_or(Json::NULL, Json::trusted);
        timer.map_or(value.to_string(), |timer| format!("{value}@{timer}"))
    });
    Outcome { slate, out }
}

/// Appends each value to the slate, with every other effect too, and then does what the value says.
fn history(values: &[&'static str], on_failure: OnFailure) -> Outcome {
    #[derive(Default, Serialize, Deserialize)]
    struct History {
        seen: Vec<String>,
    }

    let registry = Registry::new().update("history", |event, slate, ctx| {
        let order: &str = event.value().parse()?;
        let mut history: History = slate.get()?.unwrap_or_default();
        history.seen.push(order.to_owned());
        slate.set(&history)?;
        slate.set_timer(Some(event.time() + 100));
        ctx.count("calls", 1);
        ctx.emit(order, history.seen.len())?;
        ctx.to("unread").emit(order, 0)?;
        match order {
            "fail" => return Err(Error::new("told to")),
            "panic" => panic!("told to {order}"),
            "alert" => ctx.to("alerts").at(7).emit("a", Json::new("[1,\r\n2]")?)?,
            "stray" => ctx.to("alarms").emit("a", 1)?,
            "delete" => slate.delete(),
            "orphan timer" => {
                slate.set(())?;
                slate.set_timer(Some(1));
            }
            _ => {}
        }
        Ok(())
    });
    update(&registry, values, on_failure)
}

#[test]
fn a_call_that_fails_or_panics_changes_emits_and_counts_nothing() {
    let mut outcome = history(&[r#""a""#, r#""fail""#, r#""b""#, r#""panic""#], OnFailure::Skip);
    assert_eq!(outcome.slate.as_deref(), Some(r#"{"seen":["a","b"]}@112"#));
    assert_eq!(outcome.emitted(), ["0>0 a 1 @10", "2>0 b 2 @12"]);
    assert_eq!(outcome.failures(), [(1, "told to"), (3, "the function panicked: told to panic")]);
    assert_eq!(outcome.out.take_counters(), [("calls".to_owned(), 2)]);
}

#[test]
fn stop_ends_the_batch_at_the_first_failure() {
    let outcome = history(&[r#""fail""#, r#""a""#, r#""fail""#], OnFailure::Stop);
    assert_eq!(outcome.failures(), [(0, "told to")]);
    assert_eq!(outcome.slate, None);
}

#[test]
fn a_named_output_gets_its_own_time_and_a_value_on_one_line() {
    assert_eq!(history(&[r#""alert""#], OnFailure::Stop).emitted(), ["0>0 alert 1 @10", "0>2 a [1,  2] @7"]);
}

#[test]
fn an_unknown_output_is_refused_with_the_known_ones() {
    assert_eq!(
        history(&[r#""stray""#], OnFailure::Stop).failures(),
        [(0, r#"the step has no output "alarms": add it to `outputs`, which is [unread, alerts]"#)]
    );
}

#[test]
fn a_timer_goes_with_its_slate_and_can_be_set_without_one() {
    assert_eq!(history(&[r#""a""#, r#""delete""#], OnFailure::Stop).slate.unwrap(), "null");
    assert!(history(&[r#""orphan timer""#], OnFailure::Stop).slate.unwrap().starts_with("null@"));
}
