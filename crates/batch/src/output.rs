//! The output folder's names and rules.

use slatemill_crds::batch::Compression;
use slatemill_store::Location;

use crate::halt::{Halt, Result};

pub(crate) const SUCCESS: &str = "_SUCCESS";

/// Numbers are as wide as the last one, so that name order is part order.
pub(crate) fn part_name(index: u32, parts: u32, compression: Compression) -> String {
    let width = parts.saturating_sub(1).to_string().len().max(5);
    let suffix = match compression {
        Compression::None => "",
        Compression::Gzip => ".gz",
        Compression::Zstd => ".zst",
    };
    format!("part-{index:0width$}{suffix}")
}

/// Whether some job could have written a part at this path from its output folder.
pub(crate) fn is_part(path: &str) -> bool {
    let stem = path.strip_suffix(".gz").or(path.strip_suffix(".zst")).unwrap_or(path);
    stem.strip_prefix("part-")
        .is_some_and(|number| number.len() >= 5 && number.bytes().all(|b| b.is_ascii_digit()))
}

/// `inputs` are the input's paths and its files. An output inside an input folder would be read by the next run.
pub(crate) fn refuse_overlap<'a>(
    output: &Location,
    mut inputs: impl Iterator<Item = &'a Location>,
) -> Result {
    match inputs.find(|input| output.contains(input) || input.contains(output)) {
        Some(input) => Err(Halt::job(format!(
            "output.path {output} overlaps the input {input}; choose a folder that is apart from the input"
        ))),
        None => Ok(()),
    }
}

/// Of the paths found in the output folder, those that this job is to replace.
pub(crate) fn earlier_files(output: &Location, found: &[&str], overwrite: bool) -> Result<Vec<String>> {
    match found.first() {
        Some(path) if !overwrite => Err(Halt::job(format!(
            "output.path {output} already holds files, such as {path}; choose another folder or set output.overwrite"
        ))),
        _ => Ok(found
            .iter()
            .filter(|&&path| path == SUCCESS || is_part(path))
            .map(|&path| path.into())
            .collect()),
    }
}
