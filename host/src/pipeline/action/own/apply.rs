//! Writes one child.

use bytes::Bytes;
use serde_json::{Value, json};

use super::inventory::Child;
use super::managed_fields::ManagedFields;
use super::{Owner, drift};
use crate::k8s::{ApiError, MANAGER_PREFIX, NO_RESOURCE_VERSION, Selection, metadata_of};
use crate::model::contract::{Own, OwnMode, PatchType};
use crate::model::event::log_event;
use crate::model::failure::Failure;
use crate::pipeline::action::Written;
use crate::util::clock;

impl Owner<'_> {
    /// Returns the child as the inventory is to have it now, or `None` if its namespace is terminating or gone.
    pub(super) async fn apply(&self, child: &Child, manifest: &Value, action: &Own) -> Result<Option<Child>, Failure> {
        // A set can be long, and a leader that wakes from a pause must not work through the rest of it.
        self.services.store.verify_writer().await;
        if child.has_unmanaged_keys {
            let metadata = self.services.cluster.list_metadata(&child.target()).await?;
            self.claim(child, &metadata, ManagedFields::take_string_data).await.map_err(failure)?;
        }
        let mut response = match self.send(child, manifest).await {
            Err(error) if error.namespace_terminating() || error.namespace_missing() => {
                return self.skip(child).await.map(|()| None);
            }
            response => response.map_err(failure)?,
        };
        if child.uid.is_some() && (action.adopt || action.mode == OwnMode::Exact) {
            // The first apply has taken effect, whatever becomes of this one.
            let in_doubt = |error| Failure { in_doubt: true, ..failure(error) };
            if self
                .claim(child, &metadata_of(&response)?, |fields| self.take_over(fields, action))
                .await
                .map_err(in_doubt)?
            {
                response = self.send(child, manifest).await.map_err(in_doubt)?;
            }
        }

        let applied = self.services.parse_object(&Selection::all(child.resource.clone(), None), &response)?;
        let target = child.target();
        let event = &self.context.event;
        log_event!(info, event, "{}: own {target}", event.type_);
        let patch = child.uid.is_some().then(|| manifest.clone());
        let written = Written { target, resource_version: Some(applied.resource_version.clone()), patch };
        self.services.record_write(event, &written)?;

        let list_keys = drift::list_keys(self.managed_fields(child, &metadata_of(&response)?).our_fields());
        Ok(Some(Child {
            applied: drift::fingerprint(manifest, &applied, action.mode, &list_keys),
            list_keys,
            created_at: if child.uid.is_some() { child.created_at } else { clock::now() },
            uid: Some(applied.uid),
            has_unmanaged_keys: false,
            ..child.clone()
        }))
    }

    async fn send(&self, child: &Child, manifest: &Value) -> Result<Bytes, ApiError> {
        let mut body = manifest.clone();
        if let Some(metadata) = body["metadata"].as_object_mut() {
            metadata.remove("uid");
            metadata.remove("resourceVersion");
            // Either precondition keeps the apply from changing an object that is not ours.
            match &child.uid {
                Some(uid) => metadata.insert("uid".into(), json!(uid)),
                None => metadata.insert("resourceVersion".into(), json!(NO_RESOURCE_VERSION)),
            };
        }
        Ok(self.writer().apply(&child.target(), &body, true).await?.into_body())
    }

    fn managed_fields(&self, child: &Child, metadata: &Value) -> ManagedFields {
        ManagedFields::of(metadata, self.writer().field_manager(), &child.resource.api_version)
    }

    /// Chooses the fields that the next apply removes unless the manifest has them.
    fn take_over(&self, fields: &mut ManagedFields, action: &Own) {
        if action.adopt {
            // A field that an earlier tool shares with us would stay when the manifest drops it.
            fields.stop_sharing();
            let loaded = self.services.loaded_rules.lock();
            fields.take_applied_by(|manager| {
                manager.starts_with(MANAGER_PREFIX) && loaded.with_field_manager(manager).is_none()
            });
        }
        if action.mode == OwnMode::Exact {
            fields.take_content();
        }
    }

    /// Edits the `managedFields` in the child's current `metadata`. Returns whether there was anything to write.
    async fn claim(
        &self,
        child: &Child,
        metadata: &Value,
        edit: impl FnOnce(&mut ManagedFields),
    ) -> Result<bool, ApiError> {
        let mut fields = self.managed_fields(child, metadata);
        edit(&mut fields);
        let Some(entries) = fields.into_change() else { return Ok(false) };
        let metadata =
            json!({"uid": child.uid, "resourceVersion": metadata["resourceVersion"], "managedFields": entries});
        self.writer().patch(&child.target(), None, PatchType::Merge, &json!({"metadata": metadata})).await?;
        Ok(true)
    }

    /// Passes over a child whose namespace cannot take it, and has the trigger run again if that namespace comes back.
    async fn skip(&self, child: &Child) -> Result<(), Failure> {
        if self.reads.depend_on_namespace(child.namespace.as_deref().unwrap_or_default()).await? {
            return Err(Failure::unavailable("its namespace was created just now"));
        }
        let event = &self.context.event;
        log_event!(
            info,
            event,
            "{}: {} is not made, as its namespace is terminating or gone",
            event.type_,
            child.target()
        );
        Ok(())
    }
}

fn failure(error: ApiError) -> Failure {
    if error.code() == Some(409) || error.uid_differs() || error.object_missing() {
        return Failure::unavailable("another client has created, changed or deleted it just now");
    }
    error.into()
}
