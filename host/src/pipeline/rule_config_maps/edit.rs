//! What a manifest or a patch of any type does to a ConfigMap's labels and keys.

use serde_json::Value;

use crate::util::json::pointer_segments;

#[derive(Default)]
pub struct Edit {
    /// `None` removes the label.
    pub labels: Vec<(String, Option<String>)>,
    /// It may remove labels that it does not name.
    pub clears_labels: bool,
    /// The keys that it writes in `data` or `binaryData`.
    pub keys: Vec<String>,
    /// It may write labels or keys that its own text does not show.
    pub is_opaque: bool,
}

impl Edit {
    pub fn of(body: &Value) -> Self {
        let mut edit = Self::default();
        match body {
            Value::Array(operations) => operations.iter().for_each(|operation| edit.add_operation(operation)),
            _ => edit.add_merge(body),
        }
        edit
    }

    fn add_merge(&mut self, body: &Value) {
        self.add_labels(&body["metadata"]["labels"]);
        self.add_keys(&body["data"]);
        self.add_keys(&body["binaryData"]);
        // A strategic patch has directives, such as `$patch: replace`, which drop what the patch leaves out.
        self.clears_labels =
            ["", "/metadata", "/metadata/labels"].iter().filter_map(|path| body.pointer(path)).any(|value| {
                value.is_null() || value.as_object().is_some_and(|map| map.keys().any(|key| key.starts_with('$')))
            });
    }

    fn add_operation(&mut self, operation: &Value) {
        let path = &operation["path"];
        match operation["op"].as_str() {
            Some("add" | "replace") => self.add_write(path, Some(&operation["value"])),
            Some("remove") => self.add_write(path, Some(&Value::Null)),
            Some("copy") => self.add_write(path, None),
            Some("move") => {
                self.add_write(&operation["from"], Some(&Value::Null));
                self.add_write(path, None);
            }
            _ => {}
        }
    }

    /// `value` is null for a removal, and `None` if it comes from the ConfigMap itself.
    fn add_write(&mut self, path: &Value, value: Option<&Value>) {
        let segments = path.as_str().and_then(pointer_segments).unwrap_or_default();
        match (&segments.iter().map(String::as_str).collect::<Vec<_>>()[..], value) {
            (["metadata", "labels", key], Some(value)) => self.add_label(key, value),
            (["metadata", "labels"], Some(labels)) => {
                self.add_labels(labels);
                self.clears_labels = true;
            }
            (["data" | "binaryData", key], _) => self.keys.push((*key).to_owned()),
            (["data" | "binaryData"], Some(files)) => self.add_keys(files),
            ([] | ["metadata"] | ["metadata", "labels", ..] | ["data" | "binaryData", ..], _) => self.is_opaque = true,
            _ => {}
        }
    }

    fn add_labels(&mut self, labels: &Value) {
        for (key, value) in labels.as_object().into_iter().flatten() {
            self.add_label(key, value);
        }
    }

    fn add_label(&mut self, key: &str, value: &Value) {
        self.labels.push((key.to_owned(), value.as_str().map(str::to_owned)));
        // The server reads null as an empty value wherever it does not mean a removal.
        if value.is_null() {
            self.labels.push((key.to_owned(), Some(String::new())));
        }
    }

    fn add_keys(&mut self, files: &Value) {
        self.keys.extend(files.as_object().into_iter().flat_map(|files| files.keys().cloned()));
    }
}
