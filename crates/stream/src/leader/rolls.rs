//! When each file sink that gathers rows publishes them, and with which columns. No I/O.

use std::collections::BTreeMap;

use serde_json::Value;
use slatemill_connectors::{RollingFolder, SpoolTarget};
use slatemill_formats::LearnedColumns;
use slatemill_state::{Manifest, Spool};
use slatemill_store::Location;

use crate::error::{EpochError, Result};
use crate::messages::Roll;
use crate::plan::{Plan, millis};

pub struct RollSchedule {
    /// By their places among all sinks.
    sinks: BTreeMap<usize, (RollingFolder, LearnedColumns)>,
    /// As of the last checkpoint. An epoch starts with none.
    spools: Vec<Spool>,
}

impl RollSchedule {
    pub fn new(plan: &Plan, last: &Manifest) -> Result<Self> {
        let mut sinks = BTreeMap::new();
        for (index, sink) in plan.sinks.iter().enumerate() {
            if let Some(SpoolTarget::Files(folder)) = sink.spool_target() {
                let columns = stored_columns(last, &folder)?;
                sinks.insert(index, (folder, columns));
            }
        }
        Ok(Self { sinks, spools: Vec::new() })
    }

    pub fn columns(&self, sink: usize) -> LearnedColumns {
        self.sinks.get(&sink).map(|(_, columns)| columns.clone()).unwrap_or_default()
    }

    /// For a manifest.
    pub fn all_columns(&self) -> BTreeMap<String, Value> {
        self.sinks
            .values()
            .map(|(folder, columns)| (columns_key(folder), serde_json::json!(columns)))
            .collect()
    }

    /// Adds what a member's rows have shown.
    pub fn widen(&mut self, sink: usize, shown: &LearnedColumns) -> Result {
        let Some((folder, columns)) = self.sinks.get_mut(&sink) else { return Ok(()) };
        columns
            .widen(shown)
            .map_err(|error| EpochError::job(format!("the sink {}: {error}", folder.spec.path)))
    }

    pub fn published(&mut self, spools: Vec<Spool>) {
        self.spools = spools;
    }

    /// When the next sink is to roll, by the wall clock, if any has rows.
    pub fn next(&self) -> Option<i64> {
        self.spools.iter().filter_map(|spool| Some(due_at(&self.sinks.get(&spool.sink)?.0, spool))).min()
    }

    /// The sinks that roll at a barrier at this time. At an epoch's last, all do.
    pub fn take_due(&mut self, clock: i64, is_last: bool) -> Vec<Roll> {
        let mut rolls = Vec::new();
        for (&sink, (folder, columns)) in &mut self.sinks {
            let spool = self.spools.iter().find(|spool| spool.sink == sink);
            if is_last
                || folder.spec.roll().0.0.is_zero()
                || spool.is_some_and(|spool| due_at(folder, spool) <= clock)
            {
                columns.fix();
                rolls.push(Roll {
                    sink,
                    runs: spool.map(|spool| spool.runs.clone()).unwrap_or_default(),
                    columns: columns.clone(),
                });
            }
        }
        self.spools.retain(|spool| rolls.iter().all(|roll| roll.sink != spool.sink));
        rolls
    }
}

fn due_at(folder: &RollingFolder, spool: &Spool) -> i64 {
    let ((after, most_bytes), mut by_member) = (folder.spec.roll(), BTreeMap::<usize, u64>::new());
    spool.runs.iter().for_each(|run| *by_member.entry(run.member).or_default() += run.bytes);
    let is_full = by_member.into_values().any(|bytes| bytes >= most_bytes);
    spool.since.saturating_add(if is_full { 0 } else { millis(after) })
}

/// What a sink's columns are kept under. They last for as long as it writes the same kind of file to the same place.
pub fn columns_key(RollingFolder { spec, .. }: &RollingFolder) -> String {
    serde_json::json!([spec.path, spec.format, spec.partition_by]).to_string()
}

pub fn stored_columns(manifest: &Manifest, folder: &RollingFolder) -> Result<LearnedColumns> {
    let stored = manifest.columns.get(&columns_key(folder)).cloned().map(serde_json::from_value).transpose();
    let stored = stored.map_err(|error| EpochError::job(format!("a sink's stored columns: {error}")))?;
    Ok(folder.rows()?.retyped(&stored.unwrap_or_default()))
}

/// Whether its rows are to become files in a folder that passes `test`.
pub fn rolls_into(spool: &Spool, test: impl FnOnce(&Location) -> bool) -> bool {
    let Ok(SpoolTarget::Files(files)) = target_of(spool) else { return false };
    test(&files.folder)
}

pub fn target_of(spool: &Spool) -> Result<SpoolTarget> {
    serde_json::from_value(spool.target.clone())
        .map_err(|error| EpochError::job(format!("a sink's stored settings: {error}")))
}
