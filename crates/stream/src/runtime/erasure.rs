//! Whether a stored checkpoint has anything of a key.

use std::collections::BTreeSet;

use slatemill_state::{KeptCheckpoint, SlateSnapshot, owner_of_page};
use slatemill_store::{Result, Stores};

use super::held_event::HeldEvents;
use super::window_key::WindowKey;
use crate::plan::{ENTRY_TABLE, HELD_TABLE, PARKED_TABLE, WINDOW_TABLE};

/// What the name of each of a step's tables has before the step's own.
const TABLES: [&str; 5] = ["", WINDOW_TABLE, PARKED_TABLE, ENTRY_TABLE, HELD_TABLE];

pub fn stored_steps(checkpoint: &KeptCheckpoint) -> BTreeSet<&str> {
    let names =
        checkpoint.manifest.layout.steps().flat_map(|table| TABLES.map(|prefix| table.strip_prefix(prefix)));
    names.flatten().filter(|name| !name.starts_with('$')).collect()
}

/// It may have had the step with or without a window. What was deleted but is still in a run counts. Blocks.
pub fn holds_key(stores: &Stores, checkpoint: &KeptCheckpoint, step: &str, key: &str) -> Result<bool> {
    let (runs, window_prefix) =
        ((&checkpoint.folder.own, &checkpoint.manifest.layout), WindowKey::prefix(key));
    let is_own = |name: &[u8]| name == key.as_bytes() || name.starts_with(&window_prefix);
    for prefix in TABLES {
        let is_it = |name: &[u8], timer: Option<i64>, value: &[u8]| match prefix {
            ENTRY_TABLE => is_own(owner_of_page(name)),
            HELD_TABLE => {
                let events = timer.and_then(|time| HeldEvents::of_chunk(name, time, value));
                events.is_some_and(|events| events.iter().any(|held| held.has_key(key)))
            }
            _ => is_own(name),
        };
        if SlateSnapshot::has_record(stores, runs, (&format!("{prefix}{step}"), key), is_it)? {
            return Ok(true);
        }
    }
    Ok(false)
}
