//! Which members have finished what the leader has sent them, and whether it may go on without the rest.

use std::time::Duration;

use slatemill_formats::LearnedColumns;

use crate::messages::Report;

/// A member is a straggler once it has been at one round for this long after another is done with that.
const STRAGGLER_TIME: Duration = Duration::from_millis(500);
/// Each takes room in a straggler's inbox, however few events it has.
const MOST_OPEN: u64 = 10_000;

pub struct OpenTicks {
    members: Vec<MemberProgress>,
    /// How many ticks are open, counting a barrier as one.
    open: u64,
    /// When the first of them opened, and the bytes of all their lines. Absent for a barrier.
    ticks: Option<(Duration, usize)>,
}

#[derive(Clone, Default)]
struct MemberProgress {
    /// Of the open ticks: how many first reports it has made, how many later or last ones, and how many it has ended.
    firsts: u64,
    others: u64,
    ended: u64,
    /// How many of them it is known to have mapped.
    mapped: u64,
    /// Since when it has been short of a report that another has made.
    late_since: Option<Duration>,
    /// The `sent` and `columns` of those ticks together, and the rest as of its last report.
    sent: u64,
    columns: Vec<(usize, LearnedColumns)>,
    dirty: u64,
    pending: Vec<Option<i64>>,
}

/// Those counts of a [`MemberProgress`].
#[derive(Clone, Copy)]
struct Position {
    mapped: u64,
    firsts: u64,
    others: u64,
}

impl MemberProgress {
    fn is_short_of(&self, Position { mapped, firsts, others }: Position) -> bool {
        self.mapped < mapped || self.firsts < firsts || self.others < others
    }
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
    /// The greatest of any member's [stats](crate::messages::RoundStats).
    pub sent: u64,
    pub dirty: u64,
    /// Those of all members, in their order.
    pub columns: Vec<(usize, LearnedColumns)>,
}

impl OpenTicks {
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

    /// Whether no other member has made the first report that this one is to make next.
    pub fn is_furthest(&self, member: usize) -> bool {
        self.members.get(member).map(|own| own.firsts) == Some(self.furthest().firsts)
    }

    /// Takes a member's report. Gives the ticks if they are over now.
    pub fn note(&mut self, member: usize, report: Report, now: Duration) -> Option<EndedTick> {
        let own = self.members.get_mut(member)?;
        let has_mapped = report.is_first || report.unapplied > 0;
        own.firsts += u64::from(report.is_first);
        own.others += u64::from(report.is_last || !has_mapped);
        own.mapped = own.mapped.max(own.firsts + report.unapplied);
        (own.ended, own.late_since) = (own.ended + u64::from(report.is_last), None);
        if let Some(stats) = report.stats {
            own.sent = if has_mapped { own.sent + stats.sent } else { own.sent.max(stats.sent) };
            (own.dirty, own.pending) = (stats.dirty, stats.pending);
            own.columns.extend(stats.columns);
        }
        let furthest = self.furthest();
        for late in self.members.iter_mut().filter(|member| member.is_short_of(furthest)) {
            late.late_since.get_or_insert(now);
        }
        if self.members.iter().any(|member| member.ended < self.open) {
            return None;
        }
        let (sent, dirty) = (self.sent(), self.members.iter().map(|member| member.dirty).max()?);
        let mut columns = Vec::new();
        for member in &mut self.members {
            (member.mapped, member.firsts, member.others, member.ended, member.sent) = Default::default();
            columns.append(&mut member.columns);
        }
        self.open = 0;
        self.ticks.take().map(|(opened, bytes)| EndedTick { bytes, took: now - opened, sent, dirty, columns })
    }

    pub fn turn(&self, lead: Lead, now: Duration) -> Turn {
        if self.open == 0 {
            return Turn::BetweenTicks;
        }
        let due = Position { mapped: self.open, ..self.furthest() };
        let behind = Vec::from_iter((0..self.members.len()).filter(|at| self.members[*at].is_short_of(due)));
        // Once the call that began it is over the lead must shrink, or slow calls in a row would put off every checkpoint.
        let has_room = self.members.iter().any(|member| member.ended == 0)
            && self.ticks.is_some_and(|(_, bytes)| bytes < lead.bytes)
            && self.sent() < lead.sent
            && self.open < MOST_OPEN;
        let late_since = behind.iter().filter_map(|member| self.members[*member].late_since).max();
        match late_since.filter(|_| has_room && behind.len() < self.members.len()) {
            Some(since) if since + STRAGGLER_TIME <= now => Turn::AheadOf(behind),
            Some(since) => Turn::Wait(since + STRAGGLER_TIME - now),
            None => Turn::Wait(Duration::MAX),
        }
    }

    /// As in their [stats](crate::messages::RoundStats), over the members that have made every first report.
    pub fn pending(&self) -> Vec<Option<i64>> {
        let finished = self.members.iter().filter(|member| member.firsts == self.open);
        let steps = self.members.iter().map(|member| member.pending.len()).max().unwrap_or_default();
        let earliest = |step| finished.clone().filter_map(|member| *member.pending.get(step)?).min();
        (0..steps).map(earliest).collect()
    }

    fn furthest(&self) -> Position {
        let most =
            |count: fn(&MemberProgress) -> u64| self.members.iter().map(count).max().unwrap_or_default();
        Position { mapped: most(|it| it.mapped), firsts: most(|it| it.firsts), others: most(|it| it.others) }
    }

    fn sent(&self) -> u64 {
        self.members.iter().map(|member| member.sent).max().unwrap_or_default()
    }
}
