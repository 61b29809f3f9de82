//! Gets a post to the leader, which puts posts in order. Its work must not grow with their events: it gets a large post's
//! description alone, and one post for all the small ones that have come to a worker during a call. A post with an
//! idempotency key goes by way of the member that keeps that key.

use std::sync::Arc;
use std::time::Duration;

use slatemill_connectors::{Post, PostOutcome};
use slatemill_memory::Reservation;
use slatemill_protocol::stream::{CheckpointId, Epoch};
use slatemill_state::{LedgerEntry, hash};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::error::{busy, in_doubt};
use super::server::ServerState;
use super::small_posts::{Answer, PostKind};
use crate::exchange::Exchange;
use crate::messages::{Call, LEADER, RpcReply};
use crate::runtime::{may_join, send_post};

/// How long a post waits for an epoch to take it, so that clients do not notice a change of workers.
const EPOCH_TIMEOUT: Duration = Duration::from_secs(10);

pub struct PostKey {
    pub entry: LedgerEntry,
    /// Whether an epoch has committed a checkpoint and ended, with no word of the post. It is offered again, but may
    /// count whatever the next one does.
    pub is_in_doubt: bool,
}

pub async fn hand_over(
    server: &Arc<ServerState>,
    post: Post,
    key: Option<&mut PostKey>,
    room: Reservation,
) -> Answer {
    if key.is_some()
        || !server.live_exchange().is_some_and(|exchange| may_join(&server.plan, &exchange, &post))
    {
        return offer_until_taken(server, post, key, room.into()).await;
    }
    let (kind, (client, answer)) = ((post.source, post.wait), oneshot::channel());
    if server.small_posts.push(post, room, client) {
        // A task of its own, or a client that hung up would take the others' posts with it.
        tokio::spawn(offer_joined(server.clone(), kind));
    }
    answer.await.unwrap_or_else(|_| Err(in_doubt()))
}

async fn offer_joined(server: Arc<ServerState>, kind: PostKind) {
    while let Some((post, room, clients)) = server.small_posts.take(kind) {
        let answer = offer_until_taken(&server, post, None, room.into()).await;
        clients.into_iter().for_each(|client| drop(client.send(answer.clone())));
    }
}

/// Offers a post to one epoch after another, for as long as it cannot come to count twice.
async fn offer_until_taken(
    server: &ServerState,
    post: Post,
    mut key: Option<&mut PostKey>,
    room: Arc<Reservation>,
) -> Answer {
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
            let published = exchange.control.status.borrow().published;
            let entry = key.as_ref().map(|key| key.entry.clone());
            let member =
                entry.as_ref().map_or(LEADER, |it| exchange.members.routes.member(hash(it.key.as_bytes())));
            let call = |post| match entry {
                Some(entry) => Call::KeyedPost(post, entry),
                None => Call::Post(post),
            };
            match send_post((&server.plan, &exchange), post.clone(), (member, call), room.clone()).await {
                RpcReply::Post(PostOutcome::Closed) => {}
                RpcReply::NoReply if server.rolls_back() => {
                    let is_new = |last: CheckpointId| last.epoch >= tried && Some(last) != published;
                    let last = exchange.control.status.borrow().final_checkpoint;
                    let may_count = last.is_none_or(|last| last.is_some_and(is_new));
                    key.iter_mut().for_each(|key| key.is_in_doubt |= may_count);
                }
                RpcReply::Post(outcome) => return Ok((exchange, outcome)),
                RpcReply::NoReply => return Err(in_doubt()),
                _ => return Err(busy()),
            }
        }
    }
}
