use slatemill_sdk::stream::Json;
use slatemill_state::{Layout, SlateStore, StateConfig, TableSpec};
use slatemill_store::{Durability, Location, Stores};

use super::*;
use crate::messages::LinePosition;

#[test]
fn events_leave_in_order_through_memory_spills_and_restarts() {
    let (folder, runtime) = (tempfile::tempdir().unwrap(), tokio::runtime::Runtime::new().unwrap());
    let config = StateConfig {
        stores: Stores::new(runtime.handle().clone(), Durability::Unsynced),
        folder: Location::local(folder.path()).unwrap(),
        scratch: folder.path().into(),
        steps: vec![TableSpec { name: "held".into(), ttl: None }],
        shards: 4,
        groups: vec![(0..4).into()],
        cache_bytes: 32 << 10,
        disk_bytes: 1 << 30,
        batch_bytes: 4 << 10,
        memory: slatemill_memory::Budget::new(64 << 10),
    };
    let (mut random, mut layout) = (fastrand::Rng::with_seed(1), Layout::default());
    let (mut expected, mut found, mut limit, mut held) = (Vec::new(), Vec::new(), 0, 0);
    for base_checkpoint in 0..6 {
        let (slates, mut groups) = runtime.block_on(SlateStore::open(config.clone(), &layout)).unwrap();
        let (group, mut buffers) = (&mut groups[0], [ReorderBuffer::new(0, 4, 8 << 10, base_checkpoint)]);
        for _ in 0..20 {
            for _ in 0..random.usize(..100) {
                let (time, value) = (limit + random.i64(1..40), expected.len().to_string());
                let tag = EventTag::new(LinePosition(expected.len() as u64 / 3));
                let event = Event::new(&value, Json::trusted(value.as_bytes()), time, "in");
                buffers[0].add(&[event], &[tag], None);
                ReorderBuffer::trim_all(&mut buffers, group, 0).unwrap();
                expected.push((time, value));
            }
            limit += if base_checkpoint == 5 { 40 } else { random.i64(0..3) };
            while buffers[0].earliest(group).is_some_and(|time| time <= limit) {
                for held in buffers[0].take(group, limit, 0).unwrap().iter() {
                    let (event, _) = held.open().unwrap();
                    assert_eq!((event.stream(), event.key()), ("in", &*event.value().to_string()));
                    found.push((event.time(), event.key().to_owned()));
                }
                assert!(buffers[0].waiting.bytes() < 24 << 10);
            }
        }
        buffers[0].spill(group, 0).unwrap();
        held += buffers[0].growth;
        assert_eq!(held, (expected.len() - found.len()) as i64);
        layout =
            runtime.block_on(slates.upload(vec![group.freeze()], &base_checkpoint.to_string(), 0)).unwrap();
    }
    expected.sort_by_key(|(time, _)| *time);
    assert_eq!(found, expected);
}
