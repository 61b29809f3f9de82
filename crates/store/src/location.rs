use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, ErrorSubject, Result};

const S3: &str = "s3://";
const FILE: &str = "file://";

/// An object or a folder: `s3://bucket/key` or `file:///path`. Never escaped, and never ends in a slash.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Location(Arc<str>);

impl Location {
    pub fn parse(url: &str) -> Result<Self> {
        if let Some(rest) = url.strip_prefix(S3) {
            Self::bucket(rest.split_once('/').map_or(rest, |(bucket, _)| bucket))
                .map_err(|_| invalid(url, "it names no valid bucket; write s3://bucket/key"))?;
            return Ok(Self(url.trim_end_matches('/').into()));
        }
        match url.strip_prefix(FILE) {
            Some(path) if path.is_empty() || path.starts_with('/') => Self(FILE.into()).descend(path, url),
            Some(_) => Err(invalid(url, "a file path has three slashes: file:///path")),
            None => Err(invalid(url, "write s3://bucket/key, file:///path, or a path from the data root")),
        }
    }

    /// A path on this machine, made absolute against the current folder.
    pub fn local(path: &Path) -> Result<Self> {
        let absolute: PathBuf = std::path::absolute(path).map_err(|e| Error::from_io(path.display(), e))?;
        let text = absolute.to_str().ok_or_else(|| not_utf8(path))?;
        Self(FILE.into()).descend(text, text)
    }

    pub fn bucket(name: &str) -> Result<Self> {
        if name.is_empty() || !name.bytes().all(|b| b.is_ascii_alphanumeric() || b".-_".contains(&b)) {
            return Err(invalid(name, "a bucket's name holds letters, digits, dots and hyphens"));
        }
        Ok(Self(format!("{S3}{name}").into()))
    }

    /// A path as a job file gives it: full, or bare and so under this data root.
    pub fn resolve(&self, path: &str) -> Result<Self> {
        if path.contains("://") { Self::parse(path) } else { self.join(path) }
    }

    /// The location `relative` inside this folder. A path that would leave the folder is refused.
    pub fn join(&self, relative: &str) -> Result<Self> {
        if relative.starts_with('/') {
            let fix = format!("a bare path starts at {self}; drop the slash, or write file://{relative}");
            return Err(invalid(relative, fix));
        }
        self.descend(relative, relative)
    }

    fn descend(&self, relative: &str, written: &str) -> Result<Self> {
        let mut url = self.0.to_string();
        for name in relative.split('/').filter(|name| !matches!(*name, "" | ".")) {
            if name != ".." {
                url.extend(["/", name]);
            } else if let Some(slash) = url[self.0.len()..].rfind('/') {
                url.truncate(self.0.len() + slash);
            } else {
                let cause = format!("it leaves {self}; write a full file:// or s3:// path");
                return Err(invalid(written, cause));
            }
        }
        Ok(Self(url.into()))
    }

    /// A name that the store itself listed, taken as it is: an S3 key may hold `//` or `..`.
    pub(crate) fn listed(&self, relative: &str) -> Self {
        Self(format!("{}/{relative}", self.0).into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    /// The folder that holds this, unless this is the top of a bucket or file system.
    pub fn parent(&self) -> Option<Self> {
        let (folder, _) = self.0.rsplit_once('/')?;
        folder.contains("://").then(|| Self(folder.into()))
    }

    /// Whether `other` is this location or lies inside it.
    pub fn contains(&self, other: &Self) -> bool {
        other.relative_to(self).is_some()
    }

    /// The path from `folder` to here; empty for the folder itself.
    pub fn relative_to(&self, folder: &Self) -> Option<&str> {
        let rest = self.0.strip_prefix(&*folder.0)?;
        if rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
    }

    /// The path as users know it: bare inside the data root, full outside.
    pub fn display_from(&self, root: &Self) -> String {
        self.name_from(root).to_owned()
    }

    /// The same, with no copy.
    pub fn name_from(&self, root: &Self) -> &str {
        self.relative_to(root).filter(|rest| !rest.is_empty()).unwrap_or(&self.0)
    }

    /// The path on this machine, for a `file://` location.
    pub fn as_path(&self) -> Option<&Path> {
        self.0.strip_prefix(FILE).map(|path| Path::new(if path.is_empty() { "/" } else { path }))
    }

    pub(crate) fn bucket_and_key(&self) -> (&str, &str) {
        let rest = self.0.strip_prefix(S3).unwrap_or_default();
        rest.split_once('/').unwrap_or((rest, ""))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl TryFrom<String> for Location {
    type Error = Error;

    fn try_from(url: String) -> Result<Self> {
        Self::parse(&url)
    }
}

impl From<Location> for ErrorSubject {
    fn from(location: Location) -> Self {
        Self::Location(location.0)
    }
}

impl From<&Location> for ErrorSubject {
    fn from(location: &Location) -> Self {
        Self::Location(location.0.clone())
    }
}

/// Replaces each `$(NAME)` in a path. As in a container's `args`, `$$(NAME)` stands for the text `$(NAME)`.
/// Unlike there, an unset or empty name is an error, since the path would quietly mean another folder.
pub fn expand(path: &str, lookup: impl Fn(&str) -> Option<String>) -> Result<String> {
    let mut expanded = String::new();
    let mut rest = path;
    while let Some((before, after)) = rest.split_once("$(") {
        expanded.push_str(before);
        if before.ends_with('$') {
            expanded.push('(');
            rest = after;
            continue;
        }
        let (name, after) = after.split_once(')').ok_or_else(|| invalid(path, "a $( has no closing )"))?;
        let value = lookup(name).filter(|value| !value.is_empty());
        expanded +=
            &value.ok_or_else(|| invalid(path, format!("{name} has no value; give it one in env")))?;
        rest = after;
    }
    Ok(expanded + rest)
}

/// [`expand`]s a path from this process's environment. Only the names that the job has `declared` in its `env` count,
/// so that a path cannot bring a worker's other variables, such as its credentials, into status.
pub fn expand_declared<'a>(path: &str, declared: impl IntoIterator<Item = &'a String>) -> Result<String> {
    let declared = Vec::from_iter(declared);
    expand(path, |name| std::env::var(name).ok().filter(|_| declared.iter().any(|known| *known == name)))
}

pub(crate) fn not_utf8(path: &Path) -> Error {
    ErrorKind::Invalid.at(path.display(), "its name is not valid UTF-8; rename it")
}

fn invalid(path: &str, cause: impl fmt::Display) -> Error {
    ErrorKind::Invalid.at(format_args!("path {path:?}"), cause)
}
