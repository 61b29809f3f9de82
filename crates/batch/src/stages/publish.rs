//! Makes the winners' parts visible, and then `_SUCCESS`.
//!
//! A publisher that was paused may wake after its successor is done. Completing an upload again does nothing, and
//! the only marker that it deletes is the one that the plan saw. Each job's marker holds its id, so as to differ.

use std::collections::HashMap;

use futures::{StreamExt, TryStreamExt, stream};
use slatemill_protocol::batch::{Stage, Winners};
use slatemill_store::{Location, Upload};

use super::{REQUESTS_AT_ONCE, ask_each, winners};
use crate::halt::{Halt, Result};
use crate::output::{SUCCESS, is_part};
use crate::plan::Plan;
use crate::running::Running;
use crate::work_folder::load;

pub(crate) fn run(running: &Running<'_>, plan: &Plan, parts: &Winners) -> Result {
    let (stores, work) = (running.stores(), running.work()?);
    let stage = if plan.reducers == 0 { Stage::Map } else { Stage::Reduce };
    let writers = winners(stage, plan.parts(), parts);
    let read_record = async |index: usize| load::<Upload>(stores, &work.upload(writers[index])?).await;
    let uploads = running.wait(ask_each(running, &writers, read_record))?;

    let own: HashMap<_, _> = uploads.iter().map(|upload| (upload.location.name(), upload)).collect();
    running.wait(refuse_other_jobs_parts(running, plan, &own))?;
    let stale = plan.earlier.parts.iter().filter(|name| !own.contains_key(name.as_str()));
    let stale: Vec<Location> = stale.map(|name| plan.output.join(name)).collect::<Result<_, _>>()?;
    if plan.earlier.success.is_some() || !stale.is_empty() {
        running.confirm_lease()?;
    }
    // Not to be cancelled: on a store with no conditional delete, a pause at the worst moment can still take the
    // successor's marker, and then this attempt has to put it back.
    stores.block_on(async {
        if let Some(success) = &plan.earlier.success {
            stores.delete_version(success).await?;
        }
        ask_each(running, &writers, async |index| stores.complete(&uploads[index]).await).await?;
        if !stale.is_empty() {
            stores.delete(&plan.output, &stale).await?;
        }
        Ok(stores.put(&plan.output.join(SUCCESS)?, format!("{}\n", running.executor.job_id).into()).await?)
    })
}

/// A part that came after the plan, and not from an earlier try at publishing, must be neither replaced nor adopted.
async fn refuse_other_jobs_parts(running: &Running<'_>, plan: &Plan, own: &HashMap<&str, &Upload>) -> Result {
    let found = running.stores().list_where(&plan.output, "part-", is_part).await?;
    let paths = found.iter().filter_map(|object| object.location.relative_to(&plan.output));
    let check = async |path: &str| match own.get(path) {
        Some(upload) if running.stores().is_completed(upload).await? => Ok(()),
        _ => Err(Halt::job(format!(
            "output.path {} gained {path} while this job ran; give each job a folder of its own",
            plan.output
        ))),
    };
    let gained = paths.filter(|path| is_part(path) && !plan.earlier.parts.contains(*path));
    stream::iter(gained).map(check).buffered(REQUESTS_AT_ONCE).try_collect().await
}
