//! Which holder gets which shards.

use std::cmp::Reverse;

/// The holder of each shard. Every holder has some, and the first has shard 0, where the files' ledgers are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Placement(pub Vec<usize>);

/// A shard with this much of one thread's fair share is placed by itself. The others stay in ranges.
const HEAVY: f64 = 0.25;
/// A holder whose heavy shards come this close to its fair share gets no others.
const FULL: f64 = 0.85;

impl Placement {
    /// Ranges of equal length.
    pub fn even(shards: usize, holders: usize) -> Self {
        Self((0..shards).map(|shard| ((shard + 1) * holders - 1) / shards).collect())
    }

    /// Gives each thread about the same load. `threads` has a number for each holder, and no more than there are shards.
    pub fn by_load(load: &[u64], threads: &[u32]) -> Self {
        // Shards that had no load may get some, so they are spread too.
        let least = (load.iter().sum::<u64>() as f64 / load.len() as f64 / 100.0).max(f64::MIN_POSITIVE);
        let weight = |shard: usize| load[shard] as f64 + least;
        let size = |holder: usize| f64::from(threads[holder].max(1));
        let fair = (0..load.len()).map(weight).sum::<f64>() / (0..threads.len()).map(size).sum::<f64>();
        let (mut heavy, light): (Vec<_>, Vec<_>) = (1..load.len()).partition(|s| weight(*s) >= HEAVY * fair);

        let (mut holders, mut assigned) = (vec![0; load.len()], vec![0.0; threads.len()]);
        assigned[0] = weight(0);
        heavy.sort_by_key(|shard| Reverse(load[*shard]));
        for shard in heavy {
            let after = |holder: &usize| (assigned[*holder] + weight(shard)) / size(*holder);
            holders[shard] = (0..threads.len()).min_by(|a, b| after(a).total_cmp(&after(b))).unwrap_or(0);
            assigned[holders[shard]] += weight(shard);
        }

        let mut open = Vec::from_iter(0..threads.len());
        open.sort_by(|a, b| (assigned[*b] / size(*b)).total_cmp(&(assigned[*a] / size(*a))));
        let rest: f64 = light.iter().copied().map(weight).sum();
        let level = |open: &[usize]| {
            (rest + open.iter().map(|h| assigned[*h]).sum::<f64>())
                / open.iter().copied().map(size).sum::<f64>()
        };
        while open.len() > 1 && assigned[open[0]] / size(open[0]) >= FULL * level(&open) {
            open.remove(0);
        }
        open.sort_unstable();
        let (level, mut turn, mut room) = (level(&open), 0, 0.0);
        for shard in light {
            while turn == 0 || (room < weight(shard) / 2.0 && turn < open.len()) {
                room += level * size(open[turn]) - assigned[open[turn]];
                turn += 1;
            }
            holders[shard] = open[turn - 1];
            room -= weight(shard);
        }
        Self(holders).with_none_empty(load, threads.len())
    }

    fn with_none_empty(mut self, load: &[u64], holders: usize) -> Self {
        let mut counts = vec![0; holders];
        self.0.iter().for_each(|holder| counts[*holder] += 1);
        for holder in 0..holders {
            let spare = (1..load.len()).filter(|shard| counts[holder] == 0 && counts[self.0[*shard]] > 1);
            if let Some(shard) = spare.min_by_key(|shard| load[*shard]) {
                counts[std::mem::replace(&mut self.0[shard], holder)] -= 1;
                counts[holder] = 1;
            }
        }
        self
    }

    /// The load on each thread of the busiest holder, as a multiple of the mean.
    pub fn skew(&self, load: &[u64], threads: &[u32]) -> f64 {
        let mut assigned = vec![0.0; threads.len()];
        self.0.iter().zip(load).for_each(|(holder, load)| assigned[*holder] += *load as f64);
        let mean = assigned.iter().sum::<f64>().max(1.0) / f64::from(threads.iter().sum::<u32>().max(1));
        let each =
            assigned.iter().zip(threads).map(|(assigned, threads)| assigned / f64::from(*threads.max(&1)));
        each.fold(0.0, f64::max) / mean
    }

    pub fn shards_of(&self, holder: usize) -> impl Iterator<Item = u32> {
        (0..).zip(&self.0).filter(move |(_, held_by)| **held_by == holder).map(|(shard, _)| shard)
    }
}
