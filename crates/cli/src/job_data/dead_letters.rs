//! A few of a job's dead letters, from the starts of as few files as it takes. Their folder is listed in full.

use serde::Deserialize;
use serde_json::value::RawValue;
use slatemill_dashboard::DeadLetter;
use slatemill_state::{Manifest, StateFolder};
use slatemill_store::{Location, Object, Stores, if_found};

use crate::error::Error;

const SHOWN: usize = 20;
/// How much of the start of a file is read.
const HEAD_BYTES: u64 = 256 << 10;
/// How much of a record or an error is shown.
const TEXT_BYTES: usize = 2000;

/// Those of the newest checkpoints that have not been replayed.
pub async fn of_stream(stores: &Stores, path: &Location) -> Result<Vec<DeadLetter>, Error> {
    let Some((folder, id)) = StateFolder::newest(stores, path).await? else { return Ok(Vec::new()) };
    let manifest = Manifest::load(stores, &folder, id).await?;
    let mut files = stores.list(&folder.dead_letters()?).await?;
    files.retain(|file| manifest.awaits_replay(file.location.name()));
    files.reverse();
    first_of(stores, &files, from_stream).await
}

pub async fn of_batch(stores: &Stores, output: &Location) -> Result<Vec<DeadLetter>, Error> {
    first_of(stores, &stores.list(&output.join(slatemill_batch::DEAD_LETTERS)?).await?, from_batch).await
}

async fn first_of(
    stores: &Stores,
    files: &[Object],
    parse: fn(&str) -> Option<DeadLetter>,
) -> Result<Vec<DeadLetter>, Error> {
    let mut letters = Vec::new();
    for file in files.iter().filter(|file| file.size > 0) {
        let read = async { stores.open(file)?.fetch(0..file.size.min(HEAD_BYTES)).await };
        // An erasure may have deleted it since it was listed.
        let head = if_found(read.await)?.unwrap_or_default();
        // A line that is cut off shows as it is.
        let letter = |line: &str| {
            parse(line).unwrap_or_else(|| DeadLetter { record: clip(line), ..DeadLetter::default() })
        };
        letters.extend(String::from_utf8_lossy(&head).lines().take(SHOWN - letters.len()).map(letter));
        if letters.len() == SHOWN {
            break;
        }
    }
    Ok(letters)
}

fn from_stream(line: &str) -> Option<DeadLetter> {
    #[derive(Deserialize)]
    struct Line {
        value: Letter,
    }
    #[derive(Deserialize)]
    struct Letter {
        step: String,
        origin: String,
        error: String,
        event: Box<RawValue>,
    }
    let Letter { step, origin, error, event } = serde_json::from_str::<Line>(line).ok()?.value;
    let record = serde_json::from_str(event.get()).unwrap_or_else(|_| event.get().to_owned());
    Some(DeadLetter { step, origin, error: clip(&error), record: clip(&record) })
}

fn from_batch(line: &str) -> Option<DeadLetter> {
    let letter: serde_json::Value = serde_json::from_str(line).ok()?;
    let text = |field: &str| clip(letter[field].as_str().unwrap_or_default());
    let positions = ["line", "row", "afterByte", "round"]
        .into_iter()
        .filter_map(|unit| Some(format!(", {unit} {}", letter.get(unit)?)));
    let origin = [text("file")].into_iter().chain(positions).collect();
    Some(DeadLetter { step: text("step"), origin, error: text("error"), record: text("record") })
}

fn clip(text: &str) -> String {
    let (kept, rest) = text.split_at(text.floor_char_boundary(TEXT_BYTES));
    format!("{kept}{}", if rest.is_empty() { "" } else { "…" })
}
