//! Events that wait for the watermark. They have one form, in memory and as they are stored.

use bytes::Buf;
use slatemill_sdk::stream::{Event, Json};

use crate::error::{EpochError, Result};
use crate::messages::{EventTag, Lateness, LinePosition};

/// A bit of the position, which puts an event after the others of its time.
const COMES_LAST: u64 = 1 << 63;
/// A bit of the hops, which says that the event's own time and its [`Lateness`] follow the lengths.
const IS_LATE: u16 = 1 << 15;
const LATE_BYTES: usize = 17;
/// Ends the key of a chunk. Without it, the slate is one event, as manifest version 2 stored them.
const CHUNK: u8 = 0;
/// An event's [`SortKey`], and the length of its body.
const HEADER_BYTES: usize = 36;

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

#[derive(Clone, Copy)]
pub struct HeldEvent<'a> {
    pub order: SortKey,
    /// The header, and then the body: the hops and the lengths of the next two, the stream's name, the key and the value.
    /// A stream's number would not outlast an edit.
    encoded: &'a [u8],
}

impl<'a> HeldEvent<'a> {
    /// The first in `bytes`.
    #[inline]
    pub fn read(bytes: &'a [u8]) -> Option<Self> {
        let mut header = &bytes.first_chunk::<HEADER_BYTES>()?[..];
        let order = SortKey::read(header.try_get_i64().ok()?, &mut header)?;
        Some(Self { order, encoded: bytes.get(..HEADER_BYTES + header.try_get_u32().ok()? as usize)? })
    }

    #[inline]
    pub fn open(self) -> Result<(Event<'a>, EventTag)> {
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
        read(&self.encoded[HEADER_BYTES..]).ok_or_else(malformed)
    }

    /// As [`open`](Self::open) gives it, for less.
    #[inline]
    pub fn key(self) -> Result<&'a [u8]> {
        let read = |mut body: &'a [u8]| {
            let mut number = || body.try_get_u16_le().ok();
            let (hops, stream_bytes, key_bytes) = (number()?, number()?, number()?);
            let start = usize::from(stream_bytes) + if hops & IS_LATE == 0 { 0 } else { LATE_BYTES };
            body.get(start..start + usize::from(key_bytes))
        };
        read(&self.encoded[HEADER_BYTES..]).ok_or_else(malformed)
    }

    pub fn has_key(self, key: &str) -> bool {
        self.key().is_ok_and(|own| own == key.as_bytes())
    }

    pub fn bytes(self) -> usize {
        self.encoded.len()
    }
}

/// Events in order, end to end. So none costs an allocation, and a chunk is read and written by copying.
#[derive(Default)]
pub struct HeldEvents {
    encoded: Vec<u8>,
    count: usize,
}

impl HeldEvents {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { encoded: Vec::with_capacity(bytes), count: 0 }
    }

    /// Each of `orders` has the index of its event.
    pub fn sorted(mut orders: Vec<(SortKey, usize)>, events: &[Event], tags: &[EventTag]) -> Self {
        orders.sort();
        let usual_bytes = |event: &Event| {
            HEADER_BYTES + 6 + event.stream().len() + event.key().len() + event.value().as_bytes().len()
        };
        let mut held = Self::with_capacity(events.iter().map(usual_bytes).sum());
        orders.into_iter().for_each(|(order, index)| held.encode(order, &events[index], tags[index]));
        held
    }

    /// Those of the slate with this key, timer and value.
    pub fn of_chunk(mut name: &[u8], time: i64, chunk: &[u8]) -> Option<Self> {
        let (order, mut held) = (SortKey::read(time, &mut name)?, Self::default());
        if name != [CHUNK] {
            held.append(order, |body| body.extend_from_slice(chunk));
            return Some(held);
        }
        held.encoded = chunk.into();
        let (count, bytes) =
            held.iter().fold((0, 0), |(count, bytes), event| (count + 1, bytes + event.bytes()));
        (bytes == chunk.len()).then_some(Self { count, ..held })
    }

    #[inline]
    fn encode(&mut self, order: SortKey, event: &Event, tag: EventTag) {
        let (stream, key) = (event.stream().as_bytes(), event.key().as_bytes());
        let is_late = event.time() != order.time || tag.lateness != Lateness::NONE;
        let numbers = [tag.hops | if is_late { IS_LATE } else { 0 }, stream.len() as u16, key.len() as u16];
        self.append(order, |body| {
            body.extend_from_slice(numbers.map(u16::to_le_bytes).as_flattened());
            if is_late {
                body.extend(event.time().to_le_bytes());
                tag.lateness.write(body);
            }
            [stream, key, event.value().as_bytes()].into_iter().for_each(|part| body.extend_from_slice(part));
        });
    }

    #[inline]
    fn append(&mut self, order: SortKey, write_body: impl FnOnce(&mut Vec<u8>)) {
        self.encoded.extend_from_slice(&order.time.to_be_bytes());
        self.encoded.extend_from_slice(order.numbers().as_flattened());
        self.encoded.extend_from_slice(&[0; 4]);
        let start = self.encoded.len();
        write_body(&mut self.encoded);
        let length = (self.encoded.len() - start) as u32;
        self.encoded[start - 4..start].copy_from_slice(&length.to_be_bytes());
        self.count += 1;
    }

    /// It must come after the others.
    #[inline]
    pub fn push(&mut self, event: HeldEvent) {
        self.encoded.extend_from_slice(event.encoded);
        self.count += 1;
    }

    pub fn iter(&self) -> impl Iterator<Item = HeldEvent<'_>> {
        let mut rest = &self.encoded[..];
        std::iter::from_fn(move || HeldEvent::read(rest).inspect(|event| rest = &rest[event.bytes()..]))
    }

    pub fn open(&self) -> Result<(Vec<Event<'_>>, Vec<EventTag>)> {
        let mut opened = (Vec::with_capacity(self.count), Vec::with_capacity(self.count));
        self.iter().try_for_each(|event| event.open().map(|event| opened.extend([event])))?;
        Ok(opened)
    }

    pub fn len(&self) -> usize {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// As a chunk.
    pub fn as_bytes(&self) -> &[u8] {
        &self.encoded
    }

    /// What it takes of memory.
    pub fn capacity(&self) -> usize {
        self.encoded.capacity()
    }
}

impl<'a> FromIterator<HeldEvent<'a>> for HeldEvents {
    fn from_iter<I: IntoIterator<Item = HeldEvent<'a>>>(events: I) -> Self {
        let mut held = Self::default();
        events.into_iter().for_each(|event| held.push(event));
        held
    }
}

pub fn malformed() -> EpochError {
    EpochError::transient("a held event is malformed; was the checkpoint written by a newer version?")
}

#[test]
fn events_come_back_in_order_as_they_went_in_late_or_not() {
    let late =
        EventTag { lateness: Lateness { closed: 4, is_counted: true }, ..EventTag::new(LinePosition(2)) };
    let event = |key, time| Event::new(key, Json::trusted(b"[1]"), time, "in");
    let (events, tags) = ([event("late", 3).due_at(9), event("", 5)], [late, EventTag::new(LinePosition(1))]);
    let order = |at: usize| (SortKey::new(events[at].due(), tags[at].position, false, (0, 0)), at);
    let held = HeldEvents::sorted(vec![order(0), order(1)], &events, &tags);
    let name = order(1).0.chunk_name();
    let stored = HeldEvents::of_chunk(&name, 5, held.as_bytes()).unwrap();
    let (found, found_tags) = stored.open().unwrap();
    assert_eq!(
        Vec::from_iter(found.iter().map(|it| (it.key(), it.time(), it.due()))),
        [("", 5, 5), ("late", 3, 9)]
    );
    assert_eq!(found_tags, [tags[1], tags[0]]);
    assert_eq!(Vec::from_iter(stored.iter().map(|it| it.has_key("late"))), [false, true]);
    assert!(HeldEvents::of_chunk(&name, 5, &held.as_bytes()[..60]).is_none());
}
