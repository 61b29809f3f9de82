//! The `slatemill` command. Data goes to stdout; progress and errors go to stderr.

mod error;
mod jobfile;
mod run;
mod slates;

use std::process::ExitCode;

use clap::Parser;

use crate::error::Error;

/// MapReduce jobs and stateful streams, on a laptop or on Kubernetes.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Run a file's jobs here, with no cluster. Run it again to resume after a kill.
    Run(run::Options),
    /// Validate a job file as the cluster would.
    Check(jobfile::Source),
    /// Read a StreamJob's slates.
    #[command(subcommand)]
    Slates(slates::Command),
}

fn main() -> ExitCode {
    // A local run starts this same binary as its workers.
    if std::env::args_os().nth(1).is_some_and(|command| command == run::WORKER_COMMAND) {
        return slatemill_worker::main(slatemill_sdk::Registry::builtin());
    }
    match execute(Command::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("slatemill: {error}");
            error.exit_code()
        }
    }
}

fn execute(command: Command) -> Result<(), Error> {
    let runtime = || tokio::runtime::Runtime::new().map_err(Error::io("cannot start threads"));
    match command {
        Command::Run(options) => runtime()?.block_on(run::run(options)),
        Command::Check(source) => {
            source.load()?.jobs.iter().for_each(|job| eprintln!("{job} is valid"));
            Ok(())
        }
        Command::Slates(command) => runtime()?.block_on(slates::run(command)),
    }
}
