//! What the operator shows of its jobs: the dashboard and metrics. It also sees that stored logs go with their job.

mod logs;
mod metrics;
mod settings;

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use kube::ResourceExt;
use parking_lot::Mutex;
use slatemill_crds::Job;
use slatemill_dashboard::{Board, Dashboard};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

pub use self::logs::log_routes;
pub use self::settings::Settings;
use crate::context::Context;

const STANDING_BY: &str = "This replica of the operator is standing by, and knows no jobs. \
                           Forward a port to the pod with the label slatemill.dev/leader=true.";

/// It lasts as long as the process, and knows jobs only while this replica leads.
#[derive(Clone)]
pub struct Observer {
    board: Board,
    is_leading: Arc<AtomicBool>,
    /// The deletions of logs that are under way, by their job's UID.
    sweeps: Arc<Mutex<HashMap<String, AbortOnDropHandle<()>>>>,
}

impl Default for Observer {
    fn default() -> Self {
        let observer = Self { board: Board::default(), is_leading: Arc::default(), sweeps: Arc::default() };
        observer.set_leading(false);
        observer
    }
}

impl Observer {
    /// Marks this replica as the leader. Dropping the guard forgets every job.
    pub fn lead(&self) -> impl Drop + use<> {
        struct Leading(Observer);
        impl Drop for Leading {
            fn drop(&mut self) {
                self.0.set_leading(false);
                self.0.board.jobs().iter().for_each(|job| self.0.forget(&job.uid));
            }
        }
        self.set_leading(true);
        Leading(self.clone())
    }

    fn set_leading(&self, is_leading: bool) {
        self.is_leading.store(is_leading, Ordering::Relaxed);
        self.board.set_trouble((!is_leading).then(|| STANDING_BY.into()));
    }

    pub fn forget(&self, uid: &str) {
        self.board.forget(uid);
        self.sweeps.lock().remove(uid);
    }

    /// Serves the dashboard and the metrics, until either cannot be.
    pub async fn serve(&self, settings: &Settings) -> io::Result<()> {
        let observer = self.clone();
        let scrape = move || metrics::of(&observer.board.jobs(), observer.is_leading.load(Ordering::Relaxed));
        let dashboard = |address| Dashboard::new(self.board.clone()).router(address);
        tokio::select! {
            served = listen(settings.metrics, |_| slatemill_telemetry::metrics_route(scrape)) => served,
            served = listen(settings.dashboard, dashboard) => served,
        }
    }
}

/// Takes note of a job as the watch shows it, which it does for every status that is saved.
pub fn see(context: &Arc<Context>, job: &impl Job) {
    let Observer { board, sweeps, .. } = &context.observer;
    board.record(job, job.status());
    if logs::are_due(job) {
        let sweep = || AbortOnDropHandle::new(tokio::spawn(logs::sweep(context.clone(), job.clone())));
        sweeps.lock().entry(job.uid().unwrap_or_default()).or_insert_with(sweep);
    }
}

async fn listen(address: Option<SocketAddr>, routes: impl FnOnce(SocketAddr) -> Router) -> io::Result<()> {
    let Some(address) = address else { return std::future::pending().await };
    let named =
        |error: io::Error| io::Error::new(error.kind(), format!("cannot listen on {address}: {error}"));
    axum::serve(TcpListener::bind(address).await.map_err(named)?, routes(address)).await
}
