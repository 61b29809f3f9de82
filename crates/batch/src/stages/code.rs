//! Puts a job's `code` and `pip` in place on a worker, in the versions that the plan fixed.

use std::io::Write;

use parking_lot::Mutex;
use slatemill_assets::{CodeInstaller, InstallHost};
use slatemill_functions::PackageRequest;
use slatemill_sdk::batch::Lines;
use slatemill_store::Location;

use super::job_plan::PlannedCode;
use crate::io::upload;
use crate::task::{FunctionCall, FunctionFactory, RecordSink, Result, TaskContext, TaskEffects, TaskError};

pub(crate) struct InstalledCode {
    /// What is in place.
    installed: Mutex<PlannedCode>,
    /// Whether packages go to the bucket too, because this worker's disk does not last.
    shares_packages: bool,
}

impl InstalledCode {
    pub fn new(shares_packages: bool) -> Self {
        Self { installed: Mutex::default(), shares_packages }
    }

    /// Fixes the versions, and installs them.
    pub fn plan(&self, task: &TaskContext<'_>, functions: &FunctionFactory<'_>) -> Result<PlannedCode> {
        let mut code = PlannedCode::default();
        if let Some(archive) = &task.spec.common.code {
            let location = task.resolve(&archive.path)?;
            code.archive =
                Some(task.wait(async { task.stores.head(&location).await.map_err(TaskError::input) })?);
        }
        if !task.spec.common.pip.is_empty() {
            self.install(task, functions, &code)?;
            let known = self.installed.lock().packages.clone();
            code.packages = Some(
                known.map_or_else(|| self.installer(task, functions).resolve(&task.spec.common.pip), Ok)?,
            );
        }
        self.install(task, functions, &code).map(|()| code)
    }

    pub fn install(
        &self,
        task: &TaskContext<'_>,
        functions: &FunctionFactory<'_>,
        code: &PlannedCode,
    ) -> Result {
        let mut installed = loop {
            task.handle.keep_alive()?;
            if let Some(installed) = self.installed.try_lock_for(std::time::Duration::from_millis(100)) {
                break installed;
            }
        };
        let differs = installed.archive.iter().any(|own| code.archive.as_ref() != Some(own))
            || installed.packages.iter().zip(&code.packages).any(|(own, planned)| own != planned);
        if differs {
            return Err(TaskError::job(
                "its code or packages changed while the job was being planned; run it anew",
            ));
        }
        if let Some(archive) = code.archive.as_ref().filter(|_| installed.archive.is_none()) {
            self.installer(task, functions).add_code(archive)?;
            installed.archive = Some(archive.clone());
        }
        if let Some(packages) = code.packages.as_ref().filter(|_| installed.packages.is_none()) {
            self.installer(task, functions).add_packages(packages)?;
            installed.packages = Some(packages.clone());
        }
        Ok(())
    }

    fn installer<'a>(
        &self,
        task: &'a TaskContext<'a>,
        factory: &'a FunctionFactory<'a>,
    ) -> CodeInstaller<'a, TaskHost<'a>> {
        CodeInstaller {
            host: TaskHost { task, factory },
            functions: factory.functions,
            stores: task.stores,
            scratch: task.scratch_folder,
            shared: self.shares_packages.then_some(&task.root),
        }
    }
}

struct TaskHost<'a> {
    task: &'a TaskContext<'a>,
    factory: &'a FunctionFactory<'a>,
}

impl InstallHost for TaskHost<'_> {
    type Error = TaskError;

    fn ask(&self, request: PackageRequest, packages: &str) -> Result<String> {
        let Self { task, factory } = self;
        let (effects, mut answer) = (TaskEffects::new(task, &[]), String::new());
        let python = slatemill_crds::Function { python: Some(String::new()), ..Default::default() };
        let call = FunctionCall::new(Some(&python), task.handle, &effects);
        call.run(&mut answer, |out| {
            factory
                .functions
                .packages(request, packages, &factory.info, out)
                .map_err(|error| call.task_error(error))
        })?;
        Ok(answer)
    }

    fn store(&self, location: &Location, fill: impl FnOnce(&mut dyn Write) -> Result) -> Result {
        upload::store(self.task, location, u64::MAX, fill).map(drop)
    }

    fn keep_alive(&self) -> Result {
        self.task.handle.keep_alive()
    }
}

impl RecordSink for String {
    fn take(&mut self, lines: Lines<'_>) -> Result {
        *self += &String::from_utf8_lossy(lines.as_bytes());
        Ok(())
    }
}
