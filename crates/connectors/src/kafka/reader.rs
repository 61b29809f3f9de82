//! A topic as its caller sees it: records that a thread has read ahead, and how far they have been taken.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};

use memchr::memrchr;

use super::error::{Result, TopicErrorKind};
use super::fetch::{Fetcher, ReadOptions};
use super::monitor::monitor_topic;
use super::offsets::{Offsets, PartitionPosition, RecordStamp};
use super::queue::{FetchEvent, FetchQueue};
use super::topic::Topic;
use crate::record::record_time;
use crate::{
    Backlog, CheckpointDemand, Lines, MAX_WARNINGS, Outages, ReadRequest, SourceReader, SourceReport,
    SplitStatus,
};

/// Reads all partitions of a topic, until it is dropped. No call blocks.
pub struct TopicReader {
    topic: Topic,
    queue: Arc<FetchQueue>,
    /// Takes the offsets of each checkpoint that has committed.
    committer: Sender<Offsets>,
    /// What is left of records that were taken in part.
    rest: Option<(i32, Lines)>,
    /// Just after all that has been taken.
    pub offsets: Offsets,
    caught_up: BTreeSet<i32>,
    /// For the user, since the last checkpoint.
    warnings: Vec<String>,
}

impl TopicReader {
    /// `offsets` must be committed. `wake` is called, on another thread, whenever [`take`](Self::take) has more.
    pub fn start(
        topic: Topic,
        options: ReadOptions,
        offsets: Offsets,
        outages: Outages,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self> {
        topic.owns(&offsets)?;
        let (queue, (commit, commits)) =
            (Arc::new(FetchQueue::new(options.read_ahead_bytes / 2, outages, wake)), channel());
        let source = Self {
            queue,
            committer: commit,
            rest: None,
            offsets: offsets.clone(),
            caught_up: BTreeSet::new(),
            warnings: Vec::new(),
            topic: topic.clone(),
        };
        let (monitored, group, committed) = (topic.clone(), options.group.clone(), offsets.clone());
        source.spawn("kafka-monitor", move |queue| {
            monitor_topic(&monitored, &group, queue, &commits, committed)
        })?;
        source.spawn("kafka-fetch", move |queue| Fetcher::new(&topic, &options, queue, offsets).run())?;
        Ok(source)
    }

    fn spawn(&self, name: &str, work: impl FnOnce(&FetchQueue) -> Result + Send + 'static) -> Result {
        let queue = self.queue.clone();
        let panicked =
            TopicErrorKind::Unavailable.at(&self.topic.name, "a thread that reads it has panicked");
        let thread = std::thread::Builder::new().name(name.into()).spawn(move || {
            if let Err(error) = catch_unwind(AssertUnwindSafe(|| work(&queue))).unwrap_or(Err(panicked)) {
                queue.fail(error);
            }
        });
        let failed = |error| {
            TopicErrorKind::Unavailable.at(&self.offsets.topic, format!("cannot start a thread: {error}"))
        };
        thread.map(drop).map_err(failed)
    }

    /// Gives about `bytes` of one partition and no more than `most` records, if any are ready.
    pub fn take(&mut self, bytes: usize, most: u64, demand: &mut CheckpointDemand) -> Result<Option<Lines>> {
        loop {
            let event = match self.rest.take() {
                Some((partition, rest)) => Some(FetchEvent::Records(partition, rest)),
                None => self.queue.pop()?,
            };
            match event {
                None => return Ok(None),
                Some(FetchEvent::CaughtUp(partition)) => drop(self.caught_up.insert(partition)),
                Some(FetchEvent::Moved { partition, position, warning }) => {
                    match position {
                        Some(position) => self.offsets.partitions.insert(partition, position),
                        None => self.offsets.partitions.remove(&partition),
                    };
                    warning.iter().for_each(|warning| tracing::warn!("{warning}"));
                    self.warnings.extend(warning.filter(|_| self.warnings.len() < MAX_WARNINGS));
                    demand.has_changes = true;
                }
                Some(FetchEvent::Records(partition, mut rest)) => {
                    let lines = rest.take(bytes, most);
                    self.rest = (rest.count > 0).then_some((partition, rest));
                    self.caught_up.remove(&partition);
                    advance(self.offsets.partitions.entry(partition).or_default(), &lines);
                    return Ok(Some(lines));
                }
            }
        }
    }
}

impl SourceReader for TopicReader {
    fn poll(&mut self, request: ReadRequest, demand: &mut CheckpointDemand) -> crate::Result<Option<Lines>> {
        Ok(self.take(request.bytes, request.lines, demand)?)
    }

    /// While the brokers do not answer no partition is known to be empty, so an outage is not taken for a quiet topic.
    fn splits(&self) -> Vec<SplitStatus> {
        // A partition that was caught up may since have records that wait behind those of the others.
        let is_busy = self.rest.is_some() || !self.queue.is_empty();
        let is_connected = self.queue.is_connected();
        let status = |(partition, next)| {
            let has_more = is_busy && self.queue.ends.lock().get(&partition).is_some_and(|end| next < *end);
            let is_empty = is_connected && self.caught_up.contains(&partition) && !has_more;
            let backlog = if is_empty { Backlog::Empty } else { Backlog::Some };
            SplitStatus { origin: Some(self.topic.origin(partition)), backlog, ..SplitStatus::default() }
        };
        self.offsets.iter().map(status).collect()
    }

    fn position(&self) -> Option<serde_json::Value> {
        Some(serde_json::json!(self.offsets))
    }

    fn report(&mut self, report: &mut SourceReport) {
        let (committer, offsets) = (self.committer.clone(), self.offsets.clone());
        report.on_commit.push(Box::new(move || drop(committer.send(offsets))));
        report.lag_events += self.offsets.behind(&self.queue.ends.lock());
        report.warnings.append(&mut self.warnings);
    }
}

impl Drop for TopicReader {
    fn drop(&mut self) {
        self.queue.close();
    }
}

fn advance(position: &mut PartitionPosition, lines: &Lines) {
    position.next = (lines.first_line + lines.count) as i64;
    if let Some(last) = lines.text.iter().rposition(|byte| *byte != b'\n') {
        let start = memrchr(b'\n', &lines.text[..last]).map_or(0, |found| found + 1);
        let offset = position.next - (lines.text.len() - last - 1) as i64;
        position.last = Some(RecordStamp { offset, time: record_time(&lines.text[start..]) });
    }
}
