//! One member's side of the protocol.

use std::collections::VecDeque;

use slatemill_formats::LearnedColumns;

use crate::messages::{Barrier, EventBatch, LEADER, MappedTime, Message, Round, RoundStats, Tick};

/// Turns messages, which arrive in order from each member but interleaved at will, into what to do next.
pub struct Ticker {
    inboxes: Vec<VecDeque<Message>>,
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
    /// The tick is over. The stats are those of the member that is furthest along in each respect.
    End(RoundStats),
    Barrier(Barrier),
}

#[derive(Debug, thiserror::Error)]
#[error("member {0} sent a message out of turn")]
pub struct OutOfTurn(usize);

impl Ticker {
    pub fn new(members: usize) -> Self {
        Self {
            inboxes: vec![VecDeque::new(); members],
            round: 0,
            peak: None,
            mapped: Vec::new(),
            columns: Vec::new(),
        }
    }

    pub fn receive(&mut self, from: usize, message: Message) {
        self.inboxes[from].push_back(message);
    }

    /// The number of the round that this member sends next. It has applied all before it.
    pub fn round(&self) -> u64 {
        self.round
    }

    pub fn mapped(&self) -> &[MappedTime] {
        &self.mapped
    }

    /// Whether the leader may open a tick or begin a checkpoint.
    pub fn is_between_ticks(&self) -> bool {
        self.peak.is_none() && self.inboxes[LEADER].is_empty()
    }

    /// One message for each member, this one included, given the batches for each. `stats.sent` is what went ahead.
    pub fn send(
        &self,
        batches: Vec<Vec<EventBatch>>,
        stats: RoundStats,
    ) -> impl Iterator<Item = Message> + use<> {
        let sent: u64 = batches.iter().flatten().map(|batch| batch.events.len() as u64).sum();
        let (number, stats) = (self.round, RoundStats { sent: stats.sent + sent, ..stats });
        batches
            .into_iter()
            .map(move |batches| Message::Round(Round { number, batches, stats: stats.clone() }))
    }

    /// What to do now, unless a message has yet to come.
    pub fn next(&mut self) -> Result<Option<TickAction>, OutOfTurn> {
        let Some(peak) = self.peak else {
            return match self.inboxes[LEADER].pop_front() {
                Some(Message::Tick(tick)) => {
                    self.peak = Some(0);
                    Ok(Some(TickAction::Map(tick)))
                }
                Some(Message::Barrier(barrier)) => Ok(Some(TickAction::Barrier(barrier))),
                Some(Message::Round(_)) => Err(OutOfTurn(LEADER)),
                None => Ok(None),
            };
        };
        if self.inboxes.iter().any(VecDeque::is_empty) {
            return Ok(None);
        }
        let (mut batches, mut all) = (Vec::new(), RoundStats::default());
        for (member, inbox) in self.inboxes.iter_mut().enumerate() {
            let Some(Message::Round(round)) = inbox.pop_front() else { return Err(OutOfTurn(member)) };
            if round.number != self.round {
                return Err(OutOfTurn(member));
            }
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
        self.peak = (all.sent > 0).then_some(peak.max(all.sent));
        Ok(Some(if all.sent > 0 {
            TickAction::Apply(batches)
        } else {
            let (mapped, columns) = (std::mem::take(&mut self.mapped), std::mem::take(&mut self.columns));
            TickAction::End(RoundStats { sent: peak, mapped, columns, ..all })
        }))
    }
}
