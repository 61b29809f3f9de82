//! `POST /v1/sources`: checks the lines, hands them to the leader, and tells the client only what is certain.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use serde::Deserialize;
use slatemill_connectors::{Post, PostOutcome};
use slatemill_protocol::stream::{CheckpointId, Epoch};
use slatemill_state::LedgerEntry;

use super::error::{HttpError, busy, in_doubt, json_response};
use super::hand_over::{PostKey, hand_over};
use super::lines::receive_lines;
use super::server::ServerState;
use super::small_posts::Answer;
use crate::exchange::EpochStatus;
use crate::plan::EventParser;

const MAX_IDEMPOTENCY_KEY_BYTES: usize = 255;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Parameters {
    wait: Option<bool>,
}

pub async fn post_lines(
    State(server): State<Arc<ServerState>>,
    Path(name): Path<String>,
    parameters: Result<Query<Parameters>, QueryRejection>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, HttpError> {
    let wait = parameters?.wait.unwrap_or(true);
    let is_pushed = |(index, _): &(usize, _)| server.plan.sources[*index].kind.is_pushed;
    let sources = || server.plan.spec.sources.iter().enumerate().filter(is_pushed);
    let unknown =
        || HttpError::unknown("http source", &name, sources().map(|(_, source)| source.name.as_str()));
    let (source, _) = sources().find(|(_, source)| source.name == name).ok_or_else(unknown)?;
    let key = idempotency_key(&headers)?;

    let (text, room) = receive_lines(&server, &headers, body).await?;
    let check = || count_events(&server.plan.sources[source].parser, &text);
    let events = if text.len() > 256 << 10 { tokio::task::block_in_place(check) } else { check() }?;

    let (post, ledger) = (Post::new(source, wait, text), server.plan.ledger(source));
    let entry = key.map(|key| LedgerEntry { ledger, key, value: Some(post.digest()) });
    let mut key = entry.map(|entry| PostKey { entry, is_in_doubt: false });
    let answer = hand_over(&server, post, key.as_mut(), room).await;
    let is_in_doubt =
        key.is_some_and(|key| key.is_in_doubt) && !matches!(answer, Ok((_, PostOutcome::Conflict)));
    respond(&server, answer, events).await.map_err(|error| if is_in_doubt { in_doubt() } else { error })
}

async fn respond(server: &ServerState, answer: Answer, events: u64) -> Result<Response, HttpError> {
    let (exchange, outcome) = answer?;
    match outcome {
        PostOutcome::Queued => Ok(json_response(StatusCode::ACCEPTED, format!(r#"{{"events":{events}}}"#))),
        PostOutcome::Admitted(number) => {
            let (mut status, epoch) = (exchange.control.status.subscribe(), exchange.members.epoch);
            let known = status.wait_for(|status| commit_state(status, epoch, number).is_some()).await;
            match known.ok().and_then(|status| commit_state(&status, epoch, number)) {
                Some(CommitState::Committed) => {
                    let body = format!(r#"{{"events":{events},"checkpoint":{number}}}"#);
                    Ok(json_response(StatusCode::OK, body))
                }
                Some(CommitState::RolledBack) if server.rolls_back() => {
                    Err(server.unavailable("the job went back to its last checkpoint"))
                }
                _ => Err(in_doubt()),
            }
        }
        PostOutcome::Conflict => Err(HttpError::new(
            StatusCode::UNPROCESSABLE_ENTITY,
            "this Idempotency-Key came before with other lines",
        )),
        PostOutcome::Busy | PostOutcome::Closed => Err(busy()),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum CommitState {
    Committed,
    RolledBack,
    /// This worker fell so far behind that later checkpoints hide the answer.
    Unknown,
}

/// What became of the checkpoint `number` of `epoch`, once there is no more to learn.
fn commit_state(status: &EpochStatus, epoch: Epoch, number: u64) -> Option<CommitState> {
    let covers = |last: &CheckpointId| last.epoch == epoch && last.number >= number;
    // Planted fault (stream, true): a post is answered before it commits.
    if status.published.as_ref().is_some_and(covers) {
        return Some(CommitState::Committed);
    }
    Some(match status.final_checkpoint? {
        Some(last) if covers(&last) => CommitState::Committed,
        Some(last) if last.epoch > epoch && last.number > number => CommitState::Unknown,
        _ => CommitState::RolledBack,
    })
}

fn idempotency_key(headers: &HeaderMap) -> Result<Option<String>, HttpError> {
    let Some(value) = headers.get("idempotency-key") else { return Ok(None) };
    let key = value.to_str().ok().filter(|key| (1..=MAX_IDEMPOTENCY_KEY_BYTES).contains(&key.len()));
    let unfit = format!("Idempotency-Key must be 1 to {MAX_IDEMPOTENCY_KEY_BYTES} ASCII characters");
    key.map(|key| Some(key.into())).ok_or_else(|| HttpError::bad_request(unfit))
}

fn count_events(parser: &EventParser, text: &[u8]) -> Result<u64, HttpError> {
    let (mut events, mut first_bad) = (0, None);
    parser.parse(
        jiff::Timestamp::now().as_millisecond(),
        text,
        &mut Vec::new(),
        |line, result| match result {
            Ok(_) => events += 1,
            Err((_, cause)) => _ = first_bad.get_or_insert((line + 1, cause)),
        },
    );
    let Some((line, cause)) = first_bad else { return Ok(events) };
    Err(HttpError::bad_request(format!("line {line}: {cause}; no event was taken")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_post_is_called_committed_or_rolled_back_only_when_that_is_certain() {
        let id = |epoch, number| Some(CheckpointId { number, epoch: Epoch(epoch) });
        let commit_state = |published, final_checkpoint| {
            commit_state(&EpochStatus { published, final_checkpoint, ..EpochStatus::default() }, Epoch(2), 5)
        };
        assert_eq!(commit_state(id(2, 4), None), None);
        assert_eq!(commit_state(id(2, 5), None), Some(CommitState::Committed));
        assert_eq!(commit_state(id(2, 4), Some(id(2, 5))), Some(CommitState::Committed));
        for last in [None, id(1, 4), id(2, 4), id(3, 5)] {
            assert_eq!(commit_state(None, Some(last)), Some(CommitState::RolledBack));
        }
        assert_eq!(commit_state(None, Some(id(3, 6))), Some(CommitState::Unknown));
    }
}
