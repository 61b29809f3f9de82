//! The list of what a failed job has kept. It may name attempts of the failed jobs before it, which stay in their folders.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use slatemill_protocol::batch::Stage;

use crate::stages::job_plan::Plan;
use crate::stages::reuse::digest_worker;
use crate::task::record::Digest;
use crate::task::work_folder::{KeptAttempt, WorkFolder, if_intact, load_if_intact, writer_of};
use crate::task::{Result, TaskContext};

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct KeptWork {
    /// Of the binary that did the work.
    pub worker: Digest,
    pub attempts: Vec<KeptAttempt>,
}

impl KeptWork {
    /// The list in a job's `folder`, if it has one.
    pub fn load(task: &TaskContext<'_>, folder: &WorkFolder) -> Result<Option<Self>> {
        task.wait(load_if_intact(task.stores, &folder.kept_work()?))
    }

    /// What the grant of a clean task says to keep. A job that failed before it had a plan passes on what it was `handed`.
    pub fn select(task: &TaskContext<'_>, handed: Option<&Self>) -> Result<Self> {
        let Some(keep) = &task.grant.keep else { return Ok(Self::default()) };
        if !keep.iter().any(|(stage, _)| *stage == Stage::Plan) {
            return Ok(handed.cloned().unwrap_or_default());
        }
        let location = task.work.plan(task.grant.plan)?;
        let plan = task.wait(async { if_intact(Plan::load(task.stores, &location).await) })?;
        let Some(work) = plan.map(|plan| plan.laid_out(&task.work)) else { return Ok(Self::default()) };
        let noted = task.wait(task.stores.list(&work.outcomes()?))?;
        let noted = BTreeSet::from_iter(noted.iter().filter_map(|object| writer_of(&object.location)));
        let own = |id| KeptAttempt {
            job: work.job().into(),
            id,
            spreads_runs: work.spreads_runs,
            may_have_lost: false,
        };
        let mut attempts = Vec::new();
        for (stage, done) in keep {
            for id in task.grant.winners(*stage).filter(|id| done.contains(id.task.index)) {
                if let Some(adopted) = work.kept(id) {
                    attempts.push(adopted.clone());
                } else if noted.contains(&id) {
                    attempts.push(own(id));
                }
            }
        }
        // Status no longer says who won in earlier rounds, so every attempt that ended is kept.
        let has_rounds = keep.iter().any(|(stage, _)| stage.round() > 0);
        let is_past = |stage: Stage| {
            has_rounds
                && (1..task.grant.round).contains(&stage.round())
                && keep.iter().all(|(it, _)| *it != stage)
        };
        attempts.extend(noted.iter().filter(|id| is_past(id.task.stage)).copied().map(own));
        attempts
            .extend(work.adopted.iter().filter(|(id, _)| is_past(id.stage)).map(|(_, kept)| kept.clone()));
        let worker = if attempts.is_empty() { Digest::new() } else { digest_worker()? };
        Ok(Self { worker, attempts })
    }

    /// The UIDs of the jobs whose folders hold it.
    pub fn jobs(&self) -> BTreeSet<&str> {
        self.attempts.iter().map(|kept| kept.job.as_str()).collect()
    }
}
