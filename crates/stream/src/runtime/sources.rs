//! What a source's connector is given on each member, and its way to the others.

use std::sync::{Arc, Weak};

use serde_json::Value;
use slatemill_connectors::{BlockText, Error, HeldBlock, PeerReply, Peers, ServerContext, TimeOrder};
use slatemill_memory::{Budget, Use};
use slatemill_store::Stores;
use tokio::runtime::Handle;

use crate::exchange::{Exchange, SourceServers};
use crate::messages::{Call, Frame, RpcReply};
use crate::plan::{Plan, millis};
use crate::progress::RateLimit;

pub struct SourceEnvironment<'a> {
    pub plan: &'a Arc<Plan>,
    pub exchange: &'a Arc<Exchange>,
    pub stores: &'a Stores,
    pub memory: &'a Budget,
}

impl SourceEnvironment<'_> {
    /// Lets the leader have splits read here, until the epoch is closed.
    pub fn serve(&self) {
        let sources = self.plan.sources.iter().enumerate();
        let servers = sources.map(|(index, source)| source.connector.split_server(self.context(index, None)));
        self.exchange.sources.open(SourceServers { plan: self.plan.clone(), servers: servers.collect() });
        let exchange = self.exchange.clone();
        self.stores.runtime().spawn(async move {
            exchange.control.closed.cancelled().await;
            exchange.sources.close();
        });
    }

    /// `watermark` is the source's as of the last checkpoint.
    pub fn context(&self, source: usize, watermark: Option<i64>) -> ServerContext {
        let Self { plan, exchange, stores, memory } = *self;
        let reading_ahead = plan.sources.iter().filter(|source| !source.kind.is_pushed).count();
        ServerContext {
            time_order: time_order(plan, source, watermark),
            idle_timeout: plan.spec.event_time.map(|spec| spec.idle_timeout.max(spec.max_delay).0),
            checkpoint_interval: plan.spec.longest_checkpoint_interval(),
            epoch: exchange.control.clone(),
            stores: stores.clone(),
            peers: source_peers(plan, exchange, source),
            read_ahead_bytes: memory.share(Use::Sources) / reading_ahead.max(1),
            shared_memory: memory.pool(Use::Sources).clone(),
        }
    }
}

/// False if the leader is to read the source alone.
pub fn is_shared(plan: &Plan, exchange: &Exchange, source: usize) -> bool {
    let limit = plan.spec.sources[source].max_rate.map(RateLimit::new);
    exchange.members.all().len() > 1 && limit.is_none_or(|limit| limit.is_high())
}

pub fn source_peers(plan: &Plan, exchange: &Arc<Exchange>, source: usize) -> Option<Arc<dyn Peers>> {
    is_shared(plan, exchange, source).then(|| Arc::new(SourcePeers::new(exchange, source)) as _)
}

fn time_order(plan: &Arc<Plan>, source: usize, watermark: Option<i64>) -> Option<TimeOrder> {
    let has_times = plan.spec.sources[source].watermark && plan.sources[source].parser.has_time();
    let (spec, plan) = (plan.spec.event_time.filter(|_| has_times)?, plan.clone());
    Some(TimeOrder {
        time_of: Box::new(move |line| plan.sources[source].parser.time_of(line)),
        max_delay: millis(spec.max_delay),
        idle_timeout: spec.idle_timeout.max(spec.max_delay).0,
        watermark,
    })
}

struct SourcePeers {
    /// The exchange keeps the servers, which keep this.
    exchange: Weak<Exchange>,
    source: usize,
    members: usize,
    /// The member of each of the job's threads, starting at this member.
    turns: Vec<usize>,
    runtime: Handle,
}

impl SourcePeers {
    fn new(exchange: &Arc<Exchange>, source: usize) -> Self {
        let (threads, me) = (&exchange.members.threads, exchange.members.me);
        let ranks = 0..threads.iter().copied().max().unwrap_or_default();
        let with_thread =
            |rank| (me..threads.len()).chain(0..me).filter(move |member| rank < threads[*member]);
        let (turns, runtime) = (ranks.flat_map(with_thread).collect(), exchange.control.runtime.clone());
        Self { exchange: Arc::downgrade(exchange), source, members: threads.len(), turns, runtime }
    }

    fn call<T: 'static>(&self, member: usize, call: Call, read: fn(RpcReply) -> Option<T>) -> PeerReply<T> {
        let Some(reply) = self.exchange.upgrade().map(|exchange| exchange.call(member, call)) else {
            return Box::pin(async { Err(Error::Cancelled) });
        };
        Box::pin(async move { read(reply.await).ok_or(Error::Cancelled) })
    }
}

impl Peers for SourcePeers {
    fn members(&self) -> usize {
        self.members
    }

    fn threads(&self) -> usize {
        self.turns.len()
    }

    fn ask(&self, member: usize, request: Value) -> PeerReply<Value> {
        let read = |reply| if let RpcReply::Split(reply) = reply { Some(reply) } else { None };
        self.call(member, Call::ReadSplit(self.source, request), read)
    }

    fn hold(&self, turn: usize, text: BlockText) -> PeerReply<HeldBlock> {
        let read = |reply| if let RpcReply::Held(block) = reply { Some(block) } else { None };
        self.call(self.turns[turn % self.turns.len()], Call::HoldBlock(self.source, text), read)
    }

    fn fetch(&self, block: &HeldBlock) -> PeerReply<BlockText> {
        let read = |reply| if let RpcReply::Block(text) = reply { Some(text) } else { None };
        self.call(block.member, Call::FetchBlock(block.id), read)
    }

    fn release(&self, block: &HeldBlock) {
        self.exchange.upgrade().inspect(|exchange| exchange.send(block.member, Frame::DropBlock(block.id)));
    }

    fn runtime(&self) -> &Handle {
        &self.runtime
    }
}
