//! Reads the splits of one listing: one after another, or under `eventTime` always the one that is furthest behind.
//!
//! Lines are not merged one by one. Each block goes out with a floor, which keeps the watermark behind all that is
//! unread, and the updaters' reorder buffers put the events in order. So a file that waits for its turn needs no buffer.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use slatemill_store::Error;

use super::context::ScanContext;
use super::cursor::SplitCursor;
use super::enumerator::FileSplit;
use super::queue::{LineBlock, RemainingInput, ScanEvent};
use super::remote::RemoteCursor;
use super::scanner::Scanner;
use super::writers::TimeSpan;
use crate::Result;

const SMALL_FILE_BYTES: u64 = 1 << 20;
/// How long reading goes on before the files are listed again, when that is needed.
const RELISTING: Duration = Duration::from_secs(1);

struct ScheduledSplit {
    cursor: SplitCursor,
    /// Present while some member reads for the cursor.
    remote: Option<RemoteCursor>,
    was_assigned: bool,
    /// The time that it has come to. The same for all if they are not read in time order.
    time: i64,
    /// Whether it has yet to take the place of a file that ended before it.
    needs_predecessor: bool,
    has_started: bool,
    has_given: bool,
}

impl ScheduledSplit {
    /// `others` wait for their next turns. The inner error is this file's alone.
    fn next_block(
        &mut self,
        context: &ScanContext,
        others: u64,
    ) -> Result<Result<Option<Box<LineBlock>>, Error>> {
        if let Some(remote) = &mut self.remote {
            let block = remote.next_block(context, &mut self.cursor, others)?;
            if block.is_some() || self.cursor.has_ended() {
                return Ok(Ok(block));
            }
            self.remote = None;
        }
        Ok(self.cursor.open(context, context.buffers(others)).and_then(|()| self.cursor.next_block(context)))
    }
}

pub struct SplitMerger<'a> {
    scanner: &'a mut Scanner,
    context: Arc<ScanContext>,
    turns: Vec<ScheduledSplit>,
    /// The turns that wait, by time and index.
    queue: BTreeSet<(i64, usize)>,
    /// How many of those have started, and how many of those are open.
    started: u64,
    open: usize,
    /// The turn in hand, unless its file has ended.
    current: Option<usize>,
    lag_bytes: u64,
    /// Of the files that are deferred to the next listing.
    floor: Option<i64>,
    /// When a file was first found not to be as it was listed.
    changed_at: Option<Instant>,
    listed: Instant,
}

impl<'a> SplitMerger<'a> {
    pub fn new(
        scanner: &'a mut Scanner,
        splits: Vec<FileSplit>,
        floor: Option<i64>,
        deferred_bytes: u64,
    ) -> Self {
        let context = scanner.context.clone();
        let turn = |split: FileSplit| {
            let time = split.record.latest_time.or(split.record.first_time).filter(|_| context.is_ordered());
            let was_awaited =
                scanner.writers.as_ref().is_some_and(|writers| writers.awaits(&split.file.name));
            let needs_predecessor = split.record.read.is_empty() && !was_awaited;
            ScheduledSplit {
                cursor: SplitCursor::new(split),
                remote: None,
                was_assigned: false,
                time: time.unwrap_or(i64::MIN),
                needs_predecessor,
                has_started: false,
                has_given: false,
            }
        };
        let turns = Vec::from_iter(splits.into_iter().map(turn));
        let queue = turns.iter().enumerate().map(|(index, turn)| (turn.time, index)).collect();
        let lag_bytes = deferred_bytes + turns.iter().map(|turn| turn.cursor.lag_bytes()).sum::<u64>();
        let listed = Instant::now();
        Self {
            scanner,
            context,
            turns,
            queue,
            started: 0,
            open: 0,
            current: None,
            lag_bytes,
            floor,
            changed_at: None,
            listed,
        }
    }

    pub fn send(&mut self, item: ScanEvent) -> Result {
        let waiting = self.queue.first().map(|(time, _)| *time).filter(|_| self.context.is_ordered());
        let others = waiting.into_iter().chain(self.floor).min();
        let unread = self.current.map(|index| self.turns[index].time).into_iter().chain(others).min();
        let awaited = self.scanner.writers.as_mut().and_then(|writers| writers.floor(unread));
        let has_other_files = self.turns.len() > 1 && (self.current.is_some() || !self.queue.is_empty());
        let floor = awaited.into_iter().chain(others).min();
        self.scanner.send(item, RemainingInput { lag_bytes: self.lag_bytes, floor, has_other_files })
    }

    /// Says whether all was read.
    pub fn run(mut self) -> Result<bool> {
        while self.changed_at.is_none_or(|since| since.elapsed() < RELISTING)
            && let Some((_, index)) = self.queue.pop_first()
        {
            self.current = Some(index);
            let turn = self.take_turn(index)?;
            self.current = None;
            match turn {
                Ok(()) => {}
                Err(Error::Invalid { .. }) if self.turns[index].cursor.split.may_be_unfinished => {
                    self.defer(index)
                }
                Err(Error::Changed { .. } | Error::NotFound { .. }) => self.defer(index),
                Err(error) => return Err(error.into()),
            }
        }
        if self.queue.is_empty() {
            self.send(ScanEvent::Nothing)?;
        }
        Ok(self.changed_at.is_none())
    }

    fn defer(&mut self, index: usize) {
        let ScheduledSplit { cursor, time, .. } = &mut self.turns[index];
        cursor.close();
        self.scanner.to_recheck.push(cursor.split.file.name.clone());
        self.floor = self.context.is_ordered().then_some(*time).into_iter().chain(self.floor).min();
        self.changed_at.get_or_insert_with(Instant::now);
    }

    /// Reads a file until it ends or is ahead of another. The inner error is that file's alone.
    fn take_turn(&mut self, index: usize) -> Result<Result<(), Error>> {
        let (context, turn) = (self.context.clone(), &mut self.turns[index]);
        if std::mem::replace(&mut turn.has_started, true) {
            (self.started, self.open) = (self.started - 1, self.open - usize::from(turn.cursor.is_open()));
        } else {
            self.scanner.unrecorded.push(turn.cursor.split.file.name.clone());
        }
        self.assign(index);
        self.fetch_ahead();
        self.find_predecessor(index);
        loop {
            let turn = &mut self.turns[index];
            let (lag_before, from) = (turn.cursor.lag_bytes(), turn.time);
            let block = match turn.next_block(&context, self.started)? {
                Ok(block) => block,
                Err(error) => return Ok(Err(error)),
            };
            self.lag_bytes = self.lag_bytes + turn.cursor.lag_bytes() - lag_before;
            let (has_ended, is_long) =
                (turn.cursor.has_ended(), block.as_ref().is_some_and(|block| block.is_long));
            if let Some(block) = block.as_ref().filter(|_| context.is_ordered()) {
                turn.time = from.max(block.time.unwrap_or(from));
                turn.has_given = true;
                if let Some(writers) = &mut self.scanner.writers {
                    writers.forget(&turn.cursor.split.file.name);
                    writers.advance(from, turn.time, block.lines.bytes());
                }
            }
            let FileSplit { file, record, .. } = &turn.cursor.split;
            let item = block
                .map_or_else(|| ScanEvent::Ended(file.name.clone(), Box::new(*record)), ScanEvent::Block);
            if has_ended {
                self.end(index);
                return self.send(item).map(Ok);
            }
            self.send(item)?;
            self.expire_idle()?;

            let turn = &mut self.turns[index];
            let stays_open = self.open < context.memory.most_open && !is_long;
            if self.queue.first().is_some_and(|(time, _)| *time < turn.time)
                && (stays_open || turn.cursor.is_cheap_to_close())
            {
                if !stays_open {
                    turn.cursor.close();
                }
                (self.started, self.open) =
                    (self.started + 1, self.open + usize::from(turn.cursor.is_open()));
                self.queue.insert((turn.time, index));
                return Ok(Ok(()));
            }
        }
    }

    fn end(&mut self, index: usize) {
        self.current = None;
        self.find_predecessor(index);
        self.turns[index].remote = None;
        let (now, ScheduledSplit { cursor, time, has_given, .. }) =
            (self.scanner.observed_for(), &mut self.turns[index]);
        cursor.close();
        let FileSplit { file, record, is_renamed, .. } = &cursor.split;
        if let Some(writers) =
            self.scanner.writers.as_mut().filter(|_| *has_given && *time > i64::MIN && !is_renamed)
        {
            let (first, has_grown) = (record.first_time.unwrap_or(*time), record.has_grown);
            writers.await_more(file.name.clone(), TimeSpan { first, latest: *time, has_grown }, now);
        }
    }

    fn find_predecessor(&mut self, index: usize) {
        let turn = &mut self.turns[index];
        if let (Some(writers), Some(first)) = (&mut self.scanner.writers, turn.cursor.split.record.first_time)
        {
            turn.needs_predecessor = turn.needs_predecessor && !writers.succeed(first);
        }
    }

    /// Has the members read the file in hand, and begin those that come next.
    fn assign(&mut self, current: usize) {
        let Some(assigner) = &mut self.scanner.assigner else { return };
        let next = self.queue.iter().map(|(_, index)| *index).take(assigner.files_ahead());
        for index in [current].into_iter().chain(next) {
            let turn = &mut self.turns[index];
            if !std::mem::replace(&mut turn.was_assigned, true) {
                turn.remote = Some(assigner.assign(&turn.cursor));
            }
            turn.remote.iter_mut().for_each(|remote| remote.read_ahead(&self.context, self.started));
        }
    }

    /// Starts the requests for the small objects that come next.
    fn fetch_ahead(&mut self) {
        let (memory, mut bytes) = (&self.context.memory, 0);
        let is_needed = !self.context.is_local() && self.scanner.assigner.is_none();
        for (_, index) in self.queue.iter().take(if is_needed { memory.most_open } else { 0 }) {
            let ScheduledSplit { cursor, has_started, .. } = &mut self.turns[*index];
            let size = cursor.split.file.object.size;
            bytes += size;
            if *has_started
                || !cursor.split.record.read.is_empty()
                || size > SMALL_FILE_BYTES
                || bytes > memory.buffers.read_ahead as u64
            {
                return;
            }
            // A failure comes again at the file's turn.
            let _ = cursor.open(&self.context, memory.buffers);
        }
    }

    /// A backlog may take hours, and a file that has ended must not hold the watermark for that long.
    fn expire_idle(&mut self) -> Result {
        let now = self.scanner.observed_for();
        if self.listed.elapsed() < RELISTING.max(self.scanner.pause)
            || !self.scanner.writers.as_ref().is_some_and(|writers| writers.has_idle(now))
        {
            return Ok(());
        }
        let listing = self.scanner.list()?;
        let read =
            self.turns.iter().map(|turn| (&*turn.cursor.split.file.name, turn.cursor.split.file.version));
        self.scanner.expire_idle(&listing, &read.collect(), now);
        self.listed = Instant::now();
        Ok(())
    }
}
