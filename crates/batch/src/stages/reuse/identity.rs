//! What a worker runs functions with, beyond what the spec says of them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::OnceLock;

use parking_lot::Mutex;
use slatemill_crds::{LOCAL_CODE_ANNOTATION, MapReduceJob};
use slatemill_functions::Functions;

use crate::stages::job_plan::PlannedCode;
use crate::task::record::{Digest, Hashing, digest};
use crate::task::{Result, TaskContext, TaskError};

/// What the names of the variables start with that differ from pod to pod, or only say how to reach the store.
const INCIDENTAL: [&str; 4] = ["AWS_", "HOSTNAME", "KUBERNETES_", "SLATEMILL_"];
/// They are renewed, and decide no result.
const CREDENTIALS: [&str; 3] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];
/// Of a local run's shell, only these say which programs and packages a function gets.
const OF_THE_SHELL: [&str; 5] = ["LANG", "LC_ALL", "PATH", "PYTHONPATH", "TZ"];

pub(crate) struct Identity {
    /// As from [`digest_worker`]. A job with no `reuse` needs it only if it fails, and has none here.
    pub worker: Option<Digest>,
    /// Of `files`, `filesFrom` and `code`, by their content.
    pub code: Digest,
    pub env: Digest,
    pub packages: Digest,
    pub image: Digest,
}

/// It is worked out once the code is in place.
pub(crate) struct LazyIdentity {
    local_code: Option<String>,
    is_in_pod: bool,
    known: OnceLock<Identity>,
    /// Held meanwhile, so that no function writes among the code while that is read.
    reading: Mutex<()>,
}

impl LazyIdentity {
    pub fn new(job: &MapReduceJob, is_in_pod: bool) -> Self {
        let local_code =
            job.metadata.annotations.as_ref().and_then(|all| all.get(LOCAL_CODE_ANNOTATION)).cloned();
        Self { local_code, is_in_pod, known: OnceLock::new(), reading: Mutex::default() }
    }

    pub fn get(
        &self,
        task: &TaskContext<'_>,
        functions: &Functions,
        code: &PlannedCode,
    ) -> Result<&Identity> {
        let _reading = self.reading.lock();
        if let Some(known) = self.known.get() {
            return Ok(known);
        }
        let (common, mut files) = (&task.spec.common, Vec::new());
        let unreadable = |error| TaskError::attempt(format!("cannot read the job's code: {error}"));
        add_files(&functions.files(), "", &mut files).map_err(unreadable)?;
        let counts = |name: &str| {
            let is_declared = common.env.iter().any(|variable| variable.name == name);
            let is_incidental = INCIDENTAL.iter().any(|start| name.starts_with(start));
            if is_declared {
                !CREDENTIALS.contains(&name)
            } else {
                (self.is_in_pod && !is_incidental) || OF_THE_SHELL.contains(&name)
            }
        };
        let variables = std::env::vars_os().map(|(name, value)| (name.to_string_lossy().into_owned(), value));
        let identity = Identity {
            worker: task.spec.reuse.is_some().then(digest_worker).transpose()?,
            code: digest((files, &self.local_code)),
            env: digest(BTreeMap::from_iter(variables.filter(|(name, _)| counts(name)))),
            packages: digest(&code.packages),
            image: digest((&common.image, &task.grant.image, &common.pod_template)),
        };
        Ok(self.known.get_or_init(|| identity))
    }
}

/// Of this binary, which holds the formats, the built-ins and the `rust` functions.
pub(crate) fn digest_worker() -> Result<Digest> {
    let found = std::env::current_exe().and_then(|own| digest_file(&own));
    found.map_err(|error| TaskError::attempt(format!("cannot read the worker's binary: {error}")))
}

/// Adds each file's path, mode and digest, in name order.
fn add_files(folder: &Path, prefix: &str, files: &mut Vec<(String, u32, Digest)>) -> io::Result<()> {
    let mut entries = folder.read_dir()?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(|entry| entry.file_name());
    for entry in entries.into_iter().filter(|entry| entry.file_name() != "__pycache__") {
        let (name, found) = (format!("{prefix}{}", entry.file_name().display()), entry.metadata()?);
        if found.is_dir() {
            add_files(&entry.path(), &format!("{name}/"), files)?;
        } else if found.is_symlink() {
            files.push((name, 0, digest(entry.path().read_link()?.into_os_string())));
        } else {
            files.push((name, found.permissions().mode(), digest_file(&entry.path())?));
        }
    }
    Ok(())
}

fn digest_file(path: &Path) -> io::Result<Digest> {
    let mut hashing = Hashing::new(io::sink());
    io::copy(&mut BufReader::with_capacity(256 << 10, File::open(path)?), &mut hashing)
        .map(|_| hashing.digest())
}
