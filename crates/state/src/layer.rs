//! Changes that have been taken from a cache and that no checkpoint has stored yet.

use std::io::Write;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use slatemill_runs::{Merge, Run, RunOptions, RunWriter, SortBuffer};
use slatemill_store::Result;

use crate::StateConfig;
use crate::run::SlateRun;
use crate::stack::RunStack;

/// A layer lives for seconds on local disk, where compressing it would cost more than it saves.
pub(crate) const LAYER_OPTIONS: RunOptions =
    RunOptions { block_bytes: 1 << 10, compress: false, ..RunOptions::SEARCHED };

/// It starts as an unsorted copy, which is quick to take, and is sealed into a run at the latest before its
/// group evicts anything. So while it is unsealed, all its slates are still in the cache, and reads may pass
/// it by.
pub(crate) struct Layer {
    /// Rises with each layer of a group.
    pub number: u64,
    changes: Mutex<SortBuffer>,
    run: OnceLock<SlateRun>,
}

impl Layer {
    pub fn unsealed(number: u64, changes: SortBuffer) -> Self {
        Self { number, changes: changes.into(), run: OnceLock::new() }
    }

    pub fn of_run(number: u64, run: SlateRun) -> Self {
        Self { number, changes: Mutex::default(), run: run.into() }
    }

    pub fn sealed(&self) -> Option<&SlateRun> {
        self.run.get()
    }

    pub fn seal(&self, config: &StateConfig) -> Result<&SlateRun> {
        let mut changes = self.changes.lock();
        if let Some(run) = self.run.get() {
            return Ok(run);
        }
        let run = Run::temporary(&config.scratch, LAYER_OPTIONS, |out| out.append(&mut changes.sorted()))?;
        *changes = SortBuffer::default();
        Ok(self.run.get_or_init(|| config.adopt(run)))
    }
}

/// All of a group's changes that are not stored yet, as they were at one moment.
pub struct FrozenChanges {
    pub(crate) group: usize,
    /// The number of the group's newest layer so far.
    pub(crate) newest: u64,
    /// Oldest first. A slate too large for a run is an error here, which the upload reports.
    pub(crate) layers: Result<Vec<Arc<Layer>>>,
    /// What the stored slates took that they delete.
    pub(crate) deleted_bytes: u64,
}

/// Writes the layers of every group, each given oldest first, as one run.
pub(crate) fn write_all(
    groups: &[&[Arc<Layer>]],
    config: &StateConfig,
    out: &mut RunWriter<impl Write>,
) -> Result<()> {
    let layers = || groups.iter().flat_map(|layers| layers.iter().rev());
    // While the caches hold what changes between checkpoints, no key repeats, and one pass is enough.
    if groups.iter().all(|layers| layers.len() <= 1) {
        let mut changes: Vec<_> = layers().map(|layer| layer.changes.lock()).collect();
        if layers().all(|layer| layer.sealed().is_none()) {
            return out.append(&mut Merge::new(changes.iter_mut().map(|changes| changes.sorted()).collect()));
        }
    }
    let sealed = RunStack(layers().map(|layer| layer.seal(config)).collect::<Result<_>>()?);
    sealed.rewrite(&config.held(), &config.keep_all(), config, out, || Ok(()))
}
