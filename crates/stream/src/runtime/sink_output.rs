//! What becomes of a member's spooled events at a checkpoint: files, or runs that wait for their turn.

use std::path::PathBuf;
use std::sync::Arc;

use slatemill_connectors::RollingFolder;
use slatemill_formats::LearnedColumns;
use slatemill_memory::{Budget, Use};
use slatemill_protocol::Settings;
use slatemill_protocol::stream::CheckpointId;
use slatemill_runs::{ExtentMerge, Sorter, merge_extents};
use slatemill_state::{LocalPart, SpoolRun, StateFolder};
use slatemill_store::{Location, Stores};

use crate::error::Result;

/// A file's place, and its content.
pub type SinkFile = (Location, Vec<LocalPart>);

/// Its methods block.
#[derive(Clone)]
pub struct SpoolStore {
    pub stores: Stores,
    pub state: StateFolder,
    pub scratch: PathBuf,
    pub memory: Budget,
}

impl SpoolStore {
    pub fn new(stores: &Stores, state: &StateFolder, Settings { scratch, memory, .. }: &Settings) -> Self {
        Self {
            stores: stores.clone(),
            state: state.clone(),
            scratch: scratch.clone(),
            memory: memory.clone(),
        }
    }

    pub fn store(
        &self,
        blocks: Sorter,
        (id, member): (CheckpointId, usize),
        sink: usize,
    ) -> Result<SpoolRun> {
        let target = self.state.own.join(&format!("{}-{sink}.spool", self.state.stem(id, member)))?;
        Ok(SpoolRun::store(
            blocks,
            member,
            &target,
            &self.stores,
            (&self.scratch, self.memory.pool(Use::Uploads)),
        )?)
    }

    /// The blocks of `runs` and then of `fresh`, by partition.
    pub fn read<'a>(
        &self,
        runs: impl Iterator<Item = &'a SpoolRun>,
        fresh: Option<Sorter>,
    ) -> Result<ExtentMerge> {
        let stored = runs.map(|run| run.open(&self.stores, &self.state.own));
        let fresh = fresh.map(|blocks| Ok(SpoolRun::seal(blocks, &self.scratch)?.whole()));
        Ok(merge_extents(stored.chain(fresh), &*self.scratch, self.memory.share(Use::Sinks))?)
    }

    /// Writes one member's files of the checkpoint `number`, for the sink with this index.
    pub fn roll(
        &self,
        (sink, folder): (usize, &RollingFolder),
        (number, member): (u64, usize),
        mut blocks: ExtentMerge,
        columns: &LearnedColumns,
    ) -> Result<Vec<SinkFile>> {
        let written =
            folder.write_files(&mut blocks, columns, (&self.scratch, self.memory.share(Use::Uploads)))?;
        let files = written.into_iter().enumerate().map(|(index, (partition, path))| {
            let name = self.state.rolled_file(number, member, (sink, index), &folder.extension());
            Ok((partition.join(&name)?, vec![LocalPart::Closed(Arc::new(path))]))
        });
        files.collect()
    }
}
