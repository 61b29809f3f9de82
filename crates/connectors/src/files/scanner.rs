//! The scanning thread's state: what it knows of the files, and its way to the reader.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use super::context::{FileSet, ScanContext};
use super::enumerator::Enumerator;
use super::ledger::{FileLedger, FileRecord, FileTable, ReadStage};
use super::listing::FullListing;
use super::queue::{MESSAGE_BYTES, RemainingInput, ScanEvent, ScanMessage, ScanStatus};
use super::remote::SplitAssigner;
use super::upgrade::{Bookmark, adopt_bookmark, measure_unchanged};
use super::writers::{TimeSpan, WriterTracker};
use crate::{Error, Result};

/// A long listing is followed by a pause this many times as long, up to a bound, so that it is not all a worker does.
const PAUSE_PER_LISTING: u32 = 10;
const LONGEST_POLL: Duration = Duration::from_secs(30);
/// A listing that takes this much longer than usual is waiting for the store.
pub const SLOW_LISTING: Duration = Duration::from_secs(1);
pub struct Scanner {
    pub context: Arc<ScanContext>,
    sender: Sender<ScanMessage>,
    pub status: Arc<ScanStatus>,
    pub enumerator: Enumerator,
    /// Present if all members read.
    pub assigner: Option<SplitAssigner>,
    /// Present if the source is followed in time order.
    pub writers: Option<WriterTracker>,
    /// The files that were read since the last listing, whose records the ledger has yet to take from the table.
    pub unrecorded: Vec<Arc<str>>,
    /// Those of them that were not as listed.
    pub to_recheck: Vec<Arc<str>>,
    pub warnings: Vec<String>,
    pub sent: Option<RemainingInput>,
    /// Put forward by the time spent waiting for the store.
    observed_since: Instant,
    pub listing_took: Duration,
    pub pause: Duration,
}

impl Scanner {
    pub fn start(
        context: Arc<ScanContext>,
        table: FileTable,
        bookmark: Option<Bookmark>,
        most_lines: u64,
        sender: Sender<ScanMessage>,
        status: Arc<ScanStatus>,
    ) -> Result<(Self, FullListing)> {
        let listing = FullListing::of_source(&context)?;
        let mut ledger = FileLedger::load(table, context.memory.most_listed, context.is_ordered(), |name| {
            listing.version(name).is_some()
        })?;
        let FileSet { name, spec, .. } = &context.files;
        if !listing.has_match && !spec.follow && bookmark.is_none() && ledger.records().is_empty() {
            let cause = format!("no file matches {:?}; correct the path, or set follow: true", spec.path);
            return Err(Error::Invalid(format!("source {name:?}: {cause}")));
        }
        let mut warnings = Vec::new();
        if bookmark.is_some() || ledger.present().any(|(_, record)| record.stage == ReadStage::Unmeasured) {
            let listing = listing.files().collect();
            if let Some(bookmark) = &bookmark {
                warnings.extend(adopt_bookmark(&context, &mut ledger, &listing, bookmark)?);
            }
            measure_unchanged(&context, &mut ledger, &listing)?;
        }
        if let Some(name) = listing.unfinished.as_ref().filter(|_| !spec.follow) {
            warnings.push(format!(
                "{name} is named like a copy in progress, and is not read until it is renamed"
            ));
        }

        let span = |(name, record): (&Arc<str>, &FileRecord)| {
            let (latest, has_grown) = (record.latest_time?, record.has_grown && record.gone_at.is_none());
            Some((name.clone(), TimeSpan { first: record.first_time.unwrap_or(latest), latest, has_grown }))
        };
        let writers = context.time_order.as_ref().filter(|_| spec.follow).map(|order| {
            let files = ledger.records().iter().filter_map(span).collect();
            WriterTracker::new(order.max_delay, order.idle_timeout, order.watermark, files)
        });
        let (unrecorded, to_recheck, sent, listing_took, pause) = Default::default();
        let (enumerator, observed_since) = (Enumerator::new(&context, ledger, most_lines), Instant::now());
        let scanner = Self {
            assigner: context.peers.clone().map(SplitAssigner::new),
            context,
            sender,
            status,
            enumerator,
            writers,
            unrecorded,
            to_recheck,
            warnings,
            sent,
            observed_since,
            listing_took,
            pause,
        };
        Ok((scanner, listing))
    }

    /// Waits for the ticks of what was read, and takes up the records that they have left.
    pub fn catch_up(&mut self) -> Result {
        self.context.drain()?;
        let ledger = &mut self.enumerator.ledger;
        self.unrecorded.drain(..).try_for_each(|name| ledger.reload(&name))?;
        self.to_recheck.drain(..).for_each(|name| ledger.force_recheck(&name));
        ledger.settle_oldest();
        Ok(())
    }

    pub fn list(&mut self) -> Result<FullListing> {
        let began = Instant::now();
        let listing = FullListing::of_source(&self.context)?;
        // One long listing may only have waited out the store.
        let (took, before) = (began.elapsed(), self.listing_took);
        self.observed_since += took.saturating_sub(SLOW_LISTING);
        (self.listing_took, self.pause) = (took, (took.min(before) * PAUSE_PER_LISTING).min(LONGEST_POLL));
        Ok(listing)
    }

    /// For how long the files have been in sight. An outage is not idleness.
    pub fn observed_for(&self) -> Duration {
        self.observed_since.elapsed()
    }

    /// `reading` has the versions of the files whose records are not yet in the ledger.
    pub fn expire_idle(&mut self, listing: &FullListing, reading: &HashMap<&str, u64>, now: Duration) {
        let is_known = |name: &str, version| {
            reading
                .get(name)
                .map_or_else(|| self.enumerator.ledger.knows(name, version), |read| *read == version)
        };
        let has_changed = |name: &str| listing.version(name).is_some_and(|version| !is_known(name, version));
        self.writers.iter_mut().for_each(|writers| writers.expire(now, has_changed));
    }

    pub fn send(&mut self, item: ScanEvent, remaining: RemainingInput) -> Result {
        let is_empty = match &item {
            ScanEvent::Listed { changes, warnings } => changes.is_empty() && warnings.is_empty(),
            other => matches!(other, ScanEvent::Nothing),
        };
        if self.sent.replace(remaining) == Some(remaining) && is_empty {
            return Ok(());
        }
        let room = match &item {
            ScanEvent::Block(block) => {
                self.status.has_long_line.fetch_or(block.is_long, Ordering::Relaxed);
                None
            }
            _ => Some(self.context.reserve(MESSAGE_BYTES)?),
        };
        self.sender.send(ScanMessage { item, remaining, _room: room }).map_err(|_| Error::Cancelled)?;
        self.context.epoch.wake();
        Ok(())
    }
}
