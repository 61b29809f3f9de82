//! Slates from a checkpoint, with no job running.

use std::io;
use std::ops::ControlFlow;

use slatemill_state::CheckpointReader;

use crate::error::Error;
use crate::slate_page::SlateVisitor;

pub(super) fn for_each(
    checkpoint: &CheckpointReader,
    step: &str,
    prefix: &str,
    mut visit: impl SlateVisitor,
) -> Result<(), Error> {
    let mut stopped = None;
    let walked = checkpoint.for_each(step, |key, slate| {
        stopped = match key.starts_with(prefix).then(|| visit(key, slate)) {
            None if key < prefix => return Ok(()),
            Some(Ok(ControlFlow::Continue(()))) => return Ok(()),
            visited => Some(visited.transpose().map(drop)),
        };
        Err(io::ErrorKind::Other.into())
    });
    stopped.unwrap_or(walked.map_err(Error::failed))
}
