//! Slates that are made from outside any group.

use std::io::BufWriter;
use std::path::Path;
use std::time::Duration;

use slatemill_runs::{Cursor, RunOptions, RunWriter, Sorter};
use slatemill_sdk::stream::engine::SlateState;
use slatemill_store::{Error, ErrorKind, Location, Result, Stores};

use crate::key::SectionKind;
use crate::layout::{StoredRun, Version};
use crate::record::{Expiry, SlateRecord};
use crate::{Layout, SlateSnapshot, TableSpec, hash, shard_of};

const SORTING_BYTES: usize = 32 << 20;

/// Takes slates in any order and in bounded memory, and stores them as one run. Its methods block.
pub struct SeedWriter {
    step: TableSpec,
    shards: u32,
    now: i64,
    sorter: Sorter,
    record: Vec<u8>,
}

impl SeedWriter {
    /// The slates count as updated at `now`.
    pub fn new(step: TableSpec, shards: u32, now: i64, scratch: &Path) -> Self {
        Self { step, shards, now, sorter: Sorter::new(scratch, SORTING_BYTES), record: Vec::new() }
    }

    /// Takes the slates that `stored` has in shard 0, each with the time of its last update.
    pub fn of_first_shard(stored: &SlateSnapshot, name: &str, scratch: &Path) -> Result<Self> {
        let missing = || ErrorKind::Invalid.at(name, "the checkpoint has no such table");
        let (step, Expiry { ttl, now }) = stored.step(name).ok_or_else(missing)?;
        let table = TableSpec { name: name.into(), ttl: ttl.map(|ttl| Duration::from_millis(ttl as u64)) };
        let mut seed = Self::new(table, stored.shards(), now, scratch);
        let mut slates = stored.stack().from(SectionKind::Slates, step, 0, b"")?;
        while let Some((key, record)) = slates.next()? {
            seed.sorter.push(seed.section(key), key, record)?;
        }
        Ok(seed)
    }

    fn section(&self, key: &[u8]) -> u32 {
        SectionKind::Slates.section(0, shard_of(hash(key), self.shards))
    }

    pub fn push(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        let record = SlateRecord {
            state: SlateState { value: Some(value), ..SlateState::default() },
            updated: self.now,
        };
        self.record.resize(record.len(), 0);
        record.encode(&mut self.record);
        self.sorter.push(self.section(key), key, &self.record)
    }

    /// Writes the run `name` in `folder`, and gives a layout to join to the job's. A repeated key is `Invalid`.
    pub fn store(mut self, stores: &Stores, folder: &Location, name: String) -> Result<Layout> {
        let location = folder.join(&name)?;
        let mut out = RunWriter::new(BufWriter::new(stores.writer(&location)?), RunOptions::SEARCHED);
        let (mut slates, mut last) = (self.sorter.finish()?, None::<Vec<u8>>);
        while slates.advance()? {
            if last.as_deref() == Some(slates.key()) {
                let key = format!("{:.100}", String::from_utf8_lossy(slates.key()));
                let cause = "it has more than one line; give each key one, as a reducer does";
                return Err(ErrorKind::Invalid.at(format_args!("the key {key:?}"), cause));
            }
            slates.key().clone_into(last.get_or_insert_default());
            out.push(slates.section(), slates.key(), slates.value())?;
        }
        let writer =
            out.finish()?.into_inner().map_err(|error| Error::from_io(&location, error.into_error()))?;
        let (size, steps) = (writer.finish()?, vec![Some(self.step.name.clone())]);
        Ok(Layout {
            version: Version,
            shards: self.shards,
            clock: self.now,
            steps: [(self.step.name.clone(), self.step.ttl_ms())].into(),
            runs: vec![StoredRun { name, size, shards: 0..self.shards, steps }],
        })
    }
}
