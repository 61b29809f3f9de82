//! An event that waits for the watermark, in memory and as it is stored.

use bytes::Buf;
use slatemill_sdk::stream::{Event, Json};

use crate::error::{EpochError, Result};
use crate::messages::{EventTag, Lateness, LinePosition};

/// A bit of the position, which puts an event after the others of its time.
const COMES_LAST: u64 = 1 << 63;
/// A bit of the hops, which says that the event's own time and its [`Lateness`] follow the lengths.
const IS_LATE: u16 = 1 << 15;
/// Ends the key of a chunk. Without it, the slate is one event, as manifest version 2 stored them.
const CHUNK: u8 = 0;

/// Events of one time are in source order, and those of one cause in the order in which they came.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SortKey {
    /// When it is due.
    pub time: i64,
    position: u64,
    /// The checkpoint that the epoch started from. No two epochs that leave events behind have the same.
    base_checkpoint: u64,
    serial: u64,
}

impl SortKey {
    pub fn new(
        time: i64,
        position: LinePosition,
        comes_last: bool,
        (base_checkpoint, serial): (u64, u64),
    ) -> Self {
        Self { time, position: position.0 | if comes_last { COMES_LAST } else { 0 }, base_checkpoint, serial }
    }

    /// The key of a chunk that starts with it. Among those of one time, it sorts as this does.
    pub fn chunk_name(&self) -> Vec<u8> {
        [self.numbers().as_flattened(), &[CHUNK]].concat()
    }

    fn numbers(&self) -> [[u8; 8]; 3] {
        [self.position, self.base_checkpoint, self.serial].map(u64::to_be_bytes)
    }

    fn read(time: i64, numbers: &mut &[u8]) -> Option<Self> {
        let mut number = || numbers.try_get_u64().ok();
        Some(Self { time, position: number()?, base_checkpoint: number()?, serial: number()? })
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct HeldEvent {
    pub order: SortKey,
    /// The hops and the lengths of the next two, the stream's name, the key and the value. A stream's number would not
    /// outlast an edit.
    body: Box<[u8]>,
}

impl HeldEvent {
    pub fn new(order: SortKey, event: &Event, tag: EventTag) -> Self {
        let (stream, key, mut late) = (event.stream().as_bytes(), event.key().as_bytes(), Vec::new());
        if event.time() != order.time || tag.lateness != Lateness::NONE {
            late.extend(event.time().to_le_bytes());
            tag.lateness.write(&mut late);
        }
        let hops = tag.hops | if late.is_empty() { 0 } else { IS_LATE };
        let numbers = [hops, stream.len() as u16, key.len() as u16].map(u16::to_le_bytes);
        Self {
            order,
            body: [numbers.as_flattened(), &late, stream, key, event.value().as_bytes()].concat().into(),
        }
    }

    pub fn open(&self) -> Result<(Event<'_>, EventTag)> {
        let read = |mut body| {
            let mut number = || Buf::try_get_u16_le(&mut body).ok();
            let (hops, stream_bytes, key_bytes) = (number()?, number()?, number()?);
            let (time, lateness) = match hops & IS_LATE {
                0 => (self.order.time, Lateness::NONE),
                _ => (Buf::try_get_i64_le(&mut body).ok()?, Lateness::read(&mut body)?),
            };
            let (stream, rest) = <[u8]>::split_at_checked(body, stream_bytes.into())?;
            let (key, value) = rest.split_at_checked(key_bytes.into())?;
            let (key, stream) = (str::from_utf8(key).ok()?, str::from_utf8(stream).ok()?);
            let position = LinePosition(self.order.position & !COMES_LAST);
            let tag = EventTag { hops: hops & !IS_LATE, lateness, ..EventTag::new(position) };
            Some((Event::new(key, Json::trusted(value), time, stream).due_at(self.order.time), tag))
        };
        read(&self.body[..]).ok_or_else(malformed)
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.body.len()
    }

    /// Appends it to a chunk.
    pub fn encode(&self, chunk: &mut Vec<u8>) {
        chunk.extend_from_slice(&self.order.time.to_be_bytes());
        chunk.extend_from_slice(self.order.numbers().as_flattened());
        chunk.extend_from_slice(&(self.body.len() as u32).to_be_bytes());
        chunk.extend_from_slice(&self.body);
    }

    /// The events of the slate with this key, timer and value.
    pub fn decode_chunk(mut name: &[u8], time: i64, mut chunk: &[u8]) -> Option<Vec<Self>> {
        let (order, mut events) = (SortKey::read(time, &mut name)?, Vec::new());
        if name != [CHUNK] {
            return Some(vec![Self { order, body: chunk.into() }]);
        }
        while !chunk.is_empty() {
            let order = SortKey::read(chunk.try_get_i64().ok()?, &mut chunk)?;
            let length = chunk.try_get_u32().ok()? as usize;
            events.push(Self { order, body: chunk.split_off(..length)?.into() });
        }
        Some(events)
    }
}

pub fn malformed() -> EpochError {
    EpochError::transient("a held event is malformed; was the checkpoint written by a newer version?")
}
