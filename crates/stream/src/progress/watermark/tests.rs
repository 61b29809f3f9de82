use serde_json::json;
use slatemill_connectors::Backlog::{Empty, Ended, Some as Busy};

use super::*;
use crate::messages::LinePosition;

/// The wall clock when the epoch starts.
const CLOCK: i64 = 1_000_000_000;

const fn at(seconds: u64) -> Now {
    Now { elapsed: Duration::from_secs(seconds), wall: CLOCK + 1000 * seconds as i64 }
}

fn tracker(max_delay: &str) -> WatermarkTracker {
    let spec = serde_json::from_value(json!({"maxDelay": max_delay, "idleTimeout": "60s"})).unwrap();
    let mut scopes = Scopes::default();
    scopes.add("step", vec![0, 1]);
    WatermarkTracker::new(&spec, Watermarks::default(), scopes)
}

fn inputs(a: Backlog, b: Backlog) -> [WatermarkInput; 2] {
    [("a", a), ("b", b)].map(|(name, backlog)| WatermarkInput {
        name: name.into(),
        source: usize::from(name == "b"),
        backlog,
        counts: true,
        floor: None,
        has_other_files: false,
    })
}

impl WatermarkTracker {
    fn give(&mut self, input: &str, latest: i64, now: u64) -> Option<i64> {
        self.admit(input, None, Some(latest), at(now))
    }

    /// Lines of `a` that arrive now, and to which maps give these times on these streams.
    fn give_mapped(&mut self, file: &str, times: &[(&str, i64)], now: u64) {
        self.admit("a", Some(&file.into()), Some(at(now).wall), at(now));
        let report = |(stream, time): &(&str, i64)| MappedTime {
            position: LinePosition(1),
            input: "a".into(),
            file: Some(file.into()),
            stream: (*stream).into(),
            time: *time,
        };
        self.admit_mapped(&Vec::from_iter(times.iter().map(report)), at(now));
    }

    fn watermark(&mut self, a: Backlog, b: Backlog, now: u64) -> Option<i64> {
        self.advance(&inputs(a, b), at(now));
        self.watermarks.watermark
    }
}

#[test]
fn the_slowest_input_sets_the_watermark_until_it_is_idle() {
    let tracker = &mut tracker("10ms");
    tracker.give("a", 500, 1);
    assert_eq!(tracker.watermark(Empty, Empty, 1), None);
    tracker.give("b", 100, 2);
    assert_eq!(tracker.watermark(Empty, Busy, 100), Some(90));
    let is_ahead = |a, b| tracker.is_ahead("a", &inputs(a, b));
    assert!(is_ahead(Busy, Busy) && !is_ahead(Busy, Empty) && !is_ahead(Empty, Busy));
    tracker.give("a", 600, 150);
    assert_eq!(tracker.watermark(Empty, Empty, 159), Some(90));
    assert_eq!(tracker.watermark(Empty, Empty, 160), Some(590));
    assert_eq!(tracker.watermark(Empty, Empty, 210), Some(600));
    assert_eq!(tracker.watermark(Empty, Empty, 9000), Some(600));

    assert_eq!((tracker.give("b", 200, 9001), tracker.of_source(1).1), (Some(90), Some(600)));
    assert_eq!(tracker.watermark(Empty, Empty, 9001), Some(600));
}

#[test]
fn lateness_does_not_depend_on_how_far_other_inputs_are() {
    let tracker = &mut tracker("10ms");
    assert_eq!(tracker.give("a", 500, 0), Some(i64::MIN));
    assert_eq!(tracker.give("a", 300, 0), Some(490));
    assert_eq!(tracker.admit("a", None, None, at(0)), Some(490));
    assert_eq!(tracker.give("b", 100, 0), Some(i64::MIN));
    assert_eq!(tracker.watermark(Busy, Ended, 0), Some(490));
}

#[test]
fn an_idle_spell_shorter_than_max_delay_moves_nothing() {
    let tracker = &mut tracker("100s");
    tracker.give("a", 500_000, 0);
    tracker.give("b", 900_000, 0);
    assert_eq!(tracker.watermark(Empty, Busy, 99), Some(400_000));
    assert_eq!(tracker.watermark(Empty, Busy, 100), Some(800_000));
}

#[test]
fn the_watermark_follows_the_clock_only_while_no_backlog_may_go_on() {
    let tracker = &mut tracker("5s");
    tracker.give("a", CLOCK - 1000, 0);
    assert_eq!(tracker.watermark(Empty, Empty, 100), Some(at(100 - 65).wall));
    assert_eq!(tracker.watermark(Busy, Empty, 200), Some(at(100 - 65).wall));
    assert_eq!(tracker.watermark(Empty, Empty, 259), Some(at(100 - 65).wall));
    tracker.give("a", 7, 260);
    assert_eq!(tracker.watermark(Empty, Empty, 320), Some(at(320 - 65).wall));
    tracker.give("b", 7, 320);
    assert_eq!(tracker.watermark(Empty, Empty, 1000), Some(at(320 - 65).wall));
    assert_eq!(tracker.watermark(Empty, Ended, 1000), Some(at(1000 - 65).wall));
    tracker.give("a", at(1000).wall, 2000);
    assert_eq!(tracker.watermark(Empty, Ended, 9000), Some(at(1000).wall));
}

#[test]
fn no_event_moves_the_watermark_past_the_clock() {
    let tracker = &mut tracker("5s");
    tracker.give("a", at(3000).wall, 10);
    assert_eq!(tracker.watermark(Busy, Ended, 20), Some(at(5).wall));
    assert_eq!(tracker.give("a", at(19).wall, 20), Some(at(5).wall));
}

#[test]
fn a_source_that_does_not_count_is_only_waited_for_until_it_has_looked() {
    let tracker = &mut tracker("10ms");
    let mut inputs = inputs(Busy, Busy);
    inputs[1].counts = false;
    tracker.give("a", 500, 0);
    tracker.advance(&inputs, at(0));
    assert_eq!(tracker.watermarks.watermark, None);
    tracker.mark_active("b", Duration::ZERO);
    tracker.advance(&inputs, at(0));
    assert_eq!(tracker.watermarks.watermark, Some(490));
}

#[test]
fn mapped_times_count_by_the_slowest_stream_that_is_in_use() {
    let tracker = &mut tracker("10ms");
    tracker.give_mapped("f", &[], 0);
    assert_eq!(tracker.watermark(Busy, Ended, 100), None);
    tracker.give_mapped("f", &[("rare", 100), ("usual", 200), (OWN_TIME, at(100).wall)], 100);
    tracker.give_mapped("f", &[("usual", 300)], 101);
    assert_eq!(tracker.watermark(Busy, Ended, 101), Some(90));
    tracker.give_mapped("f", &[("usual", 400)], 161);
    assert_eq!(tracker.watermark(Busy, Ended, 161), Some(390));
    assert_eq!(tracker.admit("a", Some(&"f".into()), Some(5), at(161)), None);
    assert_eq!(tracker.watermark(Empty, Ended, 9000), Some(400));
}

#[test]
fn mapped_times_wait_for_the_last_file() {
    let tracker = &mut tracker("10ms");
    let mut inputs = inputs(Busy, Ended);
    inputs[0].has_other_files = true;
    tracker.give_mapped("host-1", &[("parsed", 900)], 0);
    tracker.advance(&inputs, at(0));
    tracker.give_mapped("host-2", &[], 0);
    assert_eq!(tracker.watermark(Busy, Ended, 0), None);
    tracker.give_mapped("host-2", &[("parsed", 100)], 0);
    assert_eq!(tracker.watermark(Busy, Ended, 0), Some(90));
    assert_eq!(tracker.watermark(Empty, Ended, 60), Some(900));
}

#[test]
fn an_input_holds_back_only_the_steps_that_it_leads_to() {
    let mut scopes = Scopes { steps: 4, ..Scopes::default() };
    for (step, sources) in [("a", vec![0]), ("b", vec![1]), ("both", vec![0, 1]), ("before both", vec![1])] {
        scopes.add(step, sources);
    }
    scopes.all[3].sets.push(2);
    let spec = serde_json::from_value(json!({"maxDelay": "10ms"})).unwrap();
    let tracker = &mut WatermarkTracker::new(&spec, Watermarks::default(), scopes);
    tracker.give("a", 500, 1);
    tracker.watermark(Busy, Empty, 1);
    assert_eq!(tracker.marks(), [Some(490), None, None, None]);
    tracker.give("b", 100, 2);
    tracker.watermark(Busy, Empty, 2);
    assert_eq!(tracker.marks(), [490, 90, 90, 90].map(Some));
    tracker.watermark(Busy, Ended, 3);
    assert_eq!(tracker.marks(), [490, 100, 490, 490].map(Some));
    assert_eq!([0, 1, 2, 3].map(|scope| tracker.end(scope)), [None, Some(100), None, None]);
}
