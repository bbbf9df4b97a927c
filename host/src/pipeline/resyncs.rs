//! Keeps resyncs from piling up behind a target that is down, where objects share a key and in the lanes of
//! independent triggers. Elsewhere the queue alone knows whether one is waiting.

use std::collections::HashMap;

use super::journal::{Class, Entry, Journal, Position};
use crate::store::StoreError;

/// Where each object's latest resync was queued, by a hash of the lane, the source and the object.
#[derive(Default)]
pub struct WaitingResyncs(HashMap<u64, Position>);

impl WaitingResyncs {
    pub fn load(journal: &Journal) -> Result<Self, StoreError> {
        let mut resyncs = HashMap::new();
        let positions = journal.queue.lock().in_order_of_arrival();
        for position in positions.into_iter().filter(|position| position.class == Class::Resync) {
            resyncs.extend(journal.load(position)?.map(|(entry, _)| (id_of(&entry), position)));
        }
        Ok(Self(resyncs))
    }

    /// Whether the event's object has a resync that has not been attempted yet.
    pub fn covers(&self, entry: &Entry, journal: &Journal) -> bool {
        self.0.get(&id_of(entry)).is_some_and(|position| journal.queue.lock().is_waiting(*position))
    }

    pub fn insert(&mut self, entry: &Entry, position: Position, journal: &Journal) {
        const SLACK: usize = 1024;
        let queue = journal.queue.lock();
        if self.0.len() > queue.len() * 2 + SLACK {
            self.0.retain(|_, position| queue.is_waiting(*position));
        }
        self.0.insert(id_of(entry), position);
    }
}

fn id_of(entry: &Entry) -> u64 {
    entry.lane.key_hash(&format!("{}/{}", entry.event.source, entry.parent()))
}
