use slatemill_sdk::stream::Event;
use slatemill_sdk::stream::engine::{Effects, Slates, StoredEntries};

pub(super) struct CallBatch<'a> {
    pub events: &'a [Event<'a>],
    /// Present for an updater.
    pub state: Option<CallState<'a>>,
    pub out: &'a mut Effects,
    /// Whether Python is to look for keys that collide.
    pub checks_keys: bool,
    /// Whether a command is sent a call only once it has answered the last, so that it can read items in between.
    pub is_serial: bool,
}

pub(super) struct CallState<'a> {
    /// Each event's slate.
    pub slate_of: &'a [u32],
    pub slates: &'a mut Slates,
    pub stored: &'a mut dyn StoredEntries,
}

impl CallBatch<'_> {
    /// Whether a timer that the batch itself has set must go off before this call. The process has been sent the call
    /// already, so whatever comes of it is ignored.
    pub fn defers(&mut self, call: usize) -> bool {
        let event = &self.events[call];
        self.state.as_mut().is_some_and(|state| state.slates.defers(call as u32, state.slate_of[call], event))
    }

    /// Undoes what a call that got no further has done to its items.
    pub fn roll_back(&mut self) {
        self.state.iter_mut().for_each(|state| state.slates.roll_back());
    }
}
