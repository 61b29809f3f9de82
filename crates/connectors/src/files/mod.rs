//! The `files` source and sink, in a bucket or a folder. The source's ledger has a record of each file that it has met.

mod context;
mod cursor;
mod enumerator;
mod identity;
mod ledger;
mod listing;
mod merge;
mod observer;
mod prefix;
mod queue;
mod reader;
mod remote;
mod rolling;
mod scan_loop;
mod scanner;
mod server;
mod sink;
mod text;
mod upgrade;
mod working_set;
mod writers;

use std::sync::Arc;

use slatemill_crds::stream::{FileSink, SinkSpec, SourceSpec};
use slatemill_formats::Pattern;
use slatemill_store::Location;

use self::context::FileSet;
use self::reader::FilesReader;
use self::server::FileServer;
pub use self::sink::FolderSink;
use crate::{
    ReaderContext, Result, RollingFolder, ServerContext, Sink, Source, SourceKind, SourceReader, SpecContext,
    SplitServer,
};

pub const SOURCE: SourceKind = SourceKind {
    build: source,
    ledger_prefix: "$files/",
    ledger_ttl: None,
    position_field: Some("bookmarks"),
    state_name: "the position of the files source",
    has_records: false,
    has_watermark_per_origin: false,
    has_overlapping_origins: true,
    is_pushed: false,
};

fn source(source: &SourceSpec, context: &SpecContext) -> Result<Option<Arc<dyn Source>>> {
    let Some(spec) = source.files.clone() else { return Ok(None) };
    let (root, path) = (context.root.clone(), context.expand(&spec.path)?);
    let wildcard = path.find(['*', '?', '[', '{']);
    let plain = wildcard.map_or(&*path, |at| &path[..path[..at].rfind('/').map_or(0, |slash| slash + 1)]);
    let (pattern, folder) = (Pattern::new(&root, &path)?, root.resolve(plain)?);
    let (name, format, input) = (source.name.clone(), source.format, source.file_input());
    let files = FileSet { name, spec, format, input, root, pattern, folder };
    Ok(Some(Arc::new(files)))
}

impl Source for FileSet {
    fn would_read(&self, location: &Location) -> bool {
        self.pattern.matches(location)
    }

    fn open(&self, context: ReaderContext) -> Result<Box<dyn SourceReader>> {
        Ok(Box::new(FilesReader::start(self.clone(), context)?))
    }

    fn split_server(&self, context: ServerContext) -> Option<Box<dyn SplitServer>> {
        Some(Box::new(FileServer::new(self.clone(), context)?))
    }
}

pub fn sink(spec: &SinkSpec, context: &SpecContext) -> Result<Option<Arc<dyn Sink>>> {
    let Some(files) = &spec.files else { return Ok(None) };
    let folder = context.resolve(&files.path)?;
    Ok(Some(match files {
        FileSink {
            format: None, compression: None, roll_after: None, roll_size: None, partition_by, ..
        } if partition_by.is_empty() => Arc::new(FolderSink(folder)),
        _ => Arc::new(RollingFolder { folder, spec: files.clone() }),
    }))
}
