//! The actions that write one object: `apply`, `patch` and `delete`, and what they share with `create`.
//!
//! A write to the event's own object is *pinned* to that object's UID, since the event may be delivered after another
//! object has taken the name. If the object is gone or replaced, the write is skipped.

use bytes::Bytes;
use http::{Response, StatusCode};
use serde_json::{Value, json};

use crate::k8s::{ApiError, NO_RESOURCE_VERSION, NamespaceState, ObjectRef, Writer, metadata_of};
use crate::model::contract::{Apply, Delete, Patch, PatchType};
use crate::model::event::log_event;
use crate::model::failure::Failure;
use crate::model::object::Object;
use crate::pipeline::journal::{Entry, OwnObject};
use crate::pipeline::services::Services;

/// How often a pinned patch of a subresource is sent again because the object has changed.
const MAX_CONFLICTS: usize = 8;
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

/// An action that has succeeded.
#[derive(Default)]
pub struct Done {
    /// `None` if it has written nothing.
    pub written: Option<Written>,
    /// Set if it has deleted the event's own object, or made that anew.
    pub own_object: Option<OwnObject>,
}

type WriteResult = Result<Response<Bytes>, ApiError>;

/// Performs one action of an event.
pub struct KubernetesActions<'a> {
    pub(super) services: &'a Services,
    pub(super) entry: &'a Entry,
    pub(super) writer: Writer<'a>,
    /// An earlier attempt may have performed the action already.
    pub(super) in_doubt: bool,
    own_object: &'a OwnObject,
}

impl<'a> KubernetesActions<'a> {
    pub fn new(services: &'a Services, entry: &'a Entry, own_object: &'a OwnObject, in_doubt: bool) -> Self {
        Self { services, entry, writer: Writer::new(&services.cluster, &entry.event.rule), in_doubt, own_object }
    }

    pub async fn apply(&self, target: &ObjectRef, action: &Apply) -> Result<Done, Failure> {
        let Some(uid) = self.pinned_uid(target, action.object["metadata"]["uid"].as_str()) else {
            let response = self.writer.apply(target, &action.object, action.force).await;
            return self.finish(target, None, response, Some(&action.object)).await;
        };
        let is_deleted = match self.own_object {
            OwnObject::Original => self.entry.follows_deletion(),
            OwnObject::Deleted => true,
            OwnObject::Remade(_) => false,
        };
        if is_deleted {
            return self.apply_anew(target, action, uid).await;
        }
        let response = self.writer.apply(target, &with_metadata(&action.object, "uid", uid), action.force).await;
        self.finish(target, Some(uid), response, Some(&action.object)).await
    }

    /// Makes the event's own object again after its deletion, unless somebody else has.
    async fn apply_anew(&self, target: &ObjectRef, action: &Apply, deleted_uid: &str) -> Result<Done, Failure> {
        let mut object = with_metadata(&action.object, "resourceVersion", NO_RESOURCE_VERSION);
        if let Some(metadata) = object["metadata"].as_object_mut() {
            metadata.remove("uid");
        }
        let response = self.writer.apply(target, &object, true).await;
        if !response.as_ref().is_err_and(|error| error.code() == Some(409)) {
            return self.finish_creation(target, response).await;
        }
        let metadata = self.services.cluster.list_metadata(target).await?;
        if metadata.is_null() || metadata["uid"] == deleted_uid {
            return Err(Failure::unavailable("an earlier object of this name is still being deleted"));
        }
        if self.in_doubt && self.writer.has_written(&metadata) == Some(true) {
            return Ok(Done { written: None, own_object: self.remade(target, &metadata) });
        }
        Ok(self.skip(target, "another object has taken its name"))
    }

    pub async fn patch(&self, target: &ObjectRef, action: &Patch) -> Result<Done, Failure> {
        let subresource = action.subresource.as_deref();
        let pinned_uid = self.pinned_uid(target, action.target.uid.as_deref());
        let send = async |patch: &Value| self.writer.patch(target, subresource, action.type_, patch).await;
        let response = match (pinned_uid.or(action.target.uid.as_deref()), &action.patch, subresource) {
            (None, patch, _) => send(patch).await,
            (Some(uid), Value::Array(operations), _) => {
                send(&[&[uid_test(uid)], &operations[..]].concat().into()).await
            }
            (Some(uid), patch, None) => send(&with_metadata(patch, "uid", uid)).await,
            (Some(uid), _, Some(_)) => self.patch_subresource(target, action, uid).await,
        };
        self.finish(target, pinned_uid, response, Some(&action.patch)).await
    }

    /// A subresource ignores the UID in a patch, but not the resource version, which no other object has had.
    async fn patch_subresource(&self, target: &ObjectRef, action: &Patch, uid: &str) -> WriteResult {
        let subresource = action.subresource.as_deref();
        let current_version = async || {
            let tested = self.writer.patch(target, subresource, PatchType::Json, &json!([uid_test(uid)])).await?;
            Ok::<_, ApiError>(metadata_of(tested.body())?["resourceVersion"].as_str().unwrap_or_default().to_owned())
        };
        if !action.patch["metadata"]["resourceVersion"].is_null() {
            return self.writer.patch(target, subresource, action.type_, &action.patch).await;
        }
        let mut version = match &self.entry.event.object {
            Some(object) if object.uid == uid => object.resource_version.clone(),
            _ => current_version().await?,
        };
        for _ in 0..MAX_CONFLICTS {
            let patch = with_metadata(&action.patch, "resourceVersion", &version);
            match self.writer.patch(target, subresource, action.type_, &patch).await {
                Err(error) if error.code() == Some(409) => version = current_version().await?,
                response => return response,
            }
        }
        Err(ApiError::unsent("the object changes too often to be patched".into()))
    }

    pub async fn delete(&self, target: &ObjectRef, action: &Delete) -> Result<Done, Failure> {
        let pinned_uid = self.pinned_uid(target, action.target.uid.as_deref());
        let uid = pinned_uid.or(action.target.uid.as_deref());
        let deleted = pinned_uid.map(|_| OwnObject::Deleted);
        // The default is Background, as in kubectl. The server's own would orphan a Job's Pods.
        match self.writer.delete(target, uid, action.propagation.unwrap_or_default()).await {
            Ok(_) => Ok(Done { written: Some(Written::deleted(target)), own_object: deleted }),
            Err(error) if error.object_missing() || (error.code() == Some(409) && uid.is_some()) => {
                let skipped = self.skip(target, "it is gone or has been replaced");
                Ok(Done { own_object: deleted.filter(|_| self.in_doubt), ..skipped })
            }
            Err(error) => self.finish(target, pinned_uid, Err(error), None).await,
        }
    }

    fn own_object_at(&self, target: &ObjectRef) -> Option<&Object> {
        self.entry.event.object.as_deref().filter(|object| {
            object.name == target.name
                && object.namespace() == target.namespace.as_deref()
                && object.resource().same_kind(&target.resource)
                && !object.uid.is_empty()
        })
    }

    /// Returns the UID that a write is pinned to, or `None` if the action means another object than the event's own.
    fn pinned_uid(&self, target: &ObjectRef, named_uid: Option<&str>) -> Option<&str> {
        let original = self.own_object_at(target)?.uid.as_str();
        let current = if let OwnObject::Remade(uid) = self.own_object { uid } else { original };
        match named_uid {
            None | Some("") => Some(current),
            Some(named) => [current, original].into_iter().find(|uid| *uid == named),
        }
    }

    /// Returns what it means for the event's own object that this action has created the one with this `metadata`.
    pub(super) fn remade(&self, target: &ObjectRef, metadata: &Value) -> Option<OwnObject> {
        self.own_object_at(target)?;
        Some(OwnObject::Remade(metadata["uid"].as_str()?.to_owned()))
    }

    pub(super) async fn finish_creation(&self, target: &ObjectRef, response: WriteResult) -> Result<Done, Failure> {
        let mut own_object = None;
        if let Ok(response) = &response
            && self.own_object_at(target).is_some()
        {
            own_object = self.remade(target, &metadata_of(response.body())?);
        }
        Ok(Done { own_object, ..self.finish(target, None, response, None).await? })
    }

    async fn finish(
        &self,
        target: &ObjectRef,
        pinned_uid: Option<&str>,
        response: WriteResult,
        patch: Option<&Value>,
    ) -> Result<Done, Failure> {
        let error = match response {
            Ok(response) => {
                return Ok(Done { written: Some(Written::from_response(target, &response, patch)?), own_object: None });
            }
            Err(error) => error,
        };
        if let Some(uid) = pinned_uid
            && self.is_gone(target, uid, &error).await?
        {
            return Ok(self.skip(target, "it is gone or has been replaced"));
        }
        if self.is_namespace_deleted(target, &error).await {
            return Ok(self.skip(target, "its namespace is terminating or gone"));
        }
        Err(if error.uid_differs() { Failure::invalid(UID_DIFFERS) } else { error.into() })
    }

    pub(super) fn skip(&self, target: &ObjectRef, reason: &str) -> Done {
        let event = &self.entry.event;
        log_event!(info, event, "{}: {target} is not written, as {reason}", event.type_);
        Done::default()
    }

    /// Whether a pinned write was refused because its object no longer exists. The error alone cannot tell: a failed
    /// `test` names no field, admission comes before the UID is compared, and a missing subresource is a 404 too.
    async fn is_gone(&self, target: &ObjectRef, uid: &str, error: &ApiError) -> Result<bool, Failure> {
        if !error.object_missing() && !matches!(error.code(), Some(400 | 403 | 409 | 422)) {
            return Ok(false);
        }
        match self.services.cluster.list_metadata(target).await {
            Ok(metadata) => Ok(metadata["uid"] != uid),
            Err(denied) if denied.code() == Some(403) => Ok(error.object_missing() || error.uid_differs()),
            Err(unknown) => Err(Failure::unavailable(format!("{error}; cannot tell whether it exists: {unknown}"))),
        }
    }

    async fn is_namespace_deleted(&self, target: &ObjectRef, error: &ApiError) -> bool {
        if error.namespace_terminating() {
            return true;
        }
        if !error.object_missing() {
            return false;
        }
        let namespace = target.namespace.as_deref();
        // Any other namespace that does not exist may be a misspelling.
        let is_own_namespace = namespace.is_some() && namespace == self.entry.event.namespace();
        if is_own_namespace && error.namespace_missing() {
            return true;
        }
        match self.services.cluster.namespace_state(namespace).await {
            NamespaceState::Terminating => true,
            NamespaceState::Gone => is_own_namespace,
            NamespaceState::NotKnownDeleted => false,
        }
    }
}

fn uid_test(uid: &str) -> Value {
    json!({"op": "test", "path": "/metadata/uid", "value": uid})
}

/// `body` must be a map.
fn with_metadata(body: &Value, field: &str, value: &str) -> Value {
    let mut body = body.clone();
    if !body["metadata"].is_object() {
        body["metadata"] = json!({});
    }
    body["metadata"][field] = json!(value);
    body
}
