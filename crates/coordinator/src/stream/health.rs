//! How a job's epochs have been failing, and so whether and when to try another.

use std::time::Duration;

use jiff::Timestamp;
use slatemill_protocol::{Failure, FailureKind};

use crate::machine::later;
use crate::{Cause, STORE_REFUSED, STORE_UNAVAILABLE};

/// The reason of `Stalled` when no further epoch is tried until the job is edited.
pub const HALTED: &str = "Halted";
/// The reason when an epoch has failed, and another may do better.
pub const EPOCH_FAILED: &str = "EpochFailed";

/// How many epochs in a row may lose a worker before it is more than bad luck.
const FAILURE_THRESHOLD: u32 = 3;
/// An epoch that has nothing to commit is sound once it has run this long.
const HEALTHY_AFTER: Duration = Duration::from_secs(10);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Health {
    /// Epochs that have failed since one last proved sound.
    failed_epochs: u32,
    last_failed: Timestamp,
    /// The last failure that a worker could name.
    failure: Option<Cause>,
    /// The last loss of a worker.
    loss: Option<Cause>,
}

impl Health {
    pub fn record_failed_epoch(&mut self, now: Timestamp) {
        self.failed_epochs += 1;
        self.last_failed = now;
    }

    pub fn record_failure(&mut self, failure: &Failure) {
        let reason = match failure.kind {
            FailureKind::Job => HALTED,
            FailureKind::Attempt => EPOCH_FAILED,
            FailureKind::StoreUnavailable => STORE_UNAVAILABLE,
            FailureKind::StoreRefused => STORE_REFUSED,
        };
        if !self.is_halted() {
            self.failure = Some(Cause::new(reason, &failure.message));
        }
    }

    pub fn record_loss(&mut self, cause: Cause) {
        self.loss = Some(cause);
    }

    /// The live epoch has shown that the job can run.
    pub fn reset(&mut self) {
        *self = Self::default();
    }

    /// When an epoch whose events have flowed since `flowing` will have done so, if there is any doubt.
    pub fn healthy_at(&self, flowing: Timestamp) -> Option<Timestamp> {
        (self.failed_epochs > 0 || self.failure.is_some()).then(|| later(flowing, HEALTHY_AFTER))
    }

    pub fn is_halted(&self) -> bool {
        self.failure.as_ref().is_some_and(|cause| cause.reason == HALTED)
    }

    pub fn keeps_failing(&self) -> bool {
        self.failed_epochs >= FAILURE_THRESHOLD
    }

    pub fn retry_at(&self) -> Timestamp {
        let tolerated = if self.failure.is_some() { 0 } else { FAILURE_THRESHOLD };
        let doublings = self.failed_epochs.saturating_sub(tolerated);
        let backoff = Duration::from_millis(500 << doublings.min(8)).min(LONGEST_BACKOFF);
        if doublings == 0 { Timestamp::MIN } else { later(self.last_failed, backoff) }
    }

    pub fn stall(&self) -> Option<Cause> {
        if self.failure.is_some() {
            return self.failure.clone();
        }
        let Cause { reason, message } = self.loss.as_ref().filter(|_| self.keeps_failing())?;
        Some(Cause::new(reason, format!("epochs keep ending before a checkpoint: {message}")))
    }
}
