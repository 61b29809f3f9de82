//! The plan's choice among what a failed job has kept.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use slatemill_protocol::batch::{ReusedTasks, Stage, TaskId};
use slatemill_store::Location;

use super::kept::KeptWork;
use super::outcome::{Names, Outcome};
use crate::io::winners::REQUESTS_AT_ONCE;
use crate::stages::job_plan::Plan;
use crate::stages::reuse::{Identity, digest_worker};
use crate::task::record::{Digest, ObjectKind};
use crate::task::work_folder::{KeptAttempt, load_if_intact};
use crate::task::{Result, TaskContext, TaskMetrics};

type Adopted = Arc<BTreeMap<TaskId, KeptAttempt>>;

/// A stage of the mended job.
#[derive(Default)]
struct Candidate {
    upstream: Vec<Stage>,
    /// Whether each of its tasks has a kept attempt of the same name.
    is_whole: bool,
    /// The kinds of run that some of those no longer have, since the failed job freed them.
    lacks: BTreeSet<ObjectKind>,
}

/// A kept attempt that has the name of the task of this index.
struct Match {
    index: u32,
    kept: KeptAttempt,
    outcome: Outcome,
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
    let (pipeline, present, mut by_name) = (task.pipeline, list(task, &kept)?, outcomes(task, &kept)?);
    let (mut candidates, mut matches) =
        (Vec::<(Stage, Candidate)>::new(), BTreeMap::<Stage, Vec<Match>>::new());
    for (number, step) in &pipeline.steps {
        let task = &TaskContext { step, ..task.clone() };
        for stage in pipeline.id(*number, 1).stages().into_iter().filter(|stage| plan.has(*stage)) {
            let upstream = pipeline.upstream(stage, 1).into_iter().filter(|read| plan.has(*read)).collect();
            let mut candidate = Candidate { upstream, ..Candidate::default() };
            let is_whole = |read: &Stage| candidates.iter().any(|(stage, it)| stage == read && it.is_whole);
            if !step.is_repeated && candidate.upstream.iter().all(is_whole) {
                let count = |read| matches.get(&read).map_or(0, |found| found.len() as u32);
                let names = Names::new(task, (plan, identity), stage, count)?;
                let found =
                    Vec::from_iter((0..names.tasks()).filter_map(|index| find(&names, index, &mut by_name)));
                candidate.is_whole = found.len() as u32 == names.tasks();
                for (Match { kept, .. }, kind) in
                    found.iter().flat_map(|it| [(it, ObjectKind::Shuffle), (it, ObjectKind::Results)])
                {
                    let run = task.work.of_attempt(kept)?.object(kept.id, kind)?;
                    candidate.lacks.extend((!present.contains(&run)).then_some(kind));
                }
                matches.insert(stage, found);
            }
            candidates.push((stage, candidate));
        }
    }

    let (chosen, mut adopted, mut reused) = (choose(&candidates), BTreeMap::new(), Vec::new());
    for (stage, found) in
        matches.into_iter().filter(|(stage, found)| chosen.contains(stage) && !found.is_empty())
    {
        let with_files = found.iter().filter(|it| it.outcome.has_files).map(|it| it.index).collect();
        reused.push(ReusedTasks { stage, tasks: found.iter().map(|it| it.index).collect(), with_files });
        for Match { index, kept, outcome, input_bytes } in found {
            metrics.count_reused(&outcome.counters, &outcome.warnings, input_bytes);
            adopted.insert(TaskId { stage, index }, kept);
        }
    }
    Ok((adopted.into(), reused))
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

fn outcomes(task: &TaskContext<'_>, kept: &KeptWork) -> Result<HashMap<Digest, (KeptAttempt, Outcome)>> {
    let read = async |kept: &KeptAttempt| {
        task.handle.note_activity();
        let found =
            load_if_intact::<Outcome>(task.stores, &task.work.of_attempt(kept)?.outcome(kept.id)?).await?;
        Ok::<_, slatemill_store::Error>(found.map(|outcome| (outcome.name.clone(), (kept.clone(), outcome))))
    };
    let all: Vec<_> =
        task.wait(stream::iter(&kept.attempts).map(read).buffer_unordered(REQUESTS_AT_ONCE).try_collect())?;
    Ok(all.into_iter().flatten().collect())
}

fn find(
    names: &Names<'_>,
    index: u32,
    by_name: &mut HashMap<Digest, (KeptAttempt, Outcome)>,
) -> Option<Match> {
    let name = names.name(index)?;
    let (kept, outcome) = by_name.remove(&name.name)?;
    let is_in_place = outcome.destination == names.destination(index, outcome.has_files);
    is_in_place.then_some(Match { index, kept, outcome, input_bytes: name.input_bytes })
}

/// The stages whose matches stand, of `candidates` in the order of the graph.
///
/// A stage runs again if a task that is to run reads runs of it that are gone. A function may give other records the second
/// time, so all that comes after such a stage runs again too, and may need more that is gone.
fn choose(candidates: &[(Stage, Candidate)]) -> BTreeSet<Stage> {
    let mut chosen = BTreeSet::from_iter(candidates.iter().map(|(stage, _)| *stage));
    loop {
        let (before, mut finished) = (chosen.len(), BTreeSet::new());
        for (stage, Candidate { upstream, is_whole, .. }) in candidates {
            if !upstream.iter().all(|read| finished.contains(read)) {
                chosen.remove(stage);
            }
            if *is_whole && chosen.contains(stage) {
                finished.insert(*stage);
                continue;
            }
            for (read, Candidate { lacks, .. }) in
                candidates.iter().filter(|(read, _)| upstream.contains(read))
            {
                let kind =
                    if read.step() == stage.step() { ObjectKind::Shuffle } else { ObjectKind::Results };
                if lacks.contains(&kind) {
                    chosen.remove(read);
                }
            }
        }
        if chosen.len() == before {
            return chosen;
        }
    }
}

#[cfg(test)]
mod tests {
    use slatemill_protocol::batch::StepId;

    use super::*;

    /// Map stages, each with those that it reads, whether it is whole, and whether it was freed.
    fn chosen(steps: &[(&[u16], bool, bool)]) -> Vec<u16> {
        let stage = |number: &u16| Stage::Map(StepId { round: 0, number: *number });
        let candidates = (0..).zip(steps).map(|(number, (reads, is_whole, is_freed))| {
            let lacks = BTreeSet::from_iter(is_freed.then_some(ObjectKind::Results));
            (
                stage(&number),
                Candidate { upstream: reads.iter().map(stage).collect(), is_whole: *is_whole, lacks },
            )
        });
        choose(&Vec::from_iter(candidates)).iter().filter_map(|stage| Some(stage.step()?.number)).collect()
    }

    #[test]
    fn a_freed_stage_stands_while_nothing_that_runs_reads_it() {
        assert_eq!(chosen(&[(&[], true, true), (&[0], true, false), (&[1], false, false)]), [0, 1, 2]);
    }

    #[test]
    fn a_freed_stage_that_is_needed_runs_again_with_all_that_came_of_it_and_all_that_those_need() {
        let steps: [(&[u16], _, _); 5] = [
            (&[], true, true),
            (&[], true, true),
            (&[], true, false),
            (&[0, 1, 2], true, false),
            (&[0], false, false),
        ];
        assert_eq!(chosen(&steps), [2]);
    }
}
