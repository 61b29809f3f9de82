use slatemill_sdk::stream::engine::{
    BatchUpdate, Effects, Interruption, OnFailure, SlateState, Slates, Step,
};
use slatemill_sdk::stream::{Event, Json};

use super::*;
use crate::factory::CALL_DEADLINE;

/// An updater that appends each value to its slate, and then does what the value says.
const APP: &str = r#"
import json, os, sys, time

def misbehave(order):
    if order == "raise":
        raise ValueError("told to")
    if order == "crash":
        print("last words", file=sys.stderr, flush=True)
        os._exit(7)
    if order == "hang":
        time.sleep(600)
    if order == "slow":
        time.sleep(0.2)
    if order == "crash once" and not os.path.exists(marker := os.path.realpath(__file__) + ".crashed"):
        open(marker, "w").close()
        os._exit(7)

def journal(event, slate, ctx):
    slate = slate or []
    slate.append("timer" if event.timer else event.value)
    ctx.emit(event.key, len(slate))
    ctx.count("calls")
    ctx.timer(event.time + 100)
    misbehave(event.value)
    return ctx.DELETE if event.value == "delete" else slate

def route(event, ctx):
    ctx.emit(42, [event.key, event.value, event.stream, ctx.args["n"]])
    ctx.emit("é\n", "\ud800", to="alerts", time=7.9)

def run(event, slate, ctx):
    return eval(event.value)

if __name__ == "__main__":
    for line in sys.stdin:
        request = json.loads(line)
        slate = request["slate"] or []
        try:
            for event in request["events"]:
                slate.append("timer" if event.get("timer") else event["value"])
                misbehave(event["value"])
            answer = {
                "slate": None if event["value"] == "delete" else slate,
                "emit": [{"key": request["key"], "value": len(slate)}],
                "count": {"calls": 1},
                "timer": event["time"] + 100,
            }
        except ValueError as error:
            answer = {"error": f"ValueError: {error}"}
        print(json.dumps(answer, separators=(",", ":")), flush=True)
"#;

fn journals() -> [Function; 2] {
    [python("app:journal"), function(json!({"command": ["python3", "app.py"]}))]
}

fn app(call_deadline: Duration) -> Worker {
    let mut worker = worker(&[("app.py", APP)]);
    worker.functions.call_deadline = call_deadline;
    worker
}

fn effects(on_failure: OnFailure) -> Effects {
    Effects::new(Step { outputs: vec!["alerts".into()], read: vec![true, true], on_failure })
}

fn emitted(out: &Effects) -> Vec<String> {
    out.emitted().map(|e| format!("{}>{} {} {} @{}", e.cause, e.output, e.key, e.value, e.time)).collect()
}

#[derive(Debug)]
struct Updated {
    /// `value@timer` for the keys `a` and `b`.
    slates: Vec<String>,
    out: Effects,
}

impl Updated {
    fn failed(&self) -> Vec<u32> {
        self.out.failures().iter().map(|failure| failure.cause).collect()
    }

    fn message(&self, failure: usize) -> &str {
        &self.out.failures()[failure].message
    }
}

/// Gives the orders to the keys `a` and `b` in turn, at the times 0, 1, 2 and so on.
fn update(
    updater: &mut dyn BatchUpdate,
    orders: &[&str],
    on_failure: OnFailure,
) -> Result<Updated, Interruption> {
    let values: Vec<_> = orders.iter().map(|order| json!(order).to_string()).collect();
    let event = |(time, value): (usize, _)| match (["a", "b"][time % 2], orders[time]) {
        (key, "timer") => Event::timer(key, time as i64, "in"),
        (key, _) => Event::new(key, Json::new(value).unwrap(), time as i64, "in"),
    };
    let events: Vec<_> = values.iter().enumerate().map(event).collect();
    let (mut slates, mut out) = (Slates::new(), effects(on_failure));
    let both =
        [SlateState::default(), SlateState { value: Some(b"[0]"), timer: Some(-1), ..SlateState::default() }]
            .map(|state| slates.push(state));
    let slate_of: Vec<_> = both.into_iter().cycle().take(events.len()).collect();
    updater.update(&events, &slate_of, &mut slates, &mut (), &mut out)?;
    let show = |SlateState { value, timer, .. }| {
        format!("{}@{}", value.map_or(Json::NULL, Json::trusted), json!(timer))
    };
    Ok(Updated { slates: both.map(|index| show(slates.get(index))).into(), out })
}

fn skipping(function: &Function, deadline: Duration, orders: &[&str]) -> Result<Updated, Interruption> {
    let worker = app(deadline);
    let mut updater = worker.functions.stream_update(function, &CancelToken::new()).unwrap();
    update(&mut *updater, orders, OnFailure::Skip)
}

const SHORT: Duration = Duration::from_secs(3);

#[test]
fn slates_timers_and_causes_follow_the_events_in_order() {
    for function in journals() {
        let mut updated = skipping(&function, CALL_DEADLINE, &["x", "y", "timer", "delete", "z"]).unwrap();
        assert_eq!(updated.slates, [r#"["x","timer","z"]@104"#, "null@null"]);
        let expected = ["0>0 a 1 @0", "1>0 b 2 @1", "2>0 a 2 @2", "3>0 b 3 @3", "4>0 a 3 @4"];
        assert_eq!(emitted(&updated.out), expected);
        assert_eq!(updated.out.take_counters(), [("calls".to_owned(), 5)]);
    }
}

#[test]
fn an_event_that_raises_crashes_or_hangs_is_alone_in_having_no_effect() {
    for function in journals() {
        let mut updated =
            skipping(&function, SHORT, &["1", "2", "raise", "3", "4", "crash", "5", "hang", "6"]).unwrap();
        assert_eq!(updated.failed(), [2, 5, 7]);
        assert!(updated.message(0).starts_with("ValueError: told to"), "{}", updated.message(0));
        assert_mentions(updated.message(1), &["exited with code 7: last words"]);
        assert_mentions(updated.message(2), &["no answer within 3s"]);
        assert_eq!(updated.slates, [r#"["1","4","5","6"]@108"#, r#"[0,"2","3"]@103"#]);
        assert_eq!(updated.out.emitted().map(|event| event.cause).collect::<Vec<_>>(), [0, 1, 3, 4, 6, 8]);
        assert_eq!(updated.out.take_counters(), [("calls".to_owned(), 6)]);
    }
}

#[test]
fn the_failing_event_is_found_in_a_batch_far_larger_than_a_pipe() {
    let mut orders = vec!["delete"; 20_000];
    (orders[0], orders[12_345]) = ("crash", "crash");
    for function in journals() {
        let updated = skipping(&function, CALL_DEADLINE, &orders).unwrap();
        assert_eq!(updated.failed(), [0, 12_345]);
        assert!(updated.out.emitted().map(|event| event.cause).eq((1..20_000).filter(|&n| n != 12_345)));
    }
}

#[test]
fn a_crash_that_does_not_recur_costs_no_event() {
    for function in journals() {
        let updated = skipping(&function, CALL_DEADLINE, &["1", "2", "crash once"]).unwrap();
        assert_eq!(updated.out.failures(), []);
        assert_eq!(updated.slates[0], r#"["1","crash once"]@102"#);
    }
}

#[test]
fn python_is_started_again_once_if_it_is_killed_while_it_loads() {
    let always = "import os\nos.kill(os.getpid(), 9)";
    let once = "import os\nfrom app import *\nif not os.path.exists(mark := os.path.realpath(__file__) + '.killed'):\n \
                open(mark, 'w'); import always";
    let worker = worker(&[("app.py", APP), ("once.py", once), ("always.py", always)]);
    let run = |target| {
        let mut updater = worker.functions.stream_update(&python(target), &CancelToken::new()).unwrap();
        update(&mut *updater, &["1"], OnFailure::Skip)
    };
    assert_eq!(run("once:journal").unwrap().slates[0], r#"["1"]@100"#);
    assert_mentions(&run("always:journal").unwrap_err().to_string(), &["could not be loaded", "SIGKILL"]);
}

#[test]
fn the_deadline_is_for_a_call_and_not_for_a_batch() {
    assert_eq!(skipping(&python("app:journal"), SHORT, &["slow"; 20]).unwrap().out.failures(), []);
}

#[test]
fn stop_names_the_first_failure_and_the_function_works_again() {
    for function in journals() {
        let worker = app(CALL_DEADLINE);
        let mut updater = worker.functions.stream_update(&function, &CancelToken::new()).unwrap();
        for bad in ["raise", "crash"] {
            assert_eq!(update(&mut *updater, &["1", bad, "2", bad], OnFailure::Stop).unwrap().failed(), [1]);
            assert_eq!(update(&mut *updater, &["3"], OnFailure::Stop).unwrap().slates[0], r#"["3"]@100"#);
        }
    }
}

#[test]
fn a_python_slate_is_json_between_calls_and_mistakes_are_named() {
    let orders = [
        "{1: (2,)}",
        "None",
        "{'was': slate['1']}",
        "float('nan')",
        "ctx.emit(None, 1)",
        "ctx.emit('k', 1, to='x')",
    ];
    let updated = skipping(&python("app:run"), CALL_DEADLINE, &orders).unwrap();
    assert_eq!(updated.slates, [r#"{"was":[2]}@null"#, "[0]@-1"]);
    assert_eq!(updated.failed(), [1, 3, 4, 5]);
    let causes =
        ["returned None: return the new slate", "not JSON compliant", "a key must be", "no output 'x'"];
    for (failure, cause) in causes.into_iter().enumerate() {
        assert_mentions(updated.message(failure), &[cause]);
    }
}

#[test]
fn a_slate_whose_keys_collide_fails_its_event_and_reaches_no_later_call() {
    let orders = ["{7: 1}", "1", "{**slate, 7: 2}", "2", "{**slate, 'was': slate['7']}"];
    let command = "import json, sys\nfor r in map(json.loads, sys.stdin):\n \
                   print(json.dumps({'slate': eval(r['events'][0]['value'], r)}, separators=',:'), flush=True)";
    for function in [python("app:run"), function(json!({"command": ["python3", "-c", command]}))] {
        let updated = skipping(&function, CALL_DEADLINE, &orders).unwrap();
        assert_eq!(updated.slates, [r#"{"7":1,"was":1}@null"#, "2@-1"]);
        assert_eq!(updated.failed(), [2]);
        assert_mentions(updated.message(0), &["str(key)"]);
    }
}

#[test]
fn maps_emit_with_keys_as_strings_to_named_outputs() {
    let answer = r#"{"emit":[{"key":42,"value":["k",{"a":1},"in",1]},{"key":"é\n","value":"\ud800","to":"alerts","time":7}]}"#;
    let request = r#"{"key":"k","value":{"a":1},"time":5,"stream":"in"}"#;
    let script =
        format!(r#"while read -r line; do [ "$line" = '{request}' ] && printf '%s\n' '{answer}'; done"#);
    for function in [function(json!({"python": "app:route", "args": {"n": 1}})), sh(&script)] {
        let (worker, mut out) = (app(CALL_DEADLINE), effects(OnFailure::Stop));
        let event = Event::new("k", Json::new(r#"{"a":1}"#).unwrap(), 5, "in");
        worker.functions.stream_map(&function, &CancelToken::new()).unwrap().map(&[event], &mut out).unwrap();
        assert_eq!(emitted(&out), [r#"0>0 42 ["k",{"a":1},"in",1] @5"#, "0>1 é\n \"\\ufffd\" @7"]);
    }
}

#[test]
fn a_value_that_python_cannot_parse_fails_alone() {
    let deep = "[".repeat(100_000) + &"]".repeat(100_000);
    let events = ["1", &deep, "2"].map(|value| Event::new("k", Json::trusted(value.as_bytes()), 0, "in"));
    let (worker, mut out) = (app(CALL_DEADLINE), effects(OnFailure::Skip));
    let route = function(json!({"python": "app:route", "args": {"n": 1}}));
    worker.functions.stream_map(&route, &CancelToken::new()).unwrap().map(&events, &mut out).unwrap();
    assert_eq!(out.emitted().map(|event| event.cause).collect::<Vec<_>>(), [0, 0, 2, 2]);
    assert_mentions(&out.failures()[0].message, &["RecursionError"]);
}

#[test]
fn an_answer_that_makes_no_sense_is_quoted() {
    for (answer, cause) in
        [("hello", "gave the answer \"hello\""), (r#"{"emits":[]}"#, "`emits`"), ("{}", "no `slate`")]
    {
        let function = sh(&format!("while read -r line; do echo '{answer}'; done"));
        assert_mentions(skipping(&function, CALL_DEADLINE, &["1"]).unwrap().message(0), &[cause]);
    }
}

#[test]
fn a_function_that_cannot_run_at_all_costs_no_event() {
    let twice = r#"while read -r line; do printf '{"slate":1}\n{"slate":2}\n'; done"#;
    let buffered = "import sys\nsys.stdin.read()\nprint('{}')";
    for (function, cause) in [
        (python("app:nothing"), "no function 'nothing'"),
        (function(json!({"command": ["no-such-program"]})), "not found"),
        (function(json!({"command": ["python3", "-c", "import nothing"]})), "No module named 'nothing'"),
        (sh("true"), "code 0 without answering"),
        (function(json!({"command": ["python3", "-c", buffered]})), "flush stdout"),
        (sh(twice), "more lines than it was sent"),
    ] {
        let interruption = skipping(&function, SHORT, &["1"]).unwrap_err();
        assert_mentions(&interruption.to_string(), &[cause]);
    }
}

#[test]
fn cancelling_ends_a_call_that_hangs() {
    let (worker, cancel) = (app(Duration::from_secs(600)), CancelToken::new());
    let started = worker.scratch.path().join("started");
    let function = function(json!({"command": ["sh", "-c", r#"read _; touch "$0"; sleep 600"#, started]}));
    let mut updater = worker.functions.stream_update(&function, &cancel).unwrap();
    let call = std::thread::spawn(move || update(&mut *updater, &["1"], OnFailure::Skip));
    wait_until("the call has begun", || started.exists());
    cancel.cancel();
    assert_eq!(call.join().unwrap().unwrap_err(), Interruption::Cancelled);
}
