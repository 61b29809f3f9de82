//! The keys in a step's table of windows. A key's own sort together, and then by time.

use slatemill_sdk::stream::engine::{sortable, split_sortable};

const WINDOWS: u8 = 0;
const OF_KEY: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WindowKey<'a> {
    pub key: &'a [u8],
    /// The numbers of the first and last window that the slate is for. They differ only for a pane, and a session has its
    /// start as both. With none, the slate is the key's own: its open session, or its closed panes.
    pub windows: Option<(i64, i64)>,
}

impl<'a> WindowKey<'a> {
    /// What those of one key start with.
    pub fn prefix(key: &str) -> Vec<u8> {
        [&(key.len() as u16).to_be_bytes(), key.as_bytes()].concat()
    }

    #[inline]
    pub fn encode(self, out: &mut Vec<u8>) {
        out.extend_from_slice(&(self.key.len() as u16).to_be_bytes());
        out.extend_from_slice(self.key);
        out.push(if self.windows.is_some() { WINDOWS } else { OF_KEY });
        if let Some((first, last)) = self.windows {
            out.extend_from_slice([sortable(first), sortable(last)].as_flattened());
        }
    }

    /// The bytes are ours, and have passed a checksum.
    pub fn decode(bytes: &'a [u8]) -> Self {
        let (length, rest) = bytes.split_first_chunk().unwrap_or((&[0; 2], &[]));
        let (key, rest) = rest.split_at_checked(u16::from_be_bytes(*length).into()).unwrap_or_default();
        let windows = rest.strip_prefix(&[WINDOWS]).and_then(split_sortable);
        Self { key, windows: windows.and_then(|(first, rest)| Some((first, split_sortable(rest)?.0))) }
    }
}
