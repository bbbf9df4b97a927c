//! Dependencies: what each trigger of a `reconcile` rule has read, so that it runs again when that changes.
//!
//! A *reader* is one trigger for one object; see [`Entry::reader`]. The store has each of its reads under
//! `read/READER/READ_ID`, and the entry that requeues it under `reader/READER`.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::journal::{Entry, hash_key, records};
use super::source::Change;
use crate::model::event::ResyncReason;
use crate::rule::{FieldSelector, LabelSelector, TriggerId};
use crate::store::{Batch, BufferedStore, StoreError, keys};
use crate::util::digest;

/// The stored form of one read. An empty field matches anything.
#[derive(Clone, Serialize, Deserialize)]
pub struct Read {
    /// The id of the read cache's informer.
    #[serde(rename = "view")]
    pub informer: String,
    pub namespace: String,
    pub name: String,
    pub labels: LabelSelector,
    pub fields: FieldSelector,
    /// An `own` action made the read. It lasts as long as the object is owned, whatever the trigger reads.
    pub owned: bool,
}

impl Read {
    /// Store keys have this id, so the hashed text must not change.
    pub fn id(&self) -> String {
        let Self { informer, namespace, name, labels, fields, owned } = self;
        let hashed = json!({"view": informer, "namespace": namespace, "name": name, "labels": labels, "fields": fields, "owned": owned});
        digest::id(&[&hashed.to_string()])
    }
}

fn hash_name(namespace: &str, name: &str) -> u64 {
    hash_key(&format!("{namespace}/{name}"))
}

/// The selectors of the reads of one namespace and name, by `READER/READ_ID`.
type Selectors = HashMap<String, (LabelSelector, FieldSelector)>;

/// One rule's dependencies.
pub struct Dependencies {
    rule: Arc<str>,
    store: Arc<BufferedStore>,
    /// By informer, and then by [`hash_name`].
    index: HashMap<String, HashMap<u64, Selectors>>,
}

impl Dependencies {
    pub fn load(store: &Arc<BufferedStore>, rule: &Arc<str>) -> Result<Self, StoreError> {
        let mut dependencies = Self { rule: rule.clone(), store: store.clone(), index: HashMap::new() };
        store.for_each_record(&dependencies.read_key(""), true, |name, bytes| {
            dependencies.insert(name.to_owned(), store.decoded(name, serde_json::from_slice(&bytes).ok())?);
            Ok(())
        })?;
        Ok(dependencies)
    }

    /// Call this before the read itself, so that no change can fall between the two.
    pub fn add(&mut self, entry: &Entry, trigger: &TriggerId, read: &Read) {
        let reader = entry.reader(trigger);
        let name = format!("{reader}/{}", read.id());
        if self.insert(name.clone(), read.clone()) {
            self.store.write(|batch| {
                batch.put_json(self.read_key(&name), read);
                batch.put(
                    self.reader_key(&reader),
                    records::encode_entry(&entry.requeue(trigger, ResyncReason::Dependency)),
                );
            });
        }
    }

    /// Drops the reads that `keep` refuses. `scope` is one reader, or a parent for all of its readers.
    pub fn retain(&mut self, scope: &str, keep: impl Fn(&Read) -> bool) -> Result<(), StoreError> {
        if self.index.is_empty() {
            return Ok(());
        }
        let mut batch = Batch::default();
        let mut has_reads_left: HashMap<String, bool> = HashMap::new();
        for (rest, read) in self.store.all_json::<Read>(&self.read_key(&format!("{scope}/")))? {
            let name = format!("{scope}/{rest}");
            let has_reads = has_reads_left.entry(reader_of(&name).to_owned()).or_default();
            if keep(&read) {
                *has_reads = true;
            } else {
                self.remove(&name, &read);
                batch.delete(self.read_key(&name));
            }
        }
        for (reader, has_reads) in has_reads_left {
            if !has_reads {
                batch.delete(self.reader_key(&reader));
            }
        }
        self.store.stage(batch);
        Ok(())
    }

    /// Forgets every read at once. The returned future deletes their records.
    pub fn clear(&mut self) -> impl Future<Output = Result<(), StoreError>> + use<> {
        self.index.clear();
        let store = self.store.clone();
        let prefixes = [self.read_key(""), self.reader_key("")];
        async move {
            for prefix in prefixes {
                store.clear(&prefix).await?;
            }
            Ok(())
        }
    }

    pub fn uses_informer(&self, informer: &str) -> bool {
        self.index.contains_key(informer)
    }

    /// Returns the readers with a read that matches the object, as it was or as it is.
    pub fn readers_of(&self, informer: &str, change: &Change) -> HashSet<String> {
        let mut readers = HashSet::new();
        let Some(by_name) = self.index.get(informer) else { return readers };
        let versions: Vec<_> =
            change.old().into_iter().chain([&change.object]).map(|object| (object, object.labels())).collect();
        let namespace = change.object.namespace.as_str();
        let name = change.object.name.as_str();
        for (namespace, name) in [(namespace, name), (namespace, ""), ("", name), ("", "")] {
            for (read, (labels, fields)) in by_name.get(&hash_name(namespace, name)).into_iter().flatten() {
                if versions.iter().any(|(object, own)| labels.matches_labels(own) && fields.matches(object)) {
                    readers.insert(reader_of(read).to_owned());
                }
            }
        }
        readers
    }

    pub fn all_readers(&self) -> HashSet<String> {
        self.index.keys().flat_map(|informer| self.all_readers_of(informer)).collect()
    }

    pub fn all_readers_of(&self, informer: &str) -> HashSet<String> {
        let reads = self.index.get(informer).into_iter().flat_map(HashMap::values).flat_map(HashMap::keys);
        reads.map(|read| reader_of(read).to_owned()).collect()
    }

    /// Returns the entry that runs `reader` again.
    pub fn requeue_entry(&self, reader: &str) -> Result<Entry, StoreError> {
        records::load_entry(&self.store, &self.reader_key(reader))
    }

    /// Returns whether the read is new.
    fn insert(&mut self, name: String, read: Read) -> bool {
        let by_name = self.index.entry(read.informer).or_default();
        let selectors = by_name.entry(hash_name(&read.namespace, &read.name)).or_default();
        selectors.insert(name, (read.labels, read.fields)).is_none()
    }

    fn remove(&mut self, name: &str, read: &Read) {
        let Some(by_name) = self.index.get_mut(&read.informer) else { return };
        let hash = hash_name(&read.namespace, &read.name);
        if let Some(selectors) = by_name.get_mut(&hash) {
            selectors.remove(name);
            if selectors.is_empty() {
                by_name.remove(&hash);
            }
        }
        if by_name.is_empty() {
            self.index.remove(&read.informer);
        }
    }

    fn read_key(&self, name: &str) -> String {
        keys::rule_meta(&self.rule, &format!("read/{name}"))
    }

    fn reader_key(&self, reader: &str) -> String {
        keys::rule_meta(&self.rule, &format!("reader/{reader}"))
    }
}

/// Takes `READER/READ_ID`.
fn reader_of(name: &str) -> &str {
    name.rsplit_once('/').unwrap_or_default().0
}
