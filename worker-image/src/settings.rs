//! A worker's settings, from its environment and the job's `resources`.

use std::fmt::Display;
use std::net::Ipv4Addr;
use std::path::Path;
use std::str::FromStr;

use slatemill_crds::{CommonSpec, Resources};
use slatemill_protocol::{Place, Settings, WorkerId};
use slatemill_telemetry::LogFormat;

use crate::Error;

const MIB: usize = 1 << 20;
/// With no memory given: what a pod's worker, or all of a local run's together, take for buffers and caches...
const DEFAULT_MEMORY: usize = 640 * MIB;
/// ...unless there are so many threads that this much for each comes to more.
const DEFAULT_THREAD_MEMORY: usize = 96 * MIB;
/// A thread with less than this has no room beside its transfers, so there are fewer threads instead.
const LEAST_THREAD_MEMORY: usize = 64 * MIB;

fn variable<T: FromStr>(name: &'static str) -> Result<T, Error> {
    std::env::var(name).ok().and_then(|text| text.parse().ok()).ok_or(Error::Variable(name))
}

/// A variable that may be unset or empty.
pub(crate) fn optional<T: FromStr<Err: Display>>(name: &'static str) -> Result<Option<T>, Error> {
    let text = std::env::var(name).ok().filter(|text| !text.is_empty());
    text.map(|text| text.parse().map_err(|error: T::Err| Error::Setting(name, error.to_string()))).transpose()
}

pub(crate) fn log_format() -> Result<LogFormat, Error> {
    optional(LogFormat::VARIABLE).map(Option::unwrap_or_default)
}

pub(crate) fn place() -> Result<Place, Error> {
    serde_json::from_str(&variable::<String>(Place::VARIABLE)?).map_err(|_| Error::Variable(Place::VARIABLE))
}

pub(crate) fn name(place: &Place) -> Result<WorkerId, Error> {
    match place.local_workers {
        Some(_) => Ok(WorkerId::of_process(std::process::id())),
        None => variable(Place::POD_NAME).map(WorkerId),
    }
}

pub(crate) fn settle(place: &Place, spec: &CommonSpec, scratch: &Path) -> Result<Settings, Error> {
    let in_pod = place.local_workers.is_none();
    let machine = Machine {
        cores: std::thread::available_parallelism().map_or(1, usize::from),
        memory: if in_pod { variable(Place::POD_MEMORY)? } else { usize::MAX },
        workers: place.local_workers.map_or(1, |workers| workers.max(1) as usize),
    };
    let (threads, memory) = machine.budget(&spec.resources.clone().unwrap_or_default());
    Ok(Settings {
        name: name(place)?,
        address: if in_pod { variable(Place::POD_IP)? } else { Ipv4Addr::LOCALHOST.into() },
        root: place.root.clone(),
        work: place.work.clone(),
        scratch: scratch.into(),
        files: place.files.clone(),
        listen: place.listen,
        durable: in_pod,
        threads,
        memory,
    })
}

/// What there is to use, and how many workers share it.
struct Machine {
    cores: usize,
    memory: usize,
    workers: usize,
}

impl Machine {
    /// One worker's threads and bytes.
    fn budget(&self, resources: &Resources) -> (usize, usize) {
        let share = self.cores.div_ceil(self.workers);
        let threads =
            resources.allowance("cpu").map_or(share, |cores| (cores.ceil() as usize).clamp(1, self.cores));
        // The rest of a memory limit is for the program itself and for functions' processes.
        let usable = |limit: usize| (limit.saturating_sub(32 * MIB) / 5 * 3).max(16 * MIB);
        let default = (DEFAULT_MEMORY / self.workers).max(DEFAULT_THREAD_MEMORY * threads);
        let memory = resources.allowance("memory").map_or(default, |bytes| usable(bytes as usize));
        let memory = memory.min(usable(self.memory));
        (threads.min(memory / LEAST_THREAD_MEMORY).max(1), memory)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn threads_and_memory_follow_the_resources_or_else_the_machine() {
        let budget = |cores, memory, workers, resources| {
            let (threads, bytes) =
                Machine { cores, memory, workers }.budget(&serde_json::from_value(resources).unwrap());
            (threads, bytes / MIB)
        };
        assert_eq!(budget(2, usize::MAX, 2, json!({})), (1, 320));
        assert_eq!(budget(16, usize::MAX, 1, json!({})), (16, 1536));
        assert_eq!(budget(64, 128 * MIB, 1, json!({})), (1, 57), "a limit set by a LimitRange");
        assert_eq!(
            budget(64, usize::MAX, 1, json!({"limits": {"cpu": "2500m"}, "requests": {"memory": "1Gi"}})),
            (3, 595)
        );
    }
}
