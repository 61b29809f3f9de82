//! One job's controller: it tells the job's actor about pods, and the API server about the actor's demands.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::api::PostParams;
use kube::{Api, Resource, ResourceExt};
use slatemill_control::{Handle, Happening, Snapshot};
use slatemill_coordinator::{Cause, JOB_UID_LABEL, Severity, Surroundings};
use slatemill_crds::Job;
use tokio::sync::{Notify, watch};

use crate::calls::{CLEAN_UP, api, call, delete, delete_unchanged, is_owned, set_finalizer};
use crate::context::Context;
use crate::events::Events;
use crate::fleet::Fleet;
use crate::kinds::Kind;
use crate::pod;
use crate::status::{ApiStore, Gone};

/// How soon to look again after a failed call, or while pods are starting.
const SOON: Duration = Duration::from_secs(1);
/// How long to wait after the API server has refused a pod.
const REFUSAL_DELAY: Duration = Duration::from_secs(3);

type Status<K> = <<K as slatemill_coordinator::Coordinator>::Job as Job>::Status;

/// Controls the job that `view` shows, until it is gone. `bell` rings when its pods or the jobs around it change.
pub async fn run<K: Kind>(context: Arc<Context>, mut view: watch::Receiver<K::Job>, bell: Arc<Notify>) {
    let first = view.borrow().clone();
    context.all_listed(&first).await;
    drop(first);
    let job = view.borrow_and_update().clone();
    let Ok((store, job)) = ApiStore::claim(context.clone(), job).await else { return };
    let mut controller = Controller::<K>::start(context, store, job);
    let _connection = controller.context.switchboard.connect(&controller.uid, &controller.actor);
    let mut again = None;
    loop {
        tokio::select! {
            changed = view.changed() => match changed {
                Ok(()) => controller.see(view.borrow_and_update().clone()),
                Err(_) => return,
            },
            happening = controller.actor.next() => if controller.take(happening).is_err() { return },
            () = bell.notified() => {}
            () = tokio::time::sleep(again.unwrap_or_default()), if again.is_some() => {}
        }
        while let Some(happening) = controller.actor.try_next() {
            if controller.take(Some(happening)).is_err() {
                return;
            }
        }
        again = controller.reconcile().await.unwrap_or_else(|error| {
            tracing::warn!(job = controller.job.name_any(), %error, "cannot reconcile");
            Some(SOON)
        });
    }
}

struct Controller<K: Kind> {
    context: Arc<Context>,
    uid: String,
    job: K::Job,
    actor: Handle<K, Gone>,
    /// The job as last stored. Nothing is done before the actor has given one.
    snapshot: Option<Snapshot<Status<K>>>,
    events: Events,
    fleet: Fleet,
    /// Why the API server last refused a pod, and when.
    refused: Option<(Cause, Timestamp)>,
    /// Whether the job's Service exists, if that is known.
    exposed: Option<bool>,
}

impl<K: Kind> Controller<K> {
    fn start(context: Arc<Context>, store: ApiStore<K::Job>, job: K::Job) -> Self {
        let (uid, now) = (job.uid().unwrap_or_default(), Timestamp::now());
        let mut fleet = Fleet::default();
        let lost = fleet.observe(pods_of(&context, &job), now);
        context.directory.set_pods(&uid, fleet.uids());
        let surroundings =
            Surroundings { workers: fleet.kept(), obstacle: None, waiting: context.directory.waiting(&uid) };
        let actor = slatemill_control::spawn::<K, _>(job.clone(), surroundings, store);
        lost.into_iter().for_each(|(worker, loss)| actor.lose(worker, loss));
        let events = Events::new(&context, job.object_ref(&()));
        Self { context, uid, job, actor, snapshot: None, events, fleet, refused: None, exposed: None }
    }

    fn see(&mut self, job: K::Job) {
        let version = |job: &K::Job| (job.meta().generation, job.meta().deletion_timestamp.is_some());
        if version(&job) != version(&self.job) {
            self.actor.edit(job.clone());
            self.refused = None;
        }
        self.job = job;
    }

    fn take(&mut self, happening: Option<Happening<Status<K>, Gone>>) -> Result<(), Gone> {
        match happening.ok_or(Gone)? {
            Happening::Changed(snapshot) => self.snapshot = Some(*snapshot),
            Happening::Notice(severity, cause) => self.events.publish(severity, cause),
            Happening::Dismiss(worker) => self.fleet.dismiss(&worker, Timestamp::now()),
            Happening::Stopped(gone) => return Err(gone),
        }
        Ok(())
    }

    /// Brings the cluster in line with the last snapshot, and says when to look again if nothing happens.
    async fn reconcile(&mut self) -> kube::Result<Option<Duration>> {
        let now = Timestamp::now();
        for (worker, loss) in self.fleet.observe(pods_of(&self.context, &self.job), now) {
            self.actor.lose(worker, loss);
        }
        self.context.directory.set_pods(&self.uid, self.fleet.uids());
        // A snapshot of an older spec could start pods for a job that has since been suspended, or free one that
        // has yet to clean up: deletion raises the generation too. A newer one is coming.
        let is_current = |snapshot: &&Snapshot<Status<K>>| {
            snapshot.status.as_ref().observed_generation >= self.job.meta().generation
        };
        let Some(snapshot) = self.snapshot.as_ref().filter(is_current) else { return Ok(None) };
        let (demand, finished) = (snapshot.demand, snapshot.status.as_ref().completion_time.clone());

        // The finalizer is there only while there may be something to clean, so a finished job needs no operator to go.
        let is_deleted = self.job.meta().deletion_timestamp.is_some();
        let holds = !demand.settled || (!is_deleted && K::cleans_on_delete(&self.job));
        if holds && !is_deleted {
            set_finalizer(&self.context, &self.job, CLEAN_UP, true).await?;
        }
        let unsettled_pods = self.keep_pods(demand.workers, now).await?;
        self.keep_service().await?;
        if holds {
            return Ok(unsettled_pods.then_some(SOON));
        }
        set_finalizer(&self.context, &self.job, CLEAN_UP, false).await?;

        let Some(expiry) = finished.zip(K::ttl(&self.job)).map(|(finished, ttl)| finished.0 + ttl) else {
            return Ok(None);
        };
        if now < expiry {
            return Ok(Some(expiry.duration_since(now).unsigned_abs().min(Duration::from_secs(3600))));
        }
        if !self.context.directory.is_awaited(&self.uid) {
            delete_unchanged(&self.context, &self.job).await?;
        }
        Ok(None)
    }

    /// Creates and deletes pods, and says whether time alone may call for more of that.
    async fn keep_pods(&mut self, wanted: u32, now: Timestamp) -> kube::Result<bool> {
        let pods = api::<Pod>(&self.context, &self.job);
        let model = pod::worker(&self.job, &K::needs(&self.job), &self.context.config);
        let plan =
            self.fleet.plan(wanted, model.as_ref().ok(), &self.context.directory.heard(&self.uid), now);
        let may_create = self.refused.as_ref().is_none_or(|(_, when)| *when + REFUSAL_DELAY <= now);
        let acts = !plan.delete.is_empty() || (plan.create > 0 && may_create);
        if acts && !self.context.owns(&self.job).await? {
            return Ok(false);
        }
        for pod in &plan.delete {
            delete(&pods, pod).await?;
            self.fleet.deleted(pod);
        }
        if plan.create == 0 {
            self.refused = None;
        } else if may_create {
            self.refused = self.create(&pods, model, plan.create).await.err().map(|cause| (cause, now));
        }
        let workers = self.fleet.kept();
        let refused = self.refused.as_ref().filter(|_| workers == 0).map(|(cause, _)| cause.clone());
        let waiting = self.context.directory.waiting(&self.uid);
        self.actor.surround(Surroundings { workers, obstacle: plan.obstacle.or(refused), waiting });
        Ok(plan.is_provisional)
    }

    async fn create(&mut self, pods: &Api<Pod>, model: Result<Pod, Cause>, count: u32) -> Result<(), Cause> {
        let mut model = model?;
        pod::avoid(&mut model, &self.fleet.suspect_nodes())?;
        for _ in 0..count {
            let pod = call(pods.create(&PostParams::default(), &model))
                .await
                .map_err(|error| failed_create("a pod", &error))?;
            self.fleet.created(pod, Timestamp::now());
            self.context.directory.set_pods(&self.uid, self.fleet.uids());
        }
        Ok(())
    }

    async fn keep_service(&mut self) -> kube::Result<()> {
        let Some(wanted) = K::needs(&self.job).http.map(|http| http.expose) else { return Ok(()) };
        let Some(service) = pod::service(&self.job).ok().filter(|_| self.exposed != Some(wanted)) else {
            return Ok(());
        };
        if !self.context.owns(&self.job).await? {
            return Ok(());
        }
        let services = api::<Service>(&self.context, &self.job);
        let existing = call(services.get_opt(&service.name_any())).await?;
        match existing.filter(|existing| is_owned(existing, &self.uid)) {
            Some(ours) if !wanted => delete(&services, &ours).await?,
            None if wanted => {
                let created = call(services.create(&PostParams::default(), &service)).await;
                if let Err(error) = created {
                    self.events.publish(Severity::Warning, failed_create("the Service", &error));
                    return Err(error);
                }
            }
            _ => {}
        }
        self.exposed = Some(wanted);
        Ok(())
    }
}

fn pods_of(context: &Context, job: &impl Job) -> Vec<Arc<Pod>> {
    let uid = job.uid().unwrap_or_default();
    let mut pods: Vec<_> = context.pods.iter().flat_map(|store| store.state()).collect();
    pods.retain(|pod| {
        pod.labels().get(JOB_UID_LABEL) == Some(&uid) && pod.metadata.namespace == job.meta().namespace
    });
    pods
}

fn failed_create(what: &str, error: &kube::Error) -> Cause {
    let cause = match error {
        kube::Error::Api(status) => status.message.clone(),
        other => other.to_string(),
    };
    Cause::new("FailedCreate", format!("cannot create {what}: {cause}"))
}
