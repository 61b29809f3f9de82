//! Why a command did not succeed, sorted by exit code.

use std::fmt::Display;
use std::io;
use std::process::ExitCode;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The call or the job file is wrong.
    #[error("{0}")]
    Usage(String),
    /// The job, or the command, failed.
    #[error("{0}")]
    Failed(String),
    #[error("{0} was stopped before it finished; run it again to resume")]
    Interrupted(String),
}

impl Error {
    /// For `map_err`: an I/O error, after what was being done.
    pub fn io(doing: impl Display) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::Failed(format!("{doing}: {error}"))
    }

    pub fn usage(cause: impl ToString) -> Self {
        Self::Usage(cause.to_string())
    }

    pub fn failed(cause: impl ToString) -> Self {
        Self::Failed(cause.to_string())
    }

    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(match self {
            Self::Failed(_) => 1,
            Self::Usage(_) => 2,
            Self::Interrupted(_) => 130,
        })
    }
}
