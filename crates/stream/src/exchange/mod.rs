//! The connections between an epoch's members, and where each frame goes when it arrives.

mod connection;
mod control;
mod handshake;
mod idempotency;
mod membership;
pub mod network;
mod overflow;
mod sources;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use slatemill_connectors::{OnAdmission, Post, PostOutcome, PostQueues};
use slatemill_memory::{Pool, Reservation, Use};
use slatemill_protocol::Settings;
use slatemill_protocol::stream::Ending;
use slatemill_state::{KeyedState, LedgerEntry};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;

pub use self::connection::run_connection;
pub use self::control::{EpochControl, EpochStatus, LeaderSignal, Signal, SignalReceivers};
pub use self::handshake::connect_peers;
use self::idempotency::KeyClaims;
pub use self::membership::{Membership, ShardRoutes};
pub use self::network::{Listener, Network};
use self::overflow::Overflow;
pub use self::overflow::sort_batch;
pub use self::sources::{SourceHost, SourceServers};
use crate::error::{EpochError, Result};
use crate::messages::{
    Call, CheckpointAck, EpochStart, Erasure, Frame, KeyQuery, ProducerName, ProducerRequest, ProducerState,
    RpcReply, SurvivorReport,
};

/// Answers a [`Call::Inspect`], if it can in good time. Blocks.
pub type Inspector = Box<dyn Fn(usize, &str, &KeyQuery) -> Option<String> + Send + Sync>;

/// Answers a [`Call::Producer`]. Blocks.
pub type ProducerHost = Box<dyn Fn(&ProducerName, ProducerRequest) -> Result<ProducerState> + Send + Sync>;

/// Who waits for the reply to a call.
#[derive(Clone, Copy, Debug)]
pub struct Caller {
    member: usize,
    call: u64,
}

/// It waits at the member that has its key's shard.
pub struct KeyedPost {
    pub post: Post,
    pub key: LedgerEntry,
    pub caller: Caller,
    pub room: Reservation,
}

/// One member's end of them.
pub struct Exchange {
    pub members: Membership,
    pub control: Arc<EpochControl>,
    /// This member's slates, once they are open.
    pub state: OnceLock<Arc<KeyedState>>,
    pub inspector: OnceLock<Inspector>,
    pub producers: OnceLock<ProducerHost>,
    /// The posts that wait for a tick. Only the leader has any.
    pub posts: Arc<PostQueues>,
    pub claims: Mutex<KeyClaims<Caller>>,
    /// The keys that the next tick is to tell every member of. Only the leader has any.
    pub admitted_keys: Mutex<Vec<LedgerEntry>>,
    /// The erasures that wait for a checkpoint. Only the leader has any.
    pub erasures: Mutex<Vec<(Erasure, Caller)>>,
    pub overflow: Overflow,
    pub sources: SourceHost,
    peers: Vec<UnboundedSender<Frame>>,
    start: UnboundedSender<EpochStart>,
    acks: UnboundedSender<CheckpointAck>,
    survivors: UnboundedSender<Option<Box<SurvivorReport>>>,
    keyed_posts: (UnboundedSender<KeyedPost>, Pool),
    calls: Mutex<Calls>,
}

pub struct ExchangeInboxes {
    pub peers: Vec<UnboundedReceiver<Frame>>,
    pub start: UnboundedReceiver<EpochStart>,
    pub acks: UnboundedReceiver<CheckpointAck>,
    pub survivors: UnboundedReceiver<Option<Box<SurvivorReport>>>,
    pub keyed_posts: UnboundedReceiver<KeyedPost>,
}

#[derive(Default)]
struct Calls {
    made: u64,
    open: HashMap<u64, oneshot::Sender<RpcReply>>,
}

impl Exchange {
    pub fn new(
        members: Membership,
        control: Arc<EpochControl>,
        settings: &Settings,
    ) -> (Arc<Self>, ExchangeInboxes) {
        let (peers, outgoing) = members.all().map(|_| unbounded_channel()).unzip();
        let (start, acks, survivors) = (unbounded_channel(), unbounded_channel(), unbounded_channel());
        let (keyed, keyed_posts) = unbounded_channel();
        let inboxes = ExchangeInboxes {
            peers: outgoing,
            start: start.1,
            acks: acks.1,
            survivors: survivors.1,
            keyed_posts,
        };
        let (start, acks, survivors) = (start.0, acks.0, survivors.0);
        let overflow =
            Overflow::new(&settings.scratch, &settings.memory, members.routes.groups_of(members.me).len());
        let (state, inspector, producers, posts, claims, admitted_keys, erasures, sources, calls) =
            Default::default();
        let exchange = Self {
            members,
            control,
            state,
            inspector,
            producers,
            posts,
            claims,
            admitted_keys,
            erasures,
            overflow,
            sources,
            peers,
            start,
            acks,
            survivors,
            keyed_posts: (keyed, Pool::new(settings.memory.share(Use::QueuedPosts))),
            calls,
        };
        (Arc::new(exchange), inboxes)
    }

    /// Sends every member a frame, and the leader last.
    pub fn broadcast(self: &Arc<Self>, frame: impl Fn(usize) -> Frame) {
        self.members.all().rev().for_each(|member| self.send(member, frame(member)));
    }

    /// A frame to a member that is gone is dropped: its connection's task ends the epoch.
    pub fn send(self: &Arc<Self>, to: usize, frame: Frame) {
        if to == self.members.me { self.deliver(to, frame) } else { drop(self.peers[to].send(frame)) }
    }

    pub fn reply(self: &Arc<Self>, Caller { member, call }: Caller, reply: RpcReply) {
        self.send(member, Frame::RpcReply(call, reply));
    }

    /// Takes a frame. Frames of one member are taken in the order sent, and each has had its effect before the next.
    pub fn deliver(self: &Arc<Self>, from: usize, frame: Frame) {
        match frame {
            Frame::Ping => {}
            Frame::Survivor(report) => drop(self.survivors.send(report)),
            Frame::Start(start) => drop(self.start.send(start)),
            Frame::Message(message) => self.control.signal(Signal::Message(from, message)),
            Frame::Report(report) => self.control.tell_leader(LeaderSignal::Report(from, report)),
            Frame::Ack(ack) => drop(self.acks.send(ack)),
            Frame::Published { id, is_whole } => self.control.status.send_modify(|status| {
                status.published = Some(id);
                status.wholly_published = is_whole.then_some(id).or(status.wholly_published);
            }),
            Frame::Call(call, Call::Erase(erasure)) => {
                self.erasures.lock().push((erasure, Caller { member: from, call }));
                self.control.tell_leader(LeaderSignal::Wake);
            }
            Frame::Call(call, Call::Inspect(step, key, query)) => {
                let exchange = self.clone();
                self.control.runtime.spawn_blocking(move || {
                    let answer = exchange.inspector.get().and_then(|inspect| inspect(step, &key, &query));
                    exchange.reply(
                        Caller { member: from, call },
                        answer.map_or(RpcReply::Unable, RpcReply::Json),
                    );
                });
            }
            Frame::Call(call, Call::Post(post)) => {
                let (caller, waits) = (Caller { member: from, call }, post.wait);
                let admitted = move |exchange: &Arc<Self>, checkpoint| {
                    exchange.reply(caller, RpcReply::Post(PostOutcome::Admitted(checkpoint)));
                };
                match self.queue_post(post, waits.then_some(admitted)) {
                    PostOutcome::Queued if waits => {}
                    outcome => self.reply(caller, RpcReply::Post(outcome)),
                }
            }
            Frame::Call(call, Call::KeyedPost(post, key)) => {
                let (caller, (inbox, pool)) = (Caller { member: from, call }, &self.keyed_posts);
                // One that is larger than the pool need not find it empty.
                match pool.try_reserve(post.queued_bytes().min(pool.capacity() / 2)) {
                    Some(room) => drop(inbox.send(KeyedPost { post, key, caller, room })),
                    None => self.reply(caller, RpcReply::Post(PostOutcome::Busy)),
                }
            }
            Frame::Call(call, Call::ClaimedPost { post, ticket, journal }) => {
                let admitted = move |exchange: &Arc<Self>, checkpoint| {
                    exchange.admitted_keys.lock().extend(journal);
                    exchange.send(from, Frame::Admitted { ticket, checkpoint });
                };
                let outcome = self.queue_post(post, Some(admitted));
                self.reply(Caller { member: from, call }, RpcReply::Post(outcome));
            }
            Frame::Admitted { ticket, checkpoint } => {
                let waiting = self.claims.lock().admit(ticket);
                let outcome = PostOutcome::Admitted(checkpoint);
                waiting.into_iter().for_each(|caller| self.reply(caller, RpcReply::Post(outcome)));
            }
            Frame::Call(call, Call::Read(table, query, bytes)) => {
                let exchange = self.clone();
                self.control.runtime.spawn_blocking(move || {
                    let slates = exchange.state.get().and_then(|state| state.read(table, &query, bytes));
                    exchange
                        .send(from, Frame::RpcReply(call, slates.map_or(RpcReply::Unable, RpcReply::Slates)));
                });
            }
            Frame::Call(call, Call::Overflow(round, waits, batches)) => {
                let exchange = self.clone();
                self.control.runtime.spawn_blocking(move || {
                    match exchange.overflow.add(round, waits, &batches) {
                        Ok(()) => exchange.send(from, Frame::RpcReply(call, RpcReply::Stored)),
                        Err(error) => exchange.control.end(error.0),
                    }
                });
            }
            Frame::Call(call, Call::ReadSplit(source, request)) => {
                self.serve_source(Caller { member: from, call }, move |_, servers| {
                    servers.serve(source, request)
                });
            }
            Frame::Call(call, Call::HoldBlock(source, text)) => {
                self.serve_source(Caller { member: from, call }, move |exchange, servers| {
                    Ok(RpcReply::Held(exchange.sources.hold(
                        &servers.plan,
                        (exchange.members.me, source),
                        text,
                    )))
                });
            }
            Frame::Call(call, Call::FetchBlock(id)) => {
                self.reply(
                    Caller { member: from, call },
                    self.sources.block(id).map_or(RpcReply::Unable, |(text, _)| RpcReply::Block(text)),
                );
            }
            Frame::Call(call, Call::Producer(name, request)) => {
                self.serve_producer(Caller { member: from, call }, name, request);
            }
            Frame::DropBlock(id) => self.sources.drop_block(id),
            Frame::RpcReply(call, answer) => {
                if let Some(caller) = self.calls.lock().open.remove(&call) {
                    drop(caller.send(answer));
                }
            }
        }
    }

    fn queue_post(
        self: &Arc<Self>,
        post: Post,
        admitted: Option<impl FnOnce(&Arc<Self>, u64) + Send + 'static>,
    ) -> PostOutcome {
        if self.control.has_ended() {
            return PostOutcome::Closed;
        }
        // A queued post keeps this, which must not keep the queue in turn.
        let exchange = Arc::downgrade(self);
        let on_admission = admitted.map(|admitted| -> OnAdmission {
            Box::new(move |checkpoint| exchange.upgrade().map_or((), |it| admitted(&it, checkpoint)))
        });
        let outcome = self.posts.offer(post, on_admission);
        self.control.tell_leader(LeaderSignal::Wake);
        outcome
    }

    /// Answers on a thread that may block. A failure ends the epoch.
    fn serve_source(
        self: &Arc<Self>,
        caller: Caller,
        answer: impl FnOnce(&Self, &SourceServers) -> Result<RpcReply> + Send + 'static,
    ) {
        let exchange = self.clone();
        self.control.spawn(async move {
            let servers = exchange.sources.servers().await?;
            let reply = move || answer(&exchange, &servers).map(|reply| exchange.reply(caller, reply));
            tokio::task::spawn_blocking(reply).await?
        });
    }

    /// A failure is the leader's to judge, since it may be told to give the records up.
    fn serve_producer(self: &Arc<Self>, caller: Caller, name: Box<ProducerName>, request: ProducerRequest) {
        let exchange = self.clone();
        let answer = move || {
            let state = match exchange.producers.get().ok_or(EpochError::OVER)?(&name, request) {
                Err(EpochError(Ending::Failed(failure))) => Err(failure),
                state => Ok(state?),
            };
            exchange.reply(caller, RpcReply::Producer(state));
            Ok(())
        };
        self.control.spawn(async move { tokio::task::spawn_blocking(answer).await? });
    }

    /// Asks a member at once. The answer is `NoReply` if the epoch is closed before it has come.
    pub fn call(self: &Arc<Self>, member: usize, call: Call) -> impl Future<Output = RpcReply> + use<> {
        let (caller, answer) = oneshot::channel();
        let number = {
            let mut calls = self.calls.lock();
            calls.made += 1;
            let number = calls.made;
            calls.open.insert(number, caller);
            number
        };
        self.send(member, Frame::Call(number, call));
        let closed = self.control.closed.clone();
        async move {
            tokio::select! {
                biased;
                answer = answer => answer.unwrap_or(RpcReply::NoReply),
                () = closed.cancelled() => RpcReply::NoReply,
            }
        }
    }
}
