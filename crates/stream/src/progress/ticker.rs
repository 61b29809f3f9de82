//! One member's side of the protocol.

use std::collections::{BTreeMap, VecDeque};

use crate::messages::{Barrier, EventBatch, MappedTime, Message, Report, Round, RoundId, Tick};
use crate::plan::Rounds;

/// Turns messages, which arrive in order from each member but interleaved at will, into what to do next.
pub struct Ticker {
    members: usize,
    kind: Rounds,
    /// Whether a tick may be mapped before the first round of the one before is applied.
    maps_ahead: bool,
    /// The leader's ticks and barriers.
    orders: VecDeque<Message>,
    /// The parts of each round that have come and are not applied yet, by their senders.
    parts: BTreeMap<RoundId, BTreeMap<usize, Round>>,
    /// How many ticks have begun here.
    begun: u64,
    /// The ticks whose first rounds are awaited, oldest first.
    unapplied: VecDeque<OpenTick>,
    /// The other ticks that have not ended, oldest first.
    open: VecDeque<OpenTick>,
    /// What to report once the action in hand is done.
    report: Option<Report>,
    /// Whether the leader has yet to hear that the newest tick is mapped. A later report mostly shows it, which saves a message.
    owes_report: bool,
}

#[derive(Clone, Copy)]
struct OpenTick {
    awaited: RoundId,
    /// How many parts of that round are not applied yet. Absent once all of the tick is.
    left: Option<usize>,
    steps: Steps,
}

#[derive(Debug)]
pub enum TickAction {
    /// Map this member's pieces, and send them as this round if it [is a sender](Tick::is_sender).
    Map(RoundId, Tick),
    Apply(Arrival),
    /// Add this member's stats, and tell the leader. If it is the last, the oldest tick is over here.
    Report(Report),
    Barrier(Barrier),
}

/// Events to apply. Under [`Rounds::Several`] what they lead to is sent as the next round.
#[derive(Debug)]
pub struct Arrival {
    pub id: RoundId,
    pub steps: Steps,
    /// In the order of their senders.
    pub batches: Vec<EventBatch>,
    /// In the order of their pieces.
    pub mapped: Vec<MappedTime>,
}

/// The steps that are given a round now. In a tick that is ahead of a straggler, the first round is applied in two halves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Steps {
    All,
    /// Those that [need not wait](Rounds::must_wait). The events of the others are put by.
    Leading,
    /// Those others, once all earlier ticks have ended.
    Waiting,
}

impl Steps {
    pub fn includes(self, rounds: &Rounds, step: usize) -> bool {
        self == Self::All || rounds.must_wait(step) == (self == Self::Waiting)
    }
}

impl Ticker {
    pub fn new(members: usize, kind: Rounds, maps_ahead: bool) -> Self {
        let (orders, parts, begun, unapplied, open, report, owes_report) = Default::default();
        Self { members, kind, maps_ahead, orders, parts, begun, unapplied, open, report, owes_report }
    }

    pub fn receive(&mut self, from: usize, message: Message) {
        match message {
            Message::Round(part) => drop(self.parts.entry(part.id).or_default().insert(from, part)),
            order => self.orders.push_back(order),
        }
    }

    /// What to do now, unless a message has yet to come.
    pub fn next(&mut self) -> Option<TickAction> {
        if let Some(report) = self.report.take() {
            return Some(TickAction::Report(report));
        }
        let of_open = if self.kind == Rounds::Unordered { self.any_parts() } else { self.later_round() };
        of_open.or_else(|| self.first_round()).or_else(|| self.order())
    }

    pub fn owes_report(&self) -> bool {
        self.owes_report
    }

    /// Makes the report that is owed the next action.
    pub fn hasten_report(&mut self) {
        let (is_first, unapplied) = (self.kind == Rounds::Unordered, self.unapplied.len() as u64);
        (self.report, self.owes_report) = (Some(Report { is_first, unapplied, ..Report::default() }), false);
    }

    /// The ticks that the leader has opened, and that have not begun here.
    pub fn into_unbegun(self) -> impl Iterator<Item = Tick> {
        self.orders
            .into_iter()
            .filter_map(|order| if let Message::Tick(tick) = order { Some(tick) } else { None })
    }

    fn order(&mut self) -> Option<TickAction> {
        if self.owes_report && !self.orders.is_empty() {
            self.hasten_report();
            return self.next();
        }
        let tick = match self.orders.pop_front_if(|_| self.maps_ahead || self.unapplied.is_empty())? {
            Message::Tick(tick) => tick,
            Message::Barrier(barrier) => return Some(TickAction::Barrier(barrier)),
            Message::Round(_) => return None,
        };
        let is_ahead = matches!(self.kind, Rounds::Several(_)) && !tick.behind.is_empty();
        let open = OpenTick {
            awaited: RoundId { tick: self.begun, depth: 0 },
            left: Some((0..self.members).filter(|member| tick.is_sender(*member)).count()),
            steps: if is_ahead { Steps::Leading } else { Steps::All },
        };
        self.begun += 1;
        let is_unordered = self.kind == Rounds::Unordered;
        let overtakes = if is_unordered { !tick.behind.is_empty() } else { !self.unapplied.is_empty() };
        if is_unordered { &mut self.open } else { &mut self.unapplied }.push_back(open);
        self.owes_report = is_unordered || self.maps_ahead;
        if overtakes {
            self.hasten_report();
        }
        Some(TickAction::Map(open.awaited, tick))
    }

    fn first_round(&mut self) -> Option<TickAction> {
        let tick = *self.unapplied.front().filter(|tick| self.is_whole(tick))?;
        self.unapplied.pop_front();
        self.owes_report &= !self.unapplied.is_empty();
        let is_last = self.kind == Rounds::One;
        self.open.extend((!is_last).then(|| self.after(tick)));
        self.report = Some(Report { is_first: true, is_last, ..Report::default() });
        Some(self.apply(tick))
    }

    /// Only the oldest tick goes on.
    fn later_round(&mut self) -> Option<TickAction> {
        let tick = *self.open.front().filter(|tick| self.is_whole(tick))?;
        if tick.steps == Steps::All && self.parts[&tick.awaited].values().all(|part| part.sent == 0) {
            self.parts.remove(&tick.awaited);
            return self.end_oldest();
        }
        (self.open[0], self.report) = (self.after(tick), Some(Report::default()));
        Some(self.apply(tick))
    }

    /// A round is applied whole, which costs less, unless the leader has gone on without some of its senders.
    fn any_parts(&mut self) -> Option<TickAction> {
        if self.open.front()?.left.is_none() {
            return self.end_oldest();
        }
        let is_overtaken = |tick: &OpenTick| tick.awaited.tick + 1 < self.begun && self.arrived(tick) > 0;
        let at = self.open.iter().position(|tick| self.is_whole(tick) || is_overtaken(tick))?;
        let tick = self.open[at];
        self.open[at].left = tick.left.map(|left| left - self.arrived(&tick)).filter(|left| *left > 0);
        Some(self.apply(tick))
    }

    fn end_oldest(&mut self) -> Option<TickAction> {
        let is_first = self.kind == Rounds::Unordered && std::mem::take(&mut self.owes_report);
        self.open
            .pop_front()
            .map(|_| TickAction::Report(Report { is_first, is_last: true, ..Report::default() }))
    }

    fn arrived(&self, tick: &OpenTick) -> usize {
        self.parts.get(&tick.awaited).map_or(0, BTreeMap::len)
    }

    fn is_whole(&self, tick: &OpenTick) -> bool {
        tick.left == Some(self.arrived(tick))
    }

    /// A tick, once it has applied what it awaits.
    fn after(&self, tick: OpenTick) -> OpenTick {
        match tick.steps {
            Steps::Leading => OpenTick { left: Some(0), steps: Steps::Waiting, ..tick },
            _ => OpenTick { awaited: tick.awaited.next(), left: Some(self.members), steps: Steps::All },
        }
    }

    fn apply(&mut self, OpenTick { awaited: id, steps, .. }: OpenTick) -> TickAction {
        let (mut batches, mut mapped) = (Vec::new(), Vec::new());
        for part in self.parts.remove(&id).into_iter().flat_map(BTreeMap::into_values) {
            batches.extend(part.batches);
            mapped.extend(part.mapped);
        }
        mapped.sort_by_key(|report| report.position);
        TickAction::Apply(Arrival { id, steps, batches, mapped })
    }
}
