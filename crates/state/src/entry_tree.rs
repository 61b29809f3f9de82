//! A key's entries, as a B+ tree whose pages are records of a table of their own, in that key's shard.
//!
//! So entries are cached, checkpointed and moved as slates are, and a read or a scan costs a few look-ups however many
//! there are. A record for each entry would make every scan seek in every run, and pass the tombstones of all that were
//! deleted since the last merge.

use std::ops::ControlFlow;

use slatemill_sdk::stream::engine::{EntryChanges, EntryVisitor};
use slatemill_store::Result;

use crate::ShardGroup;

/// A larger page is split into ones of about half this size. Pages that shrink are not joined, and go when empty.
const PAGE_BYTES: usize = 4096;
const ROOT: u64 = 0;
const ID_BYTES: usize = size_of::<u64>();
/// Whether it is a branch, and in the root, the highest page id so far.
const HEADER_BYTES: usize = 1 + ID_BYTES;

type Entry<'a> = (&'a [u8], &'a [u8]);
type Change<'a> = (&'a [u8], Option<&'a [u8]>);

/// A leaf's entries are the key's. A branch's give each child's id by the least key that it may hold; the first child
/// also takes all before that.
#[derive(Clone, Copy)]
struct Page<'a> {
    is_branch: bool,
    last_id: u64,
    /// For each, the lengths of its key and value as `u16` and `u32`, and then those.
    entries: &'a [u8],
}

impl<'a> Page<'a> {
    fn new(is_branch: bool, entries: &'a [u8]) -> Self {
        Self { is_branch, last_id: ROOT, entries }
    }

    /// The bytes are ours, and have passed a checksum. None at all are an empty leaf.
    fn decode(bytes: &'a [u8]) -> Self {
        let (header, entries) =
            bytes.split_first_chunk::<HEADER_BYTES>().unwrap_or((&[0; HEADER_BYTES], &[]));
        Self { is_branch: header[0] == 1, last_id: id_of(&header[1..]), entries }
    }

    fn iter(self) -> impl Iterator<Item = Entry<'a>> {
        let mut rest = self.entries;
        std::iter::from_fn(move || {
            let (&[k0, k1, v0, v1, v2, v3], body) = rest.split_first_chunk()?;
            let (key, body) = body.split_at_checked(u16::from_le_bytes([k0, k1]).into())?;
            let value;
            (value, rest) = body.split_at_checked(u32::from_le_bytes([v0, v1, v2, v3]) as usize)?;
            Some((key, value))
        })
    }

    /// Itself as pages that each have two entries or more, and so fewer pages than entries.
    fn split(self) -> Vec<Self> {
        let (mut pages, mut rest) = (Vec::new(), self);
        while rest.entries.len() > PAGE_BYTES {
            let mut bytes = 0;
            for (index, (key, value)) in rest.iter().enumerate() {
                if bytes >= PAGE_BYTES / 2 && (index >= 2 || !self.is_branch) {
                    break;
                }
                bytes += 6 + key.len() + value.len();
            }
            let (first, entries) = rest.entries.split_at(bytes);
            pages.push(Self { entries: first, ..self });
            rest = Self { entries, ..self };
        }
        pages.extend((!rest.entries.is_empty()).then_some(rest));
        pages
    }
}

fn push_entry(out: &mut Vec<u8>, key: &[u8], value: &[u8]) {
    out.extend_from_slice(&(key.len() as u16).to_le_bytes());
    out.extend_from_slice(&(value.len() as u32).to_le_bytes());
    out.extend_from_slice(key);
    out.extend_from_slice(value);
}

fn id_of(bytes: &[u8]) -> u64 {
    bytes.first_chunk().map_or(ROOT, |id| u64::from_be_bytes(*id))
}

/// The key of the slate whose tree has this record as a page.
pub fn owner_of_page(page_key: &[u8]) -> &[u8] {
    &page_key[..page_key.len().saturating_sub(ID_BYTES)]
}

/// Where the pages of one key are read from.
pub(crate) trait PageSource {
    /// Replaces `out` with the page, or with nothing if there is none.
    fn read(&mut self, id: u64, out: &mut Vec<u8>) -> Result<()>;

    /// Visits the entries from `start` on, in order.
    fn scan(&mut self, start: &[u8], visit: EntryVisitor) -> Result<()> {
        self.scan_below(ROOT, start, visit).map(drop)
    }

    fn scan_below(&mut self, id: u64, start: &[u8], visit: EntryVisitor) -> Result<ControlFlow<()>> {
        let mut bytes = Vec::new();
        self.read(id, &mut bytes)?;
        let page = Page::decode(&bytes);
        if !page.is_branch {
            return Ok(page
                .iter()
                .filter(|(key, _)| *key >= start)
                .try_for_each(|(key, value)| visit(key, value)));
        }
        let mut children = page.iter().peekable();
        while let Some((_, child)) = children.next() {
            let is_before = children.peek().is_some_and(|(next, _)| *next <= start);
            if !is_before && self.scan_below(id_of(child), start, visit)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}

/// The key of the record that holds a page.
pub(crate) fn page_key(owner: &[u8], id: u64) -> Vec<u8> {
    [owner, &id.to_be_bytes()].concat()
}

/// One key's tree, in a group. It leaves the group's batch as it is.
pub struct EntryTree<'a> {
    group: &'a mut ShardGroup,
    table: usize,
    shard: u32,
    /// That of the page in hand.
    key: Vec<u8>,
    last_id: u64,
}

impl PageSource for EntryTree<'_> {
    fn read(&mut self, id: u64, out: &mut Vec<u8>) -> Result<()> {
        self.turn_to(id);
        self.group.read(self.table, self.shard, &self.key, out)
    }
}

impl<'a> EntryTree<'a> {
    /// The tree in `table` of the slate in `slot`.
    pub fn of(group: &'a mut ShardGroup, table: usize, slot: u32) -> Self {
        let (shard, key) = (group.shard(slot), page_key(group.key(slot), ROOT));
        Self { group, table, shard, key, last_id: ROOT }
    }

    /// Visits the entries from `start` on, in order.
    pub fn scan(&mut self, start: &[u8], visit: EntryVisitor) -> Result<()> {
        PageSource::scan(self, start, visit)
    }

    /// Says whether any entry is left. A new root gets the timer `created`, by which it can be found again.
    pub fn apply(&mut self, changes: &EntryChanges, created: Option<i64>) -> Result<bool> {
        // A slate that has expired may have left its tree.
        if !changes.keeps_stored {
            self.clear()?;
        }
        let (mut root, mut entries) = (Vec::new(), Vec::new());
        self.read(ROOT, &mut root)?;
        let (mut is_branch, root) = (Page::decode(&root).is_branch, Page::decode(&root));
        self.last_id = root.last_id;
        let changes = Vec::from_iter(changes.changed.iter().map(|(key, value)| (&key[..], value.as_deref())));
        self.merge(root, &changes, &mut entries)?;
        while entries.len() > PAGE_BYTES
            && let pages @ [_, _, ..] = &Page::new(is_branch, &entries).split()[..]
        {
            let mut children = Vec::new();
            self.write_children(None, pages, &mut children)?;
            (is_branch, entries) = (true, children);
        }
        // A branch with one child gives way to it.
        while is_branch && let [(_, only)] = Vec::from_iter(Page::new(is_branch, &entries).iter().take(2))[..]
        {
            let (only, mut bytes) = (id_of(only), Vec::new());
            self.read(only, &mut bytes)?;
            self.write(only, None, None)?;
            (is_branch, entries) = (Page::decode(&bytes).is_branch, Page::decode(&bytes).entries.to_vec());
        }
        let root =
            (!entries.is_empty()).then_some(Page { is_branch, last_id: self.last_id, entries: &entries });
        self.write(ROOT, root, created)?;
        Ok(root.is_some())
    }

    pub fn clear(&mut self) -> Result<()> {
        let (mut ids, mut bytes) = (vec![ROOT], Vec::new());
        while let Some(id) = ids.pop() {
            self.read(id, &mut bytes)?;
            let page = Page::decode(&bytes);
            ids.extend(page.iter().filter(|_| page.is_branch).map(|(_, child)| id_of(child)));
            self.write(id, None, None)?;
        }
        Ok(())
    }

    /// Writes the pages below `page` as `changes` leave them, and gives its own entries to `out`.
    fn merge(&mut self, page: Page, mut changes: &[Change], out: &mut Vec<u8>) -> Result<()> {
        out.reserve(page.entries.len() + 256);
        let mut entries = page.iter().peekable();
        if !page.is_branch {
            for (key, value) in changes {
                while let Some((kept, value)) = entries.next_if(|(kept, _)| kept < key) {
                    push_entry(out, kept, value);
                }
                entries.next_if(|(replaced, _)| replaced == key);
                value.iter().for_each(|value| push_entry(out, key, value));
            }
            entries.for_each(|(key, value)| push_entry(out, key, value));
            return Ok(());
        }
        while let Some((least, child)) = entries.next() {
            let count = changes.partition_point(|(key, _)| entries.peek().is_none_or(|(next, _)| key < next));
            let own;
            (own, changes) = changes.split_at(count);
            if own.is_empty() {
                push_entry(out, least, child);
                continue;
            }
            let (mut bytes, mut merged) = (Vec::new(), Vec::new());
            self.read(id_of(child), &mut bytes)?;
            let page = Page::decode(&bytes);
            self.merge(page, own, &mut merged)?;
            // A first child takes keys before its own, which then must not come after those of the pages split off it.
            let least = least.min(own[0].0);
            match &Page::new(page.is_branch, &merged).split()[..] {
                [] => self.write(id_of(child), None, None)?,
                pages => self.write_children(Some((least, id_of(child))), pages, out)?,
            }
        }
        Ok(())
    }

    /// Adds each page to a branch's entries. The first may take the key and the id of the one that they replace.
    fn write_children(
        &mut self,
        mut first: Option<(&[u8], u64)>,
        pages: &[Page],
        out: &mut Vec<u8>,
    ) -> Result<()> {
        for page in pages {
            let (least, id) = first.take().unwrap_or_else(|| {
                self.last_id += 1;
                (page.iter().next().unwrap_or_default().0, self.last_id)
            });
            push_entry(out, least, &id.to_be_bytes());
            self.write(id, Some(*page), None)?;
        }
        Ok(())
    }

    fn write(&mut self, id: u64, page: Option<Page>, created: Option<i64>) -> Result<()> {
        self.turn_to(id);
        let slot = self.group.add(self.table, self.shard, &self.key)?;
        let bytes = page.map(|page| {
            [&[u8::from(page.is_branch)][..], &page.last_id.to_be_bytes(), page.entries].concat()
        });
        if self.group.value(slot) != bytes.as_deref() {
            self.group.put(slot, bytes.as_deref(), page.and(self.group.timer(slot).or(created)));
        }
        Ok(())
    }

    fn turn_to(&mut self, id: u64) {
        self.key.truncate(self.key.len() - ID_BYTES);
        self.key.extend_from_slice(&id.to_be_bytes());
    }
}
