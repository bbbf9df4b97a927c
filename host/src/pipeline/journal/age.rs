//! How far behind a rule is.

use std::time::Duration;

use super::{Entry, Journal};

impl Journal {
    /// How long ago its oldest pending event happened, to the second.
    pub fn age(&self) -> Duration {
        let oldest = self.queue.lock().oldest();
        // Not `load`: an entry that has just been finished is no sign of damage.
        let entry = oldest.and_then(|position| Entry::decode(&self.store.get(&self.key(position)).ok()??));
        let time = entry.and_then(|entry| entry.arrival.event.time.parse().ok());
        time.and_then(|time| jiff::Timestamp::now().duration_since(time).try_into().ok()).unwrap_or_default()
    }
}
