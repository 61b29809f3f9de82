//! The plan's search among what a failed job has kept.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use slatemill_crds::add_counters;
use slatemill_protocol::Counters;
use slatemill_protocol::batch::{Grant, ReusedTasks, Stage, TaskId};
use slatemill_store::Location;

use super::choice::{Candidate, choose};
use super::kept::KeptWork;
use super::outcome::{Names, Outcome};
use crate::io::winners::REQUESTS_AT_ONCE;
use crate::stages::job_plan::Plan;
use crate::stages::reuse::{Identity, digest_worker};
use crate::task::record::{Digest, ObjectKind};
use crate::task::work_folder::{KeptAttempt, load_if_intact};
use crate::task::{Result, TaskContext, TaskMetrics};

/// Each goes in the plan's report, whose size is limited.
const MOST_STAGES: usize = 20_000;

type Adopted = Arc<BTreeMap<TaskId, KeptAttempt>>;

/// The kept attempts of one name. A round that has ended may have left several, of which any may have won.
type Namesakes = Vec<(KeptAttempt, Outcome)>;

/// A kept attempt that has the name of the task of this index.
struct Match<'a> {
    index: u32,
    kept: &'a KeptAttempt,
    outcome: &'a Outcome,
    may_have_lost: bool,
    input_bytes: u64,
}

/// The tasks that take their results from the job with the UID `failed`. What they counted goes to `metrics`.
pub(crate) fn adopt(
    task: &TaskContext<'_>,
    (plan, identity): (&Plan, &Identity),
    failed: &str,
    metrics: &TaskMetrics,
) -> Result<(Adopted, Vec<ReusedTasks>)> {
    let Some(kept) = KeptWork::load(task, &task.work.of_job(failed)?)? else { return Ok(Default::default()) };
    if kept.worker != digest_worker()? {
        return Ok(Default::default());
    }
    let (present, by_name, mut open_round) = (&list(task, &kept)?, &outcomes(task, &kept)?, u32::MAX);
    let (mut matches, chosen) = loop {
        let (candidates, matches, whole) = Default::default();
        let mut search = Search { task, plan, identity, present, by_name, candidates, matches, whole };
        let closed = search.run(open_round)?;
        let chosen = choose(&search.candidates);
        // A round that runs again in part may count otherwise, and so may or may not be the last.
        let rounds = search.candidates.iter().filter(|(stage, _)| !chosen.contains(stage));
        match rounds.map(|(stage, _)| stage.round()).find(|round| (1..=closed).contains(round)) {
            Some(round) => open_round = round,
            None => break (search.matches, chosen),
        }
    };

    matches.retain(|stage, found| chosen.contains(stage) && !found.is_empty());
    let last_round = matches.keys().map(|stage| stage.round()).filter(|round| *round > 0).max();
    let (mut adopted, mut reused) = (BTreeMap::new(), Vec::new());
    for (stage, found) in &matches {
        reused.push(ReusedTasks {
            stage: *stage,
            tasks: found.iter().map(|it| it.index).collect(),
            with_files: found.iter().filter(|it| it.outcome.has_files).map(|it| it.index).collect(),
            counters: counted(found.iter().filter(|_| Some(stage.round()) == last_round)),
        });
        for &Match { index, kept, outcome, may_have_lost, input_bytes } in found {
            metrics.count_reused(&outcome.counters, &outcome.warnings, input_bytes);
            adopted.insert(TaskId { stage: *stage, index }, KeptAttempt { may_have_lost, ..kept.clone() });
        }
    }
    Ok((adopted.into(), reused))
}

/// Goes through the mended job's stages in the order in which they would run.
struct Search<'a> {
    task: &'a TaskContext<'a>,
    plan: &'a Plan,
    identity: &'a Identity,
    present: &'a HashSet<Location>,
    by_name: &'a HashMap<Digest, Namesakes>,
    candidates: Vec<(Stage, Candidate)>,
    matches: BTreeMap<Stage, Vec<Match<'a>>>,
    /// The stages that have a match for each task.
    whole: BTreeSet<Stage>,
}

impl Search<'_> {
    /// Gives the number of rounds that it takes as having ended, which is less than `open_round`.
    fn run(&mut self, open_round: u32) -> Result<u32> {
        let (pipeline, mut after) = (self.task.pipeline, Vec::new());
        for stage in self.stages(0) {
            match pipeline.upstream(stage, 1).iter().any(|read| read.round() > 0 || after.contains(read)) {
                true => after.push(stage),
                false => self.add(stage, 0, true)?,
            }
        }
        let Some(repeat) = &pipeline.repeat else { return Ok(0) };
        let mut round = 1;
        let has_ended = loop {
            let stages = self.stages(round);
            stages.iter().try_for_each(|stage| self.add(*stage, round, true))?;
            let is_closed = round < open_round
                && self.candidates.len() < MOST_STAGES
                && stages.iter().all(|stage| self.whole.contains(stage));
            let counters = counted(stages.iter().filter_map(|stage| self.matches.get(stage)).flatten());
            match repeat.has_converged(&counters).ok().filter(|_| is_closed) {
                Some(false) if round < repeat.max => round += 1,
                converged => break converged.is_some(),
            }
        };
        // What may come next has no matches yet, but needs what it reads.
        let next = if has_ended || round == repeat.max { Vec::new() } else { self.stages(round + 1) };
        next.into_iter().try_for_each(|stage| self.add(stage, round + 1, false))?;
        after.into_iter().try_for_each(|stage| self.add(stage, round, has_ended))?;
        Ok(round - u32::from(!has_ended))
    }

    /// Those of one round, or with 0 those of none.
    fn stages(&self, round: u32) -> Vec<Stage> {
        let steps = self.task.pipeline.steps.iter().filter(|(_, step)| step.is_repeated == (round > 0));
        let all = steps.flat_map(|(number, _)| self.task.pipeline.id(*number, round).stages());
        all.filter(|stage| self.plan.has(*stage)).collect()
    }

    /// `round` is the job's when the stage runs.
    fn add(&mut self, stage: Stage, round: u32, may_match: bool) -> Result {
        let Self { task, plan, identity, .. } = *self;
        let upstream = task.pipeline.upstream(stage, round).into_iter().filter(|read| plan.has(*read));
        let mut candidate = Candidate { upstream: upstream.collect(), ..Candidate::default() };
        if may_match && candidate.upstream.iter().all(|read| self.whole.contains(read)) {
            let step = &task.pipeline.steps[&stage.step().unwrap_or_default().number];
            let task = &TaskContext { step, grant: &Grant { round, ..task.grant.clone() }, ..task.clone() };
            let count = |read| self.matches.get(&read).map_or(0, |found| found.len() as u32);
            let names = Names::new(task, (plan, identity), stage, count)?;
            let found =
                Vec::from_iter((0..names.tasks()).filter_map(|index| find(&names, index, self.by_name)));
            candidate.is_whole = found.len() as u32 == names.tasks();
            for (it, kind) in
                found.iter().flat_map(|it| [(it, ObjectKind::Shuffle), (it, ObjectKind::Results)])
            {
                let run = task.work.of_attempt(it.kept)?.object(it.kept.id, kind)?;
                candidate.lacks.extend((it.may_have_lost || !self.present.contains(&run)).then_some(kind));
            }
            self.whole.extend(candidate.is_whole.then_some(stage));
            self.matches.insert(stage, found);
        }
        self.candidates.push((stage, candidate));
        Ok(())
    }
}

fn counted<'a>(matches: impl Iterator<Item = &'a Match<'a>>) -> Counters {
    let mut total = Counters::new();
    add_counters(&mut total, matches.flat_map(|it| it.outcome.counters.clone()));
    total
}

/// All that is still there.
fn list(task: &TaskContext<'_>, kept: &KeptWork) -> Result<HashSet<Location>> {
    let mut present = HashSet::new();
    for job in kept.jobs() {
        let objects = task.wait(task.stores.list(&task.work.of_job(job)?.path))?;
        present.extend(objects.into_iter().map(|object| object.location));
    }
    Ok(present)
}

fn outcomes(task: &TaskContext<'_>, kept: &KeptWork) -> Result<HashMap<Digest, Namesakes>> {
    let read = async |kept: &KeptAttempt| {
        task.handle.note_activity();
        let found =
            load_if_intact::<Outcome>(task.stores, &task.work.of_attempt(kept)?.outcome(kept.id)?).await?;
        Ok::<_, slatemill_store::Error>(found.map(|outcome| (kept.clone(), outcome)))
    };
    let all: Vec<_> =
        task.wait(stream::iter(&kept.attempts).map(read).buffered(REQUESTS_AT_ONCE).try_collect())?;
    let mut by_name = HashMap::<_, Namesakes>::new();
    for (kept, outcome) in all.into_iter().flatten() {
        by_name.entry(outcome.name.clone()).or_default().push((kept, outcome));
    }
    Ok(by_name)
}

/// One of several stands for the winner only as far as they agree.
fn find<'a>(names: &Names<'_>, index: u32, by_name: &'a HashMap<Digest, Namesakes>) -> Option<Match<'a>> {
    let name = names.name(index)?;
    let ((kept, outcome), others) = by_name.get(&name.name)?.split_first()?;
    let agrees = |(_, other): &(_, Outcome)| {
        other.counters == outcome.counters && !other.has_files && !outcome.has_files
    };
    let is_in_place = outcome.destination == names.destination(index, outcome.has_files);
    let may_have_lost = kept.may_have_lost || !others.is_empty();
    let found = Match { index, kept, outcome, may_have_lost, input_bytes: name.input_bytes };
    (is_in_place && others.iter().all(agrees)).then_some(found)
}
