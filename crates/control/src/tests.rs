//! The actor over a mock store whose every save the test answers by hand.

use std::time::Duration;

use serde_json::json;
use slatemill_coordinator::{BatchCoordinator, Surroundings};
use slatemill_crds::{MapReduceJob, MapReduceJobStatus};
use slatemill_protocol::WorkerId;
use slatemill_protocol::batch::{Reply, Request, Sync};
use tokio::sync::{mpsc, oneshot};

use crate::handle::Message;
use crate::{Handle, Saved, StatusStore, spawn};

type Save = (MapReduceJobStatus, oneshot::Sender<Saved<MapReduceJob>>);

struct MockStore(mpsc::UnboundedSender<Save>);

impl StatusStore<MapReduceJob> for MockStore {
    type Error = oneshot::error::RecvError;
    const PACE: Duration = Duration::ZERO;

    async fn save(&mut self, status: &MapReduceJobStatus) -> Result<Saved<MapReduceJob>, Self::Error> {
        let (answer, outcome) = oneshot::channel();
        self.0.send((status.clone(), answer)).unwrap();
        outcome.await
    }
}

struct Rig {
    job: MapReduceJob,
    actor: Handle<BatchCoordinator, oneshot::error::RecvError>,
    saves: mpsc::UnboundedReceiver<Save>,
}

impl Rig {
    async fn start() -> Self {
        let spec =
            json!({"input": {"paths": ["in"]}, "map": {"builtin": "words"}, "output": {"path": "out"}});
        let job: MapReduceJob = serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap();
        let (store, mut saves) = mpsc::unbounded_channel();
        let actor =
            spawn(job.clone(), Surroundings { workers: 2, ..Surroundings::default() }, MockStore(store));
        saves.recv().await.unwrap().1.send(Saved::Stored).unwrap();
        Self { job, actor, saves }
    }

    fn ask_for_work(&self, worker: &str) -> oneshot::Receiver<Reply> {
        let (asker, reply) = oneshot::channel();
        let request = Request::Sync(Sync { slots: 1, ..Sync::default() });
        assert!(self.actor.inbox.send(Message::Request(WorkerId(worker.into()), request, asker)).is_ok());
        reply
    }
}

#[tokio::test]
async fn a_worker_hears_of_its_lease_only_once_it_is_stored() {
    let mut rig = Rig::start().await;
    let mut reply = rig.ask_for_work("a");
    let (status, save) = rig.saves.recv().await.unwrap();
    assert_eq!(status.leases[0].holder, "a");
    assert_eq!(reply.try_recv(), Err(oneshot::error::TryRecvError::Empty));
    save.send(Saved::Stored).unwrap();
    assert_eq!(reply.await.unwrap().grants[0].id, status.leases[0].id);
}

#[tokio::test]
async fn an_overtaken_save_grants_nothing_and_the_stored_status_takes_over() {
    let mut rig = Rig::start().await;
    let reply = rig.ask_for_work("a");
    let (mut status, save) = rig.saves.recv().await.unwrap();
    status.leases[0].holder = "b".into();
    rig.job.status = Some(status.clone());
    save.send(Saved::Overtaken(Box::new(rig.job.clone()))).unwrap();
    assert!(reply.await.is_err());
    assert_eq!(rig.ask_for_work("b").await.unwrap().grants[0].id, status.leases[0].id);
}
