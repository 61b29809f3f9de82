//! A `MapReduceJob` as one of the two kinds of job.

use kube::ResourceExt;

use super::{MapReduceJob, MapReduceJobStatus, OnError, Pipeline};
use crate::{CommonSpec, Duration, Function, HAND_OVER_ANNOTATION, Job, MENDS_ANNOTATION, Problem};

impl MapReduceJob {
    /// The UID in its [`MENDS_ANNOTATION`].
    pub fn mends(&self) -> Option<&str> {
        self.annotations().get(MENDS_ANNOTATION).map(String::as_str)
    }

    /// Whether it has the [`HAND_OVER_ANNOTATION`].
    pub fn hands_over(&self) -> bool {
        self.annotations().contains_key(HAND_OVER_ANNOTATION)
    }
}

impl Job for MapReduceJob {
    type Status = MapReduceJobStatus;

    fn common(&self) -> &CommonSpec {
        &self.spec.common
    }

    fn common_mut(&mut self) -> &mut CommonSpec {
        &mut self.spec.common
    }

    fn status(&self) -> Option<&MapReduceJobStatus> {
        self.status.as_ref()
    }

    fn set_status(&mut self, status: Option<MapReduceJobStatus>) {
        self.status = status;
    }

    fn busy_workers(status: &MapReduceJobStatus) -> Vec<&str> {
        status.leases.iter().map(|lease| lease.holder.as_str()).collect()
    }

    fn functions(&self) -> Vec<(String, &Function)> {
        let Self { spec, .. } = self;
        let own = [("map", &spec.map), ("combine", &spec.combine), ("reduce", &spec.reduce)];
        let own = own
            .into_iter()
            .filter_map(|(field, function)| Some((format!("spec.{field}"), function.as_ref()?)));
        let in_steps = spec.steps.iter().enumerate().flat_map(|(index, step)| {
            step.functions().map(move |(field, function)| (format!("spec.steps[{index}].{field}"), function))
        });
        own.chain(in_steps).collect()
    }

    fn own_problems(&self) -> Vec<Problem> {
        let mut problems = Pipeline::of(&self.spec).err().unwrap_or_default();
        if self.spec.task_timeout < Duration::from_secs(1) {
            problems.push(Problem::new("spec.taskTimeout", "must be at least 1s"));
        }
        if self.spec.max_dead_letters.is_some() && self.spec.on_error == OnError::Stop {
            problems.push(Problem::new("spec.maxDeadLetters", "needs onError: deadLetter"));
        }
        if self.spec.reuse.as_ref().is_some_and(|reuse| reuse.keep_for < Duration::from_secs(1)) {
            problems.push(Problem::new("spec.reuse.keepFor", "must be at least 1s"));
        }
        if self.metadata.name.as_ref().is_some_and(|name| self.spec.common.after.contains(name)) {
            problems.push(Problem::new("spec.after", "a job cannot wait for itself"));
        }
        problems
    }
}
