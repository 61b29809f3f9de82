//! The traits that a stream function in Rust implements, and how to register one.

use super::engine::{BatchMap, BatchUpdate, InProcess};
use super::{Context, Event, Slate};
use crate::{Args, Registry, Result};

/// A stateless step. Each thread builds its own.
pub trait Map: Send {
    /// Emits any number of events for one.
    fn map(&mut self, event: &Event, ctx: &mut Context) -> Result;
}

/// A stateful step. It sees a key's events one at a time, in order. Each thread builds its own.
pub trait Update: Send {
    /// Applies one event to the slate of its key.
    fn update(&mut self, event: &Event, slate: &mut Slate, ctx: &mut Context) -> Result;
}

impl<F: FnMut(&Event, &mut Context) -> Result + Send> Map for F {
    #[inline]
    fn map(&mut self, event: &Event, ctx: &mut Context) -> Result {
        self(event, ctx)
    }
}

impl<F: FnMut(&Event, &mut Slate, &mut Context) -> Result + Send> Update for F {
    #[inline]
    fn update(&mut self, event: &Event, slate: &mut Slate, ctx: &mut Context) -> Result {
        self(event, slate, ctx)
    }
}

impl Registry {
    /// Adds a stream map function that takes no `args`.
    #[must_use]
    pub fn stream_map<F>(self, name: &str, map: F) -> Self
    where
        F: FnMut(&Event, &mut Context) -> Result + Clone + Send + Sync + 'static,
    {
        self.stream_mapper(name, move |_| Ok(map.clone()))
    }

    /// Adds an update function that takes no `args`.
    #[must_use]
    pub fn update<F>(self, name: &str, update: F) -> Self
    where
        F: FnMut(&Event, &mut Slate, &mut Context) -> Result + Clone + Send + Sync + 'static,
    {
        self.updater(name, move |_| Ok(update.clone()))
    }

    /// Adds a stream map function that is built from its `args`.
    #[must_use]
    pub fn stream_mapper<M: Map + 'static>(
        mut self,
        name: &str,
        build: impl Fn(&mut Args) -> Result<M> + Send + Sync + 'static,
    ) -> Self {
        self.stream_mappers.insert(name, move |args| Ok(Box::new(InProcess(build(args)?))));
        self
    }

    /// Adds an update function that is built from its `args`.
    #[must_use]
    pub fn updater<U: Update + 'static>(
        mut self,
        name: &str,
        build: impl Fn(&mut Args) -> Result<U> + Send + Sync + 'static,
    ) -> Self {
        self.updaters.insert(name, move |args| Ok(Box::new(InProcess(build(args)?))));
        self
    }

    /// Builds the stream map function of this name.
    #[doc(hidden)]
    pub fn build_stream_mapper(&self, name: &str, args: Args) -> Result<Box<dyn BatchMap>> {
        self.stream_mappers.build("stream map", name, args)
    }

    /// Builds the update function of this name.
    #[doc(hidden)]
    pub fn build_updater(&self, name: &str, args: Args) -> Result<Box<dyn BatchUpdate>> {
        self.updaters.build("update", name, args)
    }
}
