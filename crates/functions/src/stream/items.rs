//! What a process asks of its key's items in the middle of a call.

use std::ops::Bound;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use slatemill_sdk::Result;
use slatemill_sdk::stream::{Items, Json};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) enum ItemChange<'a> {
    Put(Value, #[serde(borrow)] &'a RawValue),
    Delete(Value),
}

impl ItemChange<'_> {
    pub fn apply(&self, items: &mut Items) -> Result {
        match self {
            Self::Put(key, value) => items.put(key, Json::trusted(value.get().as_bytes())),
            Self::Delete(key) => items.delete(key),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Scan {
    start: Option<Value>,
    /// In place of `start`, to go on from the last key of a page.
    after: Option<Value>,
    /// It is left out of the range.
    end: Option<Value>,
    limit: Option<usize>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum ItemReply {
    /// Each one's key and value.
    Items(Vec<(Value, Box<RawValue>)>),
    Error(String),
}

impl Scan {
    pub fn of_key(key: &Value, items: &mut Items) -> Result<ItemReply> {
        Ok(ItemReply::Items(Vec::from_iter(items.get(key)?.map(|value| (key.clone(), value)))))
    }

    pub fn read(&self, items: &mut Items) -> Result<ItemReply> {
        let start = self.after.clone().map(Bound::Excluded).or(self.start.clone().map(Bound::Included));
        let range =
            (start.unwrap_or(Bound::Unbounded), self.end.clone().map_or(Bound::Unbounded, Bound::Excluded));
        items.scan(range, self.limit.unwrap_or(usize::MAX)).map(ItemReply::Items)
    }
}
