//! `GET /v1/slates`: from the owner's memory, or from the last checkpoint while the owner cannot answer.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::extract::{self, Path, State};
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::Value;
use slatemill_connectors::push_string;
use slatemill_state::SlateQuery;

use super::buffer::Buffer;
use super::error::HttpError;
use super::reader::{ReadError, SlateReader};
use super::server::ServerState;

/// Says that an answer comes from the checkpoint with this number, and not from live slates.
const CHECKPOINT_HEADER: &str = "slatemill-checkpoint";
const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 10_000;
/// The most that a page's keys and values may come to.
const MAX_PAGE_BYTES: usize = 64 << 20;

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
    pub step: String,
    #[serde(default)]
    pub key: String,
}

pub(super) async fn slate(
    State(server): State<Arc<ServerState>>,
    Path(SlateName { step, key }): Path<SlateName>,
) -> Result<Response, HttpError> {
    answer(&server, &step, &Wanted::One(key)).await
}

pub(super) async fn page(
    State(server): State<Arc<ServerState>>,
    Path(step): Path<String>,
    uri: Uri,
) -> Result<Response, HttpError> {
    let extract::Query(pairs) = extract::Query::<Vec<(String, String)>>::try_from_uri(&uri)?;
    if !pairs.is_empty() && pairs.iter().all(|(name, _)| name == "key") {
        return answer(&server, &step, &Wanted::Some(pairs.into_iter().map(|(_, key)| key).collect())).await;
    }
    let PageParameters { prefix, after, limit } = extract::Query::try_from_uri(&uri)?.0;
    answer(&server, &step, &Wanted::Page { prefix, after, limit: page_limit(limit)? }).await
}

pub(super) fn page_limit(limit: Option<usize>) -> Result<usize, HttpError> {
    let limit = Some(limit.unwrap_or(DEFAULT_LIMIT)).filter(|limit| (1..=MAX_LIMIT).contains(limit));
    limit.ok_or_else(|| HttpError::bad_request(format!("limit must be from 1 to {MAX_LIMIT}")))
}

enum Wanted {
    One(String),
    Some(BTreeSet<String>),
    Page { prefix: String, after: Option<String>, limit: usize },
}

/// An answer comes from live slates or from one checkpoint, never from both.
async fn answer(server: &ServerState, step: &str, query: &Wanted) -> Result<Response, HttpError> {
    let mut reader = SlateReader::open(server, step).await?;
    loop {
        let mut body = server.buffers.open();
        let written = match query {
            Wanted::Some(keys) => write_some(&mut reader, keys, &mut body).await,
            Wanted::One(key) => write_slate(&mut reader, step, key, &mut body).await,
            Wanted::Page { prefix, after, limit } => {
                write_page(&mut reader, prefix, after.clone(), *limit, &mut body).await
            }
        };
        match written {
            Ok(()) => {
                let checkpoint = reader.checkpoint().map(|id| [(CHECKPOINT_HEADER, id.number)]);
                let (kind, length) =
                    ([(header::CONTENT_TYPE, "application/json")], [(header::CONTENT_LENGTH, body.len())]);
                return Ok((checkpoint, kind, length, body.into_body()).into_response());
            }
            Err(ReadError::Owner) => reader.fall_back().await?,
            Err(ReadError::Refused(error)) => return Err(error),
        }
    }
}

async fn write_slate(
    reader: &mut SlateReader<'_>,
    step: &str,
    key: &str,
    body: &mut Buffer,
) -> Result<(), ReadError> {
    if append_slate(reader, key, Vec::new(), body).await? {
        return Ok(body.append("\n".into()).await?);
    }
    Err(HttpError::new(StatusCode::NOT_FOUND, format!("step {step:?} has no slate for {key:?}")).into())
}

/// Writes those of the keys that have slates, as a page.
async fn write_some(
    reader: &mut SlateReader<'_>,
    keys: &BTreeSet<String>,
    body: &mut Buffer,
) -> Result<(), ReadError> {
    body.append(r#"{"slates":["#.into()).await?;
    let mut separator = "";
    for key in keys {
        let label = format!(r#"{separator}{{"key":{},"value":"#, Value::from(key.as_str()));
        if append_slate(reader, key, label.into(), body).await? {
            body.append("}".into()).await?;
            separator = ",";
        }
        if body.len() > MAX_PAGE_BYTES {
            let cause = format!("the slates come to over {} MiB; ask for fewer keys", MAX_PAGE_BYTES >> 20);
            return Err(HttpError::bad_request(cause).into());
        }
    }
    Ok(body.append("],\"next\":null}\n".into()).await?)
}

/// Appends `label` and the key's slate, if it has one, and says whether it has.
async fn append_slate(
    reader: &mut SlateReader<'_>,
    key: &str,
    label: Vec<u8>,
    body: &mut Buffer,
) -> Result<bool, ReadError> {
    loop {
        let (mut page, _reserved) = reader.next(&SlateQuery::Key(key.into())).await?;
        if let Some((_, value)) = page.slates.pop() {
            body.append(label.into()).await?;
            return Ok(body.append(value.into()).await.map(|()| true)?);
        }
        if page.omitted.is_none() {
            return Ok(false);
        }
    }
}

async fn write_page(
    reader: &mut SlateReader<'_>,
    prefix: &str,
    mut after: Option<String>,
    limit: usize,
    body: &mut Buffer,
) -> Result<(), ReadError> {
    let (mut text, mut left, mut bytes) = (Vec::from(r#"{"slates":["#), limit, 0);
    loop {
        // One more than is wanted shows whether there is a next page.
        let query = SlateQuery::Page { prefix: prefix.into(), after: after.clone(), limit: left + 1 };
        let (page, _reserved) = reader.next(&query).await?;
        let has_more = page.slates.len() > left || page.omitted.is_some();
        for (key, value) in page.slates.into_iter().take(left) {
            text.extend_from_slice(if left == limit { br#"{"key":"# } else { br#",{"key":"# });
            push_string(&mut text, &key);
            for part in [r#","value":"#, &value, "}"] {
                text.extend_from_slice(part.as_bytes());
            }
            bytes += key.len() + value.len();
            (left, after) = (left - 1, Some(key));
        }
        if bytes > MAX_PAGE_BYTES {
            let cause =
                format!("the page's slates come to over {} MiB; lower the limit", MAX_PAGE_BYTES >> 20);
            return Err(HttpError::bad_request(cause).into());
        }
        if left == 0 || !has_more {
            text.extend(format!("],\"next\":{}}}\n", Value::from(after.filter(|_| has_more))).into_bytes());
            return Ok(body.append(text.into()).await?);
        }
        body.append(std::mem::take(&mut text).into()).await?;
    }
}
