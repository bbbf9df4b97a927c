//! Drift detection: whether an owned object is still as it was applied.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use crate::model::contract::OwnMode;
use crate::model::object::Object;
use crate::util::digest;

/// For each list whose items the server merges one by one, the fields that identify an item. A list is named by the
/// fields that lead to it, such as `.spec.containers.env`. It has no such fields if its items are plain values.
pub type ListKeys = BTreeMap<String, Vec<String>>;

/// Returns the lists in a field manager's `fieldsV1`, which is where the server says how it merges them.
pub fn list_keys(fields: &Value) -> ListKeys {
    let mut keys = ListKeys::new();
    collect_list_keys("", fields, &mut keys);
    keys
}

fn collect_list_keys(path: &str, fields: &Value, keys: &mut ListKeys) {
    for (element, below) in fields.as_object().into_iter().flatten() {
        match element.split_once(':') {
            Some(("f", name)) => collect_list_keys(&format!("{path}.{name}"), below, keys),
            Some(("k", key)) => {
                let key: Map<String, Value> = serde_json::from_str(key).unwrap_or_default();
                keys.insert(path.to_owned(), key.keys().cloned().collect());
                collect_list_keys(path, below, keys);
            }
            Some(("v", _)) => {
                keys.insert(path.to_owned(), Vec::new());
            }
            _ => {}
        }
    }
}

/// Returns a digest of the manifest, and of the object's values for the fields that the manifest sets.
/// Those are the server's own values, so defaults and normalised quantities are no drift. Inventories store it.
pub fn fingerprint(manifest: &Value, object: &Object, mode: OwnMode, keys: &ListKeys) -> String {
    let mut current: Value = serde_json::from_str(object.json()).unwrap_or_default();
    let secret_values = project("", &manifest["stringData"], &current["data"], keys);
    let mut shape = manifest.clone();
    if let Some(fields) = shape.as_object_mut() {
        fields.remove("status");
    }
    if let Some(metadata) = shape["metadata"].as_object_mut() {
        metadata.remove("resourceVersion");
    }
    let ours = project("", &shape, &current, keys);
    let mut parts = vec![shape, ours, secret_values];
    if mode == OwnMode::Exact
        && let Some(fields) = current.as_object_mut()
    {
        fields.retain(|name, _| name != "metadata" && name != "status");
        parts.push(current);
    }
    let mut all = Value::from(parts);
    all.sort_all_objects();
    digest::id(&[&all.to_string()])
}

/// Returns the parts of `value` that `shape` has too. A list with no keys is replaced whole, so all of it is ours.
fn project(path: &str, shape: &Value, value: &Value, keys: &ListKeys) -> Value {
    match (shape, value, keys.get(path)) {
        (Value::Null, ..) => Value::Null,
        (Value::Object(fields), Value::Object(_), _) => fields
            .iter()
            .map(|(name, shape)| (name, project(&format!("{path}.{name}"), shape, &value[name], keys)))
            .collect(),
        (Value::Array(shapes), Value::Array(items), Some(key)) => {
            let by_key = shapes_by_key(shapes, key);
            let mut ours = Vec::new();
            for item in items {
                for (fields, shapes) in &by_key {
                    ours.extend(shapes.get(&key_of(item, fields)).map(|shape| project(path, shape, item, keys)));
                }
            }
            ours.into()
        }
        _ => value.clone(),
    }
}

/// Groups a list's items by which of the `key` fields they set, since the server gives the others defaults.
fn shapes_by_key<'a>(shapes: &'a [Value], key: &'a [String]) -> BTreeMap<Vec<&'a String>, BTreeMap<String, &'a Value>> {
    let mut groups = BTreeMap::<_, BTreeMap<_, _>>::new();
    for shape in shapes {
        let fields: Vec<_> = key.iter().filter(|field| !shape[field].is_null()).collect();
        let key = key_of(shape, &fields);
        groups.entry(fields).or_default().insert(key, shape);
    }
    groups
}

fn key_of(item: &Value, fields: &[&String]) -> String {
    if item.is_object() {
        json!(fields.iter().map(|field| &item[field]).collect::<Vec<_>>()).to_string()
    } else {
        item.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fingerprint_with(spec: Value, mode: OwnMode) -> String {
        let manifest = json!({
            "metadata": {"name": "a"},
            "spec": {"cpu": "0.5", "args": ["a"], "tags": ["x"], "ports": [{"port": 1, "name": "web"}]},
        });
        let fields = json!({"f:spec": {
            "f:args": {},
            "f:tags": {r#"v:"x""#: {}},
            "f:ports": {r#"k:{"port":1,"protocol":"TCP"}"#: {".": {}, "f:name": {}}},
        }});
        let mut object = json!({"apiVersion": "v1", "kind": "X", "metadata": {"name": "a"}, "spec": manifest["spec"]});
        object["spec"]["cpu"] = json!("500m");
        json_patch::merge(&mut object["spec"], &spec);
        fingerprint(&manifest, &Object::parse(&object.to_string()).unwrap(), mode, &list_keys(&fields))
    }

    #[test]
    fn only_fields_and_items_that_we_set_can_drift() {
        for (change, is_drift) in [
            (json!({"theirs": 1}), false),
            (json!({"ports": [{"port": 1, "name": "web", "protocol": "TCP"}]}), false),
            (json!({"ports": [{"port": 2, "name": "theirs"}, {"port": 1, "name": "web"}]}), false),
            (json!({"tags": ["theirs", "x"]}), false),
            (json!({"cpu": "1"}), true),
            (json!({"args": ["a", "b"]}), true),
            (json!({"tags": ["theirs"]}), true),
            (json!({"ports": [{"port": 2, "name": "web"}, {"port": 1, "name": "edited"}]}), true),
        ] {
            let differs = |mode| fingerprint_with(change.clone(), mode) != fingerprint_with(json!({}), mode);
            assert_eq!((differs(OwnMode::Sync), differs(OwnMode::Exact)), (is_drift, true), "{change}");
        }
    }
}
