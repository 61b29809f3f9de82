//! The two kinds of failure.

use std::fmt::Display;

use slatemill_protocol::{Failure, FailureKind};

/// The job or its files are wrong.
pub(crate) fn of_job(cause: impl Display) -> Failure {
    Failure::new(FailureKind::Job, cause)
}

/// Another try may do better.
pub(crate) fn of_attempt(cause: impl Display) -> Failure {
    Failure::new(FailureKind::Attempt, cause)
}
