//! A `kafka` sink on each member. It spools records for a transaction, or under `atLeastOnce` sends them.

use rdkafka::error::RDKafkaErrorCode as Code;
use slatemill_crds::stream::KafkaSink;
use slatemill_sdk::stream::Event;

use super::client::ClientObserver;
use super::outgoing::OutgoingRecord;
use super::settings::ClientRole;
use super::topic::Topic;
use super::writer::TopicWriter;
use crate::spool::SpoolBuffer;
use crate::{
    PendingOutput, Rejection, Result, Sink, SinkWriter, SpoolTarget, TransactionalTopic, WriterContext,
};

/// librdkafka's `message.max.bytes`, and about what it adds to a record before it compares.
const LARGEST_RECORD: usize = 1_000_000;
const RECORD_OVERHEAD: usize = 36;

pub struct TopicSink {
    pub spec: KafkaSink,
    /// Absent under `atLeastOnce`.
    pub transactional_id: Option<String>,
}

impl Sink for TopicSink {
    fn spool_target(&self) -> Option<SpoolTarget> {
        let id = self.transactional_id.clone()?;
        Some(SpoolTarget::Kafka(TransactionalTopic { at: self.spec.at.clone(), id }))
    }

    fn open(&self, context: &WriterContext) -> Result<Box<dyn SinkWriter>> {
        let (topic, spec) = (Topic::new(&self.spec.at.cluster, &self.spec.at.topic), self.spec.clone());
        if self.transactional_id.is_none() {
            let writer = TopicWriter::open(&topic, context.queue_bytes, context.outages.clone(), &[])?;
            return Ok(Box::new(DirectWriter { spec, writer }));
        }
        let observer = ClientObserver::new(&topic)?;
        let config = observer.config(ClientRole::Producer, &[]);
        let largest = config
            .get("message.max.bytes")
            .and_then(|bytes| bytes.trim().parse().ok())
            .unwrap_or(LARGEST_RECORD);
        Ok(Box::new(SpoolingWriter {
            spec,
            observer,
            largest,
            spool: SpoolBuffer::new(context),
            block_bytes: context.buffer_bytes,
        }))
    }
}

/// Gives `send` the record of each event that has one.
fn each_record(
    events: &[Event],
    spec: &KafkaSink,
    mut send: impl FnMut(OutgoingRecord) -> Result,
) -> Result<Vec<Rejection>> {
    let mut rejected = Vec::new();
    for (index, event) in events.iter().enumerate() {
        match OutgoingRecord::of(event, spec) {
            Ok(record) => send(record)?,
            Err(cause) => rejected.push(Rejection { index, cause: cause.into() }),
        }
    }
    Ok(rejected)
}

struct DirectWriter {
    spec: KafkaSink,
    writer: TopicWriter,
}

impl SinkWriter for DirectWriter {
    fn write(&self, events: &[Event], _: &mut Vec<u8>) -> Result<Vec<Rejection>> {
        let now = jiff::Timestamp::now().as_millisecond();
        each_record(events, &self.spec, |record| Ok(self.writer.send(&record, now)?))
    }

    fn prepare_commit(&self) -> PendingOutput {
        let await_delivery = self.writer.barrier();
        PendingOutput { delivery: Some(Box::new(move || Ok(await_delivery()?))), ..PendingOutput::default() }
    }

    fn abort(&self) {
        self.writer.abort();
    }
}

struct SpoolingWriter {
    spec: KafkaSink,
    observer: ClientObserver,
    largest: usize,
    spool: SpoolBuffer,
    block_bytes: usize,
}

impl SinkWriter for SpoolingWriter {
    fn write(&self, events: &[Event], buffer: &mut Vec<u8>) -> Result<Vec<Rejection>> {
        each_record(events, &self.spec, |record| {
            let start = buffer.len();
            record.encode(buffer);
            // Once it had committed, no edit to a function could be rid of it.
            if buffer.len() - start + RECORD_OVERHEAD > self.largest {
                return Err(self.observer.explain(Code::MessageSizeTooLarge).into());
            }
            if buffer.len() > self.block_bytes.min(self.largest / 4) { self.flush(buffer) } else { Ok(()) }
        })
    }

    fn flush(&self, buffer: &mut Vec<u8>) -> Result {
        self.spool.push("", buffer).map(|()| buffer.clear())
    }

    fn pending_bytes(&self) -> u64 {
        self.spool.bytes()
    }

    fn prepare_commit(&self) -> PendingOutput {
        PendingOutput { spool: self.spool.take(), ..PendingOutput::default() }
    }
}
