//! `slatemill run`: the operator's actor with a file as its status store, and child processes as its workers.

pub mod data;
mod driver;
pub mod environment;
pub mod inspect;
pub mod kinds;
pub mod prepare;
mod proxy;
mod rerun;
mod sample;
mod server;
pub mod state;
mod tracebacks;
mod workers;

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use futures::future::join_all;
use futures::{FutureExt, TryFutureExt};
use indicatif::MultiProgress;
use slatemill_coordinator::BatchCoordinator;
use slatemill_coordinator::stream::StreamCoordinator;
use slatemill_crds::AnyJob;
use slatemill_dashboard::JobCache;
use slatemill_store::Location;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use self::driver::{RunContext, interrupted};
use self::prepare::LocalSetting;
pub use self::prepare::RunOptions;
use self::proxy::Proxy;
use self::server::Server;
use self::state::{RunFolder, temporary_folder};
pub use self::workers::WORKER_COMMAND;
use crate::cluster::StoredJob;
use crate::error::{Error, usage};
use crate::terminal::{Stdout, program, say};

pub async fn run(options: RunOptions) -> Result<(), Error> {
    let root = locate_root(&options.root)?;
    let mut file = options.source.load()?;
    file.instantiate_schedules(options.date)?;
    let temporary = (options.explain || options.sample.is_some()).then(temporary_folder).transpose()?;
    let home = temporary.as_ref().map(|folder| folder.path().into());
    let home = home.or(options.state.clone()).unwrap_or_else(|| default_home(&root));
    let (workers, worker_bin) =
        (options.workers.or(options.sample.map(|_| 1)), options.worker_bin.as_deref());
    let setting =
        LocalSetting { root: &root, workers, worker_bin, has_files: !options.source.files.is_empty() };
    let mut jobs = Result::<Vec<_>, _>::from_iter(setting.jobs(&file, &home).await?).map_err(Error::Usage)?;

    if options.explain {
        for job in &jobs {
            let AnyJob::Batch(_) = job else { return Err(usage!("--explain: {job} has no tasks to reuse")) };
            let lines = inspect::inspect(job, setting, true)
                .await?
                .map_err(|cause| Error::Failed(format!("{job}: {cause}")))?;
            Stdout::print(format_args!("{job}\n  {}", lines.join("\n  ")))?;
        }
        return Ok(());
    }
    if let Some(records) = options.sample {
        let outputs = sample::redirect(&mut jobs, records, &home)?;
        run_jobs(jobs, &options, root, &home).await?;
        return sample::print(&outputs).await;
    }
    let names = Vec::from_iter(jobs.iter().map(AnyJob::name));
    let result = run_jobs(jobs, &options, root, &home).await;
    if let Some(format) = options.output.filter(|_| !matches!(result, Err(Error::Usage(_)))) {
        let ended = names.iter().filter_map(|name| state::read_any(&home.join(name)).transpose());
        format.print(&ended.map(|job| job.map(StoredJob::from)).collect::<Result<Vec<_>, _>>()?, false)?;
    }
    result
}

pub fn locate_root(given: &str) -> Result<Location, Error> {
    let root = locate(given)?;
    if root.as_path().is_some_and(|path| !path.is_dir()) {
        return Err(usage!("--root: {given} is not a folder"));
    }
    Ok(root)
}

pub fn default_home(root: &Location) -> PathBuf {
    root.as_path().unwrap_or(".".as_ref()).join(".slatemill")
}

async fn run_jobs(jobs: Vec<AnyJob>, options: &RunOptions, root: Location, home: &Path) -> Result<(), Error> {
    let phases = prepare::prerequisites(&jobs, home)?;
    let folders: Vec<_> =
        jobs.iter().map(|job| RunFolder::lock(home, &job.name())).collect::<Result<_, _>>()?;
    let afresh = match options.replace {
        true => jobs.iter().map(|job| matches!(job, AnyJob::Batch(_))).collect(),
        false => rerun::afresh(&jobs, &folders, &root).await?,
    };
    let cache = JobCache::default();
    let proxy = Proxy::open(&jobs, options.listen, &cache, home).await?;

    let run = RunContext {
        root,
        worker_bin: options.worker_bin.clone(),
        server: Server::start().await?,
        bars: MultiProgress::new(),
        tracebacks: Default::default(),
        cache: proxy.is_some().then_some(cache),
        phases: watch::Sender::new(phases),
        stop: CancellationToken::new(),
    };
    let drivers = jobs.into_iter().zip(folders).zip(afresh).map(|((job, folder), afresh)| {
        let listen = proxy.as_ref().and_then(|proxy| proxy.worker_address(&job.name()));
        let driver = match job {
            AnyJob::Batch(job) => {
                driver::run::<BatchCoordinator>(&run, *job, folder, afresh, listen).boxed_local()
            }
            AnyJob::Stream(job) => {
                driver::run::<StreamCoordinator>(&run, *job, folder, afresh, listen).boxed_local()
            }
        };
        driver.inspect_err(|_| run.stop.cancel())
    });
    let mut results = tokio::select! {
        results = join_all(drivers) => results,
        error = interruptions(&run) => return Err(error),
    };
    if let Some(proxy) = proxy {
        let failure = results
            .iter()
            .find_map(|result| result.as_ref().err().filter(|it| matches!(it, Error::Failed(_))));
        if let Some(failure) = failure.filter(|_| options.listen.is_some() && std::io::stdin().is_terminal())
        {
            let headline = failure.to_string();
            say(format_args!(
                "{}\nthe dashboard stays up; press Ctrl-C to end",
                headline.lines().next().unwrap_or_default()
            ));
            stop_signal().await?;
        }
        proxy.close().await;
        say(format_args!("to open this run again: {} ui --state {}", program(), home.display()));
    }
    // The jobs that a failure stopped are not the news.
    results.sort_by_key(|result| matches!(result, Err(Error::Interrupted(_))));
    results.into_iter().collect()
}

/// A folder as the command line gives it.
pub fn locate(folder: &str) -> Result<Location, Error> {
    if folder.contains("://") { Location::parse(folder) } else { Location::local(folder.as_ref()) }
        .map_err(Error::usage)
}

/// Asks the jobs to stop at the first Ctrl-C or SIGTERM, and ends at the second.
async fn interruptions(run: &RunContext) -> Error {
    if let Err(error) = stop_signal().await {
        return error;
    }
    run.bars.suspend(|| say("stopping, and keeping the progress; press Ctrl-C again to stop at once"));
    run.stop.cancel();
    stop_signal().await.err().unwrap_or_else(|| interrupted("the run"))
}

async fn stop_signal() -> Result<(), Error> {
    let listen = |kind| signal(kind).map_err(Error::io("cannot handle signals"));
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    tokio::select! { _ = interrupt.recv() => Ok(()), _ = terminate.recv() => Ok(()) }
}
