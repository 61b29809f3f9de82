//! Has each member send its records of a committed checkpoint to Kafka, once.
//!
//! An updater's results for a key all come from one member, and the next checkpoint waits for this one. So they keep their order.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::{join_all, try_join_all};
use slatemill_connectors::{SpoolTarget, TransactionalTopic};
use slatemill_crds::StreamJobSpec;
use slatemill_crds::stream::SinkDelivery;
use slatemill_protocol::Link;
use slatemill_protocol::stream::{Ending, Request};
use slatemill_state::{Manifest, SpoolRun, StateFolder};
use slatemill_store::{Location, Stores, if_found};

use super::claim::confirm;
use super::rolls::target_of;
use crate::error::{EpochError, Result};
use crate::exchange::Exchange;
use crate::messages::{Call, ProducerName, ProducerRequest, ProducerState, RpcReply};
use crate::plan::Plan;

/// Brokers forget a mark after a week by default. One that is older than this is written again before it may be needed.
const MARK_AGE: Duration = Duration::from_secs(3600);

pub struct Transactions<L> {
    stores: Stores,
    /// The job's `state.path`.
    path: Location,
    /// The topics that the job's sinks now write at least once.
    may_repeat: Vec<String>,
    /// The checkpoints whose records may be given up.
    may_drop: Vec<u64>,
    members: Vec<MemberProducers<L>>,
}

impl<L: Link> Transactions<L> {
    pub fn new(
        stores: &Stores,
        state: &StateFolder,
        exchange: &Arc<Exchange>,
        link: &L,
        spec: &StreamJobSpec,
    ) -> Self {
        let direct = spec.sinks.iter().filter(|sink| sink.delivery == SinkDelivery::AtLeastOnce);
        let may_repeat = direct.filter_map(|sink| Some(sink.kafka.as_ref()?.at.topic.clone())).collect();
        let of_member = |member| MemberProducers {
            exchange: exchange.clone(),
            link: link.clone(),
            member,
            open: Vec::new(),
        };
        Self {
            stores: stores.clone(),
            path: state.path.clone(),
            may_repeat,
            may_drop: spec.state.dropped_unsent().collect(),
            members: exchange.members.all().map(of_member).collect(),
        }
    }

    /// Makes sure that the brokers have a mark of the checkpoint `sent` for each of the plan's sinks, from the producers of
    /// these `members`. A later checkpoint that is not marked is then known not to have been sent.
    pub async fn mark_all(&mut self, plan: &Plan, sent: u64, members: &BTreeSet<usize>) -> Result {
        let count = self.members.len();
        for target in plan.sinks.iter().filter_map(|sink| sink.spool_target()) {
            let SpoolTarget::Kafka(target) = target else { continue };
            let marks = self.members.iter_mut().map(async |host| {
                for name in host.share(&target, members, count) {
                    while host.producer(&name).await?.marked_at.is_none_or(|time| time.elapsed() > MARK_AGE) {
                        host.try_to_send(&name, sent, &plan.state.own, Vec::new()).await?;
                    }
                }
                Result::<_>::Ok(())
            });
            try_join_all(Vec::from_iter(marks)).await?;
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
        let (receipt, number, mut alerts) = (state.sent(manifest.id)?, manifest.id.number, Vec::new());
        if manifest.transactions.is_empty()
            || (may_be_sent && if_found(self.stores.head(&receipt).await)?.is_some())
        {
            return Ok(alerts);
        }
        for spool in &manifest.transactions {
            let SpoolTarget::Kafka(target) = target_of(spool)? else { continue };
            match self.send_spool(&target, (&state.own, &spool.runs), number).await {
                Err(EpochError(Ending::Failed(failure))) if self.may_drop.contains(&number) => {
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
        if state.path == self.path {
            self.stores.put(&receipt, Default::default()).await?;
        }
        Ok(alerts)
    }

    /// Each member's records are tried, whatever becomes of the others'.
    async fn send_spool(
        &mut self,
        target: &TransactionalTopic,
        (folder, runs): (&Location, &[SpoolRun]),
        number: u64,
    ) -> Result {
        let (count, may_repeat) = (self.members.len(), self.may_repeat.contains(&target.at.topic));
        let writers = BTreeSet::from_iter(runs.iter().map(|run| run.member));
        let sends = self.members.iter_mut().map(async |host| {
            let mut outcome = Ok(());
            for name in host.share(target, &writers, count) {
                let own = Vec::from_iter(runs.iter().filter(|run| run.member == name.member).cloned());
                outcome = outcome.and(host.send_once(&name, number, (folder, own), may_repeat).await);
            }
            outcome
        });
        join_all(Vec::from_iter(sends)).await.into_iter().collect()
    }
}

/// The producers that one member runs.
struct MemberProducers<L> {
    exchange: Arc<Exchange>,
    link: L,
    member: usize,
    open: Vec<OpenProducer>,
}

struct OpenProducer {
    name: ProducerName,
    /// The number of the last checkpoint that is marked as sent, if the brokers know of any.
    mark: Option<u64>,
    /// When this epoch last wrote that.
    marked_at: Option<Instant>,
}

impl<L: Link> MemberProducers<L> {
    /// Which of the producers of `members` run here, in an epoch of `count` members. An earlier one may have had more.
    fn share(
        &self,
        target: &TransactionalTopic,
        members: &BTreeSet<usize>,
        count: usize,
    ) -> Vec<ProducerName> {
        let own = members.iter().filter(|member| *member % count == self.member);
        own.map(|&member| ProducerName { target: target.clone(), member }).collect()
    }

    async fn send_once(
        &mut self,
        name: &ProducerName,
        number: u64,
        (folder, runs): (&Location, Vec<SpoolRun>),
        may_repeat: bool,
    ) -> Result {
        while let mark = self.producer(name).await?.mark
            && mark < Some(number)
        {
            if mark.is_none() && !may_repeat {
                return Err(EpochError::job(format!(
                    "it cannot be known whether checkpoint {number} was sent to the Kafka topic {:?}: the brokers no \
                     longer have the offset of the group {}; set the sink's delivery: atLeastOnce to send it, \
                     perhaps for the second time",
                    name.target.at.topic,
                    name.target.id_of(name.member)
                )));
            }
            self.try_to_send(name, number, folder, runs.clone()).await?;
        }
        if name.member != self.member {
            self.ask(name, ProducerRequest::Close).await?;
        }
        Ok(())
    }

    async fn producer(&mut self, name: &ProducerName) -> Result<&mut OpenProducer> {
        if let Some(index) = self.open.iter().position(|open| open.name == *name) {
            return Ok(&mut self.open[index]);
        }
        let ProducerState::Open(mark) = self.ask(name, ProducerRequest::Open).await? else {
            return Err(EpochError::OVER);
        };
        // An epoch that was paused may have fenced its successor. If it is still the job's now, any successor fences it.
        confirm(&self.link, Request::Confirm(self.exchange.members.epoch)).await?;
        self.open.push(OpenProducer { name: name.clone(), mark, marked_at: None });
        self.open.last_mut().ok_or(EpochError::OVER)
    }

    /// The producer's mark then shows whether it has been done.
    async fn try_to_send(
        &mut self,
        name: &ProducerName,
        checkpoint: u64,
        folder: &Location,
        runs: Vec<SpoolRun>,
    ) -> Result {
        match self.ask(name, ProducerRequest::Send { checkpoint, folder: folder.clone(), runs }).await? {
            ProducerState::Open(mark) => {
                self.open.push(OpenProducer { name: name.clone(), mark, marked_at: Some(Instant::now()) });
            }
            ProducerState::Closed => {
                tracing::warn!(topic = name.target.at.topic, "a transaction is stuck, and is begun again");
            }
        }
        Ok(())
    }

    /// What was known of the producer is forgotten.
    async fn ask(&mut self, name: &ProducerName, request: ProducerRequest) -> Result<ProducerState> {
        self.open.retain(|open| open.name != *name);
        match self.exchange.call(self.member, Call::Producer(name.clone().into(), request)).await {
            RpcReply::Producer(state) => Ok(state?),
            _ => Err(EpochError::OVER),
        }
    }
}
