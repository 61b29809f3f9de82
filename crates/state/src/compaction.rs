//! Which runs to merge. Only neighbours in age are merged, so that the newest record still wins.

/// Fewer runs than this are not worth merging, unless there are too many in all.
pub(crate) const WORTHWHILE: usize = 6;
/// Above this many runs, some are merged whatever their sizes.
pub(crate) const MOST_RUNS: usize = 10;
const LEAST_WASTE: u64 = 16 << 20;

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

/// Whether to merge all runs, of this `weight`, to be rid of slates that were deleted. Tombstones are too small ever to
/// outweigh the run that holds what they hide.
pub(crate) fn is_wasteful(deleted_bytes: u64, weight: u64) -> bool {
    weight > 0 && deleted_bytes >= weight.max(LEAST_WASTE) / 2
}
