//! How a job is divided into tasks. Under `reuse` the division stays put as files are added, so that their names do.

use std::ops::Range;

use slatemill_crds::Size;
use slatemill_formats::{Piece, Split};
use xxhash_rust::xxh3::xxh3_64;

use crate::task::{Result, TaskError};

const MIB: u64 = 1 << 20;
/// A tenth over 64 MiB, so that a file just past a multiple of that does not gain a task.
const USUAL_SPLIT_BYTES: u64 = 64 * MIB * 11 / 10;
/// Every reducer reads from every map task, so splits grow rather than exceed this number, or that of [`widest_shuffle`].
const MOST_USUAL_SPLITS: u64 = 2048;
const MOST_SPLITS: u64 = 200_000;
const MOST_USUAL_REDUCERS: u64 = 1000;
const MAX_REDUCERS: u64 = 10_000;
/// What one task may read so that a built-in combines more. It is all done again if that task is lost.
pub(crate) const COMBINED_BYTES: Range<u64> = USUAL_SPLIT_BYTES..1024 * MIB;
/// The same for Python, which may be slow, and whose tasks so grow no larger than those of one large file.
pub(crate) const COMBINED_PYTHON_BYTES: Range<u64> = 32 * MIB..USUAL_SPLIT_BYTES;
/// Under `reuse`, up to this many pieces have a task each, so that a new file has no old one read again.
const MOST_UNGROUPED_PIECES: usize = 16 << 10;
/// The runs of a job with more are spread over prefixes.
pub(crate) const MOST_UNSPREAD_SPLITS: u32 = 100;
/// A shuffle of fewer reads than this is never merged.
const LEAST_MERGED_READS: u64 = 10_000;
/// A merge writes everything once more. That pays only if reads would be tiny, or else small in a large job in a bucket.
const TINY_READ_BYTES: u64 = 64 << 10;
const GOOD_READ_BYTES: u64 = 4 * MIB;
const LARGE_JOB_BYTES: u64 = 100 << 30;
const MOST_MERGED: u64 = 100;
/// Under `reuse`, how many map tasks a merge task has on average.
const STABLE_MERGED: u64 = 32;

/// `is_stable` says that the job has `reuse`, here and below.
pub(crate) fn split_bytes(input_bytes: u64, asked: Option<Size>, is_stable: bool) -> Result<u64> {
    let most_splits = MOST_USUAL_SPLITS.max(widest_shuffle(input_bytes));
    match asked {
        None if is_stable => {
            Ok(USUAL_SPLIT_BYTES * input_bytes.div_ceil(most_splits * USUAL_SPLIT_BYTES).next_power_of_two())
        }
        None => Ok(USUAL_SPLIT_BYTES.max(input_bytes / most_splits)),
        Some(Size(bytes)) if input_bytes / bytes.max(1) <= MOST_SPLITS => Ok(bytes),
        Some(size) => Err(TaskError::job(format!(
            "input.splitSize {} would cut the input into more than {MOST_SPLITS} tasks; raise it or leave it out",
            String::from(size)
        ))),
    }
}

/// How many map tasks, and as many reducers, leave each read of a good size. A cluster that is large enough for a huge
/// input would otherwise idle through the last of a few long tasks.
fn widest_shuffle(input_bytes: u64) -> u64 {
    (input_bytes / (2 * GOOD_READ_BYTES)).isqrt().min(MAX_REDUCERS)
}

/// Small inputs get a reducer for each 16 MiB, so that they too keep several cores busy; large ones, for each 128.
pub(crate) fn usual_reducers(input_bytes: u64, is_stable: bool) -> u32 {
    let one_per = |bytes: u64| (input_bytes + bytes / 2) / bytes;
    let reducers = one_per(16 * MIB)
        .clamp(1, 8)
        .max(one_per(128 * MIB))
        .min(MOST_USUAL_REDUCERS.max(widest_shuffle(input_bytes)));
    if is_stable { 1 << reducers.ilog2() } else { reducers as u32 }
}

/// A number that goes by a piece's place alone, and that JSON and floats can hold.
pub(crate) fn share_of(piece: &Piece) -> u64 {
    xxh3_64(format!("{}@{}", piece.object.location, piece.range.start).as_bytes()) >> 11
}

/// Regroups splits so that where one ends goes by its own last piece, and not by those before it.
pub(crate) fn stable_splits(splits: Vec<Split>) -> Vec<Split> {
    if splits.iter().all(|split| split.pieces.is_empty()) {
        return splits;
    }
    let pieces = Vec::from_iter(splits.into_iter().flat_map(|split| split.pieces));
    let each = pieces.len().div_ceil(MOST_UNGROUPED_PIECES).next_power_of_two() as u64;
    let groups =
        pieces.chunk_by(|piece, next| !share_of(piece).is_multiple_of(each) && next.range.start == 0);
    groups.map(|pieces| Split { pieces: pieces.into() }).collect()
}

/// Joins neighbouring splits, so that each of the job's `slots` gets the same few, if those are of the `wanted` size. A key
/// that they share then goes through the shuffle once.
pub(crate) fn combined_splits(splits: Vec<Split>, slots: u64, wanted: Range<u64>) -> Vec<Split> {
    let bytes: u64 = splits.iter().map(Split::bytes).sum();
    let tasks = bytes.div_ceil(wanted.end).next_multiple_of(slots.max(1));
    if bytes <= tasks * wanted.start || splits.len() as u64 <= tasks {
        return splits;
    }
    let (mut combined, mut before) = (vec![Split { pieces: Vec::new() }; tasks as usize], 0);
    for piece in splits.into_iter().flat_map(|split| split.pieces) {
        let task = ((before + piece.bytes() / 2) / bytes.div_ceil(tasks)).min(tasks - 1);
        before += piece.bytes();
        combined[task as usize].pieces.push(piece);
    }
    combined.retain(|split| !split.pieces.is_empty());
    combined
}

/// A step's shuffle, as the plan can foresee it.
pub(crate) struct ShuffleSize {
    /// For each map task, a number that stays with its input.
    pub maps: Vec<u64>,
    pub reducers: u32,
    pub input_bytes: u64,
    pub is_in_bucket: bool,
    /// Whether merging makes the runs smaller.
    pub recombines: bool,
}

/// For each merge task, the index after its last map task. There are none unless they pay.
pub(crate) fn merges(shuffle: &ShuffleSize, is_stable: bool) -> Vec<u32> {
    let maps = shuffle.maps.len() as u64;
    let reads = maps * u64::from(shuffle.reducers);
    let read_bytes = (shuffle.input_bytes / reads.max(1)).max(1);
    let is_large = shuffle.is_in_bucket && shuffle.input_bytes >= LARGE_JOB_BYTES;
    let has_small_reads = reads >= LEAST_MERGED_READS
        && shuffle.reducers > 4
        && read_bytes < if is_large { GOOD_READ_BYTES } else { TINY_READ_BYTES };
    // A merged run is reused, and spares the reducers of the next job most of their reading.
    if maps <= MOST_MERGED || !(has_small_reads || (is_stable && shuffle.recombines)) {
        return Vec::new();
    }
    let (each, mut ends) = (GOOD_READ_BYTES.div_ceil(read_bytes).min(MOST_MERGED), Vec::new());
    for (end, share) in (1..).zip(&shuffle.maps) {
        let size = u64::from(end - ends.last().unwrap_or(&0));
        let is_full = if is_stable {
            xxh3_64(&share.to_le_bytes()).is_multiple_of(STABLE_MERGED) || size == 8 * STABLE_MERGED
        } else {
            size == each
        };
        ends.extend((is_full || u64::from(end) == maps).then_some(end));
    }
    ends
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shuffle(maps: impl Iterator<Item = u64>, reducers: u32, input_bytes: u64) -> ShuffleSize {
        let maps = maps.collect();
        ShuffleSize { maps, reducers, input_bytes, is_in_bucket: true, recombines: true }
    }

    #[test]
    fn only_a_shuffle_of_many_small_reads_is_merged_and_a_large_one_then_reads_4_mib_at_once() {
        assert_eq!(merges(&shuffle(0..2000, 1000, 2 << 30), false).len(), 20);
        assert!(merges(&shuffle(0..150, 80, 10 << 30), false).is_empty());
        for gib in [101, 300, 1000, 5000, 100_000] {
            let bytes = gib << 30;
            let (maps, reducers) =
                (bytes / split_bytes(bytes, None, false).unwrap(), usual_reducers(bytes, false));
            let merged = merges(&shuffle(0..maps, reducers, bytes), false).len() as u64;
            let runs = if merged == 0 { maps } else { merged };
            assert!(bytes / runs / u64::from(reducers) >= GOOD_READ_BYTES * 9 / 10, "{gib} GiB");
        }
    }

    #[test]
    fn a_huge_sort_has_many_tasks_for_each_of_640_cores() {
        let bytes = 100 * 10_u64.pow(12);
        let maps = bytes / split_bytes(bytes, None, false).unwrap();
        assert!(maps > 5 * 640 && usual_reducers(bytes, false) > 5 * 640);
    }

    #[test]
    fn splits_are_combined_evenly_and_in_order_but_not_in_a_small_job() {
        let file = |number: u64| slatemill_store::Location::parse(&format!("s3://in/{number}")).unwrap();
        let piece = |number| Piece::whole(slatemill_store::Object::unpinned(file(number), 64 * MIB));
        for (files, slots, lengths) in [(16, 4, vec![4; 4]), (48, 2, vec![12; 4]), (3, 4, vec![1; 3])] {
            let splits = (0..files).map(|number| Split { pieces: vec![piece(number)] }).collect();
            let combined = combined_splits(splits, slots, COMBINED_BYTES);
            assert_eq!(Vec::from_iter(combined.iter().map(|split| split.pieces.len())), lengths);
            assert!(combined.into_iter().flat_map(|split| split.pieces).eq((0..files).map(piece)));
        }
    }

    #[test]
    fn under_reuse_a_new_map_task_changes_only_the_merge_that_it_joins() {
        let groups = |maps: Vec<u64>| {
            let ends = merges(&shuffle(maps.iter().copied(), 8, 1 << 30), true);
            Vec::from_iter(
                [0].iter()
                    .chain(&ends)
                    .zip(&ends)
                    .map(|(start, end)| maps[*start as usize..*end as usize].to_vec()),
            )
        };
        let (before, after) =
            (groups((0..1000).filter(|map| *map != 500).collect()), groups((0..1000).collect()));
        assert!(
            (10..100).contains(&before.len())
                && after.iter().filter(|group| !before.contains(group)).count() <= 2
        );
    }
}
