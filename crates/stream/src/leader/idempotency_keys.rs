//! Puts idempotency keys into their shards before an epoch starts.

use std::collections::BTreeMap;
use std::path::Path;

use slatemill_connectors::SOURCES;
use slatemill_protocol::Link;
use slatemill_state::{Layout, LedgerEntry, Manifest, SeedWriter, SlateSnapshot};
use tokio::task::spawn_blocking;

use super::committer::Committer;
use crate::error::Result;
use crate::plan::Plan;

/// The tables of keys that a checkpoint has in shard 0, as manifest 2 does.
pub fn unsharded_tables(manifest: &Manifest) -> Vec<String> {
    let has_keys = |table: &&str| {
        SOURCES.iter().any(|kind| kind.is_pushed && table.starts_with(kind.ledger_prefix))
            && manifest.layout.holds(table)
    };
    manifest
        .layout
        .steps()
        .filter(|_| !manifest.has_sharded_keys)
        .filter(has_keys)
        .map(String::from)
        .collect()
}

/// Copies those keys to their own shards. The originals are never read again, and expire.
pub async fn shard_keys(committer: &Committer<impl Link>, scratch: &Path, next: &mut Manifest) -> Result {
    for (number, table) in unsharded_tables(next).into_iter().enumerate() {
        let layout = next.layout.narrowed(&table, 0..1);
        let old = SlateSnapshot::open(&committer.stores, &committer.state.own, &layout).await?;
        let scratch = scratch.to_owned();
        let keys = spawn_blocking(move || SeedWriter::of_first_shard(&old, &table, &scratch)).await??;
        next.layout = Layout::join([std::mem::take(&mut next.layout), store(committer, keys, number).await?]);
    }
    next.has_sharded_keys = true;
    Ok(())
}

/// Gives the runs that add the keys among `entries` to the next checkpoint.
pub async fn store_keys<'a>(
    committer: &Committer<impl Link>,
    (plan, scratch): (&Plan, &Path),
    entries: impl Iterator<Item = &'a LedgerEntry>,
    now: i64,
) -> Result<Layout> {
    let mut tables = BTreeMap::<_, BTreeMap<_, _>>::new();
    for LedgerEntry { ledger, key, value } in entries.filter(|entry| plan.has_keys(entry.ledger)) {
        tables.entry(*ledger).or_default().insert(key.clone(), value.clone().unwrap_or_default());
    }
    let mut layouts = Vec::new();
    for (table, keys) in tables {
        let mut seed = SeedWriter::new(plan.tables[table].clone(), plan.spec.shards, now, scratch);
        let sorting = move || {
            keys.iter().try_for_each(|(key, digest)| seed.push(key.as_bytes(), digest)).map(|()| seed)
        };
        layouts.push(store(committer, spawn_blocking(sorting).await??, table).await?);
    }
    Ok(Layout::join(layouts))
}

async fn store(committer: &Committer<impl Link>, keys: SeedWriter, number: usize) -> Result<Layout> {
    let name = format!("{}-keys-{number}.run", committer.state.stem(committer.next_id(), 0));
    let (stores, folder) = (committer.stores.clone(), committer.state.own.clone());
    Ok(spawn_blocking(move || keys.store(&stores, &folder, name)).await??)
}
