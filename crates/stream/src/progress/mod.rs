//! The tick protocol, with no I/O and no clock.
//!
//! The leader opens a tick by sending lines out. Each member that has some maps them, and then sends every member one
//! `Round`, which holds the events for that member's shards. A member that has all of a round applies it, and reports
//! to the leader. Where updaters feed updaters, it also sends the next round, which says whether it sent any events to
//! anyone. A round in which nobody did ends the tick, and every member sees that for itself. So between ticks no event is in
//! flight, and a `Barrier` there is a consistent cut.
//!
//! If a member is held up in a slow call, the leader opens some more ticks in which that one maps nothing. Its events wait
//! for it, in order. The others apply those ticks' first rounds, but not to steps that later rounds can reach. The rest needs
//! every member, and is then applied one tick after another. So each step gets what it would have got anyway.
//!
//! A member that has mapped, and has to wait long for another's part, tells the leader so. Thus the leader sees a slow map too,
//! and the others map some more ticks. They apply them in order once that part has come, or at once where no step can tell
//! the order of its events.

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
pub use self::ticker::{Arrival, Steps, TickAction, Ticker};
pub use self::watermark::{Now, WatermarkInput, WatermarkTracker};
