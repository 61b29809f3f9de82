//! One job's controller: it tells the job's actor about pods, and the API server about the actor's demands.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::{Resource, ResourceExt};
use slatemill_control::{ActorEvent, ActorHandle, JobSnapshot};
use slatemill_coordinator::{Environment, Severity, StatusOf};
use tokio::sync::{Notify, watch};

use crate::calls::delete_unchanged;
use crate::context::{CLEAN_UP, LeaderContext};
use crate::edits;
use crate::events::Events;
use crate::kinds::ClusterKind;
use crate::pod_reconciler::PodReconciler;
use crate::services::Services;
use crate::status::{ApiStore, Gone};

/// How soon to look again after a failed call, or while pods are starting.
const SOON: Duration = Duration::from_secs(1);

/// Controls the job that `view` shows, until it is gone. `wakeup` fires when its pods or the jobs around it change.
pub async fn run<K: ClusterKind>(
    context: Arc<LeaderContext>,
    mut view: watch::Receiver<K::Job>,
    wakeup: Arc<Notify>,
) {
    let first = view.borrow().clone();
    context.all_listed(&first).await;
    drop(first);
    let job = view.borrow_and_update().clone();
    let Ok((store, job)) = ApiStore::claim(context.clone(), job).await else { return };
    let mut controller = Controller::<K>::start(context, store, job);
    let _connection = controller.context.job_router.connect(&controller.uid, &controller.actor);
    let mut again = None;
    loop {
        tokio::select! {
            changed = view.changed() => match changed {
                Ok(()) => controller.observe(view.borrow_and_update().clone()),
                Err(_) => return,
            },
            event = controller.actor.next() => if controller.take(event).is_err() { return },
            () = wakeup.notified() => {}
            () = tokio::time::sleep(again.unwrap_or_default()), if again.is_some() => {}
        }
        while let Some(event) = controller.actor.try_next() {
            if controller.take(Some(event)).is_err() {
                return;
            }
        }
        again = controller.reconcile().await.unwrap_or_else(|error| {
            tracing::warn!(job = controller.job.name_any(), %error, "cannot reconcile");
            Some(SOON)
        });
    }
}

struct Controller<K: ClusterKind> {
    context: Arc<LeaderContext>,
    uid: String,
    job: K::Job,
    actor: ActorHandle<K, Gone>,
    /// The job as last stored. Nothing is done before the actor has given one.
    snapshot: Option<JobSnapshot<StatusOf<K>>>,
    events: Events,
    pods: PodReconciler<K>,
    services: Services,
}

impl<K: ClusterKind> Controller<K> {
    fn start(context: Arc<LeaderContext>, store: ApiStore<K::Job>, job: K::Job) -> Self {
        let (uid, events) = (job.uid().unwrap_or_default(), Events::new(&context, job.object_ref(&())));
        let mut pods = PodReconciler::new(context.clone(), events.clone(), &job);
        let lost = pods.observe(&job, Timestamp::now());
        let environment = Environment {
            workers: pods.count(),
            waiting: context.directory.waiting(&uid),
            ..Environment::default()
        };
        let actor = slatemill_control::spawn::<K, _>(job.clone(), environment, store);
        lost.into_iter().for_each(|(worker, loss)| actor.worker_lost(worker, loss));
        if let Some(cause) = edits::slowing(&job) {
            events.publish(Severity::Warning, cause);
        }
        Self { context, uid, job, actor, snapshot: None, events, pods, services: Services::default() }
    }

    fn observe(&mut self, job: K::Job) {
        let version = |job: &K::Job| (job.meta().generation, job.meta().deletion_timestamp.is_some());
        if version(&job) != version(&self.job) {
            self.actor.edit(job.clone());
            self.pods.note_edit();
            let slowing = edits::slowing(&job).filter(|_| edits::slowing(&self.job).is_none());
            for cause in edits::ignored::<K>(&self.job, &job).into_iter().chain(slowing) {
                self.events.publish(Severity::Warning, cause);
            }
        }
        self.job = job;
    }

    fn take(&mut self, event: Option<ActorEvent<StatusOf<K>, Gone>>) -> Result<(), Gone> {
        match event.ok_or(Gone)? {
            ActorEvent::Changed(snapshot) => self.snapshot = Some(*snapshot),
            ActorEvent::Notice(severity, cause) => self.events.publish(severity, cause),
            ActorEvent::Dismiss(worker) => self.pods.dismiss(&worker),
            ActorEvent::Stopped(gone) => return Err(gone),
        }
        Ok(())
    }

    /// Brings the cluster in line with the last snapshot, and says when to look again if nothing happens.
    async fn reconcile(&mut self) -> kube::Result<Option<Duration>> {
        let now = Timestamp::now();
        for (worker, loss) in self.pods.observe(&self.job, now) {
            self.actor.worker_lost(worker, loss);
        }
        // A snapshot of an older spec could start pods for a job that has since been suspended, or free one that
        // has yet to clean up: deletion raises the generation too. A newer one is coming.
        let is_current = |snapshot: &&JobSnapshot<StatusOf<K>>| {
            snapshot.status.as_ref().observed_generation >= self.job.meta().generation
        };
        let Some(snapshot) = self.snapshot.as_ref().filter(is_current) else { return Ok(None) };
        let (demand, finished) = (snapshot.demand, snapshot.status.as_ref().completion_time.clone());

        // The finalizer is there only while there may be something to clean, so a finished job needs no operator to go.
        let is_deleted = self.job.meta().deletion_timestamp.is_some();
        let holds = !demand.is_done || (!is_deleted && K::cleans_on_delete(&snapshot.status));
        if holds && !is_deleted {
            self.context.set_finalizer(&self.job, CLEAN_UP, true).await?;
        }
        let Some(pods) = self.pods.reconcile(&self.job, &snapshot.status, demand.workers, now).await? else {
            return Ok(None);
        };
        let waiting = self.context.directory.waiting(&self.uid);
        let workers = self.pods.count();
        self.actor.set_environment(Environment {
            workers,
            pod_failure: pods.pod_failure,
            pending: pods.pending,
            waiting,
        });
        self.services.reconcile(&self.context, &self.events, &self.job, &K::needs(&self.job)).await?;
        if !holds {
            self.context.set_finalizer(&self.job, CLEAN_UP, false).await?;
        }

        let expiry = finished.zip(K::ttl(&self.job)).map(|(finished, ttl)| finished.0 + ttl);
        let Some(expiry) = expiry.filter(|_| demand.is_done) else {
            return Ok((holds && pods.is_provisional).then_some(SOON));
        };
        if now < expiry {
            return Ok(Some(expiry.duration_since(now).unsigned_abs().min(Duration::from_secs(3600))));
        }
        if !self.context.directory.is_awaited(&self.uid) {
            delete_unchanged(&self.context.api(&self.job), &self.job).await?;
        }
        Ok(None)
    }
}
