//! The functions that stream.yaml names.

use serde::{Deserialize, Serialize};
use slatemill_sdk::stream::{Context, Event, Slate};
use slatemill_sdk::{Registry, Result};

pub fn register(registry: Registry) -> Registry {
    registry
        .stream_map("by_user", by_user)
        .stream_map("converted", converted)
        .update("ledger", ledger)
        .update("open_amounts", open_amounts)
}

#[derive(Deserialize)]
struct Checkin {
    user: String,
    amount: u32,
}

/// Keys each amount by the user who paid it.
fn by_user(event: &Event, ctx: &mut Context) -> Result {
    let checkin: Checkin = event.value().parse()?;
    ctx.emit(&checkin.user, checkin.amount)
}

#[derive(Deserialize)]
struct Rate {
    rate: u32,
}

/// Multiplies each amount by its user's rate in the table `rates`, or by 0 if that has none.
fn converted(event: &Event, ctx: &mut Context) -> Result {
    let checkin: Checkin = event.value().parse()?;
    let rate = ctx.table("rates")?.get(&checkin.user)?.map_or(0, |Rate { rate }| rate);
    ctx.emit(&checkin.user, checkin.amount * rate)
}

#[derive(Default, Serialize, Deserialize)]
struct Ledger {
    count: u64,
    checksum: u64,
}

/// Keeps a checksum of a user's amounts, which changes if one is lost, repeated or out of order.
fn ledger(event: &Event, slate: &mut Slate, ctx: &mut Context) -> Result {
    let amount: u32 = event.value().parse()?;
    let mut ledger: Ledger = slate.get()?.unwrap_or_default();
    ledger.count += 1;
    ledger.checksum = (ledger.checksum * 31 + u64::from(amount)) % 1_000_000_007;
    ctx.emit(event.key(), ledger.checksum)?;
    slate.set(ledger)
}

/// Keeps each amount as an item until its own timer goes off a second later, and emits the sum of those that are open.
fn open_amounts(event: &Event, slate: &mut Slate, ctx: &mut Context) -> Result {
    if let Some(name) = event.timer_name() {
        return slate.items().delete(name.parse::<i64>()?);
    }
    let time = event.time();
    slate.items().put(time, event.value())?;
    slate.set_named_timer(&time.to_string(), Some(time + 1000));
    let open: Vec<(i64, u32)> = slate.items().scan(.., usize::MAX)?;
    ctx.emit(event.key(), open.iter().map(|(_, amount)| amount).sum::<u32>())
}
