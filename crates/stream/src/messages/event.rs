//! Events as they travel between members: one after another in a flat buffer.

use std::ops::Range;

use bytes::Buf;
use serde::{Deserialize, Serialize};
use slatemill_crds::stream::StreamId;
use slatemill_runs::memory::prefetch;
use slatemill_sdk::stream::Event;

use crate::error::{EpochError, Result};

const HEADER_BYTES: usize = 26;
/// The bytes after a record's start that are asked for while it is read.
const PREFETCHED: Range<usize> = 2048..2048 + 256;
/// The hops share their number with the timing, which has the bits above these.
const HOP_BITS: u32 = 14;
/// A bit of the stream's number, which says that a [`Lateness`] follows the header.
const IS_LATE: u16 = 1 << 15;

/// The stream of the events that are partial slates, by its number and its name. No job has such a stream.
pub const PARTIAL_STREAM: (StreamId, &str) = (StreamId(!IS_LATE), "$partial");

/// The number of an event's first cause among all the lines that the job has taken. Updaters take each
/// round's events in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LinePosition(pub u64);

impl LinePosition {
    /// Timers go off before the tick's lines.
    pub const TIMER: Self = Self(0);
    /// Dead letters that are replayed come after the lines of their time.
    pub const REPLAYED: Self = Self(1 << 62);
}

/// What the engine knows of an event, and its function does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EventTag {
    pub position: LinePosition,
    /// How many steps on a cycle it and its ancestors have entered.
    pub hops: u16,
    pub timing: Timing,
    pub lateness: Lateness,
}

/// Under `eventTime`, how late an event or its cause was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lateness {
    /// Windows that end by this time are closed to it. It follows from the event's own input and not from the watermark,
    /// so that the same events miss the same windows in a backlog as live.
    pub closed: i64,
    /// Whether it is among the `lateEvents` already.
    pub is_counted: bool,
}

impl Lateness {
    pub const NONE: Self = Self { closed: i64::MIN, is_counted: false };

    pub fn write(self, out: &mut Vec<u8>) {
        out.extend(self.closed.to_le_bytes().into_iter().chain([self.is_counted.into()]));
    }

    pub fn read(bytes: &mut &[u8]) -> Option<Self> {
        Some(Self { closed: bytes.try_get_i64_le().ok()?, is_counted: bytes.try_get_u8().ok()? == 1 })
    }
}

/// Under `eventTime`, what is known of a time that a map has set, on the event's way to its first updater.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    /// No map has set it, or it has been judged.
    Checked = 0,
    /// Only the pieces before its own can still make it late.
    Mapped = 1,
    Late = 2,
    TooFarAhead = 3,
}

impl EventTag {
    pub const fn new(position: LinePosition) -> Self {
        Self { position, hops: 0, timing: Timing::Checked, lateness: Lateness::NONE }
    }

    pub fn checked(self) -> Self {
        Self { timing: Timing::Checked, ..self }
    }
}

#[derive(Clone, Copy)]
pub struct EventRecord<'a> {
    pub tag: EventTag,
    pub stream: StreamId,
    pub time: i64,
    pub key: &'a [u8],
    pub value: &'a [u8],
}

impl<'a> EventRecord<'a> {
    /// Takes the first record of `bytes`, unless they are cut short.
    #[inline]
    pub fn read(bytes: &mut &'a [u8]) -> Option<Self> {
        let (header, mut rest) = bytes.split_first_chunk::<HEADER_BYTES>()?;
        let mut header = &header[..];
        let (time, position, value_bytes) = (header.get_i64_le(), header.get_u64_le(), header.get_u32_le());
        let (key_bytes, hops, stream) = (header.get_u16_le(), header.get_u16_le(), header.get_u16_le());
        let lateness = if stream & IS_LATE == 0 { Lateness::NONE } else { Lateness::read(&mut rest)? };
        let (key, rest) = rest.split_at_checked(key_bytes.into())?;
        let (value, rest) = rest.split_at_checked(value_bytes as usize)?;
        *bytes = rest;
        let timing = [Timing::Checked, Timing::Mapped, Timing::Late, Timing::TooFarAhead]
            [usize::from(hops >> HOP_BITS)];
        Some(Self {
            tag: EventTag {
                position: LinePosition(position),
                hops: hops % (1 << HOP_BITS),
                timing,
                lateness,
            },
            stream: StreamId(stream & !IS_LATE),
            time,
            key,
            value,
        })
    }
}

/// Calls `each` with every record and its bytes.
#[inline]
pub fn each_record<'a>(
    mut rest: &'a [u8],
    mut each: impl FnMut(EventRecord<'a>, &'a [u8]) -> Result,
) -> Result {
    while !rest.is_empty() {
        let start = rest;
        // Each header says where the next is, so the processor cannot fetch them ahead by itself.
        rest.iter().skip(PREFETCHED.start).step_by(64).take(PREFETCHED.len() / 64).for_each(prefetch);
        each(EventRecord::read(&mut rest).ok_or_else(malformed_events)?, &start[..start.len() - rest.len()])?;
    }
    Ok(())
}

#[cold]
pub fn malformed_events() -> EpochError {
    EpochError::transient("a peer sent malformed events")
}

/// Gives the record's size. The key must be within the limit on keys.
#[inline]
pub fn write_record(out: &mut Vec<u8>, tag: EventTag, stream: StreamId, event: &Event) -> usize {
    let (key, value) = (event.key().as_bytes(), event.value().as_bytes());
    let mut header = [0; HEADER_BYTES];
    header[..8].copy_from_slice(&event.time().to_le_bytes());
    header[8..16].copy_from_slice(&tag.position.0.to_le_bytes());
    header[16..20].copy_from_slice(&(value.len() as u32).to_le_bytes());
    header[20..22].copy_from_slice(&(key.len() as u16).to_le_bytes());
    header[22..24].copy_from_slice(&(tag.hops | (tag.timing as u16) << HOP_BITS).to_le_bytes());
    let (is_late, start) = (tag.lateness != Lateness::NONE, out.len());
    header[24..].copy_from_slice(&(stream.0 | if is_late { IS_LATE } else { 0 }).to_le_bytes());
    out.extend_from_slice(&header);
    if is_late {
        tag.lateness.write(out);
    }
    out.extend_from_slice(key);
    out.extend_from_slice(value);
    out.len() - start
}
