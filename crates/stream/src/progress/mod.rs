//! The tick protocol, with no I/O and no clock.
//!
//! The leader opens a tick by sending lines out. Each member maps its share, and then sends every member one
//! `Round`, which holds the events for that member's shards and says whether it sent any to anyone. A member that
//! has all of a round applies it and sends the next. A round in which nobody sent anything ends the tick, and every
//! member sees that for itself. So between ticks no event is in flight, and a `Barrier` there is a consistent cut.
//!
//! In a job with a single round, each member instead tells the leader when it has applied the first. If one is held up in a
//! slow call, the leader opens some more ticks in which that one maps nothing. Its events wait in its inbox, in order.

mod assign;
mod open_ticks;
mod pacer;
mod scopes;
#[cfg(test)]
mod tests;
mod tick_cost;
mod ticker;
mod watermark;

pub use self::assign::assign_pieces;
pub use self::open_ticks::{OpenTicks, Turn};
pub use self::pacer::{Pacer, RateLimit};
pub use self::scopes::{ReleaseOrder, Scopes, release_limit};
pub use self::ticker::{TickAction, Ticker};
pub use self::watermark::{Now, WatermarkInput, WatermarkTracker};
