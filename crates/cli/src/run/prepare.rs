//! What a cluster would supply to a job, supplied from the job file and the command line instead.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use slatemill_crds::{AnyJob, Code, Form, Job, MapReduceJob, Phase};
use slatemill_store::{Durability, Location, Stores};

use super::state::{self, ROOT_ANNOTATION};
use super::{environment, rerun};
use crate::error::{Error, usage};
use crate::jobfile::{JobFile, JobSource};
use crate::output_format::Format;

#[derive(clap::Args)]
pub struct RunOptions {
    #[command(flatten)]
    pub source: JobSource,
    /// The folder or s3://bucket/prefix that bare paths are relative to.
    #[arg(long, value_name = "DIR", default_value = ".")]
    pub root: String,
    /// The folder for status and intermediate files [default: .slatemill in a local root, else in this folder]
    #[arg(long, value_name = "DIR")]
    pub state: Option<PathBuf>,
    /// How many worker processes each job gets, in place of its `workers` or `autoscale`.
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1000))]
    pub workers: Option<u32>,
    /// Where to serve the dashboard and a stream's HTTP routes [default: 127.0.0.1:8080 with an http source]
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<SocketAddr>,
    /// Your own worker binary, for `rust` functions.
    #[arg(long, value_name = "PATH")]
    pub worker_bin: Option<PathBuf>,
    /// The date for which to run a schedule's job [default: that of its last due time]
    #[arg(long, value_name = "DATE")]
    pub date: Option<jiff::civil::Date>,
    /// Start MapReduceJobs afresh, and keep nothing of an earlier run.
    #[arg(long)]
    pub replace: bool,
    /// Run nothing, and say which tasks would run, which would be reused, and why.
    #[arg(long, conflicts_with_all = ["sample", "output", "listen"])]
    pub explain: bool,
    /// Run on the first N records of each input, and print the result instead of publishing it.
    #[arg(long, value_name = "N", conflicts_with_all = ["state", "output"], value_parser = clap::value_parser!(u64).range(1..))]
    pub sample: Option<u64>,
    /// Print the jobs with their final status.
    #[arg(short, long, value_name = "FORMAT")]
    pub output: Option<Format>,
}

/// What the command line says of how jobs run here.
#[derive(Clone, Copy)]
pub struct LocalSetting<'a> {
    pub root: &'a Location,
    pub workers: Option<u32>,
    pub worker_bin: Option<&'a Path>,
    /// Whether --file was given, which stands in for a ConfigMap that the file lacks.
    pub has_files: bool,
}

impl LocalSetting<'_> {
    /// The file's jobs, each ready to run here or with why it cannot. Their code is kept in `home`.
    pub async fn jobs(self, file: &JobFile, home: &Path) -> Result<Vec<Result<AnyJob, String>>, Error> {
        let mut stored = None;
        if let Some(code) = &file.code {
            let stores = Stores::new(tokio::runtime::Handle::current(), Durability::Unsynced);
            stored = Some(Code { path: code.store(&stores, &Location::local(home)?).await?.to_string() });
        }
        let prepared = file.jobs.iter().map(|entry| {
            let mut job = entry.job.clone();
            let common = match &mut job {
                AnyJob::Batch(job) => job.common_mut(),
                AnyJob::Stream(job) => job.common_mut(),
            };
            common.code = stored.clone().or(common.code.take());
            let prepared = match &mut job {
                AnyJob::Batch(job) => prepare(&mut **job, self, &file.config_maps)
                    .and_then(|()| rerun::note_code(job, self.worker_bin)),
                AnyJob::Stream(job) => prepare(&mut **job, self, &file.config_maps),
            };
            prepared.map_err(|cause| format!("{job}: {cause}")).map(|()| job)
        });
        Ok(prepared.collect())
    }
}

fn prepare(
    job: &mut impl Job,
    setting: LocalSetting<'_>,
    config_maps: &BTreeMap<String, ConfigMap>,
) -> Result<(), String> {
    let rust = job.functions().into_iter().find(|(_, function)| matches!(function.form(), Form::Rust(_)));
    if let (Some((field, function)), None) = (rust, setting.worker_bin) {
        return Err(format!("{field}: {function} is in your own worker binary; name it with --worker-bin"));
    }
    job.annotations_mut().insert(ROOT_ANNOTATION.into(), setting.root.to_string());
    let spec = job.common_mut();
    if let Some(workers) = setting.workers {
        (spec.workers, spec.autoscale) = (workers, None);
    }
    if spec.most_workers() == 0 {
        return Err("spec.workers: nothing would run with 0; give --workers".into());
    }
    for name in std::mem::take(&mut spec.files_from).into_iter().map(|from| from.config_map) {
        if let Some(map) = config_maps.get(&name) {
            let own = std::mem::take(&mut spec.files);
            spec.files = map.data.clone().into_iter().flatten().chain(own).collect();
        } else if !setting.has_files {
            let fix = format!("add ConfigMap {name} to the job file, or give its files with --file");
            return Err(format!("spec.filesFrom: {fix}"));
        }
    }
    environment::of(spec).map(drop)
}

/// The starting phase of every job named in an `after`: in this file, or completed by an earlier run.
pub fn prerequisites(jobs: &[AnyJob], home: &Path) -> Result<BTreeMap<String, Phase>, Error> {
    let batch_jobs = jobs.iter().filter(|job| matches!(job, AnyJob::Batch(_)));
    let mut phases = BTreeMap::from_iter(batch_jobs.map(|job| (job.name(), Phase::Pending)));
    for (job, name) in jobs.iter().flat_map(|job| job.common().after.iter().map(move |name| (job, name))) {
        if !phases.contains_key(name) {
            if !has_completed(home, name)? {
                let cause = format!("MapReduceJob {name} is not in this file and has not completed here");
                return Err(usage!("{job}: spec.after: {cause}"));
            }
            phases.insert(name.clone(), Phase::Succeeded);
        }
    }
    Ok(phases)
}

pub fn has_completed(home: &Path, name: &str) -> Result<bool, Error> {
    let status = state::read::<MapReduceJob>(&home.join(name))?.and_then(|job| job.status);
    Ok(status.is_some_and(|status| status.common.phase == Phase::Succeeded))
}
