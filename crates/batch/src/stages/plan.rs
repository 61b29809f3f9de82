//! Lists the input, checks the output path, and writes the plan.

use slatemill_crds::batch::{InputFormat, Partitioning};
use slatemill_input::{Cut, Listing};
use slatemill_protocol::batch::Shape;
use slatemill_store::{Error, Location};

use crate::halt::{Halt, Result};
use crate::output::{Earlier, refuse_overlap};
use crate::plan::{Plan, split_bytes, usual_reducers};
use crate::running::Running;
use crate::shuffle::sample;
use crate::work_folder::save;

pub(crate) fn run(running: &Running<'_>) -> Result {
    let (spec, stores, root) = (running.spec(), running.stores(), running.root()?);
    // Building the functions finds a wrong name or argument before any work is done.
    let (_, keys, reading) = (running.mapper()?, running.keys()?, running.reading()?);

    let paths = spec.input.paths.iter().map(|path| expand(running, path)).collect::<Result<Vec<_>>>()?;
    let output = root.resolve(&expand(running, &spec.output.path)?)?;
    let named = paths.iter().map(|path| root.resolve(path)).collect::<Result<Vec<_>, _>>()?;
    refuse_overlap(&output, named.iter())?;
    let Listing { files, skipped } = running.wait(slatemill_input::list(stores, &root, &paths))?;
    refuse_overlap(&output, files.iter().map(|file| &file.location))?;
    let earlier = running.wait(survey(running, &output))?;

    let input_bytes = files.iter().map(|file| file.size).sum();
    running.count("inputFiles", files.len() as u64);
    running.count("inputBytes", input_bytes);
    running.count("skippedFiles", skipped);
    let reducers = spec.reduce.as_ref().map_or(0, |_| spec.reducers.unwrap_or(usual_reducers(input_bytes)));
    let cut = match spec.input.format {
        InputFormat::Lines => Cut::Lines,
        InputFormat::WholeFile => Cut::WholeFiles,
    };
    let is_sampled = spec.shuffle.partition == Partitioning::Range && reducers > 1;
    let boundaries =
        is_sampled.then(|| sample::boundaries(running, &keys, &files, cut, reducers)).transpose()?;
    let split_bytes = split_bytes(input_bytes, spec.input.split_size)?;
    let splits = running.wait(slatemill_input::splits(stores, files, reading, cut, split_bytes))?;

    let plan = Plan { splits, reducers, boundaries, output, earlier };
    running.wait(save(stores, &running.work()?.plan(running.id)?, &plan))?;
    running.set_shape(Shape { maps: plan.maps(), reducers });
    Ok(())
}

/// Only names in the job's `env` count, so that a path cannot bring a worker's other variables into status.
fn expand(running: &Running<'_>, path: &str) -> Result<String> {
    let is_declared = |name: &str| running.spec().common.env.iter().any(|variable| variable.name == name);
    Ok(slatemill_store::expand(path, |name| std::env::var(name).ok().filter(|_| is_declared(name)))?)
}

/// The files in the output folder that this job is to replace.
async fn survey(running: &Running<'_>, output: &Location) -> Result<Earlier> {
    let (as_file, found) = futures::join!(running.stores().head(output), running.stores().list(output));
    match as_file {
        Ok(_) => return Err(Halt::job(format!("output.path {output} is a file; name a folder"))),
        Err(Error::NotFound { .. }) => {}
        Err(error) => return Err(error.into()),
    }
    Earlier::among(&found?, output, running.spec().output.overwrite)
}
