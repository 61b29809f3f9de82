//! Takes checkpoints from the members' parts to a commit, and from there to their marker and sink files.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use slatemill_protocol::Link;
use slatemill_protocol::stream::{CheckpointId, Commit, EVENTS, Epoch, Orders, Request};
use slatemill_slates::Layout;
use slatemill_store::{Error, Location, Object, Stores};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::MAX_WARNINGS;
use super::topic::Reflection;
use crate::exchange::Frame;
use crate::fault::{Fault, Result};
use crate::kafka::{self, Positions};
use crate::plan::{FILES_LEDGER, KEYS_LEDGER, Plan};
use crate::state::{Bookmark, Collector, Manifest, Part, StateFolder, sweep};
use crate::team::{Signal, Team};
use crate::tick::Clock;

/// A retired checkpoint stays readable for this many checkpoint intervals, within the bounds below.
const GRACE_INTERVALS: u32 = 12;
const GRACE_BOUNDS: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(300));
/// How long an epoch that has drained spends on deleting. The next one deletes what is left.
const CLOSING_SWEEP: Duration = Duration::from_secs(2);
const COPIES_AT_ONCE: usize = 4;
/// As many as a status holds.
const MAX_COUNTERS: usize = 256;

/// The leader's own share of a checkpoint.
pub struct Cut {
    id: CheckpointId,
    clock: Clock,
    /// The time since the cut before.
    span: Duration,
    pub bookmarks: BTreeMap<String, Bookmark>,
    pub offsets: Positions,
    pub reflections: Vec<Reflection>,
    pub lag_bytes: u64,
    pub lag_events: u64,
    pub warnings: Vec<String>,
}

impl Cut {
    pub fn new(id: CheckpointId, clock: Clock, span: Duration) -> Self {
        let (bookmarks, offsets, reflections, warnings) = Default::default();
        Self { id, clock, span, bookmarks, offsets, reflections, lag_bytes: 0, lag_events: 0, warnings }
    }
}

pub struct Committer<L> {
    stores: Stores,
    state: StateFolder,
    link: L,
    team: Arc<Team>,
    /// The last checkpoint. It is published.
    last: Manifest,
    grace: Duration,
    /// For the user, with the next commit.
    warnings: Vec<String>,
}

impl<L: Link> Committer<L> {
    /// Finishes publishing the checkpoint in status, since the epoch that committed it may not have.
    pub async fn resume(
        stores: &Stores,
        state: StateFolder,
        link: L,
        team: &Arc<Team>,
        last: Option<CheckpointId>,
    ) -> Result<Self> {
        let (stores, team) = (stores.clone(), team.clone());
        let mut this = Self {
            stores,
            state,
            link,
            team,
            last: Manifest::empty(),
            grace: GRACE_BOUNDS.1,
            warnings: Vec::new(),
        };
        if let Some(id) = last {
            this.publish(Manifest::load(&this.stores, &this.state, id).await?).await?;
        }
        Ok(this)
    }

    pub fn last(&self) -> &Manifest {
        &self.last
    }

    /// Gives the state to start from. A job with no checkpoint of its own takes over the newest under its path.
    pub async fn prepare(&mut self, plan: &Plan) -> Result<&Manifest> {
        self.grace = plan
            .spec
            .checkpoint_interval
            .0
            .saturating_mul(GRACE_INTERVALS)
            .clamp(GRACE_BOUNDS.0, GRACE_BOUNDS.1);
        let newest = StateFolder::newest(&self.stores, self.state.path()).await?;
        match (self.last.id.number > 0, newest) {
            // To go on would repeat what that job has done, in a history that no reader would find.
            (true, Some((other, _))) if other.own() != self.state.own() => {
                return Err(Fault::job(format!(
                    "another job has since committed in {}; to go on from there, delete this job and apply it again \
                     (for a local run, remove its folder under --state)",
                    other.own()
                )));
            }
            (true, _) => check_fit(&self.last, plan)?,
            (false, Some((earlier, id))) => self.adopt(&earlier, id, plan).await?,
            (false, None) => {}
        }
        self.last.shards = plan.spec.shards;
        let offsets = kafka::positions(plan, &self.last.offsets).await?;
        if offsets != self.last.offsets {
            self.commit_at_rest(Manifest { offsets, ..self.last.clone() }).await?;
        }
        Ok(&self.last)
    }

    async fn adopt(&mut self, earlier: &StateFolder, id: CheckpointId, plan: &Plan) -> Result {
        if earlier.own() == self.state.own() {
            let cause = "has checkpoints of this job that its status does not name";
            return Err(Fault::job(format!("{} {cause}; delete the job and apply it again", earlier.own())));
        }
        let found = Manifest::load(&self.stores, earlier, id).await?;
        self.warnings = found.publish_sinks(&self.stores).await?;
        check_fit(&found, plan)?;
        let mut copies = Vec::new();
        for (name, size) in found.layout.objects() {
            let from = Object::unpinned(earlier.own().join(name)?, size);
            copies.push(copy(self.stores.clone(), from, self.state.own().join(name)?));
        }
        stream::iter(copies).buffer_unordered(COPIES_AT_ONCE).try_collect::<()>().await?;
        self.commit_at_rest(Manifest { incarnation: found.incarnation + 1, ..found }).await
    }

    /// Commits a changed copy of a published checkpoint as the next one, before any event flows.
    async fn commit_at_rest(&mut self, changed: Manifest) -> Result {
        let id = CheckpointId { number: changed.id.number + 1, epoch: self.team.epoch };
        let manifest = Manifest { id, uploads: Vec::new(), ..changed };
        let commit = Commit {
            id,
            counters: manifest.counters.clone(),
            lag_bytes: 0,
            lag_events: 0,
            events_per_second: 0,
            warnings: Vec::new(),
        };
        self.commit(manifest, commit).await
    }

    /// Commits each cut once every member's part has come. Only one checkpoint is ever in flight.
    pub async fn run(
        &mut self,
        mut cuts: UnboundedReceiver<Cut>,
        mut parts: UnboundedReceiver<Part>,
    ) -> Result {
        let (retire, retired) = unbounded_channel();
        let collector =
            Collector { stores: self.stores.clone(), state: self.state.clone(), grace: self.grace };
        let collecting = collector.run(self.team.epoch, self.last.clone(), retired);
        self.team.spawn(self.stores.runtime(), async move {
            collecting.await;
            Ok(())
        });
        while let Some(mut cut) = cuts.recv().await {
            let reflections = std::mem::take(&mut cut.reflections);
            let mut all = Vec::new();
            for _ in self.team.members() {
                all.push(parts.recv().await.ok_or(Fault::OVER)?);
            }
            all.sort_by_key(|part| part.member);
            let records = all.iter().filter(|part| !part.uploads.is_empty());
            let records: Vec<_> =
                records.map(|part| self.state.uploads(cut.id, part.member)).collect::<Result<_, _>>()?;
            let (manifest, commit) = self.assemble(cut, all);
            let garbage = [self.last.retired_by(&manifest, &self.state)?, records].concat();
            self.commit(manifest, commit).await?;
            reflections.into_iter().for_each(Reflection::show);
            drop(retire.send(garbage));
            self.team.signal(Signal::Published);
        }
        Ok(())
    }

    fn assemble(&self, cut: Cut, parts: Vec<Part>) -> (Manifest, Commit) {
        let (mut counters, mut uploads, mut layouts) = (self.last.counters.clone(), Vec::new(), Vec::new());
        let before = *counters.entry(EVENTS.into()).or_default();
        for part in parts {
            for (name, count) in part.counters {
                if counters.len() < MAX_COUNTERS || counters.contains_key(&name) {
                    let total = counters.entry(name).or_default();
                    *total = total.saturating_add(count);
                }
            }
            uploads.extend(part.uploads);
            layouts.push(part.layout);
        }
        let Cut { id, clock, span, bookmarks, offsets, lag_bytes, lag_events, warnings, .. } = cut;
        let events_per_second =
            ((counters[EVENTS] - before) as f64 / span.as_secs_f64().max(0.001)).ceil() as u64;
        let commit =
            Commit { id, counters: counters.clone(), lag_bytes, lag_events, events_per_second, warnings };
        (
            Manifest {
                id,
                clock,
                layout: Layout::join(layouts),
                bookmarks,
                offsets,
                uploads,
                counters,
                ..self.last
            },
            commit,
        )
    }

    async fn commit(&mut self, manifest: Manifest, mut commit: Commit) -> Result {
        commit.warnings.extend(self.warnings.drain(..).take(MAX_WARNINGS));
        manifest.store(&self.stores, &self.state).await?;
        let answer: Orders = self.link.call(&Request::Commit(commit)).await.map_err(Fault::passing)?;
        if answer.checkpoint != Some(manifest.id) {
            return Err(Fault::OVER);
        }
        self.publish(manifest).await
    }

    async fn publish(&mut self, manifest: Manifest) -> Result {
        self.warnings = manifest.publish(&self.stores, &self.state).await?;
        self.team.members().for_each(|member| self.team.send(member, Frame::Published(manifest.id)));
        self.last = manifest;
        Ok(())
    }

    /// Tidies up after an epoch that will commit no more, because there may never be another.
    pub async fn close(self) {
        let sweeping = sweep(&self.stores, &self.state, &self.last, Epoch(self.team.epoch.0 + 1));
        if let Ok(Err(error)) = tokio::time::timeout(CLOSING_SWEEP, sweeping).await {
            tracing::warn!(%error, "cannot delete garbage");
        }
    }
}

/// Refuses a spec that would lose or misplace what a checkpoint holds.
fn check_fit(manifest: &Manifest, plan: &Plan) -> Result {
    let mend = format!("or start afresh under another state.path than {}", plan.state.path());
    if manifest.shards != plan.spec.shards {
        let (held, asked) = (manifest.shards, plan.spec.shards);
        return Err(Fault::job(format!(
            "the checkpoint has {held} shards, not {asked}; set shards: {held}, {mend}"
        )));
    }
    let reads_kafka =
        |name| plan.spec.sources.iter().any(|source| source.name == name && source.kafka.is_some());
    if let Some(name) = manifest.offsets.keys().find(|name| !reads_kafka(name.as_str())) {
        let what = format!("the offsets of the kafka source {name:?}");
        return Err(Fault::job(format!(
            "the checkpoint holds {what}, which the job no longer has; put it back, {mend}"
        )));
    }
    let tables = plan.tables();
    let Some(lost) = manifest.layout.steps().find(|held| tables.iter().all(|table| table.name != *held))
    else {
        return Ok(());
    };
    let what = match (lost.strip_prefix(FILES_LEDGER), lost.strip_prefix(KEYS_LEDGER)) {
        (Some(name), _) => format!("the position of the files source {name:?}"),
        (_, Some(name)) => format!("the idempotency keys of the http source {name:?}"),
        _ => format!("the slates of the updater {lost:?}"),
    };
    Err(Fault::job(format!("the checkpoint holds {what}, which the job no longer has; put it back, {mend}")))
}

async fn copy(stores: Stores, from: Object, to: Location) -> Result<(), Error> {
    tokio::task::spawn_blocking(move || {
        let mut writer = stores.writer(&to)?;
        let mut reader =
            io::BufReader::with_capacity(1 << 20, stores.open(&from)?.stream(0..from.size, 8 << 20));
        io::copy(&mut reader, &mut writer).map_err(|error| Error::from_io(&from.location, error))?;
        writer.finish().map(drop)
    })
    .await?
}
