use slatemill_sdk::Args;
use slatemill_sdk::stream::engine::{Effects, OnFailure, SlateState, Slates, Step};

use super::*;

fn effects() -> Effects {
    Effects::new(Step { outputs: Vec::new(), read: vec![true], on_failure: OnFailure::Skip })
}

fn events<'a>(values: &[&'a str]) -> Vec<Event<'a>> {
    (10..).zip(values).map(|(time, value)| Event::new("k", Json::new(*value).unwrap(), time, "in")).collect()
}

fn field(path: &str) -> Args {
    Args::from_iter([("field", path)])
}

fn emitted(out: &Effects) -> Vec<String> {
    out.emitted().map(|e| format!("{}>{} {} {} @{}", e.cause, e.output, e.key, e.value, e.time)).collect()
}

fn failures(out: &Effects) -> Vec<(u32, &str)> {
    out.failures().iter().map(|failure| (failure.cause, failure.message.as_str())).collect()
}

/// The slate that an updater leaves for one key, and its effects.
fn builtin(name: &str, args: Args, values: &[&str]) -> (String, Effects) {
    let (mut slates, mut out) = (Slates::new(), effects());
    let slate_of = vec![slates.push(SlateState::default()); values.len()];
    let mut updater = crate::registry().build_updater(name, args).unwrap();
    updater.update(&events(values), &slate_of, &mut slates, &mut (), &mut out).unwrap();
    let SlateState { value: slate, timer, .. } = slates.get(slates.changed().next().unwrap());
    assert_eq!(timer, None);
    (Json::trusted(slate.unwrap()).to_string(), out)
}

#[test]
fn key_by_keeps_the_value_and_names_a_field_that_is_no_key() {
    let mut out = effects();
    let values = [r#"{"a": {"b": 42}}"#, r#"{"a":{"b":"x\ty"}}"#, r#"{"a":1}"#, r#"{"a":{"b":null}}"#];
    let mut key_by = crate::registry().build_stream_mapper("keyBy", field("a.b")).unwrap();
    key_by.map(&events(&values), &mut out).unwrap();
    assert_eq!(emitted(&out), [format!("0>0 42 {} @10", values[0]), format!("1>0 x\ty {} @11", values[1])]);
    assert_eq!(failures(&out)[0], (2, "the event has no field `a.b`"));
    assert!(failures(&out)[1].1.starts_with(r#"the field `a.b` is "null""#));
}

#[test]
fn count_and_last_emit_each_new_slate() {
    assert_eq!(emitted(&builtin("count", Args::default(), &["{}", "7"]).1), ["0>0 k 1 @10", "1>0 k 2 @11"]);
    let (_, out) = builtin("last", Args::default(), &["{}", "[7]"]);
    assert_eq!(emitted(&out), ["0>0 k {} @10", "1>0 k [7] @11"]);
    assert_eq!(builtin("last", field("a"), &[r#"{"a":"x"}"#]).0, r#""x""#);
}

#[test]
fn sums_are_exact() {
    let sum = |values| builtin("sum", Args::default(), values).0;
    assert_eq!(sum(&["9223372036854775807", "9223372036854775807", "1"]), "18446744073709551615");
    assert_eq!(sum(&["0.1", "0.2", "-1"]), "-0.7");
}

#[test]
fn stats_stays_exact_beyond_64_bits() {
    let stats = |values| builtin("stats", Args::default(), values).0;
    assert_eq!(stats(&["-7", "3", "-0"]), r#"{"count":3,"sum":-4,"min":-7,"max":3}"#);
    assert_eq!(
        stats(&["2", "9223372036854775807", "1"]),
        r#"{"count":3,"sum":9223372036854775810,"min":1,"max":9223372036854775807}"#
    );
}

#[test]
fn stats_skips_nothing_in_silence() {
    let values = [r#"{"n":5}"#, r#"{"n":"6 kg"}"#, r#"{"n":"-2.5"}"#, "{}", r#"{"n":9}"#];
    let (slate, out) = builtin("stats", field("n"), &values);
    assert_eq!(slate, r#"{"count":3,"sum":11.5,"min":-2.5,"max":9}"#);
    assert!(failures(&out)[0].1.starts_with("the field `n`: "));
    assert_eq!(failures(&out)[1], (3, "the event has no field `n`"));
}
