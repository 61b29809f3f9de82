//! From the paths in a job file to the files they name.

use std::collections::HashSet;
use std::ops::Range;
use std::path::Path;

use globset::{GlobBuilder, GlobMatcher};
use slatemill_store::{Error, ErrorKind, Location, Object, Result, Stores, if_found};

const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];
/// What Hadoop and Chrome add to a name until the file is whole. `.part` and `.tmp` also name finished data.
const UNFINISHED_ENDINGS: [&str; 2] = ["._COPYING_", ".crdownload"];

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Listing {
    /// In the order of the paths, and by name within each.
    pub files: Vec<Object>,
    /// How many were left out because a name starts with `_` or `.`, or is that of a copy in progress.
    pub skipped: u64,
}

/// Lists a batch job's input. Each path must match something; a file that several match is read once.
pub async fn list(stores: &Stores, root: &Location, paths: &[String]) -> Result<Listing> {
    list_some(stores, root, paths, false).await
}

/// As [`list`]. With `may_be_empty`, a path that matches nothing is no error.
pub async fn list_some(
    stores: &Stores,
    root: &Location,
    paths: &[String],
    may_be_empty: bool,
) -> Result<Listing> {
    let mut all = Listing::default();
    let mut seen = HashSet::new();
    for path in paths {
        let pattern = Pattern::new(root, path)?;
        let Listing { mut files, mut skipped } = pattern.list(stores).await?;
        // Like an upload that is not yet completed, a copy in progress is not yet input.
        let is_unfinished = |file: &mut Object| {
            let is_copy = |ending: &&str| file.location.name().ends_with(ending) && !path.ends_with(ending);
            UNFINISHED_ENDINGS.iter().any(is_copy)
        };
        skipped += files.extract_if(.., is_unfinished).count() as u64;
        if files.is_empty() && !may_be_empty {
            let cause = match skipped {
                0 => format!("no file matches {}; correct the path, or put the data there", pattern.literal),
                _ => format!(
                    "it matches only copies in progress or names that start with _ or . ({skipped}), and those are skipped"
                ),
            };
            return Err(ErrorKind::Invalid.at(format_args!("input path {path:?}"), cause));
        }
        files.retain(|file| paths.len() == 1 || seen.insert(file.location.clone()));
        all.files.append(&mut files);
        all.skipped += skipped;
    }
    Ok(all)
}

/// An object, a folder or a glob. A glob that matches a folder takes all that is inside it.
///
/// A name that exists is not a glob: `a[1]/*.txt` is inside the folder `a[1]` if there is one, and else inside `a1`.
#[derive(Debug, Clone)]
pub struct Pattern {
    literal: Location,
    folder_only: bool,
    /// The path as a glob from each of its names that holds a wildcard, from left to right.
    globs: Vec<Glob>,
}

#[derive(Debug, Clone)]
struct Glob {
    folder: Location,
    /// What the glob's first name is, if it is taken as it is written.
    literal: Location,
    /// The plain text that every match starts with, which S3 can list by.
    prefix: String,
    /// An error if this looks like a glob but is none.
    whole: Result<GlobMatcher>,
    /// The leading parts of the glob, which keep a walk out of folders that cannot match.
    leading: Vec<GlobMatcher>,
}

impl Pattern {
    /// Reads a path whose `$(NAME)`s are already expanded.
    pub fn new(root: &Location, path: &str) -> Result<Self> {
        let literal = root.resolve(path)?;
        let (mut globs, mut start) = (Vec::new(), 0);
        for name in path.split('/') {
            if let Some(wildcard) = name.find(WILDCARDS) {
                globs.push(Glob::new(root, path, start..start + name.len(), &name[..wildcard])?);
            }
            start += name.len() + 1;
        }
        Ok(Self { literal, folder_only: path.ends_with('/'), globs })
    }

    /// The files that match now, in name order. There may be none.
    pub async fn list(&self, stores: &Stores) -> Result<Listing> {
        let Some(first) = self.globs.first() else { return self.list_literal(stores).await };
        let mut files = first.candidates(stores).await?;
        let exists = |name: &Location| {
            name.as_path().is_some_and(Path::exists) || files.iter().any(|file| name.contains(&file.location))
        };
        let Some(glob) = self.globs.iter().find(|glob| !exists(&glob.literal)) else {
            let is_named = |path: &str| !(self.folder_only && path.is_empty());
            files.retain(|file| file.location.relative_to(&self.literal).is_some_and(is_named));
            return Ok(visible(&self.literal, files));
        };
        glob.whole.as_ref().map_err(Error::clone)?;
        files.retain(|file| file.location.relative_to(&glob.folder).is_some_and(|path| glob.matches(path)));
        Ok(visible(&glob.folder, files))
    }

    async fn list_literal(&self, stores: &Stores) -> Result<Listing> {
        let file = if self.folder_only { None } else { file_at(stores, &self.literal).await? };
        match file {
            Some(file) => Ok(Listing { files: vec![file], skipped: 0 }),
            None => Ok(visible(&self.literal, stores.list(&self.literal).await?)),
        }
    }

    /// Whether a file at `location` could be read.
    pub fn matches(&self, location: &Location) -> bool {
        let inside = |folder| location.relative_to(folder).filter(|path| !is_hidden(path));
        inside(&self.literal).is_some()
            || self.globs.iter().any(|glob| inside(&glob.folder).is_some_and(|path| glob.matches(path)))
    }
}

/// The file at `location`, if there is one. An empty object with others under its name only marks a folder.
pub async fn file_at(stores: &Stores, location: &Location) -> Result<Option<Object>> {
    let Some(file) = if_found(stores.head(location).await)? else { return Ok(None) };
    let is_marker = file.size == 0 && !stores.list(location).await?.is_empty();
    Ok((!is_marker).then_some(file))
}

/// Drops, from a listing in name order, the empty objects with which some tools mark folders in S3.
pub fn without_folder_markers(mut files: Vec<Object>) -> Vec<Object> {
    let is_marker = |file: &Object| {
        let folder = format!("{}/", file.location);
        let next = files.get(files.partition_point(|other| other.location.as_str() < folder.as_str()));
        file.location.name().ends_with("_$folder$")
            || next.is_some_and(|next| next.location.as_str().starts_with(&folder))
    };
    let mut kept = Vec::from_iter(files.iter().map(|file| file.size > 0 || !is_marker(file))).into_iter();
    files.retain(|_| kept.next() == Some(true));
    files
}

impl Glob {
    /// The glob that starts with `path[name]`.
    fn new(root: &Location, path: &str, name: Range<usize>, prefix: &str) -> Result<Self> {
        let glob = path[name.start..].trim_end_matches('/');
        let compile = |glob| {
            let built = GlobBuilder::new(glob).literal_separator(true).backslash_escape(false).build();
            built.map(|glob| glob.compile_matcher())
        };
        let malformed = |error| ErrorKind::Invalid.at(format_args!("input path {path:?}"), error);
        let leading = glob.split('/').take_while(|part| !part.contains("**"));
        Ok(Self {
            folder: root.resolve(&path[..name.start])?,
            literal: root.resolve(&path[..name.end])?,
            prefix: prefix.to_owned(),
            whole: compile(glob).map_err(malformed),
            leading: leading.map_while(|part| compile(part).ok()).collect(),
        })
    }

    /// In one listing, the files that may match and those under the glob's first name.
    async fn candidates(&self, stores: &Stores) -> Result<Vec<Object>> {
        let (leading, is_glob, literal) = (self.leading.clone(), self.whole.is_ok(), self.literal.clone());
        let wanted = move |path: &str| {
            path.split('/').next() == Some(literal.name())
                || is_glob && leading.iter().zip(path.split('/')).all(|(glob, name)| glob.is_match(name))
        };
        stores.list_where(&self.folder, &self.prefix, wanted).await
    }

    fn matches(&self, path: &str) -> bool {
        let folders = path.match_indices('/').map(|(slash, _)| &path[..slash]);
        self.whole.as_ref().is_ok_and(|whole| folders.chain([path]).any(|path| whole.is_match(path)))
    }
}

/// Only names below `folder` count: what the user spelt out is read, whatever it is called.
fn visible(folder: &Location, files: Vec<Object>) -> Listing {
    let mut files = without_folder_markers(files);
    let found = files.len();
    files.retain(|file| !file.location.relative_to(folder).is_some_and(is_hidden));
    Listing { skipped: (found - files.len()) as u64, files }
}

/// A folder such as `_shard=1` is a partition, whose column's name starts with an underscore.
fn is_hidden(path: &str) -> bool {
    let is_partition = |name: &str| name.starts_with('_') && name.ends_with('/') && name.contains('=');
    path.split_inclusive('/').any(|name| name.starts_with(['_', '.']) && !is_partition(name))
}
