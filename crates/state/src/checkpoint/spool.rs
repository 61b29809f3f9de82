//! A sink's events, which wait in runs under `state.path` until they are published.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use slatemill_memory::Pool;
use slatemill_runs::{Extent, Run, RunOptions, Sorter};
use slatemill_store::{Location, Object, Result, Stores};

/// What the members have stored for one sink.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spool {
    /// Its place among the sinks of the epoch that stored it.
    pub sink: usize,
    /// How to publish it, in a form that only the sink reads.
    pub target: Value,
    /// When its first rows were committed, by the wall clock.
    pub since: i64,
    /// Oldest first.
    pub runs: Vec<SpoolRun>,
}

/// What one member has stored at one checkpoint.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SpoolRun {
    pub member: usize,
    pub name: String,
    pub size: u64,
    /// Before compression.
    pub bytes: u64,
}

impl SpoolRun {
    /// Writes the blocks to local disk. Blocks.
    pub fn seal(mut blocks: Sorter, scratch: &Path) -> Result<Run> {
        Run::temporary(scratch, RunOptions::SCANNED, |out| out.append(&mut blocks.finish()?))
    }

    /// Stores the blocks as `target`. Blocks.
    pub fn store(
        blocks: Sorter,
        member: usize,
        target: &Location,
        stores: &Stores,
        (scratch, memory): (&Path, &Pool),
    ) -> Result<Self> {
        let (bytes, run) = (blocks.bytes(), Self::seal(blocks, scratch)?);
        let size = stores.writer(target)?.copy(&[run.source().clone()], memory)?;
        Ok(Self { member, name: target.name().into(), size, bytes })
    }

    /// Blocks.
    pub fn open(&self, stores: &Stores, folder: &Location) -> Result<Extent> {
        Ok(Run::open_blocking(stores.open(&Object::unpinned(folder.join(&self.name)?, self.size))?)?.whole())
    }
}
