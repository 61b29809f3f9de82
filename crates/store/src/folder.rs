//! A local folder as an object store. An object is staged under a hidden name beside its own, then renamed.

mod conditional;
mod metadata;

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use async_trait::async_trait;
use bytes::Bytes;
use tempfile::TempPath;
use tokio::task::spawn_blocking;
use walkdir::WalkDir;

pub(crate) use self::metadata::etag;
use self::metadata::{identity, is_absent, present};
use crate::backend::{Backend, PathFilter};
use crate::location::not_utf8;
use crate::{Error, ErrorKind, Location, Object, Result, Upload};

const STAGED: &str = ".slatemill-upload-";

/// What a write to a local folder must survive once it has returned.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// The loss of the machine. For a volume on a cluster.
    Synced,
    /// The death of any process. For a laptop.
    Unsynced,
}

#[derive(Clone, Copy)]
pub(crate) struct FolderBackend(pub Durability);

impl FolderBackend {
    /// Creates the staged file. The id ends in the file's identity, which a rename keeps, so that the
    /// published object still shows which upload made it.
    pub fn stage(self, location: &Location) -> Result<Upload> {
        let token = uuid::Uuid::new_v4().simple().to_string()[20..].to_owned();
        let mut upload = Upload { location: location.clone(), id: token };
        let staged = staged_path(&upload)?;
        let create = || {
            self.create_folder(folder_of(&staged))?;
            let file = File::create_new(&staged)?;
            // The kernel's own stamp is too coarse to tell apart two files that reuse one inode.
            file.set_modified(SystemTime::now())?;
            file.metadata()
        };
        // A concurrent delete may remove the folder while it is still empty.
        let vanished = |made: &io::Result<_>| made.as_ref().is_err_and(is_absent);
        let made = (0..8).map(|_| create()).find(|made| !vanished(made)).unwrap_or_else(create);
        upload.id += &format!(".{}", identity(&made.map_err(|e| Error::from_io(location, e))?));
        Ok(upload)
    }

    fn create_folder(self, folder: &Path) -> io::Result<()> {
        let missing = folder.ancestors().take_while(|folder| !folder.exists()).count();
        fs::create_dir_all(folder)?;
        folder.ancestors().skip(1).take(missing).try_for_each(|parent| self.sync_folder(parent))
    }

    fn sync_folder(self, folder: &Path) -> io::Result<()> {
        match self.0 {
            Durability::Synced => File::open(folder)?.sync_all(),
            Durability::Unsynced => Ok(()),
        }
    }

    pub fn open_staged(self, upload: &Upload) -> Result<StagedFile> {
        let path = staged_path(upload)?;
        let open = || {
            let file = File::options().write(true).open(path)?;
            Ok(StagedFile { stamp: file.metadata()?.modified()?, file, durability: self.0 })
        };
        open().map_err(|e| Error::from_io(&upload.location, e))
    }

    pub fn publish(self, upload: &Upload) -> Result<()> {
        let target = path_of(&upload.location);
        let failed = |e| Error::from_io(&upload.location, e);
        let renamed = present(fs::rename(staged_path(upload)?, target)).map_err(failed)?;
        if renamed.is_none() && !is_published(upload)? {
            return Err(Error::upload_gone(&upload.location));
        }
        self.sync_folder(folder_of(target)).map_err(failed)
    }

    /// Puts a staged file in place of the version `expected`, or of no file. If it finds another, it discards it.
    fn publish_if(self, upload: &Upload, expected: Option<&str>) -> Result<bool> {
        let (staged, target) = (staged_path(upload)?, path_of(&upload.location));
        let publish = || {
            let staged = TempPath::try_from_path(staged)?;
            let stored = match expected {
                Some(expected) => conditional::replace(staged, target, expected)?,
                None => conditional::create(staged, target)?,
            };
            self.sync_folder(folder_of(target)).map(|()| stored)
        };
        publish().map_err(|error| Error::from_io(&upload.location, error))
    }

    fn write<T>(self, at: &Location, body: &[u8], publish: impl FnOnce(&Upload) -> Result<T>) -> Result<T> {
        let upload = self.stage(at)?;
        let write = || {
            let mut staged = self.open_staged(&upload)?;
            staged.file.write_all(body).and_then(|()| staged.seal()).map_err(|e| Error::from_io(at, e))?;
            publish(&upload)
        };
        write().inspect_err(|_| drop(self.discard(&upload)))
    }

    /// Moves a staged file to `shelf`, or `back` from there. One that is gone, or on another disk, is left alone.
    pub fn shelve(self, upload: &Upload, shelf: &Path, back: bool) -> Result<()> {
        let staged = staged_path(upload)?;
        let (from, to) = if back { (shelf, &*staged) } else { (&*staged, shelf) };
        let moved = || match present(fs::metadata(from))? {
            Some(_) => {
                self.create_folder(folder_of(to)).and_then(|()| present(fs::rename(from, to)).map(drop))
            }
            None => Ok(()),
        };
        match moved() {
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices => Ok(()),
            moved => moved.map_err(|error| Error::from_io(&upload.location, error)),
        }
    }

    pub fn discard(self, upload: &Upload) -> Result<()> {
        remove(&staged_path(upload)?)
    }
}

pub(crate) struct StagedFile {
    pub file: File,
    stamp: SystemTime,
    durability: Durability,
}

impl StagedFile {
    /// Restores the identity that the upload's id records, and makes the bytes durable.
    pub fn seal(&self) -> io::Result<()> {
        self.file.set_modified(self.stamp)?;
        match self.durability {
            Durability::Synced => self.file.sync_all(),
            Durability::Unsynced => Ok(()),
        }
    }
}

#[async_trait]
impl Backend for FolderBackend {
    async fn list(&self, folder: &Location, _prefix: &str, wanted: PathFilter) -> Result<Vec<Object>> {
        let folder = folder.clone();
        spawn_blocking(move || walk(&folder, &*wanted)).await?
    }

    async fn head(&self, location: &Location) -> Result<Object> {
        let found = present(tokio::fs::metadata(path_of(location)).await);
        match found.map_err(|e| Error::from_io(location, e))? {
            Some(found) if found.is_file() => Ok(object(location.clone(), &found)),
            _ => Err(ErrorKind::NotFound.at(location, "there is no such file")),
        }
    }

    async fn get(&self, location: &Location) -> Result<Bytes> {
        tokio::fs::read(path_of(location)).await.map(Bytes::from).map_err(|e| Error::from_io(location, e))
    }

    async fn put(&self, location: &Location, body: Bytes) -> Result<()> {
        let (this, location) = (*self, location.clone());
        spawn_blocking(move || this.write(&location, &body, |upload| this.publish(upload))).await?
    }

    async fn put_if(&self, location: &Location, body: Bytes, etag: Option<&str>) -> Result<bool> {
        let (this, location, etag) = (*self, location.clone(), etag.map(str::to_owned));
        let write = move || this.write(&location, &body, |upload| this.publish_if(upload, etag.as_deref()));
        spawn_blocking(write).await?
    }

    async fn delete(&self, folder: &Location, objects: &[Location]) -> Result<()> {
        let (folder, objects) = (folder.clone(), objects.to_vec());
        spawn_blocking(move || {
            let top = path_of(&folder);
            for object in objects.iter().map(path_of) {
                remove(object)?;
                let mut parents = object.ancestors().skip(1).take_while(|parent| parent.starts_with(top));
                parents.try_for_each(fs::remove_dir).ok();
            }
            fs::remove_dir(top).ok();
            Ok(())
        })
        .await?
    }

    async fn delete_version(&self, object: &Object) -> Result<()> {
        let Object { location, etag: version, .. } = object.clone();
        spawn_blocking(move || match metadata(&location)? {
            Some(found) if version == Some(etag(&found)) => remove(path_of(&location)),
            _ => Ok(()),
        })
        .await?
    }

    async fn begin_upload(&self, location: &Location) -> Result<Upload> {
        let (this, location) = (*self, location.clone());
        spawn_blocking(move || this.stage(&location)).await?
    }

    async fn complete(&self, upload: &Upload) -> Result<()> {
        let (this, upload) = (*self, upload.clone());
        spawn_blocking(move || this.publish(&upload)).await?
    }

    async fn is_completed(&self, upload: &Upload) -> Result<bool> {
        let upload = upload.clone();
        spawn_blocking(move || is_published(&upload)).await?
    }

    async fn abort(&self, upload: &Upload) -> Result<()> {
        let (this, upload) = (*self, upload.clone());
        spawn_blocking(move || this.discard(&upload)).await?
    }
}

/// Removes all of `folder`, also files that a killed writer left staged and no listing shows.
pub(crate) async fn remove_tree(folder: &Location) -> Result<()> {
    present(tokio::fs::remove_dir_all(path_of(folder)).await).map(drop).map_err(|e| Error::from_io(folder, e))
}

fn is_published(upload: &Upload) -> Result<bool> {
    let ours = upload.id.split_once('.').map(|(_, identity)| identity);
    Ok(metadata(&upload.location)?.is_some_and(|found| ours == Some(&identity(&found))))
}

fn metadata(location: &Location) -> Result<Option<Metadata>> {
    present(fs::metadata(path_of(location))).map_err(|e| Error::from_io(location, e))
}

fn walk(folder: &Location, wanted: &dyn Fn(&str) -> bool) -> Result<Vec<Object>> {
    let top = path_of(folder);
    let relative = |path: &Path| path.strip_prefix(top).unwrap_or(path).to_owned();
    let is_wanted = |path: &Path| path == top || wanted(&relative(path).to_string_lossy());
    let mut objects = Vec::new();
    let entries = WalkDir::new(top).follow_links(true).into_iter();
    for entry in entries.filter_entry(|entry| is_wanted(entry.path())) {
        match entry {
            Ok(entry) => {
                let staged = entry.file_name().as_encoded_bytes().starts_with(STAGED.as_bytes());
                if !entry.file_type().is_file() || entry.depth() == 0 || staged {
                    continue;
                }
                let name = relative(entry.path());
                let file = folder.listed(name.to_str().ok_or_else(|| not_utf8(entry.path()))?);
                let found = present(fs::metadata(entry.path())).map_err(|e| Error::from_io(&file, e))?;
                objects.extend(found.map(|found| object(file, &found)));
            }
            Err(error) if error.path().is_some_and(|path| !is_wanted(path)) => {}
            Err(error) if error.io_error().is_some_and(is_absent) => {
                // Editors keep their locks in hidden links to nowhere. Any other stands for missing data.
                let hidden =
                    |path: &Path| relative(path).iter().any(|name| name.as_encoded_bytes().starts_with(b"."));
                if let Some(link) = error.path().filter(|path| path.is_symlink() && !hidden(path)) {
                    let cause = "it is a link to nothing; fix or remove it";
                    return Err(ErrorKind::Invalid.at(link.display(), cause));
                }
            }
            Err(error) if error.loop_ancestor().is_some() => return Err(ErrorKind::Invalid.at(folder, error)),
            Err(error) => return Err(Error::from_io(folder, error.into())),
        }
    }
    Ok(objects)
}

fn object(location: Location, found: &Metadata) -> Object {
    Object { location, size: found.len(), etag: Some(etag(found)) }
}

fn staged_path(upload: &Upload) -> Result<PathBuf> {
    let token = upload.id.split('.').next().unwrap_or_default();
    if !token.bytes().all(|b| b.is_ascii_hexdigit()) {
        return Err(ErrorKind::Invalid.at(&upload.location, format!("{:?} is not an upload's id", upload.id)));
    }
    Ok(path_of(&upload.location).with_file_name(format!("{STAGED}{token}")))
}

/// `Stores` sends only `file://` locations here.
fn path_of(location: &Location) -> &Path {
    location.as_path().unwrap_or(Path::new(""))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn remove(path: &Path) -> Result<()> {
    present(fs::remove_file(path)).map(drop).map_err(|e| Error::from_io(path.display(), e))
}
