//! `state.restoreFrom`.

use serde::{Deserialize, Serialize};
use slatemill_protocol::stream::CheckpointId;
use slatemill_store::{Location, Result, Stores};

use super::folder::{COMMITS, Marker, StateFolder};
use super::savepoint::Savepoint;

/// A checkpoint under some job's `state.path`.
#[derive(Debug, PartialEq)]
pub struct RestorePoint {
    pub path: Location,
    choice: Choice,
}

#[derive(Debug, PartialEq)]
enum Choice {
    Newest,
    Numbered(u64),
    Marked(Marker),
    Saved(String),
}

/// What a job's state began from. Each checkpoint hands it on, also to a job that takes the state over.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Provenance {
    /// Manifests before version 3 do not say.
    #[default]
    Unknown,
    Empty,
    /// A [`RestorePoint::name`].
    Restored(String),
}

impl Provenance {
    /// Refuses a `restoreFrom` that the state under `path` did not begin from, since it would do nothing.
    pub fn check(&self, restore_from: Option<&str>, path: &Location) -> Result<(), String> {
        let began = match self {
            Self::Empty => "that was not restored".into(),
            Self::Restored(name) if Some(name.as_str()) != restore_from => {
                format!("that was restored from {name}")
            }
            Self::Restored(_) | Self::Unknown => return Ok(()),
        };
        restore_from.map_or(Ok(()), |asked| {
            Err(format!(
                "state.restoreFrom: {asked} cannot be restored, because {path} already holds state {began}; to restore \
                 it, apply a job with an empty state.path, or to go on from the present state, remove restoreFrom"
            ))
        })
    }
}

impl RestorePoint {
    /// The same for all spellings, and wherever the data root is.
    pub fn name(&self, root: &Location) -> String {
        let path = self.path.display_from(root);
        match &self.choice {
            Choice::Newest => format!("{path}/"),
            Choice::Numbered(number) => format!("{path}/@{number}"),
            Choice::Saved(name) => format!("{path}/@{name}"),
            Choice::Marked(marker) => format!("{path}/{COMMITS}/{}", marker.name()),
        }
    }

    /// Reads `<path>`, `<path>@<number>`, `<path>/@<savepoint>` or the path of a marker.
    pub fn new(root: &Location, text: &str) -> Result<Self> {
        if let Some((path, Ok(number))) = text.rsplit_once('@').map(|(path, number)| (path, number.parse())) {
            return Ok(Self { path: root.resolve(path)?, choice: Choice::Numbered(number) });
        }
        if let Some((path, name)) = text.rsplit_once("/@").filter(|(_, name)| !name.contains('/')) {
            return Ok(Self { path: root.resolve(path)?, choice: Choice::Saved(name.into()) });
        }
        let path = root.resolve(text)?;
        let above =
            path.parent().filter(|folder| folder.name() == COMMITS).and_then(|folder| folder.parent());
        Ok(match above.zip(Marker::parse(path.name())) {
            Some((path, marker)) => Self { path, choice: Choice::Marked(marker) },
            None => Self { path, choice: Choice::Newest },
        })
    }

    /// The checkpoint's folder and name, or why there is no such checkpoint.
    pub async fn find(&self, stores: &Stores) -> Result<Result<(StateFolder, CheckpointId), String>> {
        let mut markers = Marker::list(stores, &self.path).await?;
        markers.sort_unstable();
        let savepoints = Savepoint::list(stores, &self.path).await?;
        let chosen = markers.iter().rfind(|marker| match &self.choice {
            Choice::Newest => true,
            Choice::Numbered(number) => marker.id.number == *number,
            Choice::Saved(name) => {
                savepoints.iter().any(|saved| saved.name == *name && saved.marker == **marker)
            }
            Choice::Marked(wanted) => *marker == wanted,
        });
        let numbers = markers.iter().map(|marker| marker.id.number.to_string());
        let numbers =
            Vec::from_iter(numbers.chain(savepoints.iter().map(|saved| saved.name.clone()))).join(", ");
        Ok(match chosen {
            Some(marker) => Ok((StateFolder::new(&self.path, &marker.uid)?, marker.id)),
            None if markers.is_empty() => {
                Err(format!("{} holds no checkpoint; give a job's state.path", self.path))
            }
            None => Err(format!("{} does not hold that checkpoint; it holds {numbers}", self.path)),
        })
    }
}

#[test]
fn a_checkpoint_is_named_by_a_path_a_number_or_its_marker() {
    let root = Location::parse("s3://b").unwrap();
    let read =
        |text| RestorePoint::new(&root, text).map(|origin| (origin.path.to_string(), origin.choice)).unwrap();
    assert_eq!(read("a@b/"), ("s3://b/a@b".into(), Choice::Newest));
    assert_eq!(read("a@7/"), ("s3://b/a@7".into(), Choice::Newest));
    assert_eq!(read("s3://c/a/@7"), ("s3://c/a".into(), Choice::Numbered(7)));
    let marker = Marker::parse("1-7-2-u-v").unwrap();
    assert_eq!(read("a/commits/000001-000000000007-2-u-v"), ("s3://b/a".into(), Choice::Marked(marker)));
}
