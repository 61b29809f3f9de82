//! `POST /v1/sources`: checks the lines, hands them to the leader, and tells the client only what is certain.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use serde::Deserialize;
use slatemill_connectors::{Post, PostOutcome};
use slatemill_memory::Reservation;
use slatemill_protocol::stream::{CheckpointId, Epoch};
use tokio::time::{Instant, timeout_at};

use super::error::{HttpError, busy, json_response};
use super::lines::receive_lines;
use super::server::ServerState;
use crate::exchange::{EpochStatus, Exchange};
use crate::messages::{Call, LEADER, RpcReply};
use crate::plan::EventParser;
use crate::runtime::source_peers;

const MAX_IDEMPOTENCY_KEY_BYTES: usize = 255;
/// How long a post waits for an epoch to take it, so that clients do not notice a change of workers.
const EPOCH_TIMEOUT: Duration = Duration::from_secs(10);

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

    let (exchange, answer) = hand_over(&server, Post::new(source, key, wait, text), room.into()).await?;
    match answer {
        RpcReply::Post(PostOutcome::Queued) => {
            Ok(json_response(StatusCode::ACCEPTED, format!(r#"{{"events":{events}}}"#)))
        }
        RpcReply::Post(PostOutcome::Admitted(number)) => {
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
        RpcReply::NoReply => Err(in_doubt()),
        RpcReply::Post(PostOutcome::Conflict) => Err(HttpError::new(
            StatusCode::UNPROCESSABLE_ENTITY,
            "this Idempotency-Key came before with other lines",
        )),
        _ => Err(busy()),
    }
}

/// Offers a post to one epoch after another, for as long as each certainly has not taken it.
async fn hand_over(
    server: &ServerState,
    post: Post,
    room: Arc<Reservation>,
) -> Result<(Arc<Exchange>, RpcReply), HttpError> {
    let (mut view, deadline, mut tried) = (server.view.clone(), Instant::now() + EPOCH_TIMEOUT, Epoch(0));
    loop {
        let flowing = async {
            let untried = |exchange: &Arc<Exchange>| exchange.members.epoch > tried;
            let changed = view
                .wait_for(|v| v.closing || !v.stalled.is_empty() || v.exchange.as_ref().is_some_and(untried));
            let exchange = changed.await.ok()?.exchange.clone().filter(untried)?;
            let mut status = exchange.control.status.subscribe();
            drop(status.wait_for(|status| status.flowing || status.ending.is_some()).await);
            Some(exchange)
        };
        let exchange = timeout_at(deadline, flowing).await.ok().flatten();
        let exchange = exchange.ok_or_else(|| server.unavailable("the job is not running on this worker"))?;
        tried = exchange.members.epoch;
        if !exchange.control.has_ended() {
            match offer(server, &exchange, post.clone(), room.clone()).await {
                RpcReply::Post(PostOutcome::Closed) => {}
                RpcReply::NoReply if server.rolls_back() => {}
                answer => return Ok((exchange, answer)),
            }
        }
    }
}

/// The text of a large post goes to the members that are to parse it, and only its description to the leader.
async fn offer(
    server: &ServerState,
    exchange: &Arc<Exchange>,
    post: Post,
    room: Arc<Reservation>,
) -> RpcReply {
    let Some(peers) = post.is_large().then(|| source_peers(&server.plan, exchange, post.source)).flatten()
    else {
        return exchange.call(LEADER, Call::Post(post)).await;
    };
    let (exchange, turn) = (exchange.clone(), server.posts_dealt.fetch_add(1, Ordering::Relaxed));
    let offering = async move {
        let Ok(post) = post.deal(&*peers, turn).await else { return RpcReply::Post(PostOutcome::Closed) };
        let blocks = post.blocks.clone();
        let answer = exchange.call(LEADER, Call::Post(post)).await;
        if let RpcReply::Post(PostOutcome::Busy | PostOutcome::Closed) = answer {
            blocks.iter().for_each(|(block, _)| peers.release(block));
        }
        drop(room);
        answer
    };
    // A task of its own, or a client that hung up would leave the blocks held.
    tokio::spawn(offering).await.unwrap_or(RpcReply::NoReply)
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

fn in_doubt() -> HttpError {
    let message = "the events may or may not count; a retry is safe only with the same Idempotency-Key";
    HttpError::new(StatusCode::GATEWAY_TIMEOUT, message)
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
