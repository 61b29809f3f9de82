//! A batch `python` or `sql` function. Its process serves one task at a time, and lives on for the next.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::RecordBatch;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use slatemill_crds::Function;
use slatemill_formats::{columns, ipc};
use slatemill_sdk::batch::{Block, Lines, Mapper, Output, Reducer, RowGroups, RowSource, Sorted, Values};
use slatemill_sdk::{Error, Result};

use super::process::{exchange, take_reported};
use super::table::TableFile;
use super::task::TaskInfo;
use super::values::values_frame;
use crate::FunctionObserver;
use crate::child::{Child, Exit, PollResult};
use crate::credentials::masked;
use crate::program::Program;
use crate::python::{FrameKind, PythonFailure};

/// The processes that have finished a task well. One whose task failed or was revoked is killed instead, since what
/// its function has gathered belongs to no result.
#[derive(Debug, Default)]
pub(crate) struct ProcessPool(Mutex<Vec<Child>>);

impl ProcessPool {
    /// Should it not start, the first task says why.
    pub(crate) fn start_ahead(&self, program: &Program) {
        self.0.lock().extend(program.start().ok());
    }
}

/// What to do about some Python packages.
#[derive(Clone, Copy, Debug, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub enum PackageRequest {
    /// Give an exact version of each that these requirements lead to.
    Resolve,
    /// Give the folder in which these versions belong.
    Locate,
    /// Install them there.
    Install,
}

pub(crate) struct PythonFunction {
    program: Program,
    observer: Arc<dyn FunctionObserver>,
    pool: Arc<ProcessPool>,
    function: Function,
    task: TaskInfo,
    running: Option<RunningTask>,
}

impl PythonFunction {
    pub(crate) fn new(
        program: Program,
        observer: Arc<dyn FunctionObserver>,
        pool: &Arc<ProcessPool>,
        function: &Function,
        task: &TaskInfo,
    ) -> Self {
        Self {
            program,
            observer,
            pool: pool.clone(),
            function: function.clone(),
            task: task.clone(),
            running: None,
        }
    }

    /// Runs a task that has no input. `request` has its `role`, and what that needs.
    pub(crate) fn ask(mut self, request: Value, out: &mut Output<'_>) -> Result {
        self.begin(request, out)?;
        self.finish(out)
    }

    fn begin(&mut self, mut request: Value, out: &mut Output<'_>) -> Result<&mut RunningTask> {
        let task = &self.task;
        let idle = std::iter::from_fn(|| self.pool.0.lock().pop())
            .find_map(|mut child| child.is_running().then_some(child));
        let mut child = idle.map_or_else(|| self.program.start(), Ok)?;
        child.writes_frames = true;
        child.observe(self.observer.clone());
        let outputs =
            [(None, task.is_typed)].into_iter().chain(task.outputs.iter().map(|name| (Some(name), true)));
        let settings = json!({
            "function": self.function, "env": BTreeMap::from(task.variables()), "sources": task.sources, "source": task.source,
            "outputs": Vec::from_iter(outputs), "tables": TableFile::describe(&task.tables), "keyFields": task.key_fields, "by": task.by,
            "hasRows": task.has_rows, "combine": task.combine, "rejects": task.rejects, "memory": task.memory,
        });
        settings.as_object().into_iter().flatten().for_each(|(name, value)| request[name] = value.clone());
        let running = RunningTask {
            name: self.program.name.clone(),
            child,
            output: None,
            ended: None,
            has_exited: false,
            is_spoilt: task.is_trial,
        };
        let running = self.running.insert(running);
        running.send(FrameKind::Task, request.to_string().as_bytes(), out)?;
        task.schemas
            .iter()
            .try_for_each(|schema| running.send_rows(&RecordBatch::new_empty(schema.clone()), out))?;
        Ok(running)
    }

    fn mapping(&mut self, out: &mut Output<'_>) -> Result<&mut RunningTask> {
        match self.running {
            Some(ref mut running) => Ok(running),
            None => self.begin(json!({"role": "map"}), out),
        }
    }
}

impl Mapper for PythonFunction {
    fn begin_file(&mut self, out: &mut Output<'_>) -> Result {
        let settings = json!({"file": out.file()}).to_string();
        self.mapping(out)?.send(FrameKind::Settings, settings.as_bytes(), out)
    }

    fn map(&mut self, record: &[u8], out: &mut Output<'_>) -> Result {
        if !self.task.whole_file {
            return self.map_lines(Lines::new(&[record, b"\n"].concat()), out);
        }
        let frame = if self.task.bytes { FrameKind::Bytes } else { FrameKind::Record };
        self.mapping(out)?.send(frame, record, out)
    }

    fn map_lines(&mut self, lines: Lines<'_>, out: &mut Output<'_>) -> Result {
        self.map_block(Block::Lines(lines.as_bytes()), out)
    }

    fn map_block(&mut self, block: Block<'_>, out: &mut Output<'_>) -> Result {
        match block {
            Block::Lines(lines) => self.mapping(out)?.send(FrameKind::Lines, lines, out),
            Block::Json(lines) => self.mapping(out)?.send(FrameKind::Json, lines, out),
            Block::Rows(rows) => self.mapping(out)?.send_rows(&rows, out),
        }
    }

    fn finish(&mut self, out: &mut Output<'_>) -> Result {
        // A query gives the columns of its answer also for no rows.
        if self.function.sql.is_some() {
            self.mapping(out)?;
        }
        let Some(running) = self.running.take() else { return Ok(()) };
        let idle = running.finish(out)?;
        self.pool.0.lock().extend(idle);
        Ok(())
    }
}

impl Reducer for PythonFunction {
    fn reduce(&mut self, _: &[u8], _: &mut Values<'_, '_>, _: &mut Output<'_>) -> Result {
        Err(Error::new(format!("{} takes a whole sorted stream: call `reduce_all`", self.program.name)))
    }

    fn reduce_all(&mut self, input: &mut Sorted<'_>, out: &mut Output<'_>) -> Result {
        let fields = input.group_fields();
        // A key of one field needs no padding.
        let next = if fields == 1 { Sorted::next_lines } else { Sorted::next_pairs };
        let Some(first) = next(input)? else { return Ok(()) };
        let running = self.begin(json!({"role": "reduce", "groupFields": fields}), out)?;
        let mut key = None;
        running.send(FrameKind::Values, &values_frame(first, fields, &mut key), out)?;
        while let Some(pairs) = next(input)? {
            running.send(FrameKind::Values, &values_frame(pairs, fields, &mut key), out)?;
        }
        self.finish(out)
    }

    fn reduce_rows(&mut self, input: &mut dyn RowSource, out: &mut Output<'_>) -> Result {
        let mut next = input.next()?;
        if next.is_none() && self.function.sql.is_none() {
            return Ok(());
        }
        let running = self.begin(json!({"role": "reduce"}), out)?;
        while let Some(RowGroups { rows, runs }) = next {
            rows.iter().try_for_each(|rows| running.send_rows(rows, out))?;
            let runs = json!(Vec::from_iter(runs.iter().map(|run| (run.source, run.rows, run.is_first))));
            running.send(FrameKind::Groups, runs.to_string().as_bytes(), out)?;
            next = input.next()?;
        }
        self.finish(out)
    }
}

/// A process with a task in hand. Its frames are taken whenever it is given input or waited for.
struct RunningTask {
    name: String,
    child: Child,
    /// The output that its frames are for.
    output: Option<String>,
    ended: Option<TaskEnd>,
    has_exited: bool,
    /// Whether its function holds something that must not reach another task.
    is_spoilt: bool,
}

#[derive(Deserialize)]
struct TaskEnd {
    counters: BTreeMap<String, i64>,
    /// Whether the process waits for another task.
    stays: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rejection {
    record: u64,
    summary: String,
    message: String,
    is_undone: bool,
}

#[derive(Deserialize)]
struct OpenedFile {
    name: String,
    path: PathBuf,
}

impl RunningTask {
    fn send(&mut self, frame: FrameKind, payload: &[u8], out: &mut Output<'_>) -> Result {
        self.send_parts(frame, &[payload], out)
    }

    fn send_parts(&mut self, frame: FrameKind, parts: &[&[u8]], out: &mut Output<'_>) -> Result {
        let header = frame.header(parts.iter().map(|part| part.len()).sum());
        for mut bytes in [&header[..]].into_iter().chain(parts.iter().copied()) {
            while !bytes.is_empty() && !self.has_exited {
                self.poll_child(&mut bytes, out)?;
            }
        }
        Ok(())
    }

    fn send_rows(&mut self, rows: &RecordBatch, out: &mut Output<'_>) -> Result {
        let parts = ipc::encode_in_parts(rows)?;
        self.send_parts(FrameKind::Arrow, &Vec::from_iter(parts.iter().map(|part| &part[..])), out)
    }

    /// Gives the process, if it can serve another task.
    fn finish(mut self, out: &mut Output<'_>) -> Result<Option<Child>> {
        self.send(FrameKind::End, &[], out)?;
        while !self.has_exited && !self.ended.as_ref().is_some_and(|end| end.stays) {
            self.poll_child(&mut &[][..], out)?;
        }
        self.child.await_end_of_stderr();
        self.check_misuse()?;
        take_reported(&self.child, &self.name, out)?;
        self.ended.iter().flat_map(|end| &end.counters).for_each(|(name, n)| out.count(name, *n));
        Ok((!self.has_exited && !self.is_spoilt).then_some(self.child))
    }

    fn poll_child(&mut self, input: &mut &[u8], out: &mut Output<'_>) -> Result {
        let polled = exchange(&mut self.child, &self.name, input, out)?;
        self.take_frames(out)?;
        match polled {
            PollResult::Progressed => {}
            PollResult::Idle => self.check_misuse()?,
            PollResult::Ended(exit) => self.end(exit)?,
        }
        take_reported(&self.child, &self.name, out)
    }

    fn take_frames(&mut self, out: &mut Output<'_>) -> Result {
        for (kind, payload) in self.child.frames() {
            let is = |frame: FrameKind| kind == frame as u8;
            if is(FrameKind::Lines) {
                out.write_block(self.output.as_deref(), Block::Lines(payload))?;
            } else if is(FrameKind::Arrow) {
                let rows = columns::normalized(&ipc::decode(payload)?);
                let rows = rows.map_err(|error| Error::public(format!("{}: {error}", self.name)).of_job())?;
                out.write_block(self.output.as_deref(), Block::Rows(rows))?;
            } else if is(FrameKind::Output) {
                self.output = serde_json::from_slice(payload)?;
            } else if is(FrameKind::Rejected) {
                let Rejection { record, summary, message, is_undone } = serde_json::from_slice(payload)?;
                self.is_spoilt |= !is_undone;
                out.sink().reject(
                    record,
                    Error::new(masked(message)).with_summary(masked(summary)),
                    is_undone,
                )?;
            } else if is(FrameKind::File) {
                let OpenedFile { name, path } = serde_json::from_slice(payload)?;
                out.sink().add_file(&name, &path)?;
            } else {
                self.ended = Some(serde_json::from_slice(payload)?);
            }
        }
        Ok(())
    }

    fn check_misuse(&self) -> Result {
        self.child.noted()?.misuse.map_or(Ok(()), |what| Err(Error::public(format!("{} {what}", self.name))))
    }

    fn end(&mut self, exit: Exit) -> Result {
        self.child.kill();
        self.check_misuse()?;
        self.has_exited = true;
        let what = format!("{} {exit}", self.name);
        match (exit.is_ok, self.child.noted()?.failure) {
            (true, _) if self.ended.is_some() => Ok(()),
            (true, _) => Err(self.child.exit_error(format_args!("{what} before the end of its input"))),
            (false, None) => Err(self.child.exit_error(&what)),
            (false, Some(PythonFailure { summary, is_of_job: true, .. })) => {
                let summary = format!("{}: {}", self.name, masked(summary));
                Err(self.child.exit_error(&self.name).with_summary(summary).of_job())
            }
            (false, Some(PythonFailure { summary, record, .. })) => {
                let error =
                    self.child.exit_error(&what).with_summary(format_args!("{what}: {}", masked(summary)));
                Err(record.into_iter().fold(error, Error::at_task_record))
            }
        }
    }
}
