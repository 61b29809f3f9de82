//! A `files` source as the leader sees it: lines that a thread has read ahead, and how far ticks have taken them.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};

use slatemill_input::Position;
use slatemill_store::Stores;

use super::MAX_WARNINGS;
use super::files::Reader;
use crate::fault::{Fault, Result};
use crate::plan::Plan;
use crate::shelf::Shelf;
use crate::state::Bookmark;
use crate::team::Team;
use crate::tick::{Backlog, Lines, Pacer};

/// About how large the reader's blocks are.
const BLOCK_BYTES: usize = 256 << 10;

pub enum Item {
    Block(Block),
    /// A file is not to be read again.
    Done {
        file: Arc<str>,
        etag: Option<String>,
        lag_bytes: u64,
        warning: Option<String>,
    },
    /// Every file that the last listing showed is read.
    CaughtUp,
    /// The source is not followed, and has no more.
    End,
}

pub struct Block {
    pub lines: Lines,
    /// Just before `lines`.
    pub position: Position,
    pub etag: Option<String>,
    /// How many listed bytes are unread after these lines.
    pub lag_bytes: u64,
}

pub struct Feed {
    items: Receiver<Item>,
    /// The rest of a block that a tick took part of.
    rest: Option<Block>,
    shelf: Arc<Shelf>,
    ledger: usize,
    pub backlog: Backlog,
    pub bookmark: Option<Bookmark>,
    pub lag_bytes: u64,
    /// For the user, since the last checkpoint.
    pub warnings: Vec<String>,
}

impl Feed {
    pub fn start(
        plan: &Arc<Plan>,
        stores: &Stores,
        team: &Arc<Team>,
        shelf: &Arc<Shelf>,
        source: usize,
        bookmark: Option<Bookmark>,
    ) -> Result<Self> {
        // The next tick is read while this one runs.
        let threads = team.threads.iter().sum::<u32>() as usize;
        let (sender, items) = sync_channel((Pacer::most_bytes(threads) / BLOCK_BYTES).clamp(32, 256));
        let (stores, ledger) = (stores.clone(), plan.ledger(source));
        let reader =
            Reader { plan: plan.clone(), stores, team: team.clone(), shelf: shelf.clone(), source, sender };
        let from = bookmark.clone();
        let thread = std::thread::Builder::new().name("source".into()).spawn(move || reader.run(from));
        thread.map_err(|error| Fault::passing(format!("cannot start a thread: {error}")))?;
        let shelf = shelf.clone();
        Ok(Self {
            items,
            rest: None,
            shelf,
            ledger,
            backlog: Backlog::Some,
            bookmark,
            lag_bytes: 0,
            warnings: Vec::new(),
        })
    }

    /// Gives about `bytes` of lines and no more than `most`, if any are ready. They must go into a tick before the next
    /// freeze, which will record them as read.
    pub fn take(&mut self, bytes: usize, most: u64, pacer: &mut Pacer) -> Result<Option<Lines>> {
        loop {
            match self.rest.take().map(Item::Block).or_else(|| self.items.try_recv().ok()) {
                Some(Item::Block(mut block)) => {
                    self.backlog = Backlog::Some;
                    let lines = block.lines.take(bytes, most);
                    block.position.skip += lines.count;
                    let before = self.bookmark.as_ref().map_or(0, |bookmark| bookmark.checksum);
                    let mut checksum = crc32fast::Hasher::new_with_initial(before);
                    checksum.update(&lines.text);
                    let (file, etag, checksum) =
                        (lines.origin.to_string(), block.etag.clone(), checksum.finalize());
                    self.bookmark = Some(Bookmark { file, etag, position: block.position, checksum });
                    self.lag_bytes = block.lag_bytes + block.lines.text.len() as u64;
                    self.rest = (block.lines.count > 0).then_some(block);
                    return Ok(Some(lines));
                }
                Some(Item::Done { file, etag, lag_bytes, warning }) => {
                    self.shelf.record(self.ledger, &file, ledger_entry(etag.as_deref()))?;
                    (self.bookmark, self.lag_bytes) = (None, lag_bytes);
                    warning.iter().for_each(|warning| tracing::warn!("{warning}"));
                    self.warnings.extend(warning.filter(|_| self.warnings.len() < MAX_WARNINGS));
                    pacer.touch();
                }
                Some(Item::CaughtUp) => self.backlog = Backlog::Empty,
                Some(Item::End) => self.backlog = Backlog::Ended,
                None => return Ok(None),
            }
        }
    }
}

/// What a ledger keeps of a file: enough to tell that it has changed.
pub fn ledger_entry(etag: Option<&str>) -> [u8; 8] {
    xxhash_rust::xxh3::xxh3_64(etag.unwrap_or_default().as_bytes()).to_be_bytes()
}
