//! Functions for a `StreamJob`: a [`Map`] turns events into other events, and an [`Update`] keeps one
//! [`Slate`] for each key.
//!
//! A call that returns an error, or panics, changes no slate, emits nothing and counts nothing. After a
//! crash the same event can be seen again, so keep state in the slate and nowhere else.
//!
//! ```
//! use slatemill_sdk::Result;
//! use slatemill_sdk::stream::{Context, Event, Slate};
//!
//! /// Counts a device's readings, and raises an alert after five silent minutes.
//! fn watch(event: &Event, slate: &mut Slate, ctx: &mut Context) -> Result {
//!     let readings: u64 = slate.get()?.unwrap_or(0);
//!     if event.is_timer() {
//!         slate.delete();
//!         return ctx.to("alerts").emit(event.key(), readings);
//!     }
//!     slate.set_timer(Some(event.time() + 300_000));
//!     slate.set(readings + 1)
//! }
//! ```

mod context;
mod emit_buffer;
#[doc(hidden)]
pub mod engine;
mod entries;
mod event;
mod function;
mod item_key;
mod items;
mod json;
mod key;
mod slate;
#[cfg(test)]
mod tests;
mod timer_index;

pub use context::{Context, Output};
pub use event::Event;
pub use function::{Map, Update};
pub use items::Items;
#[doc(hidden)]
pub use json::replace_lone_surrogates;
pub use json::{Field, Json, SyntaxError, ToJson};
#[doc(hidden)]
pub use key::{read_key, write_key};
pub use slate::Slate;
