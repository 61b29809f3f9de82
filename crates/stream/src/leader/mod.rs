//! What only an epoch's leader does: it reads the sources, opens ticks and commits checkpoints.
//!
//! One member puts all input in order, so a key's order and a source's position need no agreement among members. It
//! only cuts text into lines; parsing and everything after it is shared.

mod committer;
mod feed;
mod files;
mod posts;
mod supply;
mod topic;

use std::sync::Arc;
use std::time::{Duration, Instant};

use slatemill_protocol::stream::{CheckpointId, Ending};
use slatemill_store::Stores;
use tokio::sync::mpsc::UnboundedSender;

pub use self::committer::Committer;
use self::committer::Cut;
pub use self::posts::{Post, Posts};
use self::supply::Supply;
use crate::exchange::Frame;
use crate::fault::{Fault, Result};
use crate::plan::Plan;
use crate::shelf::Shelf;
use crate::state::Manifest;
use crate::team::Team;
use crate::tick::{Clock, Freeze, Lines, Message, Pacer, Piece, Pulse, RateLimit, Tick, deal};

/// What a file or a post costs of a tick's budget beyond its bytes. It bounds the pieces in a tick.
const OVERHEAD_BYTES: usize = 64;
/// Each becomes an Event, so a checkpoint carries only so many of a kind.
const MAX_WARNINGS: usize = 3;

pub struct Leader {
    plan: Arc<Plan>,
    team: Arc<Team>,
    shelf: Arc<Shelf>,
    cuts: UnboundedSender<Cut>,
    sources: Vec<Source>,
    pacer: Pacer,
    started: Instant,
    /// The number of the next checkpoint.
    number: u64,
    wall: i64,
    next_timer: Option<i64>,
    /// The size of the last tick, and when it opened. Absent before the first.
    opened: Option<(usize, Instant)>,
    /// The source that is served first in the next tick.
    turn: usize,
    draining: bool,
    /// The rest of a post that is larger than a tick. A post counts whole or not at all, so no freeze comes before it.
    unfinished: Option<Lines>,
    /// When the last source ended. The timers that were due by then still go off.
    ended_at: Option<i64>,
}

struct Source {
    /// Absent for an HTTP source.
    feed: Option<Supply>,
    limit: Option<RateLimit>,
}

/// What the engine should do after the leader has had its say.
pub enum Next {
    Go,
    /// Wait for a signal, but no longer than this.
    Wait(Duration),
    End(Ending),
}

impl Leader {
    pub fn new(
        plan: &Arc<Plan>,
        stores: &Stores,
        team: &Arc<Team>,
        shelf: &Arc<Shelf>,
        last: &Manifest,
        cuts: UnboundedSender<Cut>,
    ) -> Result<Self> {
        let threads = team.threads.iter().sum::<u32>() as usize;
        let mut sources = Vec::new();
        for (index, source) in plan.spec.sources.iter().enumerate() {
            let feed = Supply::start(plan, stores, team, shelf, index, last)?;
            sources.push(Source { feed, limit: source.max_rate.map(RateLimit::new) });
        }
        team.posts.open(plan);
        Ok(Self {
            pacer: Pacer::new(plan.spec.checkpoint_interval.0, threads),
            plan: plan.clone(),
            team: team.clone(),
            shelf: shelf.clone(),
            cuts,
            sources,
            started: Instant::now(),
            number: last.id.number + 1,
            wall: last.clock.wall,
            next_timer: None,
            opened: None,
            turn: 0,
            draining: false,
            unfinished: None,
            ended_at: None,
        })
    }

    pub fn settle(&mut self, pulse: Pulse) {
        if let Some((bytes, opened)) = self.opened {
            self.pacer.settle(bytes, opened.elapsed(), pulse);
        }
        self.next_timer = pulse.next_timer;
    }

    pub fn published(&mut self) {
        self.pacer.published();
    }

    /// Opens a tick or freezes, if there is a reason to. Called only between ticks.
    pub fn advance(&mut self) -> Result<Next> {
        // The first tick is empty. It shows that every member is ready, and tells of their timers.
        if self.opened.is_none() {
            return Ok(self.open_tick(Vec::new(), false));
        }
        if let Some(mut post) = self.unfinished.take() {
            let lines = post.take(self.pacer.budget(), u64::MAX);
            self.unfinished = (post.count > 0).then_some(post);
            return Ok(self.open_tick(vec![lines], false));
        }
        if !self.draining && self.team.standing.borrow().draining {
            self.draining = true;
            self.team.posts.close();
            // Running time that no checkpoint records would be lived again, and expired slates with it.
            if self.number > 1 && self.plan.spec.steps.iter().any(|step| step.ttl.is_some()) {
                self.pacer.touch();
            }
        }
        let now = self.started.elapsed();
        if self.pacer.freeze_at(self.closing().is_some()).is_some_and(|time| time <= now) {
            return self.freeze(now);
        }
        let mut wake = Vec::new();
        if !self.pacer.is_paused() {
            let input = self.take_input(self.pacer.budget(), now)?;
            let wall = self.clock().wall;
            if self.sources.iter().all(|source| source.feed.as_ref().is_some_and(Supply::has_ended)) {
                self.ended_at.get_or_insert(wall);
            }
            let timer =
                self.next_timer.filter(|time| !self.draining && self.ended_at.is_none_or(|end| *time <= end));
            let due = timer.is_some_and(|time| time <= wall);
            if due || !input.is_empty() {
                return Ok(self.open_tick(input, due));
            }
            let limited = self.sources.iter().filter_map(|source| Some(source.limit.as_ref()?.ready_at()));
            wake.extend(limited.filter(|time| *time > now));
            wake.extend(timer.map(|time| now + Duration::from_millis(time.abs_diff(wall).min(60_000))));
        }
        let closing = self.closing();
        wake.extend(self.pacer.freeze_at(closing.is_some()));
        Ok(match closing {
            Some(ending) if self.pacer.is_clean() => Next::End(ending),
            _ => Next::Wait(wake.into_iter().min().map_or(Duration::MAX, |time| time.saturating_sub(now))),
        })
    }

    /// How the epoch ends, once nothing more will come in.
    fn closing(&self) -> Option<Ending> {
        if self.ended_at.is_some_and(|end| self.next_timer.is_none_or(|time| time > end)) {
            return Some(Ending::Finished);
        }
        (self.draining && self.team.posts.is_empty()).then_some(Ending::Drained)
    }

    /// Posts come first, because someone waits for them. Then files and topics share what is left, taking turns to lead.
    fn take_input(&mut self, budget: usize, now: Duration) -> Result<Vec<Lines>> {
        let (mut input, mut room) = (Vec::new(), budget);
        self.turn = (self.turn + 1) % self.sources.len();
        let mut order = Vec::from_iter((self.turn..self.sources.len()).chain(0..self.turn));
        order.sort_by_key(|index| self.sources[*index].feed.is_some());
        for index in order {
            let Source { feed, limit } = &mut self.sources[index];
            // Posts that were taken in are owed a checkpoint, and a drain cannot wait for their rate.
            let limit = limit.as_mut().filter(|_| !self.draining);
            let (allowance, mut taken) = (limit.as_ref().map_or(u64::MAX, |limit| limit.allowance(now)), 0);
            // Even when others have filled the tick, a source gets a share, so that none starves.
            room = room.max(budget / 8);
            while room > 0 && taken < allowance && self.unfinished.is_none() {
                let lines = match feed {
                    Some(_) if self.draining => None,
                    Some(feed) => feed.take(room, allowance - taken, &mut self.pacer)?,
                    None => {
                        self.team.posts.admit(&self.team, &self.shelf, index, self.number, &mut self.pacer)?
                    }
                };
                let Some(mut lines) = lines else { break };
                taken += lines.count;
                if feed.is_none() && lines.text.len() > room {
                    let first = lines.take(room, u64::MAX);
                    self.unfinished =
                        Some(std::mem::replace(&mut lines, first)).filter(|rest| rest.count > 0);
                }
                room = room.saturating_sub(lines.text.len() + OVERHEAD_BYTES);
                input.push(lines);
            }
            if let Some(limit) = limit.filter(|_| taken > 0) {
                limit.spend(taken, now);
                self.team.posts.hold(index, self.started + limit.ready_at());
            }
        }
        Ok(input)
    }

    fn clock(&mut self) -> Clock {
        self.wall = self.wall.max(jiff::Timestamp::now().as_millisecond());
        Clock { wall: self.wall, running: self.shelf.running() }
    }

    fn open_tick(&mut self, input: Vec<Lines>, timers: bool) -> Next {
        let bytes = input.iter().map(|lines| lines.text.len() + OVERHEAD_BYTES).sum();
        self.opened = Some((bytes, Instant::now()));
        let (clock, pieces) = (self.clock(), deal(input, &self.team.threads));
        for member in self.team.members().rev() {
            let share = |piece: &Piece| Piece {
                text: if piece.member == member { piece.text.clone() } else { Default::default() },
                ..piece.clone()
            };
            let tick = Tick { clock, timers, pieces: pieces.iter().map(share).collect() };
            self.team.send(member, Frame::Message(Message::Tick(tick)));
        }
        Next::Go
    }

    fn freeze(&mut self, now: Duration) -> Result<Next> {
        let (freeze, span) = (Freeze { number: self.number, clock: self.clock() }, self.pacer.freeze(now));
        let mut cut =
            Cut::new(CheckpointId { number: self.number, epoch: self.team.epoch }, freeze.clock, span);
        for (source, spec) in self.sources.iter_mut().zip(&self.plan.spec.sources) {
            source.feed.iter_mut().for_each(|feed| feed.record(&spec.name, &mut cut));
        }
        self.cuts.send(cut).map_err(|_| Fault::OVER)?;
        self.team
            .members()
            .rev()
            .for_each(|member| self.team.send(member, Frame::Message(Message::Freeze(freeze))));
        self.number += 1;
        Ok(Next::Go)
    }
}
