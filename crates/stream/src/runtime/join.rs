//! The two kinds of join, as updaters that take a key's events of both sides in time order.

use std::ops::ControlFlow;

use slatemill_crds::stream::{Join, JoinType};
use slatemill_sdk::Result;
use slatemill_sdk::stream::engine::{BatchUpdate, Entries, InProcess, sortable, split_sortable};
use slatemill_sdk::stream::{Context, Event, Json, Slate, Update};

use crate::plan::millis;

/// What each side's entries start with. They go on with the event's time and a serial number.
const LEFT: u8 = b'l';
const RIGHT: u8 = b'r';
/// What an entry's value starts with: whether the event is to be emitted alone if it finds no match.
const UNMATCHED: u8 = 0;
const MATCHED: u8 = 1;

pub fn join_function(join: &Join) -> Box<dyn BatchUpdate> {
    let pairs = Pairs { left: join.left.clone(), kind: join.kind, text: Vec::new() };
    match join.within {
        Some(within) => Box::new(InProcess(IntervalJoin { pairs, within: millis(within) })),
        None => Box::new(InProcess(AsOfJoin { pairs, text: Vec::new() })),
    }
}

struct Pairs {
    /// The name of that stream.
    left: String,
    kind: JoinType,
    text: Vec<u8>,
}

impl Pairs {
    /// Emits an event of `side`, and one of the other.
    fn emit(
        &mut self,
        ctx: &mut Context,
        (key, time): (&str, i64),
        side: u8,
        own: &[u8],
        other: &[u8],
    ) -> Result {
        let (left, right) = if side == LEFT { (own, other) } else { (other, own) };
        self.text.clear();
        [br#"{"left":"#, left, br#","right":"#, right, b"}"]
            .iter()
            .for_each(|part| self.text.extend_from_slice(part));
        ctx.at(time).emit(key, Json::trusted(&self.text))
    }

    fn side_of(&self, event: &Event) -> u8 {
        if event.stream() == self.left { LEFT } else { RIGHT }
    }

    /// Whether an event of `side` is emitted when it has no match. A late one may have had a match that has gone.
    fn keeps(&self, side: u8, event: &Event) -> bool {
        event.due() == event.time()
            && (self.kind == JoinType::Full || (self.kind == JoinType::Left && side == LEFT))
    }
}

/// Each event waits in its key's entries until none that could match it can come. The slate is the last serial number.
struct IntervalJoin {
    pairs: Pairs,
    within: i64,
}

impl Update for IntervalJoin {
    fn update(&mut self, event: &Event, slate: &mut Slate, ctx: &mut Context) -> Result {
        let mut next = slate.timer();
        if event.is_timer() || next.is_some_and(|time| time <= event.due()) {
            next = self.expire(event, &mut slate.entries(), ctx)?;
        }
        if !event.is_timer() {
            let (side, time, value) = (self.pairs.side_of(event), event.time(), event.value().as_bytes());
            let is_unmatched =
                !self.pair(event, side, &mut slate.entries(), ctx)? && self.pairs.keeps(side, event);
            if event.due() < self.expiry(time) {
                let serial = slate.json().and_then(Json::as_i64).unwrap_or(0) + 1;
                let state = if is_unmatched { UNMATCHED } else { MATCHED };
                let key = [&[side][..], &sortable(time), &sortable(serial)].concat();
                slate.entries().set(key, Some([&[state], value].concat()));
                slate.set(serial)?;
                next = next.into_iter().chain([self.expiry(time)]).min();
            }
        }
        if next.is_some() {
            slate.set_timer(next)
        } else {
            slate.delete()
        }
        Ok(())
    }
}

impl IntervalJoin {
    /// The first time at which an event is too late to match one at `time`.
    fn expiry(&self, time: i64) -> i64 {
        time.saturating_add(self.within).saturating_add(1)
    }

    /// Emits the event with each that it matches, and says whether there was any.
    fn pair(&mut self, event: &Event, side: u8, entries: &mut Entries, ctx: &mut Context) -> Result<bool> {
        let (time, other_side) = (event.time(), if side == LEFT { RIGHT } else { LEFT });
        let (mut emitted, mut has_match, mut newly_matched) = (Ok(()), false, Vec::new());
        entries.scan(
            &[&[other_side][..], &sortable(time.saturating_sub(self.within))].concat(),
            |key, value| {
                let (other_time, (state, other)) = (time_of(key), value.split_at(1));
                if other_time >= self.expiry(time) || emitted.is_err() {
                    return ControlFlow::Break(());
                }
                emitted = self.pairs.emit(
                    ctx,
                    (event.key(), time.max(other_time)),
                    side,
                    event.value().as_bytes(),
                    other,
                );
                has_match = true;
                newly_matched
                    .extend((state == [UNMATCHED]).then(|| (key.to_vec(), [&[MATCHED], other].concat())));
                ControlFlow::Continue(())
            },
        );
        newly_matched.into_iter().for_each(|(key, value)| entries.set(key, Some(value)));
        emitted.map(|()| has_match)
    }

    /// Drops the events that none can match any more, and gives when the next is to go.
    fn expire(&mut self, event: &Event, entries: &mut Entries, ctx: &mut Context) -> Result<Option<i64>> {
        let (mut expired, mut next) = (Vec::new(), None);
        for side in [LEFT, RIGHT] {
            entries.scan(&[side], |key, value| {
                let expiry = self.expiry(time_of(key));
                if expiry > event.due() {
                    next = next.into_iter().chain([expiry]).min();
                    return ControlFlow::Break(());
                }
                expired.push((expiry, key.to_vec(), value.strip_prefix(&[UNMATCHED]).map(<[u8]>::to_vec)));
                ControlFlow::Continue(())
            });
        }
        expired.sort_by_key(|(expiry, ..)| *expiry);
        for (expiry, key, alone) in expired {
            if let Some(value) = alone {
                self.pairs.emit(ctx, (event.key(), expiry - 1), key[0], &value, Json::NULL.as_bytes())?;
            }
            entries.set(key, None);
        }
        Ok(next)
    }
}

fn time_of(entry_key: &[u8]) -> i64 {
    split_sortable(&entry_key[1..]).unwrap_or_default().0
}

/// The slate is the latest right event, as `{"time", "value"}`. Right events come before the left ones of their time.
struct AsOfJoin {
    pairs: Pairs,
    text: Vec<u8>,
}

const TIME_LABEL: &[u8] = br#"{"time":"#;
const VALUE_LABEL: &[u8] = br#","value":"#;

impl Update for AsOfJoin {
    fn update(&mut self, event: &Event, slate: &mut Slate, ctx: &mut Context) -> Result {
        let latest = slate.json().and_then(|json| {
            let text = json.as_bytes().strip_prefix(TIME_LABEL)?.strip_suffix(b"}")?;
            let (time, rest) = text.split_at(memchr::memchr(b',', text)?);
            Some((Json::trusted(time).as_i64()?, rest.strip_prefix(VALUE_LABEL)?))
        });
        let (at, value) = ((event.key(), event.time()), event.value().as_bytes());
        match (self.pairs.side_of(event), latest) {
            (_, Some((time, _))) if time > event.time() => Ok(()),
            (LEFT, Some((_, right))) => self.pairs.emit(ctx, at, LEFT, value, right),
            (LEFT, None) if self.pairs.keeps(LEFT, event) => {
                self.pairs.emit(ctx, at, LEFT, value, Json::NULL.as_bytes())
            }
            (LEFT, None) => Ok(()),
            _ => {
                self.text.clear();
                let mut time = itoa::Buffer::new();
                let parts = [TIME_LABEL, time.format(event.time()).as_bytes(), VALUE_LABEL, value, b"}"];
                parts.iter().for_each(|part| self.text.extend_from_slice(part));
                slate.set(Json::trusted(&self.text))
            }
        }
    }
}
