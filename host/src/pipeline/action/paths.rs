//! The paths that a JSON patch, a merge patch or an applied object sets.

use serde_json::Value;

use crate::model::object::{FieldPath, Object};

const MAX_PATHS: usize = 64;
/// These choose the object, and change nothing in it.
const IDENTITY: [&[&str]; 6] = [
    &["apiVersion"],
    &["kind"],
    &["metadata", "name"],
    &["metadata", "namespace"],
    &["metadata", "uid"],
    &["metadata", "resourceVersion"],
];

pub fn paths_in(patch: &Value) -> Vec<FieldPath> {
    paths_unlike(patch, None)
}

/// Leaves out the paths at which `before` has the value already. If that leaves none, `before` must be out of date.
pub fn changed_paths(patch: &Value, before: &Object) -> Vec<FieldPath> {
    let changed = paths_unlike(patch, serde_json::from_str(before.json()).ok().as_ref());
    if changed.is_empty() { paths_in(patch) } else { changed }
}

fn paths_unlike(patch: &Value, before: Option<&Value>) -> Vec<FieldPath> {
    let Value::Array(operations) = patch else {
        let mut paths = Vec::new();
        collect_leaves(patch, before, &mut Vec::new(), &mut paths);
        return paths;
    };
    let changes = operations.iter().filter(|operation| operation["op"] != "test");
    changes.filter_map(|operation| operation["path"].as_str()).take(MAX_PATHS).map(path_of_pointer).collect()
}

fn path_of_pointer(pointer: &str) -> FieldPath {
    let segments = pointer.split('/').skip(1).filter(|segment| *segment != "-");
    segments.map(|segment| segment.replace("~1", "/").replace("~0", "~")).collect()
}

fn collect_leaves<'a>(value: &'a Value, before: Option<&Value>, path: &mut Vec<&'a str>, found: &mut Vec<FieldPath>) {
    if IDENTITY.contains(&&path[..]) || before == Some(value) || found.len() >= MAX_PATHS {
        return;
    }
    let Some(fields) = value.as_object() else {
        return found.push(path.iter().copied().collect());
    };
    for (name, field) in fields {
        path.push(name);
        collect_leaves(field, before.map(|before| &before[name]), path, found);
        path.pop();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_path_is_changed_unless_the_object_has_its_value() {
        let before =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"a": "1", "b": "2"}});
        let before = Object::parse(&before.to_string()).unwrap();
        let changed = |patch| changed_paths(&patch, &before).iter().map(FieldPath::to_string).collect::<Vec<_>>();
        let patch =
            json!({"kind": "ConfigMap", "metadata": {"uid": "u"}, "data": {"a": "1", "b": null, "c": null, "d.e": ""}});
        assert_eq!(changed(patch), [".data.b", r#".data["d.e"]"#]);
        assert_eq!(changed(json!({"data": {"a": "1"}})), [".data.a"]);
        assert_eq!(
            changed(json!([{"op": "test", "path": "/a"}, {"op": "add", "path": "/b/c~1d/-"}])),
            [r#".b["c/d"]"#]
        );
    }
}
