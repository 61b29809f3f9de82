//! Events on their way to the next round.

use std::collections::BTreeMap;

use futures::future::join_all;
use slatemill_crds::stream::StreamId;
use slatemill_sdk::stream::Event;
use slatemill_state::hash;

use super::context::RuntimeContext;
use crate::error::{EpochError, Result};
use crate::exchange::{Membership, ShardRoutes};
use crate::messages::{
    Call, EventBatch, EventRecord, EventTag, LinePosition, RpcReply, each_record, write_record,
};

/// The most that one source event may lead to in one round of one thread. Only events that multiply get there.
const MAX_DESCENDANT_BYTES: usize = 1 << 30;
/// Causes with less than this so far are forgotten.
const NOTABLE_BYTES: usize = 64 << 10;

/// The events that one thread has for the next round, by step and group.
pub struct Outbox {
    groups: usize,
    /// Empty for a step that has had none.
    steps: Vec<Vec<GroupBuffer>>,
    /// For each member.
    bytes: Vec<usize>,
    sent_ahead: SentAhead,
}

#[derive(Clone, Default)]
struct GroupBuffer {
    events: Vec<u8>,
    /// Its size in the last round that it was used, which is a good guess at the next.
    expected: usize,
}

impl Outbox {
    pub fn new(steps: usize, members: &Membership) -> Self {
        let (groups, bytes) = (members.routes.groups.len(), vec![0; members.all().len()]);
        Self { groups, steps: vec![Vec::new(); steps], bytes, sent_ahead: SentAhead::default() }
    }

    /// Adds an event for the group that holds its key. It blocks if there is no room before others have been sent.
    #[inline]
    pub fn push(
        &mut self,
        context: &RuntimeContext,
        step: usize,
        tag: EventTag,
        stream: StreamId,
        event: &Event,
    ) -> Result {
        let routes = &context.exchange.members.routes;
        let group = routes.group(hash(event.key().as_bytes()));
        let member = routes.groups[group].0;
        let queued = self.bytes[member];
        if queued > 0 && queued + event.value().as_bytes().len() > context.limits.outbox {
            self.send_ahead(context)?;
        }
        let buffers = &mut self.steps[step];
        if buffers.is_empty() {
            buffers.resize(self.groups, GroupBuffer::default());
        }
        let GroupBuffer { events, expected } = &mut buffers[group];
        if events.is_empty() {
            events.reserve(*expected + *expected / 4);
        }
        self.bytes[member] += write_record(events, tag, stream, event);
        Ok(())
    }

    #[cold]
    fn send_ahead(&mut self, context: &RuntimeContext) -> Result {
        let RuntimeContext { exchange, plan, round, .. } = context;
        let mut batches = vec![Vec::new(); exchange.members.all().len()];
        self.drain(&exchange.members.routes, &mut batches);
        if let Some((cause, step)) = self.sent_ahead.note(&batches, MAX_DESCENDANT_BYTES)? {
            return Err(EpochError::job(format!(
                "{}: its events for step {:?} have multiplied to over the limit of {} GiB in one round; emit fewer, or \
                 lower maxHops",
                context.trace.origin(cause),
                plan.spec.steps[step].name,
                MAX_DESCENDANT_BYTES >> 30
            )));
        }
        let is_ahead = round.depth == 0 && !context.tick.behind.is_empty();
        let mut calls = Vec::new();
        for (member, batches) in batches.into_iter().enumerate() {
            let (waiting, rest): (Vec<_>, _) =
                batches.into_iter().partition(|batch| is_ahead && context.rounds.must_wait(batch.step));
            let halves =
                [(true, waiting), (false, rest)].into_iter().filter(|(_, batches)| !batches.is_empty());
            calls.extend(
                halves.map(|(waits, batches)| exchange.call(member, Call::Overflow(*round, waits, batches))),
            );
        }
        let answers = context.stores.block_on(join_all(calls));
        if answers.iter().all(|answer| *answer == RpcReply::Stored) { Ok(()) } else { Err(EpochError::OVER) }
    }

    /// Adds everything to the batches for each member, and gives how many bytes went ahead of them.
    pub fn end_round(&mut self, routes: &ShardRoutes, batches: &mut [Vec<EventBatch>]) -> u64 {
        self.drain(routes, batches);
        std::mem::take(&mut self.sent_ahead).bytes
    }

    fn drain(&mut self, routes: &ShardRoutes, batches: &mut [Vec<EventBatch>]) {
        self.bytes.fill(0);
        for (step, buffers) in self.steps.iter_mut().enumerate() {
            for (group, buffer) in
                buffers.iter_mut().enumerate().filter(|(_, buffer)| !buffer.events.is_empty())
            {
                buffer.expected = buffer.events.len();
                let (member, events) = (routes.groups[group].0, std::mem::take(&mut buffer.events).into());
                batches[member].push(EventBatch {
                    step,
                    group: group - routes.groups_of(member).start,
                    events,
                });
            }
        }
    }
}

/// What a thread has sent ahead of the round in hand.
#[derive(Default)]
struct SentAhead {
    bytes: u64,
    by_cause: BTreeMap<LinePosition, usize>,
}

impl SentAhead {
    /// Gives a cause that is over the limit, and a step that it has events for.
    fn note(&mut self, batches: &[Vec<EventBatch>], limit: usize) -> Result<Option<(LinePosition, usize)>> {
        let mut cause_over = None;
        for batch in batches.iter().flatten() {
            self.bytes += batch.events.len() as u64;
            each_record(&batch.events, |EventRecord { tag, .. }, bytes| {
                let sum = self.by_cause.entry(tag.position).or_default();
                *sum += bytes.len();
                cause_over = cause_over.or((*sum > limit).then_some((tag.position, batch.step)));
                Ok(())
            })?;
        }
        self.by_cause.retain(|_, bytes| *bytes >= NOTABLE_BYTES);
        Ok(cause_over)
    }
}

#[cfg(test)]
mod tests {
    use slatemill_sdk::stream::Json;

    use super::*;

    #[test]
    fn only_a_cause_that_is_over_the_limit_by_itself_is_named() {
        let batches = |causes: &[u64]| {
            let (mut events, value) = (Vec::new(), vec![b'1'; NOTABLE_BYTES]);
            for position in causes.iter().copied().map(LinePosition) {
                let event = Event::new("k", Json::trusted(&value), 0, "");
                write_record(&mut events, EventTag::new(position), StreamId(0), &event);
            }
            [vec![EventBatch { step: 4, group: 0, events: events.into() }]]
        };
        let mut sent = SentAhead::default();
        assert_eq!(sent.note(&batches(&[1, 2, 2, 3, 4]), 3 * NOTABLE_BYTES).unwrap(), None);
        assert_eq!(sent.note(&batches(&[1, 2]), 3 * NOTABLE_BYTES).unwrap(), Some((LinePosition(2), 4)));
    }
}
