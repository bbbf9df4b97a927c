//! Keeps each object's events in order through an edit of `delivery.key`. While an object has events pending under its
//! earlier key, its new events get that key too.

use std::collections::HashMap;

use super::evaluate::delivery_key;
use super::journal::{Journal, Purpose, hash_key};
use crate::model::event::Event;
use crate::rule::Rule;
use crate::store::StoreError;

/// By the event's subject.
#[derive(Default)]
pub struct EarlierKeys(HashMap<String, String>);

impl EarlierKeys {
    /// Reads the whole journal.
    pub fn find(journal: &Journal, rule: &Rule) -> Result<Self, StoreError> {
        let mut keys = HashMap::new();
        // Debouncing would merge events that the new key keeps apart.
        if rule.delivery.debounce.is_some() {
            return Ok(Self(keys));
        }
        let positions = journal.queue.lock().in_order_of_arrival();
        for position in positions {
            let (entry, _) = journal.load(position)?;
            if entry.purpose != Purpose::Event || entry.event.object.is_none() {
                continue;
            }
            if delivery_key(rule.key.as_deref(), &entry.event).is_ok_and(|key| key == entry.key) {
                keys.remove(&entry.event.subject());
            } else {
                keys.insert(entry.event.subject(), entry.key);
            }
        }
        Ok(Self(keys))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn key_for(&mut self, event: &Event, journal: &Journal) -> Option<String> {
        if self.is_empty() {
            return None;
        }
        let subject = event.subject();
        let key = self.0.get(&subject)?;
        if journal.queue.lock().entries_of(hash_key(key)).next().is_some() {
            return Some(key.clone());
        }
        self.0.remove(&subject);
        None
    }
}
