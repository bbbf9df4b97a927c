//! What the host keeps of one Rule object.

use std::sync::Arc;

use serde_json::Value;

use crate::model::names::{Instance, Shard};
use crate::model::object::Object;
use crate::rule::tenant;
use crate::util::json;

/// Holds up a Rule's deletion while objects have that rule's own finalizer. No rule's finalizer has a capital letter.
pub const FINALIZER: &str = "kreflex.dev/releaseFinalizers";

pub struct RuleObject {
    /// `NAMESPACE/NAME`.
    pub rule: Arc<str>,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    /// Orders objects from oldest to newest. A timestamp has whole seconds, so the first version seen breaks a tie.
    pub age: (String, u64),
    pub instance: Instance,
    pub shard: Result<Shard, String>,
    pub is_terminating: bool,
    pub finalizers: Vec<String>,
    /// The same `Arc` for as long as the content is the same.
    pub document: Result<Arc<Value>, String>,
    pub status: Value,
}

impl RuleObject {
    /// `earlier` is the last version with this name.
    pub(super) fn new(object: &Object, earlier: Option<&Self>) -> Self {
        let earlier = earlier.filter(|earlier| earlier.uid == object.uid);
        // An object that is nested too deeply to parse whole still needs its status.
        let fields = json::fields_of(object.json()).unwrap_or_default();
        let field = |name| fields.get(name).and_then(|json| serde_json::from_str(json).ok()).unwrap_or(Value::Null);
        let metadata = field("metadata");
        let created = metadata["creationTimestamp"].as_str().unwrap_or_default().to_owned();
        let document = serde_json::from_str(object.json()).map_err(|_| json::too_deep());
        let document = document.map(|whole| Arc::new(tenant::document_of(whole)));
        Self {
            rule: super::follow::rule_of(object).into(),
            namespace: object.namespace.clone(),
            name: object.name.clone(),
            uid: object.uid.clone(),
            resource_version: object.resource_version.clone(),
            generation: metadata["generation"].as_i64().unwrap_or_default(),
            age: earlier.map_or((created, object.resource_version_number()), |earlier| earlier.age.clone()),
            instance: Instance::of(&metadata),
            shard: Shard::of(&metadata),
            is_terminating: object.is_terminating(),
            finalizers: object.finalizers(),
            document: earlier
                .map(|earlier| &earlier.document)
                .filter(|old| **old == document)
                .cloned()
                .unwrap_or(document),
            status: field("status"),
        }
    }

    pub fn has_finalizer(&self) -> bool {
        self.finalizers.iter().any(|name| name == FINALIZER)
    }

    pub(super) fn wants_finalizer(&self) -> bool {
        !self.is_terminating && self.document.as_ref().is_ok_and(|document| document["spec"]["finalizer"] == true)
    }

    /// Whether a scan would find the same in both, as after a write of the status.
    pub(super) fn scans_alike(&self, other: &Self) -> bool {
        let facts = |object: &Self| (object.generation, object.is_terminating, object.has_finalizer());
        self.uid == other.uid
            && facts(self) == facts(other)
            && self.shard == other.shard
            && self.document == other.document
    }
}
