//! One member's view of an epoch: whom it works with, how to reach them, and how things stand.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use slatemill_functions::Cancel;
use slatemill_protocol::stream::{Assignment, CheckpointId, Ending, Epoch};
use slatemill_slates::shard_of;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{oneshot, watch};
use tokio_util::sync::CancellationToken;

use crate::exchange::{Answer, Call, Frame, Start};
use crate::fault::Result;
use crate::leader::Posts;
use crate::shelf::Shelf;
use crate::state::Part;
use crate::tick::{LEADER, Message};

/// With several lanes to a thread, one that finishes early finds more to do.
const LANES_PER_THREAD: u32 = 4;

pub struct Team {
    pub epoch: Epoch,
    pub me: usize,
    /// Of each member.
    pub threads: Vec<u32>,
    pub routes: Routes,
    pub standing: watch::Sender<Standing>,
    /// This member's slates, once they are open.
    pub shelf: OnceLock<Arc<Shelf>>,
    /// The posts that wait for a tick. Only the leader has any.
    pub posts: Posts,
    /// Ends the functions' calls.
    pub cancel: Cancel,
    /// Ends the epoch's tasks, and so its connections.
    pub disbanded: CancellationToken,
    /// For each thread, the step whose function it is in, and since when.
    pub calling: Vec<Mutex<Option<(usize, Instant)>>>,
    peers: Vec<UnboundedSender<Frame>>,
    engine: mpsc::Sender<Signal>,
    start: UnboundedSender<Start>,
    parts: UnboundedSender<Part>,
    calls: Mutex<Calls>,
}

/// The receiving ends of a team's channels.
pub struct Inboxes {
    pub peers: Vec<UnboundedReceiver<Frame>>,
    pub engine: mpsc::Receiver<Signal>,
    pub start: UnboundedReceiver<Start>,
    pub parts: UnboundedReceiver<Part>,
}

/// What the engine's thread waits for.
pub enum Signal {
    Message(usize, Message),
    /// The checkpoint in flight is done with.
    Published,
    /// There may be input, an order to drain, or an ending.
    Wake,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Standing {
    pub flowing: bool,
    pub draining: bool,
    pub published: Option<CheckpointId>,
    /// The first reason that this member found to stop.
    pub ending: Option<Ending>,
    /// The job's last checkpoint, as the coordinator gave it once this epoch could commit no more.
    pub verdict: Option<Option<CheckpointId>>,
}

#[derive(Default)]
struct Calls {
    made: u64,
    open: HashMap<u64, oneshot::Sender<Answer>>,
}

/// Which lane of which member holds each shard. Lanes are numbered across the team.
pub struct Routes {
    lane_of_shard: Vec<u32>,
    /// Each lane's member and shards.
    pub lanes: Vec<(usize, Range<u32>)>,
}

impl Routes {
    fn new(assignment: &Assignment) -> Self {
        let mut lanes = Vec::new();
        for (index, member) in assignment.members.iter().enumerate() {
            let shards = member.shards.len() as u32;
            let count = if member.threads > 1 { shards.min(member.threads * LANES_PER_THREAD) } else { 1 };
            let bound = |lane| member.shards.start + shards * lane / count;
            lanes.extend((0..count).map(|lane| (index, bound(lane)..bound(lane + 1))));
        }
        let lane_of_shard =
            (0..).zip(&lanes).flat_map(|(lane, (_, shards))| shards.clone().map(move |_| lane));
        Self { lane_of_shard: lane_of_shard.collect(), lanes }
    }

    #[inline]
    pub fn lane(&self, hash: u64) -> usize {
        self.lane_of_shard[shard_of(hash, self.lane_of_shard.len() as u32) as usize] as usize
    }

    pub fn lanes_of(&self, member: usize) -> Range<usize> {
        let before = |member| self.lanes.partition_point(|(owner, _)| *owner < member);
        before(member)..before(member + 1)
    }
}

impl Team {
    pub fn new(assignment: &Assignment, me: usize) -> (Arc<Self>, Inboxes) {
        let (peers, peer_inboxes) = assignment.members.iter().map(|_| unbounded_channel()).unzip();
        let ((engine, signals), (start, started), (parts, stored)) =
            (mpsc::channel(), unbounded_channel(), unbounded_channel());
        let threads: Vec<_> = assignment.members.iter().map(|member| member.threads).collect();
        let team = Self {
            epoch: assignment.epoch,
            me,
            calling: (0..threads[me]).map(|_| Mutex::default()).collect(),
            threads,
            routes: Routes::new(assignment),
            standing: watch::Sender::new(Standing { draining: assignment.drain, ..Standing::default() }),
            shelf: OnceLock::new(),
            posts: Posts::default(),
            cancel: Cancel::new(),
            disbanded: CancellationToken::new(),
            peers,
            engine,
            start,
            parts,
            calls: Mutex::default(),
        };
        (Arc::new(team), Inboxes { peers: peer_inboxes, engine: signals, start: started, parts: stored })
    }

    pub fn members(&self) -> Range<usize> {
        0..self.threads.len()
    }

    pub fn leads(&self) -> bool {
        self.me == LEADER
    }

    /// A frame to a member that is gone is dropped: its connection's task ends the epoch.
    pub fn send(self: &Arc<Self>, to: usize, frame: Frame) {
        if to == self.me { self.deliver(to, frame) } else { drop(self.peers[to].send(frame)) }
    }

    /// Takes a frame. Frames of one member are taken in the order sent, and each has had its effect before the next.
    pub fn deliver(self: &Arc<Self>, from: usize, frame: Frame) {
        match frame {
            Frame::Ping => {}
            Frame::Start(start) => drop(self.start.send(start)),
            Frame::Message(message) => self.signal(Signal::Message(from, message)),
            Frame::Part(part) => drop(self.parts.send(part)),
            Frame::Published(id) => self.standing.send_modify(|standing| standing.published = Some(id)),
            Frame::Call(call, Call::Post(post)) => self.posts.offer(self, (from, call), post),
            Frame::Call(call, Call::Read(table, query)) => {
                let team = self.clone();
                tokio::task::spawn_blocking(move || {
                    let slates = team.shelf.get().and_then(|shelf| shelf.read(table, &query));
                    team.send(from, Frame::Answer(call, slates.map_or(Answer::Unable, Answer::Slates)));
                });
            }
            Frame::Answer(call, answer) => {
                if let Some(caller) = self.calls.lock().open.remove(&call) {
                    drop(caller.send(answer));
                }
            }
        }
    }

    /// Asks a member, and gives `Unable` if the team disbands before the answer has come.
    pub async fn call(self: &Arc<Self>, member: usize, call: Call) -> Answer {
        let (caller, answer) = oneshot::channel();
        let number = {
            let mut calls = self.calls.lock();
            calls.made += 1;
            let number = calls.made;
            calls.open.insert(number, caller);
            number
        };
        self.send(member, Frame::Call(number, call));
        tokio::select! {
            biased;
            answer = answer => answer.unwrap_or(Answer::Unable),
            () = self.disbanded.cancelled() => Answer::Unable,
        }
    }

    pub fn signal(&self, signal: Signal) {
        drop(self.engine.send(signal));
    }

    /// Runs a task for as long as the team lasts. Its failure ends the epoch.
    pub fn spawn(
        self: &Arc<Self>,
        runtime: &tokio::runtime::Handle,
        task: impl Future<Output = Result> + Send + 'static,
    ) {
        let team = self.clone();
        runtime.spawn(async move {
            if let Some(Err(fault)) = team.disbanded.run_until_cancelled(task).await {
                team.end(fault.0);
            }
        });
    }

    pub fn drain(&self) {
        self.standing.send_modify(|standing| standing.draining = true);
        self.signal(Signal::Wake);
    }

    /// Stops this member's work. Only the first call's reason is kept.
    pub fn end(&self, ending: Ending) {
        self.standing.send_modify(|standing| _ = standing.ending.get_or_insert(ending));
        self.cancel.cancel();
        self.signal(Signal::Wake);
    }

    pub fn has_ended(&self) -> bool {
        self.standing.borrow().ending.is_some()
    }

    /// Lets go of everything, once the coordinator has said that the epoch is over and what it left committed.
    pub fn disband(&self, last: Option<CheckpointId>) {
        self.end(Ending::Revoked);
        self.standing.send_modify(|standing| standing.verdict = Some(last));
        self.disbanded.cancel();
    }

    /// A step whose function has been in one call for longer than `limit`.
    pub fn stuck_step(&self, limit: Duration) -> Option<usize> {
        self.calling
            .iter()
            .find_map(|call| call.lock().filter(|(_, since)| since.elapsed() > limit))
            .map(|call| call.0)
    }
}
