//! Batch functions in child processes. Blocks of lines go in and come out, and none is parsed here.

use serde_json::{Value, json};
use slatemill_sdk::batch::{Lines, Mapper, Output, Reducer, Sorted, Values};
use slatemill_sdk::{Error, Result};

use crate::child::{Child, Exit, Turn};
use crate::program::{Dialect, Program};
use crate::python::{Frame, Notes};

/// The attempt that a batch function is built for, as Hadoop Streaming's variables give it.
#[derive(Clone, Debug, Default)]
pub struct Task {
    /// `mapreduce_job_id`.
    pub job_id: String,
    /// `mapreduce_task_attempt_id`.
    pub attempt_id: String,
    /// `mapreduce_task_partition`: a map's split, or a reduce's partition.
    pub partition: u32,
    /// Whether a map's records are whole files.
    pub whole_file: bool,
}

impl Task {
    fn apply(&self, mut program: Program) -> Program {
        program.set_env("mapreduce_job_id", &self.job_id);
        program.set_env("mapreduce_task_attempt_id", &self.attempt_id);
        program.set_env("mapreduce_task_partition", &self.partition.to_string());
        program
    }
}

/// Runs a command once for each file, whose name is in its environment; and Python once for the task.
pub(crate) struct ChildMapper {
    program: Program,
    whole_file: bool,
    pipeline: Option<Pipeline>,
}

impl ChildMapper {
    pub(crate) fn new(program: Program, task: &Task) -> Self {
        Self { program: task.apply(program), whole_file: task.whole_file, pipeline: None }
    }

    fn pipeline(&mut self, file: &str) -> Result<&mut Pipeline> {
        let pipeline = match self.pipeline.take() {
            Some(running) => running,
            None => {
                let mut name = self.program.name.clone();
                // Python's one process is told of each file as it comes, and names it when it fails.
                if self.program.dialect == Dialect::Command {
                    self.program.set_env("mapreduce_map_input_file", file);
                    self.program.set_env("map_input_file", file);
                    name = format!("{name}, reading {file},");
                }
                Pipeline::start(&self.program, name)?
            }
        };
        Ok(self.pipeline.insert(pipeline))
    }
}

impl Mapper for ChildMapper {
    fn begin_file(&mut self, out: &mut Output<'_>) -> Result {
        if self.program.dialect == Dialect::Command {
            self.finish(out)?;
        }
        self.pipeline(out.file())?.configure(&json!({"file": out.file()}), out)
    }

    fn map(&mut self, record: &[u8], out: &mut Output<'_>) -> Result {
        if self.whole_file {
            return self.pipeline(out.file())?.send(Frame::Record, record, out);
        }
        self.map_lines(Lines::new(&[record, b"\n"].concat()), out)
    }

    fn map_lines(&mut self, lines: Lines<'_>, out: &mut Output<'_>) -> Result {
        self.pipeline(out.file())?.send(Frame::Lines, lines.as_bytes(), out)
    }

    fn finish(&mut self, out: &mut Output<'_>) -> Result {
        self.pipeline.take().map_or(Ok(()), |pipeline| pipeline.finish(out))
    }
}

/// Runs one process for each sorted stream.
pub(crate) struct ChildReducer(Program);

impl ChildReducer {
    pub(crate) fn new(program: Program, task: &Task) -> Self {
        Self(task.apply(program))
    }
}

impl Reducer for ChildReducer {
    fn reduce(&mut self, _: &[u8], _: &mut Values<'_, '_>, _: &mut Output<'_>) -> Result {
        Err(Error::new(format!("{} takes a whole sorted stream: call `reduce_all`", self.0.name)))
    }

    fn reduce_all(&mut self, input: &mut Sorted<'_>, out: &mut Output<'_>) -> Result {
        let settings = json!({"groupFields": input.group_fields()});
        // Many a script would print a total for the key `None` if it were run with no input.
        let Some(first) = input.next_pairs()? else { return Ok(()) };
        let mut pipeline = Pipeline::start(&self.0, self.0.name.clone())?;
        pipeline.configure(&settings, out)?;
        pipeline.send(Frame::Lines, first.as_bytes(), out)?;
        while let Some(pairs) = input.next_pairs()? {
            pipeline.send(Frame::Lines, pairs.as_bytes(), out)?;
        }
        pipeline.finish(out)
    }
}

/// One process, whose output is passed on whenever it is given input or waited for.
struct Pipeline {
    name: String,
    child: Child,
    /// Python's.
    notes: Option<Notes>,
    progress: u64,
    /// The child has succeeded. Whatever input is left, it did not want.
    is_done: bool,
}

impl Pipeline {
    fn start(program: &Program, name: String) -> Result<Self> {
        let (child, notes) = program.start()?;
        Ok(Self { name, child, notes, progress: 0, is_done: false })
    }

    /// Tells Python what a command finds in its environment or has no need of.
    fn configure(&mut self, settings: &Value, out: &mut Output<'_>) -> Result {
        if self.notes.is_none() {
            return Ok(());
        }
        self.send(Frame::Settings, settings.to_string().as_bytes(), out)
    }

    fn send(&mut self, frame: Frame, payload: &[u8], out: &mut Output<'_>) -> Result {
        let header = self.notes.is_some().then(|| frame.header(payload.len()));
        for mut input in header.iter().map(|header| &header[..]).chain([payload]) {
            while !input.is_empty() && !self.is_done {
                self.turn(&mut input, out)?;
            }
        }
        Ok(())
    }

    fn finish(mut self, out: &mut Output<'_>) -> Result {
        self.child.close_stdin();
        while !self.is_done {
            self.turn(&mut &[][..], out)?;
        }
        Ok(())
    }

    fn turn(&mut self, input: &mut &[u8], out: &mut Output<'_>) -> Result {
        out.check_cancelled()?;
        let turn = self.child.exchange(input).map_err(|error| Error::from(error).context(&self.name))?;
        out.write_lines(self.child.lines())?;
        match turn {
            Turn::Moved => out.keep_alive(),
            Turn::Idle => self.check_progress(out)?,
            Turn::Ended(exit) => self.end(exit, out)?,
        }
        if let Some(reported) = self.child.take_reported() {
            out.keep_alive();
            reported.iter().for_each(|(name, n)| out.count(name, n));
        }
        Ok(())
    }

    /// Python reads and writes in blocks, so a slow function can be at work long with its pipes at rest.
    fn check_progress(&mut self, out: &mut Output<'_>) -> Result {
        let progress = self.notes.as_ref().map_or(Ok(0), Notes::progress)?;
        if std::mem::replace(&mut self.progress, progress) != progress {
            out.keep_alive();
        }
        Ok(())
    }

    fn end(&mut self, exit: Exit, out: &mut Output<'_>) -> Result {
        if !exit.is_ok {
            return Err(Error::new(self.child.obituary(format_args!("{} {exit}", self.name))));
        }
        self.child.kill();
        if let Some(notes) = &self.notes {
            let early =
                || self.child.obituary(format_args!("{} {exit} before the end of its input", self.name));
            let counters = notes.counters()?.ok_or_else(early).map_err(Error::new)?;
            counters.iter().for_each(|(name, n)| out.count(name, *n));
        }
        self.is_done = true;
        out.write_lines(Lines::new(self.child.unended()))
    }
}
