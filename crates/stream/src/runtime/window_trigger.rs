//! Closes the windows whose ends have come, and gives their results.

use slatemill_builtins::SlidingAggregation;
use slatemill_sdk::stream::engine::TimerPolicy;
use slatemill_sdk::stream::{Event, Json, Slate};
use slatemill_state::{EntryTree, ShardGroup};

use super::slate_batch::SlateBatch;
use super::window_key::WindowKey;
use crate::error::{EpochError, Result};
use crate::plan::{StatefulStep, WindowAssigner, WindowGrid, WindowPlan};

/// `{"start", "end", "value"}` for each window, with its key.
#[derive(Default)]
pub struct WindowResults {
    keys: String,
    values: Vec<u8>,
    /// Where each one's key and value end, and its time.
    ends: Vec<(usize, usize, i64)>,
}

impl WindowResults {
    pub fn push(&mut self, key: &[u8], (start, end): (i64, i64), value: &[u8]) {
        self.keys.push_str(&String::from_utf8_lossy(key));
        let [mut start_text, mut end_text] = [itoa::Buffer::new(); 2];
        for part in
            [r#"{"start":"#, start_text.format(start), r#","end":"#, end_text.format(end), r#","value":"#]
        {
            self.values.extend_from_slice(part.as_bytes());
        }
        self.values.extend_from_slice(value);
        self.values.push(b'}');
        self.ends.push((self.keys.len(), self.values.len(), end - 1));
    }

    pub fn events<'a>(&'a self, stream: &'a str) -> Vec<Event<'a>> {
        let mut before = (0, 0);
        let event = |&(key_end, value_end, time): &(usize, usize, i64)| {
            let (key, value) = std::mem::replace(&mut before, (key_end, value_end));
            Event::new(&self.keys[key..key_end], Json::trusted(&self.values[value..value_end]), time, stream)
        };
        self.ends.iter().map(event).collect()
    }
}

/// One step in one group, for as long as the group is locked.
pub struct WindowTrigger<'a> {
    pub step: &'a StatefulStep,
    pub window: &'a WindowPlan,
    /// Present if the step has panes.
    pub sliding: Option<&'a SlidingAggregation>,
    pub batch: &'a mut SlateBatch,
    pub group: &'a mut ShardGroup,
    /// The running time.
    pub now: i64,
    pub results: WindowResults,
    /// How many more timers the step has.
    pub timer_growth: i64,
}

impl WindowTrigger<'_> {
    /// Fires the earliest timers that `limit` has reached, `most` of them at most. Gives their number and the last time.
    pub fn fire(&mut self, limit: i64, most: usize) -> Result<(usize, Option<i64>)> {
        let due = self.group.due(self.step.tables.slates, limit, self.now, most)?;
        // A key's closed panes move their own timer as they take in others.
        let times = Vec::from_iter((0..due).filter_map(|slot| Some((slot, self.group.timer(slot)?))));
        let mut name = Vec::new();
        for &(slot, time) in &times {
            self.group.key(slot).clone_into(&mut name);
            let WindowKey { key, windows } = WindowKey::decode(&name);
            let start = match (&self.window.assigner, self.sliding, windows) {
                (WindowAssigner::Grid(grid), Some(sliding), None) => {
                    self.close_through(sliding, grid, slot, time)?;
                    continue;
                }
                (WindowAssigner::Grid(grid), Some(sliding), Some(windows)) => {
                    self.add_pane(sliding, grid, slot, WindowKey { key, windows: Some(windows) })?;
                    None
                }
                (WindowAssigner::Grid(grid), None, _) => windows.map(|(window, _)| grid.start(window)),
                (WindowAssigner::Sessions(_), ..) => windows.map(|(start, _)| start),
            };
            let state = self.group.state(slot);
            if let Some((start, value)) = start.zip(state.value) {
                self.results.push(key, (start, time), value);
            }
            if state.has_entries {
                EntryTree::of(self.group, self.step.tables.entries, slot).clear()?;
            }
            self.group.put(slot, None, None);
            self.timer_growth -= 1;
        }
        Ok((times.len(), times.last().map(|(_, time)| *time)))
    }

    fn add_pane(
        &mut self,
        sliding: &SlidingAggregation,
        grid: &WindowGrid,
        slot: u32,
        name: WindowKey,
    ) -> Result {
        let (mut pane, mut own_name, (first, last)) = (None, Vec::new(), name.windows.unwrap_or_default());
        self.change(slot, |slate| sliding.pane(slate).map(|found| pane = found))?;
        let Some(pane) = pane else { return Ok(()) };
        WindowKey { windows: None, ..name }.encode(&mut own_name);
        let own = self.group.add(self.step.tables.slates, self.group.shard(slot), &own_name)?;
        self.close_through(sliding, grid, own, grid.end(first) - 1)?;
        self.change(own, |slate| {
            sliding.add(slate, pane, (first, last)).map(|()| slate.set_timer(Some(grid.end(first))))
        })?;
        self.store()
    }

    /// Gives the results of the windows that end by `time`, from the closed panes in `slot`.
    fn close_through(
        &mut self,
        sliding: &SlidingAggregation,
        grid: &WindowGrid,
        slot: u32,
        time: i64,
    ) -> Result {
        let mut value = Vec::new();
        while let Some(end) = self.group.timer(slot).filter(|end| *end <= time) {
            let window = grid.first_open(end - 1);
            value.clear();
            self.change(slot, |slate| {
                slate.set_timer(Some(grid.end(grid.first_open(end))));
                sliding.close(slate, window, &mut value)
            })?;
            self.store()?;
            if !Json::trusted(&value).is_null() {
                self.results.push(
                    WindowKey::decode(self.group.key(slot)).key,
                    (grid.start(window), end),
                    &value,
                );
            }
        }
        Ok(())
    }

    fn change(&mut self, slot: u32, change: impl FnOnce(&mut Slate) -> slatemill_sdk::Result) -> Result {
        self.batch.slates.policy = TimerPolicy::default();
        self.batch.copy(self.group, self.step.tables, slot..slot + 1);
        let timer = Event::timer("", 0, "");
        let changed = self
            .batch
            .with_entries(self.group, |slates, _, stored| slates.change(0, &timer, stored, change))?;
        changed.map_err(|error| {
            let cause = error.summary().unwrap_or("its panes cannot be merged");
            EpochError::job(format!("step {:?} cannot close a window: {cause}", self.step.name))
        })
    }

    fn store(&mut self) -> Result {
        self.timer_growth += self.batch.slates.timer_growth;
        self.batch.store(self.group, self.now).map(drop)
    }
}
