//! Says why a watch gives no event for an object: its selectors, its `events` or its `changed`.

use serde_json::json;

use crate::model::contract::EventType;
use crate::model::object::{FieldPath, Object};
use crate::rule::{FieldSelector, LabelSelector, Watch};
use crate::util::text;

const MAX_VALUE_BYTES: usize = 300;
const WATCH_TYPES: [EventType; 5] =
    [EventType::Added, EventType::Modified, EventType::Existing, EventType::Deleted, EventType::Left];

pub fn shown(json: Option<impl ToString>) -> String {
    json.map_or("absent".to_owned(), |json| text::clip(&json.to_string(), MAX_VALUE_BYTES).into_owned())
}

/// Returns a reason for each selector that leaves the object out. Without `namespace`, its selector is not checked.
pub fn unmet_selectors(watch: &Watch, object: &Object, namespace: Option<&Object>) -> Vec<String> {
    let labels = |field: &str, selector: &LabelSelector, object: &Object| {
        let labels = shown(Some(json!(object.labels())));
        (!selector.matches(object))
            .then(|| format!("`{field}` {selector} does not match the labels of {object}: {labels}"))
    };
    let mut reasons = Vec::new();
    if let Some(name) = object.namespace().filter(|name| !watch.namespaces.matches(name)) {
        reasons.push(format!("`namespaces` {} does not include {name}", json!(watch.namespaces)));
    }
    if !watch.names.matches(&object.name) {
        reasons.push(format!("`names` {} does not include {}", json!(watch.names), object.name));
    }
    reasons.extend(labels("labelSelector", &watch.label_selector, object));
    reasons.extend(namespace.and_then(|namespace| labels("namespaceSelector", &watch.namespace_selector, namespace)));
    if !watch.field_selector.matches(object) {
        let value = |field| format!("{field} is {}", shown(FieldSelector::value_of(field, object)));
        let values: Vec<_> = watch.field_selector.fields().map(value).collect();
        let selector = String::from(watch.field_selector.clone());
        reasons.push(format!("`fieldSelector` {selector} does not match: {}", values.join(", ")));
    }
    reasons
}

/// Returns why the watch gives no event of this type, if it gives none.
pub fn unwanted_type(watch: &Watch, type_: EventType) -> Option<String> {
    if type_ == EventType::Deleting && !watch.has_finalizer() {
        return Some("only a rule with `finalizer: true` gets Deleting".to_owned());
    }
    let wanted = WATCH_TYPES.into_iter().filter(|type_| watch.wants(*type_));
    let wanted = wanted.chain(watch.has_finalizer().then_some(EventType::Deleting)).map(EventType::name);
    (!watch.wants(type_))
        .then(|| format!("`events` has only [{}]; --event tries one", Vec::from_iter(wanted).join(", ")))
}

/// Returns each path of `changed`, with its value now.
pub fn changed_paths(watch: &Watch, object: &Object) -> String {
    let with_value = |path: &FieldPath| {
        let name = path.to_string().trim_start_matches('.').to_owned();
        if name.contains("[*]") { name } else { format!("{name} (now {})", shown(path.find(object.json()))) }
    };
    watch.changed.iter().map(with_value).collect::<Vec<_>>().join(", ")
}
