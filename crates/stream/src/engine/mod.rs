//! Carries out ticks on one member's threads.

mod hand;
mod letters;
mod record;
mod route;
mod spool;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::Receiver;

use parking_lot::Mutex;
use rayon::prelude::*;
use slatemill_protocol::Counters;
use slatemill_protocol::stream::{CheckpointId, Ending};
use slatemill_store::Stores;

use self::hand::{Hand, Task};
pub use self::record::Record;
use self::spool::Spools;
use crate::epoch::Context;
use crate::exchange::Frame;
use crate::fault::{Fault, Result};
use crate::kafka::Producers;
use crate::leader::{Leader, Next};
use crate::plan::Plan;
use crate::shelf::Shelf;
use crate::state::Part;
use crate::team::{Signal, Team};
use crate::tick::{Action, Freeze, LEADER, Parcel, Position, Pulse, Tick, Ticker};

/// What all of a member's threads work with.
struct Bench {
    plan: Arc<Plan>,
    team: Arc<Team>,
    shelf: Arc<Shelf>,
    spools: Spools,
    producers: Producers,
    /// The tick in hand.
    tick: Tick,
}

impl Bench {
    /// Names the first cause of the events at `position`.
    fn origin(&self, position: Position) -> String {
        self.tick
            .origin(position, |source| if self.plan.topics[source].is_some() { "offset" } else { "line" })
    }
}

pub struct Engine {
    bench: Bench,
    stores: Stores,
    hands: Vec<Hand>,
    ticker: Ticker,
}

impl Engine {
    pub fn new(
        context: &Context,
        plan: Arc<Plan>,
        team: Arc<Team>,
        shelf: Arc<Shelf>,
        producers: Producers,
    ) -> Result<Self> {
        let hands = (0..team.calling.len()).map(|index| Hand::new(index, &plan, &team, &context.functions));
        Ok(Self {
            hands: hands.collect::<Result<_>>()?,
            ticker: Ticker::new(team.members().len()),
            stores: context.stores.clone(),
            bench: Bench {
                spools: Spools::new(&context.settings.scratch, plan.sinks.len()),
                producers,
                plan,
                team,
                shelf,
                tick: Tick::default(),
            },
        })
    }

    /// Runs until the epoch ends. It must be called on a thread of the pool that it is to use.
    pub fn run(mut self, signals: &Receiver<Signal>, mut leader: Option<Leader>) -> Result<Ending> {
        let mut first = None;
        loop {
            for signal in first.take().into_iter().chain(signals.try_iter()) {
                match signal {
                    Signal::Message(from, message) => self.ticker.receive(from, message),
                    Signal::Published => leader.iter_mut().for_each(Leader::published),
                    Signal::Wake => {}
                }
            }
            if self.bench.team.has_ended() {
                return Err(Fault::OVER);
            }
            match (self.ticker.next().map_err(Fault::passing)?, &mut leader) {
                (Some(Action::Map(tick)), _) => self.map(tick)?,
                (Some(Action::Apply(parcels)), _) => self.apply(parcels)?,
                (Some(Action::Freeze(freeze)), _) => self.freeze(freeze),
                (Some(Action::Settle(pulse)), leader) => {
                    leader.iter_mut().for_each(|leader| leader.settle(pulse));
                    self.bench.tick.pieces.clear();
                    self.bench
                        .team
                        .standing
                        .send_if_modified(|standing| !std::mem::replace(&mut standing.flowing, true));
                }
                (None, Some(leader)) if self.ticker.is_settled() => match leader.advance()? {
                    Next::Go => {}
                    Next::Wait(longest) => first = signals.recv_timeout(longest).ok(),
                    Next::End(ending) => return Ok(ending),
                },
                (None, _) => first = signals.recv().ok(),
            }
        }
    }

    fn map(&mut self, tick: Tick) -> Result {
        let Bench { team, shelf, .. } = &self.bench;
        let timers = (0..shelf.lanes.len()).filter(|_| tick.timers).map(Task::Timers);
        let pieces = tick.pieces.iter().filter(|piece| piece.member == team.me).cloned().map(Task::Piece);
        let tasks = timers.chain(pieces).collect();
        self.bench.tick = tick;
        self.work(tasks)
    }

    fn apply(&mut self, parcels: Vec<Parcel>) -> Result {
        let mut lanes = BTreeMap::<_, Vec<_>>::new();
        for parcel in parcels {
            lanes.entry(parcel.lane).or_default().push(parcel);
        }
        let mut lanes = Vec::from_iter(lanes);
        // The largest go first, so that no thread starts on one while the others are finishing.
        lanes.sort_by_cached_key(|(_, parcels)| {
            !parcels.iter().map(|parcel| parcel.events.len()).sum::<usize>()
        });
        self.work(lanes.into_iter().map(|(lane, parcels)| Task::Lane(lane, parcels)).collect())
    }

    /// Does the tasks on as many threads as they can use, and sends the round that results.
    fn work(&mut self, tasks: Vec<Task>) -> Result {
        let (bench, busy) = (&self.bench, tasks.len().min(self.hands.len()));
        let tasks = Mutex::new(tasks.into_iter());
        self.hands[..busy].par_iter_mut().with_max_len(1).try_for_each(|hand| {
            let done =
                std::iter::from_fn(|| tasks.lock().next()).try_for_each(|task| hand.perform(bench, task));
            // The others may be in long calls, which this cancels.
            done.inspect_err(|fault| bench.team.end(fault.0.clone()))
        })?;

        let mut parcels = vec![Vec::new(); bench.team.members().len()];
        self.hands[..busy].iter_mut().for_each(|hand| hand.outbox.drain(&bench.team.routes, &mut parcels));
        let mut pulse = Pulse { dirty: bench.spools.bytes(), ..Pulse::default() };
        for lane in &bench.shelf.lanes {
            let lane = lane.lock();
            pulse.dirty += lane.dirty_bytes() as u64;
            let timers = (0..bench.plan.updaters().count()).filter_map(|table| lane.next_timer(table));
            pulse.next_timer = timers.chain(pulse.next_timer).min();
        }
        for (member, message) in self.ticker.send(parcels, pulse).enumerate() {
            bench.team.send(member, Frame::Message(message));
        }
        Ok(())
    }

    /// Sets aside all that has changed, and stores it in the background.
    fn freeze(&mut self, Freeze { number, clock }: Freeze) {
        let Bench { plan, team, shelf, spools, producers, .. } = &self.bench;
        let frozen = shelf.lanes.par_iter().map(|lane| lane.lock().freeze()).collect();
        let mut counters = Counters::new();
        self.hands.iter_mut().for_each(|hand| hand.take_counters(&mut counters));

        let (id, member) = (CheckpointId { number, epoch: team.epoch }, team.me);
        let staging = spools.take().stage(self.stores.clone(), plan.clone(), id, member);
        let delivered = producers.delivered();
        let (slates, name, sender) = (shelf.slates.clone(), plan.state.stem(id, member), team.clone());
        team.spawn(self.stores.runtime(), async move {
            let (layout, uploads) = tokio::try_join!(slates.upload(frozen, &name, clock.running), staging)?;
            delivered.await?;
            sender.send(LEADER, Frame::Part(Part { member, layout, uploads, counters }));
            Ok(())
        });
    }
}
