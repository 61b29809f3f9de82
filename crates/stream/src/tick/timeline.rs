//! Under `eventTime`: where the watermark stands, and how far that lets each updater go. Durations count from the
//! epoch's start, and times are those of events.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use slatemill_crds::stream::EventTime;

/// What a checkpoint keeps of a [`Timeline`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks {
    /// It never goes back.
    pub watermark: Option<i64>,
    /// For each source or Kafka partition, the latest time that it has given.
    pub latest: BTreeMap<String, i64>,
}

/// How much a source or partition has left to give.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backlog {
    /// Something, or it has not looked yet.
    Some,
    /// Nothing for now.
    Empty,
    Ended,
}

pub struct Timeline {
    max_delay: i64,
    idle_timeout: Duration,
    pub marks: Marks,
    /// When each input last had something to give.
    heard: BTreeMap<String, Duration>,
    /// When the next input that counts will have been idle for too long.
    idle_at: Option<Duration>,
}

impl Timeline {
    pub fn new(spec: &EventTime, marks: Marks) -> Self {
        let (max_delay, idle_timeout) = (max_delay(spec), spec.idle_timeout.0);
        Self { max_delay, idle_timeout, marks, heard: BTreeMap::new(), idle_at: None }
    }

    /// Notes an input's next lines, of which `latest` is the latest time. Gives the time before which the first of them
    /// is late. That depends on the input alone unless it has been idle, so a replay finds the same events late.
    pub fn admit(&mut self, input: &str, latest: Option<i64>, now: Duration) -> i64 {
        let before = self.marks.latest.get(input).copied();
        self.heard.insert(input.into(), now);
        self.marks.latest.extend(latest.max(before).map(|time| (input.into(), time)));
        before.map(|time| time.saturating_sub(self.max_delay)).max(self.marks.watermark).unwrap_or(i64::MIN)
    }

    /// Moves the watermark as far as `inputs`, which are all that the job has, allow. Says whether it moved.
    pub fn advance(&mut self, inputs: &[(String, Backlog)], now: Duration) -> bool {
        self.idle_at = None;
        let (mut slowest, mut fastest) = (None::<Option<i64>>, None);
        for (input, backlog) in inputs {
            if *backlog == Backlog::Some {
                self.heard.insert(input.clone(), now);
            }
            let idle_at =
                self.heard.get(input).copied().unwrap_or_default().saturating_add(self.idle_timeout);
            let (latest, waits) =
                (self.marks.latest.get(input).copied(), *backlog == Backlog::Empty && now < idle_at);
            if waits {
                self.idle_at = Some(self.idle_at.map_or(idle_at, |other| other.min(idle_at)));
            }
            if waits || *backlog == Backlog::Some {
                slowest = Some(slowest.map_or(latest, |other| other.min(latest)));
            }
            fastest = fastest.max(latest);
        }
        // With every input idle or ended, nothing is left to wait for.
        let reached =
            slowest.map_or(fastest, |slowest| slowest.map(|time| time.saturating_sub(self.max_delay)));
        let moved = reached > self.marks.watermark;
        self.marks.watermark = self.marks.watermark.max(reached);
        moved
    }

    /// When to [`advance`](Self::advance) again, if no input comes first.
    pub fn idle_at(&self) -> Option<Duration> {
        self.idle_at
    }

    /// Whether reading more of `input` would only add to what is held, because another with a backlog is far behind it.
    pub fn is_ahead(&self, input: &str, inputs: &[(String, Backlog)]) -> bool {
        let busy = || inputs.iter().filter(|(_, backlog)| *backlog == Backlog::Some).map(|(name, _)| name);
        // One that had nothing must be asked again, or it would be taken for idle.
        let Some(own) = self.marks.latest.get(input).filter(|_| busy().any(|name| name == input)) else {
            return false;
        };
        busy()
            .filter_map(|other| self.marks.latest.get(other))
            .any(|other| other.saturating_add(self.max_delay) < *own)
    }
}

pub fn max_delay(spec: &EventTime) -> i64 {
    spec.max_delay.0.as_millis().try_into().unwrap_or(i64::MAX)
}

/// For each updater, the time up to which it may take events and fire timers now, if it has any such.
///
/// `pending` is the earliest time that each has, on any member. An updater stays short of that of all its `upstream`,
/// since those may yet emit at it. That keeps paths of different lengths in order where they join.
pub fn limits(upstream: &[Vec<usize>], pending: &[Option<i64>], watermark: i64) -> Vec<Option<i64>> {
    let limit = |(upstream, own): (&Vec<usize>, &Option<i64>)| {
        let bounds = upstream.iter().filter_map(|other| Some(pending[*other]?.saturating_sub(1)));
        let limit = bounds.fold(watermark, i64::min);
        own.filter(|own| *own <= limit).map(|_| limit)
    };
    upstream.iter().zip(pending).map(limit).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    fn timeline() -> Timeline {
        let spec = serde_json::from_value(json!({"maxDelay": "10ms", "idleTimeout": "60s"})).unwrap();
        Timeline::new(&spec, Marks::default())
    }

    fn watermark(timeline: &mut Timeline, a: Backlog, b: Backlog, now: u64) -> Option<i64> {
        timeline.advance(&[("a".into(), a), ("b".into(), b)], seconds(now));
        timeline.marks.watermark
    }

    #[test]
    fn the_slowest_input_sets_the_watermark_until_it_is_idle() {
        let timeline = &mut timeline();
        timeline.admit("a", Some(500), seconds(1));
        assert_eq!(watermark(timeline, Backlog::Empty, Backlog::Empty, 1), None);
        timeline.admit("b", Some(100), seconds(2));
        assert_eq!(watermark(timeline, Backlog::Empty, Backlog::Some, 100), Some(90));
        let is_ahead = |a, b| timeline.is_ahead("a", &[("a".into(), a), ("b".into(), b)]);
        assert!(is_ahead(Backlog::Some, Backlog::Some));
        assert!(!is_ahead(Backlog::Some, Backlog::Empty) && !is_ahead(Backlog::Empty, Backlog::Some));
        timeline.admit("a", Some(600), seconds(150));
        assert_eq!(watermark(timeline, Backlog::Empty, Backlog::Empty, 159), Some(90));
        assert_eq!(timeline.idle_at(), Some(seconds(160)));
        assert_eq!(watermark(timeline, Backlog::Empty, Backlog::Empty, 160), Some(590));
        assert_eq!(watermark(timeline, Backlog::Empty, Backlog::Empty, 210), Some(600));
        assert_eq!(timeline.idle_at(), None);

        assert_eq!(timeline.admit("b", Some(200), seconds(211)), 600);
        assert_eq!(watermark(timeline, Backlog::Empty, Backlog::Empty, 211), Some(600));
    }

    #[test]
    fn lateness_does_not_depend_on_how_far_other_inputs_are() {
        let timeline = &mut timeline();
        assert_eq!(timeline.admit("a", Some(500), seconds(0)), i64::MIN);
        assert_eq!(timeline.admit("a", Some(300), seconds(0)), 490);
        assert_eq!(timeline.admit("a", None, seconds(0)), 490);
        assert_eq!(timeline.admit("b", Some(100), seconds(0)), i64::MIN);
        assert_eq!(watermark(timeline, Backlog::Some, Backlog::Ended, 0), Some(490));
    }

    #[test]
    fn an_updater_waits_for_all_that_may_still_emit_to_it() {
        let upstream = [vec![], vec![0], vec![0, 1]];
        assert_eq!(limits(&upstream, &[Some(5), Some(3), Some(3)], 9), [Some(9), Some(4), None]);
        assert_eq!(limits(&upstream, &[Some(10), None, Some(3)], 9), [None, None, Some(9)]);
    }
}
