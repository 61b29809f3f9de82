//! The names of the objects under a `state.path`.

use slatemill_protocol::stream::{CheckpointId, Epoch};
use slatemill_store::{Location, Result, Stores, UPLOAD_RECORD_SUFFIX, Upload};

pub(super) const COMMITS: &str = "commits";
/// Ends the name of a sink file that a rewind has set aside.
pub(super) const SET_ASIDE: &str = ".rewound";

/// One incarnation's share of a `state.path`.
#[derive(Clone, Debug)]
pub struct StateFolder {
    /// The whole `state.path`.
    pub path: Location,
    /// The folder of its manifests and runs.
    pub own: Location,
    pub uid: String,
    /// A short hash of the UID.
    pub tag: String,
}

/// Says that a checkpoint is committed. A greater one is newer.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Marker {
    /// How many jobs have had this state, the writer included.
    pub incarnation: u32,
    pub id: CheckpointId,
    /// The job that wrote it.
    pub uid: String,
}

impl Marker {
    pub(super) fn parse(name: &str) -> Option<Self> {
        let mut parts = name.splitn(4, '-');
        let (incarnation, number, epoch) = (parts.next()?.parse().ok()?, parts.next()?, parts.next()?);
        let id = CheckpointId { number: number.parse().ok()?, epoch: Epoch(epoch.parse().ok()?) };
        Some(Self { incarnation, id, uid: parts.next()?.into() })
    }

    pub(super) fn name(&self) -> String {
        let Self { incarnation, id: CheckpointId { number, epoch }, uid } = self;
        format!("{incarnation:06}-{number:012}-{epoch}-{uid}")
    }

    pub async fn list(stores: &Stores, path: &Location) -> Result<Vec<Self>> {
        let objects = stores.list(&path.join(COMMITS)?).await?;
        Ok(objects.iter().filter_map(|object| Self::parse(object.location.name())).collect())
    }
}

impl StateFolder {
    pub fn new(path: &Location, uid: &str) -> Result<Self> {
        let tag = format!("{:08x}", xxhash_rust::xxh3::xxh3_64(uid.as_bytes()) as u32);
        Ok(Self { path: path.clone(), own: path.join(uid)?, uid: uid.into(), tag })
    }

    /// The folder and name of the newest checkpoint under `path`, of whichever incarnation.
    pub async fn newest(stores: &Stores, path: &Location) -> Result<Option<(Self, CheckpointId)>> {
        let newest = Marker::list(stores, path).await?.into_iter().max();
        newest.map(|marker| Ok((Self::new(path, &marker.uid)?, marker.id))).transpose()
    }

    /// The folder that all incarnations set failed events aside in.
    pub fn dead_letters(&self) -> Result<Location> {
        self.path.join("dead-letters")
    }

    pub(super) fn marker(&self, incarnation: u32, id: CheckpointId) -> Result<Location> {
        self.path.join(COMMITS)?.join(&Marker { incarnation, id, uid: self.uid.clone() }.name())
    }

    pub(super) fn manifest(&self, id: CheckpointId) -> Result<Location> {
        self.own.join(&format!("{}-{}-{}.manifest", id.epoch, id.number, self.tag))
    }

    /// An empty object, which says that a checkpoint's transactions have all committed.
    pub fn sent(&self, id: CheckpointId) -> Result<Location> {
        self.own.join(&format!("{}-{}-{}.sent", id.epoch, id.number, self.tag))
    }

    /// What the names of a member's objects for a checkpoint start with.
    pub fn stem(&self, id: CheckpointId, member: usize) -> String {
        format!("{}-{}-{}-{member}", id.epoch, id.number, self.tag)
    }

    /// The record of a member's sink uploads for a checkpoint.
    pub fn uploads(&self, id: CheckpointId, member: usize) -> Result<Location> {
        self.own.join(&(self.stem(id, member) + UPLOAD_RECORD_SUFFIX))
    }

    /// Where a sink file's lines are kept until it is published. A rename needs none.
    pub fn copy_of(&self, id: CheckpointId, upload: &Upload) -> Result<Option<Location>> {
        let name = format!("{}-{}-{}-{}.copy", id.epoch, id.number, self.tag, upload.location.name());
        upload.location.as_path().is_none().then(|| self.own.join(&name)).transpose()
    }

    /// Sink files sort by checkpoint, and those of different jobs never share a name.
    pub fn sink_file(&self, number: u64, member: usize, sink: usize) -> String {
        format!("{number:012}-{member:03}-{sink}-{}.jsonl", self.tag)
    }

    /// The same for the file of this `index` among those of a sink that rolls.
    pub fn rolled_file(
        &self,
        number: u64,
        member: usize,
        (sink, index): (usize, usize),
        extension: &str,
    ) -> String {
        format!("{number:012}-{member:03}-{sink}_{index}-{}{extension}", self.tag)
    }

    /// The checkpoint's number and the job's tag, if `path` is that of a sink file that is in place.
    pub fn parse_sink_file(path: &str) -> Option<(u64, &str)> {
        let name = path.rsplit('/').next().filter(|name| !name.ends_with(SET_ASIDE))?;
        match Vec::from_iter(name.split('.').next()?.split('-'))[..] {
            [number, _, _, tag] if (number.len(), tag.len()) == (12, 8) => Some((number.parse().ok()?, tag)),
            _ => None,
        }
    }

    /// The checkpoint whose sink files are listed in the record `name`. Other records are of a single object's upload.
    pub fn sinks_of(&self, name: &str) -> Option<CheckpointId> {
        self.writer_of(name.strip_suffix(UPLOAD_RECORD_SUFFIX).filter(|stem| !stem.contains('.'))?)
    }

    /// The checkpoint for which an object in [`Self::own`] was written. One that was copied in has epoch 0.
    pub(super) fn writer_of(&self, name: &str) -> Option<CheckpointId> {
        let mut parts = name.split(['-', '.']);
        let (epoch, number, tag) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?, parts.next()?);
        Some(CheckpointId { number, epoch: Epoch(if tag == self.tag { epoch } else { 0 }) })
    }
}
