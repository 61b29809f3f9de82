use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use tokio_util::task::AbortOnDropHandle;

use crate::folder::etag;
use crate::{Error, Location, Object, Result, Stores};

/// Smaller requests cost more than they save; larger ones gain nothing.
const REQUEST_BYTES: Range<u64> = 64 << 10..8 << 20;
const REQUESTS_AHEAD: u64 = 3;

/// An open object, read by ranges from any number of threads. Cheap to clone.
#[derive(Clone)]
pub struct Source(Arc<Opened>);

struct Opened {
    object: Object,
    medium: Medium,
}

enum Medium {
    File(File),
    S3(Stores),
}

impl Source {
    pub(crate) fn open(stores: &Stores, object: &Object) -> Result<Self> {
        let medium = match object.location.as_path() {
            Some(path) => Medium::File(File::open(path).map_err(|e| Error::from_io(&object.location, e))?),
            None => Medium::S3(stores.clone()),
        };
        Ok(Self(Arc::new(Opened { object: object.clone(), medium })))
    }

    /// Reads a file that is already open, such as a spill with no name. Errors call it `name`.
    pub fn from_file(file: File, name: Location) -> Result<Self> {
        let size = file.metadata().map_err(|e| Error::from_io(&name, e))?.len();
        Ok(Self(Arc::new(Opened { object: Object::unpinned(name, size), medium: Medium::File(file) })))
    }

    /// What is being read.
    pub fn object(&self) -> &Object {
        &self.0.object
    }

    /// Whether a read costs a system call rather than a request.
    pub fn is_local(&self) -> bool {
        matches!(self.0.medium, Medium::File(_))
    }

    /// Exactly the bytes of `range`. Blocks.
    pub fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let mut bytes = Vec::new();
        self.read_into(range, &mut bytes)?;
        Ok(bytes.into())
    }

    /// Like [`read`](Self::read), replacing what `bytes` held.
    pub fn read_into(&self, range: Range<u64>, bytes: &mut Vec<u8>) -> Result<()> {
        self.check(&range)?;
        match &self.0.medium {
            Medium::File(file) => {
                bytes.resize(range.end.saturating_sub(range.start) as usize, 0);
                self.read_file(file, range.start, bytes)
            }
            Medium::S3(stores) => {
                *bytes = stores.block_on(stores.s3.read(self.object(), range))?.into();
                Ok(())
            }
        }
    }

    /// Exactly the bytes of `range`.
    pub async fn fetch(&self, range: Range<u64>) -> Result<Bytes> {
        self.check(&range)?;
        match &self.0.medium {
            Medium::File(_) => {
                let this = self.clone();
                tokio::task::spawn_blocking(move || this.read(range)).await?
            }
            Medium::S3(stores) => stores.s3.read(self.object(), range).await,
        }
    }

    /// Reads `range` from start to end, holding about `read_ahead` bytes. Requests start at once, so streams
    /// that are opened together wait together. A local file is read straight into the caller's buffer.
    pub fn stream(&self, range: Range<u64>, read_ahead: usize) -> Reader {
        let request =
            (read_ahead as u64 / (REQUESTS_AHEAD + 1)).clamp(REQUEST_BYTES.start, REQUEST_BYTES.end);
        let mut reader = Reader {
            source: self.clone(),
            unasked: range,
            request,
            asked: VecDeque::new(),
            chunk: Bytes::new(),
        };
        reader.ask_ahead();
        reader
    }

    fn check(&self, range: &Range<u64>) -> Result<()> {
        if range.end > self.object().size { Err(Error::short(&self.object().location)) } else { Ok(()) }
    }

    fn read_file(&self, file: &File, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let Object { location, etag: pinned, .. } = self.object();
        let outcome = file.read_exact_at(buffer, offset);
        // Checked after the read, so that it vouches for these very bytes.
        if let Some(pinned) = pinned
            && *pinned != etag(&file.metadata().map_err(|e| Error::from_io(location, e))?)
        {
            return Err(Error::changed(location));
        }
        outcome.map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => Error::short(location),
            _ => Error::from_io(location, error),
        })
    }
}

/// A blocking reader of one range. Its errors hold an [`Error`]: see [`Error::from_io`].
pub struct Reader {
    source: Source,
    unasked: Range<u64>,
    request: u64,
    asked: VecDeque<(u64, AbortOnDropHandle<Result<Bytes>>)>,
    chunk: Bytes,
}

impl Reader {
    fn ask_ahead(&mut self) {
        let Medium::S3(stores) = &self.source.0.medium else { return };
        while !self.unasked.is_empty() && (self.asked.len() as u64) < REQUESTS_AHEAD {
            let range = self.unasked.start..self.unasked.end.min(self.unasked.start + self.request);
            self.unasked.start = range.end;
            let (start, source) = (range.start, self.source.clone());
            let request = stores.runtime.spawn(async move { source.fetch(range).await });
            self.asked.push_back((start, AbortOnDropHandle::new(request)));
        }
    }

    fn next_chunk(&mut self, stores: &Stores) -> Result<()> {
        self.chunk = Bytes::new();
        self.ask_ahead();
        let Some((start, request)) = self.asked.pop_front() else { return Ok(()) };
        self.chunk = stores.block_on(async { request.await? }).inspect_err(|_| {
            // A caller that reads on must not skip the bytes that failed.
            self.asked.clear();
            self.unasked.start = start;
        })?;
        self.ask_ahead();
        Ok(())
    }
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &self.source.0.medium {
            Medium::File(file) => {
                let length = self.unasked.end.saturating_sub(self.unasked.start).min(buffer.len() as u64);
                self.source.read_file(file, self.unasked.start, &mut buffer[..length as usize])?;
                self.unasked.start += length;
                Ok(length as usize)
            }
            Medium::S3(stores) => {
                if self.chunk.is_empty() {
                    self.next_chunk(&stores.clone())?;
                }
                let length = self.chunk.len().min(buffer.len());
                self.chunk.copy_to_slice(&mut buffer[..length]);
                Ok(length)
            }
        }
    }
}
