//! Sends each committed checkpoint's records to Kafka, once.

use std::sync::Arc;
use std::time::{Duration, Instant};

use slatemill_connectors::{SpoolTarget, TransactionalTopic, TransactionalWriter};
use slatemill_crds::StreamJobSpec;
use slatemill_crds::stream::SinkDelivery;
use slatemill_memory::Use;
use slatemill_protocol::Link;
use slatemill_protocol::stream::{Ending, Request};
use slatemill_runs::ExtentMerge;
use slatemill_state::{Manifest, Spool, StateFolder};
use slatemill_store::if_found;
use tokio::task::spawn_blocking;

use super::claim::confirm;
use super::rolls::target_of;
use crate::error::{EpochError, Result};
use crate::exchange::Exchange;
use crate::plan::Plan;
use crate::runtime::SpoolStore;

/// Brokers forget a mark after a week by default. One that is older than this is written again before it may be needed.
const MARK_AGE: Duration = Duration::from_secs(3600);

pub struct Transactions<L> {
    spools: SpoolStore,
    exchange: Arc<Exchange>,
    link: L,
    /// The topics that the job's sinks now write at least once.
    may_repeat: Vec<String>,
    /// The checkpoints whose records may be given up.
    may_drop: Vec<u64>,
    open: Vec<OpenWriter>,
}

struct OpenWriter {
    writer: Arc<TransactionalWriter>,
    /// The number of the last checkpoint that is marked as sent, if the brokers know of any.
    mark: Option<u64>,
    /// When this epoch last wrote that.
    marked_at: Option<Instant>,
}

impl<L: Link> Transactions<L> {
    pub fn new(spools: SpoolStore, exchange: &Arc<Exchange>, link: L, spec: &StreamJobSpec) -> Self {
        let direct = spec.sinks.iter().filter(|sink| sink.delivery == SinkDelivery::AtLeastOnce);
        let may_repeat = direct.filter_map(|sink| Some(sink.kafka.as_ref()?.at.topic.clone())).collect();
        Self {
            spools,
            exchange: exchange.clone(),
            link,
            may_repeat,
            may_drop: spec.state.dropped_unsent().collect(),
            open: Vec::new(),
        }
    }

    /// Makes sure that the brokers have a mark of the checkpoint `sent` for each of the plan's sinks. A later checkpoint
    /// that is not marked is then known not to have been sent.
    pub async fn mark_all(&mut self, plan: &Plan, sent: u64) -> Result {
        for target in plan.sinks.iter().filter_map(|sink| sink.spool_target()) {
            let SpoolTarget::Kafka(target) = target else { continue };
            while self.writer(&target).await?.marked_at.is_none_or(|time| time.elapsed() > MARK_AGE) {
                self.try_to_send(&target, sent, || Ok(None)).await?;
            }
        }
        Ok(())
    }

    /// Sends the records of a committed checkpoint under `state`, unless that has been done. Gives an alert for each topic
    /// whose records it has given up.
    pub async fn send(
        &mut self,
        manifest: &Manifest,
        state: &StateFolder,
        may_be_sent: bool,
    ) -> Result<Vec<(String, String)>> {
        let (stores, receipt, number) =
            (self.spools.stores.clone(), state.sent(manifest.id)?, manifest.id.number);
        let mut alerts = Vec::new();
        if manifest.transactions.is_empty()
            || (may_be_sent && if_found(stores.head(&receipt).await)?.is_some())
        {
            return Ok(alerts);
        }
        for spool in &manifest.transactions {
            let SpoolTarget::Kafka(target) = target_of(spool)? else { continue };
            match self.send_spool(&target, spool, state, number).await {
                Err(EpochError(Ending::Failed(failure))) if self.may_drop.contains(&number) => {
                    self.open.retain(|open| open.writer.target != target);
                    alerts.push((
                        "RecordsDropped".into(),
                        format!("records of checkpoint {number} are given up: {}", failure.message),
                    ));
                }
                Err(EpochError(Ending::Failed(mut failure))) => {
                    failure.message += &format!(
                        ". These records are committed, so no edit to the sink reaches them; to give them up, list unsent/{number} in state.drop"
                    );
                    return Err(failure.into());
                }
                sent => sent?,
            }
        }
        // Another job's folder is only read.
        if state.path == self.spools.state.path {
            stores.put(&receipt, Default::default()).await?;
        }
        Ok(alerts)
    }

    async fn send_spool(
        &mut self,
        target: &TransactionalTopic,
        spool: &Spool,
        state: &StateFolder,
        number: u64,
    ) -> Result {
        while let mark = self.writer(target).await?.mark
            && mark < Some(number)
        {
            if mark.is_none() && !self.may_repeat.contains(&target.at.topic) {
                return Err(EpochError::job(format!(
                    "it cannot be known whether checkpoint {number} was sent to the Kafka topic {:?}: the brokers no \
                         longer have the offset of the group {}; set the sink's delivery: atLeastOnce to send it, \
                         perhaps for the second time",
                    target.at.topic, target.id
                )));
            }
            let (spools, runs) =
                (SpoolStore { state: state.clone(), ..self.spools.clone() }, spool.runs.clone());
            self.try_to_send(target, number, move || spools.read(runs.iter(), None).map(Some)).await?;
        }
        Ok(())
    }

    async fn writer(&mut self, target: &TransactionalTopic) -> Result<&mut OpenWriter> {
        if let Some(index) = self.open.iter().position(|open| open.writer.target == *target) {
            return Ok(&mut self.open[index]);
        }
        let (control, target, bytes) =
            (&self.exchange.control, target.clone(), self.spools.memory.share(Use::Sinks));
        let outages = control.outages.clone();
        let writer =
            Arc::new(spawn_blocking(move || TransactionalWriter::open(&target, bytes, outages)).await??);
        let (fencing, aborted, closed) = (writer.clone(), writer.clone(), control.closed.clone());
        tokio::spawn(async move {
            closed.cancelled().await;
            spawn_blocking(move || aborted.abort());
        });
        let mark = spawn_blocking(move || fencing.fence()).await??;
        // A leader that was paused may have fenced its successor. If it still leads now, any successor fences it.
        confirm(&self.link, Request::Confirm(self.exchange.members.epoch)).await?;
        self.open.push(OpenWriter { writer, mark, marked_at: None });
        self.open.last_mut().ok_or(EpochError::OVER)
    }

    /// The writer's mark then shows whether it has been done.
    async fn try_to_send(
        &mut self,
        target: &TransactionalTopic,
        number: u64,
        records: impl FnOnce() -> Result<Option<ExtentMerge>> + Send + 'static,
    ) -> Result {
        let open = self.writer(target).await?;
        let writer = open.writer.clone();
        if spawn_blocking(move || Result::<_>::Ok(writer.send(number, records()?.as_mut())?)).await?? {
            (open.mark, open.marked_at) = (Some(number), Some(Instant::now()));
        } else {
            tracing::warn!(topic = target.at.topic, "a transaction is stuck, and is begun again");
            self.open.retain(|open| open.writer.target != *target);
        }
        Ok(())
    }
}
