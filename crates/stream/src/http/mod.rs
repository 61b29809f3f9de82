//! The routes that every worker serves: reading state, posting events and erasing keys.

mod access;
mod buffer;
mod error;
mod hand_over;
mod keys;
mod lines;
mod posts;
mod reader;
mod reads;
mod server;
mod small_posts;

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use axum::routing::{delete, get, post};
use slatemill_crds::stream::Http;
use slatemill_memory::Use;
use slatemill_protocol::Settings;
use slatemill_store::Stores;
use tokio::sync::watch;

use self::access::Access;
use self::buffer::Buffers;
use self::error::HttpError;
use self::server::ServerState;
pub use self::server::WorkerView;
use crate::plan::Plan;

pub const MOST_CONNECTIONS: usize = 1024;

pub fn routes(
    plan: Arc<Plan>,
    stores: Stores,
    settings: &Settings,
    view: watch::Receiver<WorkerView>,
) -> Router {
    let http = &plan.spec.http;
    let access = |secret, variable| Access::new(http, secret, variable, std::env::var(variable).ok());
    let reads = Router::new()
        .route("/v1/slates/{step}", get(reads::page))
        .route("/v1/slates/{step}/", get(reads::slate))
        .route("/v1/slates/{step}/{*key}", get(reads::slate))
        .route("/v1/windows/{step}/", get(keys::windows))
        .route("/v1/windows/{step}/{*key}", get(keys::windows))
        .route("/v1/items/{step}/", get(keys::items))
        .route("/v1/items/{step}/{*key}", get(keys::items))
        .route_layer(from_fn_with_state(access(&http.read_token_secret, Http::READ_TOKEN), access::guard));
    let writes = Router::new()
        .route("/v1/sources/{name}", post(posts::post_lines))
        .route("/v1/slates/{step}/", delete(keys::erase))
        .route("/v1/slates/{step}/{*key}", delete(keys::erase))
        .route_layer(from_fn_with_state(access(&http.write_token_secret, Http::WRITE_TOKEN), access::guard));
    let memory = settings.memory.clone();
    let buffers = Buffers::new(memory.pool(Use::HttpBodies).clone(), &settings.scratch, buffer::DISK_BYTES);
    let (snapshot, small_posts) = Default::default();
    let server = ServerState { plan, stores, view, snapshot, memory, buffers, small_posts };
    let unknown = "the routes are GET /v1/slates/<step>[/<key>], GET /v1/windows/<step>/<key>, GET /v1/items/<step>/<key>, \
                   DELETE /v1/slates/<step>/<key> and POST /v1/sources/<name>";
    (reads.merge(writes).route("/healthz", get("ok\n")))
        .fallback(async move || HttpError::new(StatusCode::NOT_FOUND, unknown))
        .with_state(Arc::new(server))
}
