//! The leader's part in `eventTime`.

use std::time::Duration;

use rayon::prelude::*;

use crate::plan::Plan;
use crate::state::Manifest;
use crate::tick::{Piece, Release, Timeline, limits};

/// How long a checkpoint waits for the updaters to take what the watermark has let through. So a post that has been
/// answered has normally had its effect on the events before it.
const RELEASE_PATIENCE: Duration = Duration::from_secs(1);

pub struct Watermark {
    pub timeline: Timeline,
    upstream: Vec<Vec<usize>>,
    /// Since when there has been something to release, and no freeze.
    releasing_since: Option<Duration>,
}

impl Watermark {
    pub fn new(plan: &Plan, last: &Manifest) -> Option<Self> {
        let mut marks = last.marks.clone();
        let is_source = |name| plan.spec.sources.iter().any(|source| source.name == name);
        marks.latest.retain(|input, _| is_source(input.split(':').next().unwrap_or_default().to_owned()));
        let timeline = Timeline::new(&plan.spec.event_time?, marks);
        Some(Self { timeline, upstream: plan.upstream(), releasing_since: None })
    }

    /// Tells each piece where lateness begins. For that the leader reads every line's time itself: what is late depends
    /// on all the lines before, and members parse theirs at the same time.
    pub fn stamp(&mut self, plan: &Plan, pieces: &mut [Piece], arrival: i64, now: Duration) {
        let latest = |piece: &Piece| {
            let mut latest = None;
            plan.parsers[piece.source].parse(&piece.text, &mut Vec::new(), |_, parsed| {
                latest = latest.max(parsed.ok().map(|event| event.time.unwrap_or(arrival)));
            });
            latest
        };
        let times: Vec<_> = pieces.par_iter().map(latest).collect();
        for (piece, latest) in pieces.iter_mut().zip(times) {
            piece.late_before =
                self.timeline.admit(&plan.input_name(piece.source, &piece.origin.0), latest, now);
        }
    }

    /// What the updaters may take, if anything. Once the sources have `ended`, that is all that they have.
    pub fn release(&mut self, pending: &[Option<i64>], ended: bool, now: Duration) -> Option<Release> {
        let watermark = self.timeline.marks.watermark;
        let until = if ended { Some(i64::MAX) } else { watermark };
        let limits = until
            .map(|until| limits(&self.upstream, pending, until))
            .filter(|all| all.iter().any(Option::is_some));
        self.releasing_since = limits.as_ref().map(|_| self.releasing_since.unwrap_or(now));
        limits.map(|limits| Release { limits, end: ended.then(|| watermark.unwrap_or(i64::MIN)) })
    }

    /// Whether a checkpoint that is due may be taken now.
    pub fn lets_freeze(&mut self, now: Duration) -> bool {
        self.releasing_since.take_if(|since| *since + RELEASE_PATIENCE <= now);
        self.releasing_since.is_none()
    }
}
