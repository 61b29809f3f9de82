//! What only an epoch's leader does: it puts the input in order, opens ticks and commits checkpoints.
//!
//! One member puts all input in order, so a key's order and a source's position need no agreement among members. It
//! does so by the descriptions of blocks: reading, parsing and everything after it is shared.

mod claim;
mod committer;
mod compatibility;
mod dead_letters;
mod deletion;
mod event_time;
mod history;
mod idempotency_keys;
mod initial_slates;
mod ledgers;
mod pending;
mod restored_sinks;
mod rolls;
mod sources;
mod startup;
mod tables;
mod transactions;

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use slatemill_connectors::{Lines, RemoteText};
use slatemill_crds::stream::Delivery;
use slatemill_memory::Use;
use slatemill_protocol::stream::{CheckpointId, Ending};
use slatemill_state::{JobClock, KeyedState, Manifest, Replays};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::watch;

pub use self::committer::Committer;
pub use self::dead_letters::ReplayQueue;
pub use self::deletion::clean_up;
use self::event_time::EventTimeDriver;
pub use self::idempotency_keys::store_keys;
pub use self::pending::PendingCheckpoint;
pub use self::rolls::RollSchedule;
use self::sources::{OVERHEAD_BYTES, SourceSet};
pub use self::startup::prepare_checkpoint;
use self::tables::watch_tables;
use crate::error::{EpochError, Result};
use crate::exchange::{Exchange, LeaderSignal};
use crate::messages::{
    Barrier, Frame, LEADER, Message, Release, Report, SourceProgress, SourceUpdate, TableVersion, Tick,
    TickPiece,
};
use crate::plan::{Plan, Rounds};
use crate::progress::{Now, OpenTicks, Pacer, Turn, WatermarkInput, WatermarkTracker, assign_pieces};
use crate::runtime::RuntimeContext;

pub struct Leader {
    plan: Arc<Plan>,
    exchange: Arc<Exchange>,
    state: Arc<KeyedState>,
    checkpoints: UnboundedSender<PendingCheckpoint>,
    sources: SourceSet,
    rolls: RollSchedule,
    tables: watch::Receiver<Vec<TableVersion>>,
    replay: ReplayQueue,
    /// As they are once that is through.
    replays: Replays,
    pacer: Pacer,
    event_time: Option<EventTimeDriver>,
    /// The number of the next checkpoint.
    number: u64,
    /// How many lines the job has taken.
    lines: u64,
    wall: i64,
    /// As [`OpenTicks::pending`].
    pending: Vec<Option<i64>>,
    open: OpenTicks,
    rounds: Rounds,
    /// The blocks that members hold, and may have yet to map.
    in_hand: Vec<Arc<RemoteText>>,
    /// When the last source ended. The timers that were due by then still go off.
    ended_at: Option<i64>,
    /// Whether held events or windows may have gone since the last final barrier, and still take room in the store.
    has_released: bool,
    /// Whether a compaction would leave a run behind, unless the epoch ends with another checkpoint.
    has_unnamed_run: bool,
}

enum LeaderStep {
    Go,
    /// Wait for a signal, but no longer than this.
    Wait(Duration),
    End(Ending),
}

impl Leader {
    pub async fn new(
        runtime: &RuntimeContext,
        last: &Manifest,
        tables: Vec<TableVersion>,
        checkpoints: UnboundedSender<PendingCheckpoint>,
    ) -> Result<Self> {
        let RuntimeContext { plan, exchange, state, memory, .. } = runtime;
        let threads = exchange.members.threads.iter().sum::<u32>() as usize;
        let intervals = (plan.spec.checkpoint_interval(), plan.longest_checkpoint_interval());
        let mut pacer = Pacer::new(intervals, threads, memory.share(Use::Rounds) / 2);
        // What an edit has dropped is gone with the next checkpoint, even if no event comes.
        let (replay, replays) = ReplayQueue::open(plan, &runtime.stores, last).await?;
        if !plan.dropped_tables(&last.layout).is_empty() || replays != last.replays {
            pacer.mark_changed();
        }
        let event_time = EventTimeDriver::new(plan, last);
        let watermarks = event_time.as_ref().map(|event_time| event_time.source_watermarks(plan));
        Ok(Self {
            sources: SourceSet::open(runtime, last, &watermarks.unwrap_or_default())?,
            rolls: RollSchedule::new(plan, last)?,
            tables: watch_tables(runtime, tables),
            replay,
            replays,
            pacer,
            event_time,
            has_released: false,
            has_unnamed_run: false,
            plan: plan.clone(),
            exchange: exchange.clone(),
            state: state.clone(),
            checkpoints,
            number: last.id.number + 1,
            lines: last.lines,
            wall: last.clock.wall,
            pending: Vec::new(),
            open: OpenTicks::new(exchange.members.all().len()),
            rounds: runtime.rounds.clone(),
            in_hand: Vec::new(),
            ended_at: None,
        })
    }

    /// Leads until the epoch ends.
    pub fn run(mut self, signals: Receiver<LeaderSignal>) -> Result<Ending> {
        let ending = self.lead(&signals);
        // A source's thread may have flushed half of a rename, and a salvage would keep that.
        if ending.is_err() && self.plan.spec.delivery == Delivery::AtMostOnce {
            self.sources.ledgers.flush()?;
        }
        ending
    }

    fn lead(&mut self, signals: &Receiver<LeaderSignal>) -> Result<Ending> {
        // The first tick is empty. It shows that every member is ready, and tells of their timers.
        let mut step = self.open_tick(Vec::new(), Tick::default())?;
        loop {
            let first = match step {
                LeaderStep::Go => None,
                LeaderStep::Wait(longest) => signals.recv_timeout(longest).ok(),
                LeaderStep::End(ending) => return Ok(ending),
            };
            first.into_iter().chain(signals.try_iter()).try_for_each(|signal| self.receive(signal))?;
            if self.exchange.control.has_ended() {
                return Err(EpochError::OVER);
            }
            step = match self.open.turn(self.pacer.lead(), self.sources.started.elapsed()) {
                Turn::BetweenTicks => self.advance()?,
                Turn::AheadOf(behind) => self.run_ahead(behind)?,
                Turn::Wait(longest) => LeaderStep::Wait(longest),
            };
        }
    }

    fn receive(&mut self, signal: LeaderSignal) -> Result {
        match signal {
            LeaderSignal::Report(member, report) => return self.take_report(member, report),
            LeaderSignal::Published { spools, has_unnamed_run } => {
                self.has_unnamed_run = has_unnamed_run;
                self.rolls.published(spools);
                self.pacer.published();
                self.event_time.iter_mut().for_each(EventTimeDriver::published);
            }
            LeaderSignal::Wake => {}
        }
        Ok(())
    }

    fn take_report(&mut self, member: usize, report: Report) -> Result {
        // The wall clock was last read when the tick opened.
        let now = Now { elapsed: self.sources.started.elapsed(), wall: self.wall };
        if report.is_first {
            self.in_hand.retain(|text| text.block.member != member);
        }
        // Every member repeats what a tick's first round has shown of the times that maps set.
        let stats = report.stats.as_ref().filter(|_| report.is_first && self.open.is_furthest(member));
        if let Some((event_time, stats)) = self.event_time.as_mut().zip(stats) {
            event_time.tracker.admit_mapped(&stats.mapped, now);
        }
        let ended = self.open.note(member, report, now.elapsed);
        self.pending = self.open.pending();
        let Some(ended) = ended else { return Ok(()) };
        self.pacer.end_tick(&ended);
        ended.columns.iter().try_for_each(|(sink, columns)| self.rolls.widen(*sink, columns))
    }

    /// Keeps the other members at work while these are held up. All but input, timers and held events waits for those.
    fn run_ahead(&mut self, behind: Vec<usize>) -> Result<LeaderStep> {
        // Those may yet emit to these steps.
        let waiting = self
            .pending
            .iter_mut()
            .zip(&self.plan.stateful)
            .filter(|(_, step)| self.rounds.must_wait(step.step));
        waiting.for_each(|(time, _)| *time = None);
        // A member that has yet to start is no straggler.
        if !self.exchange.control.status.borrow().flowing {
            return Ok(LeaderStep::Wait(Duration::MAX));
        }
        if self.sources.unfinished_lines() > 0 {
            return self.take_rest_of_post(behind);
        }
        if self.exchange.control.status.borrow().draining || !self.replay.is_empty() || self.pacer.is_paused()
        {
            return Ok(LeaderStep::Wait(Duration::MAX));
        }
        let (now, inputs) = (self.sources.started.elapsed(), self.inputs());
        self.event_time.iter_mut().for_each(|event_time| event_time.await_straggler(now));
        match self.release(&inputs) {
            None => self.take_input(&inputs, behind),
            release => self.open_tick(Vec::new(), Tick { release, behind, ..Tick::default() }),
        }
    }

    fn take_rest_of_post(&mut self, behind: Vec<usize>) -> Result<LeaderStep> {
        let input =
            self.sources.take_unfinished(&mut self.pacer, (self.number, self.wall), behind.is_empty())?;
        self.open_tick(input, Tick { behind, ..Tick::default() })
    }

    /// Opens a tick or begins a checkpoint, if there is a reason to. Called only between ticks.
    fn advance(&mut self) -> Result<LeaderStep> {
        if let Some(replayed) = self.replay.take(self.pacer.budget())? {
            return self.open_tick(Vec::new(), Tick { replayed, ..Tick::default() });
        }
        if self.sources.unfinished_lines() > 0 {
            return self.take_rest_of_post(Vec::new());
        }
        let purges = self.exchange.erasures.lock().iter().map(|(erasure, _)| erasure.purges).max();
        self.pacer.demand.is_awaited |= purges.is_some() || self.tables.borrow().has_changed();
        if !self.sources.draining && (self.exchange.control.status.borrow().draining || purges == Some(true))
        {
            self.sources.draining = true;
            self.exchange.posts.close();
            // Running time that no checkpoint records would be lived again, and expired slates with it.
            if self.number > 1 && self.plan.spec.steps.iter().any(|step| step.ttl.is_some()) {
                self.pacer.mark_changed();
            }
        }
        let (now, inputs) = (self.sources.started.elapsed(), self.inputs());
        let release = self.release(&inputs);
        if self.rolls.next().is_some_and(|time| time <= self.clock().wall || self.closing().is_some()) {
            self.pacer.demand.is_awaited = true;
        }
        let is_due = self.pacer.checkpoint_at(self.closing().is_some()).is_some_and(|time| time <= now);
        let allows = |event_time: &mut EventTimeDriver| event_time.allows_checkpoint(now);
        if is_due && (release.is_none() || self.event_time.as_mut().is_none_or(allows)) {
            return self.begin_checkpoint(now);
        }
        // No input is taken while there is anything to release, which is the back-pressure under `eventTime`.
        if release.is_some() {
            return self.open_tick(Vec::new(), Tick { release, ..Tick::default() });
        }
        let mut wake = Vec::new();
        if !self.pacer.is_paused() {
            match self.take_input(&inputs, Vec::new())? {
                LeaderStep::Wait(longest) => wake.extend(now.checked_add(longest)),
                step => return Ok(step),
            }
        } else {
            wake.extend(self.event_time.as_mut().map(|event_time| now + event_time.wait(self.wall)));
        }
        let closing = self.closing();
        if (self.has_released && closing == Some(Ending::Finished))
            || (closing.is_some() && (self.rolls.next().is_some() || self.has_unnamed_run))
        {
            self.pacer.mark_changed();
        }
        let roll_in = self.rolls.next().map(|time| time.saturating_sub(self.wall)).filter(|wait| *wait > 0);
        wake.extend(roll_in.map(|wait| now + Duration::from_millis(wait.min(60_000) as u64)));
        wake.extend(self.pacer.checkpoint_at(closing.is_some()));
        Ok(match closing {
            Some(ending) if self.pacer.is_clean() => LeaderStep::End(ending),
            _ => LeaderStep::Wait(
                wake.into_iter().min().map_or(Duration::MAX, |time| time.saturating_sub(now)),
            ),
        })
    }

    /// Opens a tick if the sources have lines or a timer is due, and otherwise says when either may be so.
    fn take_input(&mut self, inputs: &[WatermarkInput], behind: Vec<usize>) -> Result<LeaderStep> {
        let now = self.sources.started.elapsed();
        let tracker = self.event_time.as_ref().map(|event_time| &event_time.tracker);
        let is_ahead = |source: &str| tracker.is_some_and(|tracker| tracker.is_ahead(source, inputs));
        let input =
            self.sources.take(&mut self.pacer, (self.number, self.wall), behind.is_empty(), is_ahead)?;
        let wall = self.clock().wall;
        if self.sources.has_ended() {
            self.ended_at.get_or_insert(wall);
        }
        let timer = self.next_by_wall_clock().filter(|_| !self.sources.draining);
        let timers = timer.is_some_and(|time| time <= wall);
        if timers || !input.is_empty() {
            return self.open_tick(input, Tick { timers, behind, ..Tick::default() });
        }
        if self.inputs() != inputs {
            return Ok(LeaderStep::Go);
        }
        let poll = self.event_time.as_mut().map(|event_time| event_time.wait(wall));
        let rates = self.sources.ready_times().filter(|time| *time > now).map(|time| time - now);
        let timer = timer.map(|time| Duration::from_millis(time.abs_diff(wall).min(60_000)));
        Ok(LeaderStep::Wait(rates.chain(timer).chain(poll).min().unwrap_or(Duration::MAX)))
    }

    fn inputs(&self) -> Vec<WatermarkInput> {
        if self.event_time.is_some() { self.sources.inputs() } else { Vec::new() }
    }

    /// Moves the watermark on, and gives what may be released now.
    fn release(&mut self, inputs: &[WatermarkInput]) -> Option<Release> {
        let (now, has_pending) = (self.now(), self.pending.iter().any(Option::is_some));
        let event_time = self.event_time.as_mut()?;
        if event_time.advance(inputs, self.sources.asked, now, has_pending) {
            self.pacer.mark_changed();
        }
        let may = !self.sources.draining && !self.pacer.is_paused();
        event_time.release(&self.pending, now.elapsed).filter(|_| may)
    }

    /// The next timer that is to go off by the wall clock.
    fn next_by_wall_clock(&self) -> Option<i64> {
        let next = self.pending.iter().flatten().copied().min().filter(|_| self.event_time.is_none());
        next.filter(|time| self.ended_at.is_none_or(|end| *time <= end))
    }

    /// How the epoch ends, once nothing more will come in.
    fn closing(&self) -> Option<Ending> {
        let is_holding = self.event_time.is_some() && self.pending.iter().any(Option::is_some);
        if self.ended_at.is_some() && self.next_by_wall_clock().is_none() && !is_holding {
            return Some(Ending::Finished);
        }
        (self.sources.draining && self.exchange.posts.is_empty()).then_some(Ending::Drained)
    }

    fn clock(&mut self) -> JobClock {
        self.wall = self.wall.max(jiff::Timestamp::now().as_millisecond());
        JobClock { wall: self.wall, running: self.state.running() }
    }

    fn now(&mut self) -> Now {
        Now { elapsed: self.sources.started.elapsed(), wall: self.clock().wall }
    }

    fn progress(&self) -> SourceProgress {
        let tracker = self.event_time.as_ref().map(|event_time| &event_time.tracker);
        let watermarks = tracker.map(WatermarkTracker::snapshot).unwrap_or_default();
        SourceProgress { positions: self.sources.positions(), lines: self.lines, watermarks }
    }

    /// `work` says what the tick does beside taking `input`.
    fn open_tick(&mut self, input: Vec<(usize, Lines)>, mut work: Tick) -> Result<LeaderStep> {
        if work.release.is_some() {
            self.has_released = true;
            self.pacer.mark_changed();
        }
        let replayed = std::mem::take(&mut work.replayed);
        let bytes =
            replayed.len() + input.iter().map(|(_, lines)| lines.bytes() + OVERHEAD_BYTES).sum::<usize>();
        self.open.open_tick(bytes, self.sources.started.elapsed());
        let (clock, before) = (self.clock(), self.lines);
        self.lines += input.iter().map(|(_, lines)| lines.count).sum::<u64>();
        self.in_hand.extend(input.iter().filter_map(|(_, lines)| lines.remote.clone()));
        let mut threads = self.exchange.members.threads.clone();
        work.behind.iter().for_each(|member| threads[*member] = 0);
        let mut pieces = assign_pieces(input, &threads, before);
        let watermark =
            self.event_time.as_ref().and_then(|event_time| event_time.tracker.watermarks.watermark);
        // Nothing is known of a straggler's timers, and those that the wall clock has reached must come before its events.
        let timers = work.timers || (!work.behind.is_empty() && self.event_time.is_none());
        let mut tick = Tick { clock, watermark, timers, ..work };
        if let Some(event_time) = self.event_time.as_mut().filter(|_| !pieces.is_empty()) {
            let now = Now { elapsed: self.sources.started.elapsed(), wall: clock.wall };
            event_time.stamp(&self.plan, &mut self.sources, &mut pieces, now)?;
            (tick.source_watermarks, tick.mapped) =
                (event_time.source_watermarks(&self.plan), event_time.tracker.watermarks.mapped.clone());
        }
        let (ledgers, is_salvaged) = (&self.sources.ledgers, self.plan.spec.delivery == Delivery::AtMostOnce);
        if is_salvaged || ledgers.is_full() {
            ledgers.flush()?;
        }
        let mut entries = std::mem::take(&mut *ledgers.journal.lock());
        entries.append(&mut self.exchange.admitted_keys.lock());
        if is_salvaged {
            let (progress, unfinished) = (self.progress(), self.sources.unfinished_lines());
            tick.sources = Some(Box::new(SourceUpdate { progress, entries, unfinished }));
        }
        self.exchange.broadcast(|member| {
            let share = |piece: &TickPiece| TickPiece {
                text: if piece.member == member { piece.text.clone() } else { Default::default() },
                ..piece.clone()
            };
            let replayed = if member == LEADER { replayed.clone() } else { String::new() };
            let tick = Tick { pieces: pieces.iter().map(share).collect(), replayed, ..tick.clone() };
            Frame::Message(Message::Tick(tick))
        });
        Ok(LeaderStep::Go)
    }

    fn begin_checkpoint(&mut self, now: Duration) -> Result<LeaderStep> {
        self.sources.ledgers.flush()?;
        let is_releasing = self.event_time.as_ref().is_some_and(|event_time| event_time.is_releasing);
        let (clock, is_last) = (self.clock(), self.closing().is_some());
        let is_final = self.closing() == Some(Ending::Finished);
        (self.has_released, self.has_unnamed_run) = (self.has_released && !is_final, false);
        // A purge waits for the last barrier, after which nothing can store the key again.
        let erasures = Vec::from_iter(
            self.exchange.erasures.lock().extract_if(.., |(erasure, _)| is_last || !erasure.purges),
        );
        let rolls = self.rolls.take_due(clock.wall, is_last);
        let (rolled, erased) = (
            rolls.iter().map(|roll| roll.sink).collect(),
            erasures.iter().map(|(erasure, _)| erasure.clone()),
        );
        let barrier = Barrier {
            number: self.number,
            clock,
            is_last,
            is_final,
            is_releasing,
            rolls,
            erasures: erased.collect(),
            tables: Some(self.tables.borrow_and_update())
                .filter(|all| all.has_changed())
                .map(|all| all.clone()),
        };
        self.event_time.iter_mut().for_each(EventTimeDriver::begin_checkpoint);
        let (span, progress) = (Some(self.pacer.begin_checkpoint(now)), self.progress());
        let id = CheckpointId { number: self.number, epoch: self.exchange.members.epoch };
        let mut pending =
            PendingCheckpoint { id, clock, span, progress, rolled, erasures, ..Default::default() };
        (pending.columns, pending.replays) = (Some(self.rolls.all_columns()), Some(self.replays.clone()));
        self.sources.report(&mut pending.sources);
        let (inputs, now) = (self.sources.inputs(), Now { elapsed: now, wall: clock.wall });
        let latest;
        (pending.inputs, latest) = self
            .event_time
            .as_ref()
            .map(|event_time| event_time.describe(&inputs, now.elapsed))
            .unwrap_or_default();
        let lag = |(index, input)| self.sources.lag(input, latest.get(index).copied().flatten(), now);
        pending.lag = inputs.iter().enumerate().map(lag).max().unwrap_or_default();
        self.checkpoints.send(pending).map_err(|_| EpochError::OVER)?;
        self.exchange.broadcast(|_| Frame::Message(Message::Barrier(barrier.clone())));
        self.open.open_barrier();
        self.number += 1;
        Ok(LeaderStep::Go)
    }
}
