//! The `kubeEvent` action: records a Kubernetes Event about the event's object.

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use serde_json::json;

use super::Written;
use crate::k8s::{Cluster, ObjectRef, Writer};
use crate::model::contract::{KubeEvent, KubeEventType};
use crate::model::event::Event;
use crate::model::failure::Failure;
use crate::model::kinds::Resource;
use crate::model::object::Object;
use crate::util::text;

/// The API server's limits.
const MAX_REASON_BYTES: usize = 128;
const MAX_MESSAGE_BYTES: usize = 1024;

/// The Event is named after the idempotency `key`, so a repeat makes no second one.
pub async fn create_kube_event(
    cluster: &Cluster,
    event: &Event,
    involved: &Object,
    action: &KubeEvent,
    key: &str,
) -> Result<Option<Written>, Failure> {
    let writer = Writer::new(cluster, &event.rule);
    let target = ObjectRef {
        resource: Resource::assume("v1", "Event", true),
        // Events about cluster-scoped objects must be in this namespace.
        namespace: Some(involved.namespace().unwrap_or("default").to_owned()),
        name: format!("{}.{key}", name_prefix(&involved.name)),
    };
    let time = event.time.parse().ok().map(Time);
    let type_ = match action.type_ {
        KubeEventType::Normal => "Normal",
        KubeEventType::Warning => "Warning",
    };
    let body = core::Event {
        metadata: ObjectMeta { name: Some(target.name.clone()), ..ObjectMeta::default() },
        involved_object: core::ObjectReference {
            api_version: Some(involved.api_version.clone()),
            kind: Some(involved.kind.clone()),
            namespace: Some(involved.namespace.clone()),
            name: Some(involved.name.clone()),
            uid: Some(involved.uid.clone()),
            resource_version: Some(involved.resource_version.clone()),
            field_path: None,
        },
        type_: Some(type_.to_owned()),
        reason: Some(text::clip(&action.reason, MAX_REASON_BYTES).into_owned()),
        message: Some(text::clip(&action.message, MAX_MESSAGE_BYTES).into_owned()),
        source: Some(core::EventSource { component: Some(writer.field_manager().to_owned()), host: None }),
        reporting_component: Some(writer.field_manager().to_owned()),
        first_timestamp: time.clone(),
        last_timestamp: time,
        count: Some(1),
        ..core::Event::default()
    };
    match writer.create(&target, &json!(body)).await {
        Ok(response) => Ok(Some(Written::from_response(&target, &response, None)?)),
        // Either an earlier attempt has made the Event, or its namespace is going and nobody could read it.
        Err(error) if error.already_exists() || error.object_missing() || error.namespace_terminating() => Ok(None),
        Err(error) => Err(Failure { event_forbidden: error.forbidden().is_some(), ..error.into() }),
    }
}

/// Returns as much of an object's name as is valid in an Event's.
fn name_prefix(name: &str) -> String {
    let valid: String = name.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '-').take(60).collect();
    let prefix = valid.trim_matches('-');
    if prefix.is_empty() { "object".to_owned() } else { prefix.to_lowercase() }
}
