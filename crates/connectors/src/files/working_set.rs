//! Picks the files of a large folder that an enumeration must look at, so that its memory does not grow with the rest.
//!
//! Those are the files whose records are in memory, the first so many new ones, and any that may hold the same lines as
//! one of those. Settled files are otherwise left out, and further new ones are deferred to a later listing.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use foldhash::fast::RandomState;
use slatemill_store::Result;

use super::ledger::FileLedger;
use super::listing::{FileEntry, FileListing, FullListing, uncompressed_name};

pub struct WorkingSet {
    pub listing: FileListing,
    /// The size of the files that are deferred, if there are any.
    pub deferred_bytes: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Settled,
    Chosen,
    Deferred,
}

impl WorkingSet {
    /// The new files that are `waiting` for another name may do so for ever, and so do not count toward `most_new`.
    pub fn choose<'a>(
        all: &'a FullListing,
        ledger: &mut FileLedger,
        waiting: &HashSet<Arc<str>>,
        mut most_new: usize,
    ) -> Result<Self> {
        let are_settled = ledger.check_settled(all.files())?;
        let (mut unread, mut unchanged) = (Relatives::default(), HashSet::new());
        let mut standing_of = |file: FileEntry<'a>| {
            match ledger.get(file.name) {
                Some(record) if record.version == file.version => {
                    unchanged.insert(file.name);
                    return Standing::Chosen;
                }
                None if !waiting.contains(file.name) => match most_new.checked_sub(1) {
                    Some(fewer) => most_new = fewer,
                    None => return Standing::Deferred,
                },
                _ => {}
            }
            unread.add(file.name, file.version, file.object.inode());
            Standing::Chosen
        };
        let standings = all.files().zip(are_settled);
        let standings = Vec::from_iter(
            standings
                .map(|(file, is_settled)| if is_settled { Standing::Settled } else { standing_of(file) }),
        );
        let mut vacated = Relatives::default();
        for (name, record) in ledger.present().filter(|(name, _)| !unchanged.contains(&***name)) {
            vacated.add(name, record.version, record.inode);
        }

        let (mut listing, mut deferred_bytes) = (FileListing::default(), None);
        for (file, standing) in all.files().zip(standings) {
            match standing {
                Standing::Settled if !unread.take(file) => continue,
                Standing::Settled => ledger.unsettle(file)?,
                Standing::Deferred if !vacated.take(file) => {
                    *deferred_bytes.get_or_insert(0) += file.object.size;
                    continue;
                }
                Standing::Deferred | Standing::Chosen => {}
            }
            listing.add(file.into());
        }
        Ok(Self { listing, deferred_bytes })
    }
}

/// Knows the links, the compressed twins and the copies in a bucket of some files, without reading any.
#[derive(Default)]
struct Relatives {
    uncompressed_names: HashSet<Box<str>, RandomState>,
    inodes: HashSet<u64, RandomState>,
    /// How many of the files have each. Countless objects may hold the same, and one for each is enough.
    versions: HashMap<u64, usize, RandomState>,
}

impl Relatives {
    fn add(&mut self, name: &str, version: u64, inode: Option<u64>) {
        self.uncompressed_names.insert(uncompressed_name(name).unwrap_or(name).into());
        self.inodes.extend(inode);
        *self.versions.entry(version).or_default() += 1;
    }

    /// Says whether the file is one.
    fn take(&mut self, file: FileEntry) -> bool {
        let copies = self.versions.get_mut(&file.version).filter(|copies| **copies > 0);
        copies.map(|copies| *copies -= 1).is_some()
            || file.object.inode().is_some_and(|inode| self.inodes.contains(&inode))
            || self.uncompressed_names.contains(uncompressed_name(file.name).unwrap_or(file.name))
    }
}
