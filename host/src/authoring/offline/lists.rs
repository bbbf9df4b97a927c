//! Takes apart the Lists that kubectl and the API server print.

use crate::util::json::{fields_of, items_of};

/// Returns the objects of a List, or an event for each object if `json` is an event about a List. Returns anything
/// else as it is.
pub fn split_list(json: String) -> Vec<String> {
    if let Some(objects) = objects_of(&json) {
        return objects;
    }
    let events = || {
        let fields = fields_of(&json).ok()?;
        let (type_, objects) = (fields.get("type")?, objects_of(fields.get("object")?)?);
        Some(objects.iter().map(|object| format!(r#"{{"type":{type_},"object":{object}}}"#)).collect())
    };
    events().unwrap_or_else(|| vec![json])
}

fn objects_of(json: &str) -> Option<Vec<String>> {
    let fields = fields_of(json).ok()?;
    let kind = fields.get("kind")?.strip_suffix("List\"")?;
    // A custom kind's name may end in `List` too.
    if fields
        .get("metadata")
        .is_some_and(|metadata| fields_of(metadata).is_ok_and(|metadata| metadata.contains_key("name")))
    {
        return None;
    }
    // The API server leaves the items' type out.
    let with_type = |item: &str| match (fields_of(item), fields.get("apiVersion")) {
        (Ok(own), Some(api_version)) if !own.is_empty() && !own.contains_key("kind") => {
            format!(r#"{{"apiVersion":{api_version},"kind":{kind}",{}"#, &item[1..])
        }
        _ => item.to_owned(),
    };
    Some(items_of(fields.get("items").unwrap_or(&"[]")).ok()?.into_iter().map(with_type).collect())
}
