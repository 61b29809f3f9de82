//! `slatemill submit`: applies a job file, and follows its jobs to their result.

mod apply;
pub mod backfill;
mod code;
mod input;
mod plan;

use std::collections::BTreeMap;

use futures::StreamExt;
use kube::ResourceExt;
use kube::api::{ApiResource, DeleteParams, Patch, PatchParams, Preconditions};
use serde_json::{Value, json};
use slatemill_crds::{AnyJob, HAND_OVER_ANNOTATION, MENDS_ANNOTATION, ScheduledMapReduceJob};
use tokio_util::task::AbortOnDropHandle;

use self::plan::Action;
use crate::cluster::{self, Bucket, Cluster, JobChange, JobKind, StoredJob};
use crate::error::{Error, usage};
use crate::follow;
use crate::jobfile::{JobEntry, JobFile, JobSource, ScheduleEntry};
use crate::output_format::Format;
use crate::terminal::{Stdout, say};

#[derive(clap::Args)]
pub struct SubmitOptions {
    #[command(flatten)]
    source: JobSource,
    /// Run each schedule's job for this date now, and leave the schedule itself alone.
    #[arg(long, value_name = "DATE")]
    date: Option<jiff::civil::Date>,
    #[command(flatten)]
    submission: Submission,
}

/// How to apply jobs and follow them.
#[derive(clap::Args)]
struct Submission {
    /// Do not wait for the result.
    #[arg(short, long)]
    detach: bool,
    /// Start MapReduceJobs of the same names afresh, even if they are running or have kept work.
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    wait: follow::WaitOptions,
    /// What to print: the jobs' names at once, or their resources at the end.
    #[arg(short, long, value_name = "FORMAT", default_value = "name")]
    output: Format,
}

pub async fn run(options: SubmitOptions, flags: &cluster::ClusterOptions) -> Result<(), Error> {
    let (mut file, deadline) = (options.source.load()?, options.submission.wait.start());
    if options.date.is_some() {
        file.instantiate_schedules(options.date)?;
    }
    let documents = file.others.iter().chain(file.jobs.iter().map(|entry| &entry.document));
    let documents = documents.chain(file.schedules.iter().map(|entry| &entry.document));
    let mut namespaces = documents.filter_map(|document| document["metadata"]["namespace"].as_str());
    if let Some(given) = &flags.namespace
        && let Some(other) = namespaces.find(|namespace| namespace != given)
    {
        return Err(usage!("the file names the namespace {other}, and --namespace names {given}"));
    }
    submit(file, &options.submission, flags.connect().await?, deadline).await
}

async fn submit(
    mut file: JobFile,
    options: &Submission,
    cluster: Cluster,
    deadline: follow::Deadline,
) -> Result<(), Error> {
    let mut earlier = Vec::new();
    for entry in &mut file.jobs {
        code::note(&home(&cluster, &entry.document), entry, &file.config_maps).await?;
        let JobEntry { job, document } = entry;
        if let Some(code) = &file.code {
            let bucket = Bucket::open(&home(&cluster, document), Some(job)).await?;
            code.store(&bucket.stores, &bucket.root()?).await?;
        }
        earlier.push(match document["metadata"]["name"].as_str() {
            Some(name) => {
                home(&cluster, document).job(JobKind::of(job), name).await?.map(|stored| stored.job)
            }
            None => None,
        });
    }
    let jobs = Vec::from_iter(file.jobs.iter().map(|entry| entry.job.clone()));
    let mut stale = vec![None; jobs.len()];
    let mut actions = plan::actions(&jobs, &earlier, &stale, options.replace).map_err(Error::Usage)?;
    for (index, (entry, kept)) in file.jobs.iter().zip(&earlier).enumerate() {
        if let Some(kept) = kept.as_ref().filter(|_| actions[index] == Action::Update) {
            stale[index] = input::staleness(&home(&cluster, &entry.document), &entry.job, kept).await;
            actions = plan::actions(&jobs, &earlier, &stale, options.replace).map_err(Error::Usage)?;
            stale[index].iter().for_each(|why| say(format_args!("{}: {why}", kept.name())));
        }
    }

    // Nothing is deleted for the sake of a job that the cluster would then refuse.
    if actions.iter().any(|action| action.deletes()) {
        for JobEntry { job, document } in &file.jobs {
            apply::dry_run(&home(&cluster, document), JobKind::of(job), document).await?;
        }
    }
    for document in &file.others {
        let cluster = home(&cluster, document);
        apply::apply(&cluster, &apply::discover(&cluster, document).await?, document.clone()).await?;
    }
    for entry in &file.schedules {
        apply_schedule(&home(&cluster, &entry.document), entry, &file, options.output).await?;
    }
    if file.jobs.is_empty() {
        return Ok(());
    }
    // All go before any comes, or a new job could take an earlier one's success for its `after`.
    for ((entry, earlier), action) in file.jobs.iter_mut().zip(&earlier).zip(actions).rev() {
        let Some(earlier) = earlier.as_ref().filter(|_| action.deletes()) else { continue };
        let left = format!("the earlier {earlier} is still being deleted, and no job was applied");
        // A submission that was stopped may have left the annotation.
        if action == Action::Mend
            || earlier.meta().annotations.iter().any(|all| all.contains_key(HAND_OVER_ANNOTATION))
        {
            let (cluster, heir) =
                (home(&cluster, &entry.document), (action == Action::Mend).then_some(entry));
            deadline.bound(hand_over(&cluster, earlier, heir), left.clone()).await?;
        }
        deadline.bound(delete(&cluster, earlier), left).await?;
    }
    let left = "some jobs may not have been applied".into();
    let mut applied = deadline.bound(create(&cluster, file.jobs), left).await?;

    // The result matters more than whether anyone still reads stdout.
    let print = |jobs: &[StoredJob]| match options.output.print(jobs, false) {
        Err(Error::Closed) => Ok(()),
        printed => printed,
    };
    if options.output == Format::Name {
        print(&applied)?;
    }
    let result = if options.detach { Ok(()) } else { follow::all(&cluster, &mut applied, deadline).await };
    if options.output != Format::Name {
        print(&applied)?;
    }
    result
}

async fn apply_schedule(
    cluster: &Cluster,
    entry: &ScheduleEntry,
    file: &JobFile,
    format: Format,
) -> Result<(), Error> {
    if let Some(code) = &file.code {
        let job = JobEntry::of_schedule(&entry.schedule, jiff::Timestamp::now())?.job;
        let bucket = Bucket::open(cluster, Some(&job)).await?;
        code.store(&bucket.stores, &bucket.root()?).await?;
    }
    let kind = apply::ResourceKind {
        resource: ApiResource::erase::<ScheduledMapReduceJob>(&()),
        is_namespaced: true,
    };
    let name = apply::apply(cluster, &kind, entry.document.clone()).await?.name_any();
    say(format_args!("{name}: scheduled for {}", entry.schedule.spec.schedule));
    match format {
        Format::Name => Stdout::print(format_args!("scheduledmapreducejob.{}/{name}", kind.resource.group)),
        Format::Json | Format::Yaml => Ok(()),
    }
}

fn home(cluster: &Cluster, document: &Value) -> Cluster {
    cluster.in_namespace(document["metadata"]["namespace"].as_str().unwrap_or(&cluster.namespace))
}

/// Applies the jobs, which come in the order of `after`. There, a `generateName` less its last dash stands for the name
/// that the cluster has drawn.
async fn create(cluster: &Cluster, jobs: Vec<JobEntry>) -> Result<Vec<StoredJob>, Error> {
    let (mut applied, mut names) = (Vec::new(), BTreeMap::<String, String>::new());
    for JobEntry { job, mut document } in jobs {
        if !job.common().after.is_empty() {
            let after = job.common().after.iter().map(|name| names.get(name).unwrap_or(name).as_str());
            document["spec"]["after"] = after.collect();
        }
        let cluster = home(cluster, &document);
        let kind = apply::ResourceKind { resource: JobKind::of(&job).resource(), is_namespaced: true };
        let stored = StoredJob::try_from(apply::apply(&cluster, &kind, document).await?)?;
        names.insert(job.name(), stored.job.name());
        applied.push(stored);
    }
    Ok(applied)
}

/// Has what a `failed` job has kept outlast its deletion, and gives it to the `mended` one. With none, it goes.
async fn hand_over(cluster: &Cluster, failed: &AnyJob, mended: Option<&mut JobEntry>) -> Result<(), Error> {
    let uid = &failed.meta().uid;
    let patch = Patch::Merge(
        json!({"metadata": {"uid": uid, "annotations": {HAND_OVER_ANNOTATION: mended.is_some().then_some("true")}}}),
    );
    match cluster
        .jobs(JobKind::of(failed), false)
        .patch(&failed.name(), &PatchParams::default(), &patch)
        .await
    {
        Err(kube::Error::Api(status)) if status.is_not_found() => return Ok(()),
        patched => drop(patched.map_err(cluster.failure(format_args!("cannot edit {failed}")))?),
    }
    mended
        .into_iter()
        .for_each(|entry| entry.document["metadata"]["annotations"][MENDS_ANNOTATION] = json!(uid));
    Ok(())
}

/// Deletes a job, and waits until it has cleaned up and gone.
async fn delete(cluster: &Cluster, job: &AnyJob) -> Result<(), Error> {
    let (name, kind, uid) = (job.name(), JobKind::of(job), job.meta().uid.clone());
    let cluster = cluster.in_namespace(job.meta().namespace.as_deref().unwrap_or(&cluster.namespace));
    say(format_args!("{name}: replacing the earlier job of this name"));
    let this_one = Preconditions { uid: uid.clone(), resource_version: None };
    match cluster.jobs(kind, false).delete(&name, &DeleteParams::background().preconditions(this_one)).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => return Ok(()),
        deleted => drop(deleted.map_err(cluster.failure(format_args!("cannot delete {job}")))?),
    }
    let hint = format!("{name}: it has yet to go; is an operator running, and watching this namespace?");
    let _hint = AbortOnDropHandle::new(tokio::spawn(async move {
        tokio::time::sleep(follow::OPERATOR_TIMEOUT).await;
        say(hint);
    }));
    let mut changes = cluster.watch(kind, false, Some(&name));
    while let Some(change) = changes.next().await {
        match change {
            JobChange::Deleted(_) => break,
            JobChange::Listed(uids) if !uids.iter().any(|listed| Some(listed) == uid.as_ref()) => break,
            JobChange::Unreadable(error) | JobChange::Broken(error) => {
                say(format_args!("{name}: {error}; retrying"))
            }
            JobChange::Seen(_) | JobChange::Listed(_) => {}
        }
    }
    Ok(())
}
