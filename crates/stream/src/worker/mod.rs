//! A worker's life: it reports to the coordinator, and joins and leaves epochs as it is told.

mod log;

use std::future::pending;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use slatemill_crds::StreamJob;
use slatemill_functions::Functions;
use slatemill_http::{guarded_in_pod, most_connections, serve};
use slatemill_protocol::stream::{Activity, Epoch, Order, Orders, Outcome, Report, Request, Secret, Stall};
use slatemill_protocol::{JobLog, Link, LinkError, Settings};
use slatemill_store::Stores;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::log::WorkerLog;
use crate::epoch::{WorkerContext, join_epoch};
use crate::exchange::{Exchange, Listener, Network};
use crate::http::{MOST_CONNECTIONS, WorkerView, routes};
use crate::plan::Plan;
use crate::runtime::{Assets, CallTrace};

/// How long a worker that is told to exit stays for its epoch's last checkpoint. A pod's grace period is longer.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(25);
/// How long it then tries to say so to the coordinator, and to finish with its HTTP clients.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);
/// A call on a batch that has taken this long is reported. A child process would have been stopped by now.
const STUCK_AFTER: Duration = Duration::from_secs(120);

/// Why a worker cannot go on at all. Any other failure is reported to the coordinator.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, #[source] io::Error),
    /// The coordinator has disowned the worker.
    #[error(transparent)]
    Link(#[from] LinkError),
}

/// What a worker uses of the world around it. The simulation gives models of these.
pub struct Services {
    pub stores: Stores,
    pub functions: Arc<Functions>,
    pub network: Arc<dyn Network>,
    pub log: Option<Arc<dyn JobLog>>,
}

/// Works for `job` until `shutdown` is cancelled and the epoch in hand has drained.
///
/// It needs a multi-threaded runtime. Threads that are inside a function may outlive it.
pub async fn run(
    job: StreamJob,
    settings: Settings,
    link: impl Link,
    Services { stores, functions, network, log }: Services,
    shutdown: CancellationToken,
) -> Result<(), Error> {
    let log = WorkerLog::new(log);
    let stores = stores.with_upload_records();
    let (listener, address) =
        listen(&*network, SocketAddr::new(settings.address, settings.exchange_port)).await?;
    let plan = Plan::new(&job, &settings.root).map(Arc::new);
    let (view, closed) = (watch::Sender::new(WorkerView::default()), CancellationToken::new());
    let mut server = None;
    if let (Some(address), Ok(plan)) = (settings.listen, &plan) {
        let router =
            guarded_in_pod(routes(plan.clone(), stores.clone(), &settings, view.subscribe()), address);
        let (listener, most) = (listen(&*network, address).await?.0, most_connections(MOST_CONNECTIONS));
        server = Some(tokio::spawn(serve(listener, router, most, closed.clone())));
    }
    let report = Report {
        serial: 0,
        address,
        threads: settings.threads as u32,
        secret: Secret(uuid::Uuid::new_v4().into_bytes()),
        generation: job.metadata.generation.unwrap_or_default(),
        leaving: false,
        activity: Activity::Idle(None),
        checkpoint: None,
        published: None,
        stall: None,
    };
    let (assets, retained) =
        (Arc::new(Assets::new(Functions::clone(&functions), &stores, &settings)), Default::default());
    let context =
        Arc::new(WorkerContext { job, plan, settings, stores, assets, network, listener, retained });
    let mut worker =
        Worker { context, link, log, report, joined: Epoch(0), trace: Arc::new(CallTrace::new(0)), view };
    let result = tokio::select! {
        result = worker.serve(&shutdown) => result,
        () = async { shutdown.cancelled().await; sleep(DRAIN_TIMEOUT).await } => Ok(()),
    };
    worker.view.send_modify(|view| view.closing = true);
    closed.cancel();
    if let Some(server) = server {
        drop(timeout(EXIT_TIMEOUT, server).await);
    }
    result
}

async fn listen(
    network: &dyn Network,
    address: SocketAddr,
) -> Result<(Box<dyn Listener>, SocketAddr), Error> {
    let failed = |error| Error::Listen(address, error);
    let listener = network.listen(address).await.map_err(failed)?;
    let bound = listener.address().map_err(failed)?;
    Ok((listener, bound))
}

struct Worker<L> {
    context: Arc<WorkerContext>,
    link: L,
    log: WorkerLog,
    report: Report,
    /// The latest epoch that it has joined. It never joins one twice, since objects are named by epoch.
    joined: Epoch,
    /// Of that epoch.
    trace: Arc<CallTrace>,
    view: watch::Sender<WorkerView>,
}

impl<L: Link> Worker<L> {
    async fn serve(&mut self, shutdown: &CancellationToken) -> Result<(), Error> {
        loop {
            let exchange = self.view.borrow().exchange.clone();
            self.report.leaving = shutdown.is_cancelled();
            self.refresh(exchange.as_deref());
            let mut report = self.report.clone();
            self.log.log_failure(&mut report.activity, &self.context.settings.name).await;
            let request = Request::Report(report);
            let call = self.link.call::<_, Orders>(&request);
            if self.report.leaving && exchange.is_none() {
                drop(timeout(EXIT_TIMEOUT, call).await);
                return Ok(());
            }
            let changed = async {
                let Some(exchange) = &exchange else { return pending().await };
                let mut status = exchange.control.status.subscribe();
                while activity(exchange) == self.report.activity && status.changed().await.is_ok() {}
            };
            let orders = tokio::select! {
                orders = call => orders?,
                () = changed => continue,
                () = shutdown.cancelled(), if !self.report.leaving => continue,
            };
            self.follow_orders(orders, exchange);
        }
    }

    fn refresh(&mut self, exchange: Option<&Exchange>) {
        self.report.serial += 1;
        self.report.stall = self.context.stores.failing_request().map(Stall::Store);
        let Some(exchange) = exchange else { return };
        self.report.activity = activity(exchange);
        if let Some(quoted) = exchange.control.hot_keys.lock().take() {
            self.log.log_hot_keys(&quoted);
        }
        self.report.published = self.report.published.max(exchange.control.status.borrow().wholly_published);
        if let Some((step, origin)) = self.trace.stuck(STUCK_AFTER) {
            let name = &self.context.job.spec.steps[step].name;
            let cause =
                format!("the function of step {name:?} has not returned for {STUCK_AFTER:?}, at {origin}");
            self.report.stall = Some(Stall::Function(cause));
        }
        if let Some(outage) = exchange.control.outages.current() {
            self.report.stall = Some(outage);
        }
    }

    fn follow_orders(&mut self, Orders { checkpoint, order }: Orders, mut exchange: Option<Arc<Exchange>>) {
        let mut stalled = String::new();
        match (order, &exchange) {
            (Order::Wait(cause), _) => {
                if let Some(exchange) = exchange.take() {
                    exchange.control.close(checkpoint);
                    self.refresh(Some(&exchange));
                    if let Activity::Ended(outcome) = &self.report.activity {
                        tracing::info!(epoch = %exchange.members.epoch, ending = ?outcome.ending, "the epoch is over");
                        self.report.activity = Activity::Idle(Some(outcome.clone()));
                    }
                }
                stalled = cause;
            }
            (Order::Begin(assignment), None) if assignment.epoch > self.joined => {
                let me =
                    assignment.members.iter().position(|member| member.name == self.context.settings.name);
                tracing::info!(epoch = %assignment.epoch, members = assignment.members.len(), "joining an epoch");
                self.joined = assignment.epoch;
                if let Some(me) = me {
                    let joined = join_epoch(&self.context, self.link.clone(), assignment, me, checkpoint);
                    (exchange, self.trace) = (Some(joined.0), joined.1);
                }
            }
            (Order::Drain, Some(exchange)) => exchange.control.drain(),
            (Order::Begin(_) | Order::Drain | Order::Continue, _) => {}
        }
        self.report.checkpoint = checkpoint;
        self.view.send_replace(WorkerView { exchange, checkpoint, stalled, closing: false });
    }
}

fn activity(exchange: &Exchange) -> Activity {
    let (status, epoch) = (exchange.control.status.borrow(), exchange.members.epoch);
    match &status.ending {
        Some(ending) => Activity::Ended(Outcome { epoch, ending: ending.clone() }),
        None => Activity::Running { epoch, flowing: status.flowing, draining: status.draining },
    }
}
