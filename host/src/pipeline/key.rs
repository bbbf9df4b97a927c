//! Gives each entry its key: the value of `delivery.key`, or else the event's subject.
//!
//! Intake cannot wait for a slow expression. It queues that entry, and all that follow, under the key [`UNKEYED`], and
//! the worker moves them to their own keys in order.
//!
//! After an edit of `delivery.key`, an object that has events pending under its earlier key goes on getting that key,
//! so that its events stay in order.

use std::collections::HashMap;

use super::journal::{Entry, Journal, Phase, Position, Purpose, hash_key};
use super::runtime::RuleRuntime;
use crate::model::event::Event;
use crate::model::failure::Failure;
use crate::rule::Rule;
use crate::rule::cel::{self, Meter};
use crate::store::StoreError;

pub const UNKEYED: &str = "\0unkeyed";

#[derive(Default)]
pub struct Keys {
    /// By the event's subject.
    earlier: HashMap<String, String>,
    has_unkeyed: bool,
}

impl Keys {
    pub fn new(journal: &Journal) -> Self {
        Self { earlier: HashMap::new(), has_unkeyed: journal.has_entries_of(UNKEYED) }
    }

    /// Reads the whole journal. Returns whether any entry has another key than `rule` would give it.
    pub fn find_earlier(&mut self, journal: &Journal, rule: &Rule) -> Result<bool, StoreError> {
        self.earlier.clear();
        // Debouncing would merge events that the new key keeps apart.
        if rule.delivery.debounce.is_some() {
            return Ok(false);
        }
        let positions = journal.queue.lock().in_order_of_arrival();
        for position in positions {
            let Some((Entry { purpose: Purpose::Event, event, key, .. }, _)) = journal.load(position)? else {
                continue;
            };
            if event.object.is_none() || key == UNKEYED {
                continue;
            }
            let new_key = match &rule.key {
                Some(expression) => rule.cel.try_inline(|meter| expression.text_for(&event, meter).ok()).flatten(),
                None => Some(event.subject()),
            };
            if new_key.as_ref() == Some(&key) {
                self.earlier.remove(&event.subject());
            } else {
                self.earlier.insert(event.subject(), key);
            }
        }
        Ok(!self.earlier.is_empty())
    }

    fn earlier_key(&mut self, event: &Event, runtime: &RuleRuntime) -> Option<String> {
        if self.earlier.is_empty() {
            return None;
        }
        let subject = event.subject();
        let key = self.earlier.get(&subject)?;
        if runtime.journal.is_pending(key, runtime.rule().as_deref()) {
            return Some(key.clone());
        }
        self.earlier.remove(&subject);
        None
    }
}

pub async fn evaluate(rule: &Rule, event: &Event) -> Result<String, Failure> {
    let Some(expression) = rule.key.clone() else { return Ok(event.subject()) };
    let event = event.clone();
    rule.cel.run(move |meter| expression.text_for(&event, meter)).await.map_err(|failure| failure.at("delivery.key"))
}

/// The key of an entry that is about to be queued.
pub struct Assigned {
    pub key: String,
    /// The expression has failed. Delivery evaluates it again along with the filters, and handles the failure.
    pub has_failed: bool,
}

impl RuleRuntime {
    pub(super) fn key_without_waiting(&self, event: &Event) -> Assigned {
        let expression = self.version.read().key.clone();
        let evaluated = match expression {
            _ if self.keys.borrow_mut().has_unkeyed => None,
            Some(expression) => cel::try_inline(|meter: &mut Meter| expression.text_for(event, meter)),
            None => Some(Ok(event.subject())),
        };
        evaluated.map(|key| self.assign(event, key)).unwrap_or_else(|| {
            self.keys.borrow_mut().has_unkeyed = true;
            Assigned { key: UNKEYED.to_owned(), has_failed: false }
        })
    }

    fn assign(&self, event: &Event, evaluated: Result<String, Failure>) -> Assigned {
        let has_failed = evaluated.is_err();
        let earlier = self.keys.borrow_mut().earlier_key(event, self);
        let key = earlier.or(evaluated.ok().filter(|key| key != UNKEYED)).unwrap_or_else(|| event.subject());
        Assigned { key, has_failed }
    }

    /// Moves the entries that are under [`UNKEYED`] now to their own keys.
    pub(super) async fn assign_slow_keys(&self, rule: &Rule) -> Result<(), StoreError> {
        let journal = &self.journal;
        let positions: Vec<Position> = journal.queue.lock().entries_of(hash_key(UNKEYED)).collect();
        for position in positions {
            let Some((mut entry, mut progress)) = journal.load(position)? else {
                journal.give_up_on_undecodable(position)?;
                continue;
            };
            let Assigned { key, has_failed } = self.assign(&entry.event, evaluate(rule, &entry.event).await);
            entry.key = key;
            if has_failed && entry.purpose == Purpose::Event {
                progress.phase = Phase::Unfiltered;
            }
            self.store.write(|batch| {
                journal.remove(position, batch);
                journal.append(&entry, &progress, batch);
            });
            self.store.wait_for_flush().await;
            tokio::task::yield_now().await;
        }
        self.keys.borrow_mut().has_unkeyed = journal.has_entries_of(UNKEYED);
        Ok(())
    }
}
