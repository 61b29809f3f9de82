//! The timers of a key that has more than its slate's record can hold. The record then has only the earliest time.
//!
//! Each is two entries: its time by its name, and its name in order of time. A *parked* timer is one that the end of the
//! input has left unfired. It is in an order of its own, which nothing fires.

use std::ops::ControlFlow;

use super::entries::Entries;
use super::item_key::{sortable, split_sortable};

const BY_NAME: u8 = b'N';
const BY_TIME: u8 = b'T';
const PARKED: u8 = b'P';

/// Each method that changes how many timers there are gives that change.
pub(super) struct TimerIndex<'a>(pub Entries<'a>);

impl TimerIndex<'_> {
    pub fn get(&mut self, name: Option<&str>) -> Option<i64> {
        Some(split_sortable(&self.0.get(&by_name(name))?)?.0)
    }

    pub fn set(&mut self, name: Option<&str>, time: Option<i64>, parks: bool) -> i64 {
        let key = by_name(name);
        let before = self.0.get(&key);
        let in_order = |time: &[u8], order: u8| [&[order], time, &key[1..]].concat();
        if let Some((order, time)) = before.as_ref().and_then(|value| value.split_last()) {
            self.0.set(in_order(time, *order), None);
        }
        let order = if parks { PARKED } else { BY_TIME };
        if let Some(time) = time {
            self.0.set(in_order(&sortable(time), order), Some(Vec::new()));
        }
        self.0.set(key, time.map(|time| [&sortable(time)[..], &[order]].concat()));
        i64::from(time.is_some()) - i64::from(before.is_some())
    }

    /// The time and name of the one that fires next.
    pub fn first(&mut self) -> Option<(i64, Option<String>)> {
        decode(&self.0.first(&[BY_TIME])?.0)
    }

    pub fn is_empty(&mut self) -> bool {
        self.0.first(&[BY_NAME]).is_none()
    }

    pub fn count(&mut self) -> i64 {
        let mut count = 0;
        self.0.scan(&[BY_NAME], |_, _| {
            count += 1;
            ControlFlow::Continue(())
        });
        count
    }

    pub fn unpark(&mut self) {
        let mut parked = Vec::new();
        self.0.scan(&[PARKED], |key, _| {
            parked.extend(decode(key));
            ControlFlow::Continue(())
        });
        parked.into_iter().for_each(|(time, name)| _ = self.set(name.as_deref(), Some(time), false));
    }
}

/// The timer with no name sorts first.
fn by_name(name: Option<&str>) -> Vec<u8> {
    [&[BY_NAME, u8::from(name.is_some())], name.unwrap_or_default().as_bytes()].concat()
}

fn decode(in_order: &[u8]) -> Option<(i64, Option<String>)> {
    let (time, name) = split_sortable(in_order.get(1..)?)?;
    let (is_named, name) = name.split_first()?;
    Some((time, (*is_named == 1).then(|| String::from_utf8_lossy(name).into())))
}
