//! The tick protocol, with no I/O and no clock.
//!
//! The leader opens a tick by dealing lines out. Each member maps its share, and then sends every member one
//! [`Round`], which holds the events for that member's shards and says whether it sent any to anyone. A member that
//! has all of a round applies it and sends the next. A round in which nobody sent anything ends the tick, and every
//! member sees that for itself. So between ticks no event is in flight, and a [`Freeze`] there is a consistent cut.

mod deal;
mod pacer;
#[cfg(test)]
mod tests;
mod ticker;

use std::sync::Arc;

use bytes::Bytes;
pub use deal::{Lines, deal};
pub use pacer::{Pacer, RateLimit};
use serde::{Deserialize, Serialize};
pub use ticker::{Action, Ticker};

/// The member that leads an epoch.
pub const LEADER: usize = 0;

/// What members send each other in order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Message {
    Tick(Tick),
    Round(Round),
    Freeze(Freeze),
}

/// A job's two clocks, in milliseconds. Neither goes back from one checkpoint to the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clock {
    /// Since 1970. It gives arrival times and fires timers, so that both agree with times found in events.
    pub wall: i64,
    /// How long the job has run. Slates expire by it, so that downtime does not wipe them.
    pub running: i64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tick {
    pub clock: Clock,
    /// Whether timers that are due go off.
    pub timers: bool,
    /// All of the tick's lines in order, so that any member can say where an event came from. Only the receiver's own
    /// pieces have their text.
    pub pieces: Vec<Piece>,
}

/// Consecutive lines of one source, for one member to parse and map.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Piece {
    pub member: usize,
    pub source: usize,
    /// Of the first line.
    pub position: Position,
    /// The file or post, and the first line's number in it.
    pub origin: (Arc<str>, u64),
    #[serde(skip)]
    pub text: Bytes,
}

/// Where in its tick an event's first cause stands. Updaters take each round's events in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position(pub u32);

impl Position {
    /// Timers go off before the tick's lines.
    pub const TIMER: Self = Self(0);
}

impl Tick {
    /// Names the first cause of the events at `position`. `unit` says what a source counts its lines in.
    pub fn origin(&self, position: Position, unit: impl Fn(usize) -> &'static str) -> String {
        match self.pieces.iter().rfind(|piece| piece.position <= position) {
            Some(Piece { origin: (name, line), position: first, source, .. }) => {
                format!("{name} {} {}", unit(*source), line + u64::from(position.0 - first.0))
            }
            None => "a timer".into(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Round {
    /// Counts up through the epoch.
    pub number: u64,
    pub parcels: Vec<Parcel>,
    pub pulse: Pulse,
}

/// Events for one step in one of the receiver's lanes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Parcel {
    pub step: usize,
    pub lane: usize,
    #[serde(skip)]
    pub events: Bytes,
}

/// A member's state as it sends a round.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pulse {
    /// How many bytes of events it sent in this round, to anyone.
    pub sent: u64,
    /// How many bytes of slates and sink lines the next checkpoint has to take from it.
    pub dirty: u64,
    /// Its earliest timer.
    pub next_timer: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Freeze {
    /// The checkpoint's number.
    pub number: u64,
    pub clock: Clock,
}
