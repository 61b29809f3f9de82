//! Under `eventTime`: finds the events that are late, by their source's time, by one that a map has set, or for a
//! window or a join.

use slatemill_crds::stream::{Late, Subscriber};
use slatemill_sdk::stream::Event;

use super::chain::OperatorChain;
use super::context::RuntimeContext;
use super::dead_letters::FailedInput;
use crate::error::Result;
use crate::messages::{EventTag, Lateness, TickPiece, Timing};
use crate::plan::{StatefulStep, StepKind, TOO_FAR_AHEAD, WindowAssigner, WindowPlan, millis};

const LATE: &str = "it is late: the watermark had passed its time";
const MISSED: &str = "it is late: its window or join had closed";

pub struct LateFilter<'a> {
    pub chain: &'a mut OperatorChain,
    pub context: &'a RuntimeContext,
}

impl LateFilter<'_> {
    /// Counts the late ones among a piece's events, and takes them out unless they are to be processed.
    pub fn source_events(
        &mut self,
        piece: &TickPiece,
        events: &mut Vec<Event>,
        tags: &mut Vec<EventTag>,
    ) -> Result {
        let context = self.context;
        let (Some(spec), Some(mut late_before)) = (&context.plan.spec.event_time, piece.late_before) else {
            return Ok(());
        };
        let (clock, max_delay) = (context.tick.clock.wall, millis(spec.max_delay));
        let watermark = context.tick.source_watermarks[piece.source].unwrap_or(i64::MIN);
        retain(events, tags, |event, tag| {
            let is_late = event.time() < late_before.max(watermark);
            if is_late {
                tag.lateness = Lateness { closed: late_before, is_counted: true };
                self.report(spec.late, piece.source, event, *tag)?;
            }
            late_before = late_before.max(event.time().min(clock).saturating_sub(max_delay));
            Ok(!is_late || spec.late == Late::Process)
        })
    }

    /// Does the same for the events that reach a step with a time that a map has set.
    pub fn mapped_events(
        &mut self,
        step: usize,
        events: &mut Vec<Event>,
        tags: &mut Vec<EventTag>,
    ) -> Result {
        let context = self.context;
        let Some(spec) = &context.plan.spec.event_time else { return Ok(()) };
        retain(events, tags, |event, tag| {
            if tag.timing == Timing::Checked {
                return Ok(true);
            }
            let (own, watermark) = context.late_bounds.of(event, tag.position);
            match tag.timing {
                Timing::Mapped if event.time() >= own.max(watermark) => return Ok(true),
                Timing::TooFarAhead => {
                    self.chain.fail(
                        context,
                        FailedInput::Event(step, event),
                        tag.checked(),
                        TOO_FAR_AHEAD,
                    )?;
                    return Ok(false);
                }
                _ => tag.lateness = Lateness { closed: own.max(tag.lateness.closed), is_counted: true },
            }
            let pieces = &context.tick.pieces;
            let piece = pieces[..pieces.partition_point(|piece| piece.position <= tag.position)].last();
            if let Some(piece) = piece.filter(|_| first_waiting_reader(context, event.stream()) == Some(step))
            {
                self.report(spec.late, piece.source, event, tag.checked())?;
            }
            Ok(spec.late == Late::Process)
        })
    }

    /// Gives each event for a window or a join the time that the step has `closed` for it, and takes out those that are
    /// then too late. Whether one is too late for a session shows only when it is applied.
    pub fn timed_events(
        &mut self,
        step: &StatefulStep,
        closed: Option<i64>,
        events: &mut Vec<Event>,
        tags: &mut Vec<EventTag>,
    ) -> Result {
        let processes = self.context.plan.spec.event_time.is_some_and(|spec| spec.late == Late::Process);
        retain(events, tags, |event, tag| {
            let (time, due) = (event.time(), tag.lateness.closed.max(closed.unwrap_or(i64::MIN)));
            if due <= time {
                return Ok(true);
            }
            let (has_missed, can_enter) = match &step.kind {
                StepKind::Window(WindowPlan { assigner: WindowAssigner::Grid(grid), .. }) => {
                    (grid.first_open(time) < grid.first_open(due), !grid.windows(time, due).is_empty())
                }
                kind => (matches!(kind, StepKind::Join { .. }), true),
            };
            if has_missed {
                self.report_missed(step.step, event, *tag)?;
                tag.lateness.is_counted = true;
            }
            *event = event.due_at(due);
            Ok(can_enter && (processes || !has_missed))
        })
    }

    /// Puts an event on the step's stream of late ones or, if nothing reads that, with the dead letters.
    pub fn report_missed(&mut self, step: usize, event: &Event, mut tag: EventTag) -> Result {
        let graph = &self.context.plan.graph;
        self.chain.metrics.late_events += i64::from(!std::mem::replace(&mut tag.lateness.is_counted, true));
        let Some(late) = graph.steps[step].late.filter(|late| !graph.stream(*late).readers.is_empty()) else {
            return self.chain.fail(self.context, FailedInput::Missed(step, event), tag, MISSED);
        };
        let event = Event::new(event.key(), event.value(), event.time(), &graph.stream(late).name);
        self.chain.route(self.context, late, &[event], &[tag])
    }

    fn report(&mut self, late: Late, source: usize, event: &Event, tag: EventTag) -> Result {
        self.chain.metrics.late_events += 1;
        if late == Late::DeadLetter {
            self.chain.fail(self.context, FailedInput::Late(source, event), tag, LATE)?;
        }
        Ok(())
    }
}

/// The first step that gets a stream's events in the next round. It speaks for all, so an event is reported once.
fn first_waiting_reader(context: &RuntimeContext, stream: &str) -> Option<usize> {
    let graph = &context.plan.graph;
    graph.streams.iter().find(|known| known.name == stream)?.readers.iter().find_map(|reader| match *reader {
        Subscriber::Updater(step) => Some(step),
        Subscriber::Map(step) => graph.steps[step].on_cycle.then_some(step),
        Subscriber::Sink(_) => None,
    })
}

/// Keeps the events that `keep` wants. Their times are checked from here on.
fn retain(
    events: &mut Vec<Event>,
    tags: &mut Vec<EventTag>,
    mut keep: impl FnMut(&mut Event, &mut EventTag) -> Result<bool>,
) -> Result {
    let mut kept = 0;
    for index in 0..events.len() {
        let (mut event, mut tag) = (events[index], tags[index]);
        if keep(&mut event, &mut tag)? {
            (events[kept], tags[kept]) = (event, tag.checked());
            kept += 1;
        }
    }
    events.truncate(kept);
    tags.truncate(kept);
    Ok(())
}
