//! Makes the winners' parts visible, and then `_SUCCESS`. The job owns its output folders meanwhile.
//!
//! A publisher that was paused may wake after its successor is done. If that is its own job's, completing an upload
//! again does nothing, and the only marker that it deletes is the one that the plan saw. If another job has taken the
//! folder over, its uploads are aborted, and it stops at its next step.

use std::collections::{HashMap, HashSet};
use std::future::pending;
use std::pin::pin;
use std::time::{Duration, Instant};

use futures::future::{FutureExt, join_all, select, try_join_all};
use futures::{StreamExt, TryStreamExt, stream};
use slatemill_formats::partition_columns;
use slatemill_ownership::{self as ownership, Claim, ClaimableVersion, Claimant, Owner, Writes};
use slatemill_protocol::batch::AttemptId;
use slatemill_protocol::{Failure, FailureKind};
use slatemill_store::{Location, Upload};

use super::job_plan::{Plan, PlannedOutput};
use crate::io::files::FileList;
use crate::io::output::{SUCCESS, SuccessMarker, is_any_part, is_in_partition, is_part};
use crate::io::winners::{REQUESTS_AT_ONCE, ask_each};
use crate::task::work_folder::{load, load_if_intact};
use crate::task::{Result, TaskContext, TaskError};

/// How long a job waits for others to publish their partitions. Two that each hold an output of the other's end so.
const LONGEST_TURN: Duration = Duration::from_secs(900);
const FIX: &str = "give each job a folder of its own";

pub(crate) fn run(task: &TaskContext<'_>, owner: &Owner, plan: &Plan) -> Result {
    let publishers = publishers(task, owner, plan)?;
    let mut claims = Vec::new();
    let claimed =
        publishers.iter().try_for_each(|publisher| publisher.claim(&claims).map(|claim| claims.push(claim)));
    // Not to be cancelled: on a store with no conditional delete, a pause at the worst moment can still take the
    // successor's marker, and then this attempt has to put it back.
    task.stores.block_on(async {
        let publishing = async {
            claimed?;
            // Nothing shows anywhere unless it can everywhere.
            try_join_all(publishers.iter().map(|publisher| publisher.refuse_other_output(None))).await?;
            let published =
                join_all(publishers.iter().zip(&claims).map(|(publisher, claim)| publisher.publish(claim)))
                    .await;
            published.into_iter().collect::<Result>()
        };
        let mut published = answering(&claims, publishing).await;
        for (publisher, claim) in publishers.iter().zip(&claims) {
            published = published.and(claim.remove().await.map_err(|error| publisher.ownership_error(error)));
        }
        published
    })
}

/// Shows other jobs that the `claims` are alive, for as long as `work` takes.
async fn answering<T>(claims: &[Claim], work: impl Future<Output = T>) -> T {
    let answering = join_all(claims.iter().map(Claim::answer_probes)).then(|_| pending());
    select(pin!(work), pin!(answering)).await.factor_first().0
}

/// One for each output, with the uploads of the winners' parts and files.
fn publishers<'a>(task: &'a TaskContext<'a>, owner: &'a Owner, plan: &'a Plan) -> Result<Vec<Publisher<'a>>> {
    let TaskContext { stores, work, pipeline, grant, .. } = task;
    let mut publishers =
        Vec::from_iter(plan.outputs.iter().zip(&pipeline.outputs).map(|(plan, (_, spec))| {
            let is_partitioned = !spec.partition_by.is_empty();
            let is_shared = is_partitioned && spec.overwrite;
            Publisher {
                task,
                owner,
                plan,
                is_partitioned,
                is_shared,
                writers: Vec::new(),
                uploads: Vec::new(),
            }
        }));
    for (number, step) in &pipeline.steps {
        if let Some(output) = step.writes.filter(|output| !publishers[*output].is_partitioned) {
            let writers = Vec::from_iter(grant.winners(step.last_stage(pipeline.id(*number, grant.round))));
            let read_record =
                async |index: usize| load::<Upload>(stores, &work.upload(writers[index])?).await;
            publishers[output].uploads = task.wait(ask_each(task.handle, &writers, read_record))?;
            publishers[output].writers = writers;
        }
    }
    let read_list =
        async |index: usize| load::<FileList>(stores, &work.files(grant.with_files[index])?).await;
    let mut names = HashMap::new();
    for (writer, list) in
        grant.with_files.iter().zip(task.wait(ask_each(task.handle, &grant.with_files, read_list))?)
    {
        for (output, upload) in list.uploads {
            if let Some(other) = names.insert(upload.location.clone(), writer) {
                let cause = format!(
                    "{} and {} wrote a file of the same name with ctx.open; give each its own",
                    other.task, writer.task
                );
                return Err(TaskError::Failed(
                    Failure::new(FailureKind::Job, cause).with_detail(&upload.location),
                ));
            }
            publishers[output].writers.push(*writer);
            publishers[output].uploads.push(upload);
        }
    }
    for Publisher { writers, uploads, .. } in &publishers {
        for (writer, upload) in
            writers.iter().zip(uploads).filter(|(writer, _)| work.kept(**writer).is_some())
        {
            task.wait(stores.unshelve(upload, &work.shelf(*writer, upload)?))?;
        }
    }
    Ok(publishers)
}

struct Publisher<'a> {
    task: &'a TaskContext<'a>,
    owner: &'a Owner,
    plan: &'a PlannedOutput,
    is_partitioned: bool,
    /// Whether other jobs may publish other partitions of the folder meanwhile. They then take turns.
    is_shared: bool,
    writers: Vec<AttemptId>,
    /// One for each writer.
    uploads: Vec<Upload>,
}

impl Publisher<'_> {
    /// `held` are the claims on the outputs before this one.
    fn claim(&self, held: &[Claim]) -> Result<Claim> {
        let Self { task, plan, .. } = self;
        let claimant = Claimant {
            stores: task.stores.clone(),
            path: plan.output.clone(),
            job: self.owner.clone(),
            attempt: task.id.attempt.0.into(),
        };
        loop {
            let vacancy = task.wait(answering(held, self.await_vacancy(&claimant)))?;
            // A job that would fail anyway leaves the folder to an owner that may yet come back.
            if let Some(dead) = vacancy.last_owner().filter(|owner| owner.uid != claimant.job.uid) {
                task.wait(self.refuse_other_output(Some(dead.to_string())))?;
            }
            task.handle.confirm_lease()?;
            let writes = Writes { uploads: self.uploads.clone(), ..Writes::default() };
            let claimed = task.stores.block_on(claimant.claim(vacancy, writes));
            if let Some(claim) = claimed.map_err(|error| self.ownership_error(error))? {
                return Ok(claim);
            }
        }
    }

    /// The wait counts as progress, so that the attempt does not time out.
    async fn await_vacancy(&self, claimant: &Claimant) -> Result<ClaimableVersion> {
        let began = Instant::now();
        let take_turn = async {
            loop {
                match claimant.await_vacancy().await {
                    Err(ownership::Error::Owned(owner))
                        if self.is_shared && owner.is_batch() && began.elapsed() < LONGEST_TURN =>
                    {
                        tokio::time::sleep(Duration::from_millis(fastrand::u64(100..500))).await;
                    }
                    found => return found,
                }
            }
        };
        let mut waiting = pin!(take_turn);
        loop {
            if let Ok(found) = tokio::time::timeout(Duration::from_millis(500), &mut waiting).await {
                return found.map_err(|error| self.ownership_error(error));
            }
            self.task.handle.note_activity();
        }
    }

    async fn publish(&self, claim: &Claim) -> Result {
        let Self { task, plan, writers, uploads, .. } = self;
        let stores = task.stores;
        let others = match self.is_shared {
            true => SuccessMarker::read(stores, &plan.output).await?.filter(|found| !found.is_of(self.owner)),
            false => None,
        };
        if let Some(success) = others.as_ref().map(|found| &found.version).or(plan.earlier.success.as_ref()) {
            // Planted fault (batch, skip): the earlier _SUCCESS stays while its parts are replaced.
            stores.delete_version(success).await?;
        }
        let completed =
            ask_each(task.handle, writers, async |index| stores.complete(&uploads[index]).await).await;
        // Uploads that a takeover has aborted are not to be made again.
        self.holds(claim).await?;
        // Planted fault (batch, skip): _SUCCESS is written though a part is missing.
        completed?;

        let (own, is_replaced) = (self.own_parts(), self.replaces());
        let stale =
            plan.earlier.parts.iter().filter(|name| is_replaced(name) && !own.contains_key(name.as_str()));
        let stale: Vec<Location> = stale.map(|name| plan.output.join(name)).collect::<Result<_, _>>()?;
        if !stale.is_empty() {
            stores.delete(&plan.output, &stale).await?;
        }
        self.write_success(claim).await
    }

    /// Tells the paths that this job's output takes the place of.
    fn replaces(&self) -> impl Fn(&str) -> bool {
        // Other tools escape other characters in a folder's name.
        let parts = self.own_parts().into_keys().filter(|path| is_any_part(path));
        let (written, is_partitioned) =
            (HashSet::<_>::from_iter(parts.map(partition_columns)), self.is_partitioned);
        move |path| !is_partitioned || !is_in_partition(path) || written.contains(&partition_columns(path))
    }

    /// Writes `_SUCCESS`. Only the folder's owner replaces another job's.
    async fn write_success(&self, claim: &Claim) -> Result {
        let (stores, output, job) = (self.task.stores, &self.plan.output, self.owner);
        loop {
            let found = SuccessMarker::read(stores, output).await?;
            if found.as_ref().is_some_and(|found| found.is_of(job)) {
                return Ok(());
            }
            let is_owner = self.holds(claim).await?;
            if let Some(found) = found.as_ref().filter(|_| !is_owner) {
                return Err(self.foreign_output_error(SUCCESS, found.writer()));
            }
            let over = found.as_ref().map(|found| &found.version);
            let text = SuccessMarker::text_of(job, self.own_parts().into_keys());
            if stores.put_if(&output.join(SUCCESS)?, text.into(), over).await? {
                return Ok(());
            }
        }
    }

    /// Whether the claim stands. It fails only if the folder has gone to another job.
    async fn holds(&self, claim: &Claim) -> Result<bool> {
        match claim.check().await {
            Err(ownership::Error::Ended) => Ok(false),
            checked => checked.map(|()| true).map_err(|error| self.ownership_error(error)),
        }
    }

    /// Output that came after the plan, and not from an earlier try at publishing, must be neither replaced nor adopted.
    async fn refuse_other_output(&self, last_owner: Option<String>) -> Result {
        let (stores, PlannedOutput { output, earlier }) = (self.task.stores, self.plan);
        let parts = async {
            match self.is_partitioned {
                true => stores.list(output).await,
                false => stores.list_where(output, "part-", is_part).await,
            }
        };
        let (success, found) = futures::try_join!(SuccessMarker::read(stores, output), parts)?;
        let is_planned = |found: &SuccessMarker| earlier.success.as_ref() == Some(&found.version);
        if let Some(found) =
            success.filter(|found| !self.is_shared && !is_planned(found) && !found.is_of(self.owner))
        {
            return Err(self.foreign_output_error(SUCCESS, found.writer()));
        }
        let (own, paths) =
            (self.own_parts(), found.iter().filter_map(|part| part.location.relative_to(output)));
        let check = async |path: &str| match own.get(path) {
            Some(upload) if stores.is_completed(upload).await? => Ok(None),
            _ => Ok::<_, TaskError>(Some(path.to_owned())),
        };
        let is_replaced = self.replaces();
        let gained = paths.filter(|path| is_any_part(path) && !earlier.parts.contains(*path));
        let gained = gained.filter(|path| !self.is_shared || is_replaced(path));
        let checked: Vec<_> =
            stream::iter(gained).map(check).buffered(REQUESTS_AT_ONCE).try_collect().await?;
        match self.without_own_earlier_parts(checked.into_iter().flatten().collect()).await?.first() {
            Some(path) => Err(self.foreign_output_error(path, last_owner)),
            None => Ok(()),
        }
    }

    /// Leaves out the parts that were published from attempts whose tasks have since been run again.
    async fn without_own_earlier_parts(&self, mut paths: Vec<String>) -> Result<Vec<String>> {
        if paths.is_empty() {
            return Ok(paths);
        }
        let stores = self.task.stores;
        let published = async |record: &Location| {
            self.task.handle.note_activity();
            let Some(upload) = load_if_intact::<Upload>(stores, record).await? else {
                return Ok::<_, TaskError>(None);
            };
            let path = upload.location.relative_to(&self.plan.output).map(str::to_owned);
            Ok(if path.is_some() && stores.is_completed(&upload).await? { path } else { None })
        };
        let work = &self.task.work;
        let mut records = stores.list(&work.uploads()?).await?;
        for job in HashSet::<_>::from_iter(work.adopted.values().map(|kept| &kept.job)) {
            records.extend(stores.list(&work.of_job(job)?.uploads()?).await?);
        }
        let own = stream::iter(&records).map(|record| published(&record.location)).buffered(REQUESTS_AT_ONCE);
        let own: HashSet<_> = own.try_collect::<Vec<_>>().await?.into_iter().flatten().collect();
        paths.retain(|path| !own.contains(path));
        Ok(paths)
    }

    fn own_parts(&self) -> HashMap<&str, &Upload> {
        self.uploads
            .iter()
            .filter_map(|upload| Some((upload.location.relative_to(&self.plan.output)?, upload)))
            .collect()
    }

    fn foreign_output_error(&self, path: &str, writer: Option<String>) -> TaskError {
        let from = writer.map_or(String::new(), |writer| format!(" from {writer}"));
        let output = &self.plan.output;
        TaskError::job(format!("output.path {output} gained {path}{from} while this job ran; {FIX}"))
    }

    fn ownership_error(&self, error: ownership::Error) -> TaskError {
        match error {
            ownership::Error::Owned(owner) => {
                TaskError::job(format!("output.path {} belongs to {owner}; {FIX}", self.plan.output))
            }
            ownership::Error::Ended => TaskError::attempt(error),
            ownership::Error::Store(error) => error.into(),
        }
    }
}
