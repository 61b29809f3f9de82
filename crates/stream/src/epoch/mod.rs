//! One member's part in an epoch, from joining it to its end.

mod driver;

use std::sync::Arc;

use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder};
use slatemill_crds::StreamJob;
use slatemill_crds::stream::Delivery;
use slatemill_ownership::{Claimant, Owner};
use slatemill_protocol::stream::{Assignment, CheckpointId, Ending};
use slatemill_protocol::{Link, Settings};
use slatemill_store::Stores;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::sync::oneshot;

use self::driver::EpochDriver;
use crate::at_most_once::{RetainedState, report_retained, salvage};
use crate::error::{EpochError, Result};
use crate::exchange::{
    EpochControl, Exchange, ExchangeInboxes, Listener, Membership, Network, SignalReceivers, connect_peers,
    run_connection,
};
use crate::leader::{Committer, Leader, RollSchedule, clean_up, prepare_checkpoint};
use crate::messages::{EpochStart, Frame, LEADER};
use crate::plan::Plan;
use crate::runtime::{
    Assets, CallTrace, Engine, RuntimeContext, SpoolStore, serve_keyed_posts, serve_producers, state_config,
};

/// What outlasts the epochs of a worker.
pub struct WorkerContext {
    pub job: StreamJob,
    /// A job that cannot be planned fails each epoch with the cause, which is how status comes to show it.
    pub plan: Result<Arc<Plan>>,
    pub settings: Settings,
    pub stores: Stores,
    pub assets: Arc<Assets>,
    pub network: Arc<dyn Network>,
    pub listener: Box<dyn Listener>,
    /// What the last epoch leaves for the next.
    pub retained: Mutex<Option<oneshot::Receiver<RetainedState>>>,
}

/// Starts the epoch's work in the background. `last` is the checkpoint in status.
pub fn join_epoch(
    context: &Arc<WorkerContext>,
    link: impl Link,
    assignment: Assignment,
    me: usize,
    last: Option<CheckpointId>,
) -> (Arc<Exchange>, Arc<CallTrace>) {
    let (control, signals) = EpochControl::new(assignment.drain, context.stores.runtime().clone());
    let (exchange, inboxes) = Exchange::new(Membership::new(&assignment, me), control, &context.settings);
    let trace = Arc::new(CallTrace::new(exchange.members.threads[me] as usize));
    let inboxes = (inboxes, signals);
    let running =
        run_epoch(context.clone(), link, assignment, exchange.clone(), inboxes, trace.clone(), last);
    exchange.control.spawn(async move { Err(EpochError(running.await?)) });
    (exchange, trace)
}

async fn run_epoch(
    context: Arc<WorkerContext>,
    link: impl Link,
    assignment: Assignment,
    exchange: Arc<Exchange>,
    (mut inboxes, signals): (ExchangeInboxes, SignalReceivers),
    trace: Arc<CallTrace>,
    last: Option<CheckpointId>,
) -> Result<Ending> {
    let WorkerContext { job, settings, stores, .. } = &*context;
    let retained = context.retained.lock().take();
    serve_producers(&exchange, stores, settings);
    connect(&context, &assignment, &exchange, std::mem::take(&mut inboxes.peers)).await?;

    let mut committer = None;
    if exchange.members.me == LEADER {
        let state = Plan::state_folder(job, &settings.root)?;
        let (path, job) = (state.path.clone(), Owner::of(job, &settings.work));
        let claimant = Claimant { stores: stores.clone(), path, job, attempt: exchange.members.epoch.0 };
        if assignment.clean_up {
            return clean_up(&claimant, &state, &link, last, assignment.purge)
                .await
                .map(|()| Ending::Drained);
        }
        let sinks = context.plan.as_ref().map_or(Vec::new(), |plan| plan.sink_folders());
        let mut resumed = Committer::resume(
            claimant,
            (&context.job.spec, SpoolStore::new(stores, &state, settings)),
            link,
            &exchange,
            last,
            &sinks,
        )
        .await?;
        if assignment.drain {
            resumed.roll_spools().await?;
            return resumed.stop().await.map(|()| Ending::Drained);
        }
        committer = Some(resumed);
    }
    if job.spec.delivery == Delivery::AtMostOnce {
        report_retained(retained, &exchange, last).await?;
    }
    if let Some(committer) = &mut committer {
        start(&context, committer, &exchange, &mut inboxes).await?;
    }
    let start = inboxes.start.recv().await.ok_or(EpochError::OVER)?;
    let plan = context.plan.clone()?;
    let (code, tables, cancel) = (start.code.clone(), start.tables.clone(), exchange.control.cancel.clone());
    let functions = context.assets.functions(&plan, code, tables, cancel).await?;
    let (stores, poison) = (stores.clone(), assignment.poison);
    let runtime =
        RuntimeContext::open(plan.clone(), exchange, trace, settings, stores, &start, poison).await?;
    let serving = (plan.clone(), runtime.exchange.clone(), runtime.state.clone());
    runtime.exchange.control.spawn(serve_keyed_posts(serving, inboxes.keyed_posts));
    let (begun, checkpoints) = unbounded_channel();
    let leader = match &committer {
        Some(committer) => {
            // Under `eventTime` it finds the times of the lines that pass through its hands.
            let threads = if plan.spec.event_time.is_some() { settings.threads } else { 1 };
            Some((
                Leader::new(&runtime, &committer.last, start.tables, begun).await?,
                thread_pool("leader", threads)?,
            ))
        }
        None => None,
    };
    let mut driver = EpochDriver::new(Engine::new(runtime, context.assets.clone(), functions)?);
    let pool = thread_pool("engine", settings.threads)?;
    let ((finished, ending), (retain, retained)) = (oneshot::channel(), oneshot::channel());
    *context.retained.lock() = Some(retained);
    pool.spawn(move || {
        let ending = driver.run(signals, leader);
        // A job that has halted holds at its last checkpoint.
        let may_go_on = ending.as_ref().is_err_and(|error| !error.halts_job());
        drop(finished.send(ending));
        if may_go_on && let Some(retained) = driver.into_retained() {
            drop(retain.send(retained));
        }
    });

    let ending = async { ending.await.unwrap_or(Err(EpochError::OVER)) };
    let Some(mut committer) = committer else { return ending.await };
    let ending = tokio::select! {
        ending = ending => ending?,
        Err(error) = committer.run(&plan, checkpoints, inboxes.acks) => return Err(error),
    };
    committer.close(&plan, &ending).await?;
    Ok(ending)
}

fn thread_pool(name: &'static str, threads: usize) -> Result<ThreadPool> {
    let pool =
        ThreadPoolBuilder::new().num_threads(threads).thread_name(move |index| format!("{name}-{index}"));
    pool.build().map_err(|error| EpochError::transient(format!("cannot start threads: {error}")))
}

/// Decides which checkpoint the epoch starts from, and tells every member.
async fn start(
    context: &WorkerContext,
    committer: &mut Committer<impl Link>,
    exchange: &Arc<Exchange>,
    inboxes: &mut ExchangeInboxes,
) -> Result {
    let (plan, found) = (context.plan.clone()?, committer.last.id);
    let tables = prepare_checkpoint(committer, &plan, &context.assets, &context.settings.scratch).await?;
    if plan.spec.delivery == Delivery::AtMostOnce {
        let mut survivors = Vec::new();
        for _ in exchange.members.all() {
            survivors.extend(inboxes.survivors.recv().await.ok_or(EpochError::OVER)?.map(|report| *report));
        }
        if committer.last.id == found {
            let config = state_config(&plan, &exchange.members, &context.settings, &context.stores);
            salvage(committer, &plan, config, survivors).await?;
        }
    }
    committer.prepare_sinks(&plan).await?;
    let (last, rolls) = (&committer.last, RollSchedule::new(&plan, &committer.last)?);
    let columns = (0..plan.sinks.len()).map(|sink| rolls.columns(sink)).collect();
    let closed = plan.stateful.iter().map(|step| last.steps.get(&step.name)?.closed).collect();
    let start = EpochStart {
        number: last.id.number,
        layout: last.layout.clone(),
        clock: last.clock,
        closed,
        columns,
        code: last.code.clone(),
        tables,
    };
    exchange.broadcast(|_| Frame::Start(start.clone()));
    Ok(())
}

async fn connect(
    context: &WorkerContext,
    assignment: &Assignment,
    exchange: &Arc<Exchange>,
    outgoing: Vec<UnboundedReceiver<Frame>>,
) -> Result {
    let (timeout, me) = (context.job.spec.common.lease_duration.0, exchange.members.me);
    let mut connections =
        connect_peers(&*context.network, &*context.listener, assignment, me, timeout).await?;
    connections.sort_by_key(|(peer, _)| *peer);
    let outgoing = outgoing.into_iter().enumerate().filter(|(peer, _)| *peer != me);
    for ((_, connection), (index, outgoing)) in connections.into_iter().zip(outgoing) {
        let (peer, receiver) = (assignment.members[index].name.clone(), exchange.clone());
        exchange.control.spawn(async move {
            let error =
                run_connection(connection, outgoing, |frame| receiver.deliver(index, frame), timeout).await;
            Err(EpochError(Ending::PeerLost { peer, cause: error.to_string() }))
        });
    }
    Ok(())
}
