//! Which windows of a fixed size a time is in. They are numbered in order, and window 0 starts in 1970.

use std::ops::RangeInclusive;

use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};

const HOUR: i64 = 3_600_000;
/// Times and sizes are taken to be within this, so that no sum of them overflows.
pub const FURTHEST: i64 = 1 << 59;
/// Some zones have moved by a part of an hour since 1970. Their offset is taken on this day of 2000, as DuckDB does.
const OFFSET_DAY: Timestamp = Timestamp::constant(946_857_600, 0);

#[derive(Clone, Debug)]
pub struct WindowGrid {
    size: i64,
    every: i64,
    clock: Clock,
}

#[derive(Clone, Debug)]
enum Clock {
    /// With this offset from UTC. Windows whose bounds are an hour apart or less keep their length when clocks change.
    Fixed(i64),
    /// Bounds lie at the same times on a zone's clocks, so that a day may have 23 or 25 hours.
    Wall(TimeZone),
}

impl WindowGrid {
    pub fn new(size: i64, every: i64, zone: Option<TimeZone>) -> Self {
        let (size, every) = (size.clamp(1, FURTHEST), every.clamp(1, FURTHEST));
        let closest =
            [every, size % every, every - size % every].into_iter().filter(|apart| *apart > 0).min();
        let clock = match zone {
            Some(zone) if closest > Some(HOUR) => Clock::Wall(zone),
            zone => Clock::Fixed(zone.map_or(0, |zone| offset_millis(zone.to_offset(OFFSET_DAY)))),
        };
        Self { size, every, clock }
    }

    /// The most windows that one time is in.
    pub fn overlap(&self) -> u64 {
        (self.size as u64).div_ceil(self.every as u64)
    }

    pub fn start(&self, window: i64) -> i64 {
        self.instant(window * self.every)
    }

    /// The first time after the window.
    pub fn end(&self, window: i64) -> i64 {
        self.instant(window * self.every + self.size)
    }

    /// The windows of `time` that end after `closed`, which is no earlier.
    #[inline]
    pub fn windows(&self, time: i64, closed: i64) -> RangeInclusive<i64> {
        self.first_open(closed)..=self.last_begun(time, 0)
    }

    /// The first window that ends after `time`.
    #[inline]
    pub fn first_open(&self, time: i64) -> i64 {
        self.last_begun(time, self.size) + 1
    }

    /// The last window that `time` is at least `into`, by the clock.
    #[inline]
    fn last_begun(&self, time: i64, into: i64) -> i64 {
        let time = time.clamp(-FURTHEST, FURTHEST);
        let zone = match &self.clock {
            Clock::Fixed(offset) => return (time + offset - into).div_euclid(self.every),
            Clock::Wall(zone) => zone,
        };
        let offset = Timestamp::from_millisecond(time).map_or(0, |time| offset_millis(zone.to_offset(time)));
        let mut window = (time + offset - into).div_euclid(self.every) + 1;
        while self.instant(window * self.every + into) > time {
            window -= 1;
        }
        window
    }

    /// When the clocks first show a time, or would have, had they not been put forward over it.
    fn instant(&self, local: i64) -> i64 {
        match &self.clock {
            Clock::Fixed(offset) => local - offset,
            Clock::Wall(zone) => Timestamp::from_millisecond(local)
                .and_then(|local| zone.to_timestamp(Offset::UTC.to_datetime(local)))
                .map_or(local, Timestamp::as_millisecond),
        }
    }
}

fn offset_millis(offset: Offset) -> i64 {
    i64::from(offset.seconds()) * 1000
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bounds(size: i64, every: i64, zone: &str, time: &str) -> Vec<(String, i64)> {
        let zone = TimeZone::get(zone).unwrap();
        let grid = WindowGrid::new(size * HOUR / 2, every * HOUR / 2, Some(zone.clone()));
        let time = time.parse::<Timestamp>().unwrap().as_millisecond();
        let shown = |window| {
            let start = Timestamp::from_millisecond(grid.start(window)).unwrap().to_zoned(zone.clone());
            (start.strftime("%d %R%z").to_string(), (grid.end(window) - grid.start(window)) * 2 / HOUR)
        };
        grid.windows(time, time).map(shown).collect()
    }

    /// Sizes are in half hours.
    #[test]
    fn days_follow_the_clocks_and_short_windows_keep_their_length() {
        for (size, zone, time, start, length) in [
            (48, "Europe/Paris", "2026-03-29T23:59:59+02", "29 00:00+0100", 46),
            (48, "Europe/Paris", "2026-10-25T00:00+02", "25 00:00+0200", 50),
            (48, "America/Santiago", "2026-09-06T01:00-03", "06 01:00-0300", 46),
            (48, "America/Havana", "2025-11-02T00:30-05", "02 00:00-0400", 50),
            (12, "Europe/Paris", "2026-07-01T06:30+02", "01 06:00+0200", 12),
            (4, "Europe/Paris", "2026-10-25T02:10+01", "25 02:00+0200", 6),
            (1, "Europe/Paris", "2026-10-25T02:10+01", "25 02:00+0100", 1),
            (2, "Asia/Singapore", "2026-01-05T10:45+08", "05 10:00+0800", 2),
            (2, "Asia/Kolkata", "2026-01-05T10:15+05:30", "05 10:00+0530", 2),
        ] {
            assert_eq!(bounds(size, size, zone, time), [(start.into(), length)], "{time} in {zone}");
        }
    }

    #[test]
    fn a_time_is_in_just_the_windows_whose_bounds_hold_it() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let zone =
                random.choice(["UTC", "Europe/Paris", "Australia/Lord_Howe", "America/Havana"]).unwrap();
            let every = random.i64(1..60) * HOUR / 2;
            let grid = WindowGrid::new(every + random.i64(0..99) * HOUR / 2, every, TimeZone::get(zone).ok());
            let change = random.choice([0, 1_774_746_000_000, 1_792_890_000_000, 1_793_509_200_000]).unwrap();
            let time = change + random.i64(-100..100) * HOUR / 4 - random.i64(0..2);
            let found = grid.windows(time, time);
            let near = found.start() - 5..found.end() + 5;
            let holding = near.filter(|window| (grid.start(*window)..grid.end(*window)).contains(&time));
            assert_eq!(Vec::from_iter(found), Vec::from_iter(holding), "{time} in {grid:?}");
        }
    }
}
