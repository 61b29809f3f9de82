//! A job's spec with its names, paths and fields resolved.

use slatemill_crds::stream::{Graph, Reader, Step};
use slatemill_crds::{Job, StreamJob, StreamJobSpec};
use slatemill_input::Pattern;
use slatemill_store::{Location, expand};

use crate::fault::{Fault, Result};
use crate::kafka::TopicInput;
use crate::parse::Parser;
use crate::state::StateFolder;

/// How long an `Idempotency-Key` is remembered, in running time.
const KEYS_TTL: std::time::Duration = std::time::Duration::from_secs(24 * 3600);

pub struct Plan {
    pub spec: StreamJobSpec,
    pub graph: Graph,
    pub root: Location,
    pub state: StateFolder,
    /// One for each source.
    pub parsers: Vec<Parser>,
    /// For each source, the files that it reads, if it reads files.
    pub inputs: Vec<Option<Input>>,
    /// For each source, the topic that it reads, if it reads one.
    pub topics: Vec<Option<TopicInput>>,
    /// The folder of each `files` sink, and lastly that of the dead letters.
    pub sinks: Vec<Location>,
    /// One for each sink.
    pub outlets: Vec<Outlet>,
}

/// Where a sink's events go, by its index among the sinks of its kind.
#[derive(Clone, Copy)]
pub enum Outlet {
    Folder(usize),
    Topic(usize),
}

/// The files of a source.
pub struct Input {
    pub pattern: Pattern,
    /// What `startAfter` is measured from: the path as far as its first wildcard's folder.
    pub folder: Location,
}

impl Plan {
    pub fn new(job: &StreamJob, root: &str) -> Result<Self> {
        if let Some(problem) = job.problems().first() {
            return Err(Fault::job(problem));
        }
        let graph = Graph::of(&job.spec).map_err(|_| Fault::job("the graph is not valid"))?;
        let state = Self::state_folder(job, root)?;
        let root = Location::parse(root)?;
        let (mut sinks, mut outlets) = (Vec::new(), Vec::new());
        for sink in &job.spec.sinks {
            if let Some(files) = &sink.files {
                outlets.push(Outlet::Folder(sinks.len()));
                sinks.push(root.resolve(&expanded(job, &files.path)?)?);
            } else {
                outlets.push(Outlet::Topic(outlets.len() - sinks.len()));
            }
        }
        sinks.push(state.dead_letters()?);

        let (mut parsers, mut inputs) = (Vec::new(), Vec::new());
        for (source, streams) in job.spec.sources.iter().zip(&graph.sources) {
            let readers = &graph.stream(streams.outputs[0]).readers;
            parsers.push(
                Parser::new(source, readers.iter().any(|reader| matches!(reader, Reader::Updater(_))))
                    .map_err(|error| Fault::job(format!("source {:?}: {error}", source.name)))?,
            );
            let input = source
                .files
                .as_ref()
                .map(|files| Input::new(&root, &expanded(job, &files.path)?))
                .transpose()?;
            for folder in &sinks {
                let written = folder.join(&state.sink_file(0, 0, 0))?;
                if input.as_ref().is_some_and(|input| input.pattern.matches(&written)) {
                    let cause =
                        format!("source {:?} would read what the job writes to {folder}", source.name);
                    return Err(Fault::job(format!("{cause}; give them separate folders")));
                }
            }
            inputs.push(input);
        }
        let topics =
            job.spec.sources.iter().map(|source| TopicInput::of(job, source)).collect::<Result<_>>()?;
        Ok(Self { spec: job.spec.clone(), graph, root, state, parsers, inputs, topics, sinks, outlets })
    }

    /// Needs nothing of the spec but `state.path`, so that a job with a broken graph can still publish.
    pub fn state_folder(job: &StreamJob, root: &str) -> Result<StateFolder> {
        let path = Location::parse(root)?.resolve(&expanded(job, &job.state_path())?)?;
        let uid = job.metadata.uid.as_deref().ok_or_else(|| Fault::job("the job has no UID"))?;
        Ok(StateFolder::new(&path, uid)?)
    }

    pub fn dead_letter_sink(&self) -> usize {
        self.sinks.len() - 1
    }

    /// Everything that keeps slates: the updaters, then for each source a ledger of the files that it has read or the
    /// idempotency keys that it has seen. That of a Kafka source stays empty.
    pub fn tables(&self) -> Vec<slatemill_slates::Step> {
        let updaters = self.updaters().map(|(_, step)| slatemill_slates::Step {
            name: step.name.clone(),
            ttl: step.ttl.map(|ttl| ttl.0),
        });
        let ledgers = self.spec.sources.iter().map(|source| match source.files {
            Some(_) => slatemill_slates::Step { name: format!("{FILES_LEDGER}{}", source.name), ttl: None },
            None => {
                slatemill_slates::Step { name: format!("{KEYS_LEDGER}{}", source.name), ttl: Some(KEYS_TTL) }
            }
        });
        updaters.chain(ledgers).collect()
    }

    pub fn updaters(&self) -> impl Iterator<Item = (usize, &Step)> {
        self.spec.steps.iter().enumerate().filter(|(_, step)| step.update.is_some())
    }

    /// The index in [`Self::tables`] of an updater.
    pub fn table(&self, step: usize) -> usize {
        self.updaters().take_while(|(index, _)| *index < step).count()
    }

    /// The index in [`Self::tables`] of a source's ledger.
    pub fn ledger(&self, source: usize) -> usize {
        self.updaters().count() + source
    }
}

/// Ledgers are stored under names that no step can have.
pub const FILES_LEDGER: &str = "$files/";
pub const KEYS_LEDGER: &str = "$keys/";

impl Input {
    fn new(root: &Location, path: &str) -> Result<Self> {
        let wildcard = path.find(['*', '?', '[', '{']);
        let plain = wildcard.map_or(path, |at| &path[..path[..at].rfind('/').map_or(0, |slash| slash + 1)]);
        Ok(Self { pattern: Pattern::new(root, path)?, folder: root.resolve(plain)? })
    }
}

/// Only variables that the job lists may appear in its paths.
fn expanded(job: &StreamJob, path: &str) -> Result<String> {
    let listed = |name: &str| job.spec.common.env.iter().any(|variable| variable.name == name);
    Ok(expand(path, |name| std::env::var(name).ok().filter(|_| listed(name)))?)
}
