//! The names and formats of a job's intermediate objects. Each is written once, by the attempt that it names.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use slatemill_protocol::batch::{Attempt, AttemptId, Stage, TaskId};
use slatemill_store::{Error, ErrorKind, Location, Result, Stores, Upload, envelope};

use super::record::{ObjectKind, digest};

const FORMAT_VERSION: u32 = 1;

#[derive(Clone)]
pub(crate) struct WorkFolder {
    pub path: Location,
    /// Whether runs lie under many prefixes, since S3 limits the rate of requests for each.
    pub spreads_runs: bool,
    /// The tasks whose first attempt stands for one of a failed job.
    pub adopted: Arc<BTreeMap<TaskId, KeptAttempt>>,
}

/// An attempt whose objects outlast its job, and where they are.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct KeptAttempt {
    /// The job's UID.
    pub job: String,
    #[serde(flatten)]
    pub id: AttemptId,
    pub spreads_runs: bool,
    /// Whether later tasks may have read another attempt's runs.
    #[serde(default)]
    pub may_have_lost: bool,
}

impl WorkFolder {
    pub fn new(path: Location) -> Self {
        Self { path, spreads_runs: false, adopted: Arc::default() }
    }

    /// Its job's UID.
    pub fn job(&self) -> &str {
        self.path.name()
    }

    /// That of the job with this UID, which lies beside this one.
    pub fn of_job(&self, uid: &str) -> Result<Self> {
        let is_uid = !uid.is_empty() && uid.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
        match self.path.parent().filter(|_| is_uid) {
            Some(jobs) => jobs.join(uid).map(Self::new),
            None => Err(ErrorKind::Invalid.at(&self.path, format!("{uid:?} is not a job's UID"))),
        }
    }

    /// The folder of a kept attempt, as its job used it.
    pub fn of_attempt(&self, kept: &KeptAttempt) -> Result<Self> {
        Ok(Self { spreads_runs: kept.spreads_runs, ..self.of_job(&kept.job)? })
    }

    /// The attempt of a failed job that `writer` stands for, if any.
    pub fn kept(&self, writer: AttemptId) -> Option<&KeptAttempt> {
        self.adopted.get(&writer.task).filter(|_| writer.attempt == Attempt::FIRST)
    }

    /// Has `name` name an object of `writer`, in the folder of the job that wrote it.
    fn place(
        &self,
        writer: AttemptId,
        name: impl Fn(&Self, AttemptId) -> Result<Location>,
    ) -> Result<Location> {
        match self.kept(writer) {
            Some(kept) => name(&self.of_attempt(kept)?, kept.id),
            None => name(self, writer),
        }
    }

    pub fn plan(&self, attempt: Attempt) -> Result<Location> {
        self.path
            .join(&format!("{}.json", AttemptId { task: TaskId { stage: Stage::Plan, index: 0 }, attempt }))
    }

    pub fn object(&self, writer: AttemptId, kind: ObjectKind) -> Result<Location> {
        self.place(writer, |work, writer| {
            // Neighbouring tasks run together, and their runs are read together, so they get prefixes that are far apart.
            let prefix =
                work.spreads_runs.then(|| format!("{:02x}/", (writer.task.index as u8).reverse_bits()));
            work.runs(writer.task.stage)?.join(&format!(
                "{}{writer}{}",
                prefix.unwrap_or_default(),
                ending(kind)
            ))
        })
    }

    /// Under `reuse`, an attempt's [`TaskRecord`](super::record::TaskRecord).
    pub fn record(&self, writer: AttemptId) -> Result<Location> {
        self.runs(writer.task.stage)?.join(&format!("{writer}.json"))
    }

    /// Without `reuse`, what an attempt did and counted, for a mended job.
    pub fn outcome(&self, writer: AttemptId) -> Result<Location> {
        self.place(writer, |work, writer| work.outcomes()?.join(&format!("{writer}.json")))
    }

    pub fn outcomes(&self) -> Result<Location> {
        self.path.join("outcomes")
    }

    /// The list of what a failed job has kept.
    pub fn kept_work(&self) -> Result<Location> {
        self.path.join("kept.json")
    }

    /// Holds a stage's runs, or their records, and nothing else.
    pub fn runs(&self, stage: Stage) -> Result<Location> {
        self.path.join(&if stage == Stage::MAP { "runs".into() } else { format!("stages/{stage}") })
    }

    /// The list of an attempt's files to publish, other than its part.
    pub fn files(&self, writer: AttemptId) -> Result<Location> {
        self.place(writer, |work, writer| work.path.join(&format!("files/{writer}.json")))
    }

    pub fn checkpoint(&self, writer: AttemptId) -> Result<Location> {
        self.path.join(&format!("checkpoint/{writer}"))
    }

    /// Where attempts record their uploads, which stores cannot be trusted to list.
    pub fn uploads(&self) -> Result<Location> {
        self.path.join("uploads")
    }

    pub fn upload(&self, writer: AttemptId) -> Result<Location> {
        self.place(writer, |work, writer| work.uploads()?.join(&format!("{writer}.json")))
    }

    /// Where an upload on a disk waits for a mended job, so that a failed one leaves nothing in its output folder.
    pub fn shelf(&self, writer: AttemptId, upload: &Upload) -> Result<Location> {
        self.place(writer, |work, writer| work.path.join(&format!("shelved/{writer}-{}", digest(&upload.id))))
    }

    /// The record of one of an attempt's further uploads.
    pub fn upload_of(&self, writer: AttemptId, name: &str) -> Result<Location> {
        self.uploads()?.join(&format!("{writer}-{name}.json"))
    }
}

/// What the name of an attempt's object ends in.
pub(crate) fn ending(kind: ObjectKind) -> &'static str {
    match kind {
        ObjectKind::Shuffle => "",
        ObjectKind::Results => "-results",
        ObjectKind::Files => "-files",
    }
}

/// The attempt that an object of a work folder is named after.
pub(crate) fn writer_of(object: &Location) -> Option<AttemptId> {
    let (task, rest) = object.name().split_once('.')?;
    format!("{task}.{}", rest.split(['.', '-']).next()?).parse().ok()
}

pub(crate) async fn save(stores: &Stores, location: &Location, content: &impl Serialize) -> Result<()> {
    stores.put(location, envelope::encode(location, FORMAT_VERSION, content)?.into()).await
}

pub(crate) async fn load<T: DeserializeOwned>(stores: &Stores, location: &Location) -> Result<T> {
    envelope::decode(location, FORMAT_VERSION, &stores.get(location).await?)
}

/// What was read, unless it is gone or damaged.
pub(crate) fn if_intact<T>(read: Result<T>) -> Result<Option<T>> {
    match read {
        Err(Error::NotFound { .. } | Error::Damaged { .. }) => Ok(None),
        content => content.map(Some),
    }
}

pub(crate) async fn load_if_intact<T: DeserializeOwned>(
    stores: &Stores,
    location: &Location,
) -> Result<Option<T>> {
    if_intact(load(stores, location).await)
}
