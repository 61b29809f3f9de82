//! Reading a job file as `kubectl apply` and the operator together would.

mod admission;

use std::collections::BTreeMap;
use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::{ConfigMap, EnvVar};
use kube::{Resource, ResourceExt};
use serde_json::Value;
use slatemill_crds::{CommonSpec, Job, MapReduceJob, Problem, StreamJob, yaml};
use slatemill_functions::Role;

use crate::error::Error;

/// A job file, and what the command line adds to its jobs.
#[derive(clap::Args)]
pub struct Source {
    /// A YAML or JSON file of MapReduceJobs and StreamJobs, or - for stdin.
    #[arg(value_name = "FILE")]
    path: PathBuf,
    /// Add a script to each job's `files`.
    #[arg(long = "file", value_name = "PATH")]
    pub files: Vec<PathBuf>,
    /// Set a variable in each job's `env`.
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_variable)]
    env: Vec<(String, String)>,
}

fn parse_variable(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("write it as NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

/// The valid jobs of a file, and the ConfigMaps beside them.
#[derive(Default)]
pub struct JobFile {
    pub jobs: Vec<AnyJob>,
    pub config_maps: BTreeMap<String, BTreeMap<String, String>>,
}

pub enum AnyJob {
    Batch(Box<MapReduceJob>),
    Stream(Box<StreamJob>),
}

impl AnyJob {
    pub fn name(&self) -> String {
        match self {
            Self::Batch(job) => job.name_any(),
            Self::Stream(job) => job.name_any(),
        }
    }

    pub fn common(&self) -> &CommonSpec {
        match self {
            Self::Batch(job) => job.common(),
            Self::Stream(job) => job.common(),
        }
    }

    pub fn common_mut(&mut self) -> &mut CommonSpec {
        match self {
            Self::Batch(job) => job.common_mut(),
            Self::Stream(job) => job.common_mut(),
        }
    }
}

impl fmt::Display for AnyJob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind =
            if matches!(self, Self::Batch(_)) { MapReduceJob::kind(&()) } else { StreamJob::kind(&()) };
        write!(f, "{kind} {}", self.name())
    }
}

impl Source {
    pub fn load(&self) -> Result<JobFile, Error> {
        let name = self.path.display();
        let documents = yaml::documents(&read_text(&self.path)?)
            .map_err(|error| Error::Usage(format!("{name}: {error}")))?;
        let (mut file, mut faults) = (JobFile::default(), Vec::new());
        for (index, document) in documents.iter().enumerate() {
            let title =
                document["metadata"]["name"].as_str().map_or(format!("document {}", index + 1), String::from);
            if let Err(problems) = file.add(document) {
                faults.extend(problems.iter().map(|problem| format!("{name}: {title}: {problem}")));
            }
        }
        if faults.is_empty() && file.jobs.is_empty() {
            faults.push(format!("{name} holds no MapReduceJob or StreamJob"));
        }
        if !faults.is_empty() {
            return Err(Error::Usage(faults.join("\n")));
        }
        for job in &mut file.jobs {
            self.extend(job.common_mut())?;
        }
        Ok(file)
    }

    fn extend(&self, spec: &mut CommonSpec) -> Result<(), Error> {
        for path in &self.files {
            let text = read_text(path)?;
            spec.files.insert(path.file_name().unwrap_or_default().to_string_lossy().into(), text);
        }
        for (name, value) in &self.env {
            let variable = EnvVar { name: name.clone(), value: Some(value.clone()), value_from: None };
            match spec.env.iter_mut().rfind(|variable| variable.name == *name) {
                Some(old) => *old = variable,
                None => spec.env.push(variable),
            }
        }
        Ok(())
    }
}

impl JobFile {
    fn add(&mut self, document: &Value) -> Result<(), Vec<Problem>> {
        let field = |name: &str| document[name].as_str().unwrap_or_default();
        let job = match (field("apiVersion"), field("kind")) {
            (_, "MapReduceJob") => AnyJob::Batch(admit(document, Role::Map, Role::Reduce)?),
            (_, "StreamJob") => AnyJob::Stream(admit(document, Role::StreamMap, Role::Update)?),
            ("v1", "ConfigMap") => {
                let map: ConfigMap = admission::parse(document)?;
                self.config_maps.insert(map.name_any(), map.data.unwrap_or_default());
                return Ok(());
            }
            (version, kind) if kind.is_empty() || version.starts_with("slatemill") => {
                return Err(vec![Problem::new("kind", format!("{kind:?} is not MapReduceJob or StreamJob"))]);
            }
            // A Namespace or a Secret beside a job is the cluster's business.
            _ => return Ok(()),
        };
        if self.jobs.iter().any(|other| other.name() == job.name()) {
            return Err(vec![Problem::new("metadata.name", "another job in this file has it")]);
        }
        self.jobs.push(job);
        Ok(())
    }
}

/// Checks a job as the API server and the operator would, and its built-ins as a worker would.
fn admit<J: Job>(document: &Value, map: Role, other: Role) -> Result<Box<J>, Vec<Problem>> {
    let job: J = admission::admit(document)?;
    let mut problems = job.problems();
    for (field, function) in job.functions() {
        let role = if field.ends_with(".map") { map } else { other };
        problems.extend(
            slatemill_functions::check(function, role)
                .err()
                .map(|error| Problem::new(field, error.to_string())),
        );
    }
    if problems.is_empty() { Ok(Box::new(job)) } else { Err(problems) }
}

fn read_text(path: &Path) -> Result<String, Error> {
    let mut bytes = Vec::new();
    let read = if path == "-" {
        std::io::stdin().read_to_end(&mut bytes)
    } else {
        std::fs::File::open(path).and_then(|mut file| file.read_to_end(&mut bytes))
    };
    read.map_err(|error| Error::Usage(format!("cannot read {}: {error}", path.display())))?;
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into()),
        (_, _, true) => Err(Error::Usage(format!("{} is not valid text; save it as UTF-8", path.display()))),
    }
}
