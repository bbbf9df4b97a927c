//! A write to one object, and what it would change.

use serde_json::Value;

use crate::model::contract::{Create, Delete, Patch, PatchType};

#[derive(Clone, Copy)]
pub enum Write<'a> {
    Create(&'a Create),
    Apply { object: &'a Value, force: bool },
    Patch(&'a Patch),
    Delete(&'a Delete),
}

/// An object before and after a write. Null stands for no object.
pub struct Diff {
    pub before: Value,
    pub after: Value,
    /// What the API server has warned of.
    pub warnings: Vec<String>,
}

impl Diff {
    pub fn new(before: Value, after: Value) -> Self {
        Self { before, after, warnings: Vec::new() }
    }
}

impl Write<'_> {
    /// Returns the diff, if it is certain without an API server.
    pub fn local_diff(self, before: Value) -> Option<Diff> {
        let exists = !before.is_null();
        let after = match self {
            Self::Create(action) if !exists => action.object.clone(),
            Self::Delete(_) if exists => Value::Null,
            Self::Patch(action) if exists => patched(before.clone(), action)?,
            _ => return None,
        };
        Some(Diff::new(before, after))
    }
}

fn patched(mut object: Value, action: &Patch) -> Option<Value> {
    match action.type_ {
        PatchType::Merge => json_patch::merge(&mut object, &action.patch),
        PatchType::Json => {
            let operations: json_patch::Patch = serde_json::from_value(action.patch.clone()).ok()?;
            json_patch::patch(&mut object, &operations).ok()?;
        }
        // Only the server knows the merge keys of lists.
        PatchType::Strategic => return None,
    }
    Some(object)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_merge_patch_replaces_lists_and_removes_nulls() {
        let base = json!({"a": {"b": 1, "c": 2}, "list": [1, 2], "text": "x"});
        let patch = json!({"a": {"b": null, "d": 3}, "list": [null], "text": {"e": null, "f": 4}});
        let merged = patched(base, &Patch { patch, ..Patch::default() });
        assert_eq!(merged, Some(json!({"a": {"c": 2, "d": 3}, "list": [null], "text": {"f": 4}})));
    }

    #[test]
    fn a_json_patch_has_a_diff_unless_it_would_fail() {
        let remove = |path: &str| {
            let patch = json!([{"op": "remove", "path": path}]);
            patched(json!({"list": [1, 2]}), &Patch { patch, type_: PatchType::Json, ..Patch::default() })
        };
        assert_eq!(remove("/list/0"), Some(json!({"list": [2]})));
        assert_eq!(remove("/missing"), None);
    }
}
