//! A key's ordered map.

use std::ops::{Bound, ControlFlow, RangeBounds};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::entries::Entries;
use super::json::write_line;
use super::{Json, ToJson, item_key};
use crate::{Error, Result};

/// What the entries that are items start with.
const ITEM: u8 = b'I';
const MAX_KEY_BYTES: usize = 2048;
const MAX_VALUE_BYTES: usize = 16 << 20;

/// An ordered map that an updater keeps for one key, beside its slate. A call pays only for the items that it touches.
///
/// An item's key is an integer, a string, or a tuple of them, and they sort in that order. Changes take effect only if
/// the call succeeds.
pub struct Items<'a>(pub(super) Entries<'a>);

impl Items<'_> {
    /// The value of an item, as a serde type.
    pub fn get<T: DeserializeOwned>(&mut self, key: impl Serialize) -> Result<Option<T>> {
        self.0.get(&entry_key(key)?).map(|value| Json::trusted(&value).parse()).transpose()
    }

    /// Adds or replaces an item.
    pub fn put(&mut self, key: impl Serialize, value: impl ToJson) -> Result {
        let (key, mut text) = (entry_key(key)?, Vec::new());
        write_line(&value, &mut text)?;
        if text.len() > MAX_VALUE_BYTES {
            return Err(Error::public(format!("an item is over the limit of {} MiB", MAX_VALUE_BYTES >> 20)));
        }
        self.0.set(key, Some(text));
        Ok(())
    }

    /// Removes an item, if it is there.
    pub fn delete(&mut self, key: impl Serialize) -> Result {
        self.0.set(entry_key(key)?, None);
        Ok(())
    }

    /// The first `limit` items whose keys are in `range`, in order.
    pub fn scan<K: Serialize + DeserializeOwned, T: DeserializeOwned>(
        &mut self,
        range: impl RangeBounds<K>,
        limit: usize,
    ) -> Result<Vec<(K, T)>> {
        let (range, mut found) = (ItemRange::new(range)?, Vec::new());
        self.0.scan(range.start(), |key, value| {
            let Some(key) = range.key_of(key).filter(|_| found.len() < limit) else {
                return ControlFlow::Break(());
            };
            let key = serde_json::from_value(key).map_err(Error::from);
            found.push(key.and_then(|key| Ok((key, Json::trusted(value).parse()?))));
            ControlFlow::Continue(())
        });
        found.into_iter().collect()
    }
}

/// Some of a key's items, as a range of its entries.
pub struct ItemRange {
    start: Vec<u8>,
    end: Vec<u8>,
}

impl ItemRange {
    /// Fails if a bound is no item's key.
    pub fn new<K: Serialize>(range: impl RangeBounds<K>) -> Result<Self> {
        let after = |key| entry_key(key).map(|bytes| [&bytes[..], &[0]].concat());
        let start = match range.start_bound() {
            Bound::Included(key) => entry_key(key)?,
            Bound::Excluded(key) => after(key)?,
            Bound::Unbounded => vec![ITEM],
        };
        let end = match range.end_bound() {
            Bound::Included(key) => after(key)?,
            Bound::Excluded(key) => entry_key(key)?,
            Bound::Unbounded => vec![ITEM + 1],
        };
        Ok(Self { start, end })
    }

    /// Where to scan from.
    pub fn start(&self) -> &[u8] {
        &self.start
    }

    /// The item's key, unless the entry is past the range.
    pub fn key_of(&self, entry: &[u8]) -> Option<Value> {
        item_key::decode(&mut entry.get(1..).filter(|_| *entry < *self.end)?)
    }
}

fn entry_key(key: impl Serialize) -> Result<Vec<u8>> {
    let mut bytes = vec![ITEM];
    item_key::encode(&serde_json::to_value(key)?, &mut bytes)?;
    if bytes.len() > MAX_KEY_BYTES {
        return Err(Error::public(format!("an item's key is over the limit of {MAX_KEY_BYTES} bytes")));
    }
    Ok(bytes)
}
