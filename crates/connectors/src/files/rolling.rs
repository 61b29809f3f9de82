//! A `files` sink with a format, partitions or a time to roll. Its rows are spooled as JSON, and become files when it rolls.

use std::collections::BTreeMap;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use jiff::Timestamp;
use parking_lot::Mutex;
use slatemill_crds::batch::OutputFormat;
use slatemill_formats::{
    JsonRows, LONGEST_FOLDER, LearnedColumns, extension, partition_folder, write_without,
};
use slatemill_runs::Cursor;
use slatemill_sdk::stream::{Event, Field};
use slatemill_store::Location;
use tempfile::{NamedTempFile, TempPath};

use super::sink::write_line;
use crate::spool::SpoolBuffer;
use crate::{
    Error, PendingOutput, Rejection, Result, RollingFolder, Sink, SinkWriter, SpoolTarget, WriterContext,
};

/// Rows become columns this much at a time.
const BLOCK_BYTES: usize = 256 << 10;
const HOUR: i64 = 3_600_000;

impl RollingFolder {
    /// What ends the names of its files.
    pub fn extension(&self) -> String {
        let (format, compression) = self.spec.encoding();
        extension(format, compression)
    }

    /// The columns of partitions are in no file.
    pub fn rows(&self) -> Result<JsonRows> {
        let mut types = self.spec.schema.clone();
        types.retain(|name, _| !self.spec.partition_by.contains(name));
        JsonRows::new(self.spec.encoding(), &types).map_err(|error| Error::Invalid(error.to_string()))
    }

    /// Writes a local file for each partition of a spool, and gives each with its folder. Blocks.
    pub fn write_files(
        &self,
        blocks: &mut impl Cursor,
        columns: &LearnedColumns,
        (scratch, memory): (&Path, usize),
    ) -> Result<Vec<(Location, TempPath)>> {
        let failed = |error| {
            slatemill_store::Error::from_io(format_args!("the scratch folder {}", scratch.display()), error)
        };
        let (rows, mut files, mut lines) = (self.rows()?, Vec::new(), Vec::new());
        let mut has_more = blocks.advance()?;
        while has_more {
            let partition = String::from_utf8_lossy(blocks.key()).into_owned();
            let folder =
                if partition.is_empty() { self.folder.clone() } else { self.folder.join(&partition)? };
            let (file, path) = NamedTempFile::with_prefix_in("sink-", scratch).map_err(failed)?.into_parts();
            let mut writer = rows.writer(BufWriter::new(file), &folder, columns, memory)?;
            while has_more && blocks.key() == partition.as_bytes() {
                lines.extend_from_slice(blocks.value());
                has_more = blocks.advance()?;
                if lines.len() >= BLOCK_BYTES || !has_more || blocks.key() != partition.as_bytes() {
                    writer.write(&lines)?;
                    lines.clear();
                }
            }
            writer.finish()?.flush().map_err(failed)?;
            files.push((folder, path));
        }
        Ok(files)
    }
}

impl Sink for RollingFolder {
    fn folder(&self) -> Option<&Location> {
        Some(&self.folder)
    }

    fn spool_target(&self) -> Option<SpoolTarget> {
        Some(SpoolTarget::Files(self.clone()))
    }

    fn open(&self, context: &WriterContext) -> Result<Box<dyn SinkWriter>> {
        Ok(Box::new(RollingWriter {
            sink: self.clone(),
            rows: self.rows()?,
            partition_members: self.spec.partition_by.iter().map(|name| Field::member(name)).collect(),
            columns: Mutex::default(),
            has_new_columns: false.into(),
            spool: SpoolBuffer::new(context),
        }))
    }
}

struct RollingWriter {
    sink: RollingFolder,
    rows: JsonRows,
    partition_members: Vec<Field>,
    columns: Mutex<LearnedColumns>,
    has_new_columns: AtomicBool,
    spool: SpoolBuffer,
}

/// One partition's rows among some events.
#[derive(Default)]
struct Block {
    lines: Vec<u8>,
    /// Each row's event, and where its line starts.
    rows: Vec<(usize, usize)>,
}

impl RollingWriter {
    /// Appends the event's folders to `path`, and says whether its value has any of their columns.
    fn partition_of(
        &self,
        event: &Event,
        path: &mut String,
        clock: &mut (i64, [String; 2]),
    ) -> Result<bool, String> {
        let mut has_own = false;
        for (name, member) in self.sink.spec.partition_by.iter().zip(&self.partition_members) {
            let own = event.value().get(member);
            has_own |= own.is_some();
            let value = match (own, name.as_str()) {
                (Some(own), _) if own.is_null() => None,
                (Some(own), _) => {
                    Some(own.as_key().ok_or_else(|| {
                        format!("its {name}, which partitionBy names, is a list or an object")
                    })?)
                }
                (None, "key") => Some(event.key().into()),
                (None, "date" | "hour") => {
                    if clock.0 != event.time().div_euclid(HOUR) {
                        let time =
                            Timestamp::from_millisecond(event.time()).map_err(|_| "its time has no date")?;
                        *clock = (
                            event.time().div_euclid(HOUR),
                            ["%F", "%H"].map(|format| time.strftime(format).to_string()),
                        );
                    }
                    Some(clock.1[usize::from(name == "hour")].as_str().into())
                }
                (None, _) => {
                    return Err(format!("it has no {name}, which partitionBy names; give it one, or null"));
                }
            };
            let folder = partition_folder(name, value.as_deref());
            if folder.len() > LONGEST_FOLDER {
                return Err(format!(
                    "its {name} is too long for a folder's name, which has {LONGEST_FOLDER} bytes"
                ));
            }
            path.extend([if path.is_empty() { "" } else { "/" }, &folder]);
        }
        Ok(has_own)
    }

    fn write_row(&self, event: &Event, has_partition_columns: bool, out: &mut Vec<u8>) {
        let (value, spec) = (event.value(), &self.sink.spec);
        match (spec.format, value.as_str()) {
            (None, _) => return write_line(out, event),
            (Some(OutputFormat::Lines), Some(text)) => out.extend_from_slice(text.as_bytes()),
            _ if has_partition_columns => write_without(value.as_bytes(), &spec.partition_by, out),
            _ => out.extend_from_slice(value.as_bytes()),
        }
        out.push(b'\n');
    }

    /// Spools those of `rows` that fit the columns, and finds the others by halving. Their lines end at `end`.
    fn spool_fitting(
        &self,
        partition: &str,
        (lines, end): (&[u8], usize),
        rows: &[(usize, usize)],
        rejected: &mut Vec<Rejection>,
    ) -> Result {
        let own = &lines[rows[0].1..end];
        match (self.admit(own), rows) {
            (Ok(()), _) => self.spool.push(partition, own)?,
            (Err(cause), [(index, _)]) => rejected.push(Rejection { index: *index, cause }),
            (Err(_), _) => {
                let (first, second) = rows.split_at(rows.len() / 2);
                self.spool_fitting(partition, (lines, second[0].1), first, rejected)?;
                self.spool_fitting(partition, (lines, end), second, rejected)?;
            }
        }
        Ok(())
    }

    fn admit(&self, lines: &[u8]) -> Result<(), String> {
        if !self.rows.is_typed() {
            return Ok(());
        }
        let known = self.columns.lock().clone();
        if let Some(widened) = self.rows.check(lines, &known, &self.sink.folder).map_err(|error| error.0)? {
            // Another thread may have widened them meanwhile.
            self.columns.lock().widen(&widened).map_err(|error| error.0)?;
            self.has_new_columns.store(true, Ordering::Relaxed);
        }
        Ok(())
    }
}

impl SinkWriter for RollingWriter {
    fn write(&self, events: &[Event], _: &mut Vec<u8>) -> Result<Vec<Rejection>> {
        let (mut blocks, mut rejected) = (BTreeMap::<String, Block>::new(), Vec::new());
        let mut clock = (i64::MIN, Default::default());
        for (index, event) in events.iter().enumerate() {
            let mut partition = String::new();
            match self.partition_of(event, &mut partition, &mut clock) {
                Ok(_) if self.rows.is_typed() && !event.value().as_bytes().starts_with(b"{") => {
                    rejected.push(Rejection {
                        index,
                        cause: "its value is no object, and so no row; put a map before the sink".into(),
                    });
                }
                Ok(has_partition_columns) => {
                    let Block { lines, rows } = blocks.entry(partition).or_default();
                    rows.push((index, lines.len()));
                    self.write_row(event, has_partition_columns, lines);
                }
                Err(cause) => rejected.push(Rejection { index, cause }),
            }
        }
        for (partition, Block { lines, rows }) in &blocks {
            self.spool_fitting(partition, (lines, lines.len()), rows, &mut rejected)?;
        }
        Ok(rejected)
    }

    fn take_new_columns(&self) -> Option<LearnedColumns> {
        self.has_new_columns.swap(false, Ordering::Relaxed).then(|| self.columns.lock().clone())
    }

    fn set_columns(&self, columns: &LearnedColumns) {
        columns.clone_into(&mut self.columns.lock());
    }

    fn pending_bytes(&self) -> u64 {
        self.spool.bytes()
    }

    fn prepare_commit(&self) -> PendingOutput {
        PendingOutput { spool: self.spool.take(), ..PendingOutput::default() }
    }
}
