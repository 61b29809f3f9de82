//! From the paths in a job file to the files they name.

use std::collections::HashSet;

use globset::{GlobBuilder, GlobMatcher};
use slatemill_store::{Error, ErrorKind, Location, Object, Result, Stores};

/// The files that some paths name.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Listing {
    /// In the order of the paths, and by name within each.
    pub files: Vec<Object>,
    /// How many were left out because a name starts with `_` or `.`.
    pub skipped: u64,
}

/// Lists a batch job's input. Each path must match something; a file that several match is read once.
pub async fn list(stores: &Stores, root: &Location, paths: &[String]) -> Result<Listing> {
    let mut all = Listing::default();
    let mut seen = HashSet::new();
    for path in paths {
        let pattern = Pattern::new(root, path)?;
        let Listing { files, skipped } = pattern.list(stores).await?;
        if files.is_empty() {
            let cause = match skipped {
                0 => format!("no file matches {}; correct the path, or put the data there", pattern.literal),
                _ => {
                    format!("it matches only names that start with _ or . ({skipped}), and those are skipped")
                }
            };
            return Err(ErrorKind::Invalid.at(format_args!("input path {path:?}"), cause));
        }
        all.files.extend(files.into_iter().filter(|file| seen.insert(file.location.clone())));
        all.skipped += skipped;
    }
    Ok(all)
}

/// An object, a folder or a glob. A glob that matches a folder takes all that is inside it.
#[derive(Debug, Clone)]
pub struct Pattern {
    literal: Location,
    folder_only: bool,
    /// An error if the path looks like a glob but is none. It may still be the name of a file.
    glob: Option<Result<Glob>>,
}

#[derive(Debug, Clone)]
struct Glob {
    folder: Location,
    /// The plain text that every match starts with, which S3 can list by.
    prefix: String,
    whole: GlobMatcher,
    /// The leading parts of the glob, which keep a walk out of folders that cannot match.
    leading: Vec<GlobMatcher>,
}

impl Pattern {
    /// Reads a path whose `$(NAME)`s are already expanded.
    pub fn new(root: &Location, path: &str) -> Result<Self> {
        let glob = path.find(['*', '?', '[', '{']).map(|first| Glob::new(root, path, first));
        Ok(Self { literal: root.resolve(path)?, folder_only: path.ends_with('/'), glob })
    }

    /// The files that match now, in name order. There may be none.
    pub async fn list(&self, stores: &Stores) -> Result<Listing> {
        let matched = match &self.glob {
            Some(Ok(glob)) => glob.list(stores).await?,
            _ => Listing::default(),
        };
        if !matched.files.is_empty() {
            return Ok(matched);
        }
        let mut listing = self.list_literal(stores).await?;
        listing.skipped += matched.skipped;
        match &self.glob {
            Some(Err(malformed)) if listing.files.is_empty() => Err(malformed.clone()),
            _ => Ok(listing),
        }
    }

    async fn list_literal(&self, stores: &Stores) -> Result<Listing> {
        if !self.folder_only {
            match stores.head(&self.literal).await {
                Err(Error::NotFound { .. }) => {}
                found => return Ok(Listing { files: vec![found?], skipped: 0 }),
            }
        }
        Ok(visible(&self.literal, stores.list(&self.literal).await?))
    }

    /// Whether a file at `location` would be read.
    pub fn matches(&self, location: &Location) -> bool {
        let inside = |folder| location.relative_to(folder).filter(|path| !is_hidden(path));
        inside(&self.literal).is_some()
            || matches!(&self.glob, Some(Ok(glob)) if inside(&glob.folder).is_some_and(|path| glob.matches(path)))
    }
}

impl Glob {
    fn new(root: &Location, path: &str, first_wildcard: usize) -> Result<Self> {
        let start = path[..first_wildcard].rfind('/').map_or(0, |slash| slash + 1);
        let glob = path[start..].trim_end_matches('/');
        let compile = |glob| {
            let built = GlobBuilder::new(glob).literal_separator(true).backslash_escape(false).build();
            built.map(|glob| glob.compile_matcher())
        };
        let malformed = |error| ErrorKind::Invalid.at(format_args!("input path {path:?}"), error);
        let leading = glob.split('/').take_while(|part| !part.contains("**"));
        Ok(Self {
            folder: root.resolve(&path[..start])?,
            prefix: path[start..first_wildcard].to_owned(),
            whole: compile(glob).map_err(malformed)?,
            leading: leading.map_while(|part| compile(part).ok()).collect(),
        })
    }

    async fn list(&self, stores: &Stores) -> Result<Listing> {
        let leading = self.leading.clone();
        let wanted =
            move |path: &str| leading.iter().zip(path.split('/')).all(|(glob, name)| glob.is_match(name));
        let mut files = stores.list_where(&self.folder, &self.prefix, wanted).await?;
        files.retain(|file| file.location.relative_to(&self.folder).is_some_and(|path| self.matches(path)));
        Ok(visible(&self.folder, files))
    }

    fn matches(&self, path: &str) -> bool {
        let folders = path.match_indices('/').map(|(slash, _)| &path[..slash]);
        folders.chain([path]).any(|path| self.whole.is_match(path))
    }
}

/// Only names below `folder` count: what the user spelt out is read, whatever it is called.
fn visible(folder: &Location, mut files: Vec<Object>) -> Listing {
    let found = files.len();
    files.retain(|file| !file.location.relative_to(folder).is_some_and(is_hidden));
    Listing { skipped: (found - files.len()) as u64, files }
}

fn is_hidden(path: &str) -> bool {
    path.split('/').any(|name| name.starts_with(['_', '.']))
}
