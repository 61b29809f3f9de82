//! The pure parts, and a round trip through librdkafka's mock cluster. The end-to-end tests run Apache Kafka.

use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use rdkafka::mocking::MockCluster;
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use slatemill_crds::stream::{KafkaCluster, KafkaStart, SourceFormat};

use super::client::start_offsets;
use super::error::{Result, TopicErrorKind};
use super::fetch::ReadOptions;
use super::incoming::{IncomingRecord, RecordFormat};
use super::offsets::{Offsets, PartitionPosition};
use super::outgoing::OutgoingRecord;
use super::reader::TopicReader;
use super::settings::{ClientRole, ClientSettings};
use super::topic::Topic;
use super::writer::TopicWriter;
use crate::{Backlog, CheckpointDemand, KeyedRecord, Lines, Outages, ReadRequest, RecordValue, SourceReader};

fn line(key: &[u8], value: Option<&[u8]>, text: bool) -> Vec<u8> {
    let mut line = Vec::new();
    let format = RecordFormat {
        value: if text { SourceFormat::Text } else { SourceFormat::Json },
        ..Default::default()
    };
    IncomingRecord { time: Some(7), key, value, ..Default::default() }.encode(
        format,
        &mut Vec::new(),
        &mut line,
    );
    assert_eq!(line.pop(), Some(b'\n'));
    assert!(!line.contains(&b'\n'));
    line
}

#[test]
fn any_record_fits_on_one_line() {
    let pretty = line(b"a\tb\n", Some(b"{\r\n \"a\": 1\n}"), false);
    let expected =
        KeyedRecord { time: Some(7), key: br#""a\tb\n""#, value: RecordValue::Json(b"{   \"a\": 1 }") };
    assert_eq!(KeyedRecord::decode(&pretty), Some(expected));
    assert_eq!(KeyedRecord::decode(&line(b"\x00\xff", None, false)).unwrap().key, br#""0x00ff""#);
    for (value, text, expected) in [
        (Some(&b"\"a\nb\""[..]), false, Some(RecordValue::Json(b"\"a\tb\""))),
        (Some(b"\xef\xbb\xbf1"), false, Some(RecordValue::Json(b"1"))),
        (Some(b" \n"), false, None),
        (None, false, Some(RecordValue::Null)),
        (Some(b"a\nb"), true, Some(RecordValue::Json(br#""a\nb""#))),
        (Some(b""), true, Some(RecordValue::Json(br#""""#))),
        (Some(b"\xff\n"), true, Some(RecordValue::NotText(b"\xff\t"))),
    ] {
        assert_eq!(KeyedRecord::decode(&line(b"", value, text)).map(|record| record.value), expected);
    }
    assert_eq!(KeyedRecord::decode(b""), None);
}

#[test]
fn a_position_is_lost_only_outside_what_the_partition_holds() {
    let loss = |next, replaced| PartitionPosition::at(next).loss(Some(&(10..20)), replaced);
    assert_eq!((loss(10, false), loss(20, false)), (None, None));
    assert!(loss(7, false).unwrap().contains("offsets 7 to 9"));
    assert!(loss(21, false).unwrap().contains("recreated"));
    assert!(loss(15, true).unwrap().contains("recreated"));
    assert!(PartitionPosition::at(0).loss(None, false).unwrap().contains("recreated"));
}

fn secret(keys: &[(&str, &str)]) -> Result<ClientSettings, String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("..data")).unwrap();
    keys.iter().for_each(|(key, value)| std::fs::write(folder.path().join(key), value).unwrap());
    ClientSettings::read(folder.path())
}

#[test]
fn a_secret_that_would_weaken_a_guarantee_is_refused_without_its_values() {
    let sasl = ("security.protocol", "SASL_PLAINTEXT\n");
    for (keys, cause) in [
        (&[][..], "missing or empty"),
        (&[("isolation.level", "hush")], "isolation.level"),
        (&[("message.timeout.ms", "0")], "for ever"),
        (&[("security.protocol", "PLAINTEXT"), ("ca.crt", "hush")], "SSL or SASL_SSL"),
        (&[("sasl.password", "hush")], "SASL_SSL or SASL_PLAINTEXT"),
        (&[sasl, ("ca.crt", "hush")], "SSL or SASL_SSL"),
        (&[("security.protocol", "SSL"), ("sasl.password", "hush")], "SASL_SSL or SASL_PLAINTEXT"),
        (&[sasl, ("sasl.mechanism", "hush")], "SCRAM-SHA-512"),
    ] {
        let error = secret(keys).err().unwrap();
        assert!(error.contains(cause) && !error.contains("hush"), "{error}");
    }
    let settings = secret(&[sasl, ("sasl.mechanisms", "PLAIN"), ("sasl.password", "hush\r\n")]).unwrap();
    assert_eq!(settings.redact("hush is wrong"), "*** is wrong");
}

#[test]
fn certificates_alone_mean_tls_and_an_empty_authority_means_the_images_own() {
    let config = |keys: &[(&str, &str)]| {
        let mut config = rdkafka::ClientConfig::new();
        secret(keys).unwrap().apply(ClientRole::Consumer, &mut config);
        ["security.protocol", "ssl.ca.location"].map(|key| config.get(key).unwrap_or_default().to_owned())
    };
    assert_eq!(config(&[("tls.crt", "c"), ("tls.key", "k"), ("ca.crt", "")]), ["SSL", "probe"]);
    assert_eq!(config(&[("ca.crt", "c"), ("sasl.mechanism", "PLAIN")]), ["SASL_SSL", ""]);
}

struct TestReader(TopicReader, Receiver<()>);

impl TestReader {
    fn start(topic: &Topic, offsets: Offsets) -> Self {
        let (wake, woken) = channel();
        let options = ReadOptions { group: "g".into(), read_ahead_bytes: 1000, ..Default::default() };
        let wake = move || _ = wake.send(());
        Self(
            TopicReader::start(topic.clone(), options, offsets, Outages::default(), None, wake).unwrap(),
            woken,
        )
    }

    fn earliest(topic: &Topic) -> Self {
        Self::start(topic, start_offsets(topic, KafkaStart::Earliest).unwrap())
    }

    fn take(&mut self, most: u64) -> crate::Result<Option<Lines>> {
        let mut demand = CheckpointDemand::default();
        let lines =
            self.0.poll(ReadRequest { bytes: 100, lines: most, whole: None, checkpoint: 0 }, &mut demand);
        assert!(!demand.has_changes, "no position moves but by records");
        lines
    }

    /// The times of the next records, which are taken a few at a time.
    fn times(&mut self, count: usize) -> crate::Result<Vec<i64>> {
        let mut times = Vec::new();
        while times.len() < count {
            match self.take((count - times.len()) as u64)? {
                Some(records) => {
                    let lines = records.text.split(|byte| *byte == b'\n');
                    times.extend(lines.filter_map(|line| KeyedRecord::decode(line)?.time));
                }
                None => self.1.recv_timeout(Duration::from_secs(60)).unwrap(),
            }
        }
        Ok(times)
    }
}

fn record<'a>(key: &'a str, value: &'a [u8], time: i64) -> OutgoingRecord<'a> {
    OutgoingRecord { key: Some(key.as_bytes().into()), value: Some(value.into()), headers: Vec::new(), time }
}

fn send(topic: &Topic, times: std::ops::Range<i64>) -> Result {
    let sink = TopicWriter::open(topic, 1 << 20, Outages::default(), &[])?;
    times
        .into_iter()
        .try_for_each(|time| sink.send(&record(&format!("k{}", time % 10), b"{}", time), time))?;
    sink.barrier()()
}

/// A topic in a cluster of its own.
fn mock_topic(brokers: i32, partitions: i32) -> (MockCluster<'static, impl rdkafka::ClientContext>, Topic) {
    let mock = MockCluster::new(brokers).unwrap();
    mock.create_topic("t", partitions, 1).unwrap();
    let at = KafkaCluster { brokers: vec![mock.bootstrap_servers()], config_secret: None };
    (mock, Topic::new(&at, "t"))
}

#[test]
fn a_source_goes_on_from_stored_offsets_with_each_record_once() {
    let (_mock, topic) = mock_topic(2, 3);
    send(&topic, 1..100).unwrap();
    let latest = start_offsets(&topic, KafkaStart::Latest).unwrap();
    send(&topic, 100..2000).unwrap();

    let mut first = TestReader::start(&topic, latest);
    let mut times = first.times(777).unwrap();
    assert_eq!(first.0.offsets.iter().map(|(_, next)| next).sum::<i64>(), 99 + 777);
    let stored = serde_json::to_string(&first.0.offsets).unwrap();
    times
        .extend(TestReader::start(&topic, serde_json::from_str(&stored).unwrap()).times(1900 - 777).unwrap());
    times.sort();
    assert_eq!(times, Vec::from_iter(100..2000));
}

#[test]
fn a_partition_whose_records_wait_in_line_is_not_caught_up() {
    let (_mock, topic) = mock_topic(1, 1);
    let mut reader = TestReader::earliest(&topic);
    let is_caught_up =
        |source: &TopicReader| source.splits().iter().all(|split| split.backlog == Backlog::Empty);
    while !is_caught_up(&reader.0) {
        let _ = reader.1.recv_timeout(Duration::from_millis(100));
        assert!(reader.take(1).unwrap().is_none());
    }
    send(&topic, 1..10).unwrap();
    let noticed = (0..600).any(|_| {
        let _ = reader.1.recv_timeout(Duration::from_millis(100));
        !is_caught_up(&reader.0)
    });
    assert!(noticed);
}

#[test]
fn offsets_from_another_topic_of_the_same_name_are_refused() {
    let ((_old_mock, old), (_new_mock, new)) = (mock_topic(1, 1), mock_topic(1, 1));
    send(&old, 1..10).unwrap();
    send(&new, 101..200).unwrap();
    let mut reader = TestReader::earliest(&old);
    reader.times(9).unwrap();

    let error = TestReader::start(&new, reader.0.offsets.clone()).times(1).unwrap_err();
    assert!(matches!(&error, crate::Error::Invalid(cause) if cause.contains("recreated")), "{error:?}");
}

#[test]
fn a_barrier_fails_if_a_record_before_it_was_refused() {
    let (mock, topic) = mock_topic(1, 1);
    let refusal = RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED;
    mock.request_errors(RDKafkaApiKey::Produce, &[refusal]);
    assert_eq!(send(&topic, 1..10).unwrap_err().kind, TopicErrorKind::Refused);

    let sink = TopicWriter::open(&topic, 1 << 10, Outages::default(), &[]).unwrap();
    let error = sink.send(&record("k", &vec![b'1'; 2 << 20], 1), 1).unwrap_err();
    assert!(error.to_string().contains("message.max.bytes"), "{error}");
}

#[test]
fn keys_count_towards_a_sinks_queue() {
    let (mock, topic) = mock_topic(1, 1);
    let outages = Outages::default();
    let sink = TopicWriter::open(&topic, 64 << 10, outages.clone(), &[]).unwrap();
    mock.broker_down(1).unwrap();
    let (sending, key) = (sink.clone(), "k".repeat(8 << 10));
    let sender = std::thread::spawn(move || {
        (0..1000).take_while(|_| sending.send(&record(&key, b"", 1), 1).is_ok()).count()
    });
    while outages.current().is_none() && !sender.is_finished() {
        std::thread::sleep(Duration::from_millis(20));
    }
    sink.abort();
    assert_eq!(sender.join().unwrap(), 7);
}

#[test]
fn a_record_that_is_larger_than_a_fetch_is_read() {
    let (_mock, topic) = mock_topic(1, 1);
    let digits = Vec::from_iter((0..900_000_u64).map(|n| b'1' + (n * n % 1_000_003 % 9) as u8));
    let sink = TopicWriter::open(&topic, 1 << 20, Outages::default(), &[]).unwrap();
    sink.send(&record("k", &digits, 7), 7).and_then(|()| sink.barrier()()).unwrap();
    assert_eq!(TestReader::earliest(&topic).times(1).unwrap(), [7]);
}
