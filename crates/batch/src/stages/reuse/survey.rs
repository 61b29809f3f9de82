//! The plan's look into the cache, stage by stage, for as far as results that are there let it name the next tasks.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use slatemill_protocol::batch::{BYTES_REUSED, ReusedTasks, Stage, TASKS_REUSED, TaskId, TaskSet};
use slatemill_store::Location;

use super::cache::{Cache, Entry};
use super::identity::Identity;
use super::naming::{Recipe, StageNames};
use crate::io::winners::REQUESTS_AT_ONCE;
use crate::stages::job_plan::Plan;
use crate::task::record::{Digest, TaskRecord, digest};
use crate::task::{Result, TaskContext, TaskMetrics};

pub(crate) struct Survey {
    /// Those that come before any round.
    pub(super) stages: BTreeMap<Stage, SurveyedStage>,
}

pub(super) struct SurveyedStage {
    /// Under this, the cache has the recipe with which the stage last ran.
    pub key: Digest,
    pub recipe: Recipe,
    pub tasks: Vec<SurveyedTask>,
    /// Whether all that its tasks' names rest on is settled too.
    is_firm: bool,
}

pub(super) struct SurveyedTask {
    pub found: Option<Entry>,
    pub is_named: bool,
    pub file: Option<Location>,
    pub has_several_files: bool,
    input_bytes: u64,
}

type Records = BTreeMap<TaskId, Arc<TaskRecord>>;

impl SurveyedStage {
    /// The results that need no task, by its index.
    fn settled(&self) -> impl Iterator<Item = (u32, &Entry)> {
        let found = (0..).zip(&self.tasks).filter_map(|(index, task)| Some((index, task.found.as_ref()?)));
        found.filter(|(_, entry)| self.is_firm && entry.files.is_empty())
    }
}

impl Survey {
    /// What is found is kept for longer if it `is_used`.
    pub fn take(
        task: &TaskContext<'_>,
        plan: &Plan,
        cache: &Cache,
        identity: &Identity,
        is_used: bool,
    ) -> Result<Self> {
        let (pipeline, mut stages) = (task.pipeline, BTreeMap::<Stage, SurveyedStage>::new());
        for (number, step) in pipeline.steps.iter().take_while(|(_, step)| !step.is_repeated) {
            let (task, id) = (&TaskContext { step, ..task.clone() }, pipeline.id(*number, 0));
            for stage in id.stages() {
                let record =
                    |task: &SurveyedTask| task.found.as_ref().map(|entry| Arc::new(entry.record.clone()));
                let records =
                    |read| Ok(stages.get(&read).iter().flat_map(|read| &read.tasks).map(record).collect());
                let names = &StageNames::new(task, (plan, identity), stage, &records)?;
                let look_up = async |index| {
                    let name = names.name(index);
                    let found = match &name {
                        Some(name) => cache.find(&name.name, is_used).await?,
                        None => None,
                    };
                    task.handle.note_activity();
                    let (is_named, input_bytes) = (name.is_some(), name.map_or(0, |name| name.input_bytes));
                    Ok::<_, slatemill_store::Error>(SurveyedTask {
                        found,
                        is_named,
                        file: names.pieces_of(index).first().map(|piece| piece.object.location.clone()),
                        has_several_files: names.pieces_of(index).len() > 1,
                        input_bytes,
                    })
                };
                let tasks = task.wait(
                    stream::iter(0..names.tasks()).map(look_up).buffered(REQUESTS_AT_ONCE).try_collect(),
                )?;
                // A result that is found with files may turn out damaged, and a round cannot go back for one that is lost.
                let is_sure = |read: &Stage| {
                    stages.get(read).is_none_or(|it| {
                        it.settled().count() == it.tasks.iter().flat_map(|task| &task.found).count()
                    })
                };
                let is_firm = !names.is_tentative
                    && pipeline.repeat.is_none()
                    && pipeline.upstream(stage, 0).iter().all(is_sure);
                let key = digest(("recipe", &step.spec.name, stage.kind()));
                stages.insert(stage, SurveyedStage { key, recipe: names.recipe.clone(), tasks, is_firm });
            }
        }
        stages.retain(|_, stage| !stage.tasks.is_empty());
        Ok(Self { stages })
    }

    /// Notes each stage's recipe, so that a later explanation can say what has changed.
    pub fn remember(&self, task: &TaskContext<'_>, cache: &Cache) -> Result {
        let note = async |SurveyedStage { key, recipe, .. }: &SurveyedStage| {
            let (last, objects) = cache.read::<Recipe>(key).await?.unwrap_or_default();
            cache.keep(key, &objects).await?;
            if last == *recipe { Ok(()) } else { cache.write(key, recipe).await }
        };
        task.wait(stream::iter(self.stages.values()).map(note).buffered(REQUESTS_AT_ONCE).try_collect())
    }

    /// The tasks that need no lease: their records, and their indexes by stage. What they counted goes to `metrics`.
    pub fn settled(&self, metrics: &TaskMetrics) -> (Records, Vec<ReusedTasks>) {
        let (mut records, mut sets) = (BTreeMap::new(), BTreeMap::<Stage, TaskSet>::new());
        [TASKS_REUSED, BYTES_REUSED].into_iter().for_each(|name| metrics.count(name, 0));
        for (&stage, surveyed) in &self.stages {
            for (index, entry) in surveyed.settled() {
                metrics.count_reused(
                    &entry.counters,
                    &entry.warnings,
                    surveyed.tasks[index as usize].input_bytes,
                );
                records.insert(TaskId { stage, index }, Arc::new(entry.record.clone()));
                sets.entry(stage).or_default().insert(index);
            }
        }
        let reused = |(stage, tasks)| ReusedTasks {
            stage,
            tasks,
            with_files: TaskSet::default(),
            counters: [].into(),
        };
        (records, sets.into_iter().map(reused).collect())
    }
}
