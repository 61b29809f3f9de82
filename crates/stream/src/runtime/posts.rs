//! Sends a post to another member. A large one's text goes to those that are to parse it, and only its description travels on.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use slatemill_connectors::{Post, PostOutcome};

use super::sources::{is_shared, source_peers};
use crate::exchange::Exchange;
use crate::messages::{Call, RpcReply};
use crate::plan::Plan;

/// Not where the leader reads alone, since a low `maxRate` must be able to turn posts away one by one.
pub fn may_join(plan: &Plan, exchange: &Exchange, post: &Post) -> bool {
    post.can_be_joined() && is_shared(plan, exchange, post.source)
}

/// `room` is kept for as long as the text is.
pub async fn send_post(
    (plan, exchange): (&Plan, &Arc<Exchange>),
    post: Post,
    (member, call): (usize, impl FnOnce(Post) -> Call + Send + 'static),
    room: impl Send + 'static,
) -> RpcReply {
    let Some(peers) = post.is_large().then(|| source_peers(plan, exchange, post.source)).flatten() else {
        return exchange.call(member, call(post)).await;
    };
    let (exchange, turn) = (exchange.clone(), exchange.sources.posts_dealt.fetch_add(1, Ordering::Relaxed));
    let offering = async move {
        let Ok(post) = post.deal(&*peers, turn).await else { return RpcReply::Post(PostOutcome::Closed) };
        let blocks = post.blocks.clone();
        let answer = exchange.call(member, call(post)).await;
        if let RpcReply::Post(PostOutcome::Busy | PostOutcome::Closed) = answer {
            blocks.iter().for_each(|(block, _)| peers.release(block));
        }
        drop(room);
        answer
    };
    // A task of its own, or a client that hung up would leave the blocks held.
    tokio::spawn(offering).await.unwrap_or(RpcReply::NoReply)
}
