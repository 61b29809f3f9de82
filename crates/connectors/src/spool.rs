//! Events that a checkpoint stores for a sink, to be published when it has committed or later.

use std::path::PathBuf;

use parking_lot::Mutex;
use slatemill_runs::Sorter;

use crate::{Result, WriterContext};

/// What a member has written since the last barrier: blocks of events, each under the partition that it is for.
pub(crate) struct SpoolBuffer {
    scratch: PathBuf,
    memory: usize,
    blocks: Mutex<Option<Sorter>>,
}

impl SpoolBuffer {
    pub fn new(context: &WriterContext) -> Self {
        // One may fill while the last is being stored.
        Self { scratch: context.scratch.clone(), memory: context.queue_bytes / 2, blocks: Mutex::default() }
    }

    pub fn push(&self, partition: &str, block: &[u8]) -> Result {
        if block.is_empty() {
            return Ok(());
        }
        let mut blocks = self.blocks.lock();
        Ok(blocks.get_or_insert_with(|| Sorter::new(&*self.scratch, self.memory)).push(
            0,
            partition.as_bytes(),
            block,
        )?)
    }

    pub fn bytes(&self) -> u64 {
        self.blocks.lock().as_ref().map_or(0, Sorter::bytes)
    }

    pub fn take(&self) -> Option<Sorter> {
        self.blocks.lock().take()
    }
}
