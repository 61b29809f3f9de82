//! Finding, listing and watching jobs of either kind.

use std::fmt;
use std::str::FromStr;

use futures::StreamExt;
use futures::stream::BoxStream;
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use serde::Deserialize;
use serde_json::{Value, json};
use slatemill_crds::{AnyJob, MapReduceJob, StreamJob};

use super::Cluster;
use crate::error::{Error, root_cause};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobKind {
    Batch,
    Stream,
}

impl JobKind {
    pub const ALL: [Self; 2] = [Self::Batch, Self::Stream];

    pub fn of(job: &AnyJob) -> Self {
        if matches!(job, AnyJob::Batch(_)) { Self::Batch } else { Self::Stream }
    }

    pub fn resource(self) -> ApiResource {
        match self {
            Self::Batch => ApiResource::erase::<MapReduceJob>(&()),
            Self::Stream => ApiResource::erase::<StreamJob>(&()),
        }
    }

    fn short_name(self) -> &'static str {
        if self == Self::Batch { "mrj" } else { "sj" }
    }

    /// Whether kubectl would take `word` for this kind.
    fn is_called(self, word: &str) -> bool {
        let ApiResource { kind, plural, group, .. } = self.resource();
        let word = word.strip_suffix(&format!(".{group}")).unwrap_or(word);
        [self.short_name(), &kind, &plural].iter().any(|name| name.eq_ignore_ascii_case(word))
    }
}

/// A job as the command line names it: `name`, `mrj/name` or `sj/name`.
#[derive(Clone, Debug)]
pub struct JobName {
    pub kind: Option<JobKind>,
    pub name: String,
}

impl JobName {
    pub fn of(job: &AnyJob) -> Self {
        Self { kind: Some(JobKind::of(job)), name: job.name() }
    }
}

impl FromStr for JobName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mend = "write a job's name, mrj/NAME or sj/NAME";
        let (kind, name) = match text.split_once('/') {
            Some((word, name)) => {
                (Some(JobKind::ALL.into_iter().find(|kind| kind.is_called(word)).ok_or(mend)?), name)
            }
            None => (None, text),
        };
        crate::jobfile::is_name(name).then(|| Self { kind, name: name.into() }).ok_or(mend)
    }
}

impl fmt::Display for JobName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Some(kind) => write!(f, "{}/{}", kind.short_name(), self.name),
            None => f.write_str(&self.name),
        }
    }
}

/// A job on the cluster.
pub struct Stored {
    pub job: AnyJob,
    /// As kubectl would print it, with any fields that this release does not know.
    pub resource: Value,
}

impl TryFrom<DynamicObject> for Stored {
    type Error = Error;

    fn try_from(mut object: DynamicObject) -> Result<Self, Error> {
        object.metadata.managed_fields = None;
        let resource = json!(object);
        let job = AnyJob::deserialize(&resource)
            .map_err(|error| Error::Failed(format!("cannot read the job {}: {error}", object.name_any())))?;
        Ok(Self { job, resource })
    }
}

/// What a watch reports. It retries for ever.
pub enum Change {
    Seen(Box<Stored>),
    Deleted(Box<Stored>),
    /// A listing has ended, and these are the UIDs of all the jobs that there are.
    Listed(Vec<String>),
    Trouble(String),
}

impl Cluster {
    pub fn jobs(&self, kind: JobKind, all_namespaces: bool) -> Api<DynamicObject> {
        if all_namespaces {
            Api::all_with(self.client.clone(), &kind.resource())
        } else {
            Api::namespaced_with(self.client.clone(), &self.namespace, &kind.resource())
        }
    }

    pub async fn job(&self, kind: JobKind, name: &str) -> Result<Option<Stored>, Error> {
        match self.jobs(kind, false).get(name).await {
            Err(kube::Error::Api(status)) if status.code == 404 && !super::is_unknown_kind(&status) => {
                Ok(None)
            }
            found => found.map_err(self.failure(format_args!("cannot get {name}")))?.try_into().map(Some),
        }
    }

    /// The one job that `wanted` names.
    pub async fn find(&self, wanted: &JobName) -> Result<Stored, Error> {
        let mut found = Vec::new();
        for kind in JobKind::ALL.into_iter().filter(|kind| wanted.kind.is_none_or(|wanted| wanted == *kind)) {
            found.extend(self.job(kind, &wanted.name).await?);
        }
        let name = &wanted.name;
        if found.len() > 1 {
            return Err(Error::Usage(format!("two jobs are called {name}; write mrj/{name} or sj/{name}")));
        }
        let kind = wanted.kind.map_or("job".into(), |kind| kind.resource().kind);
        found
            .pop()
            .ok_or_else(|| Error::Usage(format!("there is no {kind} {name} in namespace {}", self.namespace)))
    }

    /// Every job. One that cannot be read does not hide the others.
    pub async fn list(&self, all_namespaces: bool) -> Result<Vec<Result<Stored, Error>>, Error> {
        let mut jobs = Vec::new();
        for kind in JobKind::ALL {
            let listed = self.jobs(kind, all_namespaces).list(&ListParams::default()).await;
            jobs.extend(listed.map_err(self.failure("cannot list jobs"))?.into_iter().map(Stored::try_from));
        }
        Ok(jobs)
    }

    /// The changes to the jobs of a kind, or to the one with `name`.
    pub fn watch(
        &self,
        kind: JobKind,
        all_namespaces: bool,
        name: Option<&str>,
    ) -> BoxStream<'static, Change> {
        let field_selector = name.map(|name| format!("metadata.name={name}"));
        let config = watcher::Config { field_selector, ..watcher::Config::default() };
        let read = |object: DynamicObject, change: fn(Box<Stored>) -> Change| {
            Stored::try_from(object)
                .map(Box::new)
                .map_or_else(|error| Change::Trouble(error.to_string()), change)
        };
        let mut listed = Vec::new();
        let changes =
            watcher(self.jobs(kind, all_namespaces), config).default_backoff().filter_map(move |event| {
                std::future::ready(match event {
                    Ok(watcher::Event::Init) => {
                        listed.clear();
                        None
                    }
                    Ok(watcher::Event::InitApply(object)) => {
                        listed.extend(object.uid());
                        Some(read(object, Change::Seen))
                    }
                    Ok(watcher::Event::InitDone) => Some(Change::Listed(listed.clone())),
                    Ok(watcher::Event::Apply(object)) => Some(read(object, Change::Seen)),
                    Ok(watcher::Event::Delete(object)) => Some(read(object, Change::Deleted)),
                    // The watch was too old to go on from, which a new listing mends.
                    Err(watcher::Error::WatchError(status)) if status.code == 410 => None,
                    Err(error) => Some(Change::Trouble(format!("cannot watch jobs: {}", root_cause(&error)))),
                })
            });
        changes.boxed()
    }
}
