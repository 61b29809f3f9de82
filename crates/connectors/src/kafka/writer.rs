//! Sends records to a topic.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::Header;
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext, PurgeConfig};

use super::client::{ClientObserver, KafkaClient, error_code};
use super::error::Result;
use super::outgoing::OutgoingRecord;
use super::settings::ClientRole;
use super::topic::Topic;
use crate::Outages;
use crate::outage::{GIVE_UP_AFTER, OutageWait};

const DEFAULTS: [(&str, &str); 5] = [
    // A retry then neither repeats nor reorders a record, and every replica that is in sync must have it.
    ("enable.idempotence", "true"),
    // A key goes to the partition that Java clients would choose.
    ("partitioner", "murmur2_random"),
    ("compression.type", "lz4"),
    // librdkafka counts only values, so the queue is bounded here instead.
    ("queue.buffering.max.messages", "0"),
    ("queue.buffering.max.kbytes", "2147483647"),
];
/// About what librdkafka keeps for a record, beside its key and value.
const RECORD_BYTES: usize = 256;
/// How long a waiting thread serves acknowledgements before it looks again.
const PAUSE: Duration = Duration::from_millis(5);
/// Kafka 4 refuses a timestamp that is over an hour ahead of a broker's clock, which may itself be a little behind.
const MAX_AHEAD_MS: i64 = 55 * 60_000;
/// Holds an event's time, in decimal milliseconds, where the record's timestamp cannot.
const TIME_HEADER: &str = "slatemill-time";

/// Any number of threads may send. Once a record has failed, so does every call.
#[derive(Clone)]
pub struct TopicWriter(pub(super) Arc<BaseProducer<DeliveryTracker>>);

pub struct DeliveryTracker {
    pub observer: ClientObserver,
    pub outages: Outages,
    queue_bytes: usize,
    in_flight: Mutex<InFlight>,
}

#[derive(Default)]
struct InFlight {
    /// How many barriers there have been.
    span: usize,
    /// The records that are not acknowledged, by the span they were sent in. No count is 0.
    pending: BTreeMap<usize, u64>,
    /// What those take.
    bytes: usize,
    failure: Option<Code>,
}

impl TopicWriter {
    /// Blocks until the brokers have said that they have the topic. The queue holds `queue_bytes`, or one record that
    /// is larger.
    pub fn open(topic: &Topic, queue_bytes: usize, outages: Outages, more: &[(&str, &str)]) -> Result<Self> {
        KafkaClient::open(topic, &[])?.partitions()?;
        let observer = ClientObserver::new(topic)?;
        let in_flight = Mutex::default();
        let tracker = DeliveryTracker { observer: observer.duplicate(), outages, queue_bytes, in_flight };
        let timeout = GIVE_UP_AFTER.as_millis().to_string();
        let defaults = [&DEFAULTS[..], &[("message.timeout.ms", &timeout)], more].concat();
        let mut config = observer.config(ClientRole::Producer, &defaults);
        // No record may outlast its transaction.
        let timeout = config.get("message.timeout.ms").unwrap_or_default().to_owned();
        let producer = config.set("transaction.timeout.ms", timeout).create_with_context(tracker);
        Ok(Self(Arc::new(producer.map_err(|error| observer.misconfigured(error))?)))
    }

    /// Queues a record, and blocks while the queue is full. `now` is the clock's time.
    pub fn send(&self, outgoing: &OutgoingRecord, now: i64) -> Result {
        let tracker = self.0.context();
        let (bytes, time) = (RECORD_BYTES + outgoing.bytes(), outgoing.time);
        let mut wait = None;
        let span = loop {
            if let Some(span) = tracker.reserve(bytes)? {
                break span;
            }
            self.0.poll(PAUSE);
            tracker.keep_waiting(wait.get_or_insert_with(|| tracker.outages.wait()));
        };
        let mut record = BaseRecord::with_opaque_to(&tracker.observer.topic.name, span);
        (record.key, record.payload) = (outgoing.key.as_deref(), outgoing.value.as_deref());
        for (name, value) in &outgoing.headers {
            let header = Header { key: &String::from_utf8_lossy(name), value: value.as_deref() };
            record.headers = Some(record.headers.take().unwrap_or_default().insert(header));
        }
        // Kafka has no time before 1970. A record with no timestamp gets the present.
        if (1..=now.saturating_add(MAX_AHEAD_MS)).contains(&time) {
            record.timestamp = Some(time);
        } else {
            let header = Header { key: TIME_HEADER, value: Some(&time.to_string()) };
            record.headers = Some(record.headers.take().unwrap_or_default().insert(header));
        }
        self.0.send(record).or_else(|(error, _)| {
            tracker.complete(span, bytes, Some(error_code(&error)));
            tracker.check(&tracker.in_flight.lock())
        })
    }

    /// Gives a call that blocks until the brokers have every record sent so far, or until one has failed or timed out.
    /// This itself does not block, and later records do not hold that call up.
    pub fn barrier(&self) -> impl FnOnce() -> Result + Send + use<> {
        let mut in_flight = self.0.context().in_flight.lock();
        in_flight.span += 1;
        let (producer, span) = (self.0.clone(), in_flight.span);
        move || {
            let tracker = producer.context();
            let mut wait = tracker.outages.wait();
            loop {
                // Also with nothing pending, so that an idle producer's events do not pile up.
                producer.poll(PAUSE);
                let in_flight = tracker.in_flight.lock();
                tracker.check(&in_flight)?;
                if in_flight.pending.range(..span).next().is_none() {
                    return Ok(());
                }
                tracker.keep_waiting(&mut wait);
            }
        }
    }

    /// Fails every call, and drops what is queued. Otherwise the records of an epoch that ended in an outage could reach
    /// the topic after newer ones.
    pub fn abort(&self) {
        self.0.context().in_flight.lock().failure.get_or_insert(Code::PurgeQueue);
        self.0.purge(PurgeConfig::default().queue().inflight().non_blocking());
    }
}

impl DeliveryTracker {
    pub fn is_aborted(&self) -> bool {
        self.in_flight.lock().failure == Some(Code::PurgeQueue)
    }

    fn check(&self, in_flight: &InFlight) -> Result {
        in_flight.failure.map_or(Ok(()), |code| Err(self.observer.explain(code)))
    }

    /// librdkafka itself gives a record up, after `message.timeout.ms`.
    fn keep_waiting(&self, wait: &mut OutageWait) {
        wait.continues(|| self.observer.explain(Code::RequestTimedOut).stall());
    }

    /// Counts a record that is about to be sent, and gives its span, if the queue has room for its `bytes`.
    fn reserve(&self, bytes: usize) -> Result<Option<usize>> {
        let mut in_flight = self.in_flight.lock();
        self.check(&in_flight)?;
        if in_flight.bytes > 0 && in_flight.bytes + bytes > self.queue_bytes {
            return Ok(None);
        }
        in_flight.bytes += bytes;
        let span = in_flight.span;
        *in_flight.pending.entry(span).or_default() += 1;
        Ok(Some(span))
    }

    fn complete(&self, span: usize, bytes: usize, failure: Option<Code>) {
        let mut in_flight = self.in_flight.lock();
        in_flight.bytes -= bytes;
        in_flight.failure = in_flight.failure.or(failure);
        match in_flight.pending.get_mut(&span) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(in_flight.pending.remove(&span)),
        }
    }
}

impl ClientContext for DeliveryTracker {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn error(&self, error: KafkaError, reason: &str) {
        self.observer.error(error, reason);
    }
}

impl ProducerContext for DeliveryTracker {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, span: usize) {
        let (Ok(record) | Err((_, record))) = result;
        let bytes = RECORD_BYTES + record.key_len() + record.payload_len();
        self.complete(span, bytes, result.as_ref().err().map(|(error, _)| error_code(error)));
    }
}
