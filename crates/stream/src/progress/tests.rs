use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use slatemill_connectors::Lines;

use super::assign::assign_pieces;
use super::open_ticks::{EndedTick, Lead, OpenTicks, Turn};
use super::pacer::{Pacer, RateLimit};
use super::ticker::{TickAction, Ticker};
use crate::messages::{Barrier, EventBatch, LinePosition, Message, RoundStats, Tick};

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

const FAR: Lead = Lead { bytes: 1000, sent: 1000 };

fn tick(bytes: usize, took: Duration) -> EndedTick {
    EndedTick { bytes, took, sent: 0, dirty: 0 }
}

fn pacer(threads: usize) -> Pacer {
    Pacer::new((ms(5000), ms(20_000)), threads, 32 << 20)
}

/// Tokens hop between members until their count runs out, over links that deliver in order but at random times. Time
/// passes so fast that any member may count as a straggler.
#[test]
fn a_barrier_never_finds_an_event_in_flight_and_ticks_keep_their_order_however_messages_interleave() {
    let mut ticks_ahead = 0;
    for seed in 0..400 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (members, is_single) = (random.usize(1..5), random.bool());
        let mut tickers = Vec::from_iter((0..members).map(|me| Ticker::new(members, me, is_single)));
        let mut open = OpenTicks::new(if is_single { members } else { 1 });
        let mut links = vec![VecDeque::new(); members * members];
        let (mut made, mut applied, mut begun) = (vec![0; members], vec![0; members], vec![0; members]);
        let (mut now, mut in_flight) = (ms(0), vec![Vec::new(); members]);
        while in_flight.iter().any(|counts| counts.len() < 4) {
            now += ms(50);
            let order = match open.turn(FAR, now) {
                Turn::BetweenTicks if random.bool() => Some(Message::Barrier(Barrier::default())),
                Turn::BetweenTicks => Some(Message::Tick(Tick::default())),
                Turn::AheadOf(behind) => Some(Message::Tick(Tick { behind, ..Tick::default() })),
                Turn::Wait(_) => None,
            };
            if let Some(order) = order {
                ticks_ahead += usize::from(matches!(&order, Message::Tick(tick) if !tick.behind.is_empty()));
                if let Message::Tick(_) = order {
                    open.open_tick(100, now)
                } else {
                    open.open_barrier()
                }
                links[..members].iter_mut().for_each(|link| link.push_back(order.clone()));
            }
            let (from, me) = (random.usize(..members), random.usize(..members));
            if let Some(message) = links[from * members + me].pop_front() {
                tickers[me].receive(from, message);
            }
            let tokens: Vec<u8> = match tickers[me].next().unwrap() {
                Some(TickAction::Map(_)) => {
                    begun[me] += 1;
                    if !tickers[me].is_sender() {
                        continue;
                    }
                    (0..random.u8(..3)).map(|_| if is_single { 0 } else { random.u8(..6) }).collect()
                }
                Some(TickAction::Apply(batches)) => {
                    assert!(batches.iter().all(|batch| batch.step == begun[me]), "seed {seed}");
                    applied[me] += batches.len();
                    batches.iter().filter_map(|batch| batch.events[0].checked_sub(1)).collect()
                }
                Some(last) => {
                    if let TickAction::Barrier(_) = last {
                        in_flight[me].push(made[me] as i64 - applied[me] as i64);
                    }
                    open.finish(me, None, now);
                    continue;
                }
                None => continue,
            };
            made[me] += tokens.len();
            let mut batches = vec![Vec::new(); members];
            for hops in tokens {
                let batch = EventBatch { step: begun[me], group: 0, events: vec![hops].into() };
                batches[random.usize(..members)].push(batch);
            }
            for (to, message) in tickers[me].send(batches, RoundStats::default()) {
                links[me * members + to].push_back(message);
            }
        }
        assert!(
            (0..4).all(|index| in_flight.iter().map(|counts| counts[index]).sum::<i64>() == 0),
            "seed {seed}"
        );
    }
    assert!(ticks_ahead > 100, "{ticks_ahead}");
}

#[test]
fn the_leader_runs_ahead_of_a_straggler_only_so_far_and_then_lets_it_catch_up() {
    let (mut open, stats) =
        (OpenTicks::new(2), RoundStats { pending: vec![Some(7)], ..RoundStats::default() });
    open.open_tick(400, ms(0));
    assert_eq!(open.turn(FAR, ms(9000)), Turn::Wait(Duration::MAX));
    open.finish(1, Some(&stats), ms(9000));
    assert_eq!(open.turn(FAR, ms(9100)), Turn::Wait(ms(400)));
    assert_eq!(open.turn(FAR, ms(9500)), Turn::AheadOf(vec![0]));
    open.open_tick(400, ms(9500));
    open.finish(1, Some(&stats), ms(9600));
    assert_eq!((open.turn(FAR, ms(9600)), open.pending()), (Turn::AheadOf(vec![0]), vec![Some(7)]));
    assert_eq!(open.turn(Lead { bytes: 800, ..FAR }, ms(9600)), Turn::Wait(Duration::MAX));
    assert!(open.finish(0, Some(&stats), ms(9700)).is_none());
    assert_eq!(open.turn(FAR, ms(9700)), Turn::Wait(ms(500)));
    let ended = open.finish(0, Some(&stats), ms(9800)).unwrap();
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
            pacer.end_tick(EndedTick { sent: bytes as u64 * growth, ..tick(bytes, took) });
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
    pacer.end_tick(tick(0, ms(1)));
    assert_eq!(pacer.checkpoint_at(true), None);
    pacer.end_tick(tick(10, ms(1)));
    assert_eq!(pacer.checkpoint_at(false), Some(ms(5000)));
    pacer.demand.is_awaited = true;
    assert_eq!(pacer.checkpoint_at(false), Some(ms(200)));
    pacer.begin_checkpoint(ms(200));
    pacer.end_tick(EndedTick { dirty: 1 << 30, ..tick(10, ms(1)) });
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
            pacer.end_tick(tick(bytes, took(bytes)));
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
        pacer.end_tick(tick(bytes, ms(1)));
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
