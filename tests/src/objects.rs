//! Small Kubernetes manifests. An [`Api`](crate::Api) fills in the namespace.

use serde_json::{Value, json};

pub fn object(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}})
}

pub fn config_map(name: &str) -> Value {
    object("v1", "ConfigMap", name)
}

pub fn namespace(name: &str) -> Value {
    object("v1", "Namespace", name)
}

pub fn service_account(name: &str) -> Value {
    object("v1", "ServiceAccount", name)
}

pub fn secret(name: &str, password: &str) -> Value {
    object("v1", "Secret", name).with(json!({"stringData": {"password": password}}))
}

pub fn pod(name: &str) -> Value {
    let containers = json!([{"name": "main", "image": "example.invalid/main"}]);
    object("v1", "Pod", name).with(json!({"spec": {"containers": containers}}))
}

/// Defines a namespaced kind at `v1` that takes any content and has a `status` subresource.
pub fn crd(group: &str, kind: &str, plural: &str) -> Value {
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let name = format!("{plural}.{group}");
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &name).with(json!({"spec": {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{
            "name": "v1",
            "served": true,
            "storage": true,
            "schema": {"openAPIV3Schema": schema},
            "subresources": {"status": {}},
        }],
    }}))
}

/// A patch that sets a label, or removes it if `value` is `()`.
pub fn label(key: &str, value: impl Into<Value>) -> Value {
    json!({"metadata": {"labels": {key: value.into()}}})
}

/// A patch that sets `data.value`.
pub fn data(value: impl ToString) -> Value {
    json!({"data": {"value": value.to_string()}})
}

/// Conveniences for JSON values.
pub trait Json {
    /// Applies a JSON merge patch: maps are merged, `null` removes and the rest replaces.
    #[must_use]
    fn with(self, patch: Value) -> Value;

    /// The string at a JSON pointer such as `/metadata/uid`.
    fn text(&self, pointer: &str) -> &str;

    /// The name of a Kubernetes object.
    fn name(&self) -> &str {
        self.text("/metadata/name")
    }
}

impl Json for Value {
    fn with(self, patch: Value) -> Value {
        let Value::Object(patch) = patch else {
            return patch;
        };
        let mut fields = match self {
            Value::Object(fields) => fields,
            _ => serde_json::Map::new(),
        };
        for (key, value) in patch {
            let old = fields.remove(&key).unwrap_or_default();
            if !value.is_null() {
                fields.insert(key, old.with(value));
            }
        }
        fields.into()
    }

    #[track_caller]
    fn text(&self, pointer: &str) -> &str {
        match self.pointer(pointer) {
            Some(Value::String(text)) => text,
            _ => panic!("no string at {pointer} in {self}"),
        }
    }
}
