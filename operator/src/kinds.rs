//! The little in which the two kinds of job differ for the operator.

use std::collections::BTreeSet;
use std::time::Duration;

use slatemill_coordinator::stream::StreamCoordinator;
use slatemill_coordinator::{BatchCoordinator, Coordinator, StatusOf};
use slatemill_crds::stream::Http;
use slatemill_crds::stream::{SinkSpec, SourceSpec};
use slatemill_crds::{MapReduceJob, MapReduceJobStatus, StreamJob, StreamJobStatus};

pub trait ClusterKind: Coordinator {
    /// How long the job is kept once it has finished.
    fn ttl(_job: &Self::Job) -> Option<Duration> {
        None
    }

    /// Whether a job that has finished still has something to clean up when it is deleted.
    fn cleans_on_delete(status: &StatusOf<Self>) -> bool;

    fn needs(_job: &Self::Job) -> PodNeeds {
        PodNeeds::default()
    }

    /// Whether any worker holds a lease.
    fn has_leases(status: &StatusOf<Self>) -> bool;

    /// Whether work has committed that must not be joined with that of other code.
    fn is_code_fixed(_status: &StatusOf<Self>) -> bool {
        false
    }

    /// What an edit to a job that has not finished changes in vain, beyond the fields that both kinds have.
    fn ignored_edits(_old: &Self::Job, _new: &Self::Job) -> Vec<String> {
        Vec::new()
    }
}

/// What a job's pods need beyond the fields that both kinds have.
#[derive(Default)]
pub struct PodNeeds {
    /// Access to the job's HTTP routes, if it has any.
    pub http: Option<Http>,
    /// Whether its workers send to each other.
    pub exchange: bool,
    /// The Secrets to mount.
    pub secrets: BTreeSet<String>,
}

impl ClusterKind for BatchCoordinator {
    fn ttl(job: &MapReduceJob) -> Option<Duration> {
        job.spec.ttl_seconds_after_finished.map(|seconds| Duration::from_secs(seconds.into()))
    }

    fn cleans_on_delete(status: &MapReduceJobStatus) -> bool {
        status.kept_tasks > 0
    }

    fn has_leases(status: &MapReduceJobStatus) -> bool {
        !status.leases.is_empty()
    }

    fn is_code_fixed(status: &MapReduceJobStatus) -> bool {
        !status.tasks.plan.done.is_empty()
    }
}

impl ClusterKind for StreamCoordinator {
    /// A stream owns its `state.path` until it is deleted.
    fn cleans_on_delete(_status: &StreamJobStatus) -> bool {
        true
    }

    fn has_leases(status: &StreamJobStatus) -> bool {
        !status.leases.is_empty()
    }

    /// The changes to where a stream's sources and updaters start, once they have started.
    fn ignored_edits(old: &StreamJob, new: &StreamJob) -> Vec<String> {
        if new.status.as_ref().is_none_or(|status| status.checkpoint.is_none()) {
            return Vec::new();
        }
        let sources = new.spec.sources.iter().filter_map(|source| {
            let before = old.spec.sources.iter().find(|before| before.name == source.name)?;
            let why = "the source goes on from its checkpoint; rename it to start anew";
            let is_edited = before.kafka.as_ref()?.start_from != source.kafka.as_ref()?.start_from;
            is_edited.then(|| format!("startFrom of {}: {why}", source.name))
        });
        let steps = new.spec.steps.iter().filter_map(|step| {
            let before = old.spec.steps.iter().find(|before| before.name == step.name)?;
            let why = "it is not read if the step has state; rename the step to start anew";
            let is_edited = step.initial_slates.is_some() && before.initial_slates != step.initial_slates;
            is_edited.then(|| format!("initialSlates of {}: {why}", step.name))
        });
        sources.chain(steps).collect()
    }

    fn needs(job: &StreamJob) -> PodNeeds {
        let read = job.spec.sources.iter().filter_map(SourceSpec::secret);
        let secrets = read.chain(job.spec.sinks.iter().filter_map(SinkSpec::secret)).map(String::from);
        PodNeeds { http: Some(job.spec.http.clone()), exchange: true, secrets: secrets.collect() }
    }
}
