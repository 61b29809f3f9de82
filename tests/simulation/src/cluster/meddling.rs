//! What users and administrators do to a running job.

use std::sync::Arc;

use slatemill_crds::Job;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::{Cluster, Kind};
use crate::bucket::bucket;
use crate::process::wake_all;
use crate::world::{self, millis, note, pick, tally, within};

impl<K: Kind> Cluster<K> {
    /// Meddles a few times, until the handle is dropped. `own` does something particular to the kind.
    pub fn meddle(self: &Arc<Self>, own: fn(&Self)) -> AbortOnDropHandle<()> {
        let this = self.clone();
        AbortOnDropHandle::new(tokio::spawn(async move {
            for _ in 0..pick(&[0, 0, 1, 1, 2]) {
                world::some_progress(1..12).await;
                this.meddle_once(own).await;
            }
        }))
    }

    async fn meddle_once(&self, own: fn(&Self)) {
        let announce = |what| {
            note(format_args!("{} is meddled with: {what}", self.uid));
            tally(what);
        };
        match within(0..7) {
            0 => {
                announce("rescalings");
                self.edit(|job| job.common_mut().workers = job.common().workers % 3 + 1);
            }
            1 => {
                announce("suspensions");
                self.edit(|job| job.common_mut().suspend = true);
                sleep(millis(0..1000)).await;
                self.edit(|job| job.common_mut().suspend = false);
            }
            2 if !self.kept().is_empty() => {
                announce("evictions");
                pick(&self.kept()).delete();
                self.changes.send_replace(());
            }
            3 => {
                announce("store outages");
                bucket().down_until = world::now() + millis(100..4000);
            }
            4 => wake_all(),
            _ => own(self),
        }
    }
}
