//! Choosing where a function runs, and building it there.

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use slatemill_crds::{Form, Function};
use slatemill_sdk::batch::{Mapper, Output, Reducer, Table};
use slatemill_sdk::stream::engine::{BatchMap, BatchUpdate};
use slatemill_sdk::{Args, Error, Registry, Result};
use tokio_util::sync::CancellationToken;

use crate::batch::{CommandFunction, ProcessPool, PythonFunction};
use crate::folder::FunctionFolder;
use crate::observer::Observed;
use crate::program::Program;
use crate::{
    FunctionFiles, FunctionObserver, FunctionScope, PackageRequest, Role, StderrObserver, TableFile,
    TaskInfo, stream,
};

/// How long a child process may spend on one event.
pub(crate) const CALL_DEADLINE: Duration = Duration::from_secs(30);

/// Checks a built-in's name and `args`. The other forms can be judged only where they run, and pass.
pub fn check(builtin: &Registry, function: &Function, role: Role) -> Result {
    let Form::Builtin(name) = function.form() else { return Ok(()) };
    let args = args(function);
    match role {
        Role::Map => builtin.build_mapper(name, args).map(drop),
        Role::Reduce => builtin.build_reducer(name, args).map(drop),
        Role::StreamMap => builtin.build_stream_mapper(name, args).map(drop),
        Role::Update => builtin.build_updater(name, args).map(drop),
    }
}

/// Builds a job's functions. Building starts no process. Dropping a function ends those that have its work in hand.
#[derive(Clone)]
pub struct Functions {
    builtin: Arc<Registry>,
    own: Arc<Registry>,
    /// Before the folder, so that its processes end before that goes.
    pool: Arc<ProcessPool>,
    folder: Arc<FunctionFolder>,
    pub(crate) call_deadline: Duration,
    observers: Arc<ObserverFactory>,
    step: String,
    /// Those of a stream. A batch task names its own.
    tables: Vec<Arc<TableFile>>,
}

type ObserverFactory = dyn Fn(FunctionScope<'_>) -> Arc<dyn FunctionObserver> + Send + Sync;

enum Host<'a> {
    Worker(&'a Registry, &'a str),
    Child(Program),
}

impl Functions {
    /// Writes the job's files. It names the functions in `builtin` with `builtin:`, and those in `own` with `rust:`.
    pub fn new(builtin: Registry, own: Registry, files: FunctionFiles<'_>) -> Result<Self> {
        Ok(Self {
            builtin: Arc::new(builtin),
            own: Arc::new(own),
            pool: Arc::default(),
            folder: Arc::new(FunctionFolder::create(files)?),
            call_deadline: CALL_DEADLINE,
            observers: Arc::new(|_| Arc::new(StderrObserver)),
            step: String::new(),
            tables: Vec::new(),
        })
    }

    /// Gives each function that is built the observer that `observers` has for its scope.
    #[must_use]
    pub fn with_observers(
        self,
        observers: impl Fn(FunctionScope<'_>) -> Arc<dyn FunctionObserver> + Send + Sync + 'static,
    ) -> Self {
        Self { observers: Arc::new(observers), ..self }
    }

    #[must_use]
    pub fn of_step(&self, name: &str) -> Self {
        Self { step: name.into(), ..self.clone() }
    }

    #[must_use]
    pub fn with_tables(&self, tables: Vec<Arc<TableFile>>) -> Self {
        Self { tables, ..self.clone() }
    }

    /// The tables as a Rust function gets them.
    pub fn rust_tables(&self) -> Result<Vec<(String, Arc<Table>)>> {
        self.tables.iter().map(|file| Ok((file.name.clone(), file.table()?))).collect()
    }

    /// A copy with files of its own, so that code and packages can be added to it alone.
    pub fn fork(&self, scratch: &Path) -> Result<Self> {
        let files =
            FunctionFiles { scratch, files: &Default::default(), files_from: Some(&self.folder.files()) };
        Ok(Self { pool: Arc::default(), folder: Arc::new(FunctionFolder::create(files)?), ..self.clone() })
    }

    /// Adds the members of a tar archive to the working folder of every process that starts from now on.
    pub fn add_code(&self, archive: impl Read) -> io::Result<()> {
        self.folder.unpack(archive)
    }

    /// The folder with the job's files and code.
    pub fn files(&self) -> std::path::PathBuf {
        self.folder.files()
    }

    /// Has packages installed under `folder`, and not in the user's cache.
    pub fn keep_packages_in(&self, folder: &Path) {
        self.folder.set_variable("slatemill_cache", folder.into());
    }

    /// Puts a folder of packages, and their programs, first for every process that starts from now on.
    pub fn add_packages(&self, folder: &Path) -> Result {
        for (name, first) in [("PYTHONPATH", folder.into()), ("PATH", folder.join("bin"))] {
            let rest = std::env::var_os(name).filter(|rest| !rest.is_empty());
            let all = [first].into_iter().chain(rest.iter().flat_map(std::env::split_paths));
            self.folder.set_variable(name, std::env::join_paths(all)?);
        }
        Ok(())
    }

    /// Has a process load DuckDB now, for the first `sql` task to take. Code and packages must be in place.
    pub fn warm_up_sql(&self) {
        self.pool.start_ahead(&self.batch_host("sql".into(), &["sql"], Arc::new(StderrObserver)));
    }

    /// Has uv do something about `packages`, and writes the answer's lines.
    pub fn packages(
        &self,
        request: PackageRequest,
        packages: &str,
        task: &TaskInfo,
        out: &mut Output<'_>,
    ) -> Result {
        // That process has not got the packages.
        let task = &TaskInfo { is_trial: true, ..task.clone() };
        self.python("pip".into(), &Function::default(), task)
            .ask(json!({"role": request, "packages": packages}), out)
    }

    /// Finds a missing Python module, or a query that cannot be divided among tasks. `part` is the function's field.
    /// If it `imports` the module, it also finds a missing function.
    pub fn check_batch(
        &self,
        function: &Function,
        part: &str,
        imports: bool,
        task: &TaskInfo,
        out: &mut Output<'_>,
    ) -> Result {
        match function.form() {
            Form::Python(_) | Form::Sql(_) => self.python(function.to_string(), function, task).ask(
                json!({"role": "check", "part": part, "imports": imports, "tableNames": task.table_names}),
                out,
            ),
            Form::Builtin(_) | Form::Rust(_) if part == "map" => self.mapper(function, task).map(drop),
            Form::Builtin(_) | Form::Rust(_) => self.reducer(function, task).map(drop),
            Form::Command(_) => Ok(()),
        }
    }

    /// Writes a line if the task's `sql` combiner adds up exactly. `first` is the step's map, or else that combiner.
    pub fn write_if_exact(&self, first: &Function, task: &TaskInfo, out: &mut Output<'_>) -> Result {
        self.python(first.to_string(), first, task).ask(json!({"role": "exact"}), out)
    }

    pub fn mapper(&self, function: &Function, task: &TaskInfo) -> Result<Box<dyn Mapper>> {
        match function.form() {
            Form::Builtin(name) => self.builtin.build_mapper(name, args(function)),
            Form::Rust(name) => self.own.build_mapper(name, args(function)),
            Form::Command(words) => Ok(Box::new(self.command(function, words, task)?)),
            Form::Python(_) | Form::Sql(_) => Ok(Box::new(self.python(function.to_string(), function, task))),
        }
    }

    /// A reduce or combine function for one attempt at `task`.
    pub fn reducer(&self, function: &Function, task: &TaskInfo) -> Result<Box<dyn Reducer>> {
        match function.form() {
            Form::Builtin(name) => self.builtin.build_reducer(name, args(function)),
            Form::Rust(name) => self.own.build_reducer(name, args(function)),
            Form::Command(words) => Ok(Box::new(self.command(function, words, task)?)),
            Form::Python(_) | Form::Sql(_) => Ok(Box::new(self.python(function.to_string(), function, task))),
        }
    }

    fn command(&self, function: &Function, words: &[String], task: &TaskInfo) -> Result<CommandFunction> {
        let observer = (self.observers)(FunctionScope::Attempt(&task.attempt_id));
        CommandFunction::new(Program::command(function, words, &self.folder, observer), task)
    }

    fn python(&self, name: String, function: &Function, task: &TaskInfo) -> PythonFunction {
        let observer = (self.observers)(FunctionScope::Attempt(&task.attempt_id));
        let program = self.batch_host(name, &[], observer.clone());
        PythonFunction::new(program, observer, &self.pool, function, task)
    }

    fn batch_host(&self, name: String, arguments: &[&str], observer: Arc<dyn FunctionObserver>) -> Program {
        const TUNABLES: &str = "GLIBC_TUNABLES";
        let mut program = Program::python(name, ("slatemill_batch.py", arguments), &self.folder, observer);
        // A model ran 4% faster in huge pages.
        if std::env::var_os(TUNABLES).is_none() {
            program.set_env(TUNABLES, "glibc.malloc.hugetlb=1");
        }
        program
    }

    /// A step's map function, for one thread.
    pub fn stream_map(&self, function: &Function, cancel: &CancellationToken) -> Result<Box<dyn BatchMap>> {
        let observer = (self.observers)(FunctionScope::Step(&self.step));
        let map: Box<dyn BatchMap> = match self.stream_host(function, "map", observer.clone())? {
            Host::Worker(registry, name) => registry.build_stream_mapper(name, args(function))?,
            Host::Child(program) => {
                let is_grouped = function.batch.or(function.concurrency).is_some();
                Box::new(stream::Supervisor::new(program, cancel, self.call_deadline).grouped_if(is_grouped))
            }
        };
        Ok(Box::new(Observed(observer, map)))
    }

    /// A step's update function, for one thread.
    pub fn stream_update(
        &self,
        function: &Function,
        cancel: &CancellationToken,
    ) -> Result<Box<dyn BatchUpdate>> {
        self.updater(function, "update", cancel)
    }

    /// A step's merge function, as an updater whose events are slates.
    pub fn stream_merge(
        &self,
        function: &Function,
        cancel: &CancellationToken,
    ) -> Result<Box<dyn BatchUpdate>> {
        self.updater(function, "merge", cancel)
    }

    fn updater(
        &self,
        function: &Function,
        role: &str,
        cancel: &CancellationToken,
    ) -> Result<Box<dyn BatchUpdate>> {
        let observer = (self.observers)(FunctionScope::Step(&self.step));
        let update: Box<dyn BatchUpdate> = match self.stream_host(function, role, observer.clone())? {
            Host::Worker(registry, name) => registry.build_updater(name, args(function))?,
            Host::Child(program) => Box::new(stream::Supervisor::new(program, cancel, self.call_deadline)),
        };
        Ok(Box::new(Observed(observer, update)))
    }

    fn stream_host<'a>(
        &'a self,
        function: &'a Function,
        role: &str,
        observer: Arc<dyn FunctionObserver>,
    ) -> Result<Host<'a>> {
        Ok(match function.form() {
            Form::Builtin(name) => Host::Worker(&self.builtin, name),
            Form::Rust(name) => Host::Worker(&self.own, name),
            Form::Command(words) => {
                let mut program = Program::command(function, words, &self.folder, observer);
                self.tables.iter().try_for_each(|table| table.show_to(&mut program))?;
                Host::Child(program)
            }
            Form::Python(target) => {
                let args = json!(function.args).to_string();
                let Function { batch, concurrency, .. } = function;
                let tables = TableFile::describe(&self.tables);
                let settings =
                    json!({"batch": batch, "concurrency": concurrency, "tables": tables}).to_string();
                let host = ("slatemill_stream.py", &[role, target, &args, &settings][..]);
                Host::Child(Program::python(function.to_string(), host, &self.folder, observer))
            }
            Form::Sql(_) => return Err(Error::public("sql is only for a MapReduceJob")),
        })
    }
}

fn args(function: &Function) -> Args {
    function.args.clone().into_iter().collect()
}
