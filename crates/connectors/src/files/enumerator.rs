//! From a listing to the reading that it calls for, and to the changes in the ledger that go with that.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use slatemill_store::Error;

use super::context::ScanContext;
use super::identity::{FileIdentity, identify};
use super::ledger::{FileLedger, FileRecord, ReadStage, skipped_rest};
use super::listing::{FileListing, FullListing, ListedFile};
use super::observer::{FileObservation, FileObserver};
use super::upgrade::measure_changed;
use super::working_set::WorkingSet;
use crate::Result;

/// How long a followed file stays unchanged before it is taken to be finished, if it is cut short or looks like a copy.
const QUIET_PERIOD: Duration = Duration::from_secs(5);
/// The longest that a file which looks like a copy waits, however it changes.
const LONGEST_COPY: Duration = Duration::from_secs(60);
/// Copies are made a few at a time, so a backlog of more files than this is not searched for them.
const MOST_COPIES: usize = 256;
/// After this, a last line with no end is read from an object that was written once, and reported of any other file.
const HALF_LINE_TIMEOUT: Duration = Duration::from_secs(60);

/// The part of a file that is to be read.
#[derive(Clone, Serialize, Deserialize)]
pub struct FileSplit {
    pub file: ListedFile,
    pub record: FileRecord,
    /// Whether a last line with no end counts as whole.
    pub takes_half_line: bool,
    /// Whether it may be cut short because it is still being written.
    pub may_be_unfinished: bool,
    pub is_renamed: bool,
}

#[derive(Default)]
pub struct Enumeration {
    /// The files that are begun, then the new ones, each in name order.
    pub splits: Vec<FileSplit>,
    /// The names that their files have left.
    pub vacated: Vec<Arc<str>>,
    pub warnings: Vec<String>,
    /// Whether a file that is deferred is to be read soon, and the earliest time that such a file starts at.
    pub is_behind: bool,
    pub floor: Option<i64>,
    /// Whether a file waits for another to be read.
    pub has_copies: bool,
    /// As in a [`WorkingSet`].
    pub deferred_bytes: Option<u64>,
}

pub struct Enumerator {
    context: Arc<ScanContext>,
    pub ledger: FileLedger,
    observer: FileObserver,
    /// The files whose lines were last found to be read under another name.
    waiting: HashSet<Arc<str>>,
    /// No more than this were read of any file before this epoch.
    most_lines: u64,
}

impl Enumerator {
    pub fn new(context: &Arc<ScanContext>, ledger: FileLedger, most_lines: u64) -> Self {
        let observer = FileObserver::new(context.clone());
        Self { context: context.clone(), ledger, observer, waiting: HashSet::new(), most_lines }
    }

    pub fn enumerate(&mut self, all: &FullListing) -> Result<Enumeration> {
        let (waiting, most) = (std::mem::take(&mut self.waiting), self.context.memory.most_listed);
        let WorkingSet { mut listing, deferred_bytes } =
            WorkingSet::choose(all, &mut self.ledger, &waiting, most)?;
        let mut found = Enumeration { deferred_bytes, ..Enumeration::default() };
        for (name, _) in self.ledger.present().filter(|(_, record)| record.is_outside) {
            listing.add_outside(&self.context, name)?;
        }
        listing.files.iter().try_for_each(|file| self.ledger.restore(&file.name))?;
        measure_changed(&self.context, &mut self.ledger, &listing, self.most_lines, &mut found.warnings)?;
        self.observer.renew(&self.unread(&listing));

        let mut identities = self.identify(&listing);
        let mut left = self.left(&listing, &identities);
        // Another file under a name may only start like the one that was rotated away.
        let is_other = |file: &&ListedFile| {
            self.ledger.get(&file.name).is_some_and(|own| own.gone_at.is_none() && own.inode != file.inode)
        };
        left.extend(identities.iter().map(|(file, _)| file).filter(is_other).map(|file| file.name.clone()));
        if listing.add_rotations(&self.context, left.iter().map(|name| &**name))? {
            identities = self.identify(&listing);
        }
        self.apply(&listing, identities, &mut found)?;
        if deferred_bytes.is_some() {
            // Nothing is known of their times.
            (found.is_behind, found.floor) = (true, self.context.is_ordered().then_some(i64::MIN));
        }
        Ok(found)
    }

    fn unread<'a>(&self, listing: &'a FileListing) -> Vec<&'a ListedFile> {
        let is_whole = |stage| matches!(stage, ReadStage::Read | ReadStage::Unmeasured);
        let is_read = |file: &ListedFile| {
            let record = self.ledger.get(&file.name).filter(|record| record.gone_at.is_none());
            record.is_some_and(|record| record.version == file.version && is_whole(record.stage))
        };
        listing.files.iter().filter(|file| !is_read(file)).collect()
    }

    fn identify(&mut self, listing: &FileListing) -> Vec<(ListedFile, FileIdentity)> {
        let (files, records) = (self.unread(listing), self.ledger.records());
        let finds_copies = self.context.files.spec.follow && files.len() <= MOST_COPIES;
        let new = Vec::from_iter(files.iter().copied().filter(|file| !records.contains_key(&file.name)));
        let is_compared = || records.keys().any(|name| finds_copies || listing.get(name).is_none());
        if !new.is_empty() && (self.context.is_ordered() || is_compared()) {
            self.observer.sample_ahead(&new);
        }
        let identities = identify(listing, &files, records, finds_copies, &mut self.observer);
        files.into_iter().cloned().zip(identities).collect()
    }

    /// The names whose files have been removed or replaced, and have not turned up under another.
    fn left(&self, listing: &FileListing, identities: &[(ListedFile, FileIdentity)]) -> Vec<Arc<str>> {
        let (mut continued, mut replaced) = (HashSet::new(), HashSet::new());
        for (file, identity) in identities {
            match identity {
                FileIdentity::Continues { key, .. } => {
                    _ = (continued.insert(key), replaced.insert(&file.name))
                }
                FileIdentity::New { .. } => _ = replaced.insert(&file.name),
                _ => {}
            }
        }
        let has_left = |name: &&Arc<str>| {
            (listing.get(name).is_none() || replaced.contains(name)) && !continued.contains(name)
        };
        self.ledger.present().map(|(name, _)| name).filter(has_left).cloned().collect()
    }

    fn apply(
        &mut self,
        listing: &FileListing,
        identities: Vec<(ListedFile, FileIdentity)>,
        found: &mut Enumeration,
    ) -> Result {
        let mut left = self.left(listing, &identities);
        let (mut continuing, mut new, mut copied) = (Vec::new(), Vec::new(), HashSet::new());
        for (file, identity) in identities {
            match identity {
                FileIdentity::Continues { key, anchor } => {
                    let Some(mut record) = self.ledger.get(&key) else { continue };
                    record.read.anchor = anchor;
                    // All that move are taken out before any is put back, since rotation moves names along a chain.
                    let is_renamed = key != file.name;
                    if is_renamed {
                        self.ledger.remove(&key);
                        found.vacated.push(key);
                    }
                    continuing.push((file, record, is_renamed));
                }
                FileIdentity::Waits => {
                    found.has_copies = true;
                    self.waiting.insert(file.name);
                }
                FileIdentity::Duplicate(read) => {
                    let (version, stage) = (file.version, ReadStage::Read);
                    let record =
                        FileRecord { version, stage, read, is_duplicate: true, ..Default::default() };
                    continuing.push((file, record, true));
                }
                _ if file.is_outside && !self.ledger.records().contains_key(&file.name) => {}
                FileIdentity::New { .. } if file.is_outside => {}
                FileIdentity::New { resembles } => new.push((file, resembles)),
                FileIdentity::Unreadable(error) => {
                    self.defer(&file, error)?;
                    found.is_behind = true;
                    // Nothing is known of its times, but one that stays unreadable must not hold the watermark.
                    if self.context.is_ordered()
                        && self.observer.of(&file).first_seen.elapsed() < QUIET_PERIOD
                    {
                        found.floor = Some(i64::MIN);
                    }
                }
            }
        }
        let (is_uncertain, has_deferred) = (found.is_behind, found.deferred_bytes.is_some());
        let taken_over = HashSet::<_>::from_iter(continuing.iter().map(|(file, ..)| &file.name));
        left.retain(|name| {
            listing.get(name).is_none_or(|file| file.is_outside) && !taken_over.contains(name)
        });
        let new = self.ready(new, is_uncertain, &mut copied, found);
        for (file, record, is_renamed) in continuing {
            if is_renamed {
                self.ledger.displace(&file.name);
            }
            let is_paused = copied.contains(&file.name);
            self.resume(file, record, is_renamed, is_paused, found);
        }
        for file in new {
            self.begin(file, found)?;
        }
        // A file that is deferred may turn out to be one of these.
        for name in left.into_iter().filter(|_| !has_deferred) {
            self.note_gone(name, is_uncertain, found);
        }
        Ok(())
    }

    /// If it `is_uncertain`, a file that cannot be read yet may turn out to be this one.
    fn note_gone(&mut self, name: Arc<str>, is_uncertain: bool, found: &mut Enumeration) {
        let Some(record) = self.ledger.get(&name) else { return };
        if record.stage == ReadStage::Reading {
            if is_uncertain {
                return;
            }
            found.warnings.push(skipped_rest(&name, "removed", record.read.lines));
        }
        self.ledger.mark_gone(&name, record);
        found.vacated.push(name);
    }

    /// Passes if the file may be readable at the next listing.
    fn defer(&mut self, file: &ListedFile, error: Error) -> Result {
        match error {
            Error::Changed { .. } | Error::NotFound { .. } => Ok(()),
            Error::Invalid { .. } if may_be_unfinished(&self.context, self.observer.of(file)) => Ok(()),
            error => Err(error.into()),
        }
    }

    /// Picks the new files that are read now. `copied` gains the files that are being copied: what is read of one
    /// of those past the end of its copy would keep the copy from continuing it.
    fn ready(
        &mut self,
        new: Vec<(ListedFile, Option<Arc<str>>)>,
        is_uncertain: bool,
        copied: &mut HashSet<Arc<str>>,
        found: &mut Enumeration,
    ) -> Vec<ListedFile> {
        let may_grow = self.context.may_grow();
        // A file waits for its second listing, unless a later name has had that: a folder's listing can miss a file.
        // In a backlog that is only begun, the newest files are far off.
        let waits = may_grow && found.deferred_bytes.is_none();
        let listed_twice = new.iter().rposition(|(file, _)| !waits || self.observer.of(file).was_listed);
        let mut ready = Vec::new();
        for (index, (file, resembles)) in new.into_iter().enumerate() {
            let observation = self.observer.of(&file);
            let is_changing = observation.last_changed.elapsed() < QUIET_PERIOD;
            let original =
                resembles.filter(|_| is_changing && observation.first_seen.elapsed() < LONGEST_COPY);
            let replaces_unfinished =
                self.ledger.get(&file.name).is_some_and(|old| old.stage == ReadStage::Reading);
            if original.is_none()
                && !(self.context.awaits_whole_files() && is_changing)
                && Some(index) <= listed_twice
                && !(is_uncertain && replaces_unfinished)
                && self.observer.require_whole(&file).is_ok()
            {
                ready.push(file);
                continue;
            }
            copied.extend(original);
            found.is_behind = true;
            found.floor = self.first_time(&file).into_iter().chain(found.floor).min();
        }
        ready
    }

    fn resume(
        &mut self,
        file: ListedFile,
        before: FileRecord,
        is_renamed: bool,
        is_paused: bool,
        found: &mut Enumeration,
    ) {
        let is_changed = before.version != file.version;
        let record = FileRecord {
            has_grown: !is_renamed && (before.has_grown || is_changed && file.object.size > before.size),
            is_duplicate: before.is_duplicate && !is_changed,
            ..describe(&file, before)
        };
        // A file that has changed keeps its old record until lines are taken, so it never passes for half read.
        if is_renamed || !is_changed {
            self.ledger.put(&file.name, FileRecord { version: before.version, ..record });
        }
        let mut split = FileSplit { is_renamed, ..self.split(file, record) };
        let observation = self.observer.of(&split.file);
        if !is_changed
            && record.stage == ReadStage::HalfLine
            && observation.last_changed.elapsed() >= HALF_LINE_TIMEOUT
        {
            split.takes_half_line |= !self.context.is_local() && !record.has_grown;
            if !split.takes_half_line && !std::mem::replace(&mut observation.is_reported, true) {
                let (name, line) = (&split.file.name, record.read.lines + 1);
                found.warnings.push(format!(
                    "{name} line {line} waits for its line end; add one if the file is finished"
                ));
            }
        }
        let has_more = match record.stage {
            ReadStage::Reading => true,
            ReadStage::HalfLine => is_changed || split.takes_half_line,
            ReadStage::Read | ReadStage::Unmeasured => is_changed,
        };
        if has_more && is_paused {
            found.floor = record.latest_time.into_iter().chain(found.floor).min();
        } else if has_more {
            found.splits.push(split);
        }
    }

    fn begin(&mut self, file: ListedFile, found: &mut Enumeration) -> Result {
        let old =
            self.ledger.displace(&file.name).filter(|old| old.gone_at.is_none() && !old.read.is_empty());
        if let Some(old) = old.filter(|old| old.stage == ReadStage::Reading) {
            let (name, lines) = (&file.name, old.read.lines);
            // It is either repaired or another file, and to guess would count lines twice or not at all.
            if !old.has_grown {
                return Err(crate::Error::Invalid(format!(
                    "{name} was changed within its first {lines} lines, which the job has applied; restore them, \
                     remove it to skip its rest, or give it another name if it is a new file"
                )));
            }
            found.warnings.push(skipped_rest(name, "replaced", lines));
        }
        let record =
            FileRecord { first_time: self.first_time(&file), ..describe(&file, FileRecord::default()) };
        found.splits.push(self.split(file, record));
        Ok(())
    }

    fn split(&mut self, file: ListedFile, record: FileRecord) -> FileSplit {
        let may_be_unfinished = may_be_unfinished(&self.context, self.observer.of(&file));
        let takes_half_line = !self.context.files.spec.follow;
        FileSplit { file, record, takes_half_line, may_be_unfinished, is_renamed: false }
    }

    /// A file that cannot be sampled shows its error when it is read.
    fn first_time(&mut self, file: &ListedFile) -> Option<i64> {
        self.context.is_ordered().then(|| self.observer.sample(file).ok()?.time).flatten()
    }
}

fn describe(file: &ListedFile, record: FileRecord) -> FileRecord {
    let ListedFile { version, inode, is_outside, .. } = *file;
    FileRecord { version, inode, is_outside, size: file.object.size, gone_at: None, ..record }
}

fn may_be_unfinished(context: &ScanContext, observation: &FileObservation) -> bool {
    context.may_grow() && observation.last_changed.elapsed() < QUIET_PERIOD
}
