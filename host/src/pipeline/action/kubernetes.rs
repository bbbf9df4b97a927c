//! The actions that write one object: `create`, `apply`, `patch` and `delete`.

use bytes::Bytes;
use http::{Response, StatusCode};
use serde_json::{Value, json};

use crate::k8s::{ApiError, Cluster, NamespaceState, ObjectRef, Writer};
use crate::model::contract::{Apply, Create, Delete, IfExists, Patch, PatchType};
use crate::model::event::{Event, log_event};
use crate::model::failure::Failure;
use crate::model::object::Object;

pub const UID_DIFFERS: &str = "the object has been replaced: its UID is not the target's";

/// What a write has left behind, by which the event that it causes is recognised.
pub struct Written {
    pub target: ObjectRef,
    /// `None` after a delete.
    pub resource_version: Option<String>,
    /// The patch or the applied object, if the write may have changed nothing.
    pub patch: Option<Value>,
}

impl Written {
    pub fn deleted(target: &ObjectRef) -> Self {
        Self { target: target.clone(), resource_version: None, patch: None }
    }

    pub(super) fn from_response(
        target: &ObjectRef,
        response: &Response<Bytes>,
        patch: Option<&Value>,
    ) -> Result<Self, ApiError> {
        let json = str::from_utf8(response.body()).map_err(ApiError::garbled)?;
        let object = Object::receive(json, &target.resource, None).map_err(ApiError::garbled)?;
        let patch = if response.status() == StatusCode::CREATED { None } else { patch.cloned() };
        Ok(Self { target: target.clone(), resource_version: Some(object.resource_version), patch })
    }
}

/// Each method returns `None` if it has succeeded without writing anything.
pub struct KubernetesActions<'a> {
    cluster: &'a Cluster,
    event: &'a Event,
    writer: Writer<'a>,
}

impl<'a> KubernetesActions<'a> {
    pub fn new(cluster: &'a Cluster, event: &'a Event) -> Self {
        Self { cluster, event, writer: Writer::new(cluster, &event.rule) }
    }

    /// With `may_be_ours`, an object that exists already counts as the work of an earlier attempt.
    pub async fn create(
        &self,
        target: &ObjectRef,
        action: &Create,
        may_be_ours: bool,
    ) -> Result<Option<Written>, Failure> {
        match self.writer.create(target, &action.object).await {
            Err(error) if error.already_exists() => {
                if may_be_ours || action.if_exists == IfExists::Skip {
                    return Ok(None);
                }
                Err(Failure::invalid(format!("{error}; use `ifExists: skip` or `apply` if that is fine")))
            }
            response => self.written(target, response, None).await,
        }
    }

    pub async fn apply(&self, target: &ObjectRef, action: &Apply) -> Result<Option<Written>, Failure> {
        let response = self.writer.apply(target, &action.object, action.force).await;
        self.written(target, response, Some(&action.object)).await
    }

    pub async fn patch(&self, target: &ObjectRef, action: &Patch) -> Result<Option<Written>, Failure> {
        let subresource = action.subresource.as_deref();
        let mut patch = action.patch.clone();
        if let Some(uid) = &action.target.uid {
            let test = json!({"op": "test", "path": "/metadata/uid", "value": uid});
            if let Value::Array(operations) = &mut patch {
                operations.insert(0, test);
            } else if subresource.is_some() {
                // A subresource ignores the metadata in a patch, so the UID is tested first.
                let tested = self.writer.patch(target, subresource, PatchType::Json, &json!([test])).await;
                if tested.is_err() {
                    return self.written(target, tested, None).await;
                }
            } else if patch["metadata"].is_object() {
                patch["metadata"]["uid"] = json!(uid);
            } else {
                patch["metadata"] = json!({"uid": uid});
            }
        }
        let response = self.writer.patch(target, subresource, action.type_, &patch).await;
        self.written(target, response, Some(&action.patch)).await
    }

    pub async fn delete(&self, target: &ObjectRef, action: &Delete) -> Result<Option<Written>, Failure> {
        let uid = action.target.uid.as_deref();
        // The default is Background, as in kubectl. The server's own would orphan a Job's Pods.
        match self.writer.delete(target, uid, action.propagation.unwrap_or_default()).await {
            Ok(_) => Ok(Some(Written::deleted(target))),
            Err(error) if error.object_missing() || (error.code() == Some(409) && uid.is_some()) => Ok(None),
            Err(error) => Err(failure(error)),
        }
    }

    async fn written(
        &self,
        target: &ObjectRef,
        response: Result<Response<Bytes>, ApiError>,
        patch: Option<&Value>,
    ) -> Result<Option<Written>, Failure> {
        match response {
            Ok(response) => Ok(Some(Written::from_response(target, &response, patch)?)),
            Err(error) if self.is_moot(target, &error).await => {
                log_event!(info, self.event, "{}: {target} is not written: {error}", self.event.type_);
                Ok(None)
            }
            Err(error) => Err(failure(error)),
        }
    }

    /// Whether the write has no purpose any more, because a deletion has overtaken the event.
    async fn is_moot(&self, target: &ObjectRef, error: &ApiError) -> bool {
        if error.namespace_terminating() {
            return true;
        }
        if !error.object_missing() {
            return false;
        }
        let namespace = target.namespace.as_deref();
        let is_own_object = self.event.object.as_ref().is_some_and(|object| {
            object.resource().same_kind(&target.resource)
                && object.namespace() == namespace
                && object.name == target.name
        });
        // Any other namespace that does not exist may be a misspelling.
        let is_own_namespace = namespace.is_some() && namespace == self.event.namespace();
        if is_own_object || (is_own_namespace && error.namespace_missing()) {
            return true;
        }
        match self.cluster.namespace_state(namespace).await {
            NamespaceState::Terminating => true,
            NamespaceState::Gone => is_own_namespace,
            NamespaceState::NotKnownDeleted => false,
        }
    }
}

fn failure(error: ApiError) -> Failure {
    if error.uid_differs() { Failure::invalid(UID_DIFFERS) } else { error.into() }
}
