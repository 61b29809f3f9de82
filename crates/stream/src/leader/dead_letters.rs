//! The files under `dead-letters/`: reading them for a replay, and taking an erased key out of them.

use std::collections::VecDeque;

use serde::Deserialize;
use slatemill_connectors::{Lines, split_lines};
use slatemill_state::{Manifest, Replays, StateFolder};
use slatemill_store::{Location, Stores};

use crate::error::Result;
use crate::plan::Plan;

/// The letters that `state.replay` gives to the job again. No checkpoint comes between them, so each counts once.
pub struct ReplayQueue {
    stores: Stores,
    files: VecDeque<Location>,
    rest: Option<Lines>,
}

impl ReplayQueue {
    /// Also gives what the next checkpoint is to record.
    pub async fn open(plan: &Plan, stores: &Stores, last: &Manifest) -> Result<(Self, Replays)> {
        let (mut replays, mut files) = (last.replays.clone(), VecDeque::new());
        if plan.spec.state.replay.as_ref().is_some_and(|id| replays.ids.insert(id.clone())) {
            let listed = stores.list(&plan.state.dead_letters()?).await?.into_iter();
            files.extend(listed.map(|file| file.location).filter(|file| last.awaits_replay(file.name())));
            replays.through = last.id.number;
        }
        Ok((Self { stores: stores.clone(), files, rest: None }, replays))
    }

    /// About `bytes` more of them. Blocks.
    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.rest.as_ref().is_none_or(|rest| rest.count == 0)
    }

    pub fn take(&mut self, bytes: usize) -> Result<Option<String>> {
        while self.rest.as_ref().is_none_or(|rest| rest.count == 0) {
            let Some(file) = self.files.pop_front() else { return Ok(None) };
            let text = self.stores.block_on(self.stores.get(&file))?;
            self.rest = Some(Lines {
                remote: None,
                origin: "".into(),
                first_line: 1,
                count: split_lines(&text).count() as u64,
                text,
            });
        }
        Ok(self.rest.as_mut().map(|rest| String::from_utf8_lossy(&rest.take(bytes, u64::MAX).text).into()))
    }
}

/// Removes the letters of these keys, whichever source, step or sink they are from.
pub async fn erase_dead_letters(stores: &Stores, state: &StateFolder, keys: &[&str]) -> Result {
    #[derive(Deserialize)]
    struct Keyed {
        key: String,
    }
    let folder = state.dead_letters()?;
    for file in stores.list(&folder).await? {
        let text = stores.get(&file.location).await?;
        let is_kept =
            |line: &&[u8]| !serde_json::from_slice(line).is_ok_and(|Keyed { key }| keys.contains(&&*key));
        let kept = Vec::from_iter(text.split_inclusive(|byte| *byte == b'\n').filter(is_kept)).concat();
        if kept.is_empty() {
            stores.delete(&folder, &[file.location]).await?;
        } else if kept.len() < text.len() {
            stores.put(&file.location, kept.into()).await?;
        }
    }
    Ok(())
}
