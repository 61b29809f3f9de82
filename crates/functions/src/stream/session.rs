//! The conversation with one process: requests go out while answers come in, one for each event, in order.

use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};
use std::{fmt, io};

use slatemill_sdk::stream::engine::Interruption;
use slatemill_sdk::{Error, quote};
use tokio_util::sync::CancellationToken;

use super::answer::Applied;
use super::duplicates::duplicate_key;
use super::request::RequestWriter;
use super::{CallBatch, answer};
use crate::child::{Child, ChildKind, Exit, POLL_TIMEOUT, PollResult};
use crate::program::Program;

/// Importing a module may load a model, so it gets this many times as long as a call does.
const IMPORT_ALLOWANCE: u32 = 10;
/// How long a silent command gets to show that it was only holding its answers back.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) enum CallOutcome {
    Answered,
    /// A call failed, and the step does not go on after that.
    Stopped,
    /// This call's answer has a key twice. Python has gone on from it, so the calls from here on must be made again.
    DuplicateKeys(usize),
    /// A command wants items for this call, and the reply would come after the later calls that it has been sent.
    ReadsItems(usize),
    Lost(ProcessLoss),
}

pub(super) struct ProcessLoss {
    /// The calls before this one have taken effect, and no others.
    pub unanswered: usize,
    pub failed_call: usize,
    pub is_hang: bool,
    pub is_clean_exit: bool,
    pub error: Error,
}

/// Why a process is of no more use.
enum ProcessFault {
    Ended(Exit),
    Hung(Duration),
    Unreadable(io::Error),
    /// It is quoted, with what is wrong with it.
    BadAnswer(String),
}

pub(super) struct Session {
    name: String,
    child_kind: ChildKind,
    child: Child,
    cancel: CancellationToken,
    deadline: Duration,
    answers: u64,
}

impl Session {
    pub(super) fn start(
        program: &Program,
        cancel: &CancellationToken,
        deadline: Duration,
    ) -> Result<Self, Interruption> {
        let mut may_retry = true;
        loop {
            let child = program.start().map_err(|error| match error.is_shortage() {
                true => Interruption::OutOfResources(error),
                false => Interruption::Broken(error),
            })?;
            let (name, child_kind, cancel) = (program.name.clone(), program.child_kind, cancel.clone());
            let mut session = Self { name, child_kind, child, cancel, deadline, answers: 0 };
            let fault = match child_kind {
                ChildKind::Command => None,
                // Python writes an empty line once it has found the function.
                ChildKind::Python => session.receive(&mut &[][..], deadline * IMPORT_ALLOWANCE)?,
            };
            match fault {
                None => return Ok(session),
                // One signal may have come from outside, and should not stop a job until it is edited.
                Some(ProcessFault::Ended(exit)) if exit.is_signal() && may_retry => may_retry = false,
                Some(fault) => return Err(session.broken(format_args!("could not be loaded: it {fault}"))),
            }
        }
    }

    pub(super) fn has_answered(&self) -> bool {
        self.answers > 0
    }

    pub(super) fn call(
        &mut self,
        batch: &mut CallBatch<'_>,
        calls: Range<usize>,
    ) -> Result<CallOutcome, Interruption> {
        let mut requests = RequestWriter::new(self.child_kind, batch, calls.clone());
        let mut next = calls.start;
        while next < calls.end {
            requests.write_ready(batch, next).map_err(|error| self.broken(error))?;
            let mut unsent = requests.unsent();
            let mut fault = self.receive(&mut unsent, self.deadline)?;
            requests.keep_last(unsent.len());

            let mut lines = self.child.lines();
            while next < requests.written()
                && let Some(line) = lines.next()
            {
                let refusal = duplicate_key(line).map(refuse_key);
                if refusal.is_some() && self.child_kind == ChildKind::Python && !batch.checks_keys {
                    return Ok(CallOutcome::DuplicateKeys(next));
                }
                match answer::apply(refusal.as_ref().map_or(line, String::as_bytes), next, batch) {
                    Ok(Applied::Read(_)) if self.child_kind == ChildKind::Command && !batch.is_serial => {
                        return Ok(CallOutcome::ReadsItems(next));
                    }
                    Ok(Applied::Read(reply)) => requests.write_reply(&reply),
                    Ok(Applied::Answer(ControlFlow::Continue(()))) => {
                        (next, self.answers) = (next + 1, self.answers + 1)
                    }
                    Ok(Applied::Answer(ControlFlow::Break(()))) => {
                        return self.check_misuse().map(|()| CallOutcome::Stopped);
                    }
                    Err(error) => {
                        fault = Some(ProcessFault::BadAnswer(format!("{}: {error}", quote(line))));
                        break;
                    }
                }
            }
            if let Some(fault) = fault {
                return self.diagnose_loss(&fault, next..calls.end).map(CallOutcome::Lost);
            }
            // There is no telling which answers belonged to which events.
            if let Some(extra) = lines.next() {
                let what = format!("{} wrote more lines than it was sent", self.name);
                let whole = format!("{what}, among them {}: write logs to stderr", quote(extra));
                let summary = format!("{what}: write logs to stderr");
                return Err(Interruption::Broken(self.child.exit_error(whole).with_summary(summary)));
            }
        }
        self.check_misuse().map(|()| CallOutcome::Answered)
    }

    /// Checks that a command gets as far as reading its input.
    pub(super) fn run_without_input(mut self) -> Result<(), Interruption> {
        self.child.close_stdin();
        match self.receive(&mut &[][..], self.deadline)? {
            Some(ProcessFault::Ended(exit)) if exit.is_ok => Ok(()),
            Some(fault) => Err(self.broken(format_args!("cannot run: with no input at all, it {fault}"))),
            None => Err(self.broken("writes to stdout before it is sent anything: write logs to stderr")),
        }
    }

    /// Sends `input` until at least one line has come back, or it is clear that none will.
    fn receive(
        &mut self,
        input: &mut &[u8],
        deadline: Duration,
    ) -> Result<Option<ProcessFault>, Interruption> {
        let mut idle = IdleTimer::new();
        loop {
            if self.cancel.is_cancelled() {
                return Err(Interruption::Cancelled);
            }
            match self.child.exchange(input) {
                Err(error) => return Ok(Some(ProcessFault::Unreadable(error))),
                Ok(PollResult::Ended(exit)) => return Ok(Some(ProcessFault::Ended(exit))),
                Ok(_) if !self.child.lines().as_bytes().is_empty() => return Ok(None),
                Ok(PollResult::Idle) if self.has_begun_another()? => idle = IdleTimer::new(),
                Ok(_) if idle.measure() > deadline => return Ok(Some(ProcessFault::Hung(deadline))),
                Ok(_) => {}
            }
        }
    }

    /// A misuse is the function's fault, and there is no telling which event has lost records by it.
    fn check_misuse(&mut self) -> Result<(), Interruption> {
        let Some(what) = self.child.noted().map_err(|error| self.broken(error))?.misuse else {
            return Ok(());
        };
        Err(Interruption::Broken(Error::public(format!("{} {what}", self.name))))
    }

    fn has_begun_another(&mut self) -> Result<bool, Interruption> {
        self.check_misuse()?;
        self.child.has_progressed().map_err(|error| self.broken(error))
    }

    fn diagnose_loss(
        &mut self,
        fault: &ProcessFault,
        unanswered: Range<usize>,
    ) -> Result<ProcessLoss, Interruption> {
        let is_hang = matches!(fault, ProcessFault::Hung(_));
        if is_hang && self.child_kind == ChildKind::Command {
            self.child.close_stdin();
            if self.receive(&mut &[][..], FLUSH_TIMEOUT)?.is_none() {
                return Err(self.broken("answers only when its input ends: flush stdout after each line"));
            }
        }
        let mut error = self.child.exit_error(format_args!("{} {fault}", self.name));
        if matches!(fault, ProcessFault::BadAnswer(_)) {
            error = error.with_summary(format_args!("{} wrote a line that is not a valid answer", self.name));
        }
        // Python's answers to the calls before the fatal one may have died with it.
        self.has_begun_another()?;
        let lost_answers = self.child.progress.saturating_sub(self.answers + 1) as usize;
        let failed_call = unanswered.start + lost_answers.min(unanswered.len() - 1);
        let is_clean_exit = matches!(fault, ProcessFault::Ended(exit) if exit.is_ok);
        Ok(ProcessLoss { unanswered: unanswered.start, failed_call, is_hang, is_clean_exit, error })
    }

    fn broken(&mut self, what: impl fmt::Display) -> Interruption {
        Interruption::Broken(self.child.exit_error(format_args!("{} {what}", self.name)))
    }
}

fn refuse_key(key: &[u8]) -> String {
    let key = quote(key);
    let error = format!(
        "the answer has the key {key} twice; a slate's keys come back as text, so use str(key) as the key"
    );
    serde_json::json!({"error": error, "summary": "its answer has a key twice"}).to_string()
}

impl fmt::Display for ProcessFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ended(exit) if exit.is_ok => write!(f, "{exit} without answering"),
            Self::Ended(exit) => exit.fmt(f),
            Self::Hung(deadline) => write!(f, "gave no answer within {deadline:?}"),
            Self::Unreadable(error) => write!(f, "could not be read: {error}"),
            Self::BadAnswer(what) => write!(f, "gave the answer {what}"),
        }
    }
}

/// Time spent waiting for a child. A pause of the whole machine or container is not held against it.
struct IdleTimer {
    total: Duration,
    measured: Instant,
}

impl IdleTimer {
    fn new() -> Self {
        Self { total: Duration::ZERO, measured: Instant::now() }
    }

    fn measure(&mut self) -> Duration {
        let before = std::mem::replace(&mut self.measured, Instant::now());
        self.total += (self.measured - before).min(2 * POLL_TIMEOUT);
        self.total
    }
}
