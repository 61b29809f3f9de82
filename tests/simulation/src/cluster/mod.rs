//! A model of Kubernetes around one job: its resource, its operators and its pods.

mod link;
mod meddling;
mod operator;
mod pod;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::Resource;
use parking_lot::Mutex;
use serde_json::{Value, json};
use slatemill_coordinator::Coordinator;
use slatemill_crds::Job;
use slatemill_sdk::Registry;
use tokio::sync::watch;

use self::link::Service;
pub use self::pod::{HTTP_PORT, Means, Pod};
use crate::faults::{self, LEASE, LONGEST_DELAY};
use crate::process::wake_all;
use crate::world::{self, note, one_in, until};

/// Why a worker died, when that is its own fault.
pub const CRASH: &str = "ran out of memory";

pub type JobOf<K> = <<K as Kind>::Coordinator as Coordinator>::Job;
pub type StatusOf<K> = <JobOf<K> as Job>::Status;

/// A kind of job: what its workers run, and who judges what they do.
pub trait Kind: Send + Sync + 'static {
    type Coordinator: Coordinator;

    fn functions() -> Registry;

    /// A worker's whole life.
    fn work(job: JobOf<Self>, means: Means) -> impl Future<Output = ()>;

    /// Judges a status as it is stored.
    fn stored(&self, uid: &str, status: &StatusOf<Self>);

    /// Judges an answer as it leaves an operator.
    fn answered(&self, _exchange: &Exchange<'_>) {}
}

/// A worker's request and its reply, as JSON.
pub struct Exchange<'a> {
    pub worker: &'a str,
    pub request: &'a [u8],
    pub reply: &'a [u8],
    /// When the operator took the request.
    pub came: Duration,
}

pub struct Cluster<K: Kind> {
    pub uid: String,
    pub kind: Arc<K>,
    /// Whether a new operator fences the old one at once. If not, only the status's version stands between them.
    has_terms: bool,
    resource: Mutex<Stored<JobOf<K>>>,
    pods: Mutex<Vec<Arc<Pod>>>,
    service: Arc<Service>,
    /// What operators watch: the spec, the pods, and who leads.
    changes: watch::Sender<()>,
}

struct Stored<J> {
    job: J,
    /// Rises with each write of status.
    version: u64,
    term: u64,
    /// Whether an operator has found nothing left to do for the latest spec.
    settled: bool,
}

impl<K: Kind> Cluster<K> {
    /// Applies a job, and keeps an operator running for it.
    pub fn apply(kind: &Arc<K>, uid: &str, mut spec: Value) -> Arc<Self> {
        spec["leaseDuration"] = json!(slatemill_crds::Duration(LEASE));
        note(format_args!("{uid} is applied: {spec}"));
        let metadata = json!({"name": "job", "namespace": "default", "uid": uid, "generation": 1});
        let job =
            serde_json::from_value(json!({"metadata": metadata, "spec": spec})).expect("the spec is valid");
        let referee = kind.clone();
        let cluster = Arc::new(Self {
            uid: uid.into(),
            kind: kind.clone(),
            has_terms: !one_in(4),
            resource: Mutex::new(Stored { job, version: 0, term: 0, settled: false }),
            pods: Mutex::default(),
            service: Service::new(uid, move |exchange| referee.answered(exchange)),
            changes: watch::Sender::default(),
        });
        world::outside().spawn(cluster.clone().keep_an_operator());
        cluster
    }

    pub fn job(&self) -> JobOf<K> {
        self.resource.lock().job.clone()
    }

    pub fn status_is(&self, condition: impl FnOnce(&StatusOf<K>) -> bool) -> bool {
        self.resource.lock().job.status().is_some_and(condition)
    }

    pub fn edit(&self, change: impl FnOnce(&mut JobOf<K>)) {
        let Stored { job, settled, .. } = &mut *self.resource.lock();
        *settled = false;
        change(job);
        job.meta_mut().generation = job.meta().generation.map(|generation| generation + 1);
        self.changes.send_replace(());
    }

    /// Deletes the job, and waits for its finalizer. Its pods may outlive it, on nodes that are cut off.
    pub async fn delete(&self) {
        note(format_args!("{} is deleted", self.uid));
        self.edit(|job| job.meta_mut().deletion_timestamp = Some(Time(Timestamp::now())));
        until("the finalizer is off", || self.is_settled()).await;
        self.service.close();
        self.pods().iter().for_each(|pod| pod.delete());
    }

    pub fn pods(&self) -> Vec<Arc<Pod>> {
        self.pods.lock().clone()
    }

    /// The pods that are neither deleted nor known to be dead.
    pub fn kept(&self) -> Vec<Arc<Pod>> {
        self.pods.lock().iter().filter(|pod| pod.is_kept()).cloned().collect()
    }

    pub fn is_settled(&self) -> bool {
        self.resource.lock().settled
    }

    /// Ends all faults and pauses of a job that wants no workers, and waits until whatever was late has had its effect.
    pub async fn wake_stragglers(&self) {
        faults::calm();
        wake_all();
        for _ in 0..2 {
            until("every worker has exited", || self.pods.lock().iter().all(|pod| pod.process.is_dead()))
                .await;
            tokio::time::sleep(LONGEST_DELAY).await;
        }
    }
}
