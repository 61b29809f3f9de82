//! The output folder's names and rules.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use slatemill_crds::batch::Output;
use slatemill_formats::{extension, file_at, partition_columns};
use slatemill_ownership::{OWNER_OBJECT, Owner, OwnerRecord};
use slatemill_store::{Location, Object, Stores};

use crate::task::{Result, TaskError};

pub(crate) const SUCCESS: &str = "_SUCCESS";

/// The folder of dead letters, in the first output.
pub const DEAD_LETTERS: &str = "_dead-letters";

/// Numbers are as wide as the last one, so that name order is part order.
pub(crate) fn part_name(index: u32, parts: u32, output: &Output) -> String {
    let width = parts.saturating_sub(1).to_string().len().max(5);
    format!("part-{index:0width$}{}", extension(output.format, output.codec()))
}

/// Whether some job could have written a part at this path from its output folder.
pub(crate) fn is_part(path: &str) -> bool {
    let stem = path.strip_suffix(".gz").or(path.strip_suffix(".zst")).unwrap_or(path);
    let stem =
        [".parquet", ".jsonl", ".csv"].iter().find_map(|format| stem.strip_suffix(format)).unwrap_or(stem);
    stem.strip_prefix("part-")
        .is_some_and(|number| number.len() >= 5 && number.bytes().all(|b| b.is_ascii_digit()))
}

/// The folder of a path from the output folder, which is empty for one that is directly in it.
fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

/// `inputs` are the input's paths and its files. An output inside an input folder would be read by the next run.
pub(crate) fn refuse_overlap<'a>(output: &Location, inputs: impl Iterator<Item = &'a Location>) -> Result {
    let real_output = canonical(output);
    let overlap = |a: &Location, b: &Location| a.contains(b) || b.contains(a);
    match { inputs }.find(|input| overlap(output, input) || overlap(&real_output, &canonical(input))) {
        Some(input) => Err(TaskError::job(format!(
            "output.path {output} overlaps the input {input}; choose a folder that is apart from the input"
        ))),
        None => Ok(()),
    }
}

/// Follows symbolic links in as much of a local path as exists.
fn canonical(location: &Location) -> Location {
    let real = location.as_path().and_then(|path| {
        path.ancestors()
            .find_map(|known| Some(known.canonicalize().ok()?.join(path.strip_prefix(known).ok()?)))
    });
    real.and_then(|real| Location::local(&real).ok()).unwrap_or_else(|| location.clone())
}

/// What an earlier job left in the output folder, for publish to replace.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct EarlierOutput {
    /// Its parts and dead letters. If this job's output is partitioned, also the data in every partition, and if not,
    /// the files of `ctx.open`.
    pub parts: BTreeSet<String>,
    pub success: Option<Object>,
}

impl EarlierOutput {
    pub async fn list(stores: &Stores, output: &Location, spec: &Output) -> Result<Self> {
        let (as_file, found) = futures::join!(file_at(stores, output), stores.list(output));
        if as_file?.is_some() {
            return Err(TaskError::job(format!("output.path {output} is a file; name a folder")));
        }
        let found = found?;
        let paths = found.iter().filter_map(|object| object.location.relative_to(output));
        let mut paths = paths.filter(|path| *path != OWNER_OBJECT).peekable();
        if let Some(path) = paths.peek().filter(|_| !spec.overwrite) {
            let from = last_writer(stores, output).await?.map_or(String::new(), |job| format!(" from {job}"));
            return Err(TaskError::job(format!(
                "output.path {output} already holds files{from}, such as {path}; choose another folder or set output.overwrite"
            )));
        }
        let paths = Vec::from_iter(paths);
        let own = &spec.partition_by;
        let is_of_other_columns = |path: &str| {
            is_in_partition(path) && partition_columns(path).iter().map(|(column, _)| column).ne(own)
        };
        if let Some(path) = paths.iter().find(|path| is_of_other_columns(path) && is_any_part(path)) {
            return Err(TaskError::job(format!(
                "output.path {output} holds {path}, which is partitioned by other columns than this output; empty the folder or choose another"
            )));
        }
        let success = found.iter().find(|object| object.location.relative_to(output) == Some(SUCCESS));
        let opened = match success.filter(|_| own.is_empty()) {
            Some(_) => {
                SuccessMarker::read(stores, output).await?.map(|marker| marker.opened()).unwrap_or_default()
            }
            None => BTreeSet::new(),
        };
        let parts = paths
            .into_iter()
            .filter(|path| {
                is_part(path)
                    || folder_of(path) == DEAD_LETTERS
                    || !own.is_empty() && is_in_partition(path)
                    || opened.contains(*path)
            })
            .map(str::to_owned)
            .collect();
        Ok(Self { parts, success: success.cloned() })
    }
}

fn name_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Whether `path` is data in a folder such as `day=2026-01-05/`.
pub(crate) fn is_in_partition(path: &str) -> bool {
    folder_of(path).split('/').all(|folder| folder.contains('=')) && !name_of(path).starts_with(['_', '.'])
}

/// Whether it is a part, in the output folder itself or in a partition.
pub(crate) fn is_any_part(path: &str) -> bool {
    is_part(path) || is_in_partition(path) && is_part(name_of(path))
}

/// The job that is publishing to `output`, or else the one that did so last.
async fn last_writer(stores: &Stores, output: &Location) -> Result<Option<String>> {
    Ok(match OwnerRecord::read(stores, output).await? {
        Some(record) => Some(record.owner.to_string()),
        None => SuccessMarker::read(stores, output).await?.and_then(|success| success.writer()),
    })
}

/// The marker in an output folder, which any program may have written. Ours has a line with the job's UID, one
/// with its kind and name, and one for each file of `ctx.open`, with its path as a JSON string.
pub(crate) struct SuccessMarker {
    pub version: Object,
    text: String,
}

impl SuccessMarker {
    /// `paths` are all that the job has put in the folder.
    pub fn text_of<'a>(job: &Owner, paths: impl Iterator<Item = &'a str>) -> String {
        let opened = paths.filter(|path| !is_any_part(path) && folder_of(path) != DEAD_LETTERS);
        let lines = BTreeSet::from_iter(opened.map(|path| format!("{}\n", serde_json::json!(path))));
        format!("{}\n{}\n{}", job.uid, job.title(), String::from_iter(lines))
    }

    fn opened(&self) -> BTreeSet<String> {
        let lines = self.writer().into_iter().flat_map(|_| self.text.lines().skip(2));
        lines.filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    pub async fn read(stores: &Stores, output: &Location) -> slatemill_store::Result<Option<Self>> {
        let found = stores.get_version(&output.join(SUCCESS)?).await?;
        Ok(found.map(|(version, bytes)| Self { version, text: String::from_utf8_lossy(&bytes).into() }))
    }

    pub fn is_of(&self, job: &Owner) -> bool {
        self.text.lines().next() == Some(&job.uid)
    }

    pub fn writer(&self) -> Option<String> {
        let mut lines = self.text.lines();
        let (uid, title) = (lines.next()?, lines.next()?);
        title.starts_with("MapReduceJob ").then(|| format!("{title} (UID {uid})"))
    }
}
