//! The job's `code` and `pip` on this worker. The leader fixes their versions, and checkpoints keep those. It all blocks.

use std::io::Write;
use std::path::PathBuf;

use parking_lot::Mutex;
use slatemill_assets::{CodeInstaller, InstallHost};
use slatemill_functions::{CancelToken, Functions, PackageRequest, TaskInfo};
use slatemill_protocol::Settings;
use slatemill_sdk::batch::{BlockSink, Lines, Output};
use slatemill_state::CodePin;
use slatemill_store::{Error, Location, Stores, if_found};

use crate::error::{EpochError, Result};
use crate::plan::Plan;

pub struct CodeCache {
    /// With the job's `files` alone.
    base: Functions,
    stores: Stores,
    scratch: PathBuf,
    /// Whether packages go to the bucket too, because this worker's disk does not last.
    shares_packages: bool,
    installed: Mutex<Option<(CodePin, Functions)>>,
}

impl CodeCache {
    pub fn new(base: Functions, stores: &Stores, settings: &Settings) -> Self {
        let (stores, scratch) = (stores.clone(), settings.scratch.clone());
        Self { base, stores, scratch, shares_packages: settings.durable, installed: Mutex::default() }
    }

    /// What the next epoch runs. Packages are resolved again only if `pip` or the archive differs from the `last`.
    pub fn pin(&self, plan: &Plan, last: Option<&CodePin>, cancel: &CancelToken) -> Result<Option<CodePin>> {
        let head = |location: &Location| {
            let found = if_found(self.stores.block_on(self.stores.head(location)))?;
            found.ok_or_else(|| EpochError::job(format!("code.path: {location} does not exist")))
        };
        let archive = plan.code.as_ref().map(head).transpose()?;
        let mut pin = CodePin { archive, pip: plan.spec.common.pip.clone(), packages: None };
        if let Some(last) = last.filter(|last| (&last.archive, &last.pip) == (&pin.archive, &pin.pip)) {
            return Ok(Some(last.clone()));
        }
        if !pin.pip.is_empty() {
            let functions = self.install(plan, Some(&pin), cancel)?;
            pin.packages = Some(self.installer(plan, &functions, cancel).resolve(&pin.pip)?);
        }
        Ok(Some(pin).filter(|pin| *pin != CodePin::default()))
    }

    /// The job's functions, with that code in place.
    pub fn install(&self, plan: &Plan, pin: Option<&CodePin>, cancel: &CancelToken) -> Result<Functions> {
        let Some(pin) = pin else { return Ok(self.base.clone()) };
        let mut installed = self.installed.lock();
        if let Some((_, functions)) = installed.as_ref().filter(|(own, _)| own == pin) {
            return Ok(functions.clone());
        }
        let functions = self.base.fork(&self.scratch).map_err(EpochError::transient)?;
        if self.shares_packages {
            functions.keep_packages_in(&self.scratch);
        }
        let installer = self.installer(plan, &functions, cancel);
        pin.archive.iter().try_for_each(|archive| installer.add_code(archive))?;
        pin.packages.iter().try_for_each(|packages| installer.add_packages(packages))?;
        *installed = Some((pin.clone(), functions.clone()));
        Ok(functions)
    }

    fn installer<'a>(
        &'a self,
        plan: &'a Plan,
        functions: &'a Functions,
        cancel: &'a CancelToken,
    ) -> CodeInstaller<'a, EpochHost<'a>> {
        let (stores, shared) = (&self.stores, self.shares_packages.then_some(&plan.root));
        CodeInstaller {
            host: EpochHost { functions, stores, cancel },
            functions,
            stores,
            scratch: &self.scratch,
            shared,
        }
    }
}

struct EpochHost<'a> {
    functions: &'a Functions,
    stores: &'a Stores,
    cancel: &'a CancelToken,
}

impl InstallHost for EpochHost<'_> {
    type Error = EpochError;

    fn ask(&self, request: PackageRequest, packages: &str) -> Result<String> {
        let (mut answer, task) = (
            Answer(String::new(), self.cancel),
            TaskInfo { attempt_id: "pip".into(), ..TaskInfo::default() },
        );
        let mut out = Output::new(&mut answer);
        let asked = self.functions.packages(request, packages, &task, &mut out).and_then(|()| out.finish());
        self.keep_alive()?;
        asked.map(|_| answer.0).map_err(|error| {
            let cause = error.summary().unwrap_or("the packages of `pip` cannot be installed");
            if error.is_of_job() { EpochError::job(cause) } else { EpochError::transient(cause) }
        })
    }

    fn store(&self, location: &Location, fill: impl FnOnce(&mut dyn Write) -> Result) -> Result {
        let mut writer = self.stores.writer(location)?;
        fill(&mut writer)?;
        writer.finish().map(drop).map_err(Error::into)
    }

    fn keep_alive(&self) -> Result {
        if self.cancel.is_cancelled() { Err(EpochError::OVER) } else { Ok(()) }
    }
}

struct Answer<'a>(String, &'a CancelToken);

impl BlockSink for Answer<'_> {
    fn write(&mut self, lines: Lines<'_>) -> slatemill_sdk::Result {
        self.0 += &String::from_utf8_lossy(lines.as_bytes());
        Ok(())
    }

    fn is_cancelled(&self) -> bool {
        self.1.is_cancelled()
    }
}
