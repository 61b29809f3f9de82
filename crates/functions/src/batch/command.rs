//! A batch `command`: lines in and lines out, as in Hadoop Streaming.

use std::borrow::Cow;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;

use slatemill_sdk::batch::{
    Block, BlockSource, JsonGroups, Lines, Mapper, Output, Reducer, RowSource, Sorted, Values,
};
use slatemill_sdk::{Error, Result};

use super::process::{exchange, take_reported};
use super::task::TaskInfo;
use crate::child::{Child, PollResult};
use crate::program::Program;

const BLOCK_BYTES: usize = 256 << 10;

/// Runs a map once for each file, whose name is in its environment, and a reducer once for each sorted stream.
pub(crate) struct CommandFunction {
    program: Program,
    task: TaskInfo,
    process: Option<Process>,
}

impl CommandFunction {
    pub(crate) fn new(mut program: Program, task: &TaskInfo) -> Result<Self> {
        task.variables().iter().for_each(|(name, value)| program.set_env(name, value));
        program.set_env("slatemill_source", &task.source);
        task.tables.iter().try_for_each(|table| table.show_to(&mut program))?;
        task.outputs.iter().for_each(|name| program.set_variable("output", name, &output_file(name)));
        Ok(Self { program, task: task.clone(), process: None })
    }

    fn start(&self, name: String) -> Result<Process> {
        let child =
            self.program.start().map_err(|error| if error.is_shortage() { error } else { error.of_job() })?;
        let outputs = self
            .task
            .outputs
            .iter()
            .map(|name| (name.clone(), child.working_folder().join(output_file(name))));
        Ok(Process { name, outputs: outputs.collect(), child, is_done: false, file: None, unsent_lines: 0 })
    }

    fn mapping(&mut self, file: &str) -> Result<&mut Process> {
        let process = match self.process.take() {
            Some(running) => running,
            None => {
                self.program.set_env("mapreduce_map_input_file", file);
                self.program.set_env("map_input_file", file);
                self.start(format!("{}, reading {file},", self.program.name))?
            }
        };
        Ok(self.process.insert(process))
    }

    /// Many a script would print a total for the key `None` if it were run with no input, so it is not.
    fn reduce_blocks(&self, mut next: impl FnMut(&mut Vec<u8>) -> Result, out: &mut Output<'_>) -> Result {
        let (mut block, mut process) = (Vec::new(), None);
        loop {
            block.clear();
            next(&mut block)?;
            if block.is_empty() {
                return process.map_or(Ok(()), |process: Process| process.finish(out));
            }
            let running = process.take().map_or_else(|| self.start(self.program.name.clone()), Ok)?;
            process.insert(running).send_lines(&block, out)?;
        }
    }
}

fn output_file(name: &str) -> String {
    format!(".output-{name}")
}

impl Mapper for CommandFunction {
    fn begin_file(&mut self, out: &mut Output<'_>) -> Result {
        self.finish(out)?;
        self.mapping(out.file()).map(drop)
    }

    fn map(&mut self, record: &[u8], out: &mut Output<'_>) -> Result {
        if !self.task.whole_file {
            return self.map_lines(Lines::new(&[record, b"\n"].concat()), out);
        }
        let process = self.mapping(out.file())?;
        process.file = Some((record.len(), process.write(record, out)?.len()));
        Ok(())
    }

    fn map_lines(&mut self, lines: Lines<'_>, out: &mut Output<'_>) -> Result {
        self.mapping(out.file())?.send_lines(lines.as_bytes(), out)
    }

    fn finish(&mut self, out: &mut Output<'_>) -> Result {
        self.process.take().map_or(Ok(()), |process| process.finish(out))
    }
}

impl Reducer for CommandFunction {
    fn reduce(&mut self, _: &[u8], _: &mut Values<'_, '_>, _: &mut Output<'_>) -> Result {
        Err(Error::new(format!("{} takes a whole sorted stream: call `reduce_all`", self.program.name)))
    }

    fn reduce_all(&mut self, input: &mut Sorted<'_>, out: &mut Output<'_>) -> Result {
        let next = |block: &mut Vec<u8>| {
            input
                .next_pairs()
                .map(|pairs| block.extend_from_slice(pairs.map_or(&[], |pairs| pairs.as_bytes())))
        };
        self.reduce_blocks(next, out)
    }

    fn reduce_rows(&mut self, input: &mut dyn RowSource, out: &mut Output<'_>) -> Result {
        let mut lines = JsonGroups { input, has_keys: false };
        self.reduce_blocks(|block| lines.read(block), out)
    }
}

/// One process, whose output is passed on whenever it is given input or waited for.
struct Process {
    name: String,
    child: Child,
    /// The file that it may write for each of the step's `outputs`.
    outputs: Vec<(String, PathBuf)>,
    /// The child has succeeded. Whatever input is left, it did not want.
    is_done: bool,
    /// The length of the whole file that it was given, and how much of that was not sent.
    file: Option<(usize, usize)>,
    unsent_lines: usize,
}

impl Process {
    fn send_lines(&mut self, lines: &[u8], out: &mut Output<'_>) -> Result {
        self.unsent_lines += Block::Lines(self.write(lines, out)?).count();
        Ok(())
    }

    /// Gives what is left if the child ends first.
    fn write<'a>(&mut self, mut input: &'a [u8], out: &mut Output<'_>) -> Result<&'a [u8]> {
        while !input.is_empty() && !self.is_done {
            self.poll_child(&mut input, out)?;
        }
        Ok(input)
    }

    fn finish(mut self, out: &mut Output<'_>) -> Result {
        self.child.close_stdin();
        while !self.is_done {
            self.poll_child(&mut &[][..], out)?;
        }
        let unread = self.child.take_unread()?;
        out.leave_unread(match self.file {
            // Any part of a whole file counts as reading it.
            Some((length, unsent)) => usize::from(length > 0 && unsent + unread.len() == length),
            None => self.unsent_lines + Block::Lines(&unread).count(),
        });
        for (name, path) in self.outputs.iter().filter(|(_, path)| path.exists()) {
            let (mut file, mut block) = (BufReader::new(File::open(path)?), Vec::new());
            while file.read_until(b'\n', &mut block)? > 0 {
                if block.len() >= BLOCK_BYTES || file.fill_buf()?.is_empty() {
                    block.extend(block.last().filter(|last| **last != b'\n').map(|_| b'\n'));
                    out.write_block(Some(name), Block::Lines(&without_crlf(&std::mem::take(&mut block))))?;
                }
            }
        }
        Ok(())
    }

    fn poll_child(&mut self, input: &mut &[u8], out: &mut Output<'_>) -> Result {
        let polled = exchange(&mut self.child, &self.name, input, out)?;
        out.write_lines(Lines::new(&without_crlf(self.child.lines().as_bytes())))?;
        if let PollResult::Ended(exit) = polled {
            self.child.kill();
            if !exit.is_ok {
                return Err(self.child.exit_error(format_args!("{} {exit}", self.name)));
            }
            self.is_done = true;
            let unended = self.child.unended();
            out.write_lines(Lines::new(unended.strip_suffix(b"\r").unwrap_or(unended)))?;
        }
        take_reported(&self.child, &self.name, out)
    }
}

fn without_crlf(lines: &[u8]) -> Cow<'_, [u8]> {
    if memchr::memchr(b'\r', lines).is_none() {
        return Cow::Borrowed(lines);
    }
    let mut plain = Vec::with_capacity(lines.len());
    for line in Lines::new(lines) {
        plain.extend_from_slice(line.strip_suffix(b"\r").unwrap_or(line));
        plain.push(b'\n');
    }
    Cow::Owned(plain)
}
