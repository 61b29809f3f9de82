//! What a job that is not to run still needs a worker for: publishing its last checkpoint, marking its
//! `state.path` as stopped, and cleaning up when it is deleted.

use std::time::Duration;

use jiff::Timestamp;
use slatemill_crds::StreamJobStatus;
use slatemill_protocol::FailureKind;
use slatemill_protocol::stream::{Ending, Epoch, Orders};

use super::health::Health;
use super::state::JobState;
use crate::Effect;
use crate::machine::later;
use crate::summary::warning;

/// How long a job that has stopped, or is being deleted, may take over them.
const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Shutdown {
    /// Since when a job that is not to run has had a checkpoint to publish.
    unpublished_since: Option<Timestamp>,
    pub publish_abandoned: bool,
    /// Whether `state.path` may show the job as active, so that another could take it for dead once it has stopped.
    seems_active: bool,
    /// The last epoch that began in order to publish or clean up.
    epoch: Option<Epoch>,
    /// The last epoch that began in order to clean up. A new coordinator begins another, which does no harm.
    cleaning: Option<Epoch>,
    /// Whether the clean-up of a deleted job is done, or given up on.
    cleaning_is_over: bool,
}

impl Shutdown {
    pub fn resume(status: &StreamJobStatus) -> Self {
        Self { seems_active: !status.leases.is_empty(), ..Self::default() }
    }

    /// Notes what the epoch that has just begun is for, and says whether that is the shutdown.
    pub fn record_epoch(&mut self, state: &JobState, health: &Health) -> bool {
        let epoch = state.status.epoch;
        self.cleaning = (self.must_clean_up(state) && !self.must_publish(state, health)).then_some(epoch);
        self.epoch = self.needs_epoch(state, health).then_some(epoch);
        self.seems_active |= self.epoch.is_none();
        self.epoch.is_some()
    }

    /// Whether an epoch is wanted that takes in no events.
    pub fn needs_epoch(&self, state: &JobState, health: &Health) -> bool {
        self.must_publish(state, health) || self.must_clean_up(state)
    }

    /// Whether there is a checkpoint to publish, or state to mark as stopped, with no ordinary epoch coming.
    fn owes_publish(&self, state: &JobState, health: &Health) -> bool {
        let keeps_state = state.status.checkpoint.is_some() && !state.is_deleted();
        (is_unpublished(state) || (self.seems_active && keeps_state))
            && (health.is_halted() || !state.should_run())
    }

    pub fn must_publish(&self, state: &JobState, health: &Health) -> bool {
        self.owes_publish(state, health) && !self.publish_abandoned
    }

    /// A job that has had no epoch has stored nothing.
    pub fn must_clean_up(&self, state: &JobState) -> bool {
        state.is_deleted() && state.status.epoch.0 > 0 && !self.cleaning_is_over
    }

    pub fn must_purge(&self, state: &JobState) -> bool {
        self.must_clean_up(state) && state.job.spec.state.delete_with_job
    }

    /// Whether the latest epoch is there to clean up.
    pub fn is_cleaning_up(&self, state: &JobState) -> bool {
        self.cleaning == Some(state.status.epoch)
    }

    /// Records what the latest epoch has done or cannot do. `is_first` says that this report ends the epoch.
    pub fn record_ending(
        &mut self,
        state: &JobState,
        ending: &Ending,
        is_first: bool,
    ) -> Option<Effect<Orders>> {
        match ending {
            Ending::Drained if is_first && self.is_cleaning_up(state) => self.cleaning_is_over = true,
            Ending::Drained | Ending::Finished if is_first => self.seems_active = false,
            Ending::NotOwner(cause) if self.is_cleaning_up(state) => {
                return self.abandon_cleaning(state, cause);
            }
            Ending::NotOwner(_) => (self.seems_active, self.publish_abandoned) = (false, true),
            Ending::Failed(failure) if self.is_cleaning_up(state) && failure.kind == FailureKind::Job => {
                return self.abandon_cleaning(state, &failure.message);
            }
            // Another epoch would fail in the same way, and the job can publish once it is edited.
            Ending::Failed(failure)
                if self.epoch == Some(state.status.epoch)
                    && failure.kind == FailureKind::Job
                    && !state.is_deleted() =>
            {
                self.seems_active = false;
                return self.abandon_publishing(state);
            }
            // The mark gets one try, so that a job whose state cannot be read still stops at once.
            Ending::Failed(_) if self.epoch == Some(state.status.epoch) => self.seems_active = false,
            _ => {}
        }
        None
    }

    fn abandon_publishing(&mut self, state: &JobState) -> Option<Effect<Orders>> {
        let was_due = !std::mem::replace(&mut self.publish_abandoned, true) && is_unpublished(state);
        let path = state.job.state_path();
        let message = format!("the last checkpoint under {path} may lack its marker and its sink files");
        was_due.then(|| warning("PublishAbandoned", &message))
    }

    fn abandon_cleaning(&mut self, state: &JobState, cause: &str) -> Option<Effect<Orders>> {
        let path = state.job.state_path();
        let (reason, left) = match self.must_purge(state) {
            true => ("StateLeft", format!("the state under {path} could not be deleted")),
            false => ("CleanUpAbandoned", format!("{path} may still name this job as its owner")),
        };
        let was_due = self.must_clean_up(state);
        self.cleaning_is_over = true;
        let uploads = "unfinished multipart uploads may be left there and in the sinks' folders";
        was_due.then(|| warning(reason, &format!("{left}, and {uploads}: {cause}")))
    }

    /// Gives up what is past its deadline, and says whether that has passed.
    pub fn abandon_overdue(
        &mut self,
        state: &JobState,
        health: &Health,
        effects: &mut Vec<Effect<Orders>>,
        now: Timestamp,
    ) -> bool {
        self.unpublished_since =
            self.owes_publish(state, health).then(|| self.unpublished_since.unwrap_or(now));
        self.publish_abandoned &= self.owes_publish(state, health);
        let overdue = self.deadline(state).is_some_and(|time| time <= now);
        if overdue && self.must_publish(state, health) {
            effects.extend(self.abandon_publishing(state));
        }
        if overdue && self.must_clean_up(state) {
            effects
                .extend(self.abandon_cleaning(state, &format!("no worker finished it within {TIMEOUT:?}")));
        }
        overdue
    }

    pub fn deadline(&self, state: &JobState) -> Option<Timestamp> {
        let deleted = state.job.metadata.deletion_timestamp.as_ref().map(|time| time.0);
        deleted.or(self.unpublished_since).map(|since| later(since, TIMEOUT))
    }
}

/// Whether the last checkpoint's marker or sink files may be missing.
fn is_unpublished(state: &JobState) -> bool {
    state.status.checkpoint.as_ref().is_some_and(|last| !last.published)
}
