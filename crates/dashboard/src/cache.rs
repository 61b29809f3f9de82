//! Every job and schedule as it was last seen, with each job's history.

use std::any::Any;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};
use slatemill_crds::{CommonStatus, Job, MapReduceJob, MapReduceJobStatus, StreamJobStatus};

use crate::clock::{self, Millis};
use crate::outline::Outline;
use crate::schedule::{CachedSchedule, Occasion};
use crate::series::{Sample, Series};
use crate::timeline::Timeline;

/// How many finished jobs keep their history. Older ones keep only their status.
pub(crate) const FINISHED_HISTORIES: usize = 100;

#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum JobStatus {
    Batch(Box<MapReduceJobStatus>),
    Stream(Box<StreamJobStatus>),
}

impl JobStatus {
    fn of<J: Job>(job: &J, status: Option<&J::Status>) -> Self {
        fn own<S: Any + Clone + Default>(status: Option<&dyn Any>) -> Box<S> {
            Box::new(status.and_then(<dyn Any>::downcast_ref).cloned().unwrap_or_default())
        }
        let status = status.map(|status| status as &dyn Any);
        if (job as &dyn Any).is::<MapReduceJob>() {
            Self::Batch(own(status))
        } else {
            Self::Stream(own(status))
        }
    }

    pub fn common(&self) -> &CommonStatus {
        match self {
            Self::Batch(status) => &status.common,
            Self::Stream(status) => &status.common,
        }
    }

    /// A stream's autoscaler names its choice. A batch job's shows only in its pods.
    fn chosen_workers(&self) -> u32 {
        match self {
            Self::Stream(status) if let Some(autoscale) = &status.autoscale => autoscale.workers,
            _ => self.common().workers,
        }
    }
}

/// A job as it was last seen.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CachedJob {
    pub uid: String,
    /// `MapReduceJob` or `StreamJob`.
    pub kind: String,
    /// Its namespace, which may be empty in a local run.
    pub namespace: String,
    pub name: String,
    /// How many workers its spec asks for, or under `autoscale` how many it is to have.
    pub wanted_workers: u32,
    /// Its status, which is the default before the first is saved.
    pub status: JobStatus,
    created: Millis,
    deleting: bool,
    occasion: Option<Occasion>,
    /// A stream's rate and lag, where they are known.
    figures: Option<Sample>,
    pub outline: Arc<Outline>,
    #[serde(skip)]
    generation: Option<i64>,
}

/// The jobs that a dashboard shows. Clones share them.
#[derive(Clone, Default)]
pub struct JobCache(Arc<Mutex<Jobs>>);

#[derive(Default)]
struct Jobs {
    by_uid: HashMap<String, CacheEntry>,
    /// The finished jobs that have a history, oldest first.
    finished: VecDeque<String>,
    schedules: HashMap<String, CachedSchedule>,
    why_schedules_are_hidden: Option<String>,
    warning: Option<String>,
    last_read: Option<Instant>,
}

struct CacheEntry {
    job: Arc<CachedJob>,
    history: JobHistory,
}

/// Only the part for the job's kind is filled.
#[derive(Default)]
struct JobHistory {
    began: Option<Millis>,
    timeline: Timeline,
    series: Series,
}

impl JobCache {
    /// Takes note of a job with this status. The timeline is whole only if every saved status comes, in order.
    pub fn record<J: Job>(&self, job: &J, status: Option<&J::Status>) {
        self.record_at(job, status, clock::now());
    }

    pub(crate) fn record_at<J: Job>(&self, job: &J, status: Option<&J::Status>, now: Millis) {
        let (meta, mut jobs) = (job.meta(), self.0.lock());
        let uid = meta.uid.clone().unwrap_or_default();
        let (before, mut history) =
            jobs.by_uid.remove(&uid).map_or_else(Default::default, |entry| (Some(entry.job), entry.history));
        let created = meta.creation_timestamp.as_ref().map(|time| time.0.as_millisecond());
        let unedited = before.as_ref().filter(|before| before.generation == meta.generation);
        let status = JobStatus::of(job, status);
        let job = CachedJob {
            uid: uid.clone(),
            kind: J::kind(&()).into(),
            namespace: meta.namespace.clone().unwrap_or_default(),
            name: meta.name.clone().unwrap_or_default(),
            wanted_workers: job
                .common()
                .autoscale
                .map_or(job.common().workers, |bounds| bounds.bound(status.chosen_workers())),
            figures: if let JobStatus::Stream(stream) = &status {
                Some(Sample::of(stream, now))
            } else {
                None
            },
            status,
            occasion: (job as &dyn Any).downcast_ref().and_then(Occasion::of),
            created: created.or(before.as_ref().map(|before| before.created)).unwrap_or(now),
            deleting: meta.deletion_timestamp.is_some(),
            outline: unedited.map_or_else(|| Arc::new(Outline::of(job)), |before| before.outline.clone()),
            generation: meta.generation,
        };
        let before = before.as_ref().map(|before| &before.status);
        if before.is_none() {
            history.began = Some(now);
        }
        match (&job.status, before) {
            (JobStatus::Batch(status), Some(JobStatus::Batch(before))) => {
                history.timeline.observe(Some(before), status, now)
            }
            (JobStatus::Batch(status), _) => history.timeline.observe(None, status, now),
            (JobStatus::Stream(status), _) => history.series.observe(status, now),
        }
        if job.status.common().is_finished() && before.is_some_and(|before| !before.common().is_finished()) {
            jobs.record_finished(uid.clone());
        }
        jobs.by_uid.insert(uid, CacheEntry { job: Arc::new(job), history });
    }

    pub fn forget(&self, uid: &str) {
        let mut jobs = self.0.lock();
        jobs.by_uid.remove(uid);
        jobs.finished.retain(|other| other != uid);
    }

    pub fn record_schedule(&self, schedule: CachedSchedule) {
        self.0.lock().schedules.insert(schedule.uid.clone(), schedule);
    }

    pub fn forget_schedule(&self, uid: &str) {
        self.0.lock().schedules.remove(uid);
    }

    /// Takes these for all the schedules that there are, or else says why none can be shown.
    pub fn set_schedules(&self, listed: Result<Vec<CachedSchedule>, String>) {
        let mut jobs = self.0.lock();
        jobs.why_schedules_are_hidden = listed.as_ref().err().cloned();
        jobs.schedules =
            listed.into_iter().flatten().map(|schedule| (schedule.uid.clone(), schedule)).collect();
    }

    /// Every schedule, in no order.
    pub fn schedules(&self) -> Vec<CachedSchedule> {
        self.0.lock().schedules.values().cloned().collect()
    }

    pub(crate) fn why_schedules_are_hidden(&self) -> Option<String> {
        self.0.lock().why_schedules_are_hidden.clone()
    }

    /// Says why the jobs shown may be out of date or missing, or with `None`, that they no longer are.
    pub fn set_warning(&self, warning: Option<String>) {
        self.0.lock().warning = warning;
    }

    /// Every job, in no order.
    pub fn jobs(&self) -> Vec<Arc<CachedJob>> {
        self.0.lock().by_uid.values().map(|entry| entry.job.clone()).collect()
    }

    pub fn job(&self, uid: &str) -> Option<Arc<CachedJob>> {
        self.0.lock().by_uid.get(uid).map(|entry| entry.job.clone())
    }

    /// The newest job that is called `namespace:kind:name`.
    pub(crate) fn job_named(&self, id: &str) -> Option<Arc<CachedJob>> {
        let is_it = |job: &Arc<CachedJob>| id.split(':').eq([&job.namespace, &job.kind, &job.name]);
        self.jobs().into_iter().filter(is_it).max_by_key(|job| job.created)
    }

    /// Whether a page has asked for the jobs lately.
    pub fn was_read_within(&self, time: Duration) -> bool {
        self.0.lock().last_read.is_some_and(|read| read.elapsed() < time)
    }

    /// Notes that a page is open, and gives what it must warn of.
    pub(crate) fn read(&self) -> Option<String> {
        let mut jobs = self.0.lock();
        jobs.last_read = Some(Instant::now());
        jobs.warning.clone()
    }

    pub(crate) fn history(&self, uid: &str, now: Millis) -> Option<Value> {
        let jobs = self.0.lock();
        let CacheEntry { job, history } = jobs.by_uid.get(uid)?;
        let mut view = match job.status {
            JobStatus::Batch(_) => history.timeline.view(now),
            JobStatus::Stream(_) => json!({"now": now, "samples": history.series}),
        };
        view["watchedFor"] = history.began.map_or(0, |began| now - began).into();
        Some(view)
    }
}

impl Jobs {
    fn record_finished(&mut self, uid: String) {
        self.finished.push_back(uid);
        if self.finished.len() > FINISHED_HISTORIES
            && let Some(oldest) = self.finished.pop_front().and_then(|uid| self.by_uid.get_mut(&uid))
        {
            oldest.history = JobHistory::default();
        }
    }
}

impl CachedJob {
    /// What the list of jobs needs, which is small however large the job is.
    pub(crate) fn summary(&self) -> Value {
        let common = self.status.common();
        let mut status = json!({
            "phase": common.phase,
            "message": common.message,
            "workers": common.workers,
            "startTime": common.start_time,
            "completionTime": common.completion_time,
            "stalled": common.is_stalled(),
        });
        status["figures"] = match &self.status {
            JobStatus::Batch(batch) => {
                let (done, total) = batch.task_progress();
                json!({"done": done, "total": total})
            }
            JobStatus::Stream(_) => json!(self.figures),
        };
        let Self { uid, kind, namespace, name, created, deleting, occasion, .. } = self;
        json!({
            "uid": uid, "kind": kind, "namespace": namespace, "name": name,
            "created": created, "deleting": deleting, "occasion": occasion, "status": status,
        })
    }
}
