//! The stored runs that all groups read: checkpoints add to them, and compaction merges them.

use std::fs::File;
use std::io::BufWriter;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::future::try_join_all;
use parking_lot::{Condvar, Mutex, MutexGuard};
use slatemill_memory::Use;
use slatemill_runs::{Run, RunOptions, RunWriter};
use slatemill_store::{Error, ErrorKind, Object, ObjectWriter, Result};

use crate::disk_cache::DiskCache;
use crate::key::step_of_section;
use crate::layer::write_all;
use crate::layout::{StoredRun, Version};
use crate::record::Pruning;
use crate::run::SlateRun;
use crate::stack::RunStack;
use crate::{FrozenChanges, Layout, StateConfig, compaction};

/// One may take minutes, so another keeps down the runs that arrive meanwhile.
const COMPACTIONS_AT_ONCE: usize = 2;
/// In a folder, a smaller run is soon replaced, and compressing it costs more than writing it does.
const LARGE_RUN_BYTES: u64 = 512 << 20;

pub(crate) struct SharedRuns {
    pub config: StateConfig,
    pub stored: Mutex<StoredRuns>,
    disk_cache: Arc<DiskCache>,
    compacted: Condvar,
    pub closed: AtomicBool,
    pub compacts: AtomicBool,
}

/// What the store holds, as the groups may read it.
#[derive(Default)]
pub(crate) struct StoredRuns {
    /// Oldest first.
    pub runs: Vec<LiveRun>,
    /// For each group, the newest of its layers that the runs include.
    pub uploaded: Vec<u64>,
    /// The name of the newest input of each compaction under way, oldest first.
    pub compacting: Vec<String>,
    /// Whether one went on past the last upload, whose layout so does not name its run.
    pub has_unnamed: bool,
    /// What the slates took that this epoch has deleted since it last merged all runs.
    deleted_bytes: u64,
    damage: Option<Error>,
}

#[derive(Clone)]
pub(crate) struct LiveRun {
    pub open: Arc<SlateRun>,
    /// Its shards are not used: those of `open` count.
    stored: StoredRun,
}

impl SharedRuns {
    pub async fn open(config: StateConfig, layout: &Layout) -> Result<Self> {
        config.check(layout)?;
        let StateConfig { stores, folder, scratch, .. } = &config;
        let steps: Vec<&str> = config.steps.iter().map(|step| step.name.as_str()).collect();
        let (held, steps) = (config.held(), &steps);
        let disk_cache = &DiskCache::new(stores, scratch, config.disk_bytes / 2)?;
        let opening = layout.runs_for(&held).map(|(run, shards)| async move {
            let kept = |step: &Option<String>| step.clone().filter(|name| steps.contains(&name.as_str()));
            let stored = StoredRun { steps: run.steps.iter().map(kept).collect(), ..run.clone() };
            let open = SlateRun::open(stores, folder, &stored, shards, steps).await?.through(disk_cache);
            Ok::<_, Error>(LiveRun { open: open.into(), stored })
        });
        let runs = try_join_all(opening.collect::<Vec<_>>()).await?;
        let stored = StoredRuns { runs, ..StoredRuns::default() };
        Ok(Self {
            disk_cache: disk_cache.clone(),
            config,
            stored: stored.into(),
            compacted: Condvar::new(),
            closed: false.into(),
            compacts: true.into(),
        })
    }

    pub fn upload(self: Arc<Self>, frozen: &[FrozenChanges], name: &str, now: i64) -> Result<Layout> {
        let config = &self.config;
        self.stored.lock().damage.take().map_or(Ok(()), Err)?;
        let groups = frozen.iter().map(|group| group.layers.as_deref().map_err(Error::clone));
        let groups: Vec<_> = groups.collect::<Result<_>>()?;
        let changed = groups.iter().any(|layers| !layers.is_empty());
        let store = |name| match self.is_in_bucket() {
            true => self.store_with_copy(name, |out| write_all(&groups, config, out)),
            false => self.store(name, false, |out| write_all(&groups, config, out)),
        };
        let run = changed.then(|| store(format!("{name}.run"))).transpose()?;

        let mut stored = self.stored.lock();
        if frozen.iter().any(|group| group.newest < stored.uploaded[group.group]) {
            return Err(ErrorKind::Invalid.at(name, "a later checkpoint was stored first"));
        }
        stored.runs.extend(run);
        frozen.iter().for_each(|group| stored.uploaded[group.group] = group.newest);
        stored.deleted_bytes += frozen.iter().map(|group| group.deleted_bytes).sum::<u64>();
        let compacts = self.check_compacting().is_ok();
        if compacts {
            self.start_compaction(&mut stored, format!("{name}.merged.run"), now);
        }
        stored.has_unnamed = compacts && !stored.compacting.is_empty();
        Ok(self.layout(&stored, now))
    }

    /// Merges all runs into one, at once. No compaction may be started any more.
    pub fn merge_all(&self, name: &str, now: i64) -> Result<Layout> {
        let mut stored = self.stored.lock();
        self.compacted.wait_while(&mut stored, |stored| !stored.compacting.is_empty());
        let inputs = stored.runs.clone();
        let merged = MutexGuard::unlocked(&mut stored, || {
            self.merge(&inputs, &self.pruning(now, true), format!("{name}.all.run"), || self.check_open())
        })?;
        (stored.runs, stored.deleted_bytes) = (vec![merged], 0);
        Ok(self.layout(&stored, now))
    }

    /// The stored size of each step's slates, and what those took that were deleted.
    pub fn sizes(&self) -> (Vec<u64>, u64) {
        let (stored, mut sizes) = (self.stored.lock(), vec![0; self.config.steps.len()]);
        stored.runs.iter().for_each(|run| run.open.add_sizes(&mut sizes));
        (sizes, stored.deleted_bytes)
    }

    fn pruning(&self, now: i64, tombstones: bool) -> Pruning {
        let expiry = (0..self.config.steps.len()).map(|step| self.config.expiry(step, now)).collect();
        Pruning { expiry, tombstones }
    }

    fn layout(&self, stored: &StoredRuns, now: i64) -> Layout {
        let config = &self.config;
        Layout {
            version: Version,
            shards: config.shards,
            clock: now,
            steps: config.steps.iter().map(|step| (step.name.clone(), step.ttl_ms())).collect(),
            runs: stored.runs.iter().flat_map(|run| run.stored.listed_for(&run.open.shards)).collect(),
        }
    }

    /// Starts only here, from runs that the layout in hand names, so no run is retired without being named.
    fn start_compaction(self: &Arc<Self>, stored: &mut StoredRuns, name: String, now: i64) {
        let position = |name: &String| stored.runs.iter().rposition(|run| run.stored.name == *name);
        let free = stored.compacting.last().and_then(position).map_or(0, |busy| busy + 1);
        let weights: Vec<u64> = stored.runs[free..].iter().map(|run| run.open.weight()).collect();
        let is_wasteful = free == 0 && compaction::is_wasteful(stored.deleted_bytes, &weights);
        let chosen = if is_wasteful { Some(0) } else { compaction::choose(&weights, stored.runs.len()) };
        let Some(first) = chosen.filter(|_| stored.compacting.len() < COMPACTIONS_AT_ONCE) else { return };
        let inputs = stored.runs[free + first..].to_vec();
        if free + first == 0 {
            stored.deleted_bytes = 0;
        }
        // Planted fault (stream, true): compaction drops tombstones above an older run.
        let tombstones = free + first == 0;
        let pruning = self.pruning(now, tombstones);
        let (this, newest) = (self.clone(), inputs[inputs.len() - 1].stored.name.clone());
        // Not on the runtime's pool, whose shutdown would wait for it.
        let thread = std::thread::Builder::new().name("compaction".into());
        match thread.spawn(move || this.compact(&inputs, &pruning, name)) {
            Ok(_) => stored.compacting.push(newest),
            Err(error) => tracing::warn!(%error, "cannot start a compaction"),
        }
    }

    fn merge(
        &self,
        inputs: &[LiveRun],
        pruning: &Pruning,
        name: String,
        check: impl Fn() -> Result<()>,
    ) -> Result<LiveRun> {
        let stack = RunStack(inputs.iter().rev().map(|run| &*run.open).collect());
        let (config, weight) = (&self.config, stack.0.iter().map(|run| run.weight()).sum::<u64>());
        let held = &config.held();
        if self.is_in_bucket() && self.has_room_for(weight) {
            return self.store_with_copy(name, |out| {
                stack.rewrite(held, pruning, config, out, &check).and_then(|()| check())
            });
        }
        let compress = self.is_in_bucket() || weight >= LARGE_RUN_BYTES;
        self.store(name, compress, |out| {
            stack.rewrite(held, pruning, config, out, &check).and_then(|()| check())
        })
    }

    fn is_in_bucket(&self) -> bool {
        self.config.folder.as_path().is_none()
    }

    /// Whether the scratch disk can take the whole of a further run.
    fn has_room_for(&self, bytes: u64) -> bool {
        let copies: u64 = self.stored.lock().runs.iter().map(|run| run.open.local_bytes()).sum();
        copies + bytes <= self.config.disk_bytes / 2
    }

    fn compact(&self, inputs: &[LiveRun], pruning: &Pruning, name: String) {
        let merged = self.merge(inputs, pruning, name, || self.check_compacting());
        let mut stored = self.stored.lock();
        let newest = &inputs[inputs.len() - 1].stored.name;
        stored.compacting.retain(|busy| busy != newest);
        self.compacted.notify_all();
        match (merged, stored.runs.iter().position(|run| Arc::ptr_eq(&run.open, &inputs[0].open))) {
            (Ok(merged), Some(first)) => {
                stored.runs.splice(first..first + inputs.len(), [merged]);
            }
            (Err(error @ Error::Damaged { .. }), _) => stored.damage = Some(error),
            (Err(error), _) if self.check_compacting().is_ok() => {
                tracing::warn!(%error, "a compaction failed, and will be repeated")
            }
            _ => {}
        }
    }

    /// Writes one run straight to the store.
    fn store(
        &self,
        name: String,
        compress: bool,
        fill: impl FnOnce(&mut RunWriter<ObjectWriter>) -> Result<()>,
    ) -> Result<LiveRun> {
        let (stores, location) = (&self.config.stores, self.config.folder.join(&name)?);
        let mut out =
            RunWriter::new(stores.writer(&location)?, RunOptions { compress, ..RunOptions::SEARCHED });
        fill(&mut out).and_then(|()| self.check_open())?;
        let object = Object::unpinned(location, out.finish()?.finish()?);
        Ok(self.live(name, Run::open_blocking(stores.open(&object)?)?))
    }

    /// Writes one run to scratch, then to a bucket. The local copy serves as its cache, if there is room.
    fn store_with_copy(
        &self,
        name: String,
        fill: impl FnOnce(&mut RunWriter<BufWriter<File>>) -> Result<()>,
    ) -> Result<LiveRun> {
        let StateConfig { stores, folder, scratch, memory, .. } = &self.config;
        let mut run = Run::temporary(scratch, RunOptions { compress: true, ..RunOptions::SEARCHED }, fill)?;
        self.check_open()?;
        let object = Object::unpinned(folder.join(&name)?, run.source().object().size);
        stores.writer(&object.location)?.copy(&[run.source().clone()], memory.pool(Use::Uploads))?;
        if !self.has_room_for(object.size) {
            run = Run::from_parts(stores.open(&object)?, run.sections().clone());
        }
        Ok(self.live(name, run))
    }

    /// For a run that this worker has just stored.
    fn live(&self, name: String, run: Run) -> LiveRun {
        let (steps, size) = (&self.config.steps, run.source().object().size);
        let mut names = vec![None; steps.len()];
        for step in run.sections().iter().map(|section| step_of_section(section.id)) {
            names[step].get_or_insert_with(|| steps[step].name.clone());
        }
        LiveRun {
            open: self.config.adopt(run).through(&self.disk_cache).into(),
            stored: StoredRun { name, size, shards: 0..0, steps: names },
        }
    }

    fn check_compacting(&self) -> Result<()> {
        if !self.compacts.load(Ordering::Relaxed) {
            return Err(ErrorKind::Unavailable.at(&self.config.folder, "compaction was stopped"));
        }
        self.check_open()
    }

    fn check_open(&self) -> Result<()> {
        if self.closed.load(Ordering::Relaxed) {
            return Err(ErrorKind::Unavailable.at(&self.config.folder, "the slates were closed"));
        }
        Ok(())
    }
}
