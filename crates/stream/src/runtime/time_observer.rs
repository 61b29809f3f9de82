//! Under `eventTime`: follows the times that maps set, and finds the bounds before which those are late.

use std::collections::BTreeMap;

use slatemill_crds::stream::{EventTime, StreamId};
use slatemill_sdk::stream::Event;

use crate::messages::{EventTag, Lateness, LinePosition, MappedTime, OWN_TIME, Tick, TickPiece, Timing};
use crate::plan::{Plan, millis};

/// Watches the times with which one piece's events leave the maps for the updaters.
pub struct TimeObserver {
    first: LinePosition,
    /// The time that the source gave each line, and if an event that keeps it is late, what its own input had closed.
    own_times: Vec<Option<(i64, Option<i64>)>>,
    clock: i64,
    max_delay: i64,
    latest_allowed: i64,
    /// The latest time of the events that have kept their source's.
    latest_own: Option<i64>,
    streams: BTreeMap<u16, StreamProgress>,
}

/// A line counts by the earliest of its events, so that one which gives both a start and an end makes no other late.
#[derive(Default)]
struct StreamProgress {
    before_line: Option<i64>,
    line: Option<(LinePosition, i64)>,
}

impl StreamProgress {
    fn latest(&self) -> Option<i64> {
        self.before_line.max(self.line.map(|(_, time)| time))
    }

    /// Gives the latest time of the lines before.
    fn note(&mut self, position: LinePosition, time: i64) -> Option<i64> {
        match &mut self.line {
            Some((line, earliest)) if *line == position => *earliest = time.min(*earliest),
            _ => *self = Self { before_line: self.latest(), line: Some((position, time)) },
        }
        self.before_line
    }
}

impl TimeObserver {
    pub fn new(
        spec: &EventTime,
        tick: &Tick,
        piece: &TickPiece,
        events: &[Event],
        tags: &[EventTag],
    ) -> Self {
        let (clock, watermark) = (tick.clock.wall, tick.source_watermarks[piece.source].unwrap_or(i64::MIN));
        let line = |tag: &EventTag| (tag.position.0 - piece.position.0) as usize;
        let mut own_times = vec![None; tags.last().map_or(0, |last| line(last) + 1)];
        let (mut late_before, max_delay) = (piece.late_before, millis(spec.max_delay));
        for (event, tag) in events.iter().zip(tags) {
            let time = event.time();
            own_times[line(tag)] = Some((time, late_before.filter(|before| time < watermark.max(*before))));
            late_before = late_before.map(|before| before.max(time.min(clock).saturating_sub(max_delay)));
        }
        Self {
            first: piece.position,
            own_times,
            clock,
            max_delay,
            latest_allowed: clock.saturating_add(millis(spec.max_ahead)),
            latest_own: None,
            streams: BTreeMap::new(),
        }
    }

    /// The tags of events that go on to the next round, with all that this piece can tell of their times.
    pub fn observe(&mut self, stream: StreamId, events: &[Event], tags: &[EventTag]) -> Vec<EventTag> {
        let progress = self.streams.entry(stream.0).or_default();
        let timed = events.iter().map(Event::time).zip(tags).map(|(time, tag)| {
            let own = self.own_times.get((tag.position.0 - self.first.0) as usize).copied().flatten();
            let (late_before, on_time) = if let Some((_, late_before)) = own.filter(|(own, _)| *own == time) {
                self.latest_own = self.latest_own.max(Some(time));
                (late_before, Timing::Checked)
            } else if time > self.latest_allowed {
                (None, Timing::TooFarAhead)
            } else {
                let before = progress.note(tag.position, time).map(|before| before.min(self.clock));
                (
                    before.map(|before| before.saturating_sub(self.max_delay)).filter(|bound| time < *bound),
                    Timing::Mapped,
                )
            };
            let lateness = Lateness { closed: late_before.unwrap_or(i64::MIN), ..tag.lateness };
            EventTag { timing: late_before.map_or(on_time, |_| Timing::Late), lateness, ..*tag }
        });
        timed.collect()
    }

    pub fn reports(self, plan: &Plan, piece: &TickPiece) -> impl Iterator<Item = MappedTime> {
        let name = |stream| plan.graph.stream(StreamId(stream)).name.as_str();
        let set =
            self.streams.into_iter().filter_map(move |(stream, seen)| Some((name(stream), seen.latest()?)));
        let is_by_file = plan.sources[piece.source].kind.has_overlapping_origins;
        set.chain(self.latest_own.map(|time| (OWN_TIME, time))).map(move |(stream, time)| MappedTime {
            position: piece.position,
            input: plan.input_name(piece.source, &piece.origin.0),
            file: is_by_file.then(|| piece.origin.0.clone()),
            stream: stream.into(),
            time,
        })
    }
}

/// By stream, the position of each piece of the tick, and the times before which its events are late: by their own
/// input, and by the watermark.
#[derive(Default)]
pub struct LateBounds(BTreeMap<String, Vec<(LinePosition, Bounds)>>);

type Bounds = (i64, i64);

impl LateBounds {
    pub fn new(spec: &EventTime, tick: &Tick, reports: &[MappedTime]) -> Self {
        let (mut mapped, mut bounds) = (tick.mapped.clone(), Self::default());
        for report in reports {
            let before = report.add_to(&mut mapped, tick.clock.wall);
            let own = before.map_or(i64::MIN, |time| time.saturating_sub(millis(spec.max_delay)));
            let piece =
                tick.pieces.get(tick.pieces.partition_point(|piece| piece.position < report.position));
            let watermark = piece.and_then(|piece| tick.source_watermarks[piece.source]);
            let pieces = bounds.0.entry(report.stream.clone()).or_default();
            pieces.push((report.position, (own, watermark.unwrap_or(i64::MIN))));
        }
        bounds
    }

    pub fn of(&self, event: &Event, position: LinePosition) -> Bounds {
        let pieces = self.0.get(event.stream()).map_or(&[][..], Vec::as_slice);
        let before = &pieces[..pieces.partition_point(|(first, _)| *first <= position)];
        before.last().map_or((i64::MIN, i64::MIN), |(_, bounds)| *bounds)
    }
}
