//! Takes checkpoints from the members' acks to a commit, and from there to their marker and sink files.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use slatemill_connectors::{MAX_WARNINGS, SpoolTarget};
use slatemill_crds::StreamJobSpec;
use slatemill_crds::stream::FileSink;
use slatemill_memory::Use;
use slatemill_ownership::{ClaimableVersion, Claimant};
use slatemill_protocol::Link;
use slatemill_protocol::stream::{CheckpointId, Commit, Ending, Epoch, Orders, Request};
use slatemill_state::{
    CheckpointHistory, GarbageCollector, Manifest, RetainedCheckpoint, Retention, StateFolder,
    publish_sink_files, purge_history, stage_sink_files, sweep,
};
use slatemill_store::{Location, Stores, Upload};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::claim::{StateClaim, refuse_if_succeeded};
use super::dead_letters::erase_dead_letters;
use super::pending::{PendingCheckpoint, metrics_of};
use super::rolls::{columns_key, stored_columns, target_of};
use super::transactions::Transactions;
use crate::error::{EpochError, Result};
use crate::exchange::{Caller, EpochControl, Exchange, LeaderSignal};
use crate::messages::{CheckpointAck, Erasure, Frame, IntervalMetrics, RpcReply};
use crate::plan::Plan;
use crate::runtime::SpoolStore;

/// A retired checkpoint stays readable for this many checkpoint intervals, within the bounds below.
const GRACE_INTERVALS: u32 = 12;
const GRACE_BOUNDS: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(300));
/// How long an epoch that has drained spends on deleting. The next one deletes what is left.
const CLOSING_SWEEP_TIMEOUT: Duration = Duration::from_secs(2);
/// How long it spends on marking `state.path` as stopped.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Committer<L> {
    pub(super) stores: Stores,
    pub(super) state: StateFolder,
    pub(super) claimant: Claimant,
    pub(super) claim: StateClaim,
    link: L,
    pub(super) transactions: Transactions<L>,
    spools: SpoolStore,
    has_event_time: bool,
    /// As the spec has them now.
    file_sinks: Vec<FileSink>,
    /// The erasures whose stored copies are to go when the epoch has drained.
    purges: Vec<(Erasure, Caller)>,
    pub(super) exchange: Arc<Exchange>,
    /// The last checkpoint. It is published.
    pub last: Manifest,
    /// For the user, with the next commit.
    pub(super) warnings: Vec<String>,
    /// Likewise, each with the reason of its Event.
    pub(super) alerts: Vec<(String, String)>,
    unreported: IntervalMetrics,
}

impl<L: Link> Committer<L> {
    /// Claims `state.path`, and finishes publishing the checkpoint in status, since the epoch that committed it may not
    /// have.
    pub async fn resume(
        claimant: Claimant,
        (spec, spools): (&StreamJobSpec, SpoolStore),
        link: L,
        exchange: &Arc<Exchange>,
        last: Option<CheckpointId>,
        sinks: &[Location],
    ) -> Result<Self> {
        let (stores, state, exchange) = (claimant.stores.clone(), spools.state.clone(), exchange.clone());
        let (claim, manifest) = loop {
            let vacancy = vacancy(&claimant, &exchange.control, last.is_some()).await?;
            let mut manifest = None;
            if let Some(id) = last {
                let loaded = manifest.insert(Manifest::load(&stores, &state, id).await?);
                refuse_if_succeeded(&claimant, &state, loaded, vacancy.last_owner()).await?;
            }
            if let Some(claim) = StateClaim::take(&claimant, vacancy, &link, sinks).await? {
                break (claim, manifest);
            }
        };
        exchange.control.spawn(claim.clone().answer_probes());
        let mut this = Self {
            transactions: Transactions::new(&stores, &state, &exchange, &link, spec),
            has_event_time: spec.implied_event_time().is_some(),
            file_sinks: spec.sinks.iter().filter_map(|sink| sink.files.clone()).collect(),
            stores,
            state,
            claimant,
            claim,
            link,
            spools,
            exchange,
            last: Manifest::empty(),
            purges: Vec::new(),
            warnings: Vec::new(),
            alerts: Vec::new(),
            unreported: IntervalMetrics::default(),
        };
        if let Some(manifest) = manifest {
            // Planted fault (stream, skip): a new epoch does not finish publishing the last checkpoint.
            this.publish(&manifest, true).await?;
            this.last = manifest;
        }
        Ok(this)
    }

    pub fn next_id(&self) -> CheckpointId {
        CheckpointId { number: self.last.id.number + 1, epoch: self.exchange.members.epoch }
    }

    /// Commits each checkpoint once every member's ack has come. Only one checkpoint is ever in flight.
    pub async fn run(
        &mut self,
        plan: &Plan,
        mut checkpoints: UnboundedReceiver<PendingCheckpoint>,
        mut acks: UnboundedReceiver<CheckpointAck>,
    ) -> Result {
        let (collect, published) = unbounded_channel();
        let interval = plan.spec.checkpoint_interval();
        let grace = interval.saturating_mul(GRACE_INTERVALS).clamp(GRACE_BOUNDS.0, GRACE_BOUNDS.1);
        let retention = Retention::of(&plan.spec.state);
        let collector =
            GarbageCollector { stores: self.stores.clone(), state: self.state.clone(), grace, retention };
        let collecting = collector.run(self.exchange.members.epoch, self.last.clone(), published);
        self.exchange.control.spawn(async move { Ok(collecting.await?) });
        while let Some(pending) = checkpoints.recv().await {
            let mut all = Vec::new();
            for _ in self.exchange.members.all() {
                all.push(acks.recv().await.ok_or(EpochError::OVER)?);
            }
            all.sort_by_key(|ack| ack.member);
            let records = all.iter().filter(|ack| !ack.uploads.is_empty());
            let records = records.map(|ack| self.state.uploads(pending.id, ack.member));
            let uploads = all.iter().flat_map(|ack| &ack.uploads);
            let copies = uploads.filter_map(|upload| self.state.copy_of(pending.id, upload).transpose());
            let mut records: Vec<_> = records.chain(copies).collect::<Result<_, _>>()?;
            let has_unnamed_run = all.iter().any(|ack| ack.has_unnamed_run);
            self.commit_pending(plan, pending, all).await?;
            for run in self.last.transactions.iter().flat_map(|spool| &spool.runs) {
                records.push(self.state.own.join(&run.name)?);
            }
            drop(collect.send((RetainedCheckpoint::new(&self.last, &self.state), records)));
            self.exchange
                .control
                .tell_leader(LeaderSignal::Published { spools: self.last.spools.clone(), has_unnamed_run });
        }
        Ok(())
    }

    /// Commits a checkpoint whose acks have all come.
    pub async fn commit_pending(
        &mut self,
        plan: &Plan,
        mut pending: PendingCheckpoint,
        acks: Vec<CheckpointAck>,
    ) -> Result {
        let on_commit = std::mem::take(&mut pending.sources.on_commit);
        let erasures = std::mem::take(&mut pending.erasures);
        let (manifest, commit) = pending.assemble(plan, &self.last, acks, &mut self.unreported);
        let writers =
            manifest.transactions.iter().flat_map(|spool| &spool.runs).map(|run| run.member).collect();
        self.transactions.mark_all(plan, self.last.id.number, &writers).await?;
        *self.exchange.control.hot_keys.lock() =
            commit.measures.load.as_ref().map(|load| load.quoted_keys.clone());
        self.commit(manifest, commit).await?;
        on_commit.into_iter().for_each(|callback| callback());
        for (erasure, caller) in erasures {
            match erasure.purges {
                true => self.purges.push((erasure, caller)),
                false => self.exchange.reply(caller, RpcReply::Erased(self.last.id.number)),
            }
        }
        Ok(())
    }

    /// Commits a changed copy of a published checkpoint as the next one, before any event flows.
    pub(super) async fn commit_edited(&mut self, changed: Manifest, uploads: Vec<Upload>) -> Result {
        let id = CheckpointId { number: changed.id.number + 1, epoch: self.exchange.members.epoch };
        let (counters, measures) = (changed.counters.clone(), metrics_of(&changed, self.has_event_time));
        let commit = Commit { id, counters, measures, ..Commit::default() };
        self.commit(Manifest { uploads, ..changed.published_as(id) }, commit).await
    }

    /// Publishes the rows that an epoch which failed has left to roll, if there are any.
    pub async fn roll_spools(&mut self) -> Result {
        if self.last.spools.is_empty() { Ok(()) } else { self.commit_rolled().await }
    }

    /// Commits the last checkpoint again, with files in place of its spools.
    pub(super) async fn commit_rolled(&mut self) -> Result {
        let (mut next, id, spools) = (self.last.clone(), self.next_id(), self.spools.clone());
        let sinks = self.file_sinks.clone();
        let rolling = move || {
            let mut files = Vec::new();
            for spool in std::mem::take(&mut next.spools) {
                let SpoolTarget::Files(mut folder) = target_of(&spool)? else { continue };
                // Rows that fit no one type can be rolled only after an edit.
                if let Some(edited) = sinks
                    .iter()
                    .find(|sink| (&sink.path, sink.format) == (&folder.spec.path, folder.spec.format))
                {
                    folder.spec.schema.extend(edited.schema.clone());
                }
                let mut columns = stored_columns(&next, &folder)?;
                columns.fix();
                for member in BTreeSet::from_iter(spool.runs.iter().map(|run| run.member)) {
                    let blocks = spools.read(spool.runs.iter().filter(|run| run.member == member), None)?;
                    files.extend(spools.roll(
                        (spool.sink, &folder),
                        (id.number, member),
                        blocks,
                        &columns,
                    )?);
                }
                next.columns.insert(columns_key(&folder), serde_json::json!(columns));
            }
            Result::<_>::Ok((next, files))
        };
        let (next, files) = tokio::task::spawn_blocking(rolling).await??;
        let memory = self.spools.memory.pool(Use::Uploads);
        let uploads = stage_sink_files(&self.stores, &self.state, (id, 0), files, memory).await?;
        self.commit_edited(next, uploads).await
    }

    /// Makes the sinks ready for an epoch's events.
    pub async fn prepare_sinks(&mut self, plan: &Plan) -> Result {
        // No event may come to take the alerts to the user.
        if !self.last.spools.is_empty() || !self.alerts.is_empty() {
            self.commit_rolled().await?;
        }
        self.transactions.mark_all(plan, self.last.id.number, &self.exchange.members.all().collect()).await
    }

    /// The commit point is the coordinator's write of status, which names the manifest. Nothing is published before it.
    async fn commit(&mut self, manifest: Manifest, mut commit: Commit) -> Result {
        commit.warnings.extend(self.warnings.drain(..).take(MAX_WARNINGS));
        commit.alerts.append(&mut self.alerts);
        let (stored, owned) = tokio::join!(manifest.store(&self.stores, &self.state), self.claim.check());
        owned?;
        stored?;
        // Planted fault (stream, swap): sink files are published before the commit.
        self.record_in_status(commit, manifest.id).await?;
        self.publish(&manifest, false).await?;
        self.last = manifest;
        Ok(())
    }

    async fn record_in_status(&self, commit: Commit, id: CheckpointId) -> Result {
        let answer: Orders = self.link.call(&Request::Commit(commit)).await.map_err(EpochError::transient)?;
        // Planted fault (stream, true): a refused commit is taken for accepted.
        let is_accepted = answer.checkpoint == Some(id);
        if is_accepted { Ok(()) } else { Err(EpochError::OVER) }
    }

    async fn publish(&mut self, manifest: &Manifest, may_be_published: bool) -> Result {
        manifest.mark(&self.stores, &self.state).await?;
        self.claim.check().await?;
        self.publish_sinks(manifest, &self.state.clone(), may_be_published).await?;
        self.exchange
            .broadcast(|_| Frame::Published { id: manifest.id, is_whole: manifest.spools.is_empty() });
        Ok(())
    }

    /// Does to the sinks what a committed checkpoint under `state` calls for.
    pub(super) async fn publish_sinks(
        &mut self,
        manifest: &Manifest,
        state: &StateFolder,
        may_be_published: bool,
    ) -> Result {
        self.warnings = publish_sink_files(&self.stores, state, manifest).await?;
        if let Some(rewind) = manifest.rewinds.last().filter(|rewind| rewind.at == manifest.id.number) {
            rewind.set_aside_files(&self.stores).await?;
        }
        self.alerts.extend(self.transactions.send(manifest, state, may_be_published).await?);
        Ok(())
    }

    /// Tidies up after an epoch that will commit no more, because there may never be another.
    pub async fn close(self, plan: &Plan, ending: &Ending) -> Result {
        if !self.purges.is_empty() {
            purge_history(&self.stores, &self.state, self.last.id).await?;
            let keys = Vec::from_iter(self.purges.iter().map(|(erasure, _)| &*erasure.key));
            erase_dead_letters(&self.stores, &self.state, &keys).await?;
            self.purges
                .iter()
                .for_each(|(_, caller)| self.exchange.reply(*caller, RpcReply::Erased(self.last.id.number)));
        }
        let sweeping = async {
            // A job that has completed holds no events, and those that it held are to leave nothing in the store.
            let is_drained = *ending == Ending::Finished && plan.spec.event_time.is_some();
            let mut retention = Retention::of(&plan.spec.state);
            retention.newest = if is_drained { 1 } else { retention.newest };
            let kept = CheckpointHistory::load(&self.stores, &self.state, &self.last, retention).await?;
            sweep(&self.stores, &self.state, &kept, Epoch(self.exchange.members.epoch.0 + 1)).await
        };
        if let Ok(Err(error)) = tokio::time::timeout(CLOSING_SWEEP_TIMEOUT, sweeping).await {
            tracing::warn!(%error, "cannot delete garbage");
        }
        self.stop().await
    }

    /// Keeps `state.path` for the job while it has no worker.
    pub async fn stop(&self) -> Result {
        tokio::time::timeout(STOP_TIMEOUT, self.claim.stop()).await.unwrap_or_else(|_| {
            tracing::warn!("cannot mark state.path as stopped");
            Ok(())
        })
    }
}

/// Waits for `state.path` to be free. An epoch that is to drain takes it from nobody, and may have no need of it.
async fn vacancy(claimant: &Claimant, control: &EpochControl, needs_path: bool) -> Result<ClaimableVersion> {
    let mut status = control.status.subscribe();
    let draining = async { drop(status.wait_for(|status| status.draining).await) };
    tokio::select! {
        biased;
        () = draining => match StateClaim::vacancy(claimant, false).await {
            Err(EpochError(Ending::NotOwner(_))) if !needs_path => Err(EpochError(Ending::Drained)),
            found => found,
        },
        found = StateClaim::vacancy(claimant, true) => found,
    }
}
