//! The cache in the store. Each name has a folder, with an entry, the objects that the entry lists, and marks that say
//! until when it is to be kept.
//!
//! No object but the entry is ever replaced, and a mark comes before anything else. So jobs need no lock: the worst that
//! one can do to another is to delete what that has just found, which then counts as lost and is made again.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use slatemill_protocol::Counters;
use slatemill_store::{Error, Location, Object, Stores, envelope};

use crate::io::winners::REQUESTS_AT_ONCE;
use crate::task::record::{FileRole, TaskRecord};
use crate::task::{Result, TaskContext, TaskError};

const FORMAT_VERSION: u32 = 1;
const ENTRY: &str = "entry.json";
/// Before the time of a mark, in milliseconds since 1970.
const MARK: &str = "keep-until-";
/// A mark lasts this part longer than it must, so that not every use needs a new one.
const SLACK: u32 = 8;

/// A task's result.
#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    pub record: TaskRecord,
    pub files: Vec<(FileRole, u64)>,
    pub counters: Counters,
    pub warnings: Vec<String>,
}

/// Until when something is to be kept, in milliseconds since 1970.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Expiry(u64);

impl Expiry {
    pub fn has_passed(self) -> bool {
        self.0 <= time_in(Duration::ZERO)
    }
}

pub(crate) struct Cache {
    stores: Stores,
    folder: Location,
    keep_for: Duration,
}

impl Cache {
    pub fn of(task: &TaskContext<'_>) -> Result<Option<Self>> {
        let Some(reuse) = &task.spec.reuse else { return Ok(None) };
        Ok(Some(Self {
            stores: task.stores.clone(),
            folder: task.resolve(&reuse.path)?,
            keep_for: reuse.keep_for.0,
        }))
    }

    pub fn refuse_overlap(&self, other: &Location) -> Result {
        if self.folder.contains(other) || other.contains(&self.folder) {
            return Err(TaskError::job(format!(
                "reuse.path {} overlaps {other}; give it a folder of its own",
                self.folder
            )));
        }
        Ok(())
    }

    pub(super) fn folder_of(&self, name: &str) -> slatemill_store::Result<Location> {
        self.folder.join(name)
    }

    /// What is stored under a name, unless that is missing or damaged, with all the objects of its folder.
    pub(super) async fn read<T: DeserializeOwned>(
        &self,
        name: &str,
    ) -> slatemill_store::Result<Option<(T, Vec<Object>)>> {
        let objects = self.stores.list(&self.folder_of(name)?).await?;
        let Some(Object { location, .. }) = objects.iter().find(|object| object.location.name() == ENTRY)
        else {
            return Ok(None);
        };
        match self
            .stores
            .get(location)
            .await
            .and_then(|json| envelope::decode(location, FORMAT_VERSION, &json))
        {
            Err(Error::NotFound { .. } | Error::Damaged { .. } | Error::Invalid { .. }) => Ok(None),
            content => Ok(Some((content?, objects))),
        }
    }

    /// A task's result, if all its objects are there. One that `is_used` is kept for longer.
    pub(super) async fn find(&self, name: &str, is_used: bool) -> slatemill_store::Result<Option<Entry>> {
        let Some((mut entry, objects)) = self.read::<Entry>(name).await? else { return Ok(None) };
        for stored in entry.record.objects.values_mut().map(|stored| &mut stored.object) {
            let is_it = |found: &&Object| {
                (found.location.name(), found.size) == (stored.location.name(), stored.size)
            };
            // The cache may have been copied from elsewhere.
            let Some(found) = objects.iter().find(is_it) else { return Ok(None) };
            stored.location = found.location.clone();
        }
        if is_used {
            self.keep(name, &objects).await?;
        }
        Ok(Some(entry))
    }

    /// Has a name kept for `keepFor` from now, unless a mark among its `objects` does so.
    pub(super) async fn keep(&self, name: &str, objects: &[Object]) -> slatemill_store::Result<()> {
        if objects.iter().filter_map(mark_of).any(|until| until >= time_in(self.keep_for)) {
            return Ok(());
        }
        let mark = format!("{MARK}{}", self.expiry().0);
        self.stores.put(&self.folder_of(name)?.join(&mark)?, Default::default()).await
    }

    /// Of what is used now.
    pub(super) fn expiry(&self) -> Expiry {
        Expiry(time_in(self.keep_for + self.keep_for / SLACK))
    }

    /// The name must be [kept](Self::keep).
    pub(super) async fn write(&self, name: &str, content: &impl Serialize) -> slatemill_store::Result<()> {
        let location = self.folder_of(name)?.join(ENTRY)?;
        self.stores.put(&location, envelope::encode(&location, FORMAT_VERSION, content)?.into()).await
    }

    /// Whether a `test` holds. It is not run again once it has given an answer under this name, if that `is_used`.
    pub fn once(
        &self,
        task: &TaskContext<'_>,
        (name, is_used): (&str, bool),
        test: impl FnOnce() -> Result<bool>,
    ) -> Result<bool> {
        let known = task.wait(self.read::<bool>(name))?;
        let holds = known.as_ref().map_or_else(test, |(holds, _)| Ok(*holds))?;
        if is_used {
            task.wait(self.keep(name, known.as_ref().map_or(&[], |(_, objects)| objects)))?;
        }
        if is_used && known.is_none() {
            task.wait(self.write(name, &holds))?;
        }
        Ok(holds)
    }

    /// Deletes the names whose marks have all passed, and from the others all but the last mark and what no entry lists.
    /// It touches no object whose name and folder are not such as it makes.
    pub async fn delete_expired(&self) -> slatemill_store::Result<()> {
        let (mut by_name, now) = (BTreeMap::<String, Vec<Object>>::new(), time_in(Duration::ZERO));
        for object in self.stores.list(&self.folder).await? {
            let name =
                object.location.relative_to(&self.folder).and_then(|path| Some(path.split_once('/')?.0));
            if let Some(name) =
                name.filter(|name| name.len() == 32 && name.bytes().all(|byte| byte.is_ascii_hexdigit()))
            {
                by_name.entry(name.into()).or_default().push(object);
            }
        }
        let stale = stream::iter(by_name)
            .map(|(name, objects)| self.stale(name, objects, now))
            .buffered(REQUESTS_AT_ONCE);
        let stale: Vec<_> = stale.try_concat().await?;
        if stale.is_empty() { Ok(()) } else { self.stores.delete(&self.folder, &stale).await }
    }

    async fn stale(
        &self,
        name: String,
        mut objects: Vec<Object>,
        now: u64,
    ) -> slatemill_store::Result<Vec<Location>> {
        let is_own = |object: &Object| mark_of(object).or(start_of(object)).is_some();
        let is_cached = objects.iter().any(is_own);
        objects.retain(|object| is_own(object) || (is_cached && object.location.name() == ENTRY));
        let last = objects.iter().filter_map(mark_of).max();
        if last > Some(now) {
            // An attempt that began after this may still be writing.
            let is_old = |object: &Object| {
                start_of(object).is_some_and(|began| began + (self.keep_for.as_millis() as u64) < now)
            };
            let mut attempts =
                Vec::from_iter(objects.iter().filter_map(|object| object.location.name().split_once('.')));
            attempts.retain(|(stem, _)| *stem != "entry");
            attempts.dedup_by_key(|(stem, _)| *stem);
            let listed = match attempts.len() > 1 && objects.iter().any(is_old) {
                true => self.read::<Entry>(&name).await?.map(|(entry, _)| entry.record.objects),
                false => None,
            };
            let is_unlisted = |object: &Object| {
                listed.as_ref().is_some_and(|all| {
                    all.values().all(|it| it.object.location.name() != object.location.name())
                })
            };
            objects.retain(|object| {
                mark_of(object).map_or(is_old(object) && is_unlisted(object), |until| Some(until) < last)
            });
        }
        Ok(objects.into_iter().map(|object| object.location).collect())
    }
}

/// What the names of an attempt's objects start with. No other attempt of any job has the same.
pub(super) fn stem_of(task: &TaskContext<'_>, job: &str) -> String {
    format!("{}-{job}-{}", time_in(Duration::ZERO), task.id)
}

fn mark_of(object: &Object) -> Option<u64> {
    object.location.name().strip_prefix(MARK)?.parse().ok()
}

/// When the attempt began that wrote an object, if its name has the stem of one.
fn start_of(object: &Object) -> Option<u64> {
    let (time, rest) = object.location.name().split_once('-')?;
    ["-map-", "-merge-", "-reduce-"]
        .iter()
        .any(|stage| rest.contains(stage))
        .then(|| time.parse().ok())?
        .filter(|_| time.len() == 13)
}

fn time_in(span: Duration) -> u64 {
    (std::time::UNIX_EPOCH.elapsed().unwrap_or_default() + span).as_millis() as u64
}
