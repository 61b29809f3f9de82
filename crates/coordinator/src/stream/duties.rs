//! What a job that is not to run still needs a worker for: publishing its last checkpoint, and deleting its state.

use std::time::Duration;

use jiff::Timestamp;

use super::{StreamCoordinator, later};
use crate::summary::warning;

/// How long a job that has stopped, or is being deleted, may take over them.
const PATIENCE: Duration = Duration::from_secs(60);

impl StreamCoordinator {
    /// Whether an epoch is wanted that takes in no events.
    pub(super) fn must_tidy(&self) -> bool {
        self.must_publish() || self.must_purge()
    }

    /// Whether the last checkpoint's marker or sink files may be missing, with no ordinary epoch coming to see to them.
    fn owes_publish(&self) -> bool {
        let unpublished = self.status.checkpoint.as_ref().is_some_and(|last| !last.published);
        unpublished && (self.health.is_halted() || !self.should_run())
    }

    pub(super) fn must_publish(&self) -> bool {
        self.owes_publish() && !self.publish_abandoned
    }

    /// A job that has had no epoch has stored nothing.
    pub(super) fn must_purge(&self) -> bool {
        let asked = self.job.spec.state.delete_with_job && self.deletion_deadline().is_some();
        asked && self.status.epoch.0 > 0 && !self.purge_is_over
    }

    /// Whether the latest epoch is there to delete the state.
    pub(super) fn is_purging(&self) -> bool {
        self.purging == Some(self.status.epoch)
    }

    /// Gives up what is past its deadline, and says whether that has passed.
    pub(super) fn abandon_overdue(&mut self) -> bool {
        self.owing_since = self.owes_publish().then(|| self.owing_since.unwrap_or(self.now));
        self.publish_abandoned &= self.owes_publish();
        let overdue = self.tidying_deadline().is_some_and(|time| time <= self.now);
        if overdue && self.must_publish() {
            let path = self.job.state_path();
            let message = format!("the last checkpoint under {path} may lack its marker and its sink files");
            self.effects.push(warning("PublishAbandoned", &message));
            self.publish_abandoned = true;
        }
        if overdue && self.must_purge() {
            let message = format!("the state under {} could not be deleted in time", self.job.state_path());
            self.effects.push(warning("StateLeft", &message));
            self.purge_is_over = true;
        }
        overdue
    }

    pub(super) fn tidying_deadline(&self) -> Option<Timestamp> {
        self.deletion_deadline().or(self.owing_since.map(|since| later(since, PATIENCE)))
    }

    pub(super) fn deletion_deadline(&self) -> Option<Timestamp> {
        self.job.metadata.deletion_timestamp.as_ref().map(|since| later(since.0, PATIENCE))
    }
}
