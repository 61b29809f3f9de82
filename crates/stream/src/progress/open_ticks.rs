//! Which members have finished what the leader has sent them, and whether it may go on without the rest.

use std::time::Duration;

use crate::messages::RoundStats;

/// A member is a straggler once it has been at one tick for this long after another has finished that.
const STRAGGLER_TIME: Duration = Duration::from_millis(500);
/// Each takes room in a straggler's inbox, however few events it has.
const MOST_OPEN: u64 = 10_000;

pub struct OpenTicks {
    /// Those that the leader hears from.
    members: Vec<MemberProgress>,
    /// How many ticks are open, counting a barrier as one.
    open: u64,
    /// When the first of them opened, and the bytes of all their lines. Absent for a barrier.
    ticks: Option<(Duration, usize)>,
}

#[derive(Clone, Default)]
struct MemberProgress {
    /// How many of the open ticks it has finished.
    done: u64,
    /// Since when it has been at a tick that another has finished.
    late_since: Option<Duration>,
    /// The `sent` of those ticks together, and the rest as of the last.
    sent: u64,
    dirty: u64,
    pending: Vec<Option<i64>>,
}

/// How far the others may get ahead of a straggler, which has all of that to do before the next checkpoint.
#[derive(Clone, Copy)]
pub struct Lead {
    /// Of lines.
    pub bytes: usize,
    /// Of events that one member sends.
    pub sent: u64,
}

#[derive(Debug, PartialEq)]
pub enum Turn {
    /// No event is in flight.
    BetweenTicks,
    /// Another tick may open without these members.
    AheadOf(Vec<usize>),
    /// Nothing may, for this long or until a member is heard from.
    Wait(Duration),
}

/// All ticks that were open together, as if they were one.
pub struct EndedTick {
    pub bytes: usize,
    pub took: Duration,
    /// As in a [`RoundStats`].
    pub sent: u64,
    pub dirty: u64,
}

impl OpenTicks {
    /// The leader hears from the first so many members.
    pub fn new(members: usize) -> Self {
        Self { members: vec![MemberProgress::default(); members], open: 0, ticks: None }
    }

    pub fn open_tick(&mut self, bytes: usize, now: Duration) {
        self.ticks.get_or_insert((now, 0)).1 += bytes;
        self.open += 1;
    }

    pub fn open_barrier(&mut self) {
        self.open += 1;
    }

    /// Whether no other member has finished the tick that this one is at.
    pub fn is_furthest(&self, member: usize) -> bool {
        let furthest = self.members.iter().map(|member| member.done).max();
        self.members.get(member).map(|own| own.done) == furthest
    }

    /// A member has finished its oldest tick, or with no `stats` a barrier. Gives the ticks if they are over now.
    pub fn finish(&mut self, member: usize, stats: Option<&RoundStats>, now: Duration) -> Option<EndedTick> {
        let own = self.members.get_mut(member)?;
        (own.done, own.late_since) = (own.done + 1, None);
        if let Some(stats) = stats {
            (own.sent, own.dirty, own.pending) = (own.sent + stats.sent, stats.dirty, stats.pending.clone());
        }
        let furthest = self.members.iter().map(|member| member.done).max()?;
        for late in self.members.iter_mut().filter(|member| member.done < furthest) {
            late.late_since.get_or_insert(now);
        }
        if self.members.iter().any(|member| member.done < self.open) {
            return None;
        }
        let (sent, dirty) = (self.sent(), self.members.iter().map(|member| member.dirty).max()?);
        self.members.iter_mut().for_each(|member| (member.done, member.sent) = (0, 0));
        self.open = 0;
        self.ticks.take().map(|(opened, bytes)| EndedTick { bytes, took: now - opened, sent, dirty })
    }

    pub fn turn(&self, lead: Lead, now: Duration) -> Turn {
        if self.open == 0 {
            return Turn::BetweenTicks;
        }
        let behind = Vec::from_iter((0..self.members.len()).filter(|at| self.members[*at].done < self.open));
        let has_room = self.ticks.is_some_and(|(_, bytes)| bytes < lead.bytes)
            && self.sent() < lead.sent
            && self.open < MOST_OPEN;
        let late_since = behind.iter().filter_map(|member| self.members[*member].late_since).max();
        match late_since.filter(|_| has_room && behind.len() < self.members.len()) {
            Some(since) if since + STRAGGLER_TIME <= now => Turn::AheadOf(behind),
            Some(since) => Turn::Wait(since + STRAGGLER_TIME - now),
            None => Turn::Wait(Duration::MAX),
        }
    }

    /// As in a [`RoundStats`], over the members that have finished every tick.
    pub fn pending(&self) -> Vec<Option<i64>> {
        let finished = self.members.iter().filter(|member| member.done == self.open);
        let steps = self.members.iter().map(|member| member.pending.len()).max().unwrap_or_default();
        let earliest = |step| finished.clone().filter_map(|member| *member.pending.get(step)?).min();
        (0..steps).map(earliest).collect()
    }

    fn sent(&self) -> u64 {
        self.members.iter().map(|member| member.sent).max().unwrap_or_default()
    }
}
