//! The routes that go to one key beyond its slate: its open windows, its items, and its erasure.

use std::sync::Arc;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::Response;
use serde::Deserialize;
use slatemill_sdk::stream::engine::ItemRange;
use slatemill_state::{Catalog, hash};
use slatemill_store::Error;

use super::error::{HttpError, json_response};
use super::reads::{SlateName, page_limit};
use super::server::ServerState;
use crate::messages::{Call, Erasure, KeyQuery, LEADER, RpcReply};
use crate::runtime::{holds_key, stored_steps};

/// In place of a step's name, it stands for all.
const ALL_STEPS: &str = "*";

pub(super) async fn windows(
    State(server): State<Arc<ServerState>>,
    Path(name): Path<SlateName>,
) -> Result<Response, HttpError> {
    if server.step(&name.step)?.window().is_none() {
        return Err(HttpError::bad_request(format!("step {:?} has no window", name.step)));
    }
    inspect(&server, name, KeyQuery::Windows).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ItemParameters {
    /// An item's key, in JSON.
    after: Option<String>,
    limit: Option<usize>,
}

pub(super) async fn items(
    State(server): State<Arc<ServerState>>,
    Path(name): Path<SlateName>,
    parameters: Result<Query<ItemParameters>, QueryRejection>,
) -> Result<Response, HttpError> {
    let ItemParameters { after, limit } = parameters?.0;
    let key = |text: String| {
        let key = serde_json::from_str::<serde_json::Value>(&text)
            .ok()
            .filter(|key| ItemRange::new(key.clone()..).is_ok());
        key.ok_or_else(|| HttpError::bad_request("after must be an item's key in JSON, as `next` gives it"))
    };
    if server.step(&name.step)?.is_timed() {
        return Err(HttpError::bad_request(format!(
            "step {:?} has a window or a join, and no items by key",
            name.step
        )));
    }
    inspect(&server, name, KeyQuery::Items { after: after.map(key).transpose()?, limit: page_limit(limit)? })
        .await
}

async fn inspect(
    server: &ServerState,
    SlateName { step, key }: SlateName,
    query: KeyQuery,
) -> Result<Response, HttpError> {
    let (step, exchange) =
        (server.step(&step)?.tables.slates, server.live_exchange().ok_or_else(not_running)?);
    let routes = &exchange.members.routes;
    match exchange.call(routes.member(hash(key.as_bytes())), Call::Inspect(step, key, query)).await {
        RpcReply::Json(answer) => Ok(json_response(StatusCode::OK, answer)),
        _ => Err(not_running()),
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EraseParameters {
    #[serde(default)]
    purge: bool,
}

pub(super) async fn erase(
    State(server): State<Arc<ServerState>>,
    Path(SlateName { step, key }): Path<SlateName>,
    parameters: Result<Query<EraseParameters>, QueryRejection>,
) -> Result<Response, HttpError> {
    let steps = match &*step {
        ALL_STEPS => Vec::from_iter(0..server.plan.stateful.len()),
        name => vec![server.step(name)?.tables.slates],
    };
    let erasure = Erasure { steps, key, purges: parameters?.purge };
    let exchange = server.live_exchange().ok_or_else(not_running)?;
    if erasure.purges {
        refuse_if_saved(&server, step, erasure.key.clone()).await?;
    }
    match exchange.call(LEADER, Call::Erase(erasure)).await {
        RpcReply::Erased(number) => {
            Ok(json_response(StatusCode::OK, format!(r#"{{"checkpoint":{number}}}"#)))
        }
        _ => Err(HttpError::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "the job was interrupted, and the key may not be erased; ask again",
        )),
    }
}

/// Savepoints are made only when an epoch starts, so none can come between this and the purge.
async fn refuse_if_saved(server: &Arc<ServerState>, step: String, key: String) -> Result<(), HttpError> {
    let (catalog, server) = (Catalog::load(&server.stores, &server.plan.state.path).await?, server.clone());
    let holding = tokio::task::spawn_blocking(move || {
        let mut names = Vec::new();
        for kept in catalog.0.iter().filter(|kept| !kept.savepoints.is_empty()) {
            // It may have steps that the job has since dropped.
            let steps = stored_steps(kept).into_iter().filter(|name| step == ALL_STEPS || *name == step);
            let mut holds = steps.map(|step| holds_key(&server.stores, kept, step, &key));
            if holds.find(|holds| !matches!(holds, Ok(false))).transpose()?.is_some() {
                names.extend(kept.savepoints.clone());
            }
        }
        Ok::<_, Error>(names)
    });
    match &holding.await.map_err(Error::from)??[..] {
        [] => Ok(()),
        names => Err(HttpError::new(
            StatusCode::CONFLICT,
            format!(
                "nothing was erased, because the key is in the savepoint {}; delete that first",
                names.join(" and ")
            ),
        )),
    }
}

fn not_running() -> HttpError {
    HttpError::new(
        StatusCode::SERVICE_UNAVAILABLE,
        "this needs the job to be running, and it is not just now",
    )
}
