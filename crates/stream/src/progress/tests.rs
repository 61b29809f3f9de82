use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use slatemill_connectors::Lines;

use super::assign::assign_pieces;
use super::open_ticks::{EndedTick, Lead, OpenTicks, Turn};
use super::pacer::{Pacer, RateLimit};
use super::ticker::{Arrival, Steps, TickAction, Ticker};
use crate::messages::{Barrier, EventBatch, LinePosition, Message, Report, Round, RoundId, RoundStats, Tick};
use crate::plan::Rounds;

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

const FAR: Lead = Lead { bytes: 1000, sent: 1000 };

fn tick(bytes: usize, took: Duration) -> EndedTick {
    EndedTick { bytes, took, sent: 0, dirty: 0, columns: Vec::new() }
}

fn pacer(threads: usize) -> Pacer {
    Pacer::new((ms(5000), ms(20_000)), threads, 32 << 20)
}

/// Tokens hop between members until their count runs out, over links that deliver in order but at random times. Time
/// passes so fast that any member may count as a straggler.
#[test]
fn a_barrier_never_finds_an_event_in_flight_and_ticks_keep_their_order_however_messages_interleave() {
    let (mut ticks_ahead, mut mapped_ahead, mut overtaken) = (0, 0, [0; 3]);
    for seed in 0..800 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (members, kind) = (
            random.usize(1..5),
            [Rounds::Unordered, Rounds::One, Rounds::Several(Vec::new())][seed as usize % 3].clone(),
        );
        let most_hops = if let Rounds::Several(_) = kind { 5 } else { 0 };
        let mut tickers =
            Vec::from_iter((0..members).map(|_| Ticker::new(members, kind.clone(), seed % 2 == 0)));
        let (mut open, mut links) = (OpenTicks::new(members), vec![VecDeque::new(); members * members]);
        // Each member's last first round and last later round, and the tokens that are not applied yet.
        let (mut last, mut in_flight) = (vec![[None; 2]; members], 0);
        let (mut now, mut barriers, mut unsent) = (ms(0), 0, BTreeMap::new());
        for _ in 0..1_000_000 {
            now += ms(50);
            let order = match open.turn(FAR, now) {
                Turn::BetweenTicks if barriers == 4 => break,
                Turn::BetweenTicks if random.bool() => {
                    assert_eq!(in_flight, 0, "seed {seed}");
                    barriers += 1;
                    open.open_barrier();
                    Some(Message::Barrier(Barrier::default()))
                }
                Turn::BetweenTicks => Some(Message::Tick(tick_for(members, Vec::new(), &mut random))),
                Turn::AheadOf(behind) => {
                    ticks_ahead += 1;
                    Some(Message::Tick(tick_for(members, behind, &mut random)))
                }
                Turn::Wait(_) => None,
            };
            if let Some(order) = order {
                matches!(order, Message::Tick(_)).then(|| open.open_tick(100, now));
                links[..members].iter_mut().for_each(|link| link.push_back(order.clone()));
            }
            let (from, me) = (random.usize(..members), random.usize(..members));
            if let Some(message) = links[from * members + me].pop_front() {
                tickers[me].receive(from, message);
            }
            let (id, tokens): (_, Vec<u8>) = match tickers[me].next() {
                Some(TickAction::Map(id, tick)) if tick.is_sender(me) => {
                    (id, (0..random.u8(..3)).map(|_| random.u8(..=most_hops)).collect())
                }
                Some(TickAction::Apply(Arrival { id, steps, batches, .. })) => {
                    assert!(batches.iter().all(|batch| batch.step as u64 == id.tick), "seed {seed}");
                    let before = last[me][usize::from(id.depth > 0 || steps == Steps::Waiting)].replace(id);
                    assert!(before < Some(id) || kind == Rounds::Unordered, "seed {seed}");
                    let latest: Option<RoundId> = before.max(last[me][0]);
                    overtaken[seed as usize % 3] += usize::from(latest.is_some_and(|it| it.tick > id.tick));
                    let hops = batches.iter().map(|batch| batch.events[0]);
                    unsent.entry((me, id)).or_insert(Vec::new()).extend(hops);
                    if steps == Steps::Leading {
                        continue;
                    }
                    let hops = unsent.remove(&(me, id)).unwrap();
                    in_flight -= hops.len();
                    if most_hops == 0 {
                        continue;
                    }
                    (id.next(), hops.iter().filter_map(|left| left.checked_sub(1)).collect())
                }
                Some(TickAction::Report(report)) => {
                    mapped_ahead += usize::from(report.unapplied > 1);
                    open.note(me, report, now);
                    continue;
                }
                Some(TickAction::Barrier(_)) => {
                    open.note(me, Report { is_first: true, is_last: true, ..Report::default() }, now);
                    continue;
                }
                None if tickers[me].owes_report() && random.bool() => {
                    tickers[me].hasten_report();
                    continue;
                }
                _ => continue,
            };
            in_flight += tokens.len();
            let mut parts = vec![Round { id, sent: tokens.len() as u64, ..Round::default() }; members];
            for hops in tokens {
                let batch = EventBatch { step: id.tick as usize, group: 0, events: vec![hops].into() };
                parts[random.usize(..members)].batches.push(batch);
            }
            for (to, part) in parts.into_iter().enumerate() {
                links[me * members + to].push_back(Message::Round(part));
            }
        }
        assert_eq!(barriers, 4, "seed {seed}");
    }
    assert!(ticks_ahead > 100 && overtaken[0] > 20 && overtaken[2] > 20, "{ticks_ahead}, {overtaken:?}");
    assert!(mapped_ahead > 100, "{mapped_ahead}");
}

/// Some of the members that are not `behind` have lines in it.
fn tick_for(members: usize, behind: Vec<usize>, random: &mut fastrand::Rng) -> Tick {
    let threads = Vec::from_iter((0..members).map(|member| u32::from(!behind.contains(&member))));
    let count = random.u64(..4);
    let lines = Lines::new("".into(), 1, count, "1\n".repeat(count as usize).into());
    Tick {
        pieces: assign_pieces(vec![(0, lines)], &threads, 0),
        timers: random.bool(),
        behind,
        ..Tick::default()
    }
}

#[test]
fn the_leader_runs_ahead_of_a_straggler_only_so_far_and_then_lets_it_catch_up() {
    let (mut open, stats) =
        (OpenTicks::new(2), RoundStats { pending: vec![Some(7)], ..RoundStats::default() });
    let done = || Report { is_first: true, is_last: true, unapplied: 0, stats: Some(stats.clone()) };
    open.open_tick(400, ms(0));
    assert_eq!(open.turn(FAR, ms(9000)), Turn::Wait(Duration::MAX));
    open.note(1, done(), ms(9000));
    assert_eq!(open.turn(FAR, ms(9100)), Turn::Wait(ms(400)));
    assert_eq!(open.turn(FAR, ms(9500)), Turn::AheadOf(vec![0]));
    open.open_tick(400, ms(9500));
    open.note(1, done(), ms(9600));
    assert_eq!((open.turn(FAR, ms(9600)), open.pending()), (Turn::AheadOf(vec![0]), vec![Some(7)]));
    assert_eq!(open.turn(Lead { bytes: 800, ..FAR }, ms(9600)), Turn::Wait(Duration::MAX));
    assert!(open.note(0, done(), ms(9700)).is_none());
    assert_eq!(open.turn(FAR, ms(99_000)), Turn::Wait(Duration::MAX));
    let ended = open.note(0, done(), ms(9800)).unwrap();
    assert_eq!((ended.bytes, ended.took, open.turn(FAR, ms(9800))), (800, ms(9800), Turn::BetweenTicks));
}

#[test]
fn assigned_lines_keep_their_order_and_each_can_be_named() {
    let lines = |origin: &str, first_line, count| {
        let text: String =
            (first_line..first_line + count).map(|line| format!("{origin} line {line}\n")).collect();
        Lines::new(origin.into(), first_line, count, Bytes::from(text))
    };
    let input = vec![lines("a", 991, 600), lines("b", 1, 1), lines("c", 1, 399)];
    let whole: Vec<u8> = input.iter().flat_map(|lines| lines.text.clone()).collect();
    let pieces = assign_pieces(input.into_iter().map(|lines| (0, lines)).collect(), &[1, 3], 70);

    let leaders: usize = pieces.iter().filter(|piece| piece.member == 0).map(|piece| piece.text.len()).sum();
    assert!(leaders.abs_diff(whole.len() / 4) < 12);
    assert_eq!(pieces.iter().flat_map(|piece| piece.text.clone()).collect::<Vec<_>>(), whole);
    for (position, line) in (71..).zip(str::from_utf8(&whole).unwrap().lines()) {
        let named = pieces.iter().rev().find_map(|piece| piece.name(LinePosition(position), "line"));
        assert_eq!(named.unwrap(), line);
    }
    assert_eq!(lines("a", 1, 9).take(1000, 2).text, "a line 1\na line 2\n");
}

#[test]
fn ticks_grow_for_fast_functions_and_shrink_for_slow_or_prolific_ones() {
    let budget_for = |nanos_per_byte: u64, growth: u64| {
        let mut pacer = pacer(2);
        for _ in 0..20 {
            let bytes = pacer.budget();
            let took = Duration::from_nanos(bytes as u64 * nanos_per_byte);
            pacer.end_tick(&EndedTick { sent: bytes as u64 * growth, ..tick(bytes, took) });
        }
        pacer.budget()
    };
    assert_eq!(budget_for(1, 1), 4 << 20);
    assert!(budget_for(25_000, 1).abs_diff(10_000) < 10);
    assert!(budget_for(1, 1024).abs_diff(32 << 10) < 10);
}

#[test]
fn checkpoints_come_one_at_a_time_and_only_after_a_change() {
    let mut pacer = pacer(1);
    pacer.end_tick(&tick(0, ms(1)));
    assert_eq!(pacer.checkpoint_at(true), None);
    pacer.end_tick(&tick(10, ms(1)));
    assert_eq!(pacer.checkpoint_at(false), Some(ms(5000)));
    pacer.demand.is_awaited = true;
    assert_eq!(pacer.checkpoint_at(false), Some(ms(200)));
    pacer.begin_checkpoint(ms(200));
    pacer.end_tick(&EndedTick { dirty: 1 << 30, ..tick(10, ms(1)) });
    assert_eq!((pacer.checkpoint_at(true), pacer.is_paused()), (None, true));
    pacer.published();
    assert_eq!(pacer.checkpoint_at(false), Some(ms(200)));
}

#[test]
fn ticks_that_are_slow_at_any_size_grow_and_those_that_are_slow_by_their_size_stay_small() {
    let largest_and_mean = |took: fn(usize) -> Duration| {
        let mut pacer = pacer(2);
        let sizes = Vec::from_iter((0..100).map(|_| {
            let bytes = pacer.budget();
            pacer.end_tick(&tick(bytes, took(bytes)));
            bytes
        }));
        (*sizes.iter().max().unwrap(), sizes[50..].iter().sum::<usize>() / 50)
    };
    // A call takes half a second, for a batch of up to 64 KiB.
    let (largest, mean) = largest_and_mean(|bytes| ms(500 * bytes.div_ceil(64 << 10) as u64));
    assert!(largest <= 256 << 10 && mean >= 32 << 10, "{largest}, {mean}");
    assert_eq!(largest_and_mean(|bytes| ms(10 * bytes as u64)).0, 1024);
}

#[test]
fn a_trickle_stretches_the_interval_until_more_comes() {
    let (mut pacer, mut gaps) = (pacer(1), Vec::new());
    for bytes in [[10; 14].as_slice(), &[1 << 20, 10]].concat() {
        pacer.end_tick(&tick(bytes, ms(1)));
        gaps.push(pacer.begin_checkpoint(pacer.checkpoint_at(false).unwrap()).as_secs());
        pacer.published();
    }
    assert_eq!(gaps, [5, 5, 5, 5, 5, 6, 7, 9, 12, 15, 19, 20, 20, 20, 5, 5]);
}

#[test]
fn a_rate_limit_holds_over_time_and_saves_little_while_idle() {
    for rate in [1, 7, 50_000, 500_000] {
        let (mut limit, mut taken) = (RateLimit::new(rate), 0);
        for now in (60_000..70_000).step_by(3).map(ms) {
            let allowance = limit.allowance(now);
            limit.spend(allowance, now);
            taken += allowance;
        }
        assert!(taken.abs_diff(u64::from(rate) * 10) <= u64::from(rate) / 4 + 1, "{taken} at {rate}");
    }
}
