//! An informer's state: its cursor, its last known objects, and who receives its changes.
//!
//! `list_watch.rs` talks to the server and updates this state.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use parking_lot::Mutex;

use super::checksums::Checksums;
use super::registry::SourceId;
use super::stored::StoredInformer;
use super::subscription::Subscription;
use super::{Change, Context, EventSink, Health, InformerSpec};
use crate::k8s::Cluster;
use crate::model::object::Object;
use crate::store::{Batch, BufferedStore, StoreError, keys};
use crate::util::clock::Millis;
use crate::util::{clock, digest};

/// How many objects are handled before the task yields to others.
pub const CHUNK_OBJECTS: usize = 64;
/// How often a subscription that has more for its rule looks whether the rule takes it.
const ROOM_POLL_MILLIS: Millis = 100;

/// One list-and-watch, shared by every source and read cache with the same [`InformerSpec`].
pub struct Informer {
    pub id: String,
    pub spec: InformerSpec,
    pub context: Arc<Context>,
    /// Acts as the spec's account.
    pub cluster: Arc<Cluster>,
    pub state: Mutex<State>,
}

pub struct State {
    pub stored: StoredInformer,
    pub subscriptions: BTreeMap<SourceId, Subscription>,
    /// The rules that use the informer as a read cache, by name.
    pub readers: BTreeMap<Arc<str>, Arc<dyn EventSink>>,
    /// Whether the stored objects have caught up with the cluster. A new subscription waits for this, or it would
    /// receive changes from before it existed.
    pub synced: bool,
    pub health: Health,
    /// The server responded with 404, so the kind has to be resolved again.
    pub kind_missing: bool,
    /// The highest resource version that the host's own writes have produced.
    pub written_resource_version: u64,
    /// When the host deleted each object that the informer still has, by object key.
    pub expected_deletions: HashMap<String, Instant>,
    /// When the server last showed that the watch works, or else when the informer was opened.
    pub last_contact: Instant,
    pub checksums: Checksums,
    /// The names of the objects, in an informer of Namespaces only.
    namespaces: Option<Arc<BTreeSet<String>>>,
}

/// When [`Informer::advance_subscriptions`] next has work, if nothing else changes.
pub enum NextWork {
    Now,
    At(Millis),
    None,
}

impl State {
    /// The rules that use the informer. One of Namespaces for a `namespaceSelector` may have none.
    pub fn rules(&self) -> impl Iterator<Item = &Arc<str>> {
        self.subscriptions.keys().map(|id| &id.rule).chain(self.readers.keys())
    }
}

impl StoredInformer {
    fn new(salt: String) -> Self {
        Self {
            generation: digest::nonce(),
            binding_epoch: None,
            cursor: None,
            max_resource_version: 0,
            salt,
            was_bypassed: false,
        }
    }

    /// Returns the prefix of the store keys of the informer's objects.
    pub fn objects_prefix(&self) -> String {
        keys::objects(&self.generation)
    }

    pub fn store_key(&self, object_key: &str) -> String {
        keys::object(&self.generation, object_key)
    }
}

impl Informer {
    /// Loads the informer's state from the store, or starts with none.
    pub fn open(context: Arc<Context>, spec: InformerSpec) -> Result<Arc<Self>, StoreError> {
        let id = spec.id();
        let stored =
            context.store.get_json(&keys::informer(&id))?.unwrap_or_else(|| StoredInformer::new(String::new()));
        let mut namespaces = None;
        if spec.selection.resource.qualified_plural() == "namespaces" {
            let mut names = BTreeSet::new();
            context.store.for_each_record(&stored.objects_prefix(), false, |key, _| {
                names.insert(key.trim_start_matches('/').to_owned());
                Ok(())
            })?;
            namespaces = Some(Arc::new(names));
        }
        let state = State {
            stored,
            subscriptions: BTreeMap::new(),
            readers: BTreeMap::new(),
            synced: false,
            health: Health::Starting,
            kind_missing: false,
            written_resource_version: 0,
            expected_deletions: HashMap::new(),
            last_contact: Instant::now(),
            checksums: Checksums::default(),
            namespaces,
        };
        Ok(Arc::new(Self {
            cluster: context.host.acting_as(spec.account.as_ref()),
            id,
            spec,
            context,
            state: Mutex::new(state),
        }))
    }

    /// Returns the names in an informer of Namespaces, or `None` while it is not synced.
    pub fn namespaces(&self) -> Option<Arc<BTreeSet<String>>> {
        let state = self.state.lock();
        if state.synced { state.namespaces.clone() } else { None }
    }

    pub fn stored(&self) -> StoredInformer {
        self.state.lock().stored.clone()
    }

    /// Changes the informer's record and saves it.
    pub fn update(&self, change: impl FnOnce(&mut StoredInformer)) {
        let mut state = self.state.lock();
        change(&mut state.stored);
        self.context.store.write(|batch| self.save(&state.stored, batch));
    }

    pub fn save(&self, stored: &StoredInformer, batch: &mut Batch) {
        batch.put_json(keys::informer(&self.id), stored);
    }

    /// Returns the last known object with this [`object_key`].
    pub fn get(&self, object_key: &str) -> Result<Option<Arc<Object>>, StoreError> {
        let store_key = self.state.lock().stored.store_key(object_key);
        self.load(&store_key)
    }

    fn load(&self, store_key: &str) -> Result<Option<Arc<Object>>, StoreError> {
        self.context.store.get(store_key)?.map(|bytes| self.decode(store_key, bytes)).transpose()
    }

    fn decode(&self, store_key: &str, bytes: Bytes) -> Result<Arc<Object>, StoreError> {
        self.context.store.decoded(store_key, Object::decode(bytes).map(Arc::new))
    }

    /// Takes an object that a watch event added or modified. If its checksum shows an edit of a known object, returns
    /// a change that reads the old object from the store only on demand. Pass that change to [`Self::record`].
    pub fn detect_edit(self: &Arc<Self>, object: &Arc<Object>) -> Option<Change> {
        let mut state = self.state.lock();
        if !state.checksums.replace_and_compare(object) {
            return None;
        }
        let informer = self.clone();
        let store_key = state.stored.store_key(&object_key_of(object));
        // After a failed read the store saves nothing more, so an event that lacks its old object is never delivered.
        Some(Change::edit(object.clone(), move || informer.load(&store_key).ok()?))
    }

    /// Saves a change and passes it to the subscriptions and readers.
    ///
    /// ```text
    /// lock the state
    ///   batch += the object, or its removal
    ///   batch += journal entries    Subscription::on_change -> EventSink::enqueue
    ///   batch += requeues           EventSink::on_cache_change
    ///   batch += the cursor         moved only by a watch event, not by a list
    ///   stage the batch
    /// unlock
    /// ```
    ///
    /// The batch is committed as a whole. After a crash, a change is therefore either in the journal of every
    /// subscriber, or received from the server again.
    pub fn record(&self, change: &Change) {
        let object = &change.object;
        let object_key = object_key_of(object);
        let mut batch = Batch::default();
        let mut guard = self.state.lock();
        let state = &mut *guard;

        let store_key = state.stored.store_key(&object_key);
        if change.present {
            batch.put(store_key, object.to_bytes());
        } else {
            batch.delete(store_key);
        }
        for subscription in state.subscriptions.values_mut() {
            let was_deferring = subscription.is_deferring();
            subscription.on_change(change, &state.stored.salt, &mut batch);
            if subscription.is_deferring() && !was_deferring {
                self.context.notify_changed();
            }
        }
        for reader in state.readers.values() {
            reader.clone().on_cache_change(&self.id, change, &mut batch);
        }
        if !change.present || object.is_terminating() {
            state.expected_deletions.remove(&object_key);
        }
        state.checksums.apply(change);
        // An object that a list lacks may be from before a restore of etcd, and so have a version that is too high.
        if change.present || !change.recovered {
            state.stored.max_resource_version = state.stored.max_resource_version.max(object.resource_version_number());
        }
        if !change.recovered {
            state.stored.cursor = Some(object.resource_version.clone());
        }
        self.save(&state.stored, &mut batch);
        self.context.store.stage(batch);

        if let Some(namespaces) = &mut state.namespaces
            && namespaces.contains(&object.name) != change.present
        {
            if change.present {
                Arc::make_mut(namespaces).insert(object.name.clone());
            } else {
                Arc::make_mut(namespaces).remove(&object.name);
            }
            self.context.notify_changed();
        }
    }

    /// Forgets every object without giving any event. The subscriptions take a new baseline after the next list.
    pub fn reset(&self) {
        let mut state = self.state.lock();
        self.context.store.write(|batch| {
            batch.put(keys::trash(&state.stored.objects_prefix()), "");
            let binding_epoch = state.stored.binding_epoch.take();
            state.stored = StoredInformer { binding_epoch, ..StoredInformer::new(digest::nonce()) };
            self.save(&state.stored, batch);
            for subscription in state.subscriptions.values_mut() {
                subscription.reset(batch);
            }
        });
        state.synced = false;
        state.written_resource_version = 0;
        state.checksums = Checksums::default();
        if let Some(namespaces) = &mut state.namespaces {
            *namespaces = Arc::default();
        }
    }

    /// Keeps the objects, and forgets their resource versions, which the server may now use a second time.
    pub fn rewind(&self) {
        self.state.lock().written_resource_version = 0;
        self.update(|stored| {
            stored.cursor = None;
            stored.max_resource_version = 0;
            stored.salt = digest::nonce();
        });
    }

    /// Removes the informer's record and objects from the store.
    pub fn discard(&self, batch: &mut Batch) {
        batch.put(keys::trash(&self.state.lock().stored.objects_prefix()), "");
        batch.delete(keys::informer(&self.id));
    }

    /// Logs the server's warnings about the watch, for each rule that uses it.
    pub fn log_warnings(&self, warnings: &[String]) {
        let state = self.state.lock();
        for warning in warnings {
            for rule in state.rules() {
                self.cluster.log_warning(rule, warning);
            }
        }
    }

    /// Runs `list` once it is the informer's turn.
    pub async fn in_turn<T>(&self, list: impl Future<Output = T>) -> T {
        let rule = self.state.lock().rules().next().cloned().unwrap_or_default();
        self.context.lists.run(rule, || self.state.lock().last_contact, list).await
    }

    /// After a complete list, runs the triggers again that could not wait for it.
    pub fn requeue_bypassers(&self) {
        let mut state = self.state.lock();
        if std::mem::take(&mut state.stored.was_bypassed) {
            self.context.store.write(|batch| {
                state.readers.values().for_each(|reader| reader.clone().on_cache_invalid(&self.id, batch));
                self.save(&state.stored, batch);
            });
        }
    }

    pub fn record_contact(&self) {
        self.state.lock().last_contact = Instant::now();
    }

    pub fn set_synced(&self) {
        let was_synced = std::mem::replace(&mut self.state.lock().synced, true);
        if !was_synced {
            self.context.notify_changed();
        }
    }

    pub fn set_ready(&self) {
        self.set_health(Health::Ready, false);
    }

    pub fn set_failing(&self, message: String) {
        self.set_health(Health::Waiting(message), false);
    }

    pub fn set_kind_missing(&self, message: String) {
        let state = self.state.lock();
        if !state.kind_missing {
            for reader in state.readers.values() {
                self.context.store.write(|batch| reader.clone().on_cache_invalid(&self.id, batch));
            }
        }
        drop(state);
        self.set_health(Health::Waiting(message), true);
    }

    /// Records a 403 without logging it. Each rule's permission review logs it, with the fix.
    pub fn set_forbidden(&self, message: String) {
        let mut state = self.state.lock();
        state.health = Health::Waiting(message);
        state.kind_missing = false;
        self.context.notify_changed();
    }

    /// Logs each change of health once for every subscription.
    fn set_health(&self, health: Health, kind_missing: bool) {
        let mut state = self.state.lock();
        if state.health == health {
            return;
        }
        for SourceId { rule, .. } in state.subscriptions.keys() {
            match &health {
                Health::Waiting(message) => tracing::warn!(%rule, "waiting: {message}"),
                Health::Ready => tracing::info!(%rule, "watching {}", self.spec.selection),
                Health::Starting => {}
            }
        }
        state.health = health;
        state.kind_missing = kind_missing;
        self.context.notify_changed();
    }

    /// Runs the subscriptions' sweeps, a chunk at a time between watch events. Returns only if the store fails.
    pub async fn run_sweeps(self: Arc<Self>) -> Result<(), StoreError> {
        let mut changes = self.context.changes.subscribe();
        loop {
            self.context.store.wait_for_flush().await;
            changes.mark_unchanged();
            match self.advance_subscriptions()? {
                NextWork::At(due) if due > clock::now() => {
                    let _ = tokio::time::timeout(clock::until(due), changes.changed()).await;
                }
                NextWork::Now | NextWork::At(_) => tokio::task::yield_now().await,
                NextWork::None => {
                    let _ = changes.changed().await;
                }
            }
        }
    }

    /// Starts the baselines and sweeps that are due, and runs one chunk of one sweep.
    pub fn advance_subscriptions(&self) -> Result<NextWork, StoreError> {
        let mut guard = self.state.lock();
        let State { stored, subscriptions, synced, .. } = &mut *guard;
        let store = &self.context.store;
        // The stored objects may be another cluster's.
        if stored.binding_epoch.as_deref() != Some(&*self.context.binding.epoch.get()) {
            return Ok(NextWork::None);
        }
        let mut has_reported = false;
        for subscription in subscriptions.values_mut() {
            has_reported |= subscription.report_deferred(stored)?;
        }
        if *synced {
            for subscription in subscriptions.values_mut() {
                subscription.start_due_work(stored);
            }
        }

        // The subscription that has swept the least goes next, so that a long sweep does not starve the others.
        let sweeping = subscriptions.values_mut().filter(|subscription| subscription.can_sweep());
        if let Some(subscription) = sweeping.min_by_key(|subscription| subscription.chunks_swept)
            && let Some(sweep) = subscription.sweep()
        {
            let root = stored.objects_prefix();
            let prefix = format!("{root}{}", sweep.prefix);
            let after = format!("{root}{}", sweep.after);
            let mut objects = Vec::new();
            for (store_key, bytes) in store.page(&prefix, &after, CHUNK_OBJECTS, true)? {
                objects.push(self.decode(&store_key, bytes)?);
            }
            let mut batch = Batch::default();
            subscription.sweep_chunk(&objects, stored, &mut batch)?;
            store.stage(batch);
            return Ok(NextWork::Now);
        }

        match subscriptions.values().filter_map(Subscription::next_due).min() {
            _ if has_reported => Ok(NextWork::Now),
            _ if subscriptions.values().any(Subscription::waits_for_room) => {
                Ok(NextWork::At(clock::now() + ROOM_POLL_MILLIS))
            }
            Some(due) if *synced => Ok(NextWork::At(due)),
            _ => Ok(NextWork::None),
        }
    }
}

/// Returns an object's key within an informer. `namespace` is empty if the object is cluster-scoped.
pub fn object_key(namespace: &str, name: &str) -> String {
    [namespace, "/", name].concat()
}

pub fn object_key_of(object: &Object) -> String {
    object_key(&object.namespace, &object.name)
}

/// Deletes the record and the objects of an informer that is not running.
pub async fn delete_informer(store: &BufferedStore, id: &str) -> Result<(), StoreError> {
    let Some(stored) = store.get_json::<StoredInformer>(&keys::informer(id))? else { return Ok(()) };
    store.write(|batch| {
        batch.put(keys::trash(&stored.objects_prefix()), "");
        batch.delete(keys::informer(id));
    });
    store.clear(&stored.objects_prefix()).await
}
