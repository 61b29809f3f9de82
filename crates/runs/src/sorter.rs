//! Sorting and merging more than memory holds.

use rustix::process::{Resource, getrlimit};
use slatemill_store::{Error, Result};

use crate::buffer::MOST_BYTES;
use crate::{Cursor, Extent, ExtentMerge, Merge, Run, Scan, Scratch, SortBuffer, SortBufferCursor};

/// What one input of a merge needs at least: a block, compressed and decompressed, and some read-ahead.
const INPUT_BYTES: usize = 512 << 10;
/// Keeps several merges at once within the usual limit of 1,024 open files.
const USUAL_INPUTS: usize = 128;
/// A merge takes more only with this much memory, and this much of the process's limit on open files, for each.
const AMPLE_INPUT_BYTES: usize = 2 << 20;
const AMPLE_OPEN_FILES: u64 = 64;

fn fan_in(memory: usize, open_files: u64) -> usize {
    let ample = (memory / AMPLE_INPUT_BYTES).min((open_files / AMPLE_OPEN_FILES) as usize);
    (memory / INPUT_BYTES).clamp(4, USUAL_INPUTS).max(ample)
}

/// Spilled runs in input order. They are merged as they pile up, like the digits of a counter, so that few
/// files are open and each record is rewritten only a logarithmic number of times.
struct Spills {
    scratch: Scratch,
    memory: usize,
    fan_in: usize,
    /// Each with the number of merges behind it.
    runs: Vec<(u32, Run)>,
}

impl Spills {
    fn new(scratch: Scratch, memory: usize) -> Self {
        let open_files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self { scratch, memory, fan_in: fan_in(memory, open_files), runs: Vec::new() }
    }

    fn push(&mut self, run: Run) -> Result<()> {
        self.runs.push((0, run));
        while let Some(first) = self.runs.len().checked_sub(self.fan_in)
            && self.runs[first].0 == self.runs[self.runs.len() - 1].0
        {
            self.merge_from(first)?;
        }
        Ok(())
    }

    fn merge_from(&mut self, first: usize) -> Result<()> {
        let level = self.runs[first].0 + 1;
        let scans = self.runs[first..].iter().map(|(_, run)| run.whole().scan(0));
        let merged = self.scratch.spill(self.merge(scans.collect()))?;
        self.runs.splice(first.., [(level, merged)]);
        Ok(())
    }

    fn merge(&self, inputs: Vec<Scan>) -> ExtentMerge {
        ExtentMerge::new(inputs, &self.scratch, self.memory)
    }

    fn scans(&mut self) -> Result<Vec<Scan>> {
        while self.runs.len() > self.fan_in {
            self.merge_from((self.runs.len() - self.fan_in).max(self.fan_in - 1))?;
        }
        Ok(self.runs.iter().map(|(_, run)| run.whole().scan(0)).collect())
    }
}

/// Merges any number of extents in about `memory` bytes, through `scratch` if there are too many to read at
/// once. Of equal keys, those of earlier extents come first. Extents are taken only as they are needed.
pub fn merge_extents<E: From<Error>>(
    extents: impl IntoIterator<Item = Result<Extent, E>>,
    scratch: impl Into<Scratch>,
    memory: usize,
) -> Result<ExtentMerge, E> {
    let mut spills = Spills::new(scratch.into(), memory);
    let mut extents = extents.into_iter().peekable();
    loop {
        // Only what the last merge has no room for is written twice.
        let excess = extents.size_hint().0.saturating_sub(spills.fan_in);
        let count = if excess == 0 { spills.fan_in } else { excess.min(spills.fan_in) };
        let group: Vec<Extent> = extents.by_ref().take(count).collect::<Result<_, E>>()?;
        let read_ahead = memory / 2 / group.len().max(1);
        let scans = group.into_iter().map(|extent| extent.scan(read_ahead)).collect();
        if extents.peek().is_none() {
            let mut inputs = spills.scans()?;
            inputs.extend(scans);
            return Ok(spills.merge(inputs));
        }
        spills.push(spills.scratch.spill(spills.merge(scans))?)?;
    }
}

/// A stable sort by section and key, of any number of records, in bounded memory.
pub struct Sorter {
    buffer: SortBuffer,
    memory: usize,
    spills: Spills,
    spilled_bytes: u64,
}

impl Sorter {
    /// Holds about `memory` bytes of records, and spills the rest to `scratch`.
    pub fn new(scratch: impl Into<Scratch>, memory: usize) -> Self {
        let spills = Spills::new(scratch.into(), memory / 2);
        Self { buffer: SortBuffer::default(), memory: memory.clamp(1, MOST_BYTES), spills, spilled_bytes: 0 }
    }

    /// Sorts in `buffer`, whose records are dropped. Memory that has been used before costs no page faults.
    #[must_use]
    pub fn in_buffer(self, mut buffer: SortBuffer) -> Self {
        buffer.clear();
        Self { buffer, ..self }
    }

    pub fn into_buffer(self) -> SortBuffer {
        self.buffer
    }

    /// What its records would take in memory, which is more than they take in a run.
    pub fn bytes(&self) -> u64 {
        self.spilled_bytes + self.buffer.bytes() as u64
    }

    /// Adds a record, spilling first if the sorter is full.
    #[inline]
    pub fn push(&mut self, section: u32, key: &[u8], value: &[u8]) -> Result<()> {
        if self.buffer.bytes() >= self.memory {
            self.spill()?;
        }
        self.buffer.push(section, key, value)
    }

    #[cold]
    fn spill(&mut self) -> Result<()> {
        let run = self.spills.scratch.spill(self.buffer.sorted())?;
        self.spilled_bytes = self.bytes();
        self.buffer.clear();
        self.spills.push(run)
    }

    /// All the records, in order. Those still in memory never touch the disk.
    pub fn finish(&mut self) -> Result<Merge<SorterInput<'_>>> {
        let scans = Some(self.spills.scans()?).filter(|scans| !scans.is_empty());
        let spilled = scans.map(|scans| SorterInput::Spilled(Box::new(self.spills.merge(scans))));
        Ok(Merge::new(spilled.into_iter().chain([SorterInput::InMemory(self.buffer.sorted())]).collect()))
    }
}

pub enum SorterInput<'a> {
    Spilled(Box<ExtentMerge>),
    InMemory(SortBufferCursor<'a>),
}

macro_rules! either {
    ($input:expr, $method:ident) => {
        match $input {
            SorterInput::Spilled(spills) => spills.$method(),
            SorterInput::InMemory(sorted) => sorted.$method(),
        }
    };
}

impl Cursor for SorterInput<'_> {
    #[inline]
    fn advance(&mut self) -> Result<bool> {
        either!(self, advance)
    }

    #[inline]
    fn section(&self) -> u32 {
        either!(self, section)
    }

    #[inline]
    fn key(&self) -> &[u8] {
        either!(self, key)
    }

    #[inline]
    fn value(&self) -> &[u8] {
        either!(self, value)
    }
}

#[test]
fn only_a_merge_with_ample_memory_and_open_files_takes_over_128_inputs() {
    let cases = [(1, 1 << 20), (200, 1 << 20), (7000, 1024), (7000, 1 << 20)];
    assert_eq!(cases.map(|(mib, open_files)| fan_in(mib << 20, open_files)), [4, 128, 128, 3500]);
}
