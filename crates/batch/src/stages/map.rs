//! Maps one split into a run with a section for each partition or, in a map-only job, into a part.

use slatemill_input::{Split, SplitReader};

use crate::feed::Feed;
use crate::halt::{Halt, Result};
use crate::part::Part;
use crate::plan::Plan;
use crate::running::{LineSink, Running};
use crate::shuffle::collect::Collector;

pub(crate) fn run(running: &Running<'_>, plan: &Plan) -> Result {
    let task = running.id.task;
    let split =
        plan.splits.get(task.index as usize).ok_or_else(|| Halt::job(format!("the plan has no {task}")))?;
    if plan.reducers == 0 {
        return Part::write(running, plan, |part| map(running, split, part));
    }
    let mut collector = Collector::new(running, plan)?;
    map(running, split, &mut collector)?;
    let files = describe(running, split)?;
    collector.finish().map_err(|halt| halt.at(files))?.store(running)
}

fn map(running: &Running<'_>, split: &Split, sink: &mut impl LineSink) -> Result {
    let mut files = SplitReader::new(running.stores(), split, running.reading()?);
    let mut feed = Feed::new(running, split.bytes())?;
    running.call(&running.spec().map, sink, |out| {
        while let Some(file) = files.next_file().map_err(Halt::input)? {
            feed.file(file, usize::MAX, out)?;
        }
        feed.finish(out)
    })
}

fn describe(running: &Running<'_>, split: &Split) -> Result<String> {
    let root = running.root()?;
    let mut names = split.pieces.iter().map(|piece| piece.object.location.display_from(&root));
    let first = names.next().unwrap_or_default();
    Ok(names.next_back().map_or(first.clone(), |last| format!("one of the files from {first} to {last}")))
}
