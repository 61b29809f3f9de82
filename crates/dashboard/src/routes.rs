//! The page, and the JSON behind it. The JSON is for the page alone, and may change with any release.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use slatemill_http::guarded;
use tokio::time::timeout;

use crate::clock::{Millis, now};
use crate::{JobCache, SlateQuery, UserAccess};

const SLATES_SHOWN: usize = 25;
/// How long the operator's history is waited for, before our own is shown.
const OPERATOR_TIMEOUT: Duration = Duration::from_secs(2);
/// Two histories that began with the job differ by less than this, the time that an answer takes included.
const SAME_LENGTH: Millis = 3000;

macro_rules! assets {
    ($($kind:literal: $($name:literal)+;)+) => {
        [$($((concat!("/assets/", $name), $kind, include_str!(concat!("../assets/", $name)))),+),+]
    };
}

const PAGE: (&str, &str, &str) = ("/", "text/html; charset=utf-8", include_str!("../assets/index.html"));
const ASSETS: &[(&str, &str, &str)] = &assets! {
    "image/svg+xml": "icon.svg";
    "text/css; charset=utf-8": "page.css" "charts.css";
    "text/javascript; charset=utf-8": "address.js" "app.js" "batch.js" "chart.js" "details.js" "dom.js"
        "format.js" "graph.js" "jobs.js" "layout.js" "parts.js" "retries.js" "schedule.js" "slates.js"
        "stream.js" "timeline.js" "timings.js";
};

/// The routes that show a [`JobCache`].
#[derive(Clone)]
pub struct Dashboard {
    cache: JobCache,
    access: Option<Arc<dyn UserAccess>>,
}

impl Dashboard {
    pub fn new(cache: JobCache) -> Self {
        Self { cache, access: None }
    }

    pub fn with_access(self, access: impl UserAccess) -> Self {
        Self { access: Some(Arc::new(access)), ..self }
    }

    /// `/`, `/assets/*` and `/api/*`, for a listener that is bound to `address`.
    pub fn router(self, address: SocketAddr) -> Router {
        let api = Router::new()
            .route("/api/jobs", get(jobs))
            .route("/api/jobs/{uid}", get(job))
            .route("/api/jobs/{uid}/history", get(history))
            .route("/api/jobs/{uid}/details", get(details))
            .route("/api/jobs/{uid}/slates", get(slates));
        let routes = (ASSETS.iter().chain([&PAGE]))
            .fold(api, |routes, &(path, kind, body)| routes.route(path, get(([(CONTENT_TYPE, kind)], body))));
        guarded(routes.with_state(self), address)
    }
}

type ApiResponse = Result<Json<Value>, (StatusCode, String)>;

fn gone() -> (StatusCode, String) {
    (StatusCode::NOT_FOUND, "there is no such job".into())
}

async fn jobs(State(Dashboard { cache, .. }): State<Dashboard>) -> Json<Value> {
    let jobs = Vec::from_iter(cache.jobs().iter().map(|job| job.summary()));
    Json(json!({
        "now": now(), "warning": cache.read(), "jobs": jobs,
        "schedules": cache.schedules(), "schedulesHidden": cache.why_schedules_are_hidden(),
    }))
}

async fn job(State(Dashboard { cache, access }): State<Dashboard>, Path(uid): Path<String>) -> Json<Value> {
    let (warning, job) = (cache.read(), cache.job(&uid).or_else(|| cache.job_named(&uid)));
    Json(json!({"now": now(), "warning": warning, "job": job, "hasAccess": access.is_some()}))
}

async fn history(
    State(Dashboard { cache, access }): State<Dashboard>,
    Path(uid): Path<String>,
) -> ApiResponse {
    // Only a UID that the cache knows is put into a path.
    let job = cache.job(&uid).ok_or_else(gone)?;
    let of_operator = async {
        let (access, path) = (access?, format!("/api/jobs/{}/history", job.uid));
        serde_json::from_slice(&timeout(OPERATOR_TIMEOUT, access.ask_operator(&path)).await.ok()??).ok()
    };
    let of_operator = of_operator.await;
    Ok(Json(longer(of_operator, cache.history(&uid, now()).ok_or_else(gone)?)))
}

/// The operator's history has no gaps, but it starts again when the leader changes.
pub(crate) fn longer(of_operator: Option<Value>, own: Value) -> Value {
    let length = |history: &Value| history["watchedFor"].as_i64().unwrap_or_default();
    // One that began late may lack attempts, by however little it is the shorter.
    let slack = |history: &Value| if history["beganLate"] == true { 0 } else { SAME_LENGTH };
    of_operator.filter(|theirs| length(theirs).saturating_add(slack(theirs)) >= length(&own)).unwrap_or(own)
}

async fn details(
    State(Dashboard { cache, access }): State<Dashboard>,
    Path(uid): Path<String>,
) -> ApiResponse {
    let job = cache.job(&uid).ok_or_else(gone)?;
    let access = access
        .ok_or_else(|| (StatusCode::NOT_IMPLEMENTED, "the operator never reads user data".to_owned()))?;
    Ok(Json(json!(access.details(&job).await.map_err(|cause| (StatusCode::BAD_GATEWAY, cause))?)))
}

#[derive(Deserialize)]
struct Search {
    step: String,
    prefix: String,
}

async fn slates(
    State(Dashboard { cache, access }): State<Dashboard>,
    Path(uid): Path<String>,
    Query(Search { step, prefix }): Query<Search>,
) -> ApiResponse {
    let job = cache.job(&uid).ok_or_else(gone)?;
    let hint = "the operator never reads user data; look slates up under `slatemill ui`";
    let access = access.ok_or_else(|| (StatusCode::NOT_IMPLEMENTED, hint.to_owned()))?;
    if !job.outline.has_updater(&step) {
        return Err((StatusCode::NOT_FOUND, format!("the job has no updater {step:?}")));
    }
    let (namespace, job) = (job.namespace.clone(), job.name.clone());
    let query = SlateQuery { namespace, job, step, prefix, limit: SLATES_SHOWN + 1 };
    let mut slates = access.slates(&query).await.map_err(|cause| (StatusCode::BAD_GATEWAY, cause))?;
    let more = slates.len() > SLATES_SHOWN;
    slates.truncate(SLATES_SHOWN);
    // A slate stays text, because a browser would round its large numbers.
    Ok(Json(json!({"slates": slates, "more": more})))
}
