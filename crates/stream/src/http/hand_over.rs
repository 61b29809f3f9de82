//! Gets a post to the leader, which puts posts in order. Its work must not grow with their events: it gets a large post's
//! description alone, and one post for all the small ones that have come to a worker during a call.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use slatemill_connectors::{Post, PostOutcome};
use slatemill_memory::Reservation;
use slatemill_protocol::stream::Epoch;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::error::{busy, in_doubt};
use super::server::ServerState;
use super::small_posts::{Answer, PostKind};
use crate::exchange::Exchange;
use crate::messages::{Call, LEADER, RpcReply};
use crate::runtime::source_peers;

/// How long a post waits for an epoch to take it, so that clients do not notice a change of workers.
const EPOCH_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn hand_over(server: &Arc<ServerState>, post: Post, room: Reservation) -> Answer {
    let is_shared = |exchange| source_peers(&server.plan, &exchange, post.source).is_some();
    if !post.can_be_joined() || !server.live_exchange().is_some_and(is_shared) {
        return offer_until_taken(server, post, room.into()).await;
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
        let answer = offer_until_taken(&server, post, room.into()).await;
        clients.into_iter().for_each(|client| drop(client.send(answer.clone())));
    }
}

/// Offers a post to one epoch after another, for as long as each certainly has not taken it.
async fn offer_until_taken(server: &ServerState, post: Post, room: Arc<Reservation>) -> Answer {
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
                RpcReply::Post(outcome) => return Ok((exchange, outcome)),
                RpcReply::NoReply => return Err(in_doubt()),
                _ => return Err(busy()),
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
