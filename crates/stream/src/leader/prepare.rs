//! Makes the checkpoint that an epoch starts from: the job's own, or another's, with all that the spec adds to it.

use std::collections::HashSet;
use std::io;
use std::path::Path;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use slatemill_protocol::Link;
use slatemill_protocol::stream::CheckpointId;
use slatemill_slates::Layout;
use slatemill_store::{Error, Location, Object, Stores};

use super::committer::Committer;
use super::seed::Seeding;
use crate::engine::Function;
use crate::epoch::Context;
use crate::fault::{Fault, Result};
use crate::kafka;
use crate::plan::Plan;
use crate::state::{Manifest, StateFolder, check_fit};

const COPIES_AT_ONCE: usize = 4;

impl<L: Link> Committer<L> {
    /// A job with no checkpoint of its own takes over the newest under its path, or else the one in `restoreFrom`.
    pub async fn prepare(&mut self, plan: &Arc<Plan>, context: &Context) -> Result {
        let newest = StateFolder::newest(&self.stores, self.state.path()).await?;
        match (self.last.id.number > 0, newest) {
            // To go on would repeat what that job has done, in a history that no reader would find.
            (true, Some((other, _))) if other.own() != self.state.own() => {
                return Err(Fault::job(format!(
                    "another job has since committed in {}; to go on from there, delete this job and apply it again \
                     (for a local run, remove its folder under --state)",
                    other.own()
                )));
            }
            (true, _) => check_fit(&self.last, plan)?,
            (false, Some((earlier, _))) if earlier.own() == self.state.own() => {
                let cause = "has checkpoints of this job that its status does not name";
                return Err(Fault::job(format!(
                    "{} {cause}; delete the job and apply it again",
                    earlier.own()
                )));
            }
            (false, Some((earlier, id))) => self.adopt(&earlier, id, plan).await?,
            (false, None) => {
                if let Some(origin) = &plan.restore_from {
                    let found = origin.find(&self.stores).await?;
                    let (earlier, id) =
                        found.map_err(|cause| Fault::job(format!("state.restoreFrom: {cause}")))?;
                    self.adopt(&earlier, id, plan).await?;
                }
            }
        }
        self.last.shards = plan.spec.shards;
        let mut next = self.last.clone();
        // Those of a dropped source stay until events have flowed, as its other state does.
        next.offsets.extend(kafka::positions(plan, &self.last.offsets).await?);
        self.seed(plan, &context.settings.scratch, &mut next).await?;
        // An edit that cannot run must leave no mark on the state, or it could not simply be taken back.
        if next != self.last || plan.drops_any(&next.layout) {
            let (plan, functions, cancel) =
                (plan.clone(), context.functions.clone(), self.team.cancel.clone());
            let trying = move || {
                plan.spec.steps.iter().try_for_each(|step| Function::try_out(step, &functions, &cancel))
            };
            tokio::task::spawn_blocking(trying).await.map_err(Fault::passing)??;
        }
        if next == self.last { Ok(()) } else { self.commit_at_rest(plan, next).await }
    }

    async fn adopt(&mut self, earlier: &StateFolder, id: CheckpointId, plan: &Plan) -> Result {
        let mut found = Manifest::load(&self.stores, earlier, id).await?;
        // A state that was copied or restored elsewhere may name sinks that this job cannot, or must not, write to.
        found.uploads.retain(|upload| {
            plan.sinks.iter().chain([earlier.path()]).any(|folder| folder.contains(&upload.location))
                || plan.root.contains(&upload.location)
        });
        self.warnings = found.publish_sinks(&self.stores, earlier).await?;
        check_fit(&found, plan)?;
        // A job that is running soon deletes its small runs, so those come first. An epoch that was too late for one has
        // still copied the large ones, which last.
        let copied = self.stores.list(self.state.own()).await?;
        let copied: HashSet<_> = copied.iter().map(|object| (object.location.name(), object.size)).collect();
        let mut runs = Vec::from_iter(found.layout.objects().filter(|run| !copied.contains(run)));
        runs.sort_by_key(|(_, size)| *size);
        let mut copies = Vec::new();
        for (name, size) in runs {
            let from = Object::unpinned(earlier.own().join(name)?, size);
            copies.push(copy(self.stores.clone(), from, self.state.own().join(name)?));
        }
        stream::iter(copies).buffer_unordered(COPIES_AT_ONCE).try_collect::<()>().await?;
        self.commit_at_rest(plan, Manifest { incarnation: found.incarnation + 1, ..found }).await
    }

    /// Adds the `initialSlates` of each step that has no state, and has not had them before.
    async fn seed(&self, plan: &Arc<Plan>, scratch: &Path, next: &mut Manifest) -> Result {
        for (index, step) in plan.updaters() {
            let Some(folder) = plan.seeds[index].clone() else { continue };
            // One that has slates is marked too, or it would be seeded once they had all gone.
            if !next.seeded.insert(step.name.clone()) || next.layout.holds(&step.name) {
                continue;
            }
            let seeding = Seeding {
                plan: plan.clone(),
                stores: self.stores.clone(),
                team: self.team.clone(),
                step: index,
                folder,
            };
            let name = format!("{}-seed-{index}.run", self.state.stem(self.next_id(), 0));
            let (scratch, now) = (scratch.to_owned(), next.clock.running);
            let stored = tokio::task::spawn_blocking(move || seeding.store(name, &scratch, now));
            next.layout =
                Layout::join([std::mem::take(&mut next.layout), stored.await.map_err(Fault::passing)??]);
        }
        Ok(())
    }
}

async fn copy(stores: Stores, from: Object, to: Location) -> Result<(), Error> {
    tokio::task::spawn_blocking(move || {
        let mut writer = stores.writer(&to)?;
        let mut reader =
            io::BufReader::with_capacity(1 << 20, stores.open(&from)?.stream(0..from.size, 8 << 20));
        io::copy(&mut reader, &mut writer).map_err(|error| Error::from_io(&from.location, error))?;
        writer.finish().map(drop)
    })
    .await?
}
