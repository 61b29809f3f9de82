//! Makes the checkpoint that an epoch starts from: the job's own, or another's, with all that the spec adds to it.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use futures::future::try_join_all;
use slatemill_connectors::SpoolTarget;
use slatemill_ownership::Claimant;
use slatemill_protocol::Link;
use slatemill_state::{
    Layout, Manifest, Provenance, SlateSnapshot, SourcePositions, StateFolder, StepRecord, copy_objects,
};
use slatemill_store::{Object, Stores};

use super::committer::Committer;
use super::compatibility::check_compatible;
use super::history::{rewind, update_savepoints};
use super::idempotency_keys::{shard_keys, unsharded_tables};
use super::initial_slates::InitialSlates;
use super::restored_sinks::{refuse_later_results, refuse_shared_sinks};
use super::rolls::{rolls_into, target_of};
use super::tables::list_tables;
use crate::error::{EpochError, Result};
use crate::messages::TableVersion;
use crate::plan::Plan;
use crate::runtime::{Assets, StepFunction};

/// Gives the versions of the tables that the epoch starts with.
///
/// A job that halts here with no checkpoint gives `state.path` back, for its earlier owner may want to go on.
pub async fn prepare_checkpoint(
    committer: &mut Committer<impl Link>,
    plan: &Arc<Plan>,
    assets: &Arc<Assets>,
    scratch: &Path,
) -> Result<Vec<TableVersion>> {
    let prepared = apply_spec(committer, plan, assets, scratch).await;
    if prepared.as_ref().is_err_and(EpochError::halts_job) && committer.last.id.number == 0 {
        committer.claim.release().await?;
    }
    prepared
}

async fn apply_spec(
    committer: &mut Committer<impl Link>,
    plan: &Arc<Plan>,
    assets: &Arc<Assets>,
    scratch: &Path,
) -> Result<Vec<TableVersion>> {
    let restore_from = plan.restore_from.as_ref().map(|origin| origin.name(&plan.root));
    if committer.last.id.number == 0 {
        inherit(committer, plan, restore_from.as_deref()).await?;
    } else {
        let provenance = &committer.last.provenance;
        provenance.check(restore_from.as_deref(), &plan.state.path).map_err(EpochError::job)?;
    }
    if committer.last.id.number == 0 {
        committer.last.shards = plan.spec.shards;
        committer.last.clock.wall = jiff::Timestamp::now().as_millisecond();
    } else {
        // What an edit asks to be saved is the state from before it, even if it also rewinds.
        update_savepoints(committer, plan).await?;
    }
    rewind(committer, plan).await?;
    check_compatible(&committer.last, plan)?;
    if committer.last.provenance == Provenance::Unknown && restore_from.is_none() {
        committer.last.provenance = Provenance::Empty;
    }
    if committer.last.steps.is_empty() {
        committer.last.steps =
            count_timers(&committer.stores, &committer.state, &committer.last.layout).await?;
    }
    committer.last.has_sharded_keys = unsharded_tables(&committer.last).is_empty();
    let mut next = committer.last.clone();
    shard_keys(committer, scratch, &mut next).await?;
    if let Some(name) = restore_from.filter(|_| next.provenance == Provenance::Unknown) {
        let message = format!(
            "state.restoreFrom: {name} is not restored now, because {} already holds state, and the release that \
             wrote it did not record whether it came from there",
            committer.state.path
        );
        committer.alerts.push(("RestoreSkipped".into(), message));
        next.provenance = Provenance::Restored(name);
    }
    // Those of a dropped source stay until events have flowed, as its other state does.
    find_start_positions(plan, &mut next.positions).await?;
    seed(committer, plan, scratch, &mut next).await?;
    let (tables, cancel) =
        (list_tables(plan, &committer.stores).await?, committer.exchange.control.cancel.clone());
    let (own, planned, pinned, stop) = (assets.clone(), plan.clone(), next.code.take(), cancel.clone());
    next.code = tokio::task::spawn_blocking(move || own.code.pin(&planned, pinned.as_ref(), &stop)).await??;
    // An edit that cannot run must leave no mark on the state, or it could not simply be taken back.
    if next != committer.last || !plan.dropped_tables(&next.layout).is_empty() {
        let functions = assets.functions(plan, next.code.clone(), tables.clone(), cancel.clone()).await?;
        let plan = plan.clone();
        let trying = move || {
            plan.spec.steps.iter().try_for_each(|step| StepFunction::check_loads(step, &functions, &cancel))
        };
        tokio::task::spawn_blocking(trying).await??;
    }
    if next != committer.last {
        committer.commit_edited(next, Vec::new()).await?;
    }
    update_savepoints(committer, plan).await.map(|()| tables)
}

/// A job with no checkpoint of its own takes over the newest under its path, or else the one in `restoreFrom`.
async fn inherit(committer: &mut Committer<impl Link>, plan: &Plan, restore_from: Option<&str>) -> Result {
    let (stores, sinks) = (committer.stores.clone(), &plan.sink_folders());
    // Planted fault (stream, default): a new incarnation starts afresh.
    let newest = StateFolder::newest(&stores, &committer.state.path).await?;
    match newest {
        Some((earlier, _)) if earlier.own == committer.state.own => {
            let cause = "has checkpoints of this job that its status does not name";
            Err(EpochError::job(format!("{} {cause}; delete the job and apply it again", earlier.own)))
        }
        Some((earlier, id)) => {
            let found = Manifest::load(&stores, &earlier, id).await?;
            found.provenance.check(restore_from, &committer.state.path).map_err(EpochError::job)?;
            // The path may have been put back from a backup.
            refuse_later_results(&stores, sinks, id, Some(&earlier)).await?;
            adopt(committer, &earlier, found, plan).await
        }
        None => {
            let Some((origin, name)) = plan.restore_from.as_ref().zip(restore_from) else {
                return Ok(());
            };
            let source = Claimant { path: origin.path.clone(), ..committer.claimant.clone() };
            refuse_shared_sinks(&source, sinks).await?;
            let found = origin.find(&stores).await?;
            let (earlier, id) =
                found.map_err(|cause| EpochError::job(format!("state.restoreFrom: {cause}")))?;
            let found = Manifest::load(&stores, &earlier, id).await?;
            refuse_later_results(&stores, sinks, id, None).await?;
            let provenance = Provenance::Restored(name.into());
            adopt(committer, &earlier, Manifest { provenance, ..found }, plan).await
        }
    }
}

async fn adopt(
    committer: &mut Committer<impl Link>,
    earlier: &StateFolder,
    mut found: Manifest,
    plan: &Plan,
) -> Result {
    // A state that was copied or restored elsewhere may name sinks that this job cannot, or must not, write to.
    let writable = || plan.folders().map(|(_, folder)| folder).chain([&earlier.path, &plan.root]);
    found.uploads.retain(|upload| writable().any(|folder| folder.contains(&upload.location)));
    found
        .rewinds
        .iter_mut()
        .for_each(|rewind| rewind.folders.retain(|sink| writable().any(|folder| folder.contains(sink))));
    if earlier.path != plan.state.path {
        // What that job has left to publish is its own affair, unless this one writes to the same place.
        let topics = || plan.spec.sinks.iter().flat_map(|sink| &sink.kafka);
        found.transactions.retain(|spool| matches!(target_of(spool), Ok(SpoolTarget::Kafka(to)) if topics().any(|own| own.at == to.at)));
        found.spools.retain(|spool| rolls_into(spool, |folder| plan.sink_folders().contains(folder)));
    }
    found.spools.retain(|spool| rolls_into(spool, |sink| writable().any(|folder| folder.contains(sink))));
    committer.publish_sinks(&found, earlier, true).await?;
    check_compatible(&found, plan)?;
    // An epoch that was too late for a small run has still copied the large ones, which last.
    let copied = committer.stores.list(&committer.state.own).await?;
    let copied: HashSet<_> = copied.iter().map(|object| (object.location.name(), object.size)).collect();
    let copy =
        |(name, size)| Ok((Object::unpinned(earlier.own.join(name)?, size), committer.state.own.join(name)?));
    let copies = found.objects().filter(|run| !copied.contains(run)).map(copy).collect::<Result<_>>()?;
    copy_objects(&committer.stores, copies).await?;
    committer.commit_edited(Manifest { incarnation: found.incarnation + 1, ..found }, Vec::new()).await
}

/// Adds the `initialSlates` of each step that has no state, and has not had them before.
async fn seed(
    committer: &Committer<impl Link>,
    plan: &Arc<Plan>,
    scratch: &Path,
    next: &mut Manifest,
) -> Result {
    for (index, step) in plan.stateful.iter().enumerate() {
        let Some(folder) = plan.seeds[step.step].clone() else { continue };
        // One that has slates is marked too, or it would be seeded once they had all gone.
        if !next.seeded.insert(step.name.clone()) || next.layout.holds(&step.name) {
            continue;
        }
        let seeding = InitialSlates {
            plan: plan.clone(),
            stores: committer.stores.clone(),
            control: committer.exchange.control.clone(),
            step: index,
            folder,
        };
        let name = format!("{}-seed-{index}.run", committer.state.stem(committer.next_id(), 0));
        let (scratch, now) = (scratch.to_owned(), next.clock.running);
        let stored = tokio::task::spawn_blocking(move || seeding.store(name, &scratch, now));
        next.layout = Layout::join([std::mem::take(&mut next.layout), stored.await??]);
    }
    Ok(())
}

/// Manifests before version 3 do not say how many timers a step has.
async fn count_timers(
    stores: &Stores,
    state: &StateFolder,
    layout: &Layout,
) -> Result<BTreeMap<String, StepRecord>> {
    let slates = SlateSnapshot::open(stores, &state.own, layout).await?;
    let steps = Vec::from_iter(layout.steps().filter(|name| !name.starts_with('$')).map(String::from));
    let record = move |name: String| {
        Ok((name.clone(), StepRecord { timers: slates.count_timers(&name)?, ..Default::default() }))
    };
    tokio::task::spawn_blocking(move || steps.into_iter().map(record).collect()).await?
}

/// Asks all sources at once where they start.
async fn find_start_positions(plan: &Plan, positions: &mut SourcePositions) -> Result {
    let mut asked = Vec::new();
    for (source, spec) in plan.sources.iter().zip(&plan.spec.sources) {
        let Some(field) = source.kind.position_field else { continue };
        let (connector, stored) = (source.connector.clone(), positions.get(field, &spec.name).cloned());
        let asking = tokio::task::spawn_blocking(move || connector.start_position(stored));
        asked.push(
            async move { Result::<_>::Ok(asking.await??.map(|position| (field, &spec.name, position))) },
        );
    }
    for (field, source, position) in try_join_all(asked).await?.into_iter().flatten() {
        positions.set(field, source, position);
    }
    Ok(())
}
