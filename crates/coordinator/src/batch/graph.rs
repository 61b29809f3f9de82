//! What follows from the pipeline's graph and the tasks in status: which stages may run, and whose output may go.

use slatemill_crds::batch::{Origin, Pipeline, Stage, StageTasks, Stages, StepId, StepTasks};
use slatemill_protocol::batch::TaskCounts;

#[derive(Clone, Copy)]
pub(super) struct Graph<'a> {
    pub pipeline: &'a Pipeline,
    pub tasks: &'a Stages,
}

impl Graph<'_> {
    /// The present round, or the last.
    pub fn round(self) -> u32 {
        self.tasks.rounds.as_ref().map_or(0, |rounds| rounds.round)
    }

    pub fn upstream(self, stage: Stage) -> Vec<Stage> {
        let mut stages = self.pipeline.upstream(stage, self.round());
        stages.retain(|read| !matches!(read, Stage::Merge(_)) || self.tasks[*read].total > 0);
        stages
    }

    /// Whether `stage` is of a round that may not be the last, and `other` of no round.
    fn is_inside_for(self, stage: Stage, other: Stage) -> bool {
        let is_repeated = |stage: Stage| stage.round() > 0;
        is_repeated(stage)
            && !is_repeated(other)
            && self.tasks.rounds.as_ref().is_some_and(|rounds| !rounds.finished)
    }

    /// The map and reduce stages that have tasks left, and all that they read.
    pub fn ready(self) -> Vec<Stage> {
        let mut settled =
            Vec::from_iter(self.tasks.previous_round.iter().flat_map(|step| step.id().stages()));
        let mut ready = Vec::new();
        for stage in self.tasks.parallel() {
            if self
                .upstream(stage)
                .iter()
                .all(|read| settled.contains(read) && !self.is_inside_for(*read, stage))
            {
                if self.tasks[stage].is_complete() { &mut settled } else { &mut ready }.push(stage);
            }
        }
        ready
    }

    /// The stages that read what `stage` wrote, or what came of that.
    pub fn downstream(self, stage: Stage) -> Vec<Stage> {
        let mut reached = vec![stage];
        for later in self.tasks.parallel() {
            if self.upstream(later).iter().any(|read| reached.contains(read)) {
                reached.push(later);
            }
        }
        reached.split_off(1)
    }

    /// The stages whose output the first task of `stage` is to delete: those that its own upstream was the last to read.
    pub fn unneeded(self, stage: Stage) -> Vec<Stage> {
        let is_needed = |read: Stage| {
            let is_waiting =
                |reader: Stage| !self.tasks[reader].is_complete() || self.is_inside_for(reader, read);
            self.is_fed(read)
                || self
                    .tasks
                    .parallel()
                    .any(|reader| is_waiting(reader) && self.upstream(reader).contains(&read))
        };
        let mut stages =
            Vec::from_iter(self.upstream(stage).into_iter().flat_map(|read| self.upstream(read)));
        stages.retain(|read| {
            read.step().is_some_and(|step| [0, self.round()].contains(&step.round)) && !is_needed(*read)
        });
        // A round's first stage frees what is left of the two before it.
        let repeated = || self.tasks.steps.iter().filter(|step| step.round > 0);
        if repeated().next().is_some_and(|first| stage == Stage::Map(first.id())) {
            for (step, back) in
                repeated().flat_map(|step| [(step, 1), (step, 2)]).filter(|(step, back)| step.round > *back)
            {
                let id = StepId { round: step.round - back, ..step.id() };
                stages.extend(
                    [Stage::Map(id), Stage::Reduce(id)]
                        .into_iter()
                        .filter(|old| self.is_fed(*old) == (back == 2)),
                );
            }
        }
        stages.sort_unstable();
        stages.dedup();
        stages
    }

    /// Whether the round after that of `stage` reads it.
    pub fn is_fed(self, stage: Stage) -> bool {
        let Some(round) = stage.step().filter(|step| step.round > 0).map(|step| step.round + 1) else {
            return false;
        };
        let repeated = self.tasks.steps.iter().filter(|step| step.round > 0);
        let mut next = repeated
            .map(|step| StepId { round, ..step.id() })
            .flat_map(|id| [Stage::Map(id), Stage::Reduce(id)]);
        next.any(|reader| self.pipeline.upstream(reader, round).contains(&stage))
    }
}

/// Gives each step the tasks that the plan has counted.
pub(super) fn lay_out(pipeline: &Pipeline, counts: TaskCounts, tasks: &mut Stages) {
    let of = |total| StageTasks { total, ..StageTasks::default() };
    for ((&number, step), reducers) in pipeline.steps.iter().zip(counts.reducers) {
        let (name, round) = (step.spec.name.clone(), pipeline.id(number, 1).round);
        match number {
            0 => tasks.reduce = of(reducers),
            _ => tasks.steps.push(StepTasks {
                name,
                number,
                round,
                reduce: of(reducers),
                ..StepTasks::default()
            }),
        }
    }
    for (number, total) in counts.merges {
        tasks
            .get_mut(Stage::Merge(StepId { round: 0, number }))
            .into_iter()
            .for_each(|merge| *merge = of(total));
    }
    count_maps(pipeline, &counts.splits, tasks, u32::from(pipeline.repeat.is_some()));
    if pipeline.repeat.is_some() {
        tasks.splits = counts.splits;
    }
    tasks.publish.total = 1;
}

/// A step has a map task for each split that it reads, and for each task whose result it reads.
pub(super) fn count_maps(pipeline: &Pipeline, splits: &[u32], tasks: &mut Stages, round: u32) {
    for (&number, step) in &pipeline.steps {
        let id = pipeline.id(number, round);
        let counts = step.from.iter().map(|source| match pipeline.origin(source, id, round) {
            Origin::Input(index) => splits.get(index).copied().unwrap_or_default(),
            Origin::Results(stages, _) => stages.into_iter().map(|stage| tasks[stage].total).sum(),
        });
        let total = counts.fold(0, u32::saturating_add);
        tasks.get_mut(Stage::Map(id)).into_iter().for_each(|map| map.total = total);
    }
}
