//! The worker's side of what it shares with the modules in `python/`.

use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::Deserialize;
use tempfile::NamedTempFile;

macro_rules! sources {
    ($($name:literal),*) => {
        [
            ("slatemill.py", include_bytes!("../python/slatemill/__init__.py")),
            ("slatemill_extension.abi3.so", include_bytes!(concat!(env!("OUT_DIR"), "/slatemill_extension.so"))),
            $((concat!("slatemill_", $name, ".py"), include_bytes!(concat!("../python/slatemill_", $name, ".py")))),*
        ]
    };
}

pub(crate) const SOURCES: [(&str, &[u8]); 22] = sources![
    "batch",
    "batch_calls",
    "batch_context",
    "concurrent",
    "context",
    "host",
    "items",
    "join",
    "packages",
    "pairs",
    "results",
    "rows",
    "sql",
    "sql_combiners",
    "sql_rules",
    "sql_tree",
    "stream",
    "stream_context",
    "stream_groups",
    "values"
];

/// What a frame to or from a Python child holds.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum FrameKind {
    /// JSON that applies to the frames after it.
    Settings = b'S',
    /// Lines, each with its end.
    Lines = b'L',
    /// One record, which may have line ends of its own.
    Record = b'R',
    /// One record, which is not text.
    Bytes = b'B',
    /// Rows, as lines of JSON.
    Json = b'J',
    /// Rows, as an Arrow stream of one batch.
    Arrow = b'A',
    /// Groups of sorted records, as lines: a count for each group in JSON, and then each one's key and values. A count above 0
    /// says how often its one value comes, and any other is minus the number of its values. The first group has no key, since
    /// it is the rest of the last frame's last.
    Values = b'V',
    /// The order of the rows in the frames before it, one for each source, as JSON.
    Groups = b'G',
    /// JSON that begins a batch task.
    Task = b'T',
    /// Ends a batch task. The child's holds JSON.
    End = b'E',
    /// From the child: the name, in JSON, of the output that the frames after it are for.
    Output = b'O',
    /// From the child: a record that it has failed on and gone past, as JSON.
    Rejected = b'X',
    /// From the child: a file of `ctx.open`, as JSON.
    File = b'F',
}

const HEADER_BYTES: usize = 9;

impl FrameKind {
    /// What goes before a payload of `length` bytes.
    pub(crate) fn header(self, length: usize) -> [u8; HEADER_BYTES] {
        let mut header = [self as u8; HEADER_BYTES];
        header[1..].copy_from_slice(&(length as u64).to_le_bytes());
        header
    }
}

/// The whole frames at the start of `bytes`: each one's kind and payload, and the length of all up to its end.
pub(crate) fn frames(bytes: &[u8]) -> impl Iterator<Item = (u8, &[u8], usize)> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let ([kind, length @ ..], rest) = bytes[end..].split_first_chunk::<HEADER_BYTES>()?;
        let payload = rest.get(..u64::from_le_bytes(*length) as usize)?;
        end += HEADER_BYTES + payload.len();
        Some((*kind, payload, end))
    })
}

/// A file that a Python child maps into its memory, so that it can show its progress without a system
/// call, and so that the figure outlives a crash. It, or a process that it has started, appends each note
/// as a line of JSON.
#[derive(Debug)]
pub(crate) struct ReportFile(NamedTempFile);

/// What has been noted. A line holds one member, and the first of each counts.
#[derive(Default, Deserialize)]
pub(crate) struct ProcessReport {
    /// How the function used its `ctx` where that loses records, in words that follow its name.
    pub misuse: Option<String>,
    /// Why a batch function is about to exit.
    pub failure: Option<PythonFailure>,
}

/// What status may say of an exception.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PythonFailure {
    /// Its type and its place in the code.
    pub summary: String,
    /// Which of a map's records it was at, from 0.
    pub record: Option<u64>,
    /// Whether the job is at fault, so that another attempt would do no better.
    pub is_of_job: bool,
}

const PROGRESS_BYTES: usize = size_of::<u64>();

impl ReportFile {
    pub(crate) fn create(folder: &Path) -> io::Result<Self> {
        let file = NamedTempFile::with_prefix_in("notes-", folder)?;
        // Written out, because a full disk would otherwise show up as SIGBUS in the child.
        file.as_file().write_all_at(&[0; PROGRESS_BYTES], 0)?;
        Ok(Self(file))
    }

    pub(crate) fn path(&self) -> &Path {
        self.0.path()
    }

    /// Rises while a batch function works. For a stream function, the number of calls that it has begun.
    pub(crate) fn progress(&self) -> io::Result<u64> {
        let mut bytes = [0; PROGRESS_BYTES];
        self.0.as_file().read_exact_at(&mut bytes, 0)?;
        Ok(u64::from_ne_bytes(bytes))
    }

    pub(crate) fn read(&self) -> io::Result<ProcessReport> {
        let file = self.0.as_file();
        let mut lines = vec![0; (file.metadata()?.len() as usize).saturating_sub(PROGRESS_BYTES)];
        file.read_exact_at(&mut lines, PROGRESS_BYTES as u64)?;
        let notes = serde_json::Deserializer::from_slice(&lines).into_iter().map_while(Result::ok);
        Ok(notes.fold(ProcessReport::default(), |first, next: ProcessReport| ProcessReport {
            misuse: first.misuse.or(next.misuse),
            failure: first.failure.or(next.failure),
        }))
    }
}
