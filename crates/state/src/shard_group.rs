use std::sync::Arc;

use slatemill_runs::{KeyHash, PointReader, Run, SortBuffer};
use slatemill_sdk::stream::engine::SlateState;
use slatemill_store::{ErrorKind, Result};

use crate::cache::Cache;
use crate::key::{Key, SectionKind, encode_timer};
use crate::layer::{LAYER_OPTIONS, Layer};
use crate::record::{Expiry, SlateRecord};
use crate::run::{SlateLookup, SlateRun};
use crate::shared_runs::SharedRuns;
use crate::stack::RunStack;
use crate::timers::TimerQueue;
use crate::{FrozenChanges, PageRequest, Shards, SlatePage, StateConfig, compaction};

/// A step's timer queue has one entry for every so many bytes of its group's cache.
const CACHE_BYTES_PER_TIMER: usize = 1024;
/// Beyond this many layers, the newest are merged, since each costs a miss one more probe.
const MOST_LAYERS: usize = 12;
/// Changes are taken from the cache as no more than about this many layers, since each is an open file.
const MOST_LAYERS_AT_ONCE: usize = 8;

/// Each comes with its hash.
type Keys<'a> = [(u64, &'a [u8])];

/// The slates of some shards, for one thread at a time. Its methods block.
///
/// Work goes in batches: [`load`](Self::load) or [`due`](Self::due) brings slates of one step into numbered
/// slots, and [`add`](Self::add) one more of any step. They hold until the next batch, which every other call that takes
/// a step begins. Steps are known by their index in the
/// [`StateConfig`](crate::StateConfig). After an error no slot may be used, but no slate is lost or wrong.
pub struct ShardGroup {
    shared: Arc<SharedRuns>,
    number: usize,
    shards: Shards,
    cache: Cache,
    /// Oldest first, as are `runs`.
    layers: Vec<Arc<Layer>>,
    newest_layer: u64,
    runs: Vec<Arc<SlateRun>>,
    /// The bytes of changes that have left the cache since the last freeze.
    spilled_bytes: usize,
    timers: Vec<TimerQueue>,
    /// A step, and how many of the batch's first slots `due` has taken from its queue. Most lose their timers, so they go
    /// back only when the batch ends.
    dequeued: (usize, u32),
    point_reader: PointReader,
    /// The bytes of stored slates that have been deleted since the last freeze.
    deleted_bytes: u64,
    /// The running time at which the batch was loaded, and each step's TTL.
    now: i64,
    ttls: Vec<Option<i64>>,
}

impl ShardGroup {
    /// `budget` is the memory for its cache.
    pub(crate) fn open(
        shared: Arc<SharedRuns>,
        number: usize,
        shards: Shards,
        budget: usize,
    ) -> Result<Self> {
        let config = &shared.config;
        let mut group = Self {
            number,
            shards,
            cache: Cache::new(budget, config.steps.len()),
            layers: Vec::new(),
            newest_layer: 0,
            runs: Vec::new(),
            spilled_bytes: 0,
            timers: config.steps.iter().map(|_| TimerQueue::new(budget / CACHE_BYTES_PER_TIMER)).collect(),
            dequeued: (0, 0),
            point_reader: PointReader::default(),
            deleted_bytes: 0,
            now: 0,
            ttls: config.steps.iter().map(|step| step.ttl_ms()).collect(),
            shared,
        };
        (0..group.timers.len()).try_for_each(|step| group.refill_timers(step))?;
        Ok(group)
    }

    pub fn shards(&self) -> &Shards {
        &self.shards
    }

    /// Loads the slates of `keys`, and returns how many different ones there are.
    /// `slots[i]` becomes the slot of `keys[i]`; slots are numbered from 0 in order of first appearance.
    /// Those that are not in memory are fetched together.
    pub fn load(&mut self, step: usize, keys: &Keys, now: i64, slots: &mut Vec<u32>) -> Result<u32> {
        let shards = self.shared.config.shards;
        let key_at = |i: usize| Key::new(keys[i].0, keys[i].1, shards);
        self.load_with(step, (keys.len(), key_at), now, slots, usize::MAX).map(|_| self.cache.slots())
    }

    /// As [`load`](Self::load), for as many of the first `keys` as a batch has room for: `slots.len()`, and at least one.
    pub fn load_leading(&mut self, step: usize, keys: &Keys, now: i64, slots: &mut Vec<u32>) -> Result<u32> {
        let StateConfig { shards, batch_bytes, .. } = self.shared.config;
        let (mut count, key_at) = (keys.len(), |i: usize| Key::new(keys[i].0, keys[i].1, shards));
        while !self.load_with(step, (count, key_at), now, slots, batch_bytes)? {
            count = fewer(count);
        }
        Ok(self.cache.slots())
    }

    /// Gives false, and no slot may be used, if there are several slates and they come to over `most_bytes`.
    fn load_with<'k>(
        &mut self,
        step: usize,
        (count, key_at): (usize, impl Fn(usize) -> Key<'k>),
        now: i64,
        slots: &mut Vec<u32>,
        most_bytes: usize,
    ) -> Result<bool> {
        self.requeue_timers();
        self.refresh_runs();
        if self.cache.is_full() {
            self.spill()?;
            self.cache.evict();
        }
        self.now = now;
        let mut wanted = Vec::new();
        self.cache.begin(step, count, key_at, slots, |slot, Key { bytes, shard, .. }| {
            wanted.push(SlateLookup { key: bytes, hash: KeyHash::of(bytes), shard, slot, found: false });
        });
        if let Some(stray) = wanted.iter().find(|slate| !self.shards.contains(slate.shard)) {
            let cause = format!("it was asked of the group for shards {:?}", self.shards);
            return Err(ErrorKind::Invalid.at(format_args!("a slate of shard {}", stray.shard), cause));
        }
        let most_bytes = if self.cache.slots() > 1 { most_bytes } else { usize::MAX };
        let mut bytes = self.cache.batch_bytes();
        if !wanted.is_empty() && bytes <= most_bytes {
            // Once one record is refused so are all others, or an older run's could stand in for it.
            let fill = |slot, record: &[u8]| {
                bytes += record.len();
                (bytes <= most_bytes).then(|| self.cache.fill(slot, record)).is_some()
            };
            stack(&self.layers, &self.runs).find(step, &mut wanted, &mut self.point_reader, fill)?;
            self.point_reader.shrink();
        }
        if bytes <= most_bytes {
            wanted.iter().for_each(|absent| self.cache.fill(absent.slot, b""));
        }
        Ok(bytes <= most_bytes)
    }

    /// Loads one more slate, of any step, into the present batch, and gives its slot.
    pub fn add(&mut self, step: usize, shard: u32, key: &[u8]) -> Result<u32> {
        let (slot, _) = self.cache.add(step, Key::in_shard(shard, key));
        if self.cache.is_unread(slot) {
            let record = self.find(step, shard, key)?;
            self.cache.fill(slot, &record);
        }
        Ok(slot)
    }

    /// Copies the value of a step that has no TTL to `out`, and leaves the batch as it is. Nothing can be evicted during a
    /// batch, so one that reads much does not keep it all.
    pub(crate) fn read(&mut self, step: usize, shard: u32, key: &[u8], out: &mut Vec<u8>) -> Result<()> {
        out.clear();
        if self.cache.is_overfull() && !self.cache.holds(step, Key::in_shard(shard, key)) {
            out.extend(SlateRecord::decode(&self.find(step, shard, key)?).state.value.unwrap_or_default());
        } else {
            let slot = self.add(step, shard, key)?;
            out.extend(self.value(slot).unwrap_or_default());
        }
        Ok(())
    }

    fn find(&mut self, step: usize, shard: u32, key: &[u8]) -> Result<Vec<u8>> {
        let mut wanted = vec![SlateLookup { key, hash: KeyHash::of(key), shard, slot: 0, found: false }];
        let mut found = Vec::new();
        stack(&self.layers, &self.runs).find(step, &mut wanted, &mut self.point_reader, |_, record| {
            found.extend(record);
            true
        })?;
        Ok(found)
    }

    /// Evicts now if the last batch has left the cache far too large, which otherwise waits for the next. It ends the
    /// batch.
    pub fn trim(&mut self) -> Result<()> {
        if self.cache.is_overfull() {
            self.spill()?;
            self.cache.evict();
        }
        Ok(())
    }

    #[inline]
    pub fn key(&self, slot: u32) -> &[u8] {
        self.cache.key(slot)
    }

    #[inline]
    pub fn shard(&self, slot: u32) -> u32 {
        self.cache.shard(slot)
    }

    /// What a slot holds, which is nothing once it has expired.
    #[inline]
    pub fn state(&self, slot: u32) -> SlateState<'_> {
        let expiry = Expiry { ttl: self.ttls[self.cache.step(slot)], now: self.now };
        SlateRecord::decode(self.cache.record(slot)).unless_expired(expiry).state
    }

    #[inline]
    pub fn value(&self, slot: u32) -> Option<&[u8]> {
        self.state(slot).value
    }

    #[inline]
    pub fn timer(&self, slot: u32) -> Option<i64> {
        SlateRecord::decode(self.cache.record(slot)).state.timer
    }

    /// Replaces a slot that has no entries.
    #[inline]
    pub fn put(&mut self, slot: u32, value: Option<&[u8]>, timer: Option<i64>) {
        self.put_state(slot, SlateState { value, timer, ..SlateState::default() });
    }

    /// Replaces a slot, as of the `now` that the batch was loaded at.
    #[inline]
    pub fn put_state(&mut self, slot: u32, state: SlateState) {
        if let Some(time) = state.timer
            && self.timer(slot).is_none_or(|old| time < old)
        {
            self.timers[self.cache.step(slot)].add(time, self.cache.key(slot), self.cache.shard(slot));
        }
        let (record, old_bytes) = (SlateRecord { state, updated: self.now }, self.cache.record(slot).len());
        if record.len() == 0 && old_bytes > 0 && self.cache.is_stored(slot) {
            self.deleted_bytes += (old_bytes + 2 * self.cache.key(slot).len()) as u64;
        }
        if record.len() > 0 || old_bytes > 0 {
            record.encode(self.cache.change(slot, record.len()));
        }
    }

    /// No timer of the step is earlier than this. It may be too early, until `due` has given 0.
    pub fn next_timer(&self, step: usize) -> Option<i64> {
        let dequeued = (0..self.dequeued.1).take_while(|_| self.dequeued.0 == step);
        dequeued.filter_map(|slot| self.timer(slot)).chain(self.timers[step].next()).min()
    }

    /// Loads the slates with the earliest timers that `clock` has reached, into slots in order of time, and
    /// returns their number: at most `limit`, and no more than a batch has room for. A slate stays due until
    /// `put` clears or moves its timer.
    pub fn due(&mut self, step: usize, clock: i64, now: i64, mut limit: usize) -> Result<u32> {
        self.requeue_timers();
        loop {
            if self.timers[step].needs_refill(clock) {
                self.refill_timers(step)?;
                continue;
            }
            let entries = self.timers[step].take_due(clock, limit);
            let Some(last) = entries.last() else { return Ok(0) };
            let key_at = |i: usize| Key::in_shard(entries[i].shard, &entries[i].key);
            let most_bytes = self.shared.config.batch_bytes;
            let fits = self.load_with(step, (entries.len(), key_at), now, &mut Vec::new(), most_bytes);
            if !matches!(fits, Ok(true)) {
                for entry in &entries {
                    self.timers[step].add(entry.time, &entry.key, entry.shard);
                }
                limit = fits.map(|_| fewer(entries.len()))?;
                continue;
            }
            let mut due = Vec::new();
            for slot in 0..self.cache.slots() {
                let Some(time) = self.timer(slot) else { continue };
                // One that was put off beyond `last` may have others before it, and waits its turn.
                if (time, self.key(slot)) <= (last.time, &last.key) {
                    due.push((time, slot));
                } else {
                    self.timers[step].add(time, self.cache.key(slot), self.cache.shard(slot));
                }
            }
            if !due.is_empty() {
                due.sort_unstable_by_key(|&(time, slot)| (time, self.key(slot)));
                self.cache.narrow(due.into_iter().map(|(_, slot)| slot));
                self.dequeued = (step, self.cache.slots());
                return Ok(self.cache.slots());
            }
        }
    }

    fn requeue_timers(&mut self) {
        let (step, slots) = std::mem::take(&mut self.dequeued);
        for slot in 0..slots {
            if let Some(time) = self.timer(slot) {
                self.timers[step].add(time, self.cache.key(slot), self.cache.shard(slot));
            }
        }
    }

    fn refill_timers(&mut self, step: usize) -> Result<()> {
        self.spill()?;
        self.timers[step].refill(&stack(&self.layers, &self.runs), step, &self.shards)
    }

    pub fn get(&mut self, step: usize, hash: u64, key: &[u8], now: i64) -> Result<Option<Vec<u8>>> {
        self.load(step, &[(hash, key)], now, &mut Vec::new())?;
        let value = self.value(0).map(<[u8]>::to_vec);
        self.trim().map(|()| value)
    }

    pub fn scan(&mut self, step: usize, page: PageRequest, now: i64) -> Result<SlatePage> {
        self.spill()?;
        stack(&self.layers, &self.runs).page(step, self.shards(), page, self.shared.config.expiry(step, now))
    }

    /// The keys in one shard that start with `prefix` and have anything stored.
    pub fn keys(&mut self, step: usize, shard: u32, prefix: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.spill()?;
        stack(&self.layers, &self.runs).keys(step, shard, prefix)
    }

    /// About how much has changed since the last freeze. Zero if nothing has.
    pub fn dirty_bytes(&self) -> usize {
        self.spilled_bytes + self.cache.dirty_bytes()
    }

    /// Sets aside the state as it is now, for [`SlateStore::upload`](crate::SlateStore::upload). It costs one copy
    /// of the changed slates, and I/O only for those that the memory for the copy cannot hold.
    pub fn freeze(&mut self) -> FrozenChanges {
        self.refresh_runs();
        let layers = self.take_changes().map(|()| self.layers.clone());
        self.spilled_bytes = 0;
        let deleted_bytes = std::mem::take(&mut self.deleted_bytes);
        FrozenChanges { group: self.number, newest: self.newest_layer, layers, deleted_bytes }
    }

    /// Trades the layers that a checkpoint has stored for its run, and takes up finished compactions.
    fn refresh_runs(&mut self) {
        let stored = self.shared.stored.lock();
        let uploaded = stored.uploaded[self.number];
        let runs = stored.runs.iter().map(|run| run.open.clone()).collect();
        drop(stored);
        self.runs = runs;
        self.layers.retain(|layer| layer.number > uploaded);
    }

    /// Moves the cache's changes to layers, of which only the last is left in memory.
    fn take_changes(&mut self) -> Result<()> {
        let (config, mut entry) = (&self.shared.config, Vec::new());
        let most_bytes = config.changes_bytes().max(self.cache.dirty_bytes() / MOST_LAYERS_AT_ONCE);
        while let dirty @ 1.. = self.cache.dirty_bytes() {
            self.layers.iter().try_for_each(|layer| layer.seal(config).map(drop))?;
            let mut changes = SortBuffer::default();
            self.cache.drain_dirty(|change| {
                if let Some(time) = SlateRecord::decode(change.record).state.timer {
                    let entry = encode_timer(time, change.key, &mut entry);
                    changes.push(SectionKind::Timers.section(change.step, change.shard), entry, b"")?;
                }
                let section = SectionKind::Slates.section(change.step, change.shard);
                changes.push(section, change.key, change.record).map(|()| changes.bytes() < most_bytes)
            })?;
            if changes.bytes() > 0 {
                self.newest_layer += 1;
                self.layers.push(Arc::new(Layer::unsealed(self.newest_layer, changes)));
            }
            self.spilled_bytes += dirty - self.cache.dirty_bytes();
        }
        Ok(())
    }

    /// Puts every change where it can be found without the cache.
    fn spill(&mut self) -> Result<()> {
        self.requeue_timers();
        self.refresh_runs();
        self.take_changes()?;
        let config = &self.shared.config;
        loop {
            let sealed: Vec<_> = self.layers.iter().map(|layer| layer.seal(config)).collect::<Result<_>>()?;
            if sealed.len() <= MOST_LAYERS {
                return Ok(());
            }
            let first =
                compaction::of_like_size(&sealed.iter().map(|run| run.weight()).collect::<Vec<_>>(), 2);
            let newest = RunStack(sealed[first..].iter().rev().copied().collect());
            let merged = Run::temporary(&config.scratch, LAYER_OPTIONS, |out| {
                newest.rewrite(&self.shards, &config.keep_all(), config, out, || Ok(()))
            })?;
            self.layers.splice(first.., [Arc::new(Layer::of_run(self.newest_layer, config.adopt(merged)))]);
        }
    }
}

/// How many slates to try next, after `count` were too much for a batch.
fn fewer(count: usize) -> usize {
    count.div_ceil(4)
}

fn stack<'a>(layers: &'a [Arc<Layer>], runs: &'a [Arc<SlateRun>]) -> RunStack<'a> {
    let layers = layers.iter().rev().filter_map(|layer| layer.sealed());
    RunStack(layers.chain(runs.iter().rev().map(Arc::as_ref)).collect())
}
