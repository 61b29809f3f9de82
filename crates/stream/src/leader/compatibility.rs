//! Whether a spec can go on from a checkpoint.

use slatemill_connectors::SOURCES;
use slatemill_state::Manifest;

use crate::error::{EpochError, Result};
use crate::plan::{ENTRY_TABLE, HELD_TABLE, PARKED_TABLE, Plan, WINDOW_TABLE};

/// Refuses a spec that would misplace what a checkpoint holds, or lose some of it that `state.drop` does not list.
pub fn check_compatible(manifest: &Manifest, plan: &Plan) -> Result {
    let spec = &plan.spec;
    if manifest.shards != spec.shards {
        let (held, asked, path) = (manifest.shards, spec.shards, &plan.state.path);
        return Err(EpochError::job(format!(
            "the checkpoint has {held} shards, not {asked}; set shards: {held}, or start afresh under another \
             state.path than {path}"
        )));
    }
    for step in &plan.stateful {
        let (name, stored) = (&step.name, manifest.steps.get(&step.name).map_or("", |record| &record.shape));
        let holds = |prefix| manifest.layout.holds(&format!("{prefix}{name}"));
        if stored != step.shape && (holds("") || holds(WINDOW_TABLE) || manifest.held.contains_key(name)) {
            let [stored, asked] = [stored, &step.shape].map(|shape| match shape {
                "" => "no window or join".into(),
                shape => format!("{{{shape}}}"),
            });
            return Err(EpochError::job(format!(
                "step {name:?} has state that was stored under {stored}, and would misread it under {asked}; put that \
                 back, or to start it empty, rename the step and list {name:?} in state.drop"
            )));
        }
    }
    let is_updater = |name: &str| plan.stateful_named(name).is_some();
    if let Some((name, events)) =
        manifest.held.iter().find(|(name, _)| spec.event_time.is_none() && is_updater(name))
    {
        return Err(EpochError::job(format!(
            "the checkpoint holds {events} events that wait for the step {name:?}; put eventTime back with maxDelay: 0s, \
             and remove it once status.heldEvents is 0"
        )));
    }

    let mut dropped = Vec::new();
    for kind in SOURCES {
        let sources = plan.sources.iter().zip(&spec.sources);
        let alike = sources.filter(|(source, _)| source.kind.position_field == kind.position_field);
        let kept = Vec::from_iter(alike.map(|(_, spec)| &*spec.name));
        let stored = kind.position_field.into_iter().flat_map(|field| manifest.positions.sources(field));
        dropped.extend(stored.filter(|name| !kept.contains(name)).map(|name| (kind.state_name, name)));
    }
    for table in plan.dropped_tables(&manifest.layout) {
        let ledger =
            SOURCES.iter().find_map(|kind| Some((kind.state_name, table.strip_prefix(kind.ledger_prefix)?)));
        let of_step = |prefix| table.strip_prefix(prefix);
        dropped.extend(ledger.or_else(|| match (of_step(HELD_TABLE), of_step(WINDOW_TABLE)) {
            (Some(name), _) => {
                manifest.held.contains_key(name).then_some(("events that wait for the updater", name))
            }
            // An edit that adds an updater which never gets to run can simply be taken back.
            _ if !manifest.layout.holds(table) => None,
            (_, Some(name)) => Some(("the windows of the step", name)),
            _ if of_step(ENTRY_TABLE).or(of_step(PARKED_TABLE)).is_some() => None,
            _ => Some(("the slates of the updater", table)),
        }));
    }
    match dropped.into_iter().find(|(_, name)| spec.state.drop.iter().all(|listed| listed != name)) {
        Some((what, name)) => Err(EpochError::job(format!(
            "the checkpoint holds {what} {name:?}, which the job no longer has; put it back, or list it in state.drop"
        ))),
        None => Ok(()),
    }
}
