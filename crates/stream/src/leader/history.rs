//! `state.savepoints` and `state.rewind`. Both act before an epoch's events flow.

use slatemill_crds::stream::{Rewind, RewoundSinks};
use slatemill_protocol::Link;
use slatemill_state::{Catalog, KeptCheckpoint, Manifest, Marker, RewindRecord, Savepoint, copy_objects};
use slatemill_store::Object;

use super::committer::Committer;
use super::compatibility::check_compatible;
use super::rolls::rolls_into;
use crate::error::{EpochError, Result};
use crate::plan::Plan;

/// Gives each new name to the last checkpoint, and deletes the names that are dropped.
pub async fn update_savepoints(committer: &mut Committer<impl Link>, plan: &Plan) -> Result {
    let (state, stores, path) = (&plan.spec.state, committer.stores.clone(), &plan.state.path);
    if state.savepoints.is_empty() && state.dropped_savepoints().next().is_none() {
        return Ok(());
    }
    let known = Savepoint::list(&stores, path).await?;
    let dropped =
        known.iter().filter(|savepoint| state.dropped_savepoints().any(|name| name == savepoint.name));
    let dropped: Vec<_> = dropped.map(|savepoint| savepoint.location(path)).collect::<Result<_, _>>()?;
    let new = Vec::from_iter(
        state.savepoints.iter().filter(|name| known.iter().all(|savepoint| savepoint.name != **name)),
    );
    if dropped.is_empty() && new.is_empty() {
        return Ok(());
    }
    // It shows that this is still the leader, and gives a job that has done nothing a checkpoint to name.
    committer.commit_rolled().await?;
    stores.delete(path, &dropped).await?;
    let marker = Marker {
        incarnation: committer.last.incarnation,
        id: committer.last.id,
        uid: plan.state.uid.clone(),
    };
    for name in new {
        stores
            .put(
                &Savepoint { name: name.clone(), marker: marker.clone() }.location(path)?,
                Default::default(),
            )
            .await?;
    }
    Ok(())
}

/// Commits a copy of the checkpoint that `state.rewind` names, unless its id has been acted on.
pub async fn rewind(committer: &mut Committer<impl Link>, plan: &Plan) -> Result {
    let is_new =
        |rewind: &&Rewind| committer.last.rewinds.iter().all(|done| done.id != rewind.id.to_string());
    let Some(rewind) = plan.spec.state.rewind.as_ref().filter(is_new) else { return Ok(()) };
    let mut record = RewindRecord { id: rewind.id.to_string(), ..Default::default() };
    // A job that starts afresh from a file which still has the field has nothing to undo.
    if committer.last.id.number == 0 {
        committer.last.rewinds.push(record);
        return Ok(());
    }
    let refused = |cause: String| EpochError::job(format!("state.rewind: {cause}"));
    let (stores, catalog) =
        (committer.stores.clone(), Catalog::load(&committer.stores, &plan.state.path).await?);
    let KeptCheckpoint { folder, manifest: target, .. } =
        catalog.find(&rewind.to.to_string()).map_err(refused)?;
    check_compatible(target, plan)?;
    let sets_aside = rewind.sinks == RewoundSinks::SetAside;
    let undone_by = committer
        .last
        .rewinds
        .iter()
        .find(|earlier| earlier.undoes(target.id.number) && !earlier.folders.is_empty());
    if let Some(RewindRecord { to, at, .. }) = undone_by.filter(|_| sets_aside) {
        return Err(refused(format!(
            "an earlier rewind has set aside the sink files between checkpoints {to} and {}, so the sinks would lack them; \
             move them back from _rewound/{at}/ yourself, and set sinks: repeat",
            target.id.number
        )));
    }
    committer.roll_spools().await?;
    (record.to, record.at) = (target.id.number, committer.next_id().number);
    record.tags = catalog.0.iter().map(|kept| kept.folder.tag.clone()).collect();
    record.tags.dedup();
    record.folders.extend(plan.sink_folders().into_iter().filter(|_| sets_aside));

    let last = &committer.last;
    let mut next = Manifest {
        id: last.id,
        incarnation: last.incarnation,
        provenance: last.provenance.clone(),
        ..target.clone()
    };
    (next.clock.wall, next.replays.ids, next.columns) =
        (last.clock.wall, last.replays.ids.clone(), last.columns.clone());
    // Its rows that were still to roll are in later files, which may stay.
    next.spools.retain(|spool| rolls_into(spool, |folder| record.folders.contains(folder)));
    // The originals may be deleted at any time by a leader that has retired them.
    let (stem, objects) = (
        plan.state.stem(committer.next_id(), 0),
        Vec::from_iter(next.objects().map(|(name, size)| (name.to_owned(), size))),
    );
    let new_name = |name: &str| {
        let index = objects.iter().position(|(other, _)| other == name).unwrap_or_default();
        format!("{stem}-rewound-{index}.{}", name.rsplit('.').next().unwrap_or_default())
    };
    let copy = |(name, size): &(String, u64)| {
        Ok((Object::unpinned(folder.own.join(name)?, *size), plan.state.own.join(&new_name(name))?))
    };
    copy_objects(&stores, objects.iter().map(copy).collect::<Result<_>>()?).await?;
    next.rename_objects(new_name);

    let mut effects = vec![format!("the job is back at checkpoint {}", record.to)];
    for (spec, sink) in plan.spec.sinks.iter().zip(&plan.sinks) {
        effects.push(match sink.folder() {
            Some(folder) => match (record.undone_files(&stores, folder).await?.len(), sets_aside) {
                (files, true) => {
                    format!("{}: {files} later file(s) are moved to _rewound/{}/", spec.label(), record.at)
                }
                (files, false) => {
                    format!("{}: {files} later file(s) stay, and their rows are written again", spec.label())
                }
            },
            None => format!("{}: later records stay, and are sent again", spec.label()),
        });
    }
    let posted = plan.spec.sources.iter().filter(|source| source.http.is_some());
    effects.extend(posted.map(|source| format!("{}: later posts are lost", source.name)));
    committer.alerts.push(("Rewound".into(), effects.join("; ")));
    record.effects = effects;
    next.rewinds = committer.last.rewinds.iter().cloned().chain([record]).collect();
    committer.commit_edited(next, Vec::new()).await
}
