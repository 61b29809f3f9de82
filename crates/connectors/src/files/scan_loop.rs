//! The thread that lists a source's files and reads them.
//!
//! Each listing is enumerated, which decides what is unread of each file, and the splits that come of that are merged.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::context::ScanContext;
use super::enumerator::Enumeration;
use super::listing::FullListing;
use super::merge::SplitMerger;
use super::queue::{RemainingInput, ScanEvent};
use super::scanner::{SLOW_LISTING, Scanner};
use super::writers::WriterTracker;
use crate::Result;

const FOLDER_POLL: Duration = Duration::from_millis(200);
const BUCKET_POLL: Duration = Duration::from_secs(1);

/// A bucket is listed less often as it stays the same, since each listing is billed. It is still listed in full.
const IDLE_BUCKET_POLL: Duration = Duration::from_secs(20);
const QUIET_PER_POLL: u32 = 8;
/// While each listing finds less than this, there is no more than one for each checkpoint.
const TRICKLE_BYTES: u64 = 1 << 20;

/// Reads the source until it or the epoch ends.
pub fn scan_until_end(mut scanner: Scanner, mut listing: FullListing) -> Result {
    let (mut began, mut was_behind, mut has_relisted) = (Instant::now(), true, false);
    let (mut last_news, mut last_bulk) = (began, began);
    loop {
        scanner.expire_idle(&listing, &HashMap::new(), scanner.observed_for());
        let found = scanner.enumerator.enumerate(&listing)?;
        let (has_news, has_deferred) = (!found.splits.is_empty(), found.deferred_bytes.is_some());
        // A large backlog is not listed anew for each part of it.
        let reusable = (has_news && has_deferred && !scanner.context.awaits_whole_files()).then_some(listing);
        was_behind |= has_news;
        let is_bulk = found.splits.iter().map(|split| split.file.object.size).sum::<u64>() >= TRICKLE_BYTES;
        // A file that waited for its twin is judged once that has been read.
        let relists =
            found.has_copies && has_news && !has_deferred && !std::mem::replace(&mut has_relisted, true);
        let (has_waiting, is_as_listed) = (found.is_behind, read_splits(&mut scanner, found)?);
        let is_behind = has_waiting || !is_as_listed;
        if is_behind || has_news {
            last_news = Instant::now();
        }
        if is_behind || is_bulk {
            last_bulk = Instant::now();
        }
        if !scanner.context.files.spec.follow && !is_behind && !relists {
            return scanner.send(ScanEvent::End, RemainingInput::default());
        }
        if scanner.context.files.spec.follow && std::mem::replace(&mut was_behind, is_behind) && !is_behind {
            scanner.send(ScanEvent::CaughtUp, scanner.sent.unwrap_or_default())?;
        }
        *scanner.status.due.lock() = None;
        scanner.catch_up()?;
        if let Some(same) = reusable.filter(|_| is_as_listed) {
            listing = same;
            continue;
        }
        let poll = match scanner.context.is_local() {
            true => FOLDER_POLL,
            false => {
                let ScanContext { checkpoint_interval, idle_timeout, .. } = *scanner.context;
                bucket_poll(last_news.elapsed(), last_bulk.elapsed(), checkpoint_interval, idle_timeout)
            }
        };
        let pause = if has_deferred { poll } else { scanner.pause.max(poll) }.saturating_sub(began.elapsed());
        scanner.context.wait(async move { tokio::time::sleep(pause).await })?;
        began = Instant::now();
        *scanner.status.due.lock() = Some(began + SLOW_LISTING + 3 * scanner.listing_took);
        listing = scanner.list()?;
    }
}

/// A file must be found well before the watermark would go on without it.
fn bucket_poll(
    since_news: Duration,
    since_bulk: Duration,
    checkpoint_interval: Duration,
    idle_timeout: Option<Duration>,
) -> Duration {
    let trickle = (since_bulk / QUIET_PER_POLL).min(checkpoint_interval);
    let longest = idle_timeout.map_or(IDLE_BUCKET_POLL, |timeout| IDLE_BUCKET_POLL.min(timeout / 4));
    (since_news / QUIET_PER_POLL).max(trickle).min(longest).max(BUCKET_POLL)
}

/// Says whether all was read.
fn read_splits(scanner: &mut Scanner, found: Enumeration) -> Result<bool> {
    let Enumeration { splits, vacated, warnings, floor, deferred_bytes, .. } = found;
    scanner.writers.iter_mut().for_each(|writers| vacated.iter().for_each(|name| writers.vacate(name)));
    let warnings = Vec::from_iter(scanner.warnings.drain(..).chain(warnings));
    let changes = scanner.enumerator.ledger.take_changes();
    let mut merge = SplitMerger::new(scanner, splits, floor, deferred_bytes.unwrap_or_default());
    merge.send(ScanEvent::Listed { changes, warnings })?;
    let is_whole = merge.run()?;
    scanner.writers.iter_mut().for_each(WriterTracker::end_listing);
    Ok(is_whole)
}

#[test]
fn a_quiet_bucket_is_listed_less_often_but_within_the_idle_timeout() {
    let poll = |quiet, timeout: Option<u64>| {
        let quiet = Duration::from_secs(quiet);
        bucket_poll(quiet, quiet, Duration::from_secs(5), timeout.map(Duration::from_secs)).as_secs()
    };
    assert_eq!(
        [poll(0, None), poll(40, None), poll(3600, None), poll(3600, Some(8)), poll(3600, Some(0))],
        [1, 5, 20, 2, 1]
    );
}

#[test]
fn a_trickle_is_listed_no_more_than_once_for_each_checkpoint() {
    let poll = |since_bulk| {
        bucket_poll(Duration::ZERO, Duration::from_secs(since_bulk), Duration::from_secs(5), None).as_secs()
    };
    assert_eq!([0, 24, 3600].map(poll), [1, 3, 5]);
}
