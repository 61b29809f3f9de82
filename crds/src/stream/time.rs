//! Running a stream in the order of its events' times.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Duration;

/// Updaters take events in time order, and timers fire, as the watermark passes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct EventTime {
    /// How far an event's time may lie before the latest that its source or partition has given. More is late.
    pub max_delay: Duration,
    /// After this long with nothing to read, and at least `maxDelay`, a source or partition no longer holds the
    /// watermark back.
    pub idle_timeout: Duration,
    /// How far past the clock an event's time may lie. Further is that event's failure.
    pub max_ahead: Duration,
    /// What happens to a late event. It is counted as `lateEvents` in any case.
    pub late: Late,
}

impl Default for EventTime {
    fn default() -> Self {
        let [max_delay, idle_timeout, max_ahead] = [5, 60, 3600].map(Duration::from_secs);
        Self { max_delay, idle_timeout, max_ahead, late: Late::default() }
    }
}

/// What happens to a late event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Late {
    /// It is applied, out of order if need be.
    #[default]
    Process,
    /// It is left out.
    Drop,
    /// It goes to the stream `<source>.errors` and to `dead-letters/` under `state.path`, whatever `onError` is.
    DeadLetter,
}
