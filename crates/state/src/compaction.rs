//! Which runs to merge. Only neighbours in age are merged, so that the newest record still wins.

/// Fewer runs than this are not worth merging, unless there are too many in all.
pub(crate) const WORTHWHILE: usize = 6;
/// Above this many runs, some are merged whatever their sizes.
pub(crate) const MOST_RUNS: usize = 10;
const LEAST_WASTE: u64 = 16 << 20;
const WASTE_PER_NEWEST: u64 = 4;

/// Given the weights of the runs that are free to be merged, oldest first, and the number of runs in all,
/// the first of the newest few to merge now.
pub(crate) fn choose(weights: &[u64], all: usize) -> Option<usize> {
    let first = of_like_size(weights, 1);
    if weights.len() - first >= WORTHWHILE {
        return Some(first);
    }
    (all > MOST_RUNS && weights.len() >= 2).then(|| of_like_size(weights, 2))
}

/// The oldest run that weighs no more than all newer ones together, so that merging from there at least
/// doubles it: a record is rewritten a logarithmic number of times. Includes the `fewest` newest in any case.
pub(crate) fn of_like_size(weights: &[u64], fewest: usize) -> usize {
    let mut newer: u64 = weights.iter().sum();
    let outweighed = weights.iter().position(|&weight| {
        newer -= weight;
        weight <= newer
    });
    outweighed.unwrap_or(usize::MAX).min(weights.len().saturating_sub(fewest))
}

/// Whether to merge all runs, of these `weights`, to be rid of slates that were deleted. Tombstones are too small ever to
/// outweigh the run that holds what they hide. A large newest run puts it off: where each checkpoint replaces the held
/// events of the last, every one would be written twice.
pub(crate) fn is_wasteful(deleted_bytes: u64, weights: &[u64]) -> bool {
    let weight: u64 = weights.iter().sum();
    let is_worthwhile = weights.last().is_some_and(|newest| deleted_bytes >= newest * WASTE_PER_NEWEST);
    is_worthwhile && deleted_bytes >= weight.max(LEAST_WASTE) / 2
}

#[test]
fn waste_is_merged_away_once_it_is_half_of_all_and_far_more_than_the_newest_run() {
    let is_due = |deleted: u64, mib: &[u64]| {
        is_wasteful(deleted << 20, &Vec::from_iter(mib.iter().map(|it| it << 20)))
    };
    assert_eq!(
        [is_due(40, &[40, 1]), is_due(40, &[90, 1]), is_due(4, &[4, 0]), is_due(40, &[])],
        [true, false, false, false]
    );
    assert_eq!([is_due(40, &[40; 2]), is_due(160, &[40; 5])], [false, true]);
}
