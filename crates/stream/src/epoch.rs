//! One member's part in an epoch, from joining it to its end.

use std::sync::Arc;

use slatemill_crds::StreamJob;
use slatemill_functions::Functions;
use slatemill_protocol::stream::{Assignment, CheckpointId, Ending};
use slatemill_protocol::{Link, Settings};
use slatemill_slates::Config;
use slatemill_store::Stores;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::sync::oneshot;

use crate::engine::Engine;
use crate::exchange::{self, Frame, Start};
use crate::fault::{Fault, Result};
use crate::kafka::Producers;
use crate::leader::{Committer, Leader};
use crate::network::{Listener, Network};
use crate::plan::Plan;
use crate::shelf::Shelf;
use crate::team::{Inboxes, Team};

/// What outlasts the epochs of a worker.
pub struct Context {
    pub job: StreamJob,
    /// A job that cannot be planned fails each epoch with the cause, which is how status comes to show it.
    pub plan: Result<Arc<Plan>>,
    pub settings: Settings,
    pub stores: Stores,
    pub functions: Arc<Functions>,
    pub network: Arc<dyn Network>,
    pub listener: Box<dyn Listener>,
}

/// Starts the epoch's work in the background. `last` is the checkpoint in status.
pub fn join(
    context: &Arc<Context>,
    link: impl Link,
    assignment: Assignment,
    me: usize,
    last: Option<CheckpointId>,
) -> Arc<Team> {
    let (team, inboxes) = Team::new(&assignment, me);
    let part = take_part(context.clone(), link, assignment, team.clone(), inboxes, last);
    team.spawn(context.stores.runtime(), async move { Err(Fault(part.await?)) });
    team
}

async fn take_part(
    context: Arc<Context>,
    link: impl Link,
    assignment: Assignment,
    team: Arc<Team>,
    mut inboxes: Inboxes,
    last: Option<CheckpointId>,
) -> Result<Ending> {
    let Context { job, settings, stores, .. } = &*context;
    connect(&context, &assignment, &team, inboxes.peers).await?;

    let mut committer = None;
    if team.leads() {
        let state = Plan::state_folder(job, &settings.root)?;
        let committer = committer.insert(Committer::resume(stores, state, link, &team, last).await?);
        if assignment.drain {
            return Ok(Ending::Drained);
        }
        let manifest = committer.prepare(&*context.plan.clone()?).await?;
        let start = Start { layout: manifest.layout.clone(), clock: manifest.clock };
        team.members().for_each(|member| team.send(member, Frame::Start(start.clone())));
    }
    let start = inboxes.start.recv().await.ok_or(Fault::OVER)?;
    let plan = context.plan.clone()?;
    let config = Config {
        stores: stores.clone(),
        folder: plan.state.own().clone(),
        scratch: settings.scratch.clone(),
        steps: plan.tables(),
        shards: plan.spec.shards,
        lanes: team.routes.lanes[team.routes.lanes_of(team.me)]
            .iter()
            .map(|(_, shards)| shards.clone().into())
            .collect(),
        cache_bytes: plan.spec.slate_cache.map_or(settings.memory / 5 * 3, |size| size.0 as usize),
    };
    let shelf = Arc::new(Shelf::open(config, &start).await?);
    team.shelf.get_or_init(|| shelf.clone());

    let producers = Producers::open(&plan).await?;
    let (cuts, frozen) = unbounded_channel();
    let leader =
        committer.as_ref().map(|committer| Leader::new(&plan, stores, &team, &shelf, committer.last(), cuts));
    let leader = leader.transpose()?;
    let engine = Engine::new(&context, plan, team.clone(), shelf, producers)?;
    let pool =
        rayon::ThreadPoolBuilder::new().num_threads(settings.threads).thread_name(|i| format!("engine-{i}"));
    let pool = pool.build().map_err(|error| Fault::passing(format!("cannot start threads: {error}")))?;
    let (finished, ending) = oneshot::channel();
    pool.spawn(move || drop(finished.send(engine.run(&inboxes.engine, leader))));

    let ending = async { ending.await.unwrap_or(Err(Fault::OVER)) };
    let Some(mut committer) = committer else { return ending.await };
    let ending = tokio::select! {
        ending = ending => ending?,
        Err(fault) = committer.run(frozen, inboxes.parts) => return Err(fault),
    };
    committer.close().await;
    Ok(ending)
}

async fn connect(
    context: &Context,
    assignment: &Assignment,
    team: &Arc<Team>,
    outgoing: Vec<UnboundedReceiver<Frame>>,
) -> Result {
    let patience = context.job.spec.common.lease_duration.0;
    let mut connections =
        exchange::connect(&*context.network, &*context.listener, assignment, team.me, patience).await?;
    connections.sort_by_key(|(peer, _)| *peer);
    let outgoing = outgoing.into_iter().enumerate().filter(|(peer, _)| *peer != team.me);
    for ((_, connection), (index, outgoing)) in connections.into_iter().zip(outgoing) {
        let (peer, receiver) = (assignment.members[index].name.clone(), team.clone());
        team.spawn(context.stores.runtime(), async move {
            let error =
                exchange::carry(connection, outgoing, |frame| receiver.deliver(index, frame), patience).await;
            Err(Fault(Ending::PeerLost { peer, cause: error.to_string() }))
        });
    }
    Ok(())
}
