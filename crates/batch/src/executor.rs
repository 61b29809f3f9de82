//! The entry point, and what a worker's attempts share.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use parking_lot::Mutex;
use slatemill_crds::batch::{Pipeline, Step};
use slatemill_crds::{MapReduceJob, MapReduceJobSpec};
use slatemill_functions::Functions;
use slatemill_ownership::Owner;
use slatemill_protocol::batch::{Attempt, AttemptOutput, Grant, Stage};
use slatemill_protocol::{Failure, FailureKind, Settings};
use slatemill_sdk::panic_message;
use slatemill_store::{Location, Stores};

use crate::io::run::RunReader;
use crate::shuffle::collect::MapBuffers;
use crate::stages::code::InstalledCode;
use crate::stages::job_plan::Plan;
use crate::stages::plan::Planner;
use crate::stages::sources::Sources;
use crate::stages::tables::TableCache;
use crate::stages::{clean, map, publish, reduce};
use crate::task::work_folder::WorkFolder;
use crate::task::{AttemptHandle, FunctionFactory, Result, TaskContext, TaskError};

/// The part of a worker's memory, as one in so many, that holds the indexes of runs.
const INDEX_SHARE: usize = 16;
/// And the part that one table may take, outside the budget. Its pages are those of a file, and the system can drop them.
const TABLE_SHARE: usize = 2;

/// Runs one job's attempts. A worker has one, and calls it from up to `settings.threads` threads.
pub struct Executor {
    owner: Owner,
    spec: MapReduceJobSpec,
    /// Empty if the spec is invalid, and then nothing but cleaning is granted.
    pipeline: Pipeline,
    settings: Settings,
    stores: Stores,
    functions: Functions,
    code: InstalledCode,
    runs: RunReader,
    tables: TableCache,
    /// The bytes that one attempt may hold.
    attempt_memory: usize,
    map_buffers: MapBuffers,
    plan: Mutex<Option<(Attempt, Arc<Plan>)>>,
}

impl Executor {
    /// Does no I/O. Whatever is wrong with the job is reported by its attempts.
    pub fn new(job: &MapReduceJob, settings: &Settings, stores: Stores, functions: Functions) -> Self {
        let index_memory = settings.memory.bytes() / INDEX_SHARE;
        if settings.durable {
            functions.keep_packages_in(&settings.scratch);
        }
        Self {
            pipeline: Pipeline::of(&job.spec).unwrap_or_default(),
            code: InstalledCode::new(settings.durable),
            tables: TableCache::new(settings.memory.bytes() / TABLE_SHARE),
            owner: Owner::of(job, &settings.work),
            spec: job.spec.clone(),
            settings: settings.clone(),
            stores,
            functions,
            runs: RunReader::new(index_memory),
            attempt_memory: (settings.memory.bytes() - index_memory) / settings.threads.max(1),
            map_buffers: MapBuffers::default(),
            plan: Mutex::default(),
        }
    }

    /// Runs one attempt to its end, or until `handle` is cancelled.
    pub fn run(&self, grant: &Grant, handle: &AttemptHandle) -> Result<AttemptOutput, Failure> {
        match catch_unwind(AssertUnwindSafe(|| self.run_stage(grant, handle))) {
            Ok(Ok(output)) => Ok(output),
            Ok(Err(TaskError::Lost(lost))) => Ok(AttemptOutput { lost, ..AttemptOutput::default() }),
            Ok(Err(TaskError::Failed(failure))) => Err(failure),
            Err(panic) => {
                let failure = Failure::new(FailureKind::Attempt, "Rust code panicked");
                Err(failure.with_detail(panic_message(&*panic)))
            }
        }
    }

    fn run_stage(&self, grant: &Grant, handle: &AttemptHandle) -> Result<AttemptOutput> {
        let (stage, no_step) = (grant.id.task.stage, Step::default());
        let task = &TaskContext {
            grant,
            pipeline: &self.pipeline,
            step: stage.step().and_then(|step| self.pipeline.steps.get(&step.number)).unwrap_or(&no_step),
            id: grant.id,
            handle,
            spec: &self.spec,
            stores: &self.stores,
            root: Location::parse(&self.settings.root)?,
            work: WorkFolder(Location::parse(&self.settings.work)?),
            scratch_folder: &self.settings.scratch,
            memory: self.attempt_memory,
        };
        if !matches!(stage, Stage::Map(_)) {
            self.map_buffers.free();
        }
        let (functions, job_id, code, runs, tables) =
            (&self.functions, &self.owner.uid[..], &self.code, &self.runs, &self.tables);
        match stage {
            Stage::Plan => return Planner { task, functions, job_id, code, runs, tables }.run(),
            Stage::Publish => {
                return publish::run(task, &self.owner, &*self.plan(task, grant.plan)?)
                    .map(|()| AttemptOutput::default());
            }
            Stage::Clean => return clean::run(task, &self.owner).map(|()| AttemptOutput::default()),
            Stage::Map(_) | Stage::Reduce(_) => clean::free_unneeded(task)?,
        }
        let sources = Sources { task, plan: &*self.plan(task, grant.plan)?, runs };
        let mut functions = FunctionFactory::new(functions, task, job_id, Vec::new());
        code.install(task, &functions, &sources.plan.code)?;
        functions.info.tables =
            task.step.tables.iter().map(|table| tables.get(sources, *table)).collect::<Result<_>>()?;
        if matches!(stage, Stage::Map(_)) {
            map::run(sources, &functions, &self.map_buffers)
        } else {
            reduce::run(sources, &functions)
        }
    }

    fn plan(&self, task: &TaskContext<'_>, attempt: Attempt) -> Result<Arc<Plan>> {
        let mut cached = self.plan.lock();
        if let Some((_, plan)) = cached.as_ref().filter(|(writer, _)| *writer == attempt) {
            return Ok(plan.clone());
        }
        let plan = Arc::new(task.wait(Plan::load(&self.stores, &task.work.plan(attempt)?))?);
        *cached = Some((attempt, plan.clone()));
        Ok(plan)
    }
}
