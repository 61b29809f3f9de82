//! Why an attempt stops short.

use std::fmt::Display;

use arrow_schema::ArrowError;
use slatemill_formats::columns::ColumnError;
use slatemill_protocol::batch::AttemptId;
use slatemill_protocol::{Failure, FailureKind};
use slatemill_store::{Error, ErrorKind};

pub(crate) type Result<T = (), E = TaskError> = std::result::Result<T, E>;

#[derive(Debug, Clone)]
pub(crate) enum TaskError {
    Failed(Failure),
    /// What these winners wrote is missing or damaged, so their tasks must run again.
    Lost(Vec<AttemptId>),
}

impl TaskError {
    /// The job or its input is wrong. The message goes to status, so it quotes no record.
    pub fn job(message: impl Display) -> Self {
        Self::Failed(Failure::new(FailureKind::Job, message))
    }

    /// Another attempt may do better.
    pub fn attempt(message: impl Display) -> Self {
        Self::Failed(Failure::new(FailureKind::Attempt, message))
    }

    /// `last` is the error of the record that went past the `limit`.
    pub fn too_many_bad(limit: u32, last: &slatemill_sdk::Error) -> Self {
        let summary = last.summary().unwrap_or("the function failed");
        let failure = Failure::summarized(FailureKind::Job, summary, last);
        Self::Failed(
            failure.at(format_args!("more records are bad than maxDeadLetters ({limit}), such as this")),
        )
    }

    pub fn cancelled() -> Self {
        Self::attempt("the attempt was cancelled")
    }

    /// Classifies an error in reading the job's input, which will not come back or fix itself.
    pub fn input(error: Error) -> Self {
        match error.kind() {
            ErrorKind::NotFound | ErrorKind::Damaged => Self::job(error),
            _ => error.into(),
        }
    }

    /// Classifies an error of a sort or merge. A full scratch disk is no outage: waiting would not end it.
    pub fn scratch(error: Error) -> Self {
        if error.kind() == ErrorKind::Invalid { Self::job(error) } else { Self::attempt(error) }
    }

    /// Names the input in hand, unless the store is at fault.
    pub fn at(self, place: impl Display) -> Self {
        match self {
            Self::Failed(failure @ Failure { kind: FailureKind::Job | FailureKind::Attempt, .. }) => {
                Self::Failed(failure.at(place))
            }
            other => other,
        }
    }

    /// Classifies an error in reading what `writer` committed.
    pub fn reading(writer: AttemptId, error: Error) -> Self {
        if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Damaged | ErrorKind::Changed) {
            return error.into();
        }
        tracing::warn!("the output of {writer} is lost: {error}");
        Self::Lost(vec![writer])
    }
}

impl From<Failure> for TaskError {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl From<ColumnError> for TaskError {
    fn from(error: ColumnError) -> Self {
        Self::job(error)
    }
}

/// Its text may quote a value.
impl From<ArrowError> for TaskError {
    fn from(error: ArrowError) -> Self {
        Self::Failed(Failure::new(FailureKind::Job, "the rows cannot be processed").with_detail(error))
    }
}

impl From<Error> for TaskError {
    fn from(error: Error) -> Self {
        let kind = match error.kind() {
            ErrorKind::Unavailable => FailureKind::StoreUnavailable,
            ErrorKind::Refused => FailureKind::StoreRefused,
            ErrorKind::NotFound | ErrorKind::Damaged => FailureKind::Attempt,
            ErrorKind::Changed | ErrorKind::Invalid => FailureKind::Job,
        };
        Self::Failed(Failure::new(kind, error))
    }
}
