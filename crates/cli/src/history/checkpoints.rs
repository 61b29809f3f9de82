//! `slatemill checkpoints`, `savepoint` and `rewind`.

use jiff::Timestamp;
use serde_json::json;
use slatemill_crds::stream::{RewoundSinks, SAVEPOINTS};
use slatemill_protocol::stream::EVENTS;
use slatemill_state::{Catalog, KeptCheckpoint, Marker, Savepoint};

use super::edit::StateEditor;
use crate::cluster::{ClusterOptions, JobName};
use crate::error::{Error, usage};
use crate::follow::WaitOptions;
use crate::state_path::StateOrigin;
use crate::terminal::{Stdout, say, table};

#[derive(clap::Args)]
pub struct SavepointOptions {
    /// A StreamJob on the cluster.
    job: JobName,
    /// It starts with a letter.
    name: String,
    /// Delete the savepoint instead.
    #[arg(long)]
    delete: bool,
    #[command(flatten)]
    wait: WaitOptions,
}

#[derive(clap::Args)]
pub struct RewindOptions {
    /// A StreamJob on the cluster.
    job: JobName,
    /// A savepoint's name, a checkpoint's number, or an RFC 3339 time for the last checkpoint from before it.
    #[arg(long, value_name = "NAME|NUMBER|TIME")]
    to: String,
    /// Leave the sink files that were published since, so that their rows are there twice [default: move them to _rewound/]
    #[arg(long)]
    repeat: bool,
    #[command(flatten)]
    wait: WaitOptions,
}

pub async fn list(origin: StateOrigin, flags: &ClusterOptions) -> Result<(), Error> {
    let time = |millis| Timestamp::from_millisecond(millis).map(|time| time.to_string()).unwrap_or_default();
    let row = |KeptCheckpoint { manifest, savepoints, .. }: KeptCheckpoint| {
        vec![
            manifest.id.number.to_string(),
            time(manifest.clock.wall),
            manifest.counters.get(EVENTS).unwrap_or(&0).to_string(),
            manifest.objects().map(|(_, size)| size).sum::<u64>().to_string(),
            manifest.watermarks.watermark.map_or("-".into(), time),
            savepoints.join(","),
        ]
    };
    let heading = ["NUMBER", "TIME", "EVENTS", "BYTES", "WATERMARK", "SAVEPOINTS"].map(String::from).to_vec();
    let rows = origin.open(flags).await?.catalog().await?.0.into_iter().map(row);
    Stdout::print(table([heading].into_iter().chain(rows)).join("\n"))
}

pub async fn savepoint(options: SavepointOptions, flags: &ClusterOptions) -> Result<(), Error> {
    let SavepointOptions { job, name, delete, wait } = options;
    let editor = StateEditor::open(flags, &job).await?;
    let (stores, path) = (&editor.state.stores, &editor.state.path);
    let known = Savepoint::list(stores, path).await?.into_iter().find(|savepoint| savepoint.name == name);
    match &known {
        Some(known) if !delete => {
            return Err(usage!("{name} is already the name of checkpoint {}", known.marker.id.number));
        }
        None if delete => return Err(usage!("{job} has no savepoint {name}")),
        _ => {}
    }
    let (mut kept, mut dropped) =
        (editor.job.spec.state.savepoints.clone(), editor.job.spec.state.drop.clone());
    kept.retain(|other| *other != name);
    dropped.retain(|other| other.strip_prefix(SAVEPOINTS) != Some(&name));
    if delete {
        dropped.push(format!("{SAVEPOINTS}{name}"))
    } else {
        kept.push(name.clone())
    }
    let fields = json!({"savepoints": kept, "drop": dropped});
    let number = |catalog: &Catalog| catalog.find(&name).ok().map(|kept| kept.manifest.id.number);
    // With no worker, nothing deletes checkpoints meanwhile.
    let saved = match (editor.is_at_rest(), known) {
        (false, None) => Some(editor.apply(fields, &wait, number).await?),
        (false, Some(_)) => {
            editor.apply(fields, &wait, |catalog| number(catalog).is_none().then_some(None)).await?
        }
        (true, None) => {
            let newest =
                editor.state.catalog().await?.0.pop().map(|KeptCheckpoint { folder, manifest, .. }| Marker {
                    incarnation: manifest.incarnation,
                    id: manifest.id,
                    uid: folder.uid,
                });
            editor.set(fields).await?;
            if let Some(marker) = newest.clone() {
                stores
                    .put(&Savepoint { name: name.clone(), marker }.location(path)?, Default::default())
                    .await?;
            }
            newest.map(|marker| marker.id.number)
        }
        (true, Some(known)) => {
            editor.set(fields).await?;
            stores.delete(path, &[known.location(path)?]).await.map(|()| None)?
        }
    };
    say(saved.map_or(format!("{name} is deleted"), |number| format!("{name} is checkpoint {number}")));
    Ok(())
}

pub async fn rewind(
    RewindOptions { job, to, repeat, wait }: RewindOptions,
    flags: &ClusterOptions,
) -> Result<(), Error> {
    let (editor, id) = (StateEditor::open(flags, &job).await?, StateEditor::new_id());
    let number = editor.state.catalog().await?.find(&to).map_err(Error::Usage)?.manifest.id.number;
    let sinks = if repeat { RewoundSinks::Repeat } else { RewoundSinks::SetAside };
    let effects = |catalog: &Catalog| {
        let done = catalog.0.last()?.manifest.rewinds.iter().find(|rewind| rewind.id == id)?;
        Some(done.effects.join("\n"))
    };
    say(editor.apply(json!({"rewind": {"to": number, "id": id, "sinks": sinks}}), &wait, effects).await?);
    Ok(())
}
