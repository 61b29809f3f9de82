//! The events that a step's `where` lets in, under the keys that its `key` gives them.

use std::borrow::Cow;

use slatemill_sdk::stream::{Event, Json};

use crate::messages::EventTag;
use crate::plan::{NO_KEY, Selector, unfit_key};

#[derive(Default)]
pub struct Selection<'a> {
    keyed: Vec<(Cow<'a, str>, &'a Event<'a>)>,
    pub tags: Vec<EventTag>,
    /// The index of each event that has failed, and a cause that quotes nothing of it.
    pub failures: Vec<(usize, String)>,
}

impl<'a> Selection<'a> {
    pub fn new(selector: &Selector, events: &'a [Event<'a>], tags: &[EventTag]) -> Self {
        let mut selection = Self::default();
        for (index, (event, tag)) in events.iter().zip(tags).enumerate() {
            match key_of(selector, event) {
                Ok(None) => {}
                Ok(Some(key)) => {
                    selection.keyed.push((key, event));
                    selection.tags.push(*tag);
                }
                Err(cause) => selection.failures.push((index, cause)),
            }
        }
        selection
    }

    pub fn events(&self) -> Vec<Event<'_>> {
        self.keyed
            .iter()
            .map(|(key, event)| Event::new(key, event.value(), event.time(), event.stream()))
            .collect()
    }
}

/// Gives nothing for an event that is left out.
#[inline]
fn key_of<'a>(selector: &Selector, event: &Event<'a>) -> Result<Option<Cow<'a, str>>, String> {
    if !selector.filter.as_ref().map_or(Ok(true), |filter| filter.passes(event.value()))? {
        return Ok(None);
    }
    Ok(Some(match &selector.key {
        None => event.key().into(),
        Some(None) => NO_KEY.into(),
        Some(Some(field)) => {
            let found = event.value().get(field);
            found.and_then(Json::as_key).ok_or_else(|| unfit_key(field, found))?
        }
    }))
}
