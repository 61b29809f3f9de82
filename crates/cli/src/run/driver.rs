//! One job of a local run: it tells the job's actor about processes, and meets the actor's demand for them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;

use indicatif::MultiProgress;
use jiff::Timestamp;
use kube::{Resource, ResourceExt};
use slatemill_control::{ActorEvent, JobSnapshot};
use slatemill_coordinator::stream::HALTED;
use slatemill_coordinator::{
    ATTEMPT_FAILED, BAD_INPUT, COMPLETED, Cause, DEADLINE_EXCEEDED, Environment, INVALID_SPEC, STORE_REFUSED,
    StatusOf, TASK_FAILED, WORKER_CRASHED, WORKER_INCOMPATIBLE, waiting_for,
};
use slatemill_crds::{
    CommonStatus, ConditionType, HAND_OVER_ANNOTATION, Job, MENDS_ANNOTATION, Phase, SAMPLE_ANNOTATION,
};
use slatemill_dashboard::JobCache;
use slatemill_protocol::Launch;
use slatemill_store::Location;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::environment;
use super::kinds::LocalKind;
use super::server::Server;
use super::state::RunFolder;
use super::tracebacks::TracebackFilter;
use super::workers::Workers;
use crate::details::{JobLogs, or_explain};
use crate::error::{Error, failed};
use crate::progress::Progress;

/// The stalls that a cluster waits out until someone fixes them. Here that person is watching, so the run ends.
const FATAL_STALLS: [&str; 5] = [HALTED, STORE_REFUSED, INVALID_SPEC, WORKER_CRASHED, WORKER_INCOMPATIBLE];

/// What the jobs of one run share.
pub(super) struct RunContext {
    pub root: Location,
    pub worker_bin: Option<PathBuf>,
    pub server: Server,
    pub bars: MultiProgress,
    pub tracebacks: TracebackFilter,
    /// What the dashboard shows, if there is one.
    pub cache: Option<JobCache>,
    /// The phase of each MapReduceJob, for `after`.
    pub phases: watch::Sender<BTreeMap<String, Phase>>,
    /// Cancelled by Ctrl-C or by a job's failure. Each job then suspends, so that the next run can resume it.
    pub stop: CancellationToken,
}

/// Runs `job`, going on from an earlier run of it unless `afresh`.
pub(super) async fn run<K: LocalKind>(
    run: &RunContext,
    mut job: K::Job,
    folder: RunFolder,
    afresh: bool,
    listen: Option<SocketAddr>,
) -> Result<(), Error> {
    let driver = Driver { run, folder, progress: Progress::new(&run.bars, job.name_any(), K::ENDS), listen };
    let mut earlier = driver.folder.job::<K::Job>()?;
    // It is left from a run that was stopped between one job and the next.
    earlier.as_mut().and_then(|earlier| earlier.annotations_mut().remove(HAND_OVER_ANNOTATION));
    job.set_status(None);
    if let Some(earlier) = earlier.as_mut().filter(|_| !afresh) {
        let status = K::inherit(earlier, &job, &run.root);
        K::take_over(earlier, &mut job, status.is_some());
        job.set_status(status);
    }
    let seen = earlier.as_ref().and_then(|earlier| earlier.status()?.as_ref().observed_generation);
    job.meta_mut().generation = Some(seen.unwrap_or_default() + 1);
    match (earlier, job.status().map(|status| status.as_ref().phase)) {
        (Some(earlier), Some(phase)) => {
            let is_done = phase == Phase::Succeeded;
            driver.progress.say(if is_done { "completed in an earlier run" } else { "resuming" });
            job.meta_mut().uid = earlier.uid();
            job.meta_mut().creation_timestamp = earlier.creation_timestamp();
        }
        (earlier, _) => {
            // Another job takes its name, so the earlier one is deleted, and cleans up as it would on a cluster.
            let has_left_files = |job: &K::Job| {
                let mut uids = job.uid().into_iter().chain(job.annotations().get(MENDS_ANNOTATION).cloned());
                uids.any(|uid| driver.folder.work(&uid).exists())
            };
            if let Some(mut earlier) = earlier.filter(has_left_files) {
                earlier.meta_mut().deletion_timestamp = Some(Timestamp::now().into());
                // A variable that only its functions needed may no longer be set.
                let is_set = |name: &str| std::env::var_os(name).is_some();
                earlier.common_mut().env.retain(|it| it.value_from.is_none() || is_set(&it.name));
                driver.drive::<K>(earlier).await?;
            }
            driver.folder.clear_logs();
            job.meta_mut().uid = Some(uuid::Uuid::new_v4().to_string());
        }
    }
    job.meta_mut().creation_timestamp.get_or_insert_with(|| Timestamp::now().into());
    let name = job.name_any();
    let status = driver.drive::<K>(job).await?;
    driver.conclude(&name, status.as_ref(), K::ENDS).await
}

struct Driver<'a> {
    run: &'a RunContext,
    folder: RunFolder,
    progress: Progress,
    listen: Option<SocketAddr>,
}

impl Driver<'_> {
    /// Runs a job until it needs no more workers here, and gives its last status.
    async fn drive<K: LocalKind>(&self, job: K::Job) -> Result<StatusOf<K>, Error> {
        let (uid, scratch) = (job.uid().unwrap_or_default(), self.folder.scratch()?);
        let token = self.run.server.token_file(scratch.path())?;
        let launch = Launch {
            coordinator: self.run.server.url_of(&uid),
            token_file: token.path().into(),
            root: self.run.root.to_string(),
            work: Location::local(&self.folder.work(&uid)).map_err(Error::usage)?.to_string(),
            scratch: scratch.path().into(),
            files: None,
            listen: self.listen,
            local_workers: Some(job.common().most_workers()),
            inspection: None,
        };
        let mut env = environment::of(job.common()).map_err(Error::Usage)?;
        env.insert(Launch::LOGS.into(), Location::local(&self.folder.logs())?.to_string());
        let mut workers = Workers::new(
            self.run.worker_bin.clone(),
            launch,
            env,
            self.run.bars.clone(),
            self.run.tracebacks.clone(),
        );
        let status = self.supervise::<K>(job, &mut workers).await;
        workers.close().await;
        status
    }

    async fn supervise<K: LocalKind>(
        &self,
        mut job: K::Job,
        workers: &mut Workers,
    ) -> Result<StatusOf<K>, Error> {
        let is_deleted = job.meta().deletion_timestamp.is_some();
        let mut phases = self.run.phases.subscribe();
        let environment = Environment { waiting: self.waiting(&job), ..Environment::default() };
        let mut actor =
            slatemill_control::spawn::<K, _>(job.clone(), environment, self.folder.store(job.clone()));
        let _connection = self.run.server.job_router.connect(&job.uid().unwrap_or_default(), &actor);
        let mut wanted = 0;
        loop {
            tokio::select! {
                event = actor.next() => match event.ok_or_else(|| Error::failed("the coordinator stopped"))? {
                    ActorEvent::Changed(snapshot) if is_over(&snapshot) => {
                        if !is_deleted {
                            self.show::<K>(&job, &snapshot.status);
                            self.publish(job.name_any(), snapshot.status.as_ref().phase);
                        }
                        workers.drain_listener().await;
                        return Ok(snapshot.status);
                    }
                    ActorEvent::Changed(snapshot) => {
                        self.show::<K>(&job, &snapshot.status);
                        wanted = snapshot.demand.workers;
                        workers.keep_longest(&K::Job::busy_workers(&snapshot.status));
                    }
                    ActorEvent::Notice(_, cause) if is_conclusion(&cause) => {}
                    ActorEvent::Notice(_, cause) => self.tell(&job, &cause).await,
                    ActorEvent::Dismiss(worker) => workers.dismiss(&worker),
                    ActorEvent::Stopped(error) => return Err(error),
                },
                (worker, loss) = workers.exit() => actor.worker_lost(worker, loss),
                _ = phases.changed() => {}
                () = self.run.stop.cancelled(), if !job.common().suspend => {
                    job.common_mut().suspend = true;
                    job.meta_mut().generation = job.meta().generation.map(|generation| generation + 1);
                    actor.edit(job.clone());
                }
            }
            actor.set_environment(Environment {
                workers: workers.scale(wanted)?,
                pod_failure: None,
                pending: None,
                waiting: self.waiting(&job),
            });
        }
    }

    fn show<K: LocalKind>(&self, job: &K::Job, status: &StatusOf<K>) {
        self.progress.update(status.as_ref(), K::tasks(status));
        if let Some(cache) = self.run.cache.as_ref().filter(|_| job.meta().deletion_timestamp.is_none()) {
            cache.record(job, Some(status));
        }
    }

    async fn tell(&self, job: &impl Job, Cause { reason, message }: &Cause) {
        let message = self.whole(message).await;
        match reason.as_str() {
            // The rest is the function's stderr, which has been shown.
            ATTEMPT_FAILED => {
                self.progress.say(&format!("{reason}: {}", message.lines().next().unwrap_or_default()))
            }
            // Its output is printed instead.
            COMPLETED if job.annotations().contains_key(SAMPLE_ANNOTATION) => {}
            _ => self.progress.say(&format!("{reason}: {}", self.run.tracebacks.message(&message))),
        }
    }

    fn waiting(&self, job: &impl Job) -> Option<Cause> {
        let phases = self.run.phases.borrow();
        job.common().after.iter().find_map(|name| waiting_for(name, phases.get(name).copied()))
    }

    /// Lets the jobs that come after this one know how it has ended.
    fn publish(&self, job: String, phase: Phase) {
        self.run.phases.send_modify(|phases| {
            phases.entry(job).and_modify(|known| *known = phase);
        });
    }

    /// A message from status, with what that leaves to the job's logs.
    async fn whole(&self, message: &str) -> String {
        let mut message = message.to_owned();
        or_explain(async { JobLogs::local(&self.folder.logs())?.reveal(&mut message).await }.await);
        message
    }

    async fn conclude(&self, name: &str, status: &CommonStatus, has_end: bool) -> Result<(), Error> {
        if let Some(cause) = status.holding(ConditionType::Failed).or(lasting_stall(status)) {
            let message = self.run.tracebacks.message(&self.whole(&cause.message).await);
            return Err(failed!("{name}: {}: {message}", cause.reason));
        }
        if status.phase == Phase::Suspended && has_end {
            return Err(interrupted(name));
        }
        self.progress.counters(status);
        Ok(())
    }
}

fn is_over<S: AsRef<CommonStatus>>(JobSnapshot { status, demand }: &JobSnapshot<S>) -> bool {
    let status = status.as_ref();
    demand.is_done
        || (status.phase == Phase::Suspended && demand.workers == 0)
        || lasting_stall(status).is_some()
}

fn lasting_stall(status: &CommonStatus) -> Option<&slatemill_crds::Condition> {
    status.holding(ConditionType::Stalled).filter(|stall| FATAL_STALLS.contains(&stall.reason.as_str()))
}

/// Whether a notice says what the run's final message will.
fn is_conclusion(cause: &Cause) -> bool {
    let reason = cause.reason.as_str();
    FATAL_STALLS.contains(&reason) || matches!(reason, TASK_FAILED | BAD_INPUT | DEADLINE_EXCEEDED)
}

pub(super) fn interrupted(what: &str) -> Error {
    Error::Interrupted(format!("{what} was stopped before it finished; run it again to resume"))
}
