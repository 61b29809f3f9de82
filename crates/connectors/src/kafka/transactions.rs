//! Sends one member's records of a committed checkpoint in one transaction, which also marks that checkpoint as sent.
//!
//! The mark is the checkpoint's number, as the offset of the topic's partition 0 in a consumer group that has the
//! transactional id as its name. A new producer fences the old one and has its transaction ended, so the mark that it then
//! reads is final. No open transaction has to outlive its process.

use std::time::Duration;

use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::Producer;
use slatemill_runs::Cursor;

use super::client::{KafkaClient, error_code};
use super::error::{Result, TopicError, TopicErrorKind};
use super::outgoing::OutgoingRecord;
use super::topic::Topic;
use super::writer::TopicWriter;
use crate::{Outages, TransactionalTopic};

const TRY_TIMEOUT: Duration = Duration::from_millis(2500);
const STUCK_AFTER: Duration = Duration::from_secs(10);
const OTHER_DELIVERY: &str = "or set the sink's delivery: atLeastOnce, which needs no transactions";

/// Its methods block.
pub struct TransactionalWriter {
    target: TransactionalTopic,
    writer: TopicWriter,
    /// It reads the mark.
    group: KafkaClient,
}

impl TransactionalWriter {
    /// It fences nothing yet.
    pub fn open(
        target: &TransactionalTopic,
        member: usize,
        queue_bytes: usize,
        outages: Outages,
    ) -> crate::Result<Self> {
        let (topic, id) = (Topic::new(&target.at.cluster, &target.at.topic), target.id_of(member));
        let writer = TopicWriter::open(&topic, queue_bytes, outages, &[("transactional.id", &id)])?;
        Ok(Self { target: target.clone(), writer, group: KafkaClient::open(&topic, &[("group.id", &id)])? })
    }

    /// Fences every earlier producer of the id, and gives the number of the last checkpoint that was marked as sent.
    pub fn fence(&self) -> crate::Result<Option<u64>> {
        self.retry(|| self.writer.0.init_transactions(TRY_TIMEOUT))?;
        let marks = self.retry(|| {
            let marks = self
                .group
                .0
                .committed_offsets(self.group.list([(0, Offset::Invalid)].into_iter()), TRY_TIMEOUT)?;
            marks.elements().iter().try_for_each(|mark| mark.error()).map(|()| marks.clone())
        })?;
        Ok(marks.elements().first().and_then(|mark| u64::try_from(mark.offset().to_raw()?).ok()))
    }

    /// Sends the records of a spool, if there is one, and the mark. If it says that it has not, it is of no more use, and
    /// another must fence it and send them.
    pub fn send(&self, checkpoint: u64, spool: Option<&mut impl Cursor>) -> crate::Result<bool> {
        let producer = &self.writer.0;
        self.retry(|| producer.begin_transaction())?;
        if let Some(blocks) = spool {
            while blocks.advance()? {
                let (mut block, now) = (blocks.value(), jiff::Timestamp::now().as_millisecond());
                std::iter::from_fn(|| OutgoingRecord::decode(&mut block))
                    .try_for_each(|record| self.writer.send(&record, now))?;
            }
            self.writer.barrier()()?;
        }
        let is_marked = self.retry(|| self.add_mark(checkpoint))?;
        if is_marked {
            self.retry(|| producer.commit_transaction(TRY_TIMEOUT))?;
        }
        Ok(is_marked)
    }

    /// Says whether the call has returned. librdkafka ignores its timeout while it waits for a group's coordinator, and
    /// waits for ever for one that has died, so the call has a thread that can be left behind.
    fn add_mark(&self, checkpoint: u64) -> KafkaResult<bool> {
        let mark = self.group.list([(0, Offset::Offset(checkpoint as i64))].into_iter());
        let group = self.group.0.group_metadata().ok_or(KafkaError::Global(Code::UnknownGroup))?;
        let (producer, (sender, answer)) = (self.writer.0.clone(), std::sync::mpsc::channel());
        let call = move || sender.send(producer.send_offsets_to_transaction(&mark, &group, TRY_TIMEOUT));
        std::thread::Builder::new()
            .spawn(call)
            .map_err(|_| KafkaError::Global(Code::CriticalSystemResource))?;
        answer.recv_timeout(STUCK_AFTER).map_or(Ok(false), |answer| answer.map(|()| true))
    }

    /// Fails every call that waits.
    pub fn abort(&self) {
        self.writer.abort();
    }

    /// Each of these requests takes up where it was when it is made again.
    fn retry<T>(&self, request: impl Fn() -> KafkaResult<T>) -> Result<T> {
        let tracker = self.writer.0.context();
        let mut wait = tracker.outages.wait();
        loop {
            let (code, may_pass) = match request() {
                Ok(answer) => return Ok(answer),
                Err(KafkaError::Transaction(error)) => (error.code(), error.is_retriable()),
                Err(error) => (error_code(&error), error_code(&error) != Code::GroupAuthorizationFailed),
            };
            self.writer.0.poll(TRY_TIMEOUT / 25);
            if !may_pass || tracker.is_aborted() || wait.has_timed_out() {
                return Err(self.refusal(code));
            }
            wait.continues(|| self.refusal(code).stall());
        }
    }

    fn refusal(&self, code: Code) -> TopicError {
        let (TransactionalTopic { at, id }, observer) = (&self.target, &self.writer.0.context().observer);
        let (kind, cause) = match code {
            Code::TransactionalIdAuthorizationFailed
            | Code::GroupAuthorizationFailed
            | Code::TopicAuthorizationFailed => (
                TopicErrorKind::Refused,
                format!(
                    "{code}; allow the job's user to write the transactional ids that start with {id}, to read the groups of those names, and to read and write the topic"
                ),
            ),
            Code::Fenced | Code::ProducerFenced | Code::InvalidProducerEpoch => {
                return TopicErrorKind::Unavailable.at(
                    &at.topic,
                    format!("a transaction timed out, or another job uses the ids that start with {id}"),
                );
            }
            _ if self.group.partitions().is_err() => return observer.explain(code),
            _ => (
                TopicErrorKind::Unavailable,
                format!(
                    "{code}; check the brokers' transaction.state.log.replication.factor and transaction.max.timeout.ms"
                ),
            ),
        };
        kind.at(&at.topic, format!("the brokers take no transaction: {cause}, {OTHER_DELIVERY}"))
    }
}
