//! What the routes share.

use std::sync::Arc;

use axum::http::StatusCode;
use slatemill_crds::stream::Delivery;
use slatemill_memory::Budget;
use slatemill_protocol::stream::CheckpointId;
use slatemill_state::CheckpointReader;
use slatemill_store::Stores;
use tokio::sync::{Mutex, watch};

use super::buffer::Buffers;
use super::error::HttpError;
use super::small_posts::SmallPosts;
use crate::exchange::Exchange;
use crate::plan::{Plan, StatefulStep};

#[derive(Clone, Default)]
pub struct WorkerView {
    pub exchange: Option<Arc<Exchange>>,
    /// The newest checkpoint that the coordinator has named.
    pub checkpoint: Option<CheckpointId>,
    /// Why the job is not running, if the coordinator knows.
    pub stalled: String,
    pub closing: bool,
}

pub struct ServerState {
    pub plan: Arc<Plan>,
    pub stores: Stores,
    pub view: watch::Receiver<WorkerView>,
    /// The checkpoint that answered last, while live slates could not.
    pub snapshot: Mutex<Option<Arc<CheckpointReader>>>,
    pub memory: Budget,
    pub buffers: Buffers,
    pub small_posts: SmallPosts,
}

impl ServerState {
    /// An updater or a join.
    pub fn step(&self, name: &str) -> Result<&StatefulStep, HttpError> {
        let names = self.plan.stateful.iter().map(|step| step.name.as_str());
        self.plan.stateful_named(name).ok_or_else(|| HttpError::unknown("updater", name, names))
    }

    /// Present while events flow here.
    pub fn live_exchange(&self) -> Option<Arc<Exchange>> {
        let exchange = self.view.borrow().exchange.clone();
        exchange.filter(|exchange| !exchange.control.has_ended() && exchange.control.status.borrow().flowing)
    }

    /// Whether all that a failed epoch has not committed is undone.
    pub fn rolls_back(&self) -> bool {
        self.plan.spec.delivery == Delivery::ExactlyOnce
    }

    pub fn unavailable(&self, what: &str) -> HttpError {
        let message = match self.view.borrow().stalled.as_str() {
            "" => format!("{what}, and none of the events count; send them again"),
            cause => format!("{what}, and none of the events count: {cause}"),
        };
        HttpError::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }
}
