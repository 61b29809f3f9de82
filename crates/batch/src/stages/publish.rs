//! Makes the winners' parts visible, and then `_SUCCESS`.
//!
//! A publisher that was paused may wake after its successor is done. Every step here then repeats to no effect.

use std::collections::HashSet;

use bytes::Bytes;
use slatemill_protocol::batch::{Stage, Winners};
use slatemill_store::{Location, Upload};

use super::{ask_each, winners};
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

    let own: HashSet<_> = uploads.iter().map(|upload| upload.location.name()).collect();
    refuse_other_jobs_parts(running, plan, &own)?;
    let stale = plan.earlier.iter().filter(|name| *name != SUCCESS && !own.contains(name.as_str()));
    let stale: Vec<Location> = stale.map(|name| plan.output.join(name)).collect::<Result<_, _>>()?;
    let success = plan.output.join(SUCCESS)?;
    if !plan.earlier.is_empty() {
        running.confirm_lease()?;
    }
    // Not to be cancelled: whoever has taken `_SUCCESS` away goes on to put it back.
    stores.block_on(async {
        if !plan.earlier.is_empty() {
            stores.delete(&success, std::slice::from_ref(&success)).await?;
        }
        ask_each(running, &writers, async |index| stores.complete(&uploads[index]).await).await?;
        if !stale.is_empty() {
            stores.delete(&plan.output, &stale).await?;
        }
        Ok(stores.put(&success, Bytes::new()).await?)
    })
}

/// Parts that came after the plan was made would pass for this job's own.
fn refuse_other_jobs_parts(running: &Running<'_>, plan: &Plan, own: &HashSet<&str>) -> Result {
    let earlier: HashSet<_> = plan.earlier.iter().map(String::as_str).collect();
    let found = running.wait(running.stores().list_where(&plan.output, "part-", is_part))?;
    let mut paths = found.iter().filter_map(|object| object.location.relative_to(&plan.output));
    match paths.find(|path| is_part(path) && !own.contains(path) && !earlier.contains(path)) {
        Some(path) => Err(Halt::job(format!(
            "output.path {} gained {path} while this job ran; give each job a folder of its own",
            plan.output
        ))),
        None => Ok(()),
    }
}
