//! What a checkpoint keeps of a return to an earlier one, and the sink files that this sets aside.

use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use slatemill_store::{Location, Object, Result, Stores};

use super::copy::copy_object;
use super::folder::{SET_ASIDE, StateFolder};

/// Readers of a folder of tables pass over names that start so, or look only at files with their format's ending.
const FOLDER: &str = "_rewound";
const MOVES_AT_ONCE: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RewindRecord {
    pub id: String,
    /// The number of the checkpoint that it went back to, and of the one that it committed.
    pub to: u64,
    pub at: u64,
    /// The sinks whose files from between the two are set aside, and the tags of the jobs that wrote them.
    pub folders: Vec<Location>,
    pub tags: Vec<String>,
    /// What it has done to each sink, for the user.
    pub effects: Vec<String>,
}

impl RewindRecord {
    /// Whether it has undone the checkpoint with this number.
    pub fn undoes(&self, number: u64) -> bool {
        self.to < number && number < self.at
    }

    /// The files of a sink that it has undone, and that are still in place.
    pub async fn undone_files(&self, stores: &Stores, folder: &Location) -> Result<Vec<Object>> {
        let this = self.clone();
        let is_undone = move |name: &str| {
            StateFolder::parse_sink_file(name)
                .is_some_and(|(number, tag)| this.undoes(number) && this.tags.iter().any(|own| own == tag))
        };
        stores.list_where(folder, "", is_undone).await
    }

    /// It may have been begun before.
    pub async fn set_aside_files(&self, stores: &Stores) -> Result<()> {
        for folder in &self.folders {
            let moves =
                Vec::from_iter(self.undone_files(stores, folder).await?.into_iter().map(|file| async move {
                    let name = file.location.relative_to(folder).unwrap_or_default();
                    let (aside, moved) = (
                        folder.join(&format!("{FOLDER}/{}/{name}{SET_ASIDE}", self.at))?,
                        [file.location.clone()],
                    );
                    copy_object(stores.clone(), file, aside).await?;
                    stores.delete(folder, &moved).await
                }));
            stream::iter(moves).buffer_unordered(MOVES_AT_ONCE).try_collect::<()>().await?;
        }
        Ok(())
    }
}
