//! One member's side of the protocol.

use std::collections::VecDeque;

use slatemill_formats::LearnedColumns;

use crate::messages::{Barrier, EventBatch, MappedTime, Message, Round, RoundStats, Tick};

/// Turns messages, which arrive in order from each member but interleaved at will, into what to do next.
pub struct Ticker {
    me: usize,
    /// As [`Plan::has_single_round`](crate::plan::Plan::has_single_round).
    pub has_single_round: bool,
    /// The leader's ticks and barriers.
    orders: VecDeque<TickAction>,
    /// Each member's rounds.
    inboxes: Vec<VecDeque<Round>>,
    /// The members that send the round in hand.
    senders: Vec<usize>,
    /// Whether that round is this member's alone, and only ends its tick.
    is_alone: bool,
    /// The number of the round to send or complete next.
    round: u64,
    /// Present during a tick: the most that a member has sent in any of its rounds.
    peak: Option<u64>,
    /// What all members have reported in this tick, in the order of their pieces.
    mapped: Vec<MappedTime>,
    columns: Vec<(usize, LearnedColumns)>,
}

#[derive(Debug)]
pub enum TickAction {
    /// Map this member's pieces, and [`send`](Ticker::send) a round.
    Map(Tick),
    /// Apply these events, which are in the order of their senders, and [`send`](Ticker::send) a round.
    Apply(Vec<EventBatch>),
    /// The tick is over here. The stats are those of the member that is furthest along in each respect, among those that
    /// sent its last round.
    End(RoundStats),
    Barrier(Barrier),
}

#[derive(Debug, thiserror::Error)]
#[error("member {0} sent a message out of turn")]
pub struct OutOfTurn(usize);

impl Ticker {
    pub fn new(members: usize, me: usize, has_single_round: bool) -> Self {
        Self {
            me,
            has_single_round,
            orders: VecDeque::new(),
            senders: Vec::new(),
            is_alone: false,
            inboxes: vec![VecDeque::new(); members],
            round: 0,
            peak: None,
            mapped: Vec::new(),
            columns: Vec::new(),
        }
    }

    pub fn receive(&mut self, from: usize, message: Message) {
        match message {
            Message::Tick(tick) => self.orders.push_back(TickAction::Map(tick)),
            Message::Barrier(barrier) => self.orders.push_back(TickAction::Barrier(barrier)),
            Message::Round(round) => self.inboxes[from].push_back(round),
        }
    }

    /// The number of the round that this member sends next. It has applied all before it.
    pub fn round(&self) -> u64 {
        self.round
    }

    pub fn mapped(&self) -> &[MappedTime] {
        &self.mapped
    }

    /// Whether the others wait for this member's round.
    pub fn is_sender(&self) -> bool {
        self.senders.contains(&self.me)
    }

    /// The message for each member that waits for one, given the batches for each. `stats.sent` is what went ahead.
    pub fn send(
        &self,
        batches: Vec<Vec<EventBatch>>,
        stats: RoundStats,
    ) -> impl Iterator<Item = (usize, Message)> + use<> {
        let sent: u64 = batches.iter().flatten().map(|batch| batch.events.len() as u64).sum();
        let (number, stats) = (self.round, RoundStats { sent: stats.sent + sent, ..stats });
        let only = self.is_alone.then_some(self.me);
        let awaited = batches.into_iter().enumerate().filter(move |(to, _)| only.is_none_or(|me| me == *to));
        awaited
            .map(move |(to, batches)| (to, Message::Round(Round { number, batches, stats: stats.clone() })))
    }

    /// What to do now, unless a message has yet to come.
    pub fn next(&mut self) -> Result<Option<TickAction>, OutOfTurn> {
        let Some(peak) = self.peak else {
            let order = self.orders.pop_front();
            if let Some(TickAction::Map(tick)) = &order {
                self.senders =
                    (0..self.inboxes.len()).filter(|member| !tick.behind.contains(member)).collect();
                (self.peak, self.is_alone) = (Some(0), false);
            }
            return Ok(order);
        };
        if self.senders.iter().any(|member| self.inboxes[*member].is_empty()) {
            return Ok(None);
        }
        let (mut batches, mut all) = (Vec::new(), RoundStats::default());
        for &member in &self.senders {
            let is_due =
                |round: &Round| round.number == self.round && !(self.is_alone && round.stats.sent > 0);
            let round = self.inboxes[member].pop_front().filter(is_due).ok_or(OutOfTurn(member))?;
            batches.extend(round.batches);
            let RoundStats { sent, dirty, mut pending, mapped, columns } = round.stats;
            self.mapped.extend(mapped);
            self.columns.extend(columns);
            for (time, other) in pending.iter_mut().zip(all.pending) {
                *time = time.iter().copied().chain(other).min();
            }
            all = RoundStats { sent: sent.max(all.sent), dirty: dirty.max(all.dirty), pending, ..all };
        }
        self.mapped.sort_by_key(|report| report.position);
        self.round += 1;
        let goes_on = if self.has_single_round { !self.is_alone } else { all.sent > 0 };
        self.peak = goes_on.then_some(peak.max(all.sent));
        if !goes_on {
            let (mapped, columns) = (std::mem::take(&mut self.mapped), std::mem::take(&mut self.columns));
            return Ok(Some(TickAction::End(RoundStats { sent: peak, mapped, columns, ..all })));
        }
        if self.has_single_round {
            (self.senders, self.is_alone) = (vec![self.me], true);
        }
        Ok(Some(TickAction::Apply(batches)))
    }
}
