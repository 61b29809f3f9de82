//! What a cluster would supply to a job, supplied from the job file and the command line instead.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;

use k8s_openapi::api::core::v1::EnvVar;
use kube::ResourceExt;
use regex::{Captures, Regex};
use slatemill_crds::stream::Http;
use slatemill_crds::{CommonSpec, Form, Job, MapReduceJob, Phase};
use slatemill_store::Location;

use super::Options;
use super::state::{self, ROOT_ANNOTATION};
use crate::error::Error;
use crate::jobfile::AnyJob;

/// The file's jobs, ready to run here.
pub fn jobs(options: &Options, root: &Location) -> Result<Vec<AnyJob>, Error> {
    let mut file = options.source.load()?;
    for job in &mut file.jobs {
        let (title, prepared) = (
            job.to_string(),
            match job {
                AnyJob::Batch(job) => prepare(&mut **job, options, root, &file.config_maps),
                AnyJob::Stream(job) => prepare(&mut **job, options, root, &file.config_maps),
            },
        );
        prepared.map_err(|cause| Error::Usage(format!("{title}: {cause}")))?;
    }
    Ok(file.jobs)
}

fn prepare(
    job: &mut impl Job,
    options: &Options,
    root: &Location,
    config_maps: &BTreeMap<String, BTreeMap<String, String>>,
) -> Result<(), String> {
    let rust = job.functions().into_iter().find(|(_, function)| matches!(function.form(), Form::Rust(_)));
    if let (Some((field, function)), None) = (rust, &options.worker_bin) {
        return Err(format!("{field}: {function} is in your own worker binary; name it with --worker-bin"));
    }
    job.annotations_mut().insert(ROOT_ANNOTATION.into(), root.to_string());
    let spec = job.common_mut();
    spec.workers = options.workers.unwrap_or(spec.workers);
    if spec.workers == 0 {
        return Err("spec.workers: nothing would run with 0; give --workers".into());
    }
    for name in std::mem::take(&mut spec.files_from).into_iter().map(|from| from.config_map) {
        match config_maps.get(&name) {
            Some(files) => {
                spec.files = files.clone().into_iter().chain(std::mem::take(&mut spec.files)).collect()
            }
            None if options.source.files.is_empty() => {
                return Err(format!(
                    "spec.filesFrom: add ConfigMap {name} to the job file, or give its files with --file"
                ));
            }
            None => {}
        }
    }
    environment(spec).map(drop)
}

/// The variables that a job adds to its workers' environment. One with `valueFrom` is taken from this process's, and so
/// is never written to the state folder.
pub fn environment(spec: &CommonSpec) -> Result<BTreeMap<String, String>, String> {
    let storage = spec.storage.clone().unwrap_or_default();
    let own = [("AWS_ENDPOINT_URL_S3", storage.endpoint), ("AWS_REGION", storage.region)];
    let mut env: BTreeMap<_, _> = own
        .into_iter()
        .filter_map(|(name, value)| Some((name.into(), value.filter(|value| !value.is_empty())?)))
        .collect();
    for EnvVar { name, value, value_from } in &spec.env {
        let value = match value_from {
            None => expand(value.as_deref().unwrap_or_default(), &env),
            Some(_) => std::env::var(name).map_err(|_| {
                format!("spec.env: {name} has valueFrom, which needs a cluster; export {name}, or give --env")
            })?,
        };
        env.insert(name.clone(), value);
    }
    Ok(env)
}

/// As in a container: `$(NAME)` is an earlier variable if there is one, and `$$` is `$`.
fn expand(value: &str, earlier: &BTreeMap<String, String>) -> String {
    let Ok(reference) = Regex::new(r"\$\$|\$\(([^)]*)\)") else { return value.into() };
    let replace = |found: &Captures| match found.get(1) {
        Some(name) => earlier.get(name.as_str()).cloned().unwrap_or_else(|| found[0].into()),
        None => "$".into(),
    };
    reference.replace_all(value, replace).into()
}

/// The starting phase of every job named in an `after`: in this file, or completed by an earlier run.
pub fn prerequisites(jobs: &[AnyJob], home: &Path) -> Result<BTreeMap<String, Phase>, Error> {
    let mut phases: BTreeMap<_, _> = jobs
        .iter()
        .filter(|job| matches!(job, AnyJob::Batch(_)))
        .map(|job| (job.name(), Phase::Pending))
        .collect();
    for (job, name) in jobs.iter().flat_map(|job| job.common().after.iter().map(move |name| (job, name))) {
        if !phases.contains_key(name) {
            let earlier = state::read::<MapReduceJob>(&home.join(name))?.and_then(|job| job.status);
            if earlier.is_none_or(|status| status.common.phase != Phase::Succeeded) {
                let cause = format!(
                    "{job}: spec.after: MapReduceJob {name} is not in this file and has not completed here"
                );
                return Err(Error::Usage(cause));
            }
            phases.insert(name.clone(), Phase::Succeeded);
        }
    }
    let mut blocked: Vec<_> = jobs.iter().collect();
    while let Some(free) =
        blocked.iter().position(|job| !blocked.iter().any(|other| job.common().after.contains(&other.name())))
    {
        blocked.swap_remove(free);
    }
    match blocked.first() {
        Some(job) => {
            Err(Error::Usage(format!("{job}: spec.after: the jobs wait for each other in a circle")))
        }
        None => Ok(phases),
    }
}

/// Which batch jobs must not go on from an earlier run, given which are `done`: all, if the file ran to its end, and
/// otherwise those that come after a job that is to run, since they may have read its earlier output.
pub fn afresh(jobs: &[AnyJob], done: &[bool]) -> Vec<bool> {
    let mut afresh = vec![done.iter().all(|done| *done); jobs.len()];
    // The longest chain of `after` has no more links than there are jobs.
    for _ in jobs {
        for (index, job) in jobs.iter().enumerate().filter(|(_, job)| matches!(job, AnyJob::Batch(_))) {
            let is_to_run = |other: usize| afresh[other] || !done[other];
            afresh[index] |= (0..jobs.len())
                .any(|other| job.common().after.contains(&jobs[other].name()) && is_to_run(other));
        }
    }
    afresh
}

/// The stream that serves HTTP, and where. There is one address, so it goes to the first that takes posts.
pub fn listener(jobs: &[AnyJob], given: Option<SocketAddr>) -> Result<Option<(String, SocketAddr)>, Error> {
    let streams =
        || jobs.iter().filter_map(|job| if let AnyJob::Stream(job) = job { Some(job) } else { None });
    let posted = streams().find(|job| job.spec.sources.iter().any(|source| source.http.is_some()));
    let Some(address) = given.or(posted.map(|_| (Ipv4Addr::LOCALHOST, Http::PORT).into())) else {
        return Ok(None);
    };
    let job =
        posted.or(streams().next()).ok_or_else(|| Error::usage("--listen needs a StreamJob in the file"))?;
    Ok(Some((job.name_any(), address)))
}
