//! The little in which the two kinds of job differ for the operator.

use std::time::Duration;

use slatemill_coordinator::stream::StreamCoordinator;
use slatemill_coordinator::{BatchCoordinator, Coordinator};
use slatemill_crds::stream::Http;
use slatemill_crds::{MapReduceJob, StreamJob};

pub trait Kind: Coordinator {
    /// How long the job is kept once it has finished.
    fn ttl(_job: &Self::Job) -> Option<Duration> {
        None
    }

    /// Access to the job's HTTP routes, if it has any.
    fn http(_job: &Self::Job) -> Option<Http> {
        None
    }
}

impl Kind for BatchCoordinator {
    fn ttl(job: &MapReduceJob) -> Option<Duration> {
        job.spec.ttl_seconds_after_finished.map(|seconds| Duration::from_secs(seconds.into()))
    }
}

impl Kind for StreamCoordinator {
    fn http(job: &StreamJob) -> Option<Http> {
        Some(job.spec.http.clone())
    }
}
