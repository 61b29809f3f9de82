//! The thread that lists a source's files and reads them, one after another.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::SyncSender;
use std::time::{Duration, Instant};

use bytes::Bytes;
use slatemill_input::{FileReader, Piece, Position, Reading, Split, SplitReader};
use slatemill_protocol::stream::Ending;
use slatemill_store::{Error, Location, Object, Stores};

use super::feed::{Block, Item, ledger_entry};
use crate::fault::{Fault, Result};
use crate::plan::{Input, Plan};
use crate::shelf::Shelf;
use crate::state::Bookmark;
use crate::team::{Signal, Team};
use crate::tick::Lines;

const FOLDER_POLL: Duration = Duration::from_millis(200);
const BUCKET_POLL: Duration = Duration::from_secs(1);
/// A long listing is followed by a pause this many times as long, up to a bound, so that it is not all a worker does.
const PAUSE_PER_LISTING: u32 = 10;
const LONGEST_POLL: Duration = Duration::from_secs(30);

/// Files by name, with their ETags.
type Versions = HashMap<Location, Option<String>>;

pub struct Reader {
    pub plan: Arc<Plan>,
    pub stores: Stores,
    pub team: Arc<Team>,
    pub shelf: Arc<Shelf>,
    pub source: usize,
    pub sender: SyncSender<Item>,
}

impl Reader {
    pub fn run(self, bookmark: Option<Bookmark>) {
        let read = catch_unwind(AssertUnwindSafe(|| self.read_source(bookmark)));
        // When the leader has stopped listening, the reason is the leader's to give.
        if let Err(Fault(ending)) = read.map_err(Fault::panic).flatten()
            && ending != Ending::Revoked
        {
            self.team.end(ending);
        }
    }

    fn read_source(&self, mut bookmark: Option<Bookmark>) -> Result {
        let source = &self.plan.spec.sources[self.source];
        let (Some(input), Some(spec)) = (&self.plan.inputs[self.source], &source.files) else {
            return Ok(());
        };
        let local = input.folder.as_path().is_some();
        // `known` saves asking the ledger at every poll, and covers files that are read but not yet in it.
        let (mut known, mut listed_before) = (Versions::new(), Versions::new());
        let (mut was_behind, mut took_before) = (true, Duration::ZERO);
        loop {
            let began = Instant::now();
            let mut files = self.stores.block_on(input.pattern.list(&self.stores))?.files;
            // One long listing may only have waited out the store.
            let took = began.elapsed();
            let pause =
                (took.min(std::mem::replace(&mut took_before, took)) * PAUSE_PER_LISTING).min(LONGEST_POLL);
            if files.is_empty()
                && !spec.follow
                && bookmark.is_none()
                && self.shelf.is_blank(self.plan.ledger(self.source))?
            {
                let cause = format!("no file matches {:?}; correct the path, or set follow: true", spec.path);
                return Err(Fault::job(format!("source {:?}: {cause}", source.name)));
            }
            files.retain(|file| {
                spec.start_after.as_deref().is_none_or(|last| name_within(input, file) > last)
            });
            let listed: Versions =
                files.iter().map(|file| (file.location.clone(), file.etag.clone())).collect();
            known.retain(|file, _| listed.contains_key(file) || !matches!(self.entry(file), Ok(Some(_))));

            let partial = bookmark
                .take()
                .map(|bookmark| Ok::<_, Error>((self.plan.root.resolve(&bookmark.file)?, bookmark)));
            let partial = partial.transpose()?;
            files.retain(|file| partial.as_ref().is_none_or(|(location, _)| *location != file.location));
            if let Some((location, bookmark)) = partial {
                let unread = self.unread(files.clone(), &known)?.0.iter().map(|file| file.size).sum();
                known.insert(location.clone(), self.finish(&location, bookmark, unread)?);
            }
            let (mut unread, changed) = self.unread(files.clone(), &known)?;
            let fresh: Versions = unread.iter().map(|file| (file.location.clone(), None)).collect();
            known.extend(
                files
                    .into_iter()
                    .filter(|file| !fresh.contains_key(&file.location))
                    .map(|f| (f.location, f.etag)),
            );
            for file in changed {
                let warning =
                    "has changed since it was read, and is not read again; give new data a new name";
                self.done(
                    &file.location,
                    file.etag,
                    unread.iter().map(|file| file.size).sum(),
                    Some(warning),
                )?;
            }
            let found = unread.iter().filter(|file| file.size > 0).count();
            if spec.follow && local {
                unread = settled(unread, &listed_before);
            }
            known.extend(unread.iter().map(|file| (file.location.clone(), file.etag.clone())));
            let is_behind = unread.len() < found;
            was_behind |= found > 0;
            self.read_all(unread)?;
            if !spec.follow {
                return self.send(Item::End);
            }
            if std::mem::replace(&mut was_behind, is_behind) && !is_behind {
                self.send(Item::CaughtUp)?;
            }
            listed_before = listed;
            let pause =
                pause.max(if local { FOLDER_POLL } else { BUCKET_POLL }).saturating_sub(began.elapsed());
            self.stores.block_on(async {
                // A timer panics once the runtime has shut down, which is after the team has disbanded.
                tokio::select! {
                    biased;
                    () = self.team.disbanded.cancelled() => Err(Fault::OVER),
                    () = async { tokio::time::sleep(pause).await } => Ok(()),
                }
            })?;
        }
    }

    /// Picks the files that were never read, and those that have changed since they were.
    fn unread(&self, files: Vec<Object>, known: &Versions) -> Result<(Vec<Object>, Vec<Object>)> {
        let (mut unread, mut changed) = (Vec::new(), Vec::new());
        for file in files {
            let same = match known.get(&file.location) {
                Some(etag) => Some(*etag == file.etag),
                None => self.entry(&file.location)?.map(|entry| entry == ledger_entry(file.etag.as_deref())),
            };
            match same {
                None => unread.push(file),
                Some(false) => changed.push(file),
                Some(true) => {}
            }
        }
        Ok((unread, changed))
    }

    fn entry(&self, file: &Location) -> Result<Option<Vec<u8>>> {
        Ok(self.shelf.entry(self.plan.ledger(self.source), &file.display_from(&self.plan.root))?)
    }

    fn read_all(&self, files: Vec<Object>) -> Result {
        let split = Split { pieces: files.into_iter().map(Piece::whole).collect() };
        let (mut reader, mut lag_bytes) =
            (SplitReader::new(&self.stores, &split, Reading::default()), split.bytes());
        while let Some(file) = reader.next_file()? {
            lag_bytes -= file.object().size;
            self.read(file, lag_bytes)?;
        }
        Ok(())
    }

    /// Reads the rest of the file that the last checkpoint was in, and gives its ETag.
    ///
    /// A file that has been replaced, as one with a bad line often is, is read on if it starts with the same lines.
    fn finish(&self, location: &Location, bookmark: Bookmark, lag_bytes: u64) -> Result<Option<String>> {
        let lines = bookmark.position.line + bookmark.position.skip;
        let file = match self.stores.block_on(self.stores.head(location)) {
            Err(Error::NotFound { .. }) => {
                let warning = format!("was removed after {lines} lines were read; any others are skipped");
                return self.done(location, None, lag_bytes, Some(&warning)).map(|()| None);
            }
            found => found?,
        };
        let mut position = bookmark.position;
        if file.etag != bookmark.etag {
            if self.checksum(&file, lines)? != bookmark.checksum {
                let cause = format!("was changed within its first {lines} lines, which the job has applied");
                return Err(Fault::job(format!(
                    "{} {cause}; restore them, or remove it to skip its rest",
                    bookmark.file
                )));
            }
            position = Position { skip: lines, ..Position::default() };
        }
        self.read(FileReader::resume(&self.stores, &file, Reading::default(), position)?, lag_bytes)?;
        Ok(file.etag)
    }

    fn checksum(&self, file: &Object, mut lines: u64) -> Result<u32> {
        let mut reader = FileReader::resume(&self.stores, file, Reading::default(), Position::default())?;
        let mut checksum = crc32fast::Hasher::new();
        while lines > 0
            && let Some(block) = reader.next_block()?
        {
            let last = memchr::memchr_iter(b'\n', block.bytes).take(lines as usize).last();
            checksum.update(&block.bytes[..last.map_or(0, |end| end + 1)]);
            lines = lines.saturating_sub(block.lines);
        }
        Ok(checksum.finalize())
    }

    /// `lag_bytes` is the size of the files that come after this one.
    fn read(&self, mut reader: FileReader, lag_bytes: u64) -> Result {
        let Object { location, size, etag } = reader.object().clone();
        let origin: Arc<str> = location.display_from(&self.plan.root).into();
        while let Some(block) = reader.next_block()? {
            let (text, position) = (Bytes::copy_from_slice(block.bytes), block.after(0));
            let (source, origin) = (self.source, origin.clone());
            let lines = Lines { source, origin, first_line: block.first_line, count: block.lines, text };
            let lag_bytes = lag_bytes + size.saturating_sub(reader.bytes_read());
            self.send(Item::Block(Block { lines, position, etag: etag.clone(), lag_bytes }))?;
        }
        self.done(&location, etag, lag_bytes, None)
    }

    fn done(&self, file: &Location, etag: Option<String>, lag_bytes: u64, warning: Option<&str>) -> Result {
        let file = file.display_from(&self.plan.root);
        let warning = warning.map(|warning| format!("{file} {warning}"));
        self.send(Item::Done { file: file.into(), etag, lag_bytes, warning })
    }

    fn send(&self, item: Item) -> Result {
        self.sender.send(item).map_err(|_| Fault::OVER)?;
        self.team.signal(Signal::Wake);
        Ok(())
    }
}

fn name_within<'a>(input: &Input, file: &'a Object) -> &'a str {
    file.location.relative_to(&input.folder).filter(|name| !name.is_empty()).unwrap_or(file.location.name())
}

/// Leaves out local files that may still be being written: those that are empty, have changed since the last listing,
/// or are new in this one. A new file does go with a later name that has settled, since a listing may have missed it.
fn settled(mut files: Vec<Object>, before: &Versions) -> Vec<Object> {
    let unchanged = |file: &Object| before.get(&file.location).map(|etag| *etag == file.etag);
    files.retain(|file| file.size > 0 && unchanged(file) != Some(false));
    files.truncate(files.iter().rposition(|file| unchanged(file).is_some()).map_or(0, |last| last + 1));
    files
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_local_file_is_read_once_it_has_stopped_changing() {
        let file = |name: &str, size: u64| Object {
            location: Location::parse(&format!("file:///{name}")).unwrap(),
            size,
            etag: Some(size.to_string()),
        };
        let before =
            [file("b", 1), file("c", 0), file("d", 5)].into_iter().map(|f| (f.location, f.etag)).collect();
        let now = vec![file("a", 5), file("b", 2), file("c", 0), file("d", 5), file("e", 5)];
        assert_eq!(settled(now, &before), [file("a", 5), file("d", 5)]);
    }
}
