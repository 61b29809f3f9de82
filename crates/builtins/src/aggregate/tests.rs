use serde_json::{Value, json};
use slatemill_sdk::stream::engine::{Effects, OnFailure, SlateState, Slates, Step};

use slatemill_sdk::stream::{Context, Event, Json, Update};
use slatemill_sdk::{Args, Result};

use super::*;

const ALL: &str = "n=count(), some=count(x), sum=sum(x), least=min(x), most=max(x), mean=mean(x), \
    kinds=distinct(x), last=last(x), best=top(x, 2)";

fn aggregation(aggregates: &str) -> Result<Aggregation> {
    Aggregation::new("aggregate", &mut Args::from_iter([("aggregates", aggregates)]))
}

/// Gives the index of a new slate that has had an event for each of `values`.
fn fold(slates: &mut Slates, values: &[Value]) -> u32 {
    let mut effects = Effects::new(Step { outputs: vec![], read: vec![false], on_failure: OnFailure::Stop });
    let (index, mut function) = (slates.push(SlateState::default()), aggregation(ALL).unwrap());
    for value in values.iter().map(|value| json!({"x": value}).to_string()) {
        let event = Event::new("", Json::new(&value).unwrap(), 0, "");
        let call = |ctx: &mut Context| {
            slates.change(index, &event, &mut (), |slate| function.update(&event, slate, ctx))
        };
        assert!(effects.call(0, &event, call).is_continue(), "{:?}", effects.failures());
    }
    index
}

fn result(values: &[Value]) -> Value {
    let mut slates = Slates::new();
    let index = fold(&mut slates, values);
    serde_json::from_slice(slates.get(index).value.unwrap()).unwrap()
}

#[test]
fn nulls_are_skipped_as_in_sql() {
    assert_eq!(
        result(&[json!(3), json!(null), json!(0.5), json!(3.0), json!(1.5)]),
        json!({"n": 5, "some": 4, "sum": 8, "least": 0.5, "most": 3, "mean": 2.0, "kinds": 3, "last": 1.5,
            "best": [{"x": 3.0}, {"x": 3}]})
    );
    assert_eq!(
        result(&[json!(null)]),
        json!({"n": 1, "some": 0, "sum": null, "least": null, "most": null, "mean": null, "kinds": 0, "last": null,
            "best": []})
    );
}

#[test]
fn a_list_that_cannot_be_read_is_refused_at_its_place() {
    for (list, cause) in [
        ("", "cannot be read"),
        ("sum(x)", r#"at "sum(x)""#),
        ("a=sum(x) b=count()", "cannot be read"),
        ("a=sum(x), b=top(x)", r#"at "b=top(x)""#),
        ("a=median(x)", "no aggregate `median`"),
        ("a=sum(x), a=count()", r#""a" twice"#),
    ] {
        let error = aggregation(list).err().unwrap().to_string();
        assert!(error.contains(cause), "{list}: {error}");
    }
}

proptest::proptest! {
    /// Each pane is in up to `span` windows from its first on. One that is in fewer is late.
    #[test]
    fn windows_made_of_panes_equal_those_made_of_events(
        span in 1..8_i64,
        panes in proptest::collection::btree_map(
            (0..30_i64, 0..8_i64),
            proptest::collection::vec(proptest::option::of(0..6), 1..4),
            1..40,
        ),
    ) {
        let panes = std::collections::BTreeMap::from_iter(panes.into_iter().map(|((first, length), values)| {
            ((first + length.min(span), first), Vec::from_iter(values.into_iter().map(Value::from)))
        }));
        let (sliding, mut slates) = (SlidingAggregation(aggregation(ALL).unwrap()), Slates::new());
        let (key, timer) = (slates.push(SlateState::default()), Event::timer("", 0, ""));
        for window in 0..40 {
            for (&(last, first), values) in panes.iter().filter(|((_, first), _)| *first == window) {
                let (index, mut pane) = (fold(&mut slates, values), None);
                slates.change(index, &timer, &mut (), |slate| sliding.pane(slate).map(|found| pane = found)).unwrap();
                slates.change(key, &timer, &mut (), |slate| sliding.add(slate, pane.unwrap(), (first, last))).unwrap();
            }
            let within = panes.iter().filter(|((last, first), _)| (*first..=*last).contains(&window));
            let events = Vec::from_iter(within.flat_map(|(_, values)| values.clone()));
            assert_eq!(slates.get(key).value.is_some(), !events.is_empty());
            if !events.is_empty() {
                let mut found = Vec::new();
                slates.change(key, &timer, &mut (), |slate| sliding.close(slate, window, &mut found)).unwrap();
                assert_eq!(serde_json::from_slice::<Value>(&found).unwrap(), result(&events));
            }
        }
    }
}
