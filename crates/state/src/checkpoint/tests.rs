use serde_json::json;
use slatemill_protocol::stream::{CheckpointId, Epoch};
use slatemill_store::{ErrorKind, Location};

use super::folder::{Marker, StateFolder};
use super::garbage::find_garbage;
use super::history::{CheckpointHistory, RetainedCheckpoint, Retention};
use super::manifest::Manifest;

fn folder(uid: &str) -> StateFolder {
    StateFolder::new(&Location::parse("s3://bucket/state").unwrap(), uid).unwrap()
}

fn id(epoch: u64, number: u64) -> CheckpointId {
    CheckpointId { number, epoch: Epoch(epoch) }
}

fn manifest(id: CheckpointId, runs: &[&String]) -> Manifest {
    let run = |name| json!({"name": name, "size": 1, "shards": {"start": 0, "end": 1}, "steps": []});
    let layout = json!({"version": 1, "shards": 1, "clock": 0, "steps": {}, "runs": Vec::from_iter(runs.iter().map(run))});
    Manifest { id, layout: serde_json::from_value(layout).unwrap(), ..Manifest::empty() }
}

#[test]
fn a_sweep_spares_the_last_checkpoint_and_all_that_a_later_epoch_may_commit() {
    let (state, earlier) = (folder("new-uid"), folder("old-uid"));
    let run = |state: &StateFolder, epoch, number| state.stem(id(epoch, number), 0) + ".run";
    let (kept, copied) = (run(&state, 2, 7), run(&earlier, 9, 1));
    let (uncommitted, compacted) = (run(&state, 2, 8), run(&earlier, 9, 2));
    let last = manifest(id(2, 7), &[&kept, &copied]);
    let own = state.manifest(last.id).unwrap().name().to_owned();
    let (live, later, foreign) = (run(&state, 3, 8), run(&state, 4, 8), "notes".into());
    let names = [&kept, &copied, &own, &uncommitted, &compacted, &live, &later, &foreign];
    let swept = |last: &Manifest| {
        let listed = names.iter().map(|name| state.own.join(name).unwrap());
        let garbage =
            find_garbage(&state, listed, &CheckpointHistory::of(last, &state, Retention::LAST), Epoch(3))
                .unwrap();
        Vec::from_iter(garbage.iter().map(|object| object.name().to_owned()))
    };
    assert_eq!(swept(&last), [uncommitted.clone(), compacted.clone()]);
    assert_eq!(swept(&Manifest::empty()), [kept.clone(), own.clone(), uncommitted.clone()]);

    let mut history = CheckpointHistory::of(&last, &state, Retention { newest: 2, ..Retention::LAST });
    assert_eq!(
        history.push(RetainedCheckpoint::new(&manifest(id(3, 8), &[&kept]), &state), &state).unwrap(),
        []
    );
    let retired = history.push(RetainedCheckpoint::new(&manifest(id(3, 9), &[]), &state), &state).unwrap();
    assert_eq!(
        Vec::from_iter(retired.iter().map(Location::name)),
        ["000001-000000000007-2-new-uid", &own, &copied]
    );
}

#[test]
fn a_later_incarnation_outranks_whatever_an_earlier_one_commits() {
    let marker =
        |uid, incarnation, id| Marker::parse(folder(uid).marker(incarnation, id).unwrap().name()).unwrap();
    assert_eq!(marker("a-b", 1, id(2, 30)), Marker { incarnation: 1, id: id(2, 30), uid: "a-b".into() });
    assert!(marker("a", 2, id(1, 5)) > marker("z", 1, id(9, 6)));
}

#[test]
fn a_manifest_that_is_damaged_or_newer_is_refused_by_name() {
    let (manifest, at) = (manifest(id(2, 7), &[]), Location::parse("s3://bucket/m").unwrap());
    let text = String::from_utf8(manifest.encode().unwrap()).unwrap();
    assert_eq!(Manifest::decode(&at, text.as_bytes()).unwrap(), manifest);
    let refusal = |text: &str| Manifest::decode(&at, text.as_bytes()).unwrap_err();
    assert_eq!(refusal(&text.replace(r#""number":7"#, r#""number":8"#)).kind(), ErrorKind::Damaged);
    assert_eq!(refusal(&text[..text.len() / 2]).kind(), ErrorKind::Damaged);
    assert!(refusal(r#"{"version":1}"#).to_string().contains("it has manifest version 1"));
    assert!(refusal(r#"{"version":4}"#).to_string().starts_with("s3://bucket/m: it has manifest version 4"));
}
