//! Under `eventTime`: the events that wait for one stateful step in one group.
//!
//! They wait in memory. At a checkpoint, or when there are too many, they are spilled in *chunks*: consecutive events of
//! one shard, as a slate of a table of the step's own, with the first one's time as the timer. So they spill, survive and
//! move as slates do.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use slatemill_sdk::stream::Event;
use slatemill_state::{ShardGroup, hash, hash_beside, shard_of};

use super::event_queue::EventQueue;
use super::held_event::{HeldEvent, HeldEvents, SortKey, malformed};
use crate::error::Result;
use crate::messages::EventTag;

/// A batch ends with the event that takes it to this size.
const BATCH_BYTES: usize = 4 << 20;
const USUAL_BATCH_BYTES: usize = 256 << 10;
const CHUNK_BYTES: (usize, usize) = (1 << 10, 32 << 10);
/// A chunk of each shard is in memory while the events of one spill are read back. That is to take a small part of the room.
const CHUNKS_PER_SHARD: usize = 16;
const CHUNKS_AT_ONCE: usize = 4;

#[derive(Default)]
pub struct ReorderBuffer {
    table: usize,
    shards: u32,
    /// The most bytes that the buffers of its group keep in memory together.
    room: usize,
    base_checkpoint: u64,
    serial: u64,
    waiting: EventQueue,
    /// Every event in the table comes after this.
    floor: Option<SortKey>,
    /// How many more it holds than at the last barrier.
    pub growth: i64,
    /// The time up to which its step's windows or join may have emitted, in this group.
    pub closed: Option<i64>,
    /// How many events or timers the step's function is given at once.
    pub batch_size: usize,
}

impl ReorderBuffer {
    pub fn new(table: usize, shards: u32, room: usize, base_checkpoint: u64) -> Self {
        Self { table, shards, room, base_checkpoint, batch_size: 16, ..Self::default() }
    }

    /// Each waits until the time at which it is due. Those of the stream `last` come after the others of their time.
    pub fn add(&mut self, events: &[Event], tags: &[EventTag], last: Option<&str>) {
        let order = |(index, (event, tag)): (usize, (&Event, &EventTag))| {
            let serial = (self.base_checkpoint, self.serial + index as u64 + 1);
            (SortKey::new(event.due(), tag.position, last == Some(event.stream()), serial), index)
        };
        let orders = events.iter().zip(tags).enumerate().map(order).collect();
        self.serial += events.len() as u64;
        self.put_back(HeldEvents::sorted(orders, events, tags));
    }

    pub fn put_back(&mut self, held: HeldEvents) {
        self.growth += held.len() as i64;
        self.waiting.push(held);
    }

    /// Spills the largest of a group's buffers, until all fit in their room.
    pub fn trim_all(buffers: &mut [Self], group: &mut ShardGroup, now: i64) -> Result {
        while let bytes = buffers.iter().map(|buffer| buffer.waiting.bytes()).sum::<usize>()
            && let Some(largest) = buffers.iter_mut().max_by_key(|buffer| buffer.waiting.bytes())
            && bytes > largest.room
        {
            largest.spill(group, now)?;
        }
        Ok(())
    }

    /// None of its events is earlier than this.
    pub fn earliest(&self, group: &ShardGroup) -> Option<i64> {
        self.waiting.first().map(|first| first.time).into_iter().chain(group.next_timer(self.table)).min()
    }

    /// Gives up its first events, in order: a batch of them at most, and none later than `limit`.
    pub fn take(&mut self, group: &mut ShardGroup, limit: i64, now: i64) -> Result<HeldEvents> {
        let mut batch = HeldEvents::with_capacity(self.waiting.bytes().min(USUAL_BATCH_BYTES));
        let mut spilled = group.next_timer(self.table).filter(|time| *time <= limit);
        while batch.len() < self.batch_size && batch.as_bytes().len() < BATCH_BYTES {
            let is_next = |first: SortKey| {
                first.time <= limit
                    && (spilled.is_none_or(|time| first.time < time) || Some(first) <= self.floor)
            };
            if self.waiting.first().is_some_and(is_next) {
                self.waiting.pop(|held| batch.push(held));
            } else if spilled.is_some() {
                // Chunks that each span a long time overlap, and all would end up in memory.
                if self.waiting.bytes() > self.room {
                    self.spill_after(self.room / 2, group, now)?;
                }
                self.fetch(group, limit, now)?;
                spilled = group.next_timer(self.table).filter(|time| *time <= limit);
            } else {
                break;
            }
        }
        if self.waiting.bytes() == 0 {
            self.waiting = EventQueue::default();
        }
        self.growth -= batch.len() as i64;
        Ok(batch)
    }

    /// Moves the table's first chunks to memory.
    fn fetch(&mut self, group: &mut ShardGroup, limit: i64, now: i64) -> Result {
        for slot in 0..group.due(self.table, limit, now, CHUNKS_AT_ONCE)? {
            let events = chunk_in(group, slot)?;
            self.floor = events.iter().next().map(|first| first.order);
            self.waiting.push(events);
            group.put(slot, None, None);
        }
        Ok(())
    }

    /// Moves all that is in memory to the table.
    pub fn spill(&mut self, group: &mut ShardGroup, now: i64) -> Result {
        self.spill_after(0, group, now)
    }

    /// Keeps about `kept_bytes` of the first events.
    fn spill_after(&mut self, kept_bytes: usize, group: &mut ShardGroup, now: i64) -> Result {
        let shards = group.shards().iter().count().max(1);
        let chunk_bytes = (self.room / shards / CHUNKS_PER_SHARD).clamp(CHUNK_BYTES.0, CHUNK_BYTES.1);
        let (mut all, mut open) = (std::mem::take(&mut self.waiting), BTreeMap::<u32, Chunk>::new());
        self.floor = None;
        while self.waiting.bytes() < kept_bytes && all.first().is_some() {
            let mut kept = HeldEvents::with_capacity(chunk_bytes + chunk_bytes / 8);
            while kept.as_bytes().len() < chunk_bytes && all.pop(|held| kept.push(held)).is_some() {}
            self.waiting.push(kept);
        }
        let usual_bytes = (all.bytes() / shards).min(chunk_bytes) / 4 * 5;
        let mut spill = |held: HeldEvent| {
            let hash = hash(held.key()?);
            let shard = shard_of(hash, self.shards);
            let begin = || Chunk { hash, first: held.order, events: HeldEvents::with_capacity(usual_bytes) };
            let chunk = open.entry(shard).or_insert_with(begin);
            chunk.events.push(held);
            let is_full = chunk.events.as_bytes().len() >= chunk_bytes;
            is_full
                .then(|| open.remove(&shard))
                .flatten()
                .map_or(Ok(()), |chunk| chunk.store(group, self.table, now))
        };
        while all.pop(&mut spill).transpose()?.is_some() {}
        open.values().try_for_each(|chunk| chunk.store(group, self.table, now))
    }

    /// Removes the spilled events of one key. It must have none in memory.
    pub fn erase(&mut self, group: &mut ShardGroup, key: &str, now: i64) -> Result {
        let hash = hash(key.as_bytes());
        for name in group.keys(self.table, shard_of(hash, self.shards), b"")? {
            group.load(self.table, &[(hash_beside(&name, hash), &name)], now, &mut Vec::new())?;
            let events = chunk_in(group, 0)?;
            let others = HeldEvents::from_iter(events.iter().filter(|held| !held.has_key(key)));
            if others.len() < events.len() {
                self.growth -= (events.len() - others.len()) as i64;
                group.put(0, None, None);
                self.waiting.push(others);
                self.spill(group, now)?;
            }
        }
        Ok(())
    }
}

fn chunk_in(group: &ShardGroup, slot: u32) -> Result<HeldEvents> {
    let (time, chunk) = group.timer(slot).zip(group.value(slot)).ok_or_else(malformed)?;
    HeldEvents::of_chunk(group.key(slot), time, chunk).ok_or_else(malformed)
}

struct Chunk {
    /// Of a key in its shard.
    hash: u64,
    first: SortKey,
    events: HeldEvents,
}

impl Chunk {
    fn store(&self, group: &mut ShardGroup, table: usize, now: i64) -> Result {
        let name = self.first.chunk_name();
        group.load(table, &[(hash_beside(&name, self.hash), &name)], now, &mut Vec::new())?;
        group.put(0, Some(self.events.as_bytes()), Some(self.first.time));
        Ok(())
    }
}
