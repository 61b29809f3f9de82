//! Under `eventTime`: where the watermarks stand. Durations count from the
//! epoch's start, and times are those of events.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use slatemill_connectors::Backlog;
use slatemill_crds::stream::EventTime;
use slatemill_state::Watermarks;

use super::scopes::Scopes;
use crate::messages::{MappedTime, OWN_TIME};
use crate::plan::millis;

/// A source, or one of its partitions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WatermarkInput {
    pub name: String,
    /// The source's place in the spec.
    pub source: usize,
    pub backlog: Backlog,
    /// The source's `watermark`.
    pub counts: bool,
    /// This and the next are as in a [`SplitStatus`](slatemill_connectors::SplitStatus).
    pub floor: Option<i64>,
    pub has_other_files: bool,
}

/// A moment by both clocks.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub elapsed: Duration,
    pub wall: i64,
}

#[derive(Default)]
pub struct WatermarkTracker {
    max_delay: i64,
    /// How long an input must have nothing to give before it is idle.
    idle_after: Duration,
    /// How far behind the clock a live input may be.
    live_lag: i64,
    /// Its `scopes` are filled in only by [`snapshot`](Self::snapshot).
    pub watermarks: Watermarks,
    scopes: Scopes,
    /// The watermark of each.
    marks: Vec<Option<i64>>,
    /// For each set of sources.
    sets: Vec<SetProgress>,
    /// When each input last had something to give.
    last_active: BTreeMap<String, Duration>,
    /// By input and stream, since when the input's events have reached the updaters only in other ways.
    unused: BTreeMap<(String, String), Duration>,
    /// The file, partition or post that each mapped input gave lines of last.
    origins: BTreeMap<String, Arc<str>>,
    /// By input, stream and file, the latest time that maps have set, and when. A file's writer may go on from there.
    mapped_files: BTreeMap<(String, String, Arc<str>), (i64, Duration)>,
}

/// How far some sources have come together.
#[derive(Clone, Copy, Debug, Default)]
struct SetProgress {
    reached: Option<i64>,
    follows_clock: bool,
    /// Once they have ended, the latest time that they gave.
    end: Option<Option<i64>>,
}

impl WatermarkTracker {
    pub fn new(spec: &EventTime, watermarks: Watermarks, scopes: Scopes) -> Self {
        let stored = |name| watermarks.scopes.get(name).copied().flatten();
        let shared = watermarks.watermark.filter(|_| watermarks.scopes.is_empty());
        Self {
            marks: scopes.all.iter().map(|scope| stored(&scope.name).or(shared)).collect(),
            sets: vec![SetProgress::default(); scopes.source_sets.len()],
            scopes,
            max_delay: millis(spec.max_delay),
            idle_after: spec.idle_timeout.max(spec.max_delay).0,
            live_lag: millis(spec.max_delay).saturating_add(millis(spec.idle_timeout)),
            watermarks,
            ..Self::default()
        }
    }

    pub fn snapshot(&self) -> Watermarks {
        let scopes = self.scopes.all.iter().map(|scope| scope.name.clone()).zip(self.marks.iter().copied());
        Watermarks { scopes: scopes.collect(), ..self.watermarks.clone() }
    }

    /// Each scope's watermark.
    pub fn marks(&self) -> &[Option<i64>] {
        &self.marks
    }

    /// The least and the greatest watermark of the steps that a source leads to.
    pub fn of_source(&self, source: usize) -> (Option<i64>, Option<i64>) {
        let marks = || self.scopes.of_source(source).map(|scope| self.marks[scope]);
        (marks().min().flatten(), marks().max().flatten())
    }

    /// Once all that a scope goes by has ended, the latest time that any of it gave.
    pub fn end(&self, scope: usize) -> Option<i64> {
        let mut sets = self.scopes.all[scope].sets.iter();
        let latest = sets.try_fold(self.marks[scope], |latest, set| Some(latest.max(self.sets[*set].end?)));
        latest.map(|latest| latest.unwrap_or(i64::MIN))
    }

    /// Notes that an input has not been idle up to now.
    pub fn mark_active(&mut self, input: &str, now: Duration) {
        let last_active = self.last_active.entry(input.into()).or_default();
        *last_active = now.max(*last_active);
    }

    /// Notes that for the time `unwatched`, nobody could tell whether an input was idle.
    pub fn postpone_idleness(&mut self, input: &str, unwatched: Duration, now: Duration) {
        let last_active = self.last_active.entry(input.into()).or_default();
        *last_active = now.min(*last_active + unwatched);
    }

    /// Notes an input's next lines, of which `latest` is the latest time. Gives the time before which the first of them
    /// is late by that input, unless maps replace their times. That depends on the input alone, so a replay
    /// finds the same events late. The lines of an input whose maps may set times come with their `origin`.
    pub fn admit(
        &mut self,
        input: &str,
        origin: Option<&Arc<str>>,
        latest: Option<i64>,
        now: Now,
    ) -> Option<i64> {
        let (before, was) = (self.watermarks.latest.get(input).copied(), self.latest(input));
        self.mark_active(input, now.elapsed);
        let capped = latest.map(|time| time.min(now.wall));
        self.watermarks.latest.extend(capped.max(before).map(|time| (input.into(), time)));
        let is_mapped = origin.is_some();
        self.origins.extend(origin.map(|origin| (input.into(), origin.clone())));
        let streams = is_mapped.then(|| self.watermarks.mapped.entry(input.into()).or_default());
        let may_keep_times =
            streams.is_none_or(|streams| streams.is_empty() || streams.contains_key(OWN_TIME));
        self.note_greatest(input, latest.filter(|_| !is_mapped || self.keeps_times(input)));
        self.judge_liveness(input, was, now.wall);
        may_keep_times.then(|| self.late_before(before))
    }

    /// The time before which a line is late, after lines that had reached `latest`.
    pub fn late_before(&self, latest: Option<i64>) -> i64 {
        latest.map_or(i64::MIN, |time| time.saturating_sub(self.max_delay))
    }

    fn note_greatest(&mut self, input: &str, time: Option<i64>) {
        let greater = time.filter(|time| self.watermarks.greatest.get(input) < Some(time));
        self.watermarks.greatest.extend(greater.map(|time| (input.into(), time)));
    }

    /// Notes what maps have made of a tick's lines. A stream that goes unused for as long as it takes to be idle is
    /// forgotten, or a rare event would hold the watermark back for good.
    pub fn admit_mapped(&mut self, reports: &[MappedTime], now: Now) {
        let inputs =
            BTreeMap::from_iter(reports.iter().map(|report| (&report.input, self.latest(&report.input))));
        let used = BTreeSet::from_iter(reports.iter().map(|report| (&report.input, &report.stream)));
        for report in reports {
            report.add_to(&mut self.watermarks.mapped, now.wall);
            if let Some(file) = report.file.clone().filter(|_| report.stream != OWN_TIME) {
                let name = (report.input.clone(), report.stream.clone(), file);
                let seen = self.mapped_files.entry(name).or_insert((i64::MIN, now.elapsed));
                *seen = (seen.0.max(report.time.min(now.wall)), now.elapsed);
            }
        }
        for MappedTime { input, stream, time, .. } in reports {
            self.note_greatest(input, Some(*time).filter(|_| stream != OWN_TIME || self.keeps_times(input)));
        }
        for (input, was) in inputs {
            self.watermarks.mapped.entry(input.clone()).or_default().retain(|stream, _| {
                let name = (input.clone(), stream.clone());
                let since = self.unused.remove(&name).unwrap_or(now.elapsed);
                let is_used = used.contains(&(input, stream));
                let waits = !is_used && now.elapsed < since.saturating_add(self.idle_after);
                self.unused.extend(waits.then_some((name, since)));
                is_used || waits
            });
            self.judge_liveness(input, was, now.wall);
        }
    }

    /// Whether a mapped input's events are known to reach the updaters with their own times, and with no others.
    fn keeps_times(&self, input: &str) -> bool {
        self.watermarks.mapped.get(input).is_some_and(|streams| streams.keys().eq([OWN_TIME]))
    }

    /// The latest time that an input has given the updaters, by the slowest way that it has to them.
    fn latest(&self, input: &str) -> Option<i64> {
        let own = self.watermarks.latest.get(input).copied();
        let Some(streams) = self.watermarks.mapped.get(input) else { return own };
        streams
            .iter()
            .filter_map(|(stream, last)| if stream == OWN_TIME { own } else { Some(last.time) })
            .min()
    }

    fn judge_liveness(&mut self, input: &str, latest_before: Option<i64>, clock: i64) {
        match self.latest(input) {
            latest if latest == latest_before => {}
            latest if latest >= Some(clock.saturating_sub(self.live_lag)) => {
                _ = self.watermarks.live.insert(input.into())
            }
            _ => _ = self.watermarks.live.remove(input),
        }
    }

    /// Moves the watermarks as far as `inputs`, which are all that the job has, allow.
    pub fn advance(&mut self, inputs: &[WatermarkInput], now: Now) {
        let idle_after = self.idle_after;
        self.mapped_files.retain(|_, (_, last_active)| now.elapsed < last_active.saturating_add(idle_after));
        for input in inputs.iter().filter(|input| input.counts && input.backlog == Backlog::Some) {
            self.mark_active(&input.name, now.elapsed);
        }
        for (set, sources) in self.scopes.source_sets.iter().enumerate() {
            let mut own = self.scopes.all.iter().zip(&self.marks).filter(|(scope, _)| scope.sets[0] == set);
            let inputs = Vec::from_iter(inputs.iter().filter(|input| sources.contains(&input.source)));
            self.sets[set] = self.progress_of(&inputs, own.any(|(_, mark)| mark.is_some()), now);
        }
        for (scope, mark) in self.scopes.all.iter().zip(&mut self.marks) {
            *mark = scope.sets.iter().map(|set| self.sets[*set].reached).fold(*mark, Option::max);
        }
        let counted = if self.scopes.steps > 0 { &self.marks[..self.scopes.steps] } else { &self.marks };
        self.watermarks.watermark = counted.iter().copied().min().flatten();
    }

    fn progress_of(&self, inputs: &[&WatermarkInput], has_started: bool, now: Now) -> SetProgress {
        let (mut bounds, mut fastest, mut greatest) = (Vec::new(), None, None);
        for input in inputs {
            if !input.counts {
                // Rules that are there from the start must not race with the first events.
                let is_starting = !has_started && !self.last_active.contains_key(&input.name);
                bounds.extend((is_starting && input.backlog == Backlog::Some).then_some(None));
                continue;
            }
            if self.is_awaited(input, now.elapsed) {
                bounds.push(self.bound(input, now.elapsed));
            }
            bounds.extend(input.floor.map(|floor| (floor > i64::MIN).then_some(floor)));
            fastest = fastest.max(self.latest(&input.name));
            greatest = greatest.max(self.watermarks.greatest.get(&input.name).copied());
        }
        let follows_clock = bounds.is_empty() && self.is_live(inputs);
        let behind_clock = Some(now.wall.saturating_sub(self.live_lag));
        let reached = match bounds.into_iter().min() {
            Some(slowest) => slowest.min(fastest).map(|time| time.saturating_sub(self.max_delay)),
            None if follows_clock => behind_clock,
            // Nothing is left to wait for, and the clock says nothing of a backlog.
            None => fastest.max(greatest.min(behind_clock)),
        };
        let mut counted = inputs.iter().filter(|input| input.counts).peekable();
        let has_ended = counted.peek().is_some() && counted.all(|input| input.backlog == Backlog::Ended);
        SetProgress { reached, follows_clock, end: has_ended.then_some(greatest) }
    }

    /// Whether it is neither idle nor at its end.
    fn is_awaited(&self, input: &WatermarkInput, now: Duration) -> bool {
        let last_active = self.last_active.get(&input.name).copied().unwrap_or_default();
        match input.backlog {
            Backlog::Some => true,
            Backlog::Empty => now < last_active.saturating_add(self.idle_after),
            Backlog::Ended => false,
        }
    }

    /// The latest time of an input that is still waited for. With none, the watermark stays where it is.
    fn bound(&self, input: &WatermarkInput, now: Duration) -> Option<i64> {
        let Some(streams) = self.watermarks.mapped.get(&input.name) else {
            return self.latest(&input.name);
        };
        // Its maps have let nothing through for so long that they may never.
        if streams.is_empty() && now >= self.idle_after {
            return self.watermarks.latest.get(&input.name).copied();
        }
        // Only mapping a file's lines shows how early it begins.
        let may_go_back = |file| {
            input.has_other_files
                || (input.backlog == Backlog::Some && Some(file) != self.origins.get(&input.name))
        };
        let set = streams.iter().filter(|(stream, _)| *stream != OWN_TIME);
        if set.filter_map(|(_, last)| last.file.as_ref()).any(may_go_back) {
            None
        } else {
            let files = self.mapped_files.iter().filter(|((name, ..), _)| *name == input.name);
            self.latest(&input.name).map(|latest| files.map(|(_, (time, _))| *time).fold(latest, i64::min))
        }
    }

    /// Whether more may come, and only with times near the clock. An input that never gave anything has no say.
    fn is_live(&self, inputs: &[&WatermarkInput]) -> bool {
        let counted = || inputs.iter().copied().filter(|input| input.counts);
        let unfinished = || counted().filter(|input| input.backlog != Backlog::Ended);
        let is_live = |input: &WatermarkInput| self.watermarks.live.contains(&input.name);
        unfinished().next().is_some()
            && counted().any(is_live)
            && unfinished().all(|input| is_live(input) || self.latest(&input.name).is_none())
    }

    /// How far behind the clock a scope's watermark is kept, if the last [`advance`](Self::advance) went by the clock.
    pub fn clock_lag(&self, scope: usize) -> Option<i64> {
        self.scopes.all[scope].sets.iter().any(|set| self.sets[*set].follows_clock).then_some(self.live_lag)
    }

    /// Whether reading more of `input` would only add to what is held, because another with a backlog is far behind it.
    pub fn is_ahead(&self, input: &str, inputs: &[WatermarkInput]) -> bool {
        let busy = || inputs.iter().filter(|input| input.counts && input.backlog == Backlog::Some);
        // One that had nothing must be asked again, or it would be taken for idle.
        let reached = |input: &WatermarkInput| {
            self.latest(&input.name).map(|time| time.min(input.floor.unwrap_or(time)))
        };
        let Some(own) = busy().find(|other| other.name == input) else { return false };
        let others = busy().filter(|other| self.scopes.meet(own.source, other.source));
        others.filter_map(reached).any(|other| Some(other.saturating_add(self.max_delay)) < reached(own))
    }

    /// For status: the latest time that an input has given, how far it lets a watermark go, and whether any waits for it.
    pub fn describe(&self, input: &WatermarkInput, now: Duration) -> (Option<i64>, Option<i64>, bool) {
        let latest = self.latest(&input.name);
        let floor = input.floor.map(|floor| (floor > i64::MIN).then_some(floor));
        let reached =
            floor.map_or(latest, |floor| floor.min(latest)).map(|time| time.saturating_sub(self.max_delay));
        (latest, reached, floor.is_some() || self.is_awaited(input, now))
    }
}
