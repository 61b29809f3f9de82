use std::ops::Range;
use std::path::Path;

use futures::future::try_join_all;
use slatemill_runs::{KeyHash, PointReader};
use slatemill_store::{Error, Location, Result, Stores};

use crate::key::SectionKind;
use crate::record::{Expiry, SlateRecord};
use crate::run::{SlateLookup, SlateRun};
use crate::stack::RunStack;
use crate::{Layout, PageRequest, SlatePage, hash, shard_of};

/// The slates of a checkpoint, read straight from the store, with expiry judged as of that checkpoint.
/// Its reads block. A step that the layout does not have has no slates.
pub struct SlateSnapshot {
    layout: Layout,
    /// Oldest first.
    runs: Vec<SlateRun>,
}

impl SlateSnapshot {
    /// Reads the runs' indexes.
    pub async fn open(stores: &Stores, folder: &Location, layout: &Layout) -> Result<Self> {
        let steps: Vec<&str> = layout.steps().collect();
        let opening: Vec<_> = (layout.runs_for(&(0..layout.shards).into()))
            .map(|(run, shards)| SlateRun::open(stores, folder, run, shards, &steps))
            .collect();
        Ok(Self { layout: layout.clone(), runs: try_join_all(opening).await? })
    }

    pub fn get(&self, step: &str, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let Some((step, expiry)) = self.step(step) else { return Ok(None) };
        let shard = shard_of(hash(key), self.layout.shards);
        let mut wanted = vec![SlateLookup { key, hash: KeyHash::of(key), shard, slot: 0, found: false }];
        let mut value = None;
        self.stack().find(step, &mut wanted, &mut PointReader::default(), |_, record| {
            value = SlateRecord::decode(record).unless_expired(expiry).state.value.map(<[u8]>::to_vec);
            true
        })?;
        Ok(value)
    }

    pub fn scan(&self, step: &str, page: PageRequest) -> Result<SlatePage> {
        let Some((step, expiry)) = self.step(step) else { return Ok(SlatePage::default()) };
        self.stack().page(step, &(0..self.layout.shards).into(), page, expiry)
    }

    /// Calls `visit` with every key and value of `shards` in key order, in bounded memory. May spill to `scratch`.
    pub fn for_each_in<E: From<Error>>(
        &self,
        step: &str,
        shards: Range<u32>,
        scratch: &Path,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let Some((step, expiry)) = self.step(step) else { return Ok(()) };
        let mut slates = self.stack().all(step, &shards.into(), scratch)?;
        while let Some((key, record)) = slates.next()? {
            if let Some(value) = SlateRecord::decode(record).unless_expired(expiry).state.value {
                visit(key, value)?;
            }
        }
        Ok(())
    }

    /// Whether `is_it` holds of any record of a step in the shard of `key`, be it one that was replaced or deleted. It gets
    /// the record's key, timer and value.
    pub fn has_record(
        stores: &Stores,
        (folder, layout): (&Location, &Layout),
        (step, key): (&str, &str),
        is_it: impl Fn(&[u8], Option<i64>, &[u8]) -> bool,
    ) -> Result<bool> {
        let shard = shard_of(hash(key.as_bytes()), layout.shards);
        for stored in layout.runs.chunk_by(|a, b| a.name == b.name).map(|entries| &entries[0]) {
            let run = stores.block_on(SlateRun::open(
                stores,
                folder,
                stored,
                (shard..shard + 1).into(),
                &[step],
            ))?;
            let mut records = RunStack(vec![&run]).from(SectionKind::Slates, 0, shard, b"")?;
            while let Some((name, record)) = records.next()? {
                let state = SlateRecord::decode(record).state;
                if is_it(name, state.timer, state.value.unwrap_or_default()) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// How many of a step's slates have a timer.
    pub fn count_timers(&self, step: &str) -> Result<u64> {
        let (Some((step, _)), mut count) = (self.step(step), 0) else { return Ok(0) };
        let has_timers =
            |shard: &u32| self.runs.iter().any(|run| run.extent(SectionKind::Timers, step, *shard).is_some());
        for shard in (0..self.layout.shards).filter(has_timers) {
            let mut slates = self.stack().from(SectionKind::Slates, step, shard, b"")?;
            while let Some((_, record)) = slates.next()? {
                count += u64::from(SlateRecord::decode(record).state.timer.is_some());
            }
        }
        Ok(count)
    }

    pub(crate) fn shards(&self) -> u32 {
        self.layout.shards
    }

    pub(crate) fn step(&self, name: &str) -> Option<(usize, Expiry)> {
        let (step, (_, &ttl)) =
            self.layout.steps.iter().enumerate().find(|(_, (known, _))| *known == name)?;
        Some((step, Expiry { ttl, now: self.layout.clock }))
    }

    pub(crate) fn stack(&self) -> RunStack<'_> {
        RunStack(self.runs.iter().rev().collect())
    }
}
