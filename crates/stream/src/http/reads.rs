//! `GET /v1/slates`: from the owner's memory, or from the last checkpoint while the owner cannot answer.

use std::sync::Arc;

use axum::extract::rejection::QueryRejection;
use axum::extract::{self, Path, State};
use axum::http::StatusCode;
use axum::response::Response;
use futures::future::join_all;
use serde::Deserialize;
use serde_json::Value;
use slatemill_protocol::stream::CheckpointId;
use slatemill_slates::hash;
use slatemill_store::Error;
use tokio::time::timeout;

use super::{Refusal, Server, json};
use crate::exchange::{Answer, Call, Query};
use crate::shelf::{READ_PATIENCE, joined};
use crate::state::{Snapshot, StateFolder};

/// Says that an answer comes from the checkpoint with this number, and not from live slates.
const CHECKPOINT_HEADER: &str = "slatemill-checkpoint";
const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 10_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PageParameters {
    #[serde(default)]
    prefix: String,
    after: Option<String>,
    limit: Option<usize>,
}

#[derive(Deserialize)]
pub struct SlateName {
    step: String,
    #[serde(default)]
    key: String,
}

#[derive(Default)]
struct Found {
    slates: Vec<(String, String)>,
    checkpoint: Option<CheckpointId>,
}

impl Found {
    fn respond(&self, body: String) -> Response {
        let mut response = json(StatusCode::OK, body);
        if let Some(id) = self.checkpoint {
            response.headers_mut().insert(CHECKPOINT_HEADER, id.number.into());
        }
        response
    }
}

pub(super) async fn slate(
    State(server): State<Arc<Server>>,
    Path(SlateName { step, key }): Path<SlateName>,
) -> Result<Response, Refusal> {
    let mut found = server.read(&step, Query::Key(key.clone())).await?;
    let none = || Refusal::new(StatusCode::NOT_FOUND, format!("step {step:?} has no slate for {key:?}"));
    let (_, value) = found.slates.pop().ok_or_else(none)?;
    Ok(found.respond(value))
}

pub(super) async fn page(
    State(server): State<Arc<Server>>,
    Path(step): Path<String>,
    parameters: Result<extract::Query<PageParameters>, QueryRejection>,
) -> Result<Response, Refusal> {
    let PageParameters { prefix, after, limit } =
        parameters.map_err(|e| Refusal::new(e.status(), e.body_text()))?.0;
    let limit = limit.unwrap_or(DEFAULT_LIMIT);
    if !(1..=MAX_LIMIT).contains(&limit) {
        return Err(Refusal::new(StatusCode::BAD_REQUEST, format!("limit must be from 1 to {MAX_LIMIT}")));
    }
    // One more than is wanted shows whether there is a next page.
    let found = server.read(&step, Query::Page { prefix, after, limit: limit + 1 }).await?;
    let next = (found.slates.len() > limit).then(|| found.slates[limit - 1].0.as_str());
    let entry = |(key, value): &(String, String)| {
        format!(r#"{{"key":{},"value":{value}}}"#, Value::from(key.as_str()))
    };
    let entries = Vec::from_iter(found.slates.iter().take(limit).map(entry)).join(",");
    Ok(found.respond(format!(r#"{{"slates":[{entries}],"next":{}}}"#, Value::from(next))))
}

impl Server {
    async fn read(&self, step: &str, query: Query) -> Result<Found, Refusal> {
        let names = || self.plan.updaters().map(|(_, step)| step.name.as_str());
        let table = names()
            .position(|name| name == step)
            .ok_or_else(|| Refusal::unknown("updater", step, names()))?;
        if let Ok(Some(slates)) = timeout(READ_PATIENCE, self.read_live(table, &query)).await {
            return Ok(Found { slates, checkpoint: None });
        }
        let stored = async {
            let Some(snapshot) = self.last_checkpoint().await? else { return Ok(Found::default()) };
            let (step, checkpoint) = (step.to_owned(), Some(snapshot.id()));
            let slates = tokio::task::spawn_blocking(move || snapshot.read(&step, &query)).await??;
            Ok::<_, Error>(Found { slates, checkpoint })
        };
        stored.await.map_err(|error| match error {
            Error::Invalid { .. } => Refusal::new(StatusCode::BAD_REQUEST, error),
            _ => Refusal::new(StatusCode::SERVICE_UNAVAILABLE, error),
        })
    }

    async fn read_live(&self, table: usize, query: &Query) -> Option<Vec<(String, String)>> {
        let team = self.view.borrow().team.clone()?;
        if team.has_ended() || !team.standing.borrow().flowing {
            return None;
        }
        let owners = match query {
            Query::Key(key) => vec![team.routes.lanes[team.routes.lane(hash(key.as_bytes()))].0],
            Query::Page { .. } => team.members().collect(),
        };
        let calls = owners.into_iter().map(|owner| team.call(owner, Call::Read(table, query.clone())));
        let mut all = Vec::new();
        for answer in join_all(calls).await {
            let Answer::Slates(slates) = answer else { return None };
            all = joined(all, slates, query)?;
        }
        Some(all)
    }

    async fn last_checkpoint(&self) -> Result<Option<Arc<Snapshot>>, Error> {
        let view = self.view.borrow().clone();
        let known = view.checkpoint.max(view.team.and_then(|team| team.standing.borrow().published));
        let last = match known {
            Some(id) => Some((self.plan.state.clone(), id)),
            None => StateFolder::newest(&self.stores, self.plan.state.path()).await?,
        };
        let Some((state, id)) = last else { return Ok(None) };
        let mut cached = self.snapshot.lock().await;
        if cached.as_ref().is_none_or(|snapshot| snapshot.id() != id) {
            *cached = Some(Arc::new(Snapshot::open(&self.stores, &state, id).await?));
        }
        Ok(cached.clone())
    }
}
