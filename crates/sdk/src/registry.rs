//! Functions by name.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::batch::{self, Mapper, Reducer};
use crate::stream::{self, engine};
use crate::{Args, Error, Result};

/// The functions that a job can name. A worker binary's own are named with `rust:`.
///
/// Registering a name twice for one role keeps the later function.
#[derive(Clone, Default)]
pub struct Registry {
    pub(crate) mappers: Table<dyn Mapper>,
    pub(crate) reducers: Table<dyn Reducer>,
    pub(crate) stream_mappers: Table<dyn engine::BatchMap>,
    pub(crate) updaters: Table<dyn engine::BatchUpdate>,
}

impl Registry {
    /// A registry with no functions.
    pub fn new() -> Self {
        Self::default()
    }

    /// The functions that a job names with `builtin:`.
    pub fn builtin() -> Self {
        stream::builtin::register(batch::builtin::register(Self::new()))
    }
}

type Factory<T> = dyn Fn(&mut Args) -> Result<Box<T>> + Send + Sync;

/// The functions of one role.
pub(crate) struct Table<T: ?Sized>(BTreeMap<String, Arc<Factory<T>>>);

impl<T: ?Sized> Table<T> {
    pub(crate) fn insert(
        &mut self,
        name: &str,
        factory: impl Fn(&mut Args) -> Result<Box<T>> + Send + Sync + 'static,
    ) {
        self.0.insert(name.to_owned(), Arc::new(factory));
    }

    /// Builds a function. `role` is how errors speak of it, as in "map".
    pub(crate) fn build(&self, role: &str, name: &str, mut args: Args) -> Result<Box<T>> {
        let Some(factory) = self.0.get(name) else {
            let names: Vec<_> = self.0.keys().map(|name| format!("`{name}`")).collect();
            let names = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
            return Err(Error::new(format!("no {role} function is named `{name}`; this worker has {names}")));
        };
        let built = factory(&mut args).and_then(|function| args.refuse_rest().map(|()| function));
        built.map_err(|error| error.context(format_args!("{role} function `{name}`")))
    }
}

impl<T: ?Sized> Default for Table<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: ?Sized> Clone for Table<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
