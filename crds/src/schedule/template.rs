//! From a schedule's template to the job of one due time.

use jiff::Timestamp;
use kube::core::ObjectMeta;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use super::{Cron, ScheduledMapReduceJob};
use crate::{Job, MapReduceJob, MapReduceJobSpec, Problem};

/// On each job that a schedule's template made: the schedule's name.
pub const SCHEDULE_LABEL: &str = "slatemill.dev/schedule";
const TIME_ANNOTATION: &str = "slatemill.dev/scheduled-time";

type Variables = [(&'static str, String); 3];

/// The due time that a job was made for.
pub fn scheduled_time(job: &MapReduceJob) -> Option<Timestamp> {
    job.annotations().get(TIME_ANNOTATION)?.parse().ok()
}

impl ScheduledMapReduceJob {
    /// A job's name adds up to eleven characters, and must fit a label.
    pub const LONGEST_NAME: usize = 52;

    /// The job that the schedule makes and owns. Its name follows from `time`, so that there cannot be two.
    pub fn job_at(&self, time: Timestamp) -> Result<MapReduceJob, Problem> {
        let mut job = self.instantiate(time, "")?;
        job.metadata.owner_references = self.controller_owner_ref(&()).map(|owner| vec![owner]);
        Ok(job)
    }

    /// A job that someone asks for. The schedule neither waits for it nor deletes it.
    pub fn manual_job_at(&self, time: Timestamp) -> Result<MapReduceJob, Problem> {
        self.instantiate(time, "m")
    }

    /// Every fault that the API server lets through.
    pub fn problems(&self) -> Vec<Problem> {
        match self.job_at(Timestamp::UNIX_EPOCH) {
            Ok(job) => job.problems().into_iter().map(Self::in_template).collect(),
            Err(problem) => vec![problem],
        }
    }

    /// A job's fault, as one of the template.
    pub fn in_template(problem: Problem) -> Problem {
        Problem { field: format!("spec.jobTemplate.{}", problem.field), ..problem }
    }

    fn instantiate(&self, time: Timestamp, mark: &str) -> Result<MapReduceJob, Problem> {
        let template = &self.spec.job_template;
        let variables = variables(&self.spec.cron()?, time);
        let spec = expand_spec(template.spec.clone(), &variables)
            .map_err(|error| Problem::new("spec.jobTemplate.spec", error.to_string()))?;
        let mut given = template.metadata.clone().unwrap_or_default();
        given
            .labels
            .values_mut()
            .chain(given.annotations.values_mut())
            .for_each(|text| expand_text(text, &variables));
        given.labels.insert(SCHEDULE_LABEL.into(), self.name_any());
        given.annotations.insert(TIME_ANNOTATION.into(), time.to_string());
        let metadata = ObjectMeta {
            name: Some(format!("{}-{mark}{}", self.name_any(), time.as_second() / 60)),
            namespace: self.namespace(),
            labels: Some(given.labels),
            annotations: Some(given.annotations),
            ..ObjectMeta::default()
        };
        Ok(MapReduceJob { metadata, spec, status: None })
    }
}

fn variables(cron: &Cron, time: Timestamp) -> Variables {
    let date = cron.date_of(time);
    [
        ("SCHEDULED_TIME", time.to_string()),
        ("SCHEDULED_DATE", date.to_string()),
        ("PREVIOUS_DATE", date.yesterday().unwrap_or(date).to_string()),
    ]
}

/// Only the variables that `env` names reach functions, since `env` is part of every task's name under `reuse`.
fn expand_spec(mut spec: MapReduceJobSpec, variables: &Variables) -> serde_json::Result<MapReduceJobSpec> {
    for unset in spec.common.env.iter_mut().filter(|it| it.value.is_none() && it.value_from.is_none()) {
        unset.value = variables.iter().find(|(name, _)| *name == unset.name).map(|(_, value)| value.clone());
    }
    let files = std::mem::take(&mut spec.common.files);
    let mut json = json!(spec);
    expand(&mut json, variables);
    let mut spec: MapReduceJobSpec = serde_json::from_value(json)?;
    spec.common.files = files;
    Ok(spec)
}

fn expand(value: &mut Value, variables: &Variables) {
    match value {
        Value::String(text) => expand_text(text, variables),
        Value::Array(items) => items.iter_mut().for_each(|item| expand(item, variables)),
        Value::Object(fields) => fields.values_mut().for_each(|field| expand(field, variables)),
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

/// Leaves `$$` and other variables for whatever reads the field.
fn expand_text(text: &mut String, variables: &Variables) {
    let replaced = |piece: &str| {
        variables
            .iter()
            .fold(piece.to_owned(), |piece, (name, value)| piece.replace(&format!("$({name})"), value))
    };
    *text = Vec::from_iter(text.split("$$").map(replaced)).join("$$");
}
