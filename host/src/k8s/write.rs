//! Builds and sends every write that is made on behalf of a rule.

use std::fmt;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::{Method, Response};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{DeleteOptions, Preconditions};
use serde_json::{Value, json};

use super::apply_body::ApplyBody;
use super::{ApiError, Cluster, Request, Url};
use crate::model::contract::{PatchType, Propagation};
use crate::model::kinds::Resource;
use crate::model::object;
use crate::util::digest;

/// A rule's field manager is its name after this.
pub const MANAGER_PREFIX: &str = "kreflex/";
/// No object has this resource version, so an apply that names it can create an object but not change one.
pub const NO_RESOURCE_VERSION: &str = "1";

/// The API server's limit, which a long namespace and a long name together can pass.
const MAX_MANAGER_BYTES: usize = 128;

pub fn field_manager_of(rule: &str) -> String {
    let manager = format!("{MANAGER_PREFIX}{rule}");
    if manager.len() <= MAX_MANAGER_BYTES {
        return manager;
    }
    format!("{manager:.111}_{:.16}", digest::id(&[rule]))
}

/// Names one object in the cluster.
#[derive(Clone, Debug, PartialEq)]
pub struct ObjectRef {
    pub resource: Arc<Resource>,
    pub namespace: Option<String>,
    pub name: String,
}

impl ObjectRef {
    pub fn url(&self, subresource: Option<&str>) -> Url {
        let url = self.collection_url().join(&self.name);
        match subresource {
            Some(subresource) => url.join(subresource),
            None => url,
        }
    }

    fn collection_url(&self) -> Url {
        Url::collection(&self.resource, self.namespace.as_deref())
    }
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&object::describe(&self.resource.kind, self.namespace.as_deref(), &self.name))
    }
}

type WriteResult = Result<Response<Bytes>, ApiError>;

/// Writes under the field manager of one rule.
pub struct Writer<'a> {
    cluster: &'a Cluster,
    field_manager: String,
    is_dry_run: bool,
}

impl<'a> Writer<'a> {
    pub fn new(cluster: &'a Cluster, rule: &str) -> Self {
        Self { cluster, field_manager: field_manager_of(rule), is_dry_run: false }
    }

    /// Makes the server work out each write's result and store nothing.
    pub fn dry_run(self) -> Self {
        Self { is_dry_run: true, ..self }
    }

    pub fn field_manager(&self) -> &str {
        &self.field_manager
    }

    /// Returns whether an object's `managedFields` show that this rule wrote it, or `None` if it has none.
    pub fn has_written(&self, metadata: &Value) -> Option<bool> {
        Some(metadata["managedFields"].as_array()?.iter().any(|entry| entry["manager"] == self.field_manager))
    }

    pub async fn create(&self, target: &ObjectRef, object: &Value) -> WriteResult {
        self.cluster.fetch(self.request(Method::POST, target.collection_url()).json(object)).await
    }

    /// Server-side apply.
    pub async fn apply(&self, target: &ObjectRef, object: &Value, force: bool) -> WriteResult {
        match self.send_apply(target, object, force).await {
            Err(error) if error.has_unknown_cause() && self.breaks_schema(target, object).await => {
                Err(ApiError::refused(400, error.to_string()))
            }
            response => response,
        }
    }

    /// An apply that does not fit the kind's schema gets the same status as one that meets a failing etcd. Other sorts
    /// of write are refused as invalid, so a dry run of one tells the two apart.
    async fn breaks_schema(&self, target: &ObjectRef, object: &Value) -> bool {
        let probe = Self { cluster: self.cluster, field_manager: self.field_manager.clone(), is_dry_run: true };
        let response = match probe.patch(target, None, PatchType::Merge, object).await {
            Err(error) if error.object_missing() => probe.create(target, object).await,
            response => response,
        };
        response.is_err_and(|error| matches!(error.code(), Some(400 | 422)))
            && probe.send_apply(target, object, true).await.is_err_and(|error| error.has_unknown_cause())
    }

    async fn send_apply(&self, target: &ObjectRef, object: &Value, force: bool) -> WriteResult {
        let mut url = target.url(None);
        if force {
            url = url.with("force", "true");
        }
        let encoded = if target.resource.is_secret() { without_string_data(object) } else { None };
        let body = ApplyBody(encoded.as_ref().unwrap_or(object));
        self.cluster.fetch(self.request(Method::PATCH, url).body("application/apply-patch+yaml", body)).await
    }

    pub async fn patch(
        &self,
        target: &ObjectRef,
        subresource: Option<&str>,
        type_: PatchType,
        patch: &Value,
    ) -> WriteResult {
        let content_type = match type_ {
            PatchType::Merge => "application/merge-patch+json",
            PatchType::Json => "application/json-patch+json",
            PatchType::Strategic => "application/strategic-merge-patch+json",
        };
        self.cluster.fetch(self.request(Method::PATCH, target.url(subresource)).body(content_type, patch)).await
    }

    /// With a `uid`, the server answers 409 if the object has another.
    pub async fn delete(&self, target: &ObjectRef, uid: Option<&str>, propagation: Propagation) -> WriteResult {
        let policy = match propagation {
            Propagation::Background => "Background",
            Propagation::Foreground => "Foreground",
            Propagation::Orphan => "Orphan",
        };
        let options = DeleteOptions {
            propagation_policy: Some(policy.to_owned()),
            preconditions: Some(Preconditions { uid: uid.map(str::to_owned), resource_version: None }),
            dry_run: self.is_dry_run.then(|| vec!["All".to_owned()]),
            ..DeleteOptions::default()
        };
        self.cluster.fetch(Request::new(Method::DELETE, target.url(None)).json(&json!(options))).await
    }

    /// The server answers 429 while a disruption budget forbids it. With a `uid`, it answers 409 if the Pod has another.
    pub async fn evict(&self, pod: &ObjectRef, uid: Option<&str>) -> WriteResult {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": {"preconditions": {"uid": uid}},
        });
        self.cluster.fetch(self.request(Method::POST, pod.url(Some("eviction"))).json(&eviction)).await
    }

    fn request(&self, method: Method, mut url: Url) -> Request {
        if self.is_dry_run {
            url = url.with("dryRun", "All");
        }
        Request::new(method, url.with("fieldManager", &self.field_manager).with("fieldValidation", "Strict"))
    }
}

/// Moves a Secret's `stringData` into `data`. The server does so too, but then tracks no owner for the keys, and a later
/// apply cannot remove them. Returns `None` if there is nothing to move, or something that the server must refuse.
fn without_string_data(secret: &Value) -> Option<Value> {
    let strings = secret.get("stringData")?.as_object()?;
    let mut secret = secret.as_object()?.clone();
    secret.remove("stringData");
    let mut data = match secret.remove("data") {
        Some(Value::Object(data)) => data,
        None | Some(Value::Null) => Default::default(),
        Some(_) => return None,
    };
    for (key, text) in strings {
        data.insert(key.clone(), BASE64_STANDARD.encode(text.as_str()?).into());
    }
    secret.insert("data".into(), data.into());
    Some(secret.into())
}
