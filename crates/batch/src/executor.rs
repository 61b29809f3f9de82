//! The entry point, and what a worker's attempts share.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use slatemill_crds::batch::{LargeKey, Pipeline, SlowTask, Step};
use slatemill_crds::{MapReduceJob, MapReduceJobSpec, SAMPLE_ANNOTATION};
use slatemill_functions::Functions;
use slatemill_ownership::Owner;
use slatemill_protocol::batch::{Attempt, AttemptId, AttemptOutput, Grant, Stage, TaskId};
use slatemill_protocol::{Failure, FailureKind, Findings, Settings};
use slatemill_sdk::panic_message;
use slatemill_store::{Location, Stores};

use crate::io::run::RunReader;
use crate::shuffle::collect::MapBuffers;
use crate::stages::code::InstalledCode;
use crate::stages::job_plan::Plan;
use crate::stages::plan::Planner;
use crate::stages::reuse::{Cache, LazyIdentity, run_or_reuse};
use crate::stages::sources::Sources;
use crate::stages::tables::TableCache;
use crate::stages::{check, clean, map, mend, merge, publish, reduce};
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
    identity: LazyIdentity,
    sample: Option<u64>,
    mends: Option<String>,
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
            identity: LazyIdentity::new(job, settings.durable),
            sample: job
                .metadata
                .annotations
                .as_ref()
                .and_then(|all| all.get(SAMPLE_ANNOTATION)?.parse().ok()),
            mends: job.mends().map(String::from),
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

    /// Uses the time in which another worker makes the plan. Under `reuse` there may be no query left to run.
    pub fn warm_up(&self) {
        let MapReduceJobSpec { common, reuse, .. } = &self.spec;
        let mut functions = self.pipeline.steps.values().flat_map(|step| step.spec.functions());
        let is_in_place = common.code.is_none() && common.pip.is_empty();
        if is_in_place && reuse.is_none() && functions.any(|(_, function)| function.sql.is_some()) {
            self.functions.warm_up_sql();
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

    /// Says what would run if it `explains`, and otherwise checks what can be checked before a run.
    pub fn inspect(&self, explains: bool) -> Findings {
        let id = AttemptId { task: TaskId { stage: Stage::Plan, index: 0 }, attempt: Attempt::FIRST };
        let (grant, handle, step) =
            (Grant::new(id, Duration::MAX), AttemptHandle::new(|| true), Step::default());
        let found = self.context(&grant, &handle, &step).and_then(|task| match explains {
            true => self.planner(&task).explain(),
            false => check::run(&self.planner(&task)),
        });
        found.map_err(|error| match error {
            TaskError::Failed(failure) => failure.reveal().to_owned(),
            TaskError::Lost(_) => "an object in the cache is damaged".into(),
        })
    }

    fn context<'a>(
        &'a self,
        grant: &'a Grant,
        handle: &'a AttemptHandle,
        no_step: &'a Step,
    ) -> Result<TaskContext<'a>> {
        Ok(TaskContext {
            grant,
            pipeline: &self.pipeline,
            step: grant
                .id
                .task
                .stage
                .step()
                .and_then(|step| self.pipeline.steps.get(&step.number))
                .unwrap_or(no_step),
            id: grant.id,
            handle,
            spec: &self.spec,
            stores: &self.stores,
            root: Location::parse(&self.settings.root)?,
            work: WorkFolder::new(Location::parse(&self.settings.work)?),
            scratch_folder: &self.settings.scratch,
            memory: self.attempt_memory,
            recorder: None,
            sample: self.sample,
            mends: self.mends.as_deref(),
        })
    }

    fn planner<'a>(&'a self, task: &'a TaskContext<'a>) -> Planner<'a> {
        let Self { functions, code, runs, tables, identity, .. } = self;
        let slots = u64::from(self.spec.common.most_workers()) * self.settings.threads as u64;
        Planner { task, functions, job_id: &self.owner.uid, code, runs, tables, identity, slots }
    }

    fn run_stage(&self, grant: &Grant, handle: &AttemptHandle) -> Result<AttemptOutput> {
        let (stage, no_step) = (grant.id.task.stage, Step::default());
        let task = &self.context(grant, handle, &no_step)?;
        if !matches!(stage, Stage::Map(_)) {
            self.map_buffers.free();
        }
        match stage {
            Stage::Plan => return self.planner(task).run(),
            Stage::Clean => return clean::run(task, &self.owner),
            _ => {}
        }
        let (plan, job) = (&*self.plan(task, grant.plan)?, &self.owner.uid[..]);
        let task = &TaskContext { work: plan.laid_out(&task.work), ..task.clone() };
        if stage == Stage::Publish {
            return publish::run(task, &self.owner, plan).map(|()| AttemptOutput::default());
        }
        clean::free_unneeded(task)?;
        self.code.install(task, &FunctionFactory::new(&self.functions, task, job, Vec::new()), &plan.code)?;
        let sources = Sources { task, plan, runs: &self.runs };
        let identity = self.identity.get(task, &self.functions, &plan.code)?;
        let mut output = match Cache::of(task)? {
            Some(cache) => run_or_reuse(sources, (&cache, identity, job), |task| {
                self.run_functions(Sources { task, ..sources })
            })?,
            None => mend::run_and_note(sources, identity, || self.run_functions(sources))?,
        };
        let mut timings = handle.timings();
        let input = if let Stage::Map(_) = stage { sources.describe_share() } else { String::new() };
        timings.slowest =
            vec![SlowTask { task: task.id.task.to_string(), millis: timings.total_millis(), input }];
        let named = |key| LargeKey { task: task.id.task.to_string(), ..key };
        timings.largest_keys =
            std::mem::take(&mut output.timings.largest_keys).into_iter().map(named).collect();
        Ok(AttemptOutput { timings, ..output })
    }

    fn run_functions(&self, sources: Sources<'_>) -> Result<AttemptOutput> {
        let task = sources.task;
        let mut functions = FunctionFactory::new(&self.functions, task, &self.owner.uid, Vec::new());
        if let Stage::Merge(_) = task.id.task.stage {
            return merge::run(sources, &functions, &self.map_buffers);
        }
        functions.info.tables =
            task.step.tables.iter().map(|table| self.tables.get(sources, *table)).collect::<Result<_>>()?;
        match task.id.task.stage {
            Stage::Map(_) => map::run(sources, &functions, &self.map_buffers),
            _ => reduce::run(sources, &functions),
        }
    }

    fn plan(&self, task: &TaskContext<'_>, attempt: Attempt) -> Result<Arc<Plan>> {
        let mut cached = self.plan.lock();
        if let Some((_, plan)) = cached.as_ref().filter(|(writer, _)| *writer == attempt) {
            return Ok(plan.clone());
        }
        let plan = Arc::new(task.wait(Plan::load(&self.stores, &task.work.plan(attempt)?))?);
        self.runs.add_records(plan.reused_records());
        *cached = Some((attempt, plan.clone()));
        Ok(plan)
    }
}
