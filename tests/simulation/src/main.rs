//! Seeded simulation: the real operator's actor, coordinators and workers, in one process, between models of
//! Kubernetes, S3 and the network that go wrong as a seed says. `docs/simulation.md` says what is checked.

mod batch;
mod bucket;
mod cluster;
mod faults;
mod host;
mod network;
mod process;
mod stream;
mod sweep;
mod world;

use std::ops::Range;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use rustix::process::{Resource, Rlimit, setrlimit};

/// A seed that has used this many seconds of processor time is spinning.
const MOST_CPU: u64 = 600;

/// Runs jobs under seeded faults, and compares them with sequential code.
#[derive(Parser)]
struct Options {
    /// One seed, or a range such as 0..10000
    #[arg(value_parser = seeds)]
    seeds: Range<u64>,
    /// What to run. By default even seeds run `batch`, and odd ones `stream`
    #[arg(long)]
    scenario: Option<Scenario>,
    /// Print every event, and the workers' logs
    #[arg(long)]
    trace: bool,
    /// Run each seed twice, and fail unless it takes the same course
    #[arg(long, conflicts_with = "real_time")]
    twice: bool,
    /// Use the system's own clock and scheduler, as on any system but Linux. A seed then does not replay exactly
    #[arg(long)]
    real_time: bool,
    /// Stop once this many seeds have failed
    #[arg(long, default_value_t = 10)]
    most_failures: usize,
    /// How many seeds run at once. By default one for each core
    #[arg(long)]
    jobs: Option<usize>,
    /// Play the first seed in this process, with this scratch folder
    #[arg(long, hide = true)]
    play_in: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Scenario {
    /// A MapReduceJob
    Batch,
    /// A StreamJob
    Stream,
    /// 100,000 tasks on 50 model workers
    Crowd,
}

impl Options {
    fn scenario(&self, seed: u64) -> Scenario {
        self.scenario.unwrap_or(if seed.is_multiple_of(2) { Scenario::Batch } else { Scenario::Stream })
    }
}

fn seeds(text: &str) -> Result<Range<u64>, std::num::ParseIntError> {
    match text.split_once("..") {
        Some((first, end)) => Ok(first.parse()?..end.parse()?),
        None => text.parse().map(|seed: u64| seed..seed.saturating_add(1)),
    }
}

fn main() -> ExitCode {
    let mut options = Options::parse();
    match options.play_in.take() {
        Some(scratch) => play(options, scratch),
        None => sweep::run(&options),
    }
}

fn play(options: Options, scratch: PathBuf) -> ! {
    let seed = options.seeds.start;
    setrlimit(Resource::Cpu, Rlimit { current: Some(MOST_CPU), maximum: Some(MOST_CPU) }).ok();
    // Also when nobody reads it, so that tracing a seed does not change its course.
    tracing_subscriber::fmt().without_time().with_ansi(false).with_writer(std::io::stderr).init();
    if !options.real_time {
        host::take_over(seed);
    }
    // On a new thread, since this one has drawn random numbers of its own.
    let playing = std::thread::spawn(move || {
        let runtime = process::runtime();
        world::begin(seed, options.trace, scratch, runtime.handle().clone());
        match options.scenario(seed) {
            Scenario::Batch => runtime.block_on(batch::play()),
            Scenario::Stream => runtime.block_on(stream::play()),
            Scenario::Crowd => runtime.block_on(batch::crowd::play()),
        }
        world::end(None)
    });
    playing.join().expect("a panic ends the process")
}
