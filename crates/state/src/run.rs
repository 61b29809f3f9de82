//! One run of slates, open for reading.

use std::ops::Range;
use std::path::Path;
use std::sync::OnceLock;

use slatemill_runs::{Extent, KeyHash, Lookup, PointReader, Run};
use slatemill_store::{Location, Object, Result, Stores};

use crate::Shards;
use crate::disk_cache::DiskCache;
use crate::key::{SectionKind, shard_of_section, step_of_section};
use crate::layout::StoredRun;

pub(crate) struct SlateRun {
    run: Run,
    disk_cache: Option<DiskCache>,
    pub shards: Shards,
    /// For each step of the job as it is now, its number in this run.
    steps: Vec<Option<usize>>,
    /// One for each section, read when first needed.
    lookups: Vec<OnceLock<Lookup>>,
}

pub(crate) struct SlateLookup<'a> {
    pub key: &'a [u8],
    pub hash: KeyHash,
    pub shard: u32,
    pub slot: u32,
    pub found: bool,
}

impl SlateRun {
    /// A run that this process wrote, and whose steps are therefore numbered as the job's are.
    pub fn written(run: Run, shards: Shards, steps: usize) -> Self {
        let lookups = run.sections().iter().map(|_| OnceLock::new()).collect();
        Self { run, disk_cache: None, shards, steps: (0..steps).map(Some).collect(), lookups }
    }

    /// Opens a stored run, to count for `shards`. With `scratch`, what is read from S3 is kept there.
    pub async fn open(
        stores: &Stores,
        folder: &Location,
        stored: &StoredRun,
        shards: Shards,
        steps: &[&str],
        scratch: Option<&Path>,
    ) -> Result<Self> {
        let run = Run::open(stores.open(&Object::unpinned(folder.join(&stored.name)?, stored.size))?).await?;
        let scratch = scratch.filter(|_| !run.source().is_local());
        let number = |name: &&str| stored.steps.iter().position(|stored| stored.as_deref() == Some(name));
        Ok(Self {
            disk_cache: scratch.map(|scratch| DiskCache::new(stores, &run, scratch)).transpose()?,
            steps: steps.iter().map(number).collect(),
            ..Self::written(run, shards, 0)
        })
    }

    /// The stored size of the shards for which it counts.
    pub fn weight(&self) -> u64 {
        let sections = self.run.sections().iter();
        sections.filter(|section| self.shards.contains(shard_of_section(section.id))).map(|s| s.bytes()).sum()
    }

    /// Adds that, for each of the job's steps, to `sizes`.
    pub fn add_sizes(&self, sizes: &mut [u64]) {
        let sections = self.run.sections();
        for (size, own) in sizes.iter_mut().zip(&self.steps).filter_map(|(size, own)| Some((size, (*own)?))) {
            let from = |step| sections.partition_point(|section| step_of_section(section.id) < step);
            let counted = sections[from(own)..from(own + 1)].iter();
            let counted = counted.filter(|section| self.shards.contains(shard_of_section(section.id)));
            *size += counted.map(|section| section.bytes()).sum::<u64>();
        }
    }

    /// All of a section, numbered as the job's steps are now.
    pub fn extent(&self, kind: SectionKind, step: usize, shard: u32) -> Option<Extent> {
        let section = self.run.sections()[self.position(kind, step, shard)?];
        Some(self.nearest(section.range()).renumbered(kind.section(step, shard)))
    }

    /// A section from about `key` on.
    pub fn extent_from(
        &self,
        kind: SectionKind,
        step: usize,
        shard: u32,
        key: &[u8],
    ) -> Result<Option<Extent>> {
        let Some(position) = self.position(kind, step, shard) else { return Ok(None) };
        let blocks = self.lookup(position)?.blocks_from(key);
        Ok(Some(self.nearest(blocks).renumbered(kind.section(step, shard))))
    }

    /// Passes the record of each of `wanted` that is here to `take`, with its slot, and marks it found, until
    /// `take` refuses one. `wanted` should be in order of shard. All that must come from S3 comes in two rounds of
    /// requests.
    pub fn find(
        &self,
        step: usize,
        wanted: &mut [SlateLookup],
        point_reader: &mut PointReader,
        take: &mut impl FnMut(u32, &[u8]) -> bool,
    ) -> Result<()> {
        let same_shard = |a: &SlateLookup, b: &SlateLookup| a.shard == b.shard;
        let position = |group: &[SlateLookup]| self.position(SectionKind::Slates, step, group[0].shard);
        let positions = wanted.chunk_by(same_shard).filter_map(position);
        self.fill(positions.map(|position| self.run.sections()[position].lookup_range()))?;

        let mut candidates = Vec::new();
        for group in wanted.chunk_by_mut(same_shard) {
            let Some(position) = position(group) else { continue };
            let lookup = self.lookup(position)?;
            let likely = group.iter_mut().filter(|slate| lookup.may_hold(slate.hash));
            candidates.extend(likely.filter_map(|slate| Some((lookup.block_for(slate.key)?, slate))));
        }
        self.fill(candidates.iter().map(|(block, _)| block.clone()))?;

        for (block, slate) in candidates {
            if let Some(record) = point_reader.find(self.filled().source(), block, slate.key)? {
                if !take(slate.slot, record) {
                    break;
                }
                slate.found = true;
            }
        }
        Ok(())
    }

    fn position(&self, kind: SectionKind, step: usize, shard: u32) -> Option<usize> {
        let id = kind.section(self.steps[step].filter(|_| self.shards.contains(shard))?, shard);
        self.run.sections().binary_search_by_key(&id, |section| section.id).ok()
    }

    fn lookup(&self, position: usize) -> Result<&Lookup> {
        if let Some(lookup) = self.lookups[position].get() {
            return Ok(lookup);
        }
        let section = &self.run.sections()[position];
        self.fill([section.lookup_range()].into_iter())?;
        let lookup = self.filled().lookup(section)?;
        Ok(self.lookups[position].get_or_init(|| lookup))
    }

    fn fill(&self, ranges: impl Iterator<Item = Range<u64>>) -> Result<()> {
        self.disk_cache.as_ref().map_or(Ok(()), |disk_cache| disk_cache.fill(ranges))
    }

    /// Where to read ranges that `fill` was given.
    fn filled(&self) -> &Run {
        self.disk_cache.as_ref().map_or(&self.run, |disk_cache| &disk_cache.run)
    }

    /// A scan reads its bytes once, so it uses the disk cache but does not fill it.
    fn nearest(&self, range: Range<u64>) -> Extent {
        let disk_cache = self.disk_cache.as_ref().filter(|disk_cache| disk_cache.holds(range.clone()));
        Extent::new(disk_cache.map_or(&self.run, |disk_cache| &disk_cache.run).source().clone(), range)
    }
}
