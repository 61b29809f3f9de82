//! Sends events to a topic, at least once.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};

use crate::client::{Client, Witness, code};
use crate::error::Result;
use crate::settings::Role;
use crate::topic::Topic;

const DEFAULTS: [(&str, &str); 4] = [
    // A retry then neither repeats nor reorders a record, and every replica that is in sync must have it.
    ("enable.idempotence", "true"),
    // A key goes to the partition that Java clients would choose.
    ("partitioner", "murmur2_random"),
    ("compression.type", "lz4"),
    ("message.timeout.ms", "20000"),
];
const QUEUE_KIB: usize = 64 << 10;
/// How long a waiting thread serves acknowledgements before it looks again.
const PAUSE: Duration = Duration::from_millis(5);

/// Any number of threads may send. Once a record has failed, so does every call.
pub struct Sink(Arc<BaseProducer<Receipts>>);

/// Stands after every record that was sent before it was made.
pub struct Barrier {
    producer: Arc<BaseProducer<Receipts>>,
    span: usize,
}

struct Receipts {
    witness: Witness,
    tally: Mutex<Tally>,
}

#[derive(Default)]
struct Tally {
    /// How many barriers there have been.
    span: usize,
    /// The records that are not acknowledged, by the span they were sent in. No count is 0.
    pending: BTreeMap<usize, u64>,
    failure: Option<Code>,
}

impl Sink {
    /// Blocks until the brokers have said that they have the topic.
    pub fn open(topic: &Topic) -> Result<Self> {
        Client::open(topic, &[])?.partitions()?;
        let witness = Witness::new(topic)?;
        let receipts = Receipts { witness: witness.twin(), tally: Mutex::default() };
        let mut config = witness.config(Role::Producer, &DEFAULTS);
        let producer =
            config.set("queue.buffering.max.kbytes", QUEUE_KIB.to_string()).create_with_context(receipts);
        Ok(Self(Arc::new(producer.map_err(|error| witness.misconfigured(error))?)))
    }

    /// Queues a record, and blocks while the queue is full. An empty key is no key.
    pub fn send(&self, key: &str, value: &[u8], time: i64) -> Result {
        let receipts = self.0.context();
        let span = receipts.expect()?;
        let mut record = BaseRecord::with_opaque_to(&receipts.witness.topic.name, span).payload(value);
        record.key = Some(key).filter(|key| !key.is_empty());
        // Kafka has no time before 1970, and puts the present in its place.
        record.timestamp = Some(time).filter(|time| *time > 0);
        loop {
            match self.0.send(record) {
                Ok(()) => return Ok(()),
                // A record that is larger than the whole queue would wait for ever.
                Err((error, again)) if code(&error) == Code::QueueFull && value.len() <= QUEUE_KIB << 10 => {
                    self.0.poll(PAUSE);
                    record = again;
                    receipts.check(&receipts.tally.lock())?;
                }
                Err((error, _)) => {
                    let code = Some(code(&error)).filter(|code| *code != Code::QueueFull);
                    receipts.settle(span, code.or(Some(Code::MessageSizeTooLarge)));
                    return receipts.check(&receipts.tally.lock());
                }
            }
        }
    }

    /// It does not block, and later records do not hold it up.
    pub fn barrier(&self) -> Barrier {
        let mut tally = self.0.context().tally.lock();
        tally.span += 1;
        Barrier { producer: self.0.clone(), span: tally.span }
    }
}

impl Barrier {
    /// Blocks until the brokers have every record before the barrier, or until one has failed or timed out.
    pub fn wait(self) -> Result {
        let receipts = self.producer.context();
        loop {
            // Also with nothing pending, so that an idle producer's events do not pile up.
            self.producer.poll(PAUSE);
            let tally = receipts.tally.lock();
            receipts.check(&tally)?;
            if tally.pending.range(..self.span).next().is_none() {
                return Ok(());
            }
        }
    }
}

impl Receipts {
    fn check(&self, tally: &Tally) -> Result {
        tally.failure.map_or(Ok(()), |code| Err(self.witness.blame(code)))
    }

    /// Counts a record that is about to be sent, and gives its span.
    fn expect(&self) -> Result<usize> {
        let mut tally = self.tally.lock();
        self.check(&tally)?;
        let span = tally.span;
        *tally.pending.entry(span).or_default() += 1;
        Ok(span)
    }

    fn settle(&self, span: usize, failure: Option<Code>) {
        let mut tally = self.tally.lock();
        tally.failure = tally.failure.or(failure);
        match tally.pending.get_mut(&span) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(tally.pending.remove(&span)),
        }
    }
}

impl ClientContext for Receipts {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn error(&self, error: KafkaError, reason: &str) {
        self.witness.error(error, reason);
    }
}

impl ProducerContext for Receipts {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, span: usize) {
        self.settle(span, result.as_ref().err().map(|(error, _)| code(error)));
    }
}
