//! Drift detection: whether an owned object is still as it was applied.

use serde_json::{Value, json};

use crate::model::object::Object;
use crate::util::digest;

/// Returns a digest of the manifest, and of the object's values for the fields that the manifest sets.
/// Those are the server's own values, so defaults and normalised quantities are no drift. Inventories store it.
pub fn fingerprint(manifest: &Value, object: &Object) -> String {
    let current: Value = serde_json::from_str(object.json()).unwrap_or_default();
    let secret_values = project(&manifest["stringData"], &current["data"]);
    let mut shape = manifest.clone();
    if let Some(fields) = shape.as_object_mut() {
        fields.remove("status");
    }
    if let Some(metadata) = shape["metadata"].as_object_mut() {
        metadata.remove("resourceVersion");
    }
    let mut all = json!([shape, project(&shape, &current), secret_values]);
    all.sort_all_objects();
    digest::id(&[&all.to_string()])
}

/// Returns the parts of `value` that `shape` has too.
fn project(shape: &Value, value: &Value) -> Value {
    match (shape, value) {
        (Value::Null, _) => Value::Null,
        (Value::Object(fields), Value::Object(_)) => {
            fields.iter().map(|(name, shape)| (name, project(shape, &value[name]))).collect()
        }
        (Value::Array(shapes), Value::Array(items)) => items
            .iter()
            .enumerate()
            .map(|(at, item)| shapes.get(at).map_or(Value::Null, |shape| project(shape, item)))
            .collect(),
        _ => value.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_fields_that_we_set_can_drift() {
        let manifest = json!({"metadata": {"name": "a"}, "spec": {"cpu": "0.5", "ports": [{"port": 1}]}});
        let with = |spec: Value| {
            let object = json!({"apiVersion": "v1", "kind": "X", "metadata": {"name": "a"}, "spec": spec});
            fingerprint(&manifest, &Object::parse(&object.to_string()).unwrap())
        };
        let applied = with(json!({"cpu": "500m", "ports": [{"port": 1}]}));
        assert_eq!(applied, with(json!({"cpu": "500m", "ports": [{"port": 1, "protocol": "TCP"}], "theirs": 1})));
        assert_ne!(applied, with(json!({"cpu": "1", "ports": [{"port": 1}]})));
        assert_ne!(applied, with(json!({"cpu": "500m", "ports": [{"port": 1}, {"port": 2}]})));
    }
}
