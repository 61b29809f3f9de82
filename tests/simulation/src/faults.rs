//! What goes wrong, and when. Each seed draws its own rates, and a budget, so that its job can end.

use std::sync::LazyLock;
use std::time::Duration;

use parking_lot::Mutex;

use crate::world::{millis, one_in, pick, tally, within};

/// Every job's `leaseDuration`. It is short because waiting costs heartbeats.
pub const LEASE: Duration = Duration::from_secs(2);

/// No request is later than this.
pub const LONGEST_DELAY: Duration = Duration::from_secs(5);

/// Steps whose names hold a seed's focus are struck far more often. They are rare, and they are where harm is done.
const FOCUSES: [&str; 11] = [
    "delete", "complete", "abort", "_SUCCESS", "confirm", "commit", "merged", "manifest", "status", "frame",
    "put",
];

static WEATHER: LazyLock<Mutex<Weather>> = LazyLock::new(|| {
    Mutex::new(Weather {
        focus: Some(pick(&FOCUSES)),
        strikes: within(0..4),
        strike_odds: pick(&[60, 200, 600]),
        mishaps: pick(&[0, 2, 6]),
        mishap_odds: pick(&[8, 25, 60]),
        whims: pick(&[0, 0, 1, 3]),
    })
});

struct Weather {
    focus: Option<&'static str>,
    strikes: u64,
    strike_odds: u64,
    mishaps: u64,
    mishap_odds: u64,
    whims: u64,
}

/// What befalls a process.
#[derive(Clone, Copy, Debug)]
pub enum Strike {
    /// It dies, its connections close, and Kubernetes says so.
    Kill,
    /// It dies, and nobody is told.
    PowerLoss,
    Pause(Duration),
    /// It is paused until its successors are done.
    Coma,
}

/// What befalls a request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mishap {
    /// It never arrives.
    Lost,
    /// It takes effect, and its sender hears of a failure.
    AnswerLost,
    /// Its sender hears of a failure, and it takes effect this much later, and so perhaps after its own repeat.
    Late(Duration),
}

/// What a batch function does instead of its work.
pub enum Whim {
    Fail,
    Dawdle(Duration),
}

/// Whether a process is struck at the step `what`.
pub fn strike(what: &str) -> Option<Strike> {
    let mut weather = WEATHER.lock();
    if weather.strikes == 0
        || !one_in(if weather.focus.is_some_and(|focus| what.contains(focus)) {
            6
        } else {
            weather.strike_odds
        })
    {
        return None;
    }
    weather.strikes -= 1;
    let (name, strike) = match within(0..8) {
        0 | 1 => ("kills", Strike::Kill),
        2 => ("power losses", Strike::PowerLoss),
        3..6 => ("pauses", Strike::Pause(millis(100..5000))),
        _ => ("pauses until the successor is done", Strike::Coma),
    };
    tally(name);
    Some(strike)
}

/// Whether a request to `whom` meets with a mishap.
pub fn mishap(whom: &str) -> Option<Mishap> {
    let mut weather = WEATHER.lock();
    if weather.mishaps == 0 || !one_in(weather.mishap_odds) {
        return None;
    }
    weather.mishaps -= 1;
    let (name, mishap) = match within(0..3) {
        0 => ("lost", Mishap::Lost),
        1 => ("done but not answered", Mishap::AnswerLost),
        _ => ("late", Mishap::Late(millis(10..pick(&[300, LONGEST_DELAY.as_millis() as u64])))),
    };
    tally(&format!("to {whom}: {name}"));
    Some(mishap)
}

/// Whether the store crashes while it completes an upload. MinIO has then lost the parts, and made no object.
pub fn tear() -> bool {
    let mut weather = WEATHER.lock();
    if weather.mishaps == 0 || !one_in(weather.mishap_odds.min(20)) {
        return false;
    }
    weather.mishaps -= 1;
    tally("uploads that lost their parts");
    true
}

/// Whether a call of a batch function goes wrong.
pub fn whim() -> Option<Whim> {
    let mut weather = WEATHER.lock();
    if weather.whims == 0 || !one_in(10) {
        return None;
    }
    weather.whims -= 1;
    tally("functions that failed or were slow");
    Some(if one_in(2) { Whim::Fail } else { Whim::Dawdle(millis(500..6000)) })
}

/// Spreads many faults over a long job, of about so many `steps`.
pub fn storm(strikes: u64, mishaps: u64, steps: u64) {
    let (strike_odds, mishap_odds) = (steps / strikes, steps / mishaps);
    *WEATHER.lock() = Weather { focus: None, strikes, strike_odds, mishaps, mishap_odds, whims: 0 };
}

/// Nothing more goes wrong.
pub fn calm() {
    let mut weather = WEATHER.lock();
    (weather.strikes, weather.mishaps, weather.whims) = (0, 0, 0);
}

/// Waits for as long as a request travels. Half take no time, which is cheaper and another order of events.
pub async fn travel() {
    if one_in(2) {
        tokio::time::sleep(millis(0..12)).await;
    }
}
