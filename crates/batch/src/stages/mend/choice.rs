//! Which of the stages that a mended job has in common with the failed one need not run again.

use std::collections::{BTreeMap, BTreeSet};

use slatemill_protocol::batch::Stage;

use crate::task::record::ObjectKind;

/// A stage of the mended job.
#[derive(Default)]
pub(super) struct Candidate {
    pub upstream: Vec<Stage>,
    /// Whether each of its tasks has a kept attempt of the same name.
    pub is_whole: bool,
    /// The kinds of run that some of those no longer have, since the failed job freed them.
    pub lacks: BTreeSet<ObjectKind>,
}

/// The stages whose matches stand, of `candidates` in the order of the graph.
///
/// A stage runs again if a task that is to run reads runs of it that are gone. A function may give other records the second
/// time, so all that comes after such a stage runs again too, and may need more that is gone.
pub(super) fn choose(candidates: &[(Stage, Candidate)]) -> BTreeSet<Stage> {
    let by_stage = BTreeMap::from_iter(candidates.iter().map(|(stage, it)| (*stage, it)));
    let (mut chosen, mut finished) = (BTreeSet::from_iter(by_stage.keys().copied()), BTreeSet::new());
    loop {
        let before = chosen.len();
        finished.clear();
        for (stage, Candidate { upstream, is_whole, .. }) in candidates {
            if !upstream.iter().all(|read| finished.contains(read)) {
                chosen.remove(stage);
            } else if *is_whole && chosen.contains(stage) {
                finished.insert(*stage);
            }
        }
        for (stage, Candidate { upstream, .. }) in candidates.iter().rev() {
            let is_to_run = !finished.contains(stage);
            for read in upstream.iter().filter(|_| is_to_run) {
                let kind =
                    if read.step() == stage.step() { ObjectKind::Shuffle } else { ObjectKind::Results };
                if by_stage.get(read).is_some_and(|it| it.lacks.contains(&kind)) {
                    chosen.remove(read);
                    finished.remove(read);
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
