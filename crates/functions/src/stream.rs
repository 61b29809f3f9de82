//! Stream functions in child processes: finds the event that a crash or a hang is due to, replaces the
//! process, and goes on with the other events.

mod answer;
mod calls;
mod duplicates;
mod items;
mod request;
mod session;

use std::ops::{ControlFlow, Range};
use std::time::Duration;

use slatemill_sdk::Error;
use slatemill_sdk::stream::Event;
use slatemill_sdk::stream::engine::{BatchMap, BatchUpdate, Effects, Interruption, Slates, StoredEntries};
use tokio_util::sync::CancellationToken;

use crate::child::ChildKind;
use crate::program::Program;
use calls::{CallBatch, CallState};
use session::{CallOutcome, ProcessLoss, Session};

enum PendingCalls {
    Run(Range<usize>),
    /// The process died during this call. That may have been the kernel's doing or an earlier call's, so the
    /// event fails only if it also kills a new process that has seen nothing else.
    Retry(usize),
    Fail(usize, Error),
}

/// Keeps one process running for a step.
pub(crate) struct Supervisor {
    program: Program,
    cancel: CancellationToken,
    deadline: Duration,
    session: Option<Session>,
    /// The program is known to be able to run, so its failures are those of events.
    is_known_to_run: bool,
    has_had_duplicate_keys: bool,
    has_read_items: bool,
    /// Whether it has several events in hand at once, so that its progress does not show which was fatal.
    is_grouped: bool,
}

impl Supervisor {
    pub(crate) fn new(program: Program, cancel: &CancellationToken, deadline: Duration) -> Self {
        // Python shows that it can run each time it starts.
        let is_known_to_run = program.child_kind == ChildKind::Python;
        let cancel = cancel.clone();
        Self {
            program,
            cancel,
            deadline,
            session: None,
            is_known_to_run,
            has_had_duplicate_keys: false,
            has_read_items: false,
            is_grouped: false,
        }
    }

    pub(crate) fn grouped_if(self, is_grouped: bool) -> Self {
        Self { is_grouped, ..self }
    }

    fn run<'a>(
        &mut self,
        events: &'a [Event<'a>],
        state: Option<CallState<'a>>,
        out: &'a mut Effects,
    ) -> Result<(), Interruption> {
        let (checks_keys, is_serial) = (self.has_had_duplicate_keys, self.has_read_items);
        let mut batch = CallBatch { events, state, out, checks_keys, is_serial };
        // A stack, with the earliest events on top.
        let mut todo = vec![PendingCalls::Run(0..batch.events.len())];
        while let Some(work) = todo.pop() {
            batch.roll_back();
            let (calls, is_retry) = match work {
                PendingCalls::Run(calls) if calls.is_empty() => continue,
                PendingCalls::Run(calls) => (calls, false),
                PendingCalls::Retry(call) => {
                    self.session = None;
                    (call..call + 1, true)
                }
                PendingCalls::Fail(call, _) if batch.defers(call) => continue,
                PendingCalls::Fail(call, error) => match batch.out.fail_with(call as u32, &error) {
                    ControlFlow::Continue(()) => continue,
                    ControlFlow::Break(()) => break,
                },
            };
            match self.call(&mut batch, calls.clone())? {
                CallOutcome::Answered => {}
                CallOutcome::Stopped => break,
                CallOutcome::DuplicateKeys(call) => {
                    (batch.checks_keys, self.has_had_duplicate_keys) = (true, true);
                    todo.push(PendingCalls::Run(call..calls.end));
                }
                CallOutcome::ReadsItems(call) => {
                    (batch.is_serial, self.has_read_items) = (true, true);
                    todo.push(PendingCalls::Run(call..calls.end));
                }
                CallOutcome::Lost(ProcessLoss { unanswered, .. }) if self.is_grouped && calls.len() > 1 => {
                    let middle = unanswered.midpoint(calls.end);
                    todo.extend([middle..calls.end, unanswered..middle].map(PendingCalls::Run));
                }
                CallOutcome::Lost(ProcessLoss { unanswered, failed_call, is_hang, error, .. }) => {
                    todo.push(PendingCalls::Run(failed_call + 1..calls.end));
                    todo.push(if is_retry || is_hang {
                        PendingCalls::Fail(failed_call, error)
                    } else {
                        PendingCalls::Retry(failed_call)
                    });
                    todo.push(PendingCalls::Run(unanswered..failed_call));
                }
            }
        }
        Ok(())
    }

    /// Keeps the process only if it has answered everything that it was asked.
    fn call(&mut self, batch: &mut CallBatch<'_>, calls: Range<usize>) -> Result<CallOutcome, Interruption> {
        let mut session = self.session.take().map_or_else(|| self.start(), Ok)?;
        let outcome = session.call(batch, calls)?;
        self.is_known_to_run |= session.has_answered();
        match &outcome {
            CallOutcome::Answered => self.session = Some(session),
            CallOutcome::Lost(loss) if !self.is_known_to_run && loss.is_clean_exit => {
                return Err(Interruption::Broken(loss.error.clone()));
            }
            CallOutcome::Lost(_) if !self.is_known_to_run => self.check_it_runs()?,
            CallOutcome::Lost(_)
            | CallOutcome::Stopped
            | CallOutcome::DuplicateKeys(_)
            | CallOutcome::ReadsItems(_) => {}
        }
        Ok(outcome)
    }

    /// Tells a command that cannot run at all, which must not cost any event, from one whose very first
    /// event is a bad one.
    fn check_it_runs(&mut self) -> Result<(), Interruption> {
        self.start()?.run_without_input()?;
        self.is_known_to_run = true;
        Ok(())
    }

    fn start(&self) -> Result<Session, Interruption> {
        Session::start(&self.program, &self.cancel, self.deadline)
    }
}

impl BatchMap for Supervisor {
    fn load(&mut self) -> Result<(), Interruption> {
        // A command says nothing until it is given an event, so only its end shows that it could start.
        if !self.is_known_to_run {
            self.check_it_runs()?;
        }
        self.start().map(|session| self.session = Some(session))
    }

    fn map(&mut self, events: &[Event], out: &mut Effects) -> Result<(), Interruption> {
        self.run(events, None, out)
    }
}

impl BatchUpdate for Supervisor {
    fn load(&mut self) -> Result<(), Interruption> {
        BatchMap::load(self)
    }

    fn update(
        &mut self,
        events: &[Event],
        slate_of: &[u32],
        slates: &mut Slates,
        stored: &mut dyn StoredEntries,
        out: &mut Effects,
    ) -> Result<(), Interruption> {
        let state = Some(CallState { slate_of, slates, stored });
        self.run(events, state, out)
    }
}
