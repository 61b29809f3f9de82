//! An error that a worker reports, sorted by who has to act.
//!
//! Status and Events are copied to many places, so they never quote a record. A failure therefore has a public
//! message, which goes to the coordinator, and [`Private`] text, which goes only to the job's logs.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::JobLog;

/// Starts the line of a public message that says where its private text is.
const SEE_LOGS: &str = "\nThe details may quote a record, so they are only in the job's logs: ";

/// Why a worker could not do its work.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    /// The thing, the cause and the fix, with nothing from a record. The first line stands alone in `kubectl get`; a
    /// long text loses its middle.
    pub message: String,
    /// The whole text, if that says more than `message`.
    #[serde(skip)]
    whole: Option<Private>,
}

impl Failure {
    /// A failure whose `message` quotes no record and nothing that a function said.
    pub fn new(kind: FailureKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string(), whole: None }
    }

    /// A failure that reads as `summary` in status, and as `whole` in the job's logs.
    pub fn summarized(kind: FailureKind, summary: impl ToString, whole: impl ToString) -> Self {
        let (message, whole) = (summary.to_string(), whole.to_string());
        Self { kind, whole: (whole != message).then_some(Private(whole)), message }
    }

    /// Adds a colon and `detail` to the private text.
    pub fn with_detail(self, detail: impl Display) -> Self {
        Self::summarized(self.kind, &self.message, format_args!("{}: {detail}", self.reveal()))
    }

    /// Puts `place`, which is public, and a colon before both texts.
    pub fn at(self, place: impl Display) -> Self {
        let (summary, whole) = (&self.message, self.reveal());
        Self::summarized(self.kind, format_args!("{place}: {summary}"), format_args!("{place}: {whole}"))
    }

    pub fn has_detail(&self) -> bool {
        self.whole.is_some()
    }

    /// The whole text. It may quote a record.
    pub fn reveal(&self) -> &str {
        self.whole.as_ref().map_or(&self.message, Private::reveal)
    }

    /// Moves the whole text to `log`, under `source`. What is left says where to find it.
    pub fn logged(&self, log: &dyn JobLog, source: &str) -> Self {
        let see = self.has_detail().then(|| format!("{SEE_LOGS}slatemill logs JOB --task {source}"));
        let public = Self::new(self.kind, format_args!("{}{}", self.message, see.unwrap_or_default()));
        log.explain(source, &public.message, self.reveal());
        public
    }
}

/// Text that may quote a record. It cannot be displayed or serialized, so it reaches no message by accident.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Private(String);

impl Private {
    pub fn new(text: String) -> Self {
        Self(text)
    }

    /// The text, for the job's logs.
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Private {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Private(..)")
    }
}

/// Who has to act on a [`Failure`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FailureKind {
    /// A function failed, hung or ran out of memory or disk. Another try may work, and this one counts.
    Attempt,
    /// The job or its input is wrong, and another try would only repeat the error.
    Job,
    /// The store cannot be reached for now. It costs no attempt, and the job shows `Stalled`.
    StoreUnavailable,
    /// The store refuses the credentials or has no such bucket. It costs no attempt; the job shows `Stalled`, and
    /// the worker is replaced now and then so as to pick up a corrected Secret. A local run stops.
    StoreRefused,
}
