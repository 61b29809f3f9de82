//! A function's `args`.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Error, Result};

/// The `args` that a job file gives a function.
///
/// A function takes the ones it knows when it is built. Any that it leaves is refused by name.
#[derive(Debug, Clone, Default)]
pub struct Args {
    given: BTreeMap<String, Value>,
    known: Vec<String>,
}

impl Args {
    /// Takes an optional argument.
    pub fn optional<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>> {
        self.known.push(format!("`{name}`"));
        let value = self.given.remove(name).map(serde_json::from_value).transpose();
        value.map_err(|error| Error::new(format!("argument `{name}`: {error}")))
    }

    /// Takes an argument that must be there.
    pub fn required<T: DeserializeOwned>(&mut self, name: &str) -> Result<T> {
        self.optional(name)?
            .ok_or_else(|| Error::new(format!("argument `{name}` is missing; add it to `args`")))
    }

    pub(crate) fn refuse_rest(self) -> Result {
        let Some(name) = self.given.keys().next() else { return Ok(()) };
        let known = if self.known.is_empty() { "none".to_owned() } else { self.known.join(", ") };
        Err(Error::new(format!("unknown argument `{name}`; it takes {known}")))
    }
}

impl<K: Into<String>, V: Into<Value>> FromIterator<(K, V)> for Args {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(args: I) -> Self {
        let given = args.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        Self { given, known: Vec::new() }
    }
}
