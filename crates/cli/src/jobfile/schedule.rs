//! A schedule in a job file, and its jobs for the dates that someone asks for.

use jiff::Timestamp;
use jiff::civil::Date;
use kube::ResourceExt;
use serde_json::{Value, json};
use slatemill_crds::{Problem, ScheduledMapReduceJob};
use slatemill_functions::Role;

use super::{JobEntry, JobFile, ScheduleEntry, admission, builtin_problems};
use crate::error::{Error, usage};

impl ScheduleEntry {
    pub(super) fn admit(document: Value) -> Result<Self, Vec<Problem>> {
        let schedule: ScheduledMapReduceJob = admission::admit(&document)?;
        let mut problems = schedule.problems();
        let longest = ScheduledMapReduceJob::LONGEST_NAME;
        if schedule.name_any().len() > longest {
            let cause = format!("a schedule's name has at most {longest} characters");
            problems.push(Problem::new("metadata.name", cause));
        }
        if let Ok(job) = schedule.job_at(Timestamp::UNIX_EPOCH) {
            problems.extend(
                builtin_problems(&job, Role::Map, Role::Reduce).map(ScheduledMapReduceJob::in_template),
            );
        }
        if problems.is_empty() { Ok(Self { schedule, document }) } else { Err(problems) }
    }
}

impl JobEntry {
    /// A schedule's job for one due time.
    pub fn of_schedule(schedule: &ScheduledMapReduceJob, time: Timestamp) -> Result<Self, Error> {
        let job =
            schedule.manual_job_at(time).map_err(|problem| usage!("{}: {problem}", schedule.name_any()))?;
        Ok(Self { document: json!(job), job: job.into() })
    }
}

impl JobFile {
    /// Puts a job in place of each schedule: for its first due time on `date`, or else for its latest.
    pub fn instantiate_schedules(&mut self, date: Option<Date>) -> Result<(), Error> {
        if date.is_some() && self.schedules.is_empty() {
            return Err(usage!("--date needs a ScheduledMapReduceJob, and the file has none"));
        }
        for ScheduleEntry { schedule, .. } in self.schedules.drain(..) {
            let cron = schedule.spec.cron().map_err(Error::usage)?;
            let time = match date {
                Some(date) => cron.times_on(date).first().copied(),
                None => cron.latest(Timestamp::now()),
            };
            let not_due = || {
                usage!("--date: {} ({}) is not due on that day", schedule.name_any(), schedule.spec.schedule)
            };
            self.jobs.push(JobEntry::of_schedule(&schedule, time.ok_or_else(not_due)?)?);
        }
        Ok(())
    }

    /// Which of a schedule's jobs a job should wait for cannot be told, and yesterday's would be the wrong one.
    pub(super) fn waits_for_schedules(&self) -> impl Iterator<Item = String> {
        let is_schedule =
            |name: &&String| self.schedules.iter().any(|entry| entry.schedule.name_any() == **name);
        self.jobs.iter().filter_map(move |JobEntry { job, .. }| {
            let name = job.common().after.iter().find(is_schedule)?;
            Some(format!("{}: spec.after: {name} is a schedule; name one of its jobs", job.name()))
        })
    }
}
