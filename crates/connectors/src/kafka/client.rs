//! librdkafka clients that can say why a request failed.
//!
//! librdkafka reconnects for ever, and a request that it cannot send only times out. The real cause comes apart from
//! that, as an event, which a [`ClientObserver`] keeps.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};
use slatemill_crds::stream::KafkaStart;

use super::error::TopicErrorKind::{Invalid, Refused, Unavailable};
use super::error::{Result, TopicError};
use super::offsets::Offsets;
use super::settings::{ClientRole, ClientSettings};
use super::topic::Topic;

/// A request is sent this many times, and given this long each time.
const TRIES: u32 = 4;
const TRY_TIMEOUT: Duration = Duration::from_millis(2500);
/// An older error is no longer taken for the cause of a failure.
const ERROR_TTL: Duration = Duration::from_secs(60);

pub struct ClientObserver {
    pub topic: Topic,
    settings: ClientSettings,
    last_error: Mutex<Option<ConnectionError>>,
    has_new_metadata: AtomicBool,
}

#[derive(Clone)]
struct ConnectionError {
    is_refusal: bool,
    text: String,
    time: Instant,
}

impl ClientObserver {
    pub fn new(topic: &Topic) -> Result<Self> {
        let (topic, settings) = (topic.clone(), topic.settings()?);
        Ok(Self { topic, settings, last_error: Mutex::default(), has_new_metadata: false.into() })
    }

    /// Another of the same settings. A client that cannot be made does not give its observer back.
    pub fn duplicate(&self) -> Self {
        let (topic, settings) = (self.topic.clone(), self.settings.clone());
        Self { topic, settings, last_error: Mutex::default(), has_new_metadata: false.into() }
    }

    /// The Secret's settings win over `defaults`.
    pub fn config(&self, role: ClientRole, defaults: &[(&str, &str)]) -> ClientConfig {
        let common = [
            ("bootstrap.servers", self.topic.brokers.as_str()),
            ("client.id", "slatemill"),
            ("allow.auto.create.topics", "false"),
            ("enable.metrics.push", "false"),
            ("reconnect.backoff.max.ms", "2000"),
            ("socket.keepalive.enable", "true"),
        ];
        let mut config = ClientConfig::new();
        for (key, value) in common.iter().chain(defaults) {
            config.set(*key, *value);
        }
        self.settings.apply(role, &mut config);
        config.set_log_level(RDKafkaLogLevel::Debug);
        config
    }

    pub fn misconfigured(&self, error: KafkaError) -> TopicError {
        let cause = match error {
            // Its own text would show the value.
            KafkaError::ClientConfig(_, _, key, _) => {
                format!("the value of {key} is not one that it can have")
            }
            KafkaError::ClientCreation(text) => self.settings.redact(&text),
            _ => "a setting holds a NUL".into(),
        };
        Refused.at(&self.topic.name, format!("{cause}; fix the configSecret"))
    }

    fn last_error(&self) -> Option<ConnectionError> {
        self.last_error.lock().clone().filter(|last_error| last_error.time.elapsed() < ERROR_TTL)
    }

    pub fn explain(&self, code: Code) -> TopicError {
        let Topic { name, brokers, .. } = &self.topic;
        let (kind, cause) = match (code, self.last_error()) {
            (Code::UnknownTopicOrPartition | Code::UnknownTopic, _) => {
                (Unavailable, format!("{brokers} has no such topic; create it, or correct its name"))
            }
            (Code::InvalidTopic, _) => (Invalid, "a topic cannot have this name".into()),
            (Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed, _) => {
                (Refused, format!("{code}; allow the job's user to describe it, and to read or write it"))
            }
            (Code::MessageSizeTooLarge, _) => {
                let fix = "raise the topic's max.message.bytes and the configSecret's message.max.bytes";
                (Invalid, format!("an event is too large for a record; emit less, or {fix}"))
            }
            (Code::InvalidTimestamp | Code::InvalidRecord, _) => {
                (Invalid, format!("an event's time or key breaks a rule of the topic: {code}"))
            }
            (_, Some(ConnectionError { is_refusal: true, text, .. })) => {
                (Refused, format!("{text}; fix the credentials or certificates in the configSecret"))
            }
            (_, last_error) => {
                let text = last_error.map_or(code.to_string(), |last_error| last_error.text);
                let fix = "check `brokers`, the addresses that they advertise, and security.protocol";
                (Unavailable, format!("no answer from {brokers}: {text}; {fix}"))
            }
        };
        kind.at(name, cause)
    }

    /// Whether the client has learnt anything of the topic since the last call. If the topic was recreated, that is
    /// known before any record of the new one is polled.
    pub fn take_new_metadata(&self) -> bool {
        self.has_new_metadata.load(Ordering::Relaxed) && self.has_new_metadata.swap(false, Ordering::Relaxed)
    }
}

impl ClientContext for ClientObserver {
    /// librdkafka has no other event for an update of metadata than this facility's, under `debug=topic`.
    fn log(&self, _: RDKafkaLogLevel, facility: &str, _: &str) {
        self.has_new_metadata.fetch_or(facility == "METADATA", Ordering::Relaxed);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let code = error_code(&error);
        // Neither says anything of a cause.
        if matches!(code, Code::PartitionEOF | Code::AllBrokersDown) {
            return;
        }
        let (is_refusal, text) =
            (matches!(code, Code::Authentication | Code::SSL), self.settings.redact(reason));
        let before = self.last_error();
        // librdkafka tries again many times a second.
        if before.as_ref().is_none_or(|before| is_refusal && !before.is_refusal) {
            tracing::warn!(topic = self.topic.name, "{text}");
        }
        if is_refusal || before.is_none_or(|before| !before.is_refusal) {
            *self.last_error.lock() = Some(ConnectionError { is_refusal, text, time: Instant::now() });
        }
    }
}

impl ConsumerContext for ClientObserver {
    fn commit_callback(&self, result: KafkaResult<()>, _: &TopicPartitionList) {
        if let Err(error) = result {
            tracing::warn!(topic = self.topic.name, %error, "cannot show the offsets in the consumer group");
        }
    }
}

pub fn error_code(error: &KafkaError) -> Code {
    match error {
        KafkaError::PartitionEOF(_) => Code::PartitionEOF,
        other => other.rdkafka_error_code().unwrap_or(Code::Fail),
    }
}

/// A consumer that never joins its group.
pub struct KafkaClient(pub BaseConsumer<ClientObserver>);

impl KafkaClient {
    pub fn open(topic: &Topic, more: &[(&str, &str)]) -> Result<Self> {
        let fixed = [("isolation.level", "read_committed"), ("enable.auto.commit", "false")];
        let observer = ClientObserver::new(topic)?;
        let consumer = observer
            .config(ClientRole::Consumer, &[&fixed, more].concat())
            .create_with_context(observer.duplicate());
        consumer.map(Self).map_err(|error| observer.misconfigured(error))
    }

    pub fn observer(&self) -> &ClientObserver {
        self.0.context()
    }

    pub fn topics(&self) -> Result<BTreeSet<String>> {
        self.request(|| {
            let metadata = self.0.fetch_metadata(None, TRY_TIMEOUT).map_err(|error| error_code(&error))?;
            Ok(metadata.topics().iter().map(|topic| topic.name().into()).collect())
        })
    }

    pub fn partitions(&self) -> Result<Vec<i32>> {
        self.request(|| {
            let name = &self.observer().topic.name;
            let metadata = self.0.fetch_metadata(Some(name), TRY_TIMEOUT).map_err(|e| error_code(&e))?;
            let topic = metadata.topics().first().ok_or(Code::UnknownTopic)?;
            match topic.error() {
                Some(error) => Err(error.into()),
                None if topic.partitions().is_empty() => Err(Code::LeaderNotAvailable),
                None => Ok(topic.partitions().iter().map(|partition| partition.id()).collect()),
            }
        })
    }

    /// Each partition's first offset, its end, or its first offset from a time on, if there is one.
    pub fn offsets(&self, partitions: &[i32], at: Offset) -> Result<BTreeMap<i32, i64>> {
        self.request(|| {
            let asked = self.list(partitions.iter().map(|partition| (*partition, at)));
            let answers = self.0.offsets_for_times(asked, TRY_TIMEOUT).map_err(|error| error_code(&error))?;
            let mut offsets = BTreeMap::new();
            for answer in answers.elements() {
                answer.error().map_err(|error| error_code(&error))?;
                match (answer.offset(), at) {
                    (Offset::Offset(offset), _) => offsets.insert(answer.partition(), offset),
                    (_, Offset::Offset(_)) => None,
                    _ => return Err(Code::OffsetNotAvailable),
                };
            }
            Ok(offsets)
        })
    }

    pub fn list(&self, offsets: impl Iterator<Item = (i32, Offset)>) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in offsets {
            // Only a negative offset is refused, and there is none.
            let _ = list.add_partition(&self.observer().topic.name, partition).set_offset(offset);
        }
        list
    }

    /// Hands the events that have come to the observer. It would drop records, so no partition may be assigned yet.
    pub fn poll_events(&self) {
        while self.0.poll(Duration::from_millis(1)).is_some() {}
    }

    /// Asks until there is an answer, for about as long as it takes to elect a leader. A refusal ends it early.
    fn request<T>(&self, send: impl Fn() -> Result<T, Code>) -> Result<T> {
        let deadline = Instant::now() + TRY_TIMEOUT * TRIES;
        loop {
            let code = match send() {
                Ok(answer) => return Ok(answer),
                Err(code) => code,
            };
            self.poll_events();
            let error = self.observer().explain(code);
            if error.kind != Unavailable || Instant::now() + TRY_TIMEOUT / 2 >= deadline {
                return Err(error);
            }
            std::thread::sleep(TRY_TIMEOUT / 10);
        }
    }
}

/// Turns `start` into offsets, which stay true as the topic grows. It blocks while it asks the brokers.
pub fn start_offsets(topic: &Topic, start: KafkaStart) -> Result<Offsets> {
    let at = match start {
        KafkaStart::Earliest => Offset::Beginning,
        KafkaStart::Latest => Offset::End,
        KafkaStart::Time(time) => Offset::Offset(time.max(0)),
    };
    let client = KafkaClient::open(topic, &[])?;
    let partitions = client.partitions()?;
    // The ends come first, or a record written between the two requests would be passed over.
    let mut next = client.offsets(&partitions, Offset::End)?;
    if start != KafkaStart::Latest {
        next.extend(client.offsets(&partitions, at)?);
    }
    Ok(Offsets::new(&topic.name, next))
}
