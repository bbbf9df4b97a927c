//! What a subscription does while its rule is past its share of the store: it *defers* changes.
//!
//! At an object's first deferred change, the subscription saves the object as the rule last knew it. Later changes cost
//! nothing. Once the rule takes more, it gets the difference between that and the informer's object, marked `recovered`.
//! A deletion is never deferred, since its event takes no more space than the informer frees.

use std::sync::Arc;

use super::Subscription;
use crate::model::object::Object;
use crate::pipeline::source::informer::{CHUNK_OBJECTS, object_key_of};
use crate::pipeline::source::stored::StoredInformer;
use crate::pipeline::source::{Change, Transition};
use crate::store::{Batch, StoreError, keys};
use crate::util::digest;

/// The stored form is empty, or an object's JSON, or that after this mark.
const METADATA_ONLY: &[u8] = b"~";

/// What the rule knows of an object whose changes are deferred.
pub enum Known {
    Nothing,
    Whole(Arc<Object>),
    /// The store had no room for more.
    Metadata(Arc<Object>),
}

impl Known {
    pub fn object(&self) -> Option<&Arc<Object>> {
        match self {
            Self::Nothing => None,
            Self::Whole(object) | Self::Metadata(object) => Some(object),
        }
    }

    fn decode(record: &[u8]) -> Option<Self> {
        Some(match record.strip_prefix(METADATA_ONLY) {
            Some(json) => Self::Metadata(Arc::new(Object::decode(json)?)),
            None if record.is_empty() => Self::Nothing,
            None => Self::Whole(Arc::new(Object::decode(record)?)),
        })
    }
}

impl Subscription {
    pub fn is_deferring(&self) -> bool {
        self.stored.deferred.is_some()
    }

    /// Whether it has something for its rule, and has to look again later whether the rule takes it.
    pub fn waits_for_room(&self) -> bool {
        self.is_deferring() || self.sweep().is_some()
    }

    fn deferred_prefix(&self) -> Option<String> {
        Some(keys::handover(&self.subscriber.id.rule, self.stored.deferred.as_ref()?))
    }

    /// Returns `None` if no change of the object is deferred.
    pub fn known(&self, object_key: &str) -> Result<Option<Known>, StoreError> {
        let Some(prefix) = self.deferred_prefix() else { return Ok(None) };
        let (store, key) = (&self.subscriber.store, prefix + object_key);
        store.get(&key)?.map(|record| store.decoded(&key, Known::decode(&record))).transpose()
    }

    /// Returns `false` if the change is to be reported as usual.
    pub(super) fn defer(&mut self, change: &Change, salt: &str, batch: &mut Batch) -> bool {
        if !self.is_deferring() && (!change.present || self.subscriber.sink.is_within_share()) {
            return false;
        }
        let object_key = object_key_of(&change.object);
        // After a failed read the store saves nothing more, and the host stops.
        let Ok(known) = self.known(&object_key) else { return true };
        match known {
            Some(_) if change.present => {}
            Some(known) => {
                batch.delete(self.deferred_prefix().unwrap_or_default() + &object_key);
                self.report_deferred_removal(&known, &change.object, salt, batch);
            }
            None if !change.present || self.subscriber.sink.is_within_share() => return false,
            None => self.save_known(change.old(), &object_key, batch),
        }
        true
    }

    fn save_known(&mut self, old: Option<&Arc<Object>>, object_key: &str, batch: &mut Batch) {
        if !self.is_deferring() {
            self.stored.deferred = Some(digest::nonce());
            self.save(batch);
            if !std::mem::replace(&mut self.has_logged_deferral, true) {
                tracing::warn!(rule = %self.subscriber.id.rule, "{}", crate::pipeline::source::PAST_SHARE);
            }
        }
        let record = match old {
            Some(old) if self.subscriber.store.is_nearly_full() => match old.metadata_only() {
                Ok(metadata) => [METADATA_ONLY, metadata.json().as_bytes()].concat().into(),
                Err(_) => old.to_bytes(),
            },
            old => old.map(Object::to_bytes).unwrap_or_default(),
        };
        batch.put(self.deferred_prefix().unwrap_or_default() + object_key, record);
    }

    fn report_deferred_removal(&self, known: &Known, object: &Arc<Object>, salt: &str, batch: &mut Batch) {
        let replaced = known.object().filter(|known| known.uid != object.uid);
        if let Some(replaced) = replaced {
            self.report(Transition::Deleted, None, replaced, salt, true, batch);
        }
        // There is no bound on objects that come and go unseen, so they must not take the last of the store.
        let is_unseen = replaced.is_some() || known.object().is_none();
        if !is_unseen || !self.subscriber.store.is_nearly_full() {
            self.report(self.absence(), None, object, salt, true, batch);
        }
    }

    /// Reports some of the deferred changes, if the rule takes more. Returns whether there may be more to do at once.
    pub fn report_deferred(&mut self, informer: &StoredInformer) -> Result<bool, StoreError> {
        let (store, sink) = (self.subscriber.store.clone(), self.subscriber.sink.clone());
        let Some(prefix) = self.deferred_prefix().filter(|_| sink.takes_more()) else { return Ok(false) };
        // Going round the keys keeps objects that change all the time from starving the rest.
        let page = store.page(&prefix, &self.deferred_after, CHUNK_OBJECTS, true)?;
        if page.is_empty() && std::mem::take(&mut self.deferred_after).is_empty() {
            self.stored.deferred = None;
            store.write(|batch| self.save(batch));
        }
        for (key, record) in page.into_iter().take_while(|_| sink.takes_more()) {
            let known = store.decoded(&key, Known::decode(&record))?;
            let mut batch = Batch::default();
            if let Some(json) = store.get(&informer.store_key(&key[prefix.len()..]))? {
                let object = Arc::new(store.decoded(&key, Object::decode(json))?);
                self.report_net_change(&known, &object, &informer.salt, &mut batch);
            }
            batch.delete(key.clone());
            store.stage(batch);
            self.deferred_after = key;
        }
        Ok(true)
    }

    fn report_net_change(&self, known: &Known, object: &Arc<Object>, salt: &str, batch: &mut Batch) {
        match known {
            Known::Metadata(old) if old.uid == object.uid => {
                self.report(Transition::Updated { old: None }, None, object, salt, true, batch);
                self.request_finalizer(object, batch);
            }
            known => self.report_present(known.object(), object, salt, true, batch),
        }
    }

    /// Deletes the records, once they mean nothing or a handover has taken them.
    pub(super) fn drop_deferred(&self, batch: &mut Batch) {
        if let Some(prefix) = self.deferred_prefix() {
            batch.put(keys::trash(&prefix), "");
        }
    }
}
