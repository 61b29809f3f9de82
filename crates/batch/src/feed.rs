//! Giving files to a map function.

use slatemill_crds::Form;
use slatemill_crds::batch::InputFormat;
use slatemill_input::FileReader;
use slatemill_sdk::batch::{Lines, Mapper, Output};
use slatemill_store::Location;

use crate::halt::{Halt, Result};
use crate::running::Running;

pub(crate) struct Feed<'a> {
    running: &'a Running<'a>,
    mapper: Box<dyn Mapper>,
    root: Location,
    /// The stored bytes of the files that are done, and of all.
    done_bytes: u64,
    total_bytes: u64,
    records: u64,
}

impl<'a> Feed<'a> {
    pub fn new(running: &'a Running<'a>, total_bytes: u64) -> Result<Self> {
        Ok(Self {
            running,
            mapper: running.mapper()?,
            root: running.root()?,
            done_bytes: 0,
            total_bytes,
            records: 0,
        })
    }

    /// Maps a file's records, stopping at the first line end after `most_bytes`.
    pub fn file(&mut self, mut file: FileReader, mut most_bytes: usize, out: &mut Output<'_>) -> Result {
        let name = file.object().location.display_from(&self.root);
        if out.file() != name {
            out.set_file(&name);
            self.mapper.begin_file(out).map_err(|error| self.blame(error, &name))?;
        }
        if self.running.spec().input.format == InputFormat::WholeFile {
            let content = file.read_whole().map_err(Halt::input)?;
            self.records += 1;
            self.mapper.map(&content, out).map_err(|error| self.blame(error, &name))?;
            most_bytes = 0;
        }
        while most_bytes > 0
            && let Some(block) = file.next_block().map_err(Halt::input)?
        {
            let beyond = block.bytes.get(most_bytes..).and_then(|rest| memchr::memchr(b'\n', rest));
            let bytes = beyond.map_or(block.bytes, |end| &block.bytes[..=most_bytes + end]);
            let first_line = block.first_line;
            self.records += block.lines;
            most_bytes = most_bytes.saturating_sub(bytes.len());
            self.mapper.map_lines(Lines::new(bytes), out).map_err(|error| match error.record() {
                Some(index) => {
                    self.blame(error, &format!("{name}, {}", file.place(first_line + index as u64)))
                }
                None => self.blame(error, &name),
            })?;
            self.advance(&file)?;
        }
        out.flush().map_err(|error| self.blame(error, &name))?;
        self.advance(&file)?;
        self.done_bytes += file.bytes_read();
        Ok(())
    }

    pub fn finish(mut self, out: &mut Output<'_>) -> Result {
        self.mapper.finish(out).and_then(|()| out.flush()).map_err(|error| self.blame(error, out.file()))?;
        self.running.count("mapInputRecords", self.records);
        Ok(())
    }

    fn advance(&self, file: &FileReader) -> Result {
        // The rest is for sorting and storing.
        const MAPPING_SHARE: f32 = 0.9;
        let read = (self.done_bytes + file.bytes_read()) as f32 / self.total_bytes.max(1) as f32;
        self.running.watch.set_progress(read * MAPPING_SHARE);
        self.running.pulse()
    }

    fn blame(&self, error: slatemill_sdk::Error, place: &str) -> Halt {
        let function = &self.running.spec().map;
        // A child process lags behind what it is fed, so only its host knows which file it failed on.
        let is_placed =
            matches!(function.form(), Form::Command(_) | Form::Python(_)) && !self.running.has_failed();
        let halt = self.running.blame(function, error);
        if is_placed { halt } else { halt.at(place) }
    }
}
