//! The functions that stream.yaml names.

use serde::{Deserialize, Serialize};
use slatemill_sdk::stream::{Context, Event, Slate};
use slatemill_sdk::{Registry, Result};

pub fn register(registry: Registry) -> Registry {
    registry.stream_map("by_user", by_user).update("ledger", ledger)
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
