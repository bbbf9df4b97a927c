//! The actions that write to the cluster.

use http::{Method, StatusCode};
use serde_json::{Value, json};

use super::plan::{Place, Step};
use crate::k8s::{ApiError, Cluster, Request, Url};
use crate::model::contract::{Action, Delete, IfExists, KubeEvent, Patch, PatchType};
use crate::model::event::Event;
use crate::model::failure::Failure;
use crate::model::kinds::Resource;
use crate::model::object::Object;
use crate::util::text;

const JSON_PATCH: &str = "application/json-patch+json";

/// What a write left behind, by which the event that it causes can be recognised.
pub struct Written {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    /// `None` after a delete.
    pub version: Option<String>,
    /// The patch or applied object, if the write may have changed nothing.
    pub patch: Option<Value>,
}

/// `in_doubt` says that an earlier try of this very step may have gone through.
pub async fn write(cluster: &Cluster, event: &Event, step: &Step, in_doubt: bool) -> Result<Option<Written>, Failure> {
    let writer = Writer { cluster, manager: super::manager_of(&event.rule) };
    let written = match (&step.action, &step.place) {
        (Action::KubeEvent(note), _) => writer.record(event, note, &step.key).await,
        (Action::Create(create), Some(place)) => match writer.create(place, &create.object).await {
            Err(error)
                if error.already_exists()
                    && (step.has_generated_name || in_doubt || create.if_exists == IfExists::Skip) =>
            {
                Ok(None)
            }
            Err(error) if error.already_exists() => {
                return Err(Failure::invalid(format!("{error}; use `ifExists: skip` or `apply` if that is fine")));
            }
            created => created,
        },
        (Action::Apply(apply), Some(place)) => {
            let url = writer.url(place, None).with("force", if apply.force { "true" } else { "" });
            writer
                .send(
                    place,
                    Request::new(Method::PATCH, url).body("application/apply-patch+yaml", &apply.object),
                    Some(&apply.object),
                )
                .await
        }
        (Action::Patch(patch), Some(place)) => writer.patch(place, patch).await,
        (Action::Delete(delete), Some(place)) => writer.delete(place, delete).await,
        _ => Ok(None),
    };
    written.map_err(|error| {
        if let Some(place) = step.place.as_ref().filter(|_| error.kind_missing()) {
            cluster.forget(&place.resource);
        }
        let event_forbidden = matches!(step.action, Action::KubeEvent(_)) && error.forbidden().is_some();
        match error.uid_differs() {
            true => Failure::invalid("the object has been replaced: its UID is not the target's"),
            false => Failure { event_forbidden, ..error.into() },
        }
    })
}

struct Writer<'a> {
    cluster: &'a Cluster,
    manager: String,
}

impl Writer<'_> {
    fn url(&self, place: &Place, subresource: Option<&str>) -> Url {
        let object = Url::collection(&place.resource, place.namespace.as_deref()).join(&place.name);
        subresource.into_iter().fold(object, Url::join).with("fieldManager", &self.manager)
    }

    async fn send(&self, place: &Place, request: Request, patch: Option<&Value>) -> Result<Option<Written>, ApiError> {
        let response = self.cluster.fetch(request).await?;
        let object = Object::receive(&String::from_utf8_lossy(response.body()), &place.resource, None)
            .map_err(ApiError::garbled)?;
        let patch = patch.filter(|_| response.status() != StatusCode::CREATED).cloned();
        Ok(Some(Written { version: Some(object.resource_version), patch, ..Written::removal(place) }))
    }

    async fn create(&self, place: &Place, object: &Value) -> Result<Option<Written>, ApiError> {
        let url = Url::collection(&place.resource, place.namespace.as_deref()).with("fieldManager", &self.manager);
        self.send(place, Request::new(Method::POST, url).json(object), None).await
    }

    async fn patch(&self, place: &Place, patch: &Patch) -> Result<Option<Written>, ApiError> {
        let request = Request::new(Method::PATCH, self.url(place, patch.subresource.as_deref()));
        let mut body = patch.patch.clone();
        if let Some(uid) = &patch.target.uid {
            let test = json!({"op": "test", "path": "/metadata/uid", "value": uid});
            match &mut body {
                Value::Array(operations) => operations.insert(0, test),
                // A subresource ignores the metadata in a patch, so the UID is tested beforehand.
                _ if patch.subresource.is_some() => {
                    drop(self.cluster.fetch(request.clone().body(JSON_PATCH, &json!([test]))).await?)
                }
                fields if fields["metadata"].is_object() => fields["metadata"]["uid"] = json!(uid),
                fields => fields["metadata"] = json!({"uid": uid}),
            }
        }
        let content_type = match patch.type_ {
            PatchType::Merge => "application/merge-patch+json",
            PatchType::Json => JSON_PATCH,
            PatchType::Strategic => "application/strategic-merge-patch+json",
        };
        self.send(place, request.body(content_type, &body), Some(&patch.patch)).await
    }

    async fn delete(&self, place: &Place, delete: &Delete) -> Result<Option<Written>, ApiError> {
        // Background is kubectl's default too; the server's own would orphan a Job's Pods.
        let options = json!({"propagationPolicy": delete.propagation.unwrap_or_default(), "preconditions": {"uid": delete.target.uid}});
        let url = Url::collection(&place.resource, place.namespace.as_deref()).join(&place.name);
        match self.cluster.fetch(Request::new(Method::DELETE, url).json(&options)).await {
            Ok(_) => Ok(Some(Written::removal(place))),
            Err(error) if error.object_missing() || (error.code() == Some(409) && delete.target.uid.is_some()) => {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    async fn record(&self, event: &Event, note: &KubeEvent, key: &str) -> Result<Option<Written>, ApiError> {
        let Some(object) = &event.object else {
            return Ok(None);
        };
        let stem: String = object.name.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '-').take(60).collect();
        let place = Place {
            resource: Resource::assume("v1", "Event", true),
            // Events about cluster-scoped objects must be in this namespace.
            namespace: Some(object.namespace().unwrap_or("default").to_owned()),
            name: format!(
                "{}.{key}",
                Some(stem.to_lowercase().trim_matches('-')).filter(|stem| !stem.is_empty()).unwrap_or("object")
            ),
        };
        let body = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": place.name},
            "involvedObject": {
                "apiVersion": object.api_version, "kind": object.kind, "namespace": object.namespace,
                "name": object.name, "uid": object.uid, "resourceVersion": object.resource_version,
            },
            "type": note.type_,
            "reason": text::clip(&note.reason, 128),
            "message": text::clip(&note.message, 1024),
            "source": {"component": self.manager},
            "reportingComponent": self.manager,
            "firstTimestamp": event.time,
            "lastTimestamp": event.time,
            "count": 1,
        });
        match self.create(&place, &body).await {
            // Either an earlier try made it, or its namespace has gone and nobody could read it.
            Err(error)
                if error.already_exists() || error.object_missing() || error.has_cause("NamespaceTerminating") =>
            {
                Ok(None)
            }
            created => created,
        }
    }
}

impl Written {
    pub fn removal(place: &Place) -> Self {
        let namespace = place.namespace.clone().unwrap_or_default();
        Self { kind: place.resource.kind.clone(), namespace, name: place.name.clone(), version: None, patch: None }
    }
}
