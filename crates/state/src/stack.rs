//! Several runs read as one state, in which the newest record of a key hides the others.

use std::io::Write;
use std::path::Path;

use slatemill_runs::{
    Cursor, Extent, ExtentMerge, Merge, PointReader, RunWriter, Scan, Scratch, Sorter, merge_extents,
};
use slatemill_store::{Error, Result};

use crate::key::{SectionKind, encode_timer};
use crate::page::PageBuilder;
use crate::record::{Expiry, Pruning, SlateRecord};
use crate::run::{SlateLookup, SlateRun};
use crate::{PageRequest, Shards, SlatePage, StateConfig};

/// What the merge for a reader of all slates may hold.
const EXPORT_BYTES: usize = 64 << 20;

/// Runs from newest to oldest.
pub(crate) struct RunStack<'a>(pub Vec<&'a SlateRun>);

impl RunStack<'_> {
    /// Passes the newest record of each of `wanted` to `take`, and leaves those that have none. Once `take` has
    /// refused a record it must refuse all, and what is left says nothing.
    pub fn find(
        &self,
        step: usize,
        wanted: &mut Vec<SlateLookup>,
        point_reader: &mut PointReader,
        mut take: impl FnMut(u32, &[u8]) -> bool,
    ) -> Result<()> {
        wanted.sort_unstable_by_key(|slate| slate.shard);
        for run in &self.0 {
            // Planted fault (stream, ignore): a slate that cannot be read is taken for empty.
            run.find(step, wanted, point_reader, &mut take)?;
            wanted.retain(|slate| !slate.found);
        }
        Ok(())
    }

    /// One shard's section from about `key` on, across the runs.
    pub fn from(
        &self,
        kind: SectionKind,
        step: usize,
        shard: u32,
        key: &[u8],
    ) -> Result<Newest<Merge<Scan>>> {
        let extents = self.0.iter().filter_map(|run| run.extent_from(kind, step, shard, key).transpose());
        Ok(Newest::new(Merge::new(extents.map(|extent| Ok(extent?.scan(0))).collect::<Result<_>>()?)))
    }

    pub fn page(&self, step: usize, shards: &Shards, page: PageRequest, expiry: Expiry) -> Result<SlatePage> {
        let start = page.prefix.max(page.after.unwrap_or_default());
        let mut first = PageBuilder::new(page);
        for shard in shards.iter() {
            let mut slates = self.from(SectionKind::Slates, step, shard, start)?;
            while let Some((key, record)) = slates.next()? {
                if key < start || Some(key) == page.after {
                    continue;
                }
                if !first.wants(key) || !key.starts_with(page.prefix) {
                    break;
                }
                if let Some(value) = SlateRecord::decode(record).unless_expired(expiry).state.value {
                    first.add(key, value);
                }
            }
        }
        Ok(first.finish())
    }

    /// The keys in one shard that start with `prefix` and are no tombstones.
    pub fn keys(&self, step: usize, shard: u32, prefix: &[u8]) -> Result<Vec<Vec<u8>>> {
        let (mut slates, mut keys) = (self.from(SectionKind::Slates, step, shard, prefix)?, Vec::new());
        while let Some((key, record)) =
            slates.next()?.filter(|(key, _)| *key < prefix || key.starts_with(prefix))
        {
            keys.extend((key >= prefix && !record.is_empty()).then(|| key.to_vec()));
        }
        Ok(keys)
    }

    /// All of a step's records in key order.
    pub fn all(&self, step: usize, shards: &Shards, scratch: &Path) -> Result<Newest<ExtentMerge>> {
        let extents = shards.iter().flat_map(|shard| self.extents(step, shard));
        let extents = extents.map(|extent| Ok::<_, Error>(extent.renumbered(0)));
        Ok(Newest::new(merge_extents(extents, scratch, EXPORT_BYTES)?))
    }

    /// Writes what the runs hold as one run. `check_open` is asked before each shard.
    pub fn rewrite(
        &self,
        shards: &Shards,
        pruning: &Pruning,
        config: &StateConfig,
        out: &mut RunWriter<impl Write>,
        check_open: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let (scratch, memory) = (Scratch::from(&config.scratch), config.merge_bytes());
        let (mut timer_key, mut emptied) = (Vec::new(), Vec::new());
        for (step, &expiry) in pruning.expiry.iter().enumerate() {
            for shard in shards.iter().filter(|shard| self.extents(step, *shard).next().is_some()) {
                check_open()?;
                let extents = self.extents(step, shard).map(Ok::<_, Error>);
                let mut slates = Newest::new(merge_extents(extents, scratch.clone(), memory)?);
                // Made anew from the slates, which sheds the entries of timers that have fired or moved.
                let mut timers = Sorter::new(scratch.clone(), memory);
                while let Some((key, mut bytes)) = slates.next()? {
                    let record = SlateRecord::decode(bytes).unless_expired(expiry);
                    if record.state.value.is_none() {
                        emptied.resize(record.len(), 0);
                        record.encode(&mut emptied);
                        bytes = &emptied;
                    }
                    if !(bytes.is_empty() && pruning.tombstones) {
                        out.push(SectionKind::Slates.section(step, shard), key, bytes)?;
                    }
                    if let Some(time) = record.state.timer {
                        let entry = encode_timer(time, key, &mut timer_key);
                        timers.push(SectionKind::Timers.section(step, shard), entry, b"")?;
                    }
                }
                out.append(&mut timers.finish()?)?;
            }
        }
        Ok(())
    }

    fn extents(&self, step: usize, shard: u32) -> impl Iterator<Item = Extent> {
        self.0.iter().filter_map(move |run| run.extent(SectionKind::Slates, step, shard))
    }
}

/// The first record of each key in a merge whose newest input comes first.
pub(crate) struct Newest<C> {
    records: C,
    last: Option<Vec<u8>>,
}

impl<C: Cursor> Newest<C> {
    fn new(records: C) -> Self {
        Self { records, last: None }
    }

    #[inline]
    pub fn next(&mut self) -> Result<Option<(&[u8], &[u8])>> {
        while self.records.advance()? {
            if self.last.as_deref() != Some(self.records.key()) {
                self.records.key().clone_into(self.last.get_or_insert_default());
                return Ok(Some((self.records.key(), self.records.value())));
            }
        }
        Ok(None)
    }
}
