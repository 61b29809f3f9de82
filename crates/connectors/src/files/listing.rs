//! The files of a source at one moment.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use slatemill_store::{Error, Location, Object};
use xxhash_rust::xxh3::xxh3_64;

use super::context::{FileSet, ScanContext};
use crate::Result;

/// What tools add to a name until the file is whole.
const UNFINISHED_ENDINGS: [&str; 4] = ["._COPYING_", ".part", ".tmp", ".crdownload"];
const COMPRESSED_ENDINGS: [&str; 7] = [".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz", ".lz4"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListedFile {
    /// From the data root, so that the state can move with its data.
    pub name: Arc<str>,
    pub object: Object,
    /// The hash of its ETag.
    pub version: u64,
    pub inode: Option<u64>,
    /// The source's path does not match it, so it is read only if it continues a file that the path matched.
    pub is_outside: bool,
}

impl ListedFile {
    pub fn new(object: Object, root: &Location) -> Self {
        FileEntry::new(&object, root).into()
    }

    /// `X`, if this is named like `X.gz`.
    pub fn uncompressed_name(&self) -> Option<&str> {
        uncompressed_name(&self.name)
    }

    pub fn compressed_names(&self) -> impl Iterator<Item = String> {
        COMPRESSED_ENDINGS.iter().map(|ending| format!("{}{ending}", self.name))
    }
}

pub fn uncompressed_name(name: &str) -> Option<&str> {
    COMPRESSED_ENDINGS.iter().find_map(|ending| name.strip_suffix(ending))
}

pub fn version_of(etag: Option<&str>) -> u64 {
    xxh3_64(etag.unwrap_or_default().as_bytes())
}

/// Every file of the source, in as little memory as it can be held in.
pub struct FullListing {
    root: Location,
    /// In name order.
    objects: Vec<Object>,
    /// Whether the path matched anything, be it left out.
    pub has_match: bool,
    /// One of the copies in progress, which are left out.
    pub unfinished: Option<String>,
}

impl FullListing {
    pub fn of_source(context: &ScanContext) -> Result<Self> {
        let (files, spec) = (&context.files, &context.files.spec);
        let (pattern, stores) = (files.pattern.clone(), context.stores.clone());
        let mut objects = context.wait(async move { pattern.list(&stores).await })??.files;
        let has_match = !objects.is_empty();
        objects.retain(|file| spec.start_after.as_deref().is_none_or(|last| name_within(files, file) > last));
        let is_unfinished = |file: &mut Object| {
            let has =
                |ending: &&str| file.location.as_str().ends_with(ending) && !spec.path.ends_with(ending);
            UNFINISHED_ENDINGS.iter().any(has)
        };
        let unfinished = objects.extract_if(.., is_unfinished).last();
        let unfinished = unfinished.map(|file| file.location.display_from(&files.root));
        Ok(Self { root: files.root.clone(), objects, has_match, unfinished })
    }

    pub fn files(&self) -> impl Iterator<Item = FileEntry<'_>> {
        self.objects.iter().map(|object| FileEntry::new(object, &self.root))
    }

    pub fn version(&self, name: &str) -> Option<u64> {
        let found = self.objects.binary_search_by(|file| file.location.name_from(&self.root).cmp(name));
        Some(version_of(self.objects[found.ok()?].etag.as_deref()))
    }
}

/// A [`ListedFile`] that has not been copied out of its listing.
#[derive(Clone, Copy)]
pub struct FileEntry<'a> {
    pub name: &'a str,
    pub version: u64,
    pub object: &'a Object,
}

impl<'a> FileEntry<'a> {
    fn new(object: &'a Object, root: &Location) -> Self {
        Self { name: object.location.name_from(root), version: version_of(object.etag.as_deref()), object }
    }
}

impl From<FileEntry<'_>> for ListedFile {
    fn from(FileEntry { name, version, object }: FileEntry) -> Self {
        Self { name: name.into(), version, inode: object.inode(), object: object.clone(), is_outside: false }
    }
}

/// The files that one enumeration looks at.
#[derive(Default)]
pub struct FileListing {
    /// In name order, but that those outside the path come last.
    pub files: Vec<ListedFile>,
    by_name: HashMap<Arc<str>, usize>,
}

impl<'a> FromIterator<FileEntry<'a>> for FileListing {
    fn from_iter<T: IntoIterator<Item = FileEntry<'a>>>(files: T) -> Self {
        let mut listing = Self::default();
        files.into_iter().for_each(|file| listing.add(file.into()));
        listing
    }
}

impl FileListing {
    /// Does nothing if the name is listed.
    pub fn add(&mut self, file: ListedFile) {
        if *self.by_name.entry(file.name.clone()).or_insert(self.files.len()) == self.files.len() {
            self.files.push(file);
        }
    }

    pub fn get(&self, name: &str) -> Option<&ListedFile> {
        self.by_name.get(name).map(|index| &self.files[*index])
    }

    /// Adds a file that was rotated out of the path, if it is still there.
    pub fn add_outside(&mut self, context: &ScanContext, name: &str) -> Result {
        let (stores, location) = (context.stores.clone(), context.files.root.resolve(name)?);
        match context.wait(async move { stores.head(&location).await })? {
            Err(Error::NotFound { .. }) => {}
            found => {
                self.add(ListedFile { is_outside: true, ..ListedFile::new(found?, &context.files.root) })
            }
        }
        Ok(())
    }

    /// Adds the local files outside the path that are named like rotations of `names`, and says whether there are any.
    ///
    /// A path such as `*.log` stops matching a log when it is rotated, and its last lines may not have been read.
    pub fn add_rotations<'a>(
        &mut self,
        context: &ScanContext,
        names: impl Iterator<Item = &'a str>,
    ) -> Result<bool> {
        let (root, listed) = (&context.files.root, self.files.len());
        let mut stems = HashMap::<Location, HashSet<String>>::new();
        for name in names.filter(|_| context.is_local()) {
            let (file, rotated) = (root.resolve(name)?, root.resolve(&format!("{name}.1"))?);
            if let Some(folder) = file.parent().filter(|_| !context.files.pattern.matches(&rotated)) {
                let stem = file.name().rsplit_once('.').map_or(file.name(), |(stem, _)| stem);
                stems.entry(folder).or_default().insert(stem.to_owned());
            }
        }
        for (folder, stems) in stems {
            let stores = context.stores.clone();
            let wanted = move |path: &str| is_rotation(path, &stems);
            let found = context.wait(async move { stores.list_where(&folder, "", wanted).await })?;
            for object in found?.into_iter().filter(|object| !context.files.pattern.matches(&object.location))
            {
                self.add(ListedFile { is_outside: true, ..ListedFile::new(object, root) });
            }
        }
        Ok(self.files.len() > listed)
    }
}

/// Whether `path` is one of `stems` with a number, a date or a compressor's ending somewhere after it.
fn is_rotation(path: &str, stems: &HashSet<String>) -> bool {
    let is_marked = |rest: &str| {
        rest.contains(|letter: char| letter.is_ascii_digit())
            || COMPRESSED_ENDINGS.iter().any(|ending| rest.ends_with(ending))
    };
    let mut separators = path.match_indices(['.', '-', '_']).map(|(at, _)| at);
    !path.contains('/') && separators.any(|at| stems.contains(&path[..at]) && is_marked(&path[at..]))
}

fn name_within<'a>(files: &FileSet, file: &'a Object) -> &'a str {
    file.location.relative_to(&files.folder).filter(|name| !name.is_empty()).unwrap_or(file.location.name())
}
