//! What each trigger has read, so that it can be run again when that changes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Entry, Journal, Purpose, lane_of};
use crate::pipeline::source::Change;
use crate::rule::{FieldSelector, LabelSelector};
use crate::store::{Batch, BufferedStore, StoreError, keys};
use crate::util::digest;

/// Empty fields match anything.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Read {
    pub view: String,
    pub namespace: String,
    pub name: String,
    pub labels: LabelSelector,
    pub fields: FieldSelector,
    /// Made for an `own` action. It lasts as long as the child is owned, whatever the trigger reads.
    pub owned: bool,
}

impl Read {
    pub fn id(&self) -> String {
        digest::id(&[&serde_json::json!(self).to_string()])
    }

    fn place(&self) -> u64 {
        place(&self.namespace, &self.name)
    }
}

fn place(namespace: &str, name: &str) -> u64 {
    lane_of(&format!("{namespace}/{name}"))
}

/// The selectors of the reads of one place, by `reader/read`.
type Readers = HashMap<String, (LabelSelector, FieldSelector)>;

/// By view and place.
#[derive(Default)]
pub struct Dependencies(HashMap<String, HashMap<u64, Readers>>);

impl Dependencies {
    pub fn load(store: &BufferedStore, rule: &str) -> Result<Self, StoreError> {
        let mut all = Self::default();
        store.each(&keys::rule_meta(rule, "read/"), true, |name, bytes| {
            all.insert(name.to_owned(), store.decoded(name, serde_json::from_slice(&bytes).ok())?);
            Ok(())
        })?;
        Ok(all)
    }

    /// Says whether it is new.
    fn insert(&mut self, name: String, read: Read) -> bool {
        let place = read.place();
        self.0
            .entry(read.view)
            .or_default()
            .entry(place)
            .or_default()
            .insert(name, (read.labels, read.fields))
            .is_none()
    }

    fn remove(&mut self, name: &str, read: &Read) {
        let Some(places) = self.0.get_mut(&read.view) else { return };
        if places.get_mut(&read.place()).is_some_and(|readers| readers.remove(name).is_some() && readers.is_empty()) {
            places.remove(&read.place());
        }
        if places.is_empty() {
            self.0.remove(&read.view);
        }
    }

    pub fn has_view(&self, view: &str) -> bool {
        self.0.contains_key(view)
    }

    fn readers_of(&self, view: &str, change: &Change) -> HashSet<String> {
        let Some(places) = self.0.get(view) else { return HashSet::new() };
        let (namespace, name) = (change.object.namespace.as_str(), change.object.name.as_str());
        let states: Vec<_> =
            change.old().into_iter().chain([&change.object]).map(|object| (object, object.labels())).collect();
        let reads = [(namespace, name), (namespace, ""), ("", name), ("", "")]
            .into_iter()
            .filter_map(|(namespace, name)| places.get(&place(namespace, name)));
        reads
            .flatten()
            .filter(|(_, (labels, fields))| {
                states.iter().any(|(object, own)| labels.matches_labels(own) && fields.matches(object))
            })
            .filter_map(|(name, _)| Some(name.rsplit_once('/')?.0.to_owned()))
            .collect()
    }
}

impl Journal {
    /// Must come before the read itself, so that no change can fall between the two.
    pub fn depend(&self, entry: &Entry, trigger: usize, read: Read) {
        let reader = entry.reader(trigger);
        let name = format!("{reader}/{}", read.id());
        if self.dependencies.lock().insert(name.clone(), read.clone()) {
            self.store.write(|batch| {
                batch.put_json(keys::rule_meta(&self.name, &format!("read/{name}")), &read);
                batch.put(
                    keys::rule_meta(&self.name, &format!("reader/{reader}")),
                    entry.recalled(trigger, "dependency").encode(Vec::new()),
                );
            });
        }
    }

    /// Drops the reads for which `keep` does not hold, of the readers whose names start with `readers/`.
    pub fn retain_reads(&self, readers: &str, keep: impl Fn(&Read) -> bool) -> Result<(), StoreError> {
        if self.dependencies.lock().0.is_empty() {
            return Ok(());
        }
        let mut batch = Batch::default();
        let mut still_reading: HashMap<String, bool> = HashMap::new();
        for (rest, read) in self.store.all_json::<Read>(&keys::rule_meta(&self.name, &format!("read/{readers}/")))? {
            let (name, kept) = (format!("{readers}/{rest}"), keep(&read));
            *still_reading.entry(name.rsplit_once('/').unwrap_or_default().0.to_owned()).or_default() |= kept;
            if !kept {
                self.dependencies.lock().remove(&name, &read);
                batch.delete(keys::rule_meta(&self.name, &format!("read/{name}")));
            }
        }
        for (reader, _) in still_reading.iter().filter(|(_, reading)| !**reading) {
            batch.delete(keys::rule_meta(&self.name, &format!("reader/{reader}")));
        }
        self.store.stage(batch);
        Ok(())
    }

    pub async fn forget_all_reads(&self) -> Result<(), StoreError> {
        *self.dependencies.lock() = Dependencies::default();
        self.store.clear(&keys::rule_meta(&self.name, "read/")).await?;
        self.store.clear(&keys::rule_meta(&self.name, "reader/")).await
    }

    pub(super) fn recall_readers(
        self: &Arc<Self>,
        view: &str,
        change: &Change,
        batch: &mut Batch,
    ) -> Result<(), StoreError> {
        if change.present && change.old().is_some_and(|old| old.same_content(&change.object)) {
            return Ok(());
        }
        let readers = self.dependencies.lock().readers_of(view, change);
        for reader in readers.iter().filter(|reader| !self.recalls.lock().contains_key(*reader)) {
            let key = keys::rule_meta(&self.name, &format!("reader/{reader}"));
            let mut entry = self.store.decoded(&key, self.store.get(&key)?.and_then(|bytes| Entry::decode(&bytes)))?;
            if let Purpose::Recall { because, .. } = &mut entry.purpose {
                *because = Some(change.object.write_id(change.present));
            }
            self.recall(entry, batch);
        }
        // A trigger that is failing may have lacked just this.
        for lane in readers.iter().filter_map(|reader| self.recalls.lock().get(reader).copied()) {
            self.queue.lock().hasten(lane);
            self.wake.notify_one();
        }
        Ok(())
    }
}
