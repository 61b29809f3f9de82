//! What a task notes for a mended job, and the name by which that job knows it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use slatemill_protocol::Counters;
use slatemill_protocol::batch::{AttemptOutput, Stage, TaskId};

use crate::io::output::part_name;
use crate::stages::job_plan::Plan;
use crate::stages::reuse::{Identity, StageNames, TaskName};
use crate::stages::sources::Sources;
use crate::task::record::{Digest, TaskRecord, digest};
use crate::task::work_folder::save;
use crate::task::{Result, TaskContext};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Outcome {
    pub name: Digest,
    /// As from [`Names::destination`], if it has uploads.
    pub destination: Option<Digest>,
    /// Whether it has a list of files.
    pub has_files: bool,
    pub counters: Counters,
    pub warnings: Vec<String>,
}

/// Names the tasks of one stage as `reuse` does, but covers of other stages only which they are and how many tasks they have. So a name holds
/// only where all that the task read is adopted too.
pub(super) struct Names<'a> {
    stage: Stage,
    names: StageNames<'a>,
    /// The paths of the outputs, and the name of the stage's first part if it writes any.
    paths: (Digest, Option<String>),
}

impl<'a> Names<'a> {
    /// `task` is as for [`StageNames::new`], and `count` gives the number of tasks of an earlier stage.
    pub fn new(
        task: &TaskContext<'_>,
        (plan, identity): (&'a Plan, &Identity),
        stage: Stage,
        count: impl Fn(Stage) -> u32,
    ) -> Result<Self> {
        let records = |read: Stage| {
            let step = read
                .step()
                .map(|id| (task.pipeline.steps.get(&id.number).map(|step| &step.spec.name), id.round));
            let tasks = count(read);
            let version = Some(digest((step, read.kind(), tasks)));
            let record = TaskRecord { version, ..TaskRecord::default() };
            Ok(vec![Some(Arc::new(record)); tasks as usize])
        };
        let names = StageNames::new(task, (plan, identity), stage, &records)?;
        let output =
            task.step.writes.filter(|_| stage.step().is_some_and(|id| task.step.last_stage(id) == stage));
        let part = output.map(|output| part_name(0, names.tasks(), &task.pipeline.outputs[output].1));
        let folders = [Some(0), output].map(|output| Some(&plan.outputs.get(output?)?.output));
        Ok(Self { stage, names, paths: (digest(folders), part) })
    }

    pub fn tasks(&self) -> u32 {
        self.names.tasks()
    }

    /// It covers the task's index, which functions can see.
    pub fn name(&self, index: u32) -> Option<TaskName> {
        self.names.name(index).map(|own| TaskName { name: digest((own.name, index)), ..own })
    }

    /// Covers the paths of the task's uploads, which cannot be changed. It has some if it writes a part, or `has_files`.
    pub fn destination(&self, index: u32, has_files: bool) -> Option<Digest> {
        (has_files || self.paths.1.is_some())
            .then(|| digest((TaskId { stage: self.stage, index }, &self.paths)))
    }
}

/// `run` does the task's work.
pub(crate) fn run_and_note(
    Sources { task, plan, .. }: Sources<'_>,
    identity: &Identity,
    run: impl FnOnce() -> Result<AttemptOutput>,
) -> Result<AttemptOutput> {
    let TaskId { stage, index } = task.id.task;
    let names = Names::new(task, (plan, identity), stage, |read| task.grant.winners(read).count() as u32)?;
    let name = || names.name(index).map(|it| it.name);
    let (before, output) = (name(), run()?);
    // A file that was rewritten meanwhile has another name by now.
    if let Some(name) = name().filter(|now| before.as_ref() == Some(now)) {
        let AttemptOutput { has_files, counters, warnings, .. } = output.clone();
        let outcome =
            Outcome { name, destination: names.destination(index, has_files), has_files, counters, warnings };
        task.wait(save(task.stores, &task.work.outcome(task.id)?, &outcome))?;
    }
    Ok(output)
}
