//! The checkpoints that `state.keep`, `state.history` and savepoints spare.

use std::collections::BTreeSet;

use slatemill_crds::stream::{History, State};
use slatemill_protocol::stream::CheckpointId;
use slatemill_store::{Error, Location, Result, Stores};

use super::folder::{Marker, StateFolder};
use super::manifest::Manifest;
use super::savepoint::Savepoint;

const HOUR: i64 = 3_600_000;

/// Which checkpoints are kept, savepoints aside.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub newest: u32,
    pub history: History,
}

impl Retention {
    pub const LAST: Self = Self { newest: 1, history: History { hourly: 0, daily: 0 } };

    pub fn of(state: &State) -> Self {
        Self { newest: state.keep, history: state.history.unwrap_or_default() }
    }

    /// Says of each checkpoint, given by its time and oldest first, whether it is kept. One that is not is never wanted
    /// again, since it is the first of each period that is kept.
    fn keeps(self, times: &[i64]) -> Vec<bool> {
        let mut kept = Vec::from_iter((0..times.len()).rev().map(|age| age < self.newest.max(1) as usize));
        for (period, count) in [(HOUR, self.history.hourly), (24 * HOUR, self.history.daily)] {
            let is_first =
                |at: &usize| *at == 0 || times[at - 1].div_euclid(period) < times[*at].div_euclid(period);
            (0..times.len()).rev().filter(is_first).take(count as usize).for_each(|at| kept[at] = true);
        }
        kept
    }
}

/// One incarnation's kept checkpoints, oldest first.
#[derive(Clone)]
pub struct CheckpointHistory {
    retention: Retention,
    checkpoints: Vec<RetainedCheckpoint>,
    /// Those that are savepoints.
    saved: BTreeSet<CheckpointId>,
}

/// What must be spared for one checkpoint.
#[derive(Clone)]
pub struct RetainedCheckpoint {
    incarnation: u32,
    id: CheckpointId,
    time: i64,
    objects: BTreeSet<String>,
}

impl RetainedCheckpoint {
    pub fn new(manifest: &Manifest, state: &StateFolder) -> Self {
        let sent = state.sent(manifest.id).ok().filter(|_| !manifest.transactions.is_empty());
        let objects = manifest
            .objects()
            .map(|(name, _)| name)
            .chain(sent.as_ref().map(Location::name))
            .map(String::from);
        Self {
            incarnation: manifest.incarnation,
            id: manifest.id,
            time: manifest.clock.wall,
            objects: objects.collect(),
        }
    }
}

impl CheckpointHistory {
    /// Of `last` alone, which may be the empty manifest.
    pub(super) fn of(last: &Manifest, state: &StateFolder, retention: Retention) -> Self {
        let checkpoints = Vec::from_iter((last.id.number > 0).then(|| RetainedCheckpoint::new(last, state)));
        Self { retention, checkpoints, saved: BTreeSet::new() }
    }

    /// With those before it too, as far as they can still be read.
    pub async fn load(
        stores: &Stores,
        state: &StateFolder,
        last: &Manifest,
        retention: Retention,
    ) -> Result<Self> {
        let (mut markers, savepoints) =
            tokio::try_join!(Marker::list(stores, &state.path), Savepoint::list(stores, &state.path))?;
        let saved = savepoints.into_iter().filter(|savepoint| savepoint.marker.uid == state.uid);
        let mut history = Self {
            saved: saved.map(|savepoint| savepoint.marker.id).collect(),
            ..Self::of(last, state, retention)
        };
        markers.retain(|marker| marker.uid == state.uid && marker.id < last.id);
        markers.sort_unstable();
        for (age, marker) in (1..).zip(markers.iter().rev()) {
            if age < retention.newest
                || retention.history != History::default()
                || history.saved.contains(&marker.id)
            {
                match Manifest::load(stores, state, marker.id).await {
                    Err(Error::NotFound { .. } | Error::Damaged { .. }) => {}
                    found => history.checkpoints.insert(0, RetainedCheckpoint::new(&found?, state)),
                }
            }
        }
        history.retire(state).map(|_| history)
    }

    /// Adds a checkpoint, and gives what is then no longer needed.
    pub(super) fn push(&mut self, next: RetainedCheckpoint, state: &StateFolder) -> Result<Vec<Location>> {
        self.checkpoints.push(next);
        self.retire(state)
    }

    /// A marker comes first, so that it never names a manifest that is gone.
    fn retire(&mut self, state: &StateFolder) -> Result<Vec<Location>> {
        let mut kept =
            self.retention.keeps(&Vec::from_iter(self.checkpoints.iter().map(|one| one.time))).into_iter();
        let is_retired =
            |one: &mut RetainedCheckpoint| kept.next() == Some(false) && !self.saved.contains(&one.id);
        let mut retired = Vec::new();
        for old in Vec::from_iter(self.checkpoints.extract_if(.., is_retired)) {
            retired.extend([state.marker(old.incarnation, old.id)?, state.manifest(old.id)?]);
            for name in &old.objects {
                // Planted fault (stream, true): retiring a checkpoint deletes runs that the next one needs.
                if !self.names(name) {
                    retired.push(state.own.join(name)?);
                }
            }
        }
        Ok(retired)
    }

    /// The newest. Its number is 0 if there is none.
    pub(super) fn last(&self) -> CheckpointId {
        self.checkpoints.last().map(|last| last.id).unwrap_or_default()
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = CheckpointId> {
        self.checkpoints.iter().map(|kept| kept.id)
    }

    pub(super) fn names(&self, run: &str) -> bool {
        self.checkpoints.iter().any(|kept| kept.objects.contains(run))
    }
}

#[test]
fn the_first_checkpoint_of_each_recent_hour_and_day_is_kept() {
    let (retention, mut times) =
        (Retention { newest: 2, history: History { hourly: 3, daily: 2 } }, Vec::new());
    for time in (1..=205).map(|quarter| quarter * HOUR / 4) {
        times.push(time);
        let mut kept = retention.keeps(&times).into_iter();
        times.retain(|_| kept.next() == Some(true));
    }
    assert_eq!(times, [96, 192, 196, 200, 204, 205].map(|quarter| quarter * HOUR / 4));
}
