//! One source's view of one feed: which changes become which events.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::informer::{Informer, place_of};
use super::{Change, EventSink, PendingRemoval, SourceEvent, Transition, classify};
use crate::k8s::Selection;
use crate::model::contract::EventType;
use crate::model::event::{Event, ResyncReason};
use crate::model::object::Object;
use crate::rule::Watch;
use crate::store::{Batch, BufferedStore, CommitSeq, StoreError, keys};
use crate::util::clock::Millis;
use crate::util::{clock, digest};

pub struct Subscriber {
    pub rule: Arc<str>,
    pub source: Arc<str>,
    pub watch: Watch,
    pub sink: Arc<dyn EventSink>,
    /// The Namespaces that match `namespaceSelector`.
    pub namespaces: Option<Arc<Informer>>,
}

pub struct Subscription {
    subscriber: Arc<Subscriber>,
    origin: Arc<Selection>,
    key: String,
    saved: Saved,
    /// Saved once it has joined.
    joined_by: CommitSeq,
    pub chunks_swept: u64,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Saved {
    /// A digest of the selectors that the feed does not apply. Another one means a new baseline.
    scope: String,
    /// Whether it has its baseline, and hears of changes.
    joined: bool,
    /// Its kind came after it did, so the objects that it first finds are new.
    came_first: bool,
    /// The namespaces whose objects it has been told of, if it selects namespaces by label.
    members: BTreeSet<String>,
    sweep: Option<Sweep>,
    next_resync: Option<Millis>,
    /// Its rule has been reloaded, and is yet to be shown its objects again.
    reloaded: bool,
}

/// A pass over the feed's stored objects that gives an event for each.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Sweep {
    #[serde(rename = "type")]
    type_: EventType,
    /// Why a Resync is given.
    reason: Option<ResyncReason>,
    nonce: String,
    prefix: String,
    after: String,
    /// An object that is newer has changed since the sweep began, and had its turn then.
    newest: u64,
}

impl Sweep {
    fn new(type_: EventType, prefix: String, newest: u64) -> Self {
        Self { type_, reason: None, nonce: digest::nonce(), prefix, after: String::new(), newest }
    }

    fn resync(reason: ResyncReason) -> Self {
        Self { reason: Some(reason), ..Self::new(EventType::Resync, String::new(), u64::MAX) }
    }

    fn has_yet_to_reach(&self, object: &Object) -> bool {
        let place = place_of(object);
        place.starts_with(&self.prefix) && place > self.after && object.version_number() <= self.newest
    }
}

impl Subscription {
    /// Picks up where it left off, unless its selectors have changed.
    pub fn open(
        subscriber: Arc<Subscriber>,
        feed: &Informer,
        came_first: bool,
        batch: &mut Batch,
    ) -> Result<Self, StoreError> {
        let key = keys::subscription(&subscriber.rule, &subscriber.source, &feed.id);
        let (watch, origin) = (&subscriber.watch, feed.spec.selection.clone());
        let by_namespace = origin.resource.namespaced;
        let scope = json!([
            watch.names,
            Some(&watch.namespaces).filter(|_| by_namespace && origin.namespace.is_none()),
            Some(&watch.namespace_selector).filter(|_| by_namespace)
        ]);
        let scope = digest::id(&[&scope.to_string()]);
        let mut saved = feed
            .context
            .store
            .get_json::<Saved>(&key)?
            .filter(|saved| saved.scope == scope)
            .unwrap_or(Saved { scope, came_first, ..Saved::default() });
        saved.next_resync =
            watch.resync.map(|period| clock::after(period.0).min(saved.next_resync.unwrap_or(Millis::MAX)));
        batch.put_json(key.clone(), &saved);
        Ok(Self { subscriber, origin, key, saved, joined_by: CommitSeq::default(), chunks_swept: 0 })
    }

    pub fn discard(self, batch: &mut Batch) {
        batch.delete(self.key);
    }

    pub fn leave_baseline(&mut self, batch: &mut Batch) {
        self.saved = Saved {
            scope: std::mem::take(&mut self.saved.scope),
            next_resync: self.saved.next_resync,
            ..Saved::default()
        };
        batch.put_json(self.key.clone(), &self.saved);
    }

    pub fn note_reload(&mut self, batch: &mut Batch) {
        // A baseline that is still to be taken, or to be gone through, shows the objects anyway.
        let is_new =
            self.saved.sweep.as_ref().is_some_and(|sweep| sweep.type_ == EventType::Existing && sweep.after.is_empty());
        self.saved.reloaded = self.saved.joined && !is_new;
        batch.put_json(self.key.clone(), &self.saved);
    }

    /// Whether a crash now would cost it nothing.
    pub fn has_baseline(&self, store: &BufferedStore) -> bool {
        self.saved.joined && store.is_saved(self.joined_by)
    }

    pub fn next_resync(&self) -> Option<Millis> {
        self.saved.next_resync.filter(|_| self.saved.joined)
    }

    /// The prefix of the sweep under way, and how far it has got.
    pub fn sweep(&self) -> Option<(String, String)> {
        self.saved.sweep.as_ref().map(|sweep| (sweep.prefix.clone(), sweep.after.clone()))
    }

    /// Joins, follows a namespace in or out, or begins a resync. The feed must be current.
    pub fn begin_due_work(&mut self, newest: u64, store: &BufferedStore) {
        let matching = self.subscriber.namespaces.as_ref().map(|feed| feed.namespaces());
        let (saved, watch) = (&mut self.saved, &self.subscriber.watch);
        let joining = !saved.joined;
        if saved.sweep.is_some() || (joining && matches!(matching, Some(None))) {
            return;
        }
        let matching = matching.flatten();
        let moved = matching.as_ref().and_then(|names| names.symmetric_difference(&saved.members).next().cloned());
        if joining {
            let type_ = if saved.came_first { EventType::Added } else { EventType::Existing };
            saved.joined = true;
            saved.members = matching.as_deref().cloned().unwrap_or_default();
            saved.sweep =
                (watch.wants(type_) || watch.has_finalizer()).then(|| Sweep::new(type_, String::new(), newest));
            saved.next_resync = watch.resync.map(|period| clock::after(period.0));
        } else if let Some(namespace) = moved {
            let left = saved.members.remove(&namespace);
            saved.sweep = Some(Sweep::new(
                if left { EventType::Left } else { EventType::Added },
                format!("{namespace}/"),
                newest,
            ));
            saved.members.extend((!left).then_some(namespace));
        } else if std::mem::take(&mut saved.reloaded) {
            saved.sweep = Some(Sweep::resync(ResyncReason::Reload));
        } else if let Some(period) = watch.resync.filter(|_| saved.next_resync.is_some_and(|due| due <= clock::now())) {
            saved.sweep = Some(Sweep::resync(ResyncReason::Period));
            saved.next_resync = Some(clock::after(period.0));
        } else {
            return;
        }
        let commit = store.write(|batch| batch.put_json(self.key.clone(), &self.saved));
        if joining {
            self.joined_by = commit;
            store.flush_now();
        }
    }

    /// Takes the next of the sweep's objects. None means that it is over.
    pub fn sweep_over(&mut self, objects: &[Arc<Object>], batch: &mut Batch) {
        objects.iter().for_each(|object| self.sweep_one(object, batch));
        self.saved.sweep =
            self.saved.sweep.take().zip(objects.last()).map(|(sweep, last)| Sweep { after: place_of(last), ..sweep });
        self.chunks_swept += 1;
        batch.put_json(self.key.clone(), &self.saved);
    }

    fn sweep_one(&self, object: &Arc<Object>, batch: &mut Batch) {
        let Some(sweep) = self.saved.sweep.as_ref().filter(|sweep| sweep.has_yet_to_reach(object)) else {
            return;
        };
        let covered = if sweep.type_ == EventType::Left {
            self.subscriber.watch.matches_name(object)
        } else {
            self.covers(object)
        };
        let Subscriber { rule, watch, .. } = &*self.subscriber;
        let transition = Transition::reported_by(sweep.type_, None);
        if covered && let Some(type_) = transition.and_then(|transition| classify(rule, watch, transition, object)) {
            let data = match sweep.reason {
                Some(reason) if type_ == EventType::Resync => reason.to_data(),
                _ => Value::Null,
            };
            let event = Event { type_, object: Some(object.clone()), data, ..Event::default() };
            self.emit(event, &sweep.nonce, true, batch);
        }
    }

    fn covers(&self, object: &Object) -> bool {
        self.subscriber.watch.matches_name(object)
            && (self.subscriber.namespaces.is_none() || self.saved.members.contains(&object.namespace))
    }

    pub fn hear(&self, change: &Change, salt: &str, batch: &mut Batch) {
        if !self.saved.joined {
            return;
        }
        // An object is introduced before anything is said of its changes.
        let introducing = self.saved.sweep.as_ref().is_some_and(|sweep| sweep.type_ != EventType::Resync);
        if introducing && let Some(old) = change.old() {
            self.sweep_one(old, batch);
        }
        if !self.covers(&change.object) {
            return;
        }
        let Subscriber { rule, watch, sink, .. } = &*self.subscriber;
        let awaits_finalizer = change.present && change.object.awaits_finalizer(rule);
        if change.is_edit && !awaits_finalizer && watch.changed.is_empty() {
            if watch.wants(EventType::Modified) {
                let event =
                    Event { type_: EventType::Modified, object: Some(change.object.clone()), ..Event::default() };
                sink.clone().enqueue_edit(self.arrival_of(event, &change.object, salt), change, batch);
            }
            return;
        }
        let mut emit = |transition, object: &Arc<Object>| {
            let Some(type_) = classify(rule, watch, transition, object) else { return };
            let old_object = if type_ == EventType::Modified { change.old().cloned() } else { None };
            let event = Event {
                type_,
                object: Some(object.clone()),
                old_object,
                recovered: change.recovered,
                ..Event::default()
            };
            self.emit(event, salt, false, batch);
        };
        match change.old() {
            _ if !change.present && self.origin.has_selectors() => emit(Transition::Unselected, &change.object),
            _ if !change.present => emit(Transition::Deleted, &change.object),
            None => emit(Transition::Appeared, &change.object),
            Some(old) if old.uid != change.object.uid => {
                emit(Transition::Deleted, old);
                emit(Transition::Appeared, &change.object);
            }
            Some(old) => emit(Transition::Updated { old: Some(old) }, &change.object),
        }
    }

    /// Here `Left` stands for any departure. Which it was is looked up later, off the watch's path.
    fn emit(&self, event: Event, salt: &str, bulk: bool, batch: &mut Batch) {
        let Subscriber { watch, sink, .. } = &*self.subscriber;
        let departure = (event.type_ == EventType::Left)
            .then(|| PendingRemoval { deleted: watch.wants(EventType::Deleted), left: watch.wants(EventType::Left) });
        let wanted = departure.map_or_else(|| watch.wants(event.type_), |wanted| wanted.deleted || wanted.left);
        let Some(object) = event.object.clone().filter(|_| wanted || event.is_removal()) else {
            return;
        };
        let arrival = SourceEvent { departure, bulk, ..self.arrival_of(event, &object, salt) };
        let parting = arrival.event.is_removal().then(|| arrival.clone());
        if wanted {
            sink.clone().enqueue(arrival, batch);
        }
        if let Some(departure) = parting {
            sink.clone().on_object_gone(departure, batch);
        }
    }

    fn arrival_of(&self, event: Event, object: &Object, salt: &str) -> SourceEvent {
        let Subscriber { rule, source, .. } = &*self.subscriber;
        let event = Event {
            id: digest::id(&[
                rule,
                source,
                event.type_.name(),
                &object.uid,
                &object.name,
                &object.resource_version,
                salt,
            ]),
            rule: rule.clone(),
            source: source.clone(),
            time: clock::now_as_text(),
            attempt: 1,
            ..event
        };
        SourceEvent { event, origin: Some(self.origin.clone()), departure: None, bulk: false }
    }
}
