//! An aggregation over windows that overlap, at a cost that does not grow with the overlap.
//!
//! Each event updates only its *pane*, the stretch of time whose events are all in the same windows. A pane that has
//! closed is added to one more slate of its key, which gives each window's result. That keeps the panes as two stacks: the
//! older ones each merged with all that follow them there, and the newer ones merged as they come. So a result is one
//! merge, and a pane is merged three times in all. Windows are known by their numbers.

use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use slatemill_sdk::Result;
use slatemill_sdk::batch::Field as _;
use slatemill_sdk::stream::engine::{Entries, sortable, split_sortable};
use slatemill_sdk::stream::{Json, Slate};

use super::column::Function;
use super::updater::Aggregation;

/// What the entries start with. The first two go on with a pane's last and first window.
const PANE: u8 = b'p';
const SUFFIX: u8 = b's';
/// A distinct value, with the last window that has it; and the same in the order of those windows.
const SEEN: u8 = b'v';
const EXPIRY: u8 = b'x';

/// A part for each column.
type Parts = Vec<Box<RawValue>>;

pub struct SlidingAggregation(pub Aggregation);

/// What a closed pane holds.
pub struct Pane {
    parts: Parts,
    /// Each distinct value, after the index of its column.
    values: Vec<Vec<u8>>,
}

#[derive(Default, Serialize, Deserialize)]
struct Stacks {
    /// The newer panes.
    newer: Option<Parts>,
    /// The last and first window of the newest pane.
    newest: Option<(i64, i64)>,
    /// Whether a late pane has come in among the others.
    is_stale: bool,
    /// For each column, how many distinct values it has.
    distinct: Vec<i64>,
}

impl SlidingAggregation {
    /// Gives nothing for a pane whose events have all been skipped.
    pub fn pane(&self, slate: &mut Slate) -> Result<Option<Pane>> {
        let (Self(aggregation), (json, mut entries)) = (self, slate.json_and_entries());
        // `last` of `null` leaves no slate, and still hides what came before.
        if json.is_none() && aggregation.is_order_free() {
            return Ok(None);
        }
        let (mut parts, mut values) = (Vec::new(), Vec::new());
        for (index, column) in aggregation.columns.iter().enumerate() {
            parts
                .push(serde_json::from_slice(&column.part(aggregation.value_in(json, index), &mut entries))?);
            if column.function == Function::Distinct {
                let prefix = column.values_prefix();
                entries.scan(&prefix, |key, _| {
                    let Some(value) = key.strip_prefix(&prefix[..]) else { return ControlFlow::Break(()) };
                    values.push([&sortable(index as i64), value].concat());
                    ControlFlow::Continue(())
                });
            }
        }
        Ok(Some(Pane { parts, values }))
    }

    /// Adds a pane that is in the windows `first` to `last`, none of which has given its result.
    pub fn add(&self, slate: &mut Slate, Pane { parts, values }: Pane, (first, last): (i64, i64)) -> Result {
        let mut stacks = slate.get::<Stacks>()?.unwrap_or_default();
        let (mut entries, key) = (slate.entries(), [&[PANE][..], &sortable(last), &sortable(first)].concat());
        entries.set(key, Some(serde_json::to_vec(&parts)?));
        stacks.is_stale |= stacks.newest > Some((last, first));
        stacks.newest = stacks.newest.max(Some((last, first)));
        stacks.newer = self.merge(stacks.newer, Some(parts))?;
        stacks.distinct.resize(self.0.columns.len(), 0);
        for value in values {
            let seen = [&[SEEN][..], &value].concat();
            match entries.get(&seen) {
                Some(until) if until[..] >= sortable(last)[..] => continue,
                Some(until) => entries.set([&[EXPIRY][..], &until, &value].concat(), None),
                None => stacks.count(&value, 1),
            }
            entries.set(seen, Some(sortable(last).into()));
            entries.set([&[EXPIRY][..], &sortable(last), &value].concat(), Some(Vec::new()));
        }
        slate.set(stacks)
    }

    /// Appends the result of the next `window`, which may be `null`. After the last, it deletes the slate.
    pub fn close(&self, slate: &mut Slate, window: i64, out: &mut Vec<u8>) -> Result {
        let mut stacks = slate.get::<Stacks>()?.unwrap_or_default();
        let mut entries = slate.entries();
        let older = match entries.first(&[SUFFIX]).filter(|_| !stacks.is_stale) {
            Some((_, parts)) => Some(serde_json::from_slice(&parts)?),
            None => {
                (stacks.newer, stacks.is_stale) = (None, false);
                self.restack(&mut entries)?
            }
        };
        let parts = self.merge(older, stacks.newer.clone())?.unwrap_or_default();
        self.0.write_slate(out, |index, out| match &self.0.columns[index] {
            column if column.function == Function::Distinct => {
                stacks.distinct.get(index).unwrap_or(&0).append_to(out);
                Ok(())
            }
            column => column.write_result(parts.get(index).map_or(Json::NULL, |part| json(part)), out),
        })?;
        if stacks.newest.is_none_or(|(last, _)| last <= window) {
            slate.delete();
            return Ok(());
        }
        let older = remove_through(&mut entries, SUFFIX, window).len();
        stacks.is_stale = remove_through(&mut entries, PANE, window).len() > older;
        for value in remove_through(&mut entries, EXPIRY, window) {
            stacks.count(&value, -1);
            entries.set([&[SEEN][..], &value].concat(), None);
        }
        slate.set(stacks)
    }

    /// Makes all panes the older ones, and gives the parts of them all.
    fn restack(&self, entries: &mut Entries) -> Result<Option<Parts>> {
        let (mut panes, mut suffix) = (Vec::new(), None);
        entries.scan(&[PANE], |key, parts| {
            panes.push(([&[SUFFIX], &key[1..]].concat(), serde_json::from_slice(parts)));
            ControlFlow::Continue(())
        });
        for (key, parts) in panes.into_iter().rev() {
            suffix = self.merge(Some(parts?), suffix)?;
            entries.set(key, Some(serde_json::to_vec(&suffix)?));
        }
        Ok(suffix)
    }

    fn merge(&self, earlier: Option<Parts>, later: Option<Parts>) -> Result<Option<Parts>> {
        let (Some(earlier), Some(later)) = (&earlier, &later) else { return Ok(earlier.or(later)) };
        let merged = self.0.columns.iter().zip(earlier).zip(later).map(|((column, earlier), later)| {
            let mut part = Vec::new();
            column.merge(json(earlier), json(later), &mut part)?;
            Ok(serde_json::from_slice(&part)?)
        });
        merged.collect::<Result<_>>().map(Some)
    }
}

impl Stacks {
    fn count(&mut self, value: &[u8], change: i64) {
        let column = split_sortable(value).and_then(|(column, _)| self.distinct.get_mut(column as usize));
        column.into_iter().for_each(|count| *count += change);
    }
}

/// Deletes the entries of a `kind` whose last window is `window` or earlier, and gives the rest of each one's key.
fn remove_through(entries: &mut Entries, kind: u8, window: i64) -> Vec<Vec<u8>> {
    let mut keys = Vec::new();
    entries.scan(&[kind], |key, _| {
        if key[1..9] > sortable(window)[..] {
            return ControlFlow::Break(());
        }
        keys.push(key.to_vec());
        ControlFlow::Continue(())
    });
    keys.iter().for_each(|key| entries.set(key.clone(), None));
    keys.into_iter().map(|mut key| key.split_off(9)).collect()
}

fn json(part: &RawValue) -> Json<'_> {
    Json::trusted(part.get().as_bytes())
}
