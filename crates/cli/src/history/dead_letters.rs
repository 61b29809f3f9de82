//! `slatemill dead-letters`.

use serde_json::json;
use slatemill_state::{Catalog, KeptCheckpoint};

use super::edit::StateEditor;
use crate::cluster::ClusterOptions;
use crate::error::Error;
use crate::follow::WaitOptions;
use crate::state_path::StateOrigin;
use crate::terminal::{Stdout, say};

#[derive(clap::Args)]
pub struct DeadLetterOptions {
    #[command(flatten)]
    origin: StateOrigin,
    /// Give them to the sources, steps and sinks that failed on them again, instead of printing them.
    #[arg(long, conflicts_with = "state")]
    replay: bool,
    #[command(flatten)]
    wait: WaitOptions,
}

pub async fn run(
    DeadLetterOptions { origin, replay, wait }: DeadLetterOptions,
    flags: &ClusterOptions,
) -> Result<(), Error> {
    if let Some(job) = origin.job.as_ref().filter(|_| replay) {
        let id = StateEditor::new_id();
        let number = |catalog: &Catalog| {
            catalog
                .0
                .iter()
                .find(|kept| kept.manifest.replays.ids.contains(&id))
                .map(|kept| kept.manifest.id.number)
        };
        let number = StateEditor::open(flags, job).await?.apply(json!({"replay": id}), &wait, number).await?;
        say(format_args!("replayed as of checkpoint {number}. Any that failed again are dead letters again"));
        return Ok(());
    }
    let (state, mut out) = (origin.open(flags).await?, Stdout::open());
    let Some(KeptCheckpoint { folder, manifest, .. }) = state.catalog().await?.0.pop() else { return Ok(()) };
    for file in state.stores.list(&folder.dead_letters()?).await? {
        if manifest.awaits_replay(file.location.name()) {
            out.line(state.stores.get(&file.location).await?.trim_ascii_end())?;
        }
    }
    out.flush()
}
