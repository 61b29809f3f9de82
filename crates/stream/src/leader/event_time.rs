//! The leader's part in `eventTime`.

use std::collections::BTreeSet;
use std::time::Duration;

use rayon::prelude::*;
use slatemill_protocol::stream::InputProgress;
use slatemill_state::{Manifest, Watermarks};

use super::sources::SourceSet;
use crate::error::Result;
use crate::messages::{Release, StepRelease, TickPiece};
use crate::plan::Plan;
use crate::progress::{Now, ReleaseOrder, Scopes, WatermarkInput, WatermarkTracker, release_limit};

/// How long a checkpoint waits for the updaters to take what the watermark has let through. So a post that has been
/// answered has normally had its effect on the events before it.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(1);
/// The longest that the leader waits before it looks at its inputs and the clock again.
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// A leader whose wait takes longer was stopped or asleep, and cannot tell that its inputs were idle.
const OUTAGE_MILLIS: i64 = 1000;

#[derive(Default)]
pub struct EventTimeDriver {
    pub tracker: WatermarkTracker,
    orders: Vec<ReleaseOrder>,
    /// Whether the updaters have anything to take.
    pub is_releasing: bool,
    /// Since when there has been something to release, and no barrier.
    releasing_since: Option<Duration>,
    /// The watermarks when they last called for a checkpoint.
    recorded: Vec<Option<i64>>,
    /// When the leader began to wait, by the wall clock.
    waiting_since: Option<i64>,
    /// When it last looked at its inputs.
    looked_at: Option<Duration>,
    /// The inputs that have given lines since the last barrier, and before it while its checkpoint is in flight.
    since_barrier: BTreeSet<String>,
    in_flight: Option<BTreeSet<String>>,
}

impl EventTimeDriver {
    pub fn new(plan: &Plan, last: &Manifest) -> Option<Self> {
        let spec = plan.spec.event_time?;
        let tracker = WatermarkTracker::new(&spec, resumed(plan, last), Scopes::new(plan));
        Some(Self {
            recorded: tracker.marks().into(),
            tracker,
            orders: ReleaseOrder::all(plan),
            ..Self::default()
        })
    }

    /// What each source's lines are judged by. A command with no time gets it as its own, and so takes the least.
    pub fn source_watermarks(&self, plan: &Plan) -> Vec<Option<i64>> {
        let bounds =
            plan.spec.sources.iter().enumerate().map(|(index, spec)| (self.tracker.of_source(index), spec));
        bounds.map(|((least, greatest), spec)| if spec.watermark { greatest } else { least }).collect()
    }

    /// Tells each piece where lateness begins. That depends on all the lines before, which members parse at the same
    /// time, so each line's time is read beforehand: by the member that holds it, or else here.
    pub fn stamp(
        &mut self,
        plan: &Plan,
        sources: &mut SourceSet,
        pieces: &mut [TickPiece],
        now: Now,
    ) -> Result {
        let latest = |piece: &TickPiece| {
            let read = || plan.sources[piece.source].parser.times(now.wall, &piece.text).0;
            let times = piece.block.map_or_else(read, |block| block.times);
            times.latest.max(times.has_untimed.then_some(now.wall))
        };
        let times: Vec<_> = pieces.par_iter().map(latest).collect();
        for (piece, latest) in pieces.iter_mut().zip(times) {
            let input = plan.input_name(piece.source, &piece.origin.0);
            if plan.spec.sources[piece.source].watermark {
                let origin = plan.sources[piece.source].is_mapped.then_some(&piece.origin.0);
                let by_input = self.tracker.admit(&input, origin, latest, now);
                // A line is late by its own file, however far the source's others have come.
                let in_file = sources.observe(piece, latest.map(|time| time.min(now.wall)))?;
                piece.late_before =
                    by_input.map(|time| in_file.map_or(time, |before| self.tracker.late_before(before)));
            } else {
                self.tracker.mark_active(&input, now.elapsed);
            }
            self.since_barrier.insert(input);
        }
        Ok(())
    }

    /// The leader is about to wait. Gives the longest that it may.
    pub fn wait(&mut self, clock: i64) -> Duration {
        self.waiting_since = Some(clock);
        POLL_INTERVAL
    }

    /// No checkpoint can begin behind a straggler, so a client that waits for its post to commit is not idle meanwhile.
    pub fn await_straggler(&mut self, now: Duration) {
        self.since_barrier.iter().for_each(|input| self.tracker.mark_active(input, now));
    }

    /// Moves the watermark on, by `inputs` as they were when `asked`. Says whether that calls for a checkpoint.
    pub fn advance(
        &mut self,
        inputs: &[WatermarkInput],
        asked: Duration,
        now: Now,
        has_pending: bool,
    ) -> bool {
        let counted = || inputs.iter().filter(|input| input.counts);
        // A long tick may be a stop or only slow work, so most of it is no idleness, but earlier idleness stands.
        let away = self.looked_at.replace(now.elapsed).map_or(Duration::ZERO, |then| now.elapsed - then);
        if let Some(unwatched) = away.checked_sub(Duration::from_millis(OUTAGE_MILLIS as u64)) {
            counted().for_each(|input| self.tracker.postpone_idleness(&input.name, unwatched, now.elapsed));
        }
        if self.waiting_since.take().is_some_and(|since| now.wall - since > OUTAGE_MILLIS) {
            counted().for_each(|input| self.tracker.mark_active(&input.name, now.elapsed));
        }
        // A client that waits for its post to commit sends no other, however long the store or the operator is away.
        if let Some(before_barrier) = &self.in_flight {
            before_barrier
                .union(&self.since_barrier)
                .for_each(|input| self.tracker.mark_active(input, now.elapsed));
        }
        let since_asked = now.elapsed.saturating_sub(asked).as_millis() as i64;
        self.tracker.advance(inputs, Now { elapsed: asked, wall: now.wall - since_asked });

        // The clock alone changes nothing that could be lost, so it only keeps status fresh while anything waits on it.
        let mut marks = self.tracker.marks().iter().zip(&self.recorded).enumerate();
        let is_news = marks.any(|(scope, (watermark, recorded))| match self.tracker.clock_lag(scope) {
            Some(lag) => has_pending && *watermark > recorded.map(|time| time.saturating_add(lag)),
            None => watermark > recorded,
        });
        if is_news {
            self.recorded = self.tracker.marks().into();
        }
        is_news
    }

    /// What the steps may take, if anything. Once a step's sources have ended, that is all that it has.
    pub fn release(&mut self, pending: &[Option<i64>], now: Duration) -> Option<Release> {
        let release = Vec::from_iter((0..self.orders.len()).filter_map(|step| {
            let end = self.tracker.end(step);
            let (watermark, has_ended) = (end.or(self.tracker.marks()[step])?, end.is_some());
            let limit =
                release_limit(&self.orders, pending, step, if has_ended { i64::MAX } else { watermark })?;
            Some(StepRelease { step, limit, watermark, has_ended })
        }));
        self.is_releasing = !release.is_empty();
        self.releasing_since = self.is_releasing.then(|| self.releasing_since.unwrap_or(now));
        self.is_releasing.then_some(release)
    }

    /// How far each input that counts has come, and for each input, the latest time that it has given.
    pub fn describe(
        &self,
        inputs: &[WatermarkInput],
        now: Duration,
    ) -> (Vec<InputProgress>, Vec<Option<i64>>) {
        let described = inputs.iter().map(|input| (input, self.tracker.describe(input, now)));
        let counted = described.clone().filter(|(input, _)| input.counts);
        let progress = counted.map(|(input, (_, watermark, is_awaited))| InputProgress {
            name: input.name.clone(),
            watermark,
            is_awaited,
        });
        (progress.collect(), described.map(|(_, (latest, ..))| latest).collect())
    }

    /// Whether a checkpoint that is due may be taken now.
    pub fn allows_checkpoint(&mut self, now: Duration) -> bool {
        self.releasing_since.take_if(|since| *since + RELEASE_TIMEOUT <= now);
        self.releasing_since.is_none()
    }

    pub fn begin_checkpoint(&mut self) {
        self.in_flight = Some(std::mem::take(&mut self.since_barrier));
    }

    pub fn published(&mut self) {
        self.in_flight = None;
    }
}

/// A checkpoint's watermarks, less what an edit has made meaningless, and any time that is ahead of its clock.
fn resumed(plan: &Plan, last: &Manifest) -> Watermarks {
    let source = |input: &str| {
        let name = input.split(':').next().unwrap_or_default();
        plan.spec.sources.iter().position(|source| source.name == name && source.watermark)
    };
    let mut watermarks = last.watermarks.clone();
    watermarks.latest.retain(|input, _| source(input).is_some());
    watermarks.greatest.retain(|input, _| source(input).is_some());
    watermarks.live.retain(|input| source(input).is_some());
    watermarks.mapped.retain(|input, _| source(input).is_some_and(|source| plan.sources[source].is_mapped));
    let times = watermarks
        .latest
        .values_mut()
        .chain(watermarks.scopes.values_mut().chain([&mut watermarks.watermark]).flatten());
    times.for_each(|time| *time = last.clock.wall.min(*time));
    watermarks
}

#[cfg(test)]
mod tests {
    use slatemill_connectors::Backlog;

    use super::*;

    #[test]
    fn a_stop_during_a_tick_is_not_idleness() {
        let spec =
            serde_json::from_value(serde_json::json!({"maxDelay": "0s", "idleTimeout": "5s"})).unwrap();
        let mut scopes = Scopes::default();
        scopes.add("step", vec![0]);
        let tracker = WatermarkTracker::new(&spec, Watermarks::default(), scopes);
        let mut driver = EventTimeDriver { tracker, ..EventTimeDriver::default() };
        let at = |seconds| Now { elapsed: Duration::from_secs(seconds), wall: 1 << 40 };
        let inputs =
            [("quiet", 10, Backlog::Empty), ("busy", 99, Backlog::Some)].map(|(name, latest, backlog)| {
                driver.tracker.admit(name, None, Some(latest), at(0));
                WatermarkInput {
                    name: name.into(),
                    source: 0,
                    backlog,
                    counts: true,
                    floor: None,
                    has_other_files: false,
                }
            });
        let has_passed_quiet = [0, 60, 61, 62, 63, 64].map(|seconds| {
            driver.advance(&inputs, at(seconds).elapsed, at(seconds), false);
            driver.tracker.watermarks.watermark > Some(10)
        });
        assert_eq!(has_passed_quiet, [false, false, false, false, false, true]);
    }
}
