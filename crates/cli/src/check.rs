//! `slatemill check`: what would stop a job, found before it runs.

use std::path::{Path, PathBuf};

use indicatif::HumanBytes;
use slatemill_crds::AnyJob;
use slatemill_protocol::Findings;

use crate::cluster::{ClusterOptions, JobKind};
use crate::error::Error;
use crate::jobfile::{JobEntry, JobFile, JobSource};
use crate::run::inspect::inspect;
use crate::run::prepare::{LocalSetting, has_completed};
use crate::run::state::temporary_folder;
use crate::run::{default_home, locate_root};
use crate::terminal::say;

/// What etcd takes by default, less room for status.
const LARGEST_JOB: usize = (1536 - 256) << 10;
/// `kubectl apply` keeps a copy of the document in an annotation.
const LARGEST_APPLIED_JOB: usize = 256 << 10;

#[derive(clap::Args)]
pub struct CheckOptions {
    #[command(flatten)]
    source: JobSource,
    /// The folder that bare paths are relative to. Inputs that are there have their columns checked.
    #[arg(long, value_name = "DIR", default_value = ".")]
    root: String,
    /// Your own worker binary, to check `rust` functions.
    #[arg(long, value_name = "PATH")]
    worker_bin: Option<PathBuf>,
    /// Check only the fields, as the cluster would. Nothing is imported, installed or read.
    #[arg(long)]
    fields_only: bool,
}

pub async fn run(options: CheckOptions, flags: &ClusterOptions) -> Result<(), Error> {
    let mut file = options.source.load()?;
    let schedules = file
        .schedules
        .iter()
        .map(|it| format!("ScheduledMapReduceJob {}", kube::ResourceExt::name_any(&it.schedule)));
    let titles = Vec::from_iter(file.jobs.iter().map(|entry| entry.job.to_string()).chain(schedules));
    if options.fields_only {
        titles.iter().for_each(|title| say(format_args!("{title} is valid")));
        return Ok(());
    }
    file.instantiate_schedules(None)?;
    let (root, folder) = (locate_root(&options.root)?, temporary_folder()?);
    let has_files = !options.source.files.is_empty();
    let setting =
        LocalSetting { root: &root, workers: Some(1), worker_bin: options.worker_bin.as_deref(), has_files };
    let mut faults = Vec::new();
    for ((entry, prepared), title) in
        file.jobs.iter().zip(setting.jobs(&file, folder.path()).await?).zip(titles)
    {
        let inspected = match prepared {
            Ok(job) => inspect(&job, setting, false).await?,
            Err(cause) => {
                Ok(vec![format!("only its fields were checked, since it cannot run here: {cause}")])
            }
        };
        let awaited = check_after(&entry.job, &file, &default_home(&root), flags).await?;
        let before = faults.len();
        for findings in [check_size(entry), inspected, awaited] {
            match findings {
                Ok(notes) => notes.iter().for_each(|note| say(format_args!("note: {title}: {note}"))),
                Err(fault) => faults.push(format!("{title}: {fault}")),
            }
        }
        if faults.len() == before {
            say(format_args!("{title} is valid"));
        }
    }
    if faults.is_empty() { Ok(()) } else { Err(Error::Usage(faults.join("\n"))) }
}

fn check_size(entry: &JobEntry) -> Findings {
    let size = entry.document.to_string().len();
    let found = format!("spec.files makes it {}", HumanBytes(size as u64));
    match size {
        _ if size > LARGEST_JOB => {
            Err(format!("{found}, which is too large for a cluster; give the code with --code"))
        }
        _ if size > LARGEST_APPLIED_JOB => {
            Ok(vec![format!("{found}, which needs submit or kubectl apply --server-side")])
        }
        _ => Ok(Vec::new()),
    }
}

/// Asks the cluster only about names that are neither in the file nor known from a run here.
async fn check_after(
    job: &AnyJob,
    file: &JobFile,
    home: &Path,
    flags: &ClusterOptions,
) -> Result<Findings, Error> {
    for name in &job.common().after {
        let is_it = |entry: &JobEntry| matches!(entry.job, AnyJob::Batch(_)) && entry.job.name() == *name;
        if file.jobs.iter().any(is_it) || has_completed(home, name)? {
            continue;
        }
        let on_cluster = async {
            let cluster = flags.connect().await?;
            let namespace = job.meta().namespace.as_deref().unwrap_or(&cluster.namespace);
            cluster.in_namespace(namespace).job(JobKind::Batch, name).await
        };
        let there = match on_cluster.await {
            Ok(Some(_)) => continue,
            Ok(None) => "is not on the cluster".into(),
            Err(error) => format!("no cluster could be asked ({error})"),
        };
        return Ok(Err(format!(
            "spec.after: MapReduceJob {name} is not in this file, has not completed here, and {there}"
        )));
    }
    Ok(Ok(Vec::new()))
}
