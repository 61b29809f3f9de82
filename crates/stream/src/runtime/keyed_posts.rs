//! Judges the posts whose idempotency keys lie in this member's shards, and passes the new ones on to the leader.

use std::collections::HashSet;
use std::sync::Arc;

use futures::future::join_all;
use slatemill_connectors::{Post, PostOutcome};
use slatemill_crds::stream::Delivery;
use slatemill_state::{KeyedState, LedgerEntry, ShardGroup, hash};
use tokio::sync::mpsc::UnboundedReceiver;

use super::posts::{may_join, send_post};
use crate::error::{EpochError, Result};
use crate::exchange::{Caller, Exchange, KeyedPost};
use crate::messages::{Call, Frame, LEADER, RpcReply};
use crate::plan::Plan;

const MOST_AT_ONCE: usize = 1024;

/// A post for the leader, and its key unless that came before.
type Judged = (Post, Option<LedgerEntry>, Caller);

/// It takes no posts until the leader has answered for the last. So a key that is known belongs to a post that is in line.
pub async fn serve_keyed_posts(
    (plan, exchange, state): (Arc<Plan>, Arc<Exchange>, Arc<KeyedState>),
    mut inbox: UnboundedReceiver<KeyedPost>,
) -> Result {
    let mut waiting = Vec::new();
    while !waiting.is_empty() || inbox.recv_many(&mut waiting, MOST_AT_ONCE).await > 0 {
        let mut keys = HashSet::new();
        let distinct = waiting.iter().take_while(|post| keys.insert(&post.key.key)).count();
        let (posts, own) =
            (Vec::from_iter(waiting.drain(..distinct)), (plan.clone(), exchange.clone(), state.clone()));
        let looking = move || earlier_digests(&own, &posts).map(|earlier| (posts, earlier));
        let (posts, earlier) = tokio::task::spawn_blocking(looking).await??;

        let (mut offers, mut rooms) = (Vec::<Vec<Judged>>::new(), Vec::new());
        for (KeyedPost { post, key, caller, room }, earlier) in posts.into_iter().zip(earlier) {
            rooms.push(room);
            let Some(judged) = judge(&exchange, (post, key, caller), earlier) else { continue };
            let joins =
                |(post, ..): &Judged| post.source == judged.0.source && may_join(&plan, &exchange, post);
            match joins(&judged).then(|| offers.iter_mut().find(|offer| joins(&offer[0]))).flatten() {
                Some(offer) => offer.push(judged),
                None => offers.push(vec![judged]),
            }
        }
        join_all(offers.into_iter().map(|posts| offer(&plan, &exchange, posts))).await;
    }
    Ok(())
}

/// Blocks.
fn earlier_digests(
    (plan, exchange, state): &(Arc<Plan>, Arc<Exchange>, Arc<KeyedState>),
    posts: &[KeyedPost],
) -> Result<Vec<Option<Vec<u8>>>> {
    let (mut ledgers, now) = (state.ledgers.as_ref().ok_or(EpochError::OVER)?.lock(), state.running());
    // Under `atMostOnce` they wait for a barrier, or a salvage could keep a key whose post it has not counted as lost.
    if plan.spec.delivery == Delivery::ExactlyOnce {
        write_admitted_keys(exchange, &mut ledgers, now)?;
    }
    let earlier = posts.iter().map(|KeyedPost { key, .. }| {
        let (claimed, name) = (exchange.claims.lock().digest(key), key.key.as_bytes());
        if claimed.is_some() { Ok(claimed) } else { Ok(ledgers.get(key.ledger, hash(name), name, now)?) }
    });
    earlier.collect()
}

/// Must come before a barrier's snapshot. All of them belong to it, since the leader admits nothing between the two.
/// After a failure they are still to be written, so that no snapshot goes without them.
pub fn write_admitted_keys(exchange: &Exchange, ledgers: &mut ShardGroup, now: i64) -> Result {
    let keys = exchange.claims.lock().admitted().to_vec();
    // Planted fault (stream, skip): an idempotency key is forgotten.
    keys.iter().try_for_each(|key| key.write(ledgers, hash, now))?;
    exchange.claims.lock().mark_written(keys.len());
    Ok(())
}

/// Answers a post that the leader need not see.
fn judge(
    exchange: &Arc<Exchange>,
    (post, key, caller): (Post, LedgerEntry, Caller),
    earlier: Option<Vec<u8>>,
) -> Option<Judged> {
    if earlier.is_none() {
        return Some((post, Some(key), caller));
    }
    post.blocks.iter().for_each(|(block, _)| exchange.send(block.member, Frame::DropBlock(block.id)));
    let outcome = match (post.wait, earlier == key.value) {
        // A repeat waits too, since the post that it repeats may not be committed yet.
        (true, true) => return Some((Post::new(post.source, true, Default::default()), None, caller)),
        (true, false) => PostOutcome::Conflict,
        (false, _) => PostOutcome::Queued,
    };
    exchange.reply(caller, RpcReply::Post(outcome));
    None
}

/// Sends the posts as one.
async fn offer(plan: &Plan, exchange: &Arc<Exchange>, judged: Vec<Judged>) {
    let (mut posts, mut keys, mut waiting, mut others) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (post, key, caller) in judged {
        if post.wait { &mut waiting } else { &mut others }.push(caller);
        keys.extend(key);
        posts.push(post);
    }
    // Under `atMostOnce` the events may outlive this member, and so the keys must.
    // Planted fault (stream, default): a lost member's idempotency keys are forgotten.
    let journal = if plan.spec.delivery == Delivery::AtMostOnce { keys.clone() } else { Vec::new() };
    let (post, ticket) = (posts.remove(0).joined_with(posts), exchange.claims.lock().claim(keys, waiting));
    let call = move |post| Call::ClaimedPost { post, ticket, journal };
    // With no reply the epoch is over, and each caller finds that out for itself.
    let RpcReply::Post(outcome) = send_post((plan, exchange), post, (LEADER, call), ()).await else { return };
    if outcome != PostOutcome::Queued {
        others.extend(exchange.claims.lock().withdraw(ticket));
    }
    others.into_iter().for_each(|caller| exchange.reply(caller, RpcReply::Post(outcome)));
}
