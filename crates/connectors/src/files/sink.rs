//! JSON Lines, which wait on local disk for the checkpoint that publishes them.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use slatemill_sdk::stream::Event;
use slatemill_store::Location;

use crate::{PendingOutput, Rejection, Result, Sink, SinkWriter, WriterContext, push_string};

/// Publishes a file in this folder for each member and checkpoint that has events.
pub struct FolderSink(pub Location);

impl Sink for FolderSink {
    fn folder(&self) -> Option<&Location> {
        Some(&self.0)
    }

    fn open(&self, context: &WriterContext) -> Result<Box<dyn SinkWriter>> {
        let (scratch, buffer_bytes) = (context.scratch.clone(), context.buffer_bytes);
        Ok(Box::new(FolderWriter { scratch, buffer_bytes, ..FolderWriter::default() }))
    }
}

#[derive(Default)]
struct FolderWriter {
    scratch: PathBuf,
    buffer_bytes: usize,
    file: Mutex<Option<File>>,
    bytes: AtomicU64,
}

impl SinkWriter for FolderWriter {
    fn write(&self, events: &[Event], buffer: &mut Vec<u8>) -> Result<Vec<Rejection>> {
        for event in events {
            write_line(buffer, event);
            if buffer.len() > self.buffer_bytes {
                self.flush(buffer)?;
            }
        }
        Ok(Vec::new())
    }

    fn flush(&self, buffer: &mut Vec<u8>) -> Result {
        if buffer.is_empty() {
            return Ok(());
        }
        let mut spool = self.file.lock();
        let file = spool.take().map_or_else(|| tempfile::tempfile_in(&self.scratch), Ok);
        file.and_then(|file| spool.insert(file).write_all(buffer)).map_err(|error| {
            let what = format!("keeping sink lines in the scratch folder {}", self.scratch.display());
            slatemill_store::Error::from_io(what, error)
        })?;
        self.bytes.fetch_add(buffer.len() as u64, Ordering::Relaxed);
        buffer.clear();
        buffer.shrink_to(2 * self.buffer_bytes);
        Ok(())
    }

    fn pending_bytes(&self) -> u64 {
        self.bytes.load(Ordering::Relaxed)
    }

    fn prepare_commit(&self) -> PendingOutput {
        self.bytes.store(0, Ordering::Relaxed);
        PendingOutput { file: self.file.lock().take(), ..PendingOutput::default() }
    }
}

#[inline]
pub(super) fn write_line(out: &mut Vec<u8>, event: &Event) {
    out.extend_from_slice(b"{\"key\":");
    push_string(out, event.key());
    out.extend_from_slice(b",\"value\":");
    out.extend_from_slice(event.value().as_bytes());
    out.extend_from_slice(b",\"time\":");
    out.extend_from_slice(itoa::Buffer::new().format(event.time()).as_bytes());
    out.extend_from_slice(b"}\n");
}
