//! Puts one version of a job's `code` and `pip` in place.

use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use slatemill_formats::decompressed;
use slatemill_functions::{Functions, PackageRequest};
use slatemill_protocol::Failure;
use slatemill_store::{Error, ErrorKind, Location, Object, Stores, if_found};

use crate::failure::{of_attempt, of_job};

const READ_AHEAD_BYTES: usize = 16 << 20;

/// What a task or an epoch does in its own way.
pub trait InstallHost {
    type Error: From<Error> + From<Failure>;

    /// Runs [`Functions::packages`], and gives its answer.
    fn ask(&self, request: PackageRequest, packages: &str) -> Result<String, Self::Error>;

    /// Stores what `fill` writes, whole or not at all.
    fn store(
        &self,
        location: &Location,
        fill: impl FnOnce(&mut dyn Write) -> Result<(), Self::Error>,
    ) -> Result<(), Self::Error>;

    /// Notes progress, and fails if the work has been called off.
    fn keep_alive(&self) -> Result<(), Self::Error>;
}

pub struct CodeInstaller<'a, H> {
    pub host: H,
    pub functions: &'a Functions,
    pub stores: &'a Stores,
    pub scratch: &'a Path,
    /// The data root, if packages go there too, because this worker's disk does not last.
    pub shared: Option<&'a Location>,
}

impl<H: InstallHost> CodeInstaller<'_, H> {
    pub fn add_code(&self, archive: &Object) -> Result<(), H::Error> {
        self.unpack(archive, |bytes| self.functions.add_code(bytes))
    }

    /// The exact packages that `pip` leads to, one on each line. The code must be in place, since it may hold wheels.
    pub fn resolve(&self, pip: &[String]) -> Result<String, H::Error> {
        self.host.ask(PackageRequest::Resolve, &pip.join("\n"))
    }

    pub fn add_packages(&self, packages: &str) -> Result<(), H::Error> {
        let folder = PathBuf::from(self.host.ask(PackageRequest::Locate, packages)?.trim_end());
        if !folder.is_dir() {
            self.build(packages, &folder)?;
        }
        Ok(self.functions.add_packages(&folder).map_err(of_job)?)
    }

    /// A pod takes the packages from the bucket if any job has left them there, and otherwise leaves them there.
    fn build(&self, packages: &str, folder: &Path) -> Result<(), H::Error> {
        let Some(root) = self.shared else {
            return self.host.ask(PackageRequest::Install, packages).map(drop);
        };
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        let shared = root.join(&format!("_slatemill/packages/{name}.tar.zst"))?;
        if let Some(archive) = if_found(self.stores.block_on(self.stores.head(&shared)))? {
            let unpacked = tempfile::tempdir_in(self.scratch).map_err(of_attempt)?;
            self.unpack(&archive, |bytes| tar::Archive::new(bytes).unpack(&unpacked))?;
            let parent = folder.parent().map_or(Ok(()), std::fs::create_dir_all);
            return Ok(parent.and_then(|()| std::fs::rename(&unpacked, folder)).map_err(of_attempt)?);
        }
        self.host.ask(PackageRequest::Install, packages)?;
        self.host.store(&shared, |out| {
            let mut archive = tar::Builder::new(zstd::Encoder::new(out, 1).map_err(of_attempt)?);
            let packed = archive.append_dir_all(".", folder).and_then(|()| archive.into_inner()?.finish());
            packed.map(drop).map_err(|error| Error::from_io(&shared, error).into())
        })
    }

    fn unpack(
        &self,
        archive: &Object,
        unpack: impl FnOnce(&mut dyn Read) -> io::Result<()>,
    ) -> Result<(), H::Error> {
        let unreadable = |error: Error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::Damaged => H::Error::from(of_job(error)),
            _ => error.into(),
        };
        let mut stored =
            self.stores.open(archive).map_err(unreadable)?.stream(0..archive.size, READ_AHEAD_BYTES);
        // The library would hide an error of the store inside its own.
        let mut copy = tempfile::tempfile_in(self.scratch).map_err(of_attempt)?;
        let copied = io::copy(&mut stored, &mut copy).and_then(|_| io::Seek::rewind(&mut copy));
        copied.map_err(|error| unreadable(Error::from_io(&archive.location, error)))?;
        self.host.keep_alive()?;
        let unpacked = decompressed(Box::new(BufReader::new(copy))).and_then(|mut bytes| unpack(&mut bytes));
        let cause = |error| format!("{} cannot be unpacked as a tar archive: {error}", archive.location);
        Ok(unpacked.map_err(|error| of_job(cause(error)))?)
    }
}
