//! `state.restoreFrom`.

use slatemill_protocol::stream::CheckpointId;
use slatemill_store::{Location, Result, Stores};

use super::{COMMITS, Marker, StateFolder};

/// A checkpoint under some job's `state.path`.
#[derive(Debug, PartialEq)]
pub struct Origin {
    path: Location,
    choice: Choice,
}

#[derive(Debug, PartialEq)]
enum Choice {
    Newest,
    Numbered(u64),
    Marked(Marker),
}

impl Origin {
    /// Reads `<path>`, `<path>@<number>` or the path of a marker.
    pub fn new(root: &Location, text: &str) -> Result<Self> {
        if let Some((path, Ok(number))) = text.rsplit_once('@').map(|(path, number)| (path, number.parse())) {
            return Ok(Self { path: root.resolve(path)?, choice: Choice::Numbered(number) });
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
        let chosen = markers.iter().rfind(|marker| match &self.choice {
            Choice::Newest => true,
            Choice::Numbered(number) => marker.id.number == *number,
            Choice::Marked(wanted) => *marker == wanted,
        });
        let numbers = Vec::from_iter(markers.iter().map(|marker| marker.id.number.to_string())).join(", ");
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
        |text| Origin::new(&root, text).map(|origin| (origin.path.to_string(), origin.choice)).unwrap();
    assert_eq!(read("a@b/"), ("s3://b/a@b".into(), Choice::Newest));
    assert_eq!(read("a@7/"), ("s3://b/a@7".into(), Choice::Newest));
    assert_eq!(read("s3://c/a/@7"), ("s3://c/a".into(), Choice::Numbered(7)));
    let marker = Marker::parse("1-7-2-u-v").unwrap();
    assert_eq!(read("a/commits/000001-000000000007-2-u-v"), ("s3://b/a".into(), Choice::Marked(marker)));
}
