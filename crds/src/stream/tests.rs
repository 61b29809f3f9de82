use serde_json::{Value, json};

use super::{Graph, StreamJobSpec, Subscriber};

fn graph(steps: Value, sinks: Value) -> Result<Graph, Vec<String>> {
    let sources = json!([{"name": "keyed", "http": {}, "key": "user"}, {"name": "bare", "http": {}}]);
    let spec: StreamJobSpec =
        serde_json::from_value(json!({"sources": sources, "steps": steps, "sinks": sinks})).unwrap();
    spec.graph().map_err(|problems| problems.iter().map(ToString::to_string).collect())
}

fn updater(name: &str, from: &[&str]) -> Value {
    json!({"name": name, "from": from, "update": {"builtin": "count"}, "outputs": ["more"]})
}

#[test]
fn streams_fan_in_and_out_and_only_steps_on_a_cycle_are_marked() {
    let steps = json!([
        {"name": "key", "from": ["bare"], "map": {"builtin": "keyBy"}},
        updater("a", &["key", "keyed", "b.more"]),
        updater("b", &["a"]),
        updater("after", &["b"]),
    ]);
    let graph = graph(steps, json!([{"from": "a", "files": {"path": "out"}}])).unwrap();
    assert_eq!(graph.steps.iter().map(|step| step.on_cycle).collect::<Vec<_>>(), [false, true, true, false]);
    assert_eq!(
        graph.stream(graph.steps[1].outputs[0]).readers,
        [Subscriber::Updater(2), Subscriber::Sink(0)]
    );
    assert_eq!(graph.stream(graph.steps[2].outputs[1]).name, "b.more");
}

#[test]
fn a_wrong_graph_is_refused_by_name() {
    let reserved =
        json!({"name": "a", "from": ["keyed"], "map": {"builtin": "keyBy"}, "outputs": ["errors"]});
    for (step, expected) in [
        (
            updater("a", &["keyd"]),
            r#"spec.steps[0].from: there is no stream "keyd"; the streams are keyed, bare, a,"#,
        ),
        (updater("a", &["bare"]), r#"the stream "bare" has none; set the source's `key`"#),
        (updater("a", &["keyed.errors"]), r#"the stream "keyed.errors" has none; set the step's `key`"#),
        (updater("a", &["keyed", "keyed"]), r#""keyed" is listed twice"#),
        (updater("bare", &["keyed"]), r#"spec.steps[0].name: "bare" is taken"#),
        (updater("a", &["a.more"]), r#"no source leads to step "a""#),
        (reserved, "the stream a.errors exists already"),
    ] {
        let problems = graph(json!([step]), json!([])).unwrap_err();
        assert!(problems.len() == 1 && problems[0].contains(expected), "{problems:?}");
    }
    let problems = graph(json!([]), json!([{"from": "keyed.x", "files": {"path": "out"}}])).unwrap_err();
    assert!(problems[0].starts_with(r#"spec.sinks[0].from: there is no stream "keyed.x""#), "{problems:?}");
}
