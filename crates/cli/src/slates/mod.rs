//! `slatemill slates`: a stream's slates, from its workers or from its newest checkpoint.

mod live;
mod stored;

use std::io::{self, BufWriter, Write};

use crate::error::Error;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print one slate as JSON. Exits with 1 when there is none.
    Get {
        /// The name of an update step.
        step: String,
        /// The slate's key.
        key: String,
        #[command(flatten)]
        from: Origin,
    },
    /// Print a step's slates in key order, as key<TAB>JSON lines.
    Dump {
        /// The name of an update step.
        step: String,
        #[command(flatten)]
        from: Origin,
    },
}

#[derive(clap::Args)]
pub struct Origin {
    /// Read live slates from this StreamJob on the cluster.
    #[arg(long, required_unless_present = "state", conflicts_with = "state")]
    job: Option<String>,
    /// The job's namespace [default: the kubeconfig's]
    #[arg(short, long, conflicts_with = "state")]
    namespace: Option<String>,
    /// Read the newest checkpoint: from a job's `state.path` (a folder or s3://), or a local run's state folder.
    #[arg(long, value_name = "DIR")]
    state: Option<String>,
}

pub async fn run(command: Command) -> Result<(), Error> {
    let (Command::Get { from, .. } | Command::Dump { from, .. }) = &command;
    let reader = match &from.job {
        Some(job) => Reader::Live(live::Live::connect(job, from.namespace.as_deref()).await?),
        None => Reader::Stored(stored::open(from.state.as_deref().unwrap_or_default()).await?),
    };
    let mut out = Printer { out: BufWriter::new(io::stdout()), closed: false };
    let printed = match (&command, &reader) {
        (Command::Get { step, key, .. }, _) => {
            let slate = match &reader {
                Reader::Live(live) => live.get(step, key).await?,
                Reader::Stored(stored) => {
                    tokio::task::block_in_place(|| stored.get(step, key)).map_err(Error::failed)?
                }
            };
            let slate =
                slate.ok_or_else(|| Error::Failed(format!("step {step} has no slate for {key:?}")))?;
            out.line(&[&slate]).map_err(Error::failed)
        }
        (Command::Dump { step, .. }, Reader::Live(live)) => {
            live.for_each(step, |key, slate| out.pair(key, slate)).await
        }
        (Command::Dump { step, .. }, Reader::Stored(stored)) => {
            tokio::task::block_in_place(|| stored.for_each(step, |key, slate| out.pair(key, slate)))
                .map_err(Error::failed)
        }
    };
    let printed = printed.and_then(|()| out.watch(BufWriter::flush).map_err(Error::failed));
    if out.closed { Ok(()) } else { printed }
}

enum Reader {
    Live(live::Live),
    Stored(slatemill_stream::Snapshot),
}

/// Stdout, which may be a pipe to a program such as `head` that has seen enough.
struct Printer {
    out: BufWriter<io::Stdout>,
    closed: bool,
}

impl Printer {
    fn pair(&mut self, key: &str, slate: &[u8]) -> io::Result<()> {
        // A key that would break the line is written as a JSON string.
        let quoted = key.contains(['\t', '\n', '\r']).then(|| serde_json::json!(key).to_string());
        self.line(&[quoted.as_deref().unwrap_or(key).as_bytes(), b"\t", slate])
    }

    fn line(&mut self, parts: &[&[u8]]) -> io::Result<()> {
        self.watch(|out| {
            parts.iter().try_for_each(|part| out.write_all(part)).and_then(|()| out.write_all(b"\n"))
        })
    }

    fn watch(&mut self, write: impl FnOnce(&mut BufWriter<io::Stdout>) -> io::Result<()>) -> io::Result<()> {
        write(&mut self.out).inspect_err(|error| self.closed = error.kind() == io::ErrorKind::BrokenPipe)
    }
}
