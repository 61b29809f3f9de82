//! Lets files share a task under `reuse`, where a step's result does not show how its input was divided.
//!
//! The cache remembers which pieces have shared a task. Those that are all still there do so again, and only the others
//! are grouped anew. A task is named by what it reads, so this list decides how much is reused, and never an answer.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use slatemill_formats::{Piece, Split};
use xxhash_rust::xxh3::xxh3_64;

use super::cache::{Cache, Expiry};
use crate::stages::{input_version, sizing};
use crate::task::record::digest;
use crate::task::{Result, TaskContext};

/// Some pieces, each by a hash of its place and version.
type Group = Vec<u64>;

/// Of all the jobs that use the cache, and have a step of one name.
#[derive(Default, Serialize, Deserialize)]
struct KnownGroups(Vec<(Group, Expiry)>);

/// Divides anew the `splits` that the step of `task` reads. It remembers the result if that `is_used`.
pub(crate) fn regroup(
    task: &TaskContext<'_>,
    cache: &Cache,
    (splits, slots): (&[Split], u64),
    is_used: bool,
) -> Result<Vec<Split>> {
    let name = digest(("groups", &task.step.spec.name));
    let (KnownGroups(mut known), objects) = task.wait(cache.read(&name))?.unwrap_or_default();
    known.retain(|(_, expiry)| !expiry.has_passed());
    let join = |rest| match task.step.spec.shuffle.by {
        None => sizing::combined_splits(rest, slots, sizing::COMBINED_BYTES),
        Some(_) => rest,
    };
    let splits = with_known_groups(splits, known.iter().map(|(group, _)| group), join);
    if is_used {
        let mut all = BTreeMap::from_iter(known);
        for split in &splits {
            let expiry = all.entry(split.pieces.iter().map(id_of).collect()).or_default();
            *expiry = cache.expiry().max(*expiry);
        }
        task.wait(cache.keep(&name, &objects))?;
        task.wait(cache.write(&name, &KnownGroups(all.into_iter().collect())))?;
    }
    Ok(splits)
}

fn id_of(piece: &Piece) -> u64 {
    xxh3_64(format!("{}{:?}", input_version::of_files([&piece.object]), piece.range).as_bytes())
}

/// Each piece is in one split of the result, and those are in the order of their first pieces. The largest `known`
/// groups are taken first. What they leave of `splits` goes through `join`.
fn with_known_groups<'a>(
    splits: &[Split],
    known: impl Iterator<Item = &'a Group>,
    join: impl FnOnce(Vec<Split>) -> Vec<Split>,
) -> Vec<Split> {
    let mut free = Vec::from_iter(splits.iter().flat_map(|split| &split.pieces).map(Some));
    let places: HashMap<u64, usize> = free.iter().flatten().map(|piece| id_of(piece)).zip(0..).collect();
    let (mut known, mut grouped) = (Vec::from_iter(known), Vec::new());
    known.sort_by_key(|group| std::cmp::Reverse(group.len()));
    for group in known {
        let found = group.iter().map(|id| places.get(id).copied().filter(|place| free[*place].is_some()));
        let found = found.collect::<Option<Vec<_>>>().into_iter().flatten();
        grouped.push(Split { pieces: found.filter_map(|place| free[place].take()).cloned().collect() });
    }
    let mut free = free.into_iter();
    let left = |split: &Split| free.by_ref().take(split.pieces.len()).flatten().cloned().collect();
    let rest = splits.iter().map(left).map(|pieces| Split { pieces });
    grouped.extend(join(rest.filter(|split| !split.pieces.is_empty()).collect()));
    grouped.retain(|split| !split.pieces.is_empty());
    grouped.sort_by_cached_key(|split| {
        (split.pieces[0].object.location.to_string(), split.pieces[0].range.start)
    });
    // A task with no rows still passes their columns on.
    if grouped.is_empty() { splits.into() } else { grouped }
}

#[cfg(test)]
mod tests {
    use slatemill_store::{Location, Object};

    use super::*;

    fn split(files: &[u8]) -> Split {
        let file = |name: &u8| Location::parse(&format!("s3://in/{}", char::from(*name))).unwrap();
        Split { pieces: files.iter().map(|name| Piece::whole(Object::unpinned(file(name), 1))).collect() }
    }

    fn splits(text: &str) -> Vec<Split> {
        text.split(' ').map(|files| split(files.as_bytes())).collect()
    }

    #[test]
    fn whole_groups_stay_and_every_other_piece_is_read_once() {
        for (fresh, known, expected) in [
            ("abc def", "", "abc def"),
            ("abc def", "ac df", "ac b df e"),
            ("ab de", "abc de", "ab de"),
            ("abc def", "b abd cx cd", "abd c ef"),
            ("aab", "aa", "a ab"),
            ("", "a", ""),
        ] {
            let known = Vec::from_iter(splits(known).iter().map(|it| it.pieces.iter().map(id_of).collect()));
            assert_eq!(with_known_groups(&splits(fresh), known.iter(), |rest| rest), splits(expected));
        }
    }
}
