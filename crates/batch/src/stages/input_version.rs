//! Whether a job's input is still what its plan listed, so that a job file that is run again keeps nothing stale.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;

use serde_json::json;
use slatemill_crds::batch::Pipeline;
use slatemill_crds::{MapReduceJob, Phase};
use slatemill_formats::list_some;
use slatemill_state::{CheckpointReader, Layout};
use slatemill_store::{ErrorKind, Location, Object, Result, Stores, expand};
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use super::job_plan::{Plan, PlannedInput};
use crate::io::output::SuccessMarker;
use crate::task::work_folder::{WorkFolder, if_intact};

/// A digest of the files' names and versions, in their order.
pub(crate) fn of_files<'a>(files: impl IntoIterator<Item = &'a Object>) -> String {
    let mut digest = Xxh3::new();
    for file in files {
        // `cp -p` and `rsync --inplace -t` can keep a file's inode, size and time stamp, but nothing keeps its ctime.
        let found = file.location.as_path().and_then(|path| path.metadata().ok());
        let changed = found.map(|found| (found.ctime(), found.ctime_nsec()));
        digest.update(json!([file.location.as_str(), file.size, file.etag, changed]).to_string().as_bytes());
    }
    format!("{:032x}", digest.digest128())
}

/// A digest of what one step has in a checkpoint. No two runs share a name.
pub(crate) fn of_slates(layout: &Layout) -> String {
    format!("{:032x}", xxh3_128(json!(layout).to_string().as_bytes()))
}

/// Whether a planned job would now be given other input, or has lost its output. `work` is its work folder, and `variable` gives
/// the values in its `env`. An error means that there is no telling.
pub async fn has_input_changed(
    stores: &Stores,
    job: &MapReduceJob,
    root: &Location,
    work: &Location,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<bool> {
    let Some(status) = job.status.as_ref().filter(|status| !status.tasks.plan.done.is_empty()) else {
        return Ok(false);
    };
    let Ok(pipeline) = Pipeline::of(&job.spec) else { return Ok(true) };
    for output in job.spec.all_outputs().filter(|_| status.common.phase == Phase::Succeeded) {
        if SuccessMarker::read(stores, &root.resolve(&expand(&output.path, &variable)?)?).await?.is_none() {
            return Ok(true);
        }
    }
    // A status of format 1 has no digest. The plan tells nearly as much, until the job has cleaned up.
    let mut plan = None;
    if status.input_version.is_none() {
        let location = WorkFolder::new(work.clone()).plan(status.tasks.plan.winners.of(0))?;
        plan = if_intact(Plan::load(stores, &location).await)?;
    }
    let mut all = Vec::new();
    if let Some(code) = &job.spec.common.code {
        all.push(
            stores
                .head(&root.resolve(&expand(&code.path, &variable)?)?)
                .await
                .map(|archive| Listed::Files(vec![archive])),
        );
    }
    for (_, input) in &pipeline.inputs {
        let paths = input.slates.iter().map(|slates| &slates.state_path).chain(&input.files.paths);
        let paths = paths.map(|path| expand(path, &variable)).collect::<Result<Vec<_>>>()?;
        all.push(match input.slates.as_ref().zip(paths.first()) {
            Some((slates, state)) => {
                CheckpointReader::newest_layout(stores, &root.resolve(state)?, &slates.step)
                    .await
                    .map(|(.., layout)| Listed::Slates(layout.narrowed(&slates.step, 0..layout.shards())))
            }
            None => list_some(stores, root, &paths, input.files.allow_empty)
                .await
                .map(|found| Listed::Files(found.files)),
        });
    }
    // A new plan will say what is wrong with input that has gone.
    let listed =
        unless(all.into_iter().collect::<Result<Vec<_>>>(), &[ErrorKind::NotFound, ErrorKind::Invalid])?;
    let Some(listed) = listed else { return Ok(true) };
    if let Some(version) = &status.input_version {
        return Ok(Vec::from_iter(listed.iter().map(Listed::version)).join(",") != *version);
    }

    Ok(plan.is_none_or(|plan| {
        listed.iter().zip(&plan.inputs).any(|(listed, planned)| !listed.is_input_of(planned))
    }))
}

fn unless<T>(result: Result<T>, absent: &[ErrorKind]) -> Result<Option<T>> {
    match result {
        Err(error) if absent.contains(&error.kind()) => Ok(None),
        result => result.map(Some),
    }
}

enum Listed {
    Files(Vec<Object>),
    Slates(Layout),
}

impl Listed {
    fn version(&self) -> String {
        match self {
            Self::Files(files) => of_files(files),
            Self::Slates(layout) => of_slates(layout),
        }
    }

    fn is_input_of(&self, plan: &PlannedInput) -> bool {
        fn versions<'a>(
            files: impl Iterator<Item = &'a Object>,
        ) -> HashSet<(&'a Location, &'a Option<String>)> {
            files.filter(|file| file.size > 0).map(|file| (&file.location, &file.etag)).collect()
        }
        let planned = plan.files.splits.iter().flat_map(|split| &split.pieces).map(|piece| &piece.object);
        match self {
            Self::Files(files) => versions(files.iter()) == versions(planned),
            Self::Slates(_) => {
                plan.checkpoint.as_ref().is_some_and(|copy| of_slates(&copy.layout) == self.version())
            }
        }
    }
}
