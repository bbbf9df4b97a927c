//! What is known of one selection: its cursor, its last known objects, and who listens.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::checksums::Checksums;
use super::subscription::Subscription;
use super::{Change, Context, EventSink, Health};
use crate::k8s::Selection;
use crate::model::object::Object;
use crate::rule::Globs;
use crate::store::{Batch, StoreError, keys};
use crate::util::clock::Millis;
use crate::util::json::Writer;
use crate::util::{clock, digest};

/// How many stored objects are handled before other work gets a turn.
pub const CHUNK: usize = 64;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InformerSpec {
    pub selection: Arc<Selection>,
    /// Namespaces and names. A feed that keeps Secret values stores no object outside these.
    pub only: Option<(Globs, Globs)>,
}

impl InformerSpec {
    pub fn new(selection: Selection, namespaces: &Globs, names: &Globs) -> Self {
        let namespaces = if selection.namespace.is_some() { Globs::default() } else { namespaces.clone() };
        Self { only: selection.secret_data.then(|| (namespaces, names.clone())), selection: Arc::new(selection) }
    }
    pub fn id(&self) -> String {
        digest::id(&[&serde_json::json!(self).to_string()])
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Position {
    /// Names this baseline's objects in the store.
    generation: String,
    /// The cluster's tenure when the baseline was taken.
    pub tenure: Option<String>,
    /// Where to resume. `None` until a list has completed, and again while one is under way.
    pub cursor: Option<String>,
    /// The newest version seen. The server's can only be older if it has been restored.
    pub newest: u64,
    /// Set once versions may have been used twice, to keep event ids apart.
    pub salt: String,
}

impl Position {
    fn fresh(salt: String) -> Self {
        Self { generation: digest::nonce(), tenure: None, cursor: None, newest: 0, salt }
    }

    pub fn objects(&self) -> String {
        keys::objects(&self.generation)
    }

    fn key_of(&self, place: &str) -> String {
        keys::object(&self.generation, place)
    }

    /// Not by serde: it is saved with every change, whose object has just warmed the [`Writer`]'s code.
    fn to_json(&self) -> String {
        let mut out = Writer::with_capacity(160);
        out.string("generation", &self.generation);
        self.tenure.iter().for_each(|tenure| out.string("tenure", tenure));
        self.cursor.iter().for_each(|cursor| out.string("cursor", cursor));
        out.raw("newest", &self.newest.to_string());
        out.string("salt", &self.salt);
        out.finish()
    }
}

/// A change is saved in one batch with the events that it causes and the cursor that follows it,
/// so after a crash each change is either journaled for every subscriber or heard again.
pub struct Informer {
    pub id: String,
    pub spec: InformerSpec,
    pub context: Arc<Context>,
    pub state: Mutex<State>,
}

pub struct State {
    pub position: Position,
    pub subscriptions: BTreeMap<(Arc<str>, Arc<str>), Subscription>,
    /// Whether the stored objects are as the cluster has them now. Newcomers wait for that, or they
    /// would hear of changes from before their time.
    pub current: bool,
    pub health: Health,
    pub kind_missing: bool,
    /// The rules that read from it.
    pub viewers: BTreeMap<Arc<str>, Arc<dyn EventSink>>,
    /// The newest version that we have written ourselves.
    pub written: u64,
    /// What we have deleted and it still shows, by place, with when.
    pub deleted: HashMap<String, Instant>,
    /// When the server last showed that the watch works, or else when the feed was opened.
    pub heard: Instant,
    pub checksums: Checksums,
    /// Kept only by a feed of Namespaces.
    names: Option<Arc<BTreeSet<String>>>,
}

impl Informer {
    pub fn open(context: Arc<Context>, spec: InformerSpec) -> Result<Arc<Self>, StoreError> {
        let id = spec.id();
        let position = context.store.get_json(&keys::informer(&id))?.unwrap_or_else(|| Position::fresh(String::new()));
        let mut names = None;
        if spec.selection.resource.qualified_plural() == "namespaces" {
            let names = Arc::make_mut(names.insert(Arc::<BTreeSet<String>>::default()));
            context.store.each(&position.objects(), false, |key, _| {
                names.insert(key.trim_start_matches('/').to_owned());
                Ok(())
            })?;
        }
        let state = State {
            position,
            subscriptions: BTreeMap::new(),
            current: false,
            health: Health::Starting,
            kind_missing: false,
            viewers: BTreeMap::new(),
            written: 0,
            deleted: HashMap::new(),
            heard: Instant::now(),
            checksums: Checksums::default(),
            names,
        };
        Ok(Arc::new(Self { id, spec, context, state: Mutex::new(state) }))
    }

    /// The names of its Namespaces, while they are known to be current.
    pub fn namespaces(&self) -> Option<Arc<BTreeSet<String>>> {
        let state = self.state.lock();
        state.names.clone().filter(|_| state.current)
    }

    pub fn position(&self) -> Position {
        self.state.lock().position.clone()
    }

    pub fn update(&self, change: impl FnOnce(&mut Position)) {
        let mut state = self.state.lock();
        change(&mut state.position);
        self.context.store.write(|batch| self.save(&state.position, batch));
    }

    fn save(&self, position: &Position, batch: &mut Batch) {
        batch.put(keys::informer(&self.id), position.to_json());
    }

    pub fn keeps(&self, object: &Object) -> bool {
        self.spec
            .only
            .as_ref()
            .is_none_or(|(namespaces, names)| namespaces.matches(&object.namespace) && names.matches(&object.name))
    }

    pub fn known(&self, place: &str) -> Result<Option<Arc<Object>>, StoreError> {
        let key = self.state.lock().position.key_of(place);
        self.stored(&key)
    }

    /// Records a live object if it is a known one with new content, and says whether it was.
    pub fn record_if_edit(self: &Arc<Self>, object: &Arc<Object>, place: &str) -> bool {
        let mut state = self.state.lock();
        let is_edit = state.checksums.note(object);
        if is_edit {
            let (feed, key) = (self.clone(), state.position.key_of(place));
            drop(state);
            // After a failure the ledger saves nothing more, so nothing is acted on.
            self.record(&Change::edit(object.clone(), move || feed.stored(&key).ok()?));
        }
        is_edit
    }

    fn stored(&self, key: &str) -> Result<Option<Arc<Object>>, StoreError> {
        self.context.store.get(key)?.map(|bytes| self.decode(key, bytes)).transpose()
    }

    fn decode(&self, key: &str, bytes: Bytes) -> Result<Arc<Object>, StoreError> {
        self.context.store.decoded(key, Object::decode(bytes).map(Arc::new))
    }

    /// Saves a change and tells the subscribers. A live one also moves the cursor.
    pub fn record(&self, change: &Change) {
        let mut batch = Batch::default();
        let mut guard = self.state.lock();
        let state = &mut *guard;
        let key = state.position.key_of(&place_of(&change.object));
        if change.present {
            batch.put(key, change.object.to_bytes());
        } else {
            batch.delete(key);
        }
        for subscription in state.subscriptions.values() {
            subscription.hear(change, &state.position.salt, &mut batch);
        }
        state.viewers.values().for_each(|viewer| viewer.clone().on_cache_change(&self.id, change, &mut batch));
        if !state.deleted.is_empty() && (!change.present || change.object.is_terminating()) {
            state.deleted.remove(&place_of(&change.object));
        }
        state.checksums.follow(change);
        state.position.newest = state.position.newest.max(change.object.version_number());
        if !change.recovered {
            state.position.cursor = Some(change.object.resource_version.clone());
        }
        self.save(&state.position, &mut batch);
        self.context.store.stage(batch);

        if let Some(names) = state.names.as_mut().filter(|names| names.contains(&change.object.name) != change.present)
        {
            let names = Arc::make_mut(names);
            if !names.remove(&change.object.name) {
                names.insert(change.object.name.clone());
            }
            self.context.announce();
        }
    }

    /// Forgets every object, without a word to the subscribers, who join again after the next list.
    pub fn start_over(&self) {
        let mut state = self.state.lock();
        self.context.store.write(|batch| {
            batch.put(keys::trash(&state.position.objects()), "");
            state.position = Position { tenure: state.position.tenure.take(), ..Position::fresh(digest::nonce()) };
            self.save(&state.position, batch);
            state.subscriptions.values_mut().for_each(|subscription| subscription.leave_baseline(batch));
        });
        (state.current, state.written, state.checksums) = (false, 0, Checksums::default());
        state.names = state.names.as_ref().map(|_| Arc::default());
    }

    pub fn discard(&self, batch: &mut Batch) {
        batch.put(keys::trash(&self.state.lock().position.objects()), "");
        batch.delete(keys::informer(&self.id));
    }

    pub fn note_heard(&self) {
        self.state.lock().heard = Instant::now();
    }

    pub fn set_current(&self) {
        if !std::mem::replace(&mut self.state.lock().current, true) {
            self.context.announce();
        }
    }

    /// The server's authorizer has said no. The review of each rule's rights logs that, with the fix.
    pub fn set_forbidden(&self, problem: String) {
        let mut state = self.state.lock();
        (state.health, state.kind_missing) = (Health::Waiting(problem), false);
        self.context.announce();
    }

    /// Logs each change of health once, for every rule that it affects.
    pub fn set_health(&self, health: Health, kind_missing: bool) {
        let mut state = self.state.lock();
        if state.health == health {
            return;
        }
        for (rule, _) in state.subscriptions.keys() {
            match &health {
                Health::Waiting(problem) => tracing::warn!(%rule, "waiting: {problem}"),
                Health::Ready => tracing::info!(%rule, "watching {}", self.spec.selection),
                Health::Starting => {}
            }
        }
        (state.health, state.kind_missing) = (health, kind_missing);
        self.context.announce();
    }

    /// Does the subscribers' work on stored objects, a chunk at a time between live changes.
    pub async fn serve_subscribers(&self) -> Result<(), StoreError> {
        let mut changes = self.context.changes.subscribe();
        loop {
            self.context.store.wait_for_capacity().await;
            changes.mark_unchanged();
            match self.advance_subscribers()? {
                Some(due) if due <= clock::now() => tokio::task::yield_now().await,
                Some(due) => drop(tokio::time::timeout(clock::until(due), changes.changed()).await),
                None => drop(changes.changed().await),
            }
        }
    }

    /// Gives the time at which there is more to do.
    pub fn advance_subscribers(&self) -> Result<Option<Millis>, StoreError> {
        let mut guard = self.state.lock();
        let State { position, subscriptions, current, .. } = &mut *guard;
        let store = &self.context.store;
        for subscription in subscriptions.values_mut() {
            if *current {
                subscription.begin_due_work(position.newest, store);
            }
        }
        if let Some(subscription) =
            subscriptions.values_mut().filter(|s| s.sweep().is_some()).min_by_key(|s| s.chunks_swept)
        {
            let root = position.objects();
            let (prefix, after) = subscription.sweep().unwrap_or_default();
            let page = store.page(&format!("{root}{prefix}"), &format!("{root}{after}"), CHUNK, true)?;
            let objects =
                page.into_iter().map(|(key, bytes)| self.decode(&key, bytes)).collect::<Result<Vec<_>, _>>()?;
            store.write(|batch| subscription.sweep_over(&objects, batch));
            return Ok(Some(0));
        }
        Ok(subscriptions.values().filter_map(Subscription::next_resync).min().filter(|_| *current))
    }
}

/// An object's key within its feed.
pub fn place_of(object: &Object) -> String {
    [&object.namespace, "/", &object.name].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_position_survives_the_store() {
        let fresh = Position::fresh(String::new());
        let (tenure, cursor) = (Some("t".to_owned()), Some("\"7\"".to_owned()));
        for position in [Position { tenure, cursor, newest: u64::MAX, salt: "s".into(), ..fresh.clone() }, fresh] {
            assert_eq!(serde_json::from_str::<Position>(&position.to_json()).unwrap(), position);
        }
    }
}
