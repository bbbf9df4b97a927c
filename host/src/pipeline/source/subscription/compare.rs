//! A subscription's part in a handover: reports how its informer's objects differ from the copies.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Subscription;
use crate::model::object::Object;
use crate::pipeline::source::Transition;
use crate::pipeline::source::classify::only_gained_finalizer;
use crate::pipeline::source::handover::{self, Copies};
use crate::pipeline::source::informer::object_key_of;
use crate::pipeline::source::stored::StoredInformer;
use crate::store::{Batch, StoreError};

impl Subscription {
    pub(super) fn compare(&self, object: &Arc<Object>, salt: &str, batch: &mut Batch) {
        let Some(handover) = self.handover() else { return };
        let copy = self.take_copy(object, batch);
        if !self.in_scope(object) {
            if let Some(copy) = copy {
                self.report_absent_copy(Transition::Unselected, &copy, salt, batch);
            }
            return;
        }
        match &copy {
            Some(copy) if self.is_unchanged(copy, object) => {}
            None if !handover.covered(object, &self.subscriber.watch) => {
                // Only the new watch selects the object, so for that one this is a baseline.
                self.report_swept(Transition::Listed, object, salt, None, batch);
                self.request_finalizer(object, batch);
            }
            _ => self.report_present(copy.as_ref(), object, salt, true, batch),
        }
    }

    /// Two versions of an unchanged object can differ in any field but the resource version. The host's own release of
    /// its finalizer, while the rule was away, is no change either.
    fn is_unchanged(&self, copy: &Object, object: &Object) -> bool {
        let is_released =
            || self.subscriber.watch.has_finalizer() && only_gained_finalizer(&self.subscriber.id.rule, object, copy);
        copy.uid == object.uid && (copy.resource_version == object.resource_version || is_released())
    }

    /// Reports the copy that has the name of an object which the informer has only just received.
    pub(super) fn report_replaced_copy(&self, object: &Object, salt: &str, batch: &mut Batch) {
        if let Some(copy) = self.take_copy(object, batch) {
            let transition = if copy.uid == object.uid { Transition::Unselected } else { Transition::Deleted };
            self.report_absent_copy(transition, &copy, salt, batch);
        }
    }

    /// Reports some of the copies that the informer has no object for. Returns whether there were any left.
    pub(super) fn report_remaining_copies(
        &self,
        informer: &StoredInformer,
        batch: &mut Batch,
    ) -> Result<bool, StoreError> {
        let (Some(copies), Some(sweep)) = (self.copies(), self.sweep()) else { return Ok(false) };
        let remaining = copies.take_chunk(self.selection.namespace.as_deref(), batch)?;
        for copy in &remaining {
            // A handover that a crash interrupted can have copied an object that was compared already.
            if self.subscriber.store.get(&informer.store_key(&object_key_of(copy)))?.is_none()
                && let Some(copy) = self.as_selected(copy)
            {
                self.report_absent_copy(self.absence(), &copy, &sweep.nonce, batch);
            }
        }
        Ok(!remaining.is_empty())
    }

    /// An object that the edit of the watch has excluded gives no event.
    fn report_absent_copy(&self, transition: Transition, copy: &Arc<Object>, salt: &str, batch: &mut Batch) {
        let Some(handover) = self.handover() else { return };
        if handover::selects(&self.subscriber.watch, &self.stored.namespaces, copy, &handover.watch) {
            self.report(transition, None, copy, salt, true, batch);
        }
    }

    /// The last subscription to end its part deletes the copies that none has had a use for.
    pub(super) fn end_handover(&mut self, batch: &mut Batch) {
        if let Some(handover) = self.stored.handover.take()
            && self.subscriber.handovers.fetch_sub(1, Relaxed) == 1
        {
            handover::abandon(&self.subscriber.id, Some(handover), batch);
        }
    }

    fn copies(&self) -> Option<Copies<'_>> {
        Some(Copies::new(&self.subscriber.store, &self.subscriber.id.rule, self.handover()?))
    }

    fn take_copy(&self, object: &Object, batch: &mut Batch) -> Option<Arc<Object>> {
        self.as_selected(&self.copies()?.take(object, batch)?)
    }

    /// Takes from a copy what the watch no longer asks for: a Secret's values, or all but the metadata.
    fn as_selected(&self, copy: &Arc<Object>) -> Option<Arc<Object>> {
        let mut copy = copy.clone();
        if self.selection.resource.is_secret() {
            copy = Arc::new(copy.keeping(&self.selection.secret_data, &self.subscriber.redactor).ok()?);
        }
        if self.selection.metadata_only {
            copy = Arc::new(copy.metadata_only().ok()?);
        }
        Some(copy)
    }
}
