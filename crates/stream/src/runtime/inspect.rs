//! Reads what a key has beside its slate: its open windows, and its items.

use std::ops::{Bound, ControlFlow};

use serde_json::Value;
use slatemill_builtins::SlidingAggregation;
use slatemill_sdk::stream::engine::ItemRange;
use slatemill_sdk::stream::{Event, Json};
use slatemill_state::{EntryTree, KeyedState, ShardGroup, hash, hash_beside, shard_of};

use super::slate_batch::SlateBatch;
use super::window_key::WindowKey;
use super::window_trigger::WindowResults;
use crate::error::{EpochError, Result};
use crate::messages::KeyQuery;
use crate::plan::{Plan, StatefulStep, WindowAssigner, WindowGrid, aggregation_of};

/// An answer ends with the item that takes it to this size.
const ANSWER_BYTES: usize = 4 << 20;

/// Gives JSON, if the key's group can be had in good time. Blocks.
pub fn inspect(plan: &Plan, state: &KeyedState, step: usize, key: &str, query: &KeyQuery) -> Option<String> {
    let (step, mut group) = (plan.stateful.get(step)?, state.group_of(key)?);
    let mut reader = KeyReader { plan, step, group: &mut group, key, now: state.running() };
    let answer = match query {
        KeyQuery::Windows => reader.windows(),
        KeyQuery::Items { after, limit } => reader.items(after.as_ref(), *limit),
    };
    answer.inspect_err(|error| tracing::warn!(?error, "cannot read a key")).ok()
}

struct KeyReader<'a> {
    plan: &'a Plan,
    step: &'a StatefulStep,
    group: &'a mut ShardGroup,
    key: &'a str,
    now: i64,
}

impl KeyReader<'_> {
    fn items(&mut self, after: Option<&Value>, limit: usize) -> Result<String> {
        let range = (after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        let range = ItemRange::new::<Value>(range).map_err(EpochError::transient)?;
        let (key, mut items, mut bytes, mut last, mut next) =
            (self.key.as_bytes(), Vec::new(), 0, Value::Null, Value::Null);
        self.group.load(self.step.tables.slates, &[(hash(key), key)], self.now, &mut Vec::new())?;
        if self.group.state(0).has_entries {
            EntryTree::of(self.group, self.step.tables.entries, 0).scan(
                range.start(),
                &mut |entry, value| {
                    let Some(key) = range.key_of(entry) else { return ControlFlow::Break(()) };
                    if items.len() == limit || bytes >= ANSWER_BYTES {
                        next = last.take();
                        return ControlFlow::Break(());
                    }
                    items.push(format!(r#"{{"key":{key},"value":{}}}"#, Json::trusted(value)));
                    (last, bytes) = (key, bytes + value.len());
                    ControlFlow::Continue(())
                },
            )?;
        }
        Ok(format!(r#"{{"items":[{}],"next":{next}}}"#, items.join(",")))
    }

    fn windows(&mut self) -> Result<String> {
        let (hash, table, mut results) =
            (hash(self.key.as_bytes()), self.step.tables.slates, WindowResults::default());
        let mut names =
            self.group.keys(table, shard_of(hash, self.plan.spec.shards), &WindowKey::prefix(self.key))?;
        let mut own = Vec::new();
        WindowKey { key: self.key.as_bytes(), windows: None }.encode(&mut own);
        names.retain(|name| *name != own);
        // The key's own slate has the last slot, whether it is there or not.
        let keys =
            Vec::from_iter(names.iter().chain([&own]).map(|name| (hash_beside(name, hash), &name[..])));
        self.group.load(table, &keys, self.now, &mut Vec::new())?;
        let windows = Vec::from_iter(names.iter().filter_map(|name| WindowKey::decode(name).windows));
        match self.step.window().map(|window| (&window.assigner, window.has_panes)) {
            Some((WindowAssigner::Grid(grid), true)) => self.merge_panes(grid, &windows, &mut results)?,
            assigner => {
                for (slot, (first, _)) in (0..).zip(windows) {
                    let start = if let Some((WindowAssigner::Grid(grid), _)) = assigner {
                        grid.start(first)
                    } else {
                        first
                    };
                    if let Some((end, value)) = self.group.timer(slot).zip(self.group.value(slot)) {
                        results.push(b"", (start, end), value);
                    }
                }
            }
        }
        let windows = Vec::from_iter(results.events("").iter().map(|event| event.value().to_string()));
        Ok(format!(r#"{{"windows":[{}]}}"#, windows.join(",")))
    }

    /// Closes each window in a copy of the slates that is never stored. `panes` has the windows of each slot but the last.
    fn merge_panes(
        &mut self,
        grid: &WindowGrid,
        panes: &[(i64, i64)],
        results: &mut WindowResults,
    ) -> Result {
        let Some(sliding) = aggregation_of(&self.plan.spec.steps[self.step.step]).map(SlidingAggregation)
        else {
            return Ok(());
        };
        let (own, mut batch, timer) = (panes.len() as u32, SlateBatch::default(), Event::timer("", 0, ""));
        let mut next = self.group.timer(own).map(|end| grid.first_open(end - 1));
        batch.copy(self.group, self.step.tables, 0..own + 1);
        let merged = batch.with_entries(self.group, |slates, _, stored| {
            let mut panes = (0..).zip(panes).peekable();
            while let Some(window) = next.into_iter().chain(panes.peek().map(|(_, (first, _))| *first)).min()
            {
                while let Some((slot, windows)) = panes.next_if(|(_, (first, _))| *first == window) {
                    let mut pane = None;
                    slates.change(slot, &timer, stored, |slate| {
                        sliding.pane(slate).map(|found| pane = found)
                    })?;
                    pane.map_or(Ok(()), |pane| {
                        slates.change(own, &timer, stored, |slate| sliding.add(slate, pane, *windows))
                    })?;
                }
                let mut value = Vec::from(Json::NULL.as_bytes());
                if slates.get(own).value.is_some() {
                    value.clear();
                    slates.change(own, &timer, stored, |slate| sliding.close(slate, window, &mut value))?;
                }
                if !Json::trusted(&value).is_null() {
                    results.push(b"", (grid.start(window), grid.end(window)), &value);
                }
                next = slates.get(own).value.map(|_| window + 1);
            }
            slatemill_sdk::Result::<()>::Ok(())
        });
        merged?.map_err(EpochError::transient)
    }
}
