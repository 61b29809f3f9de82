//! An error that a worker reports, sorted by who has to act.

use serde::{Deserialize, Serialize};

/// Why a worker could not do its work.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// What the coordinator should do about it.
    pub blame: Blame,
    /// The thing, the cause and the mend. The first line stands alone in `kubectl get`; a long text loses its middle.
    pub message: String,
}

impl Failure {
    /// A failure with this blame.
    pub fn new(blame: Blame, message: impl ToString) -> Self {
        Self { blame, message: message.to_string() }
    }
}

/// Who has to act on a [`Failure`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Blame {
    /// A function failed, hung or ran out of memory or disk. Another try may work, and this one counts.
    Attempt,
    /// The job or its input is wrong, and another try would only repeat the error.
    Job,
    /// The store cannot be reached for now. It costs no attempt, and the job shows `Stalled`.
    StoreUnavailable,
    /// The store refuses the credentials or has no such bucket. It costs no attempt; the job shows `Stalled`, and
    /// the worker is replaced now and then so as to pick up a mended Secret. A local run stops.
    StoreRefused,
}
