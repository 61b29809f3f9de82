use serde_json::{Value, json};
use slatemill_crds::{MapReduceJob, StreamJob};

use crate::JobCache;
use crate::cache::FINISHED_HISTORIES;
use crate::clock::Millis;
use crate::routes::longer;
use crate::series::SAMPLES;
use crate::timeline::SPANS;

fn resource<J: serde::de::DeserializeOwned>(kind: &str, uid: &str, spec: Value, status: Value) -> J {
    let metadata = json!({"name": "job", "uid": uid, "generation": 1});
    let job = json!({
        "apiVersion": "slatemill.dev/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec, "status": status,
    });
    serde_json::from_value(job).unwrap()
}

fn show(cache: &JobCache, uid: &str, status: Value, now: Millis) {
    let spec = json!({
        "input": {"paths": ["in/"]},
        "map": {"command": ["curl", "--user", "SECRET"], "args": {"token": "SECRET"}},
        "output": {"path": "out/"},
        "env": [{"name": "A", "value": "SECRET"}],
        "files": {"a": "SECRET"},
    });
    let job: MapReduceJob = resource("MapReduceJob", uid, spec, status);
    cache.record_at(&job, job.status.as_ref(), now);
}

fn lease(index: u32, attempt: u32, holder: &str) -> Value {
    json!({"task": format!("map-{index}"), "attempt": attempt, "holder": holder, "acquireTime": "2030-01-01T00:00:00Z"})
}

fn spans(cache: &JobCache, uid: &str, now: Millis) -> Vec<Value> {
    cache.history(uid, now).unwrap()["spans"].as_array().unwrap().clone()
}

#[test]
fn each_way_that_a_lease_can_end_is_told_apart() {
    let cache = JobCache::default();
    let mut leases = Vec::from_iter((0..6).map(|index| lease(index, 1, "a")));
    leases.push(lease(4, 2, "b"));
    show(&cache, "u", json!({"leases": leases}), 0);
    let error = json!({"task": "map-1", "attempt": 1, "holder": "a", "message": "boom\nmore", "time": "2030-01-01T00:00:00Z"});
    let retry = |index, failures| json!({"index": index, "lastAttempt": 1, "failures": failures});
    let map = json!({"total": 6, "done": "0,4", "winners": {"2": "4"}, "retries": [retry(1, 1), retry(2, 1), retry(3, 0)]});
    show(&cache, "u", json!({"leases": [lease(5, 1, "a")], "errors": [error], "tasks": {"map": map}}), 100);

    let line = |span: &Value| {
        ["task", "attempt", "end", "outcome", "slow", "message"]
            .map(|field| span[field].to_string())
            .join(" ")
    };
    assert_eq!(
        Vec::from_iter(spans(&cache, "u", 5000).iter().map(|span| line(span).replace('"', ""))),
        [
            "map-0 1 100 done false null",
            "map-1 1 100 failed false boom",
            "map-2 1 100 failed false null",
            "map-3 1 100 lost false null",
            "map-4 1 100 beaten false null",
            "map-4 2 100 done false null",
            "map-5 1 5000 running true null",
        ]
    );
}

#[test]
fn a_hundred_thousand_tasks_stay_in_bounds_with_every_attempt_counted_and_the_straggler_kept() {
    const TASKS: u32 = 100_000;
    let cache = JobCache::default();
    let (mut now, mut attempts) = (0, 0);
    let mut advance = |leases: Vec<Value>, done: u32, took: Millis| {
        let done = done.checked_sub(1).map_or(String::new(), |last| format!("0-{last}"));
        attempts += leases.len() as u64;
        show(&cache, "u", json!({"leases": leases, "tasks": {"map": {"total": TASKS, "done": done}}}), now);
        now += took;
    };
    for first in (0..TASKS).step_by(100) {
        let of =
            |indexes: std::ops::Range<u32>| indexes.map(|n| lease(n, 1, &format!("w{}", n % 8))).collect();
        // Five leases in a hundred end with their tasks undone.
        advance(of(first..first + 5), first, 100);
        advance(Vec::new(), first, 0);
        advance(of(first..first + 99), first, 100);
        advance(of(first + 99..first + 100), first + 99, if first == 500 { 9000 } else { 100 });
    }
    advance(Vec::new(), TASKS, 0);

    let (history, spans) = (cache.history("u", now).unwrap(), spans(&cache, "u", now));
    assert!(spans.len() <= SPANS);
    let sum = |outcome: &str| -> u64 {
        let ended_so = spans.iter().filter(|span| span["outcome"] == outcome);
        ended_so.map(|span| span["count"].as_u64().unwrap()).sum()
    };
    assert_eq!(sum("done"), u64::from(TASKS));
    assert_eq!(sum("done") + sum("lost") + history["dropped"].as_u64().unwrap(), attempts);
    let slow = spans.iter().filter(|span| span["slow"] == true);
    assert_eq!(Vec::from_iter(slow.map(|span| &span["task"])), ["map-599"]);
}

#[test]
fn only_the_newest_finished_jobs_keep_a_history() {
    let cache = JobCache::default();
    for uid in (0..=FINISHED_HISTORIES).map(|n| n.to_string()) {
        show(&cache, &uid, json!({"leases": [lease(0, 1, "a")]}), 0);
        show(&cache, &uid, json!({"phase": "Succeeded"}), 1);
    }
    assert_eq!((spans(&cache, "0", 2).len(), spans(&cache, "1", 2).len()), (0, 1));
    assert_eq!(cache.jobs().len(), FINISHED_HISTORIES + 1);
}

#[test]
fn a_stream_keeps_its_latest_changes_and_none_while_idle() {
    let cache = JobCache::default();
    let spec = json!({"sources": [{"name": "in", "http": {}}], "steps": []});
    for second in 0..2 * SAMPLES as Millis {
        let status = json!({"eventsPerSecond": second.min(1000)});
        let job: StreamJob = resource("StreamJob", "u", spec.clone(), status);
        cache.record_at(&job, job.status.as_ref(), second * 1000);
    }
    let samples = &cache.history("u", 0).unwrap()["samples"];
    assert_eq!(samples.as_array().unwrap().len(), SAMPLES);
    assert_eq!(samples[SAMPLES - 1]["time"], 1_000_000);
}

#[test]
fn a_leader_that_took_over_just_after_the_start_does_not_replace_a_longer_history() {
    let history = |length: Millis, is_late: bool| json!({"watchedFor": length, "beganLate": is_late});
    for own in [history(5000, false), history(5000, true)] {
        assert_eq!(longer(Some(history(4900, true)), own.clone()), own);
        assert_eq!(longer(Some(history(4900, false)), own.clone()), history(4900, false));
    }
    assert_eq!(longer(Some(history(9000, true)), history(5000, true)), history(9000, true));
}

#[test]
fn what_may_hold_a_credential_is_not_shown() {
    let cache = JobCache::default();
    show(&cache, "u", Value::Null, 0);
    let shown = json!(cache.job("u")).to_string();
    assert!(shown.contains("command curl") && !shown.contains("SECRET"), "{shown}");
}
