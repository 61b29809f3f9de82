//! `slatemill slates`: a stream's slates, from its workers or from its newest checkpoint.

mod live;
mod stored;

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use slatemill_crds::stream::Http;
use slatemill_state::CheckpointReader;
use tokio::task::block_in_place;

use self::live::Live;
use crate::cluster::{self, Cluster, JobName};
use crate::error::{Error, failed};
use crate::slate_page::SlateVisitor;
use crate::state_path::StatePath;
use crate::terminal::{Stdout, say};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print one slate as JSON, or several as key<TAB>JSON lines. Exits with 1 when there is none.
    Get {
        /// The name of an update step.
        step: String,
        /// The slates' keys.
        #[arg(required = true, value_name = "KEY")]
        keys: Vec<String>,
        #[command(flatten)]
        from: SlateOrigin,
    },
    /// Print a step's slates in key order, as key<TAB>JSON lines.
    Dump {
        /// The name of an update step.
        step: String,
        #[command(flatten)]
        from: SlateOrigin,
    },
    /// Print a key's open windows, as lines of JSON.
    Windows(LiveKey),
    /// Print a key's items in order, as lines of JSON.
    Items(LiveKey),
    /// Delete a key's slate, timers, items, windows, join state and held events. The step '*' is every step.
    Erase {
        #[command(flatten)]
        key: LiveKey,
        /// Also delete every stored copy: all earlier checkpoints, and the key's dead letters.
        #[arg(long)]
        purge: bool,
    },
}

#[derive(clap::Args)]
pub struct LiveKey {
    /// The name of a step.
    step: String,
    /// The key.
    key: String,
    /// The StreamJob on the cluster. It must be running.
    #[arg(long)]
    job: JobName,
}

impl LiveKey {
    async fn connect(
        &self,
        flags: &cluster::ClusterOptions,
        secret: fn(&Http) -> &Option<String>,
    ) -> Result<Live, Error> {
        let cluster = flags.connect().await?;
        let job = cluster.find_stream(&self.job).await?;
        let live = Live::connect(&cluster, &job, secret(&job.spec.http).as_deref()).await?;
        live.ok_or_else(|| failed!("this needs {} to be running, and it has no worker just now", self.job))
    }
}

#[derive(clap::Args)]
pub struct SlateOrigin {
    /// Read this StreamJob on the cluster: its live slates or, while it has no pods, its checkpoint.
    #[arg(long, required_unless_present = "state", conflicts_with = "state")]
    job: Option<JobName>,
    /// Read the newest checkpoint: from a job's `state.path` (a folder or s3://), or a local run's state folder.
    #[arg(long, value_name = "DIR")]
    state: Option<String>,
}

impl SlateOrigin {
    async fn open(&self, flags: &cluster::ClusterOptions) -> Result<SlateReader, Error> {
        let Some(job) = &self.job else {
            flags.refuse("--state uses no cluster; to read a job there, give --job")?;
            let path = StatePath::in_folder(self.state.as_deref().unwrap_or_default())?;
            return path.newest().await.map(SlateReader::Stored);
        };
        SlateReader::of_job(&flags.connect().await?, job).await
    }
}

pub async fn run(command: Command, flags: &cluster::ClusterOptions) -> Result<(), Error> {
    let (mut out, mut line) = (Stdout::open(), Vec::new());
    let mut print = |key: &str, slate: &[u8]| {
        line.clear();
        slatemill_sdk::stream::write_key(key, &mut line);
        line.push(b'\t');
        line.extend(slate);
        out.line(&line).map(ControlFlow::Continue)
    };
    match &command {
        Command::Get { step, keys, from } if keys.len() == 1 => {
            out.line(&from.open(flags).await?.get(step, &keys[0]).await?)?
        }
        Command::Get { step, keys, from } => {
            let slates = from.open(flags).await?.get_some(step, keys).await?;
            if slates.is_empty() {
                return Err(failed!("step {step} has no slate for any of the keys"));
            }
            slates.iter().try_for_each(|(key, slate)| print(key, slate).map(drop))?;
        }
        Command::Dump { step, from } => from.open(flags).await?.for_each(step, "", print).await?,
        Command::Windows(at) => {
            at.connect(flags, |http| &http.read_token_secret)
                .await?
                .print_windows(&at.step, &at.key, &mut out)
                .await?;
        }
        Command::Items(at) => {
            at.connect(flags, |http| &http.read_token_secret)
                .await?
                .print_items(&at.step, &at.key, &mut out)
                .await?;
        }
        Command::Erase { key: at, purge } => {
            let mut live = at.connect(flags, |http| &http.write_token_secret).await?;
            let number = live.erase(&at.step, &at.key, *purge).await?;
            let earlier = if *purge { "are deleted" } else { "still have it; --purge deletes them" };
            say(format_args!("erased as of checkpoint {number}. Earlier checkpoints {earlier}"));
        }
    }
    out.flush()
}

pub enum SlateReader {
    Live(Live),
    Stored(CheckpointReader),
}

impl SlateReader {
    pub async fn of_job(cluster: &Cluster, name: &JobName) -> Result<Self, Error> {
        let job = cluster.find_stream(name).await?;
        match Live::connect(cluster, &job, job.spec.http.read_token_secret.as_deref()).await? {
            Some(live) => Ok(Self::Live(live)),
            None => StatePath::of_job(cluster, &job).await?.newest().await.map(Self::Stored),
        }
    }

    /// The first `limit` slates whose keys start with `prefix`, each with its JSON.
    pub async fn page(
        &mut self,
        step: &str,
        prefix: &str,
        limit: usize,
    ) -> Result<Vec<(String, String)>, Error> {
        let mut page = Vec::new();
        let take = |key: &str, slate: &[u8]| {
            page.push((key.into(), String::from_utf8_lossy(slate).into()));
            Ok(if page.len() < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        };
        self.for_each(step, prefix, take).await?;
        Ok(page)
    }

    async fn get(&mut self, step: &str, key: &str) -> Result<Vec<u8>, Error> {
        match self {
            Self::Live(live) => live.get(step, key).await,
            Self::Stored(checkpoint) => block_in_place(|| checkpoint.get(step, key))?
                .ok_or_else(|| failed!("step {step} has no slate for {key:?}")),
        }
    }

    /// Those of the keys that have slates, in key order.
    async fn get_some(&mut self, step: &str, keys: &[String]) -> Result<Vec<(String, Vec<u8>)>, Error> {
        match self {
            Self::Live(live) => live.get_some(step, keys).await,
            Self::Stored(checkpoint) => block_in_place(|| {
                let get = |key: &String| Ok(checkpoint.get(step, key)?.map(|slate| (key.clone(), slate)));
                BTreeSet::from_iter(keys).into_iter().map(get).filter_map(Result::transpose).collect()
            }),
        }
    }

    /// Visits the slates whose keys start with `prefix`, in key order.
    async fn for_each(&mut self, step: &str, prefix: &str, visit: impl SlateVisitor) -> Result<(), Error> {
        match self {
            Self::Live(live) => live.for_each(step, prefix, visit).await,
            Self::Stored(checkpoint) => block_in_place(|| stored::for_each(checkpoint, step, prefix, visit)),
        }
    }
}
