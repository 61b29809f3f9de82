//! The Slatemill worker. It asks its coordinator for work and does it; it has no access to the Kubernetes API.
//!
//! To run functions written in Rust, build a binary whose `main` hands a registry of them to [`main`], and make it
//! the entrypoint of the job's image.

#![warn(missing_docs)]

mod batch;
mod error;
mod heap;
mod inspect;
mod link;
mod observe;
mod scratch;
mod settings;

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use slatemill_crds::AnyJob;
use slatemill_functions::{FunctionFiles, Functions};
use slatemill_protocol::{JobLog, Launch};
use slatemill_sdk::Registry;
use slatemill_store::{Durability, Stores};
use slatemill_stream::{Services, network::Tcp};
use slatemill_telemetry::LogFormat;
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

#[doc(hidden)]
pub use crate::batch::run_batch;
use crate::error::Error;
use crate::link::HttpLink;
use crate::observe::{Logs, Metrics, Observer};

/// Runs a worker with the functions in `registry`, until it is told to stop. Call it from `main`, and return its result.
///
/// With the arguments `install PATH` it copies its own binary there instead, which is how it gets into any image.
/// With `delete-logs` it deletes its job's stored logs, which the operator has it do when the job is deleted.
pub fn main(registry: Registry) -> ExitCode {
    let shutdown = CancellationToken::new();
    let result = match &std::env::args_os().skip(1).collect::<Vec<_>>()[..] {
        [command, path] if command == "install" => std::env::current_exe()
            .and_then(|own| std::fs::copy(own, path).map(drop))
            .map_err(|error| Error::Io(format!("cannot copy the worker to {}", path.display()), error)),
        [command] if command == "delete-logs" => {
            runtime().and_then(|runtime| runtime.block_on(Logs::delete()))
        }
        _ => run(registry, &shutdown),
    };
    match result {
        // As if SIGTERM had killed it. A pod that exits with 0 has succeeded, and the kubelet then forgets an eviction.
        Ok(()) if shutdown.is_cancelled() && is_in_pod() => ExitCode::from(128 + 15),
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            write_termination_message(&error);
            ExitCode::FAILURE
        }
    }
}

fn is_in_pod() -> bool {
    !settings::launch().is_ok_and(|launch| launch.local_workers.is_some())
}

/// The operator copies this to the job's status. It cannot use the end of the pod's log, which may quote records.
fn write_termination_message(error: &Error) {
    if is_in_pod() {
        let file = File::options().write(true).open(settings::TERMINATION_LOG);
        let _ = file.and_then(|mut file| write!(file, "{error}"));
    }
}

fn runtime() -> Result<Runtime, Error> {
    Runtime::new().map_err(|error| Error::Io("cannot start threads".into(), error))
}

fn run(registry: Registry, shutdown: &CancellationToken) -> Result<(), Error> {
    heap::return_freed_memory();
    let launch = settings::launch()?;
    let format: LogFormat = settings::optional(LogFormat::VARIABLE)?.unwrap_or_default();
    format.start(if launch.local_workers.is_some() { "error,function=info" } else { "info,aws=warn" });

    let scratch = tempfile::tempdir_in(&launch.scratch)
        .map_err(|error| Error::Io(format!("cannot make a folder in {}", launch.scratch.display()), error))?;
    let runtime = runtime()?;
    runtime.spawn(heap::trim_regularly());
    if let Some(inspection) = &launch.inspection {
        return inspect::run(registry, &launch, inspection, scratch.path(), runtime.handle());
    }
    let result = runtime.block_on(async {
        let metrics = Metrics::default();
        let link = HttpLink::new(&launch, settings::name(&launch)?, metrics.coordinator_retries.clone())?;
        let observer = Observer { format, metrics, logs: Logs::start(&launch, &link)? };
        let result = tokio::select! {
            result = serve(registry, &launch, scratch.path(), link, &observer, shutdown.clone()) => result,
            () = orphaned(&launch) => Ok(()),
        };
        observer.logs.flush().await;
        result
    });
    // A function that hangs cannot be interrupted, so no thread is waited for.
    runtime.shutdown_background();
    result
}

async fn serve(
    registry: Registry,
    launch: &Launch,
    scratch: &Path,
    link: HttpLink,
    observer: &Observer,
    shutdown: CancellationToken,
) -> Result<(), Error> {
    cancel_on_termination(shutdown.clone())
        .map_err(|error| Error::Io("cannot handle signals".into(), error))?;
    // With a handler, a write past the limit on a file's size fails as on a full disk, and does not kill the worker.
    let _too_large = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))
        .map_err(|error| Error::Io("cannot handle signals".into(), error))?;
    let Some(job) = shutdown.run_until_cancelled(link.job::<AnyJob>()).await.transpose()? else {
        return Ok(());
    };
    let link = link.with_lease_term(job.common().lease_term());
    let settings = settings::resolve(launch, &job, scratch)?;
    tracing::info!(threads = settings.threads, memory = settings.memory.bytes(), "ready for work");

    let durability = if settings.durable { Durability::Synced } else { Durability::Unsynced };
    let stores = Stores::new(tokio::runtime::Handle::current(), durability);
    if let Some(address) = settings::optional(Launch::METRICS)? {
        tokio::spawn(observer.metrics.clone().serve(address, settings.clone(), stores.clone()));
    }
    let setup = FunctionFiles { scratch, files: &job.common().files, files_from: settings.files.as_deref() };
    let functions = Functions::new(slatemill_builtins::registry(), registry, setup)
        .map_err(|error| Error::Files(error.to_string()))?;
    let functions = functions.with_observers(observer.function_observers());
    let full = CancellationToken::new();
    let scratch = launch.local_workers.is_none().then(|| scratch.into());
    let link = scratch::DiskGuard { link, scratch, full: full.clone() };
    let work = async {
        match job {
            AnyJob::Batch(job) => {
                batch::run(&job, &settings, link, stores, functions, observer, shutdown).await?
            }
            AnyJob::Stream(job) => {
                let (functions, log) = (Arc::new(functions), Arc::new(observer.logs.clone()));
                let services = Services { stores, functions, network: Arc::new(Tcp), log: Some(log) };
                slatemill_stream::run(*job, settings, link, services, shutdown).await?;
            }
        }
        Ok(())
    };
    full.run_until_cancelled(work).await.unwrap_or(Err(Error::DiskFull))
}

fn cancel_on_termination(shutdown: CancellationToken) -> io::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::spawn(async move {
        terminate.recv().await;
        shutdown.cancel();
    });
    Ok(())
}

/// Ends when the local run that started this worker has gone, however it went: it holds the other end of stdin.
async fn orphaned(launch: &Launch) {
    if launch.local_workers.is_none() {
        return std::future::pending().await;
    }
    let _ = tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await;
}
