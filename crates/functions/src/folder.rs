//! The job's files on disk, and the working folders that show them to child processes.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use parking_lot::{Mutex, RwLock};
use slatemill_sdk::{Error, Result};
use tempfile::TempDir;

use crate::python;

/// Held for writing while a script is written, and for reading while a process is started. A process that
/// started in between would hold the script open for a moment, and running it would fail as "busy".
pub(crate) static WRITING_SCRIPTS: RwLock<()> = RwLock::new(());

/// Where a worker's functions come from, and where they may write.
#[derive(Clone, Copy, Debug)]
pub struct FunctionFiles<'a> {
    pub scratch: &'a Path,
    pub files: &'a BTreeMap<String, String>,
    /// The folder where `filesFrom` is mounted. Of two files with one name, the one in `files` is used.
    pub files_from: Option<&'a Path>,
}

/// Holds `files/`, `python/` (our side of `python:`) and a folder for each child. Dropping it removes them.
/// With it go the variables that every child gets.
#[derive(Debug)]
pub(crate) struct FunctionFolder(TempDir, Mutex<BTreeMap<&'static str, OsString>>);

impl FunctionFolder {
    pub(crate) fn create(files: FunctionFiles<'_>) -> Result<Self> {
        let _writing = WRITING_SCRIPTS.write();
        let cannot =
            |what: String| move |error: io::Error| Error::from(error).context(format_args!("cannot {what}"));
        let folder =
            Self::empty(files.scratch).map_err(cannot(format!("write in {}", files.scratch.display())))?;
        if let Some(mounted) = files.files_from {
            copy_all(mounted, &folder.files())
                .map_err(cannot(format!("copy `filesFrom` from {}", mounted.display())))?;
        }
        for (name, content) in files.files {
            let is_inside = Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
            if name.is_empty() || !is_inside {
                let fix = "use a name such as app.py or lib/app.py";
                return Err(Error::new(format!(
                    "{name:?} in `files` is not inside the working folder: {fix}"
                )));
            }
            write_executable(&folder.files().join(name), content.as_bytes())
                .map_err(cannot(format!("write {name:?} of `files`")))?;
        }
        Ok(folder)
    }

    fn empty(scratch: &Path) -> io::Result<Self> {
        fs::create_dir_all(scratch)?;
        let folder =
            Self(TempDir::with_prefix_in("functions-", std::path::absolute(scratch)?)?, Mutex::default());
        fs::create_dir(folder.files())?;
        for (name, source) in python::SOURCES {
            write_executable(&folder.python().join(name), source)?;
        }
        Ok(folder)
    }

    pub(crate) fn files(&self) -> PathBuf {
        self.0.path().join("files")
    }

    pub(crate) fn python(&self) -> PathBuf {
        self.0.path().join("python")
    }

    pub(crate) fn variables(&self) -> BTreeMap<&'static str, OsString> {
        self.1.lock().clone()
    }

    pub(crate) fn set_variable(&self, name: &'static str, value: OsString) {
        self.1.lock().insert(name, value);
    }

    /// Adds the members of a tar archive to the files. Those in `files` and `filesFrom` stay as they are.
    pub(crate) fn unpack(&self, archive: impl Read) -> io::Result<()> {
        let (_writing, folder) = (WRITING_SCRIPTS.write(), self.files());
        let unpacked = TempDir::with_prefix_in("code-", self.0.path())?;
        tar::Archive::new(archive).unpack(&unpacked)?;
        move_missing(unpacked.path(), &folder)
    }

    /// A folder for one child, so that scripts which run side by side can each write `tmp.txt`.
    pub(crate) fn working(&self) -> io::Result<TempDir> {
        let working = TempDir::with_prefix_in("work-", self.0.path())?;
        for entry in fs::read_dir(self.files())? {
            let entry = entry?;
            symlink(entry.path(), working.path().join(entry.file_name()))?;
        }
        Ok(working)
    }
}

fn write_executable(path: &Path, content: &[u8]) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, content)?;
    fs::set_permissions(path, Permissions::from_mode(0o755))
}

fn move_missing(from: &Path, to: &Path) -> io::Result<()> {
    for entry in fs::read_dir(from)? {
        let (is_folder, from, to) = entry
            .and_then(|entry| Ok((entry.file_type()?.is_dir(), entry.path(), to.join(entry.file_name()))))?;
        match to.symlink_metadata() {
            Ok(found) if is_folder && found.is_dir() => move_missing(&from, &to)?,
            Ok(_) => {}
            Err(_) => fs::rename(from, to)?,
        }
    }
    Ok(())
}

/// Copies rather than links, because the kubelet changes a mounted ConfigMap under a running job.
fn copy_all(from: &Path, to: &Path) -> io::Result<()> {
    for entry in fs::read_dir(from)? {
        let name = entry?.file_name();
        let (from, to) = (from.join(&name), to.join(&name));
        // The kubelet keeps its own bookkeeping in `..data` and `..<time>`.
        if name.as_encoded_bytes().starts_with(b"..") {
            continue;
        }
        if from.is_dir() { copy_all(&from, &to)? } else { write_executable(&to, &fs::read(from)?)? }
    }
    Ok(())
}
