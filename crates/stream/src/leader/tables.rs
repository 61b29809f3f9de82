//! Watches the files of the job's `tables`.

use std::sync::Arc;

use futures::future::try_join_all;
use slatemill_formats::list_some;
use slatemill_store::Stores;
use tokio::sync::watch;

use crate::error::{EpochError, Result};
use crate::exchange::LeaderSignal;
use crate::messages::TableVersion;
use crate::plan::Plan;
use crate::runtime::RuntimeContext;

pub async fn list_tables(plan: &Plan, stores: &Stores) -> Result<Vec<TableVersion>> {
    try_join_all(Vec::from_iter((0..plan.spec.tables.len()).map(|table| list(plan, stores, table)))).await
}

async fn list(plan: &Plan, stores: &Stores, index: usize) -> Result<TableVersion> {
    let table = &plan.spec.tables[index];
    match list_some(stores, &plan.root, &plan.table_paths[index], table.files.allow_empty).await {
        Ok(listing) => Ok(listing.files),
        Err(error @ slatemill_store::Error::NotFound { .. }) => {
            Err(EpochError::job(format!("table {}: {error}", table.name)))
        }
        Err(error) => Err(error.into()),
    }
}

/// Lists each table that has a `refresh` again and again, for as long as the epoch lasts.
pub fn watch_tables(
    runtime: &RuntimeContext,
    first: Vec<TableVersion>,
) -> watch::Receiver<Vec<TableVersion>> {
    let (versions, watched) = watch::channel(first);
    for (index, every) in
        runtime.plan.spec.tables.iter().enumerate().filter_map(|(index, table)| Some((index, table.refresh?)))
    {
        let (plan, stores, versions) = (Arc::clone(&runtime.plan), runtime.stores.clone(), versions.clone());
        let control = runtime.exchange.control.clone();
        runtime.exchange.control.spawn(async move {
            let mut failures = 0;
            loop {
                tokio::time::sleep(every.0).await;
                match list(&plan, &stores, index).await {
                    Ok(found) => {
                        failures = 0;
                        if versions
                            .send_if_modified(|all| std::mem::replace(&mut all[index], found) != all[index])
                        {
                            control.tell_leader(LeaderSignal::Wake);
                        }
                    }
                    // A file that is replaced may be missing for a moment.
                    Err(_) if failures == 0 => failures += 1,
                    Err(error) => return Err(error),
                }
            }
        });
    }
    watched
}
