use std::collections::BTreeMap;
use std::ops::ControlFlow;

use slatemill_sdk::stream::engine::EntryChanges;

use super::*;

/// The slate is in the second table, and its tree in the first.
fn tree(group: &mut ShardGroup) -> EntryTree<'_> {
    group.load(1, &[(hash(b"key"), b"key")], 0, &mut Vec::new()).unwrap();
    EntryTree::of(group, 0, 0)
}

#[test]
fn a_tree_is_an_ordered_map_through_splits_evictions_and_restarts() {
    for seed in 0..4 {
        let (mut random, mut job) = (fastrand::Rng::with_seed(seed), Job::new(64 << 10));
        let (mut model, mut layout) = (BTreeMap::new(), Layout::default());
        for round in 0..12 {
            let mut worker = job.worker(&[0, SHARDS], &layout).unwrap();
            for _ in 0..12 {
                let mut changes =
                    EntryChanges { keeps_stored: random.u8(..60) > 0, ..EntryChanges::default() };
                let (first, deletes) = (random.u16(..3000), random.u8(..12) < round);
                for _ in 0..random.usize(..200) {
                    let number = first + random.u16(..150);
                    // Long keys make the tree deep.
                    let key = [&number.to_be_bytes()[..], &vec![0; usize::from(number % 7) * 300]].concat();
                    let length = if random.u8(..100) == 0 { 9000 } else { random.usize(..40) };
                    changes.changed.insert(key, (!deletes).then(|| vec![random.u8(..); length]));
                }
                model.retain(|key, _| changes.keeps_stored && !changes.changed.contains_key(key));
                model.extend(
                    changes.changed.iter().filter_map(|(key, value)| Some((key.clone(), value.clone()?))),
                );
                assert_eq!(tree(&mut worker.groups[0]).apply(&changes, None).unwrap(), !model.is_empty());

                let (start, mut found) = (random.u16(..3200).to_be_bytes().to_vec(), Vec::new());
                let mut visit = |key: &[u8], value: &[u8]| {
                    found.push((key.to_vec(), value.to_vec()));
                    ControlFlow::Continue(())
                };
                tree(&mut worker.groups[0]).scan(&start, &mut visit).unwrap();
                assert!(
                    found.iter().map(|(key, value)| (key, value)).eq(model.range(start..)),
                    "seed {seed}"
                );
            }
            layout = job.checkpoint(&mut worker, 0);
        }
        let mut worker = job.worker(&[0, SHARDS], &layout).unwrap();
        let changed = model.into_keys().map(|key| (key, None)).collect();
        assert!(
            !tree(&mut worker.groups[0]).apply(&EntryChanges { keeps_stored: true, changed }, None).unwrap()
        );
        job.checkpoint(&mut worker, 0);
        assert!(!RUNTIME.block_on(worker.slates.merge_all("last", 0)).unwrap().holds("kept"));
    }
}
