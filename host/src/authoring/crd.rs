//! The CustomResourceDefinition of `Rule`, made from the JSON Schema of rule files.
//!
//! The API server checks only types. Everything else is left to the host, so that a rule means the same in the cluster as
//! in a file. For the same reason nothing is pruned or defaulted: without a misspelt field or a null, a rule may be wider
//! than its author meant.

use serde_json::{Map, Value, json};

use super::schema;
use crate::model::names::MAX_LABEL_BYTES;
use crate::rule::{GROUP, rule_resource};
use crate::server::resources::ObjectStatus;

const KEEP_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";

pub fn definition() -> Value {
    let resource = rule_resource();
    let column = |name, type_, path| json!({"name": name, "type": type_, "jsonPath": path});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": resource.qualified_plural()},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {"kind": resource.kind, "listKind": "RuleList", "plural": resource.plural, "singular": "rule", "categories": ["kreflex"]},
            "versions": [{
                "name": "v1",
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "additionalPrinterColumns": [
                    column("Ready", "string", r#".status.conditions[?(@.type=="Ready")].status"#),
                    column("State", "string", ".status.state"),
                    column("Queued", "integer", ".status.queued"),
                    column("Dead", "integer", ".status.deadLetters"),
                    column("Age", "date", ".metadata.creationTimestamp"),
                    column("Message", "string", ".status.message"),
                ],
                "schema": {"openAPIV3Schema": object_schema()},
            }],
        },
    })
}

fn object_schema() -> Value {
    let rule = schema::rule();
    let mut spec = structural(&rule["properties"]["spec"], &rule);
    spec["description"] = json!("Where the rule's events come from, which of them count, and what is done for each.");
    let status = schema::schema_for::<ObjectStatus>(schema::settings());
    let mut status = structural(&status, &status);
    // `kubectl wait` and Flux take an object with no `observedGeneration` for up to date.
    status["default"] = json!({"observedGeneration": -1});
    status["properties"]["observedGeneration"]["default"] = json!(-1);
    json!({
        "description": "A kreflex rule. It acts as a service account in its own namespace.",
        "type": "object",
        KEEP_UNKNOWN: true,
        "properties": {
            "metadata": {"type": "object", "properties": {"name": {"type": "string", "maxLength": MAX_LABEL_BYTES}}},
            "spec": spec,
            "status": status,
        },
    })
}

/// Returns a schema with no references and no alternatives, as the API server requires. `root` has the definitions.
fn structural(schema: &Value, root: &Value) -> Value {
    let mut variants = Vec::new();
    let mut description = None;
    collect_variants(schema, root, &mut variants, &mut description);
    let types: Vec<_> =
        variants.iter().flat_map(|variant| types_of(variant)).filter(|type_| *type_ != "null").collect();
    let only_type = types.first().filter(|first| **first != ANY && types.iter().all(|type_| type_ == *first));

    let mut result = json!({"nullable": true});
    if let Some(description) = description {
        result["description"] = json!(description.replace('\n', " "));
    }
    let nested =
        |keyword: &str| variants.iter().find_map(|variant| variant.get(keyword).filter(|found| found.is_object()));
    match only_type.copied() {
        Some("array") => result["items"] = structural(nested("items").unwrap_or(&Value::Null), root),
        Some("object") => match nested("additionalProperties") {
            Some(values) => result["additionalProperties"] = structural(values, root),
            None => {
                let fields = variants.iter().filter_map(|variant| variant["properties"].as_object()).flatten();
                let fields: Map<_, _> = fields.map(|(name, field)| (name.clone(), structural(field, root))).collect();
                result["properties"] = fields.into();
                result[KEEP_UNKNOWN] = json!(true);
            }
        },
        Some(_) => {}
        None => result[KEEP_UNKNOWN] = json!(true),
    }
    if let Some(type_) = only_type {
        result["type"] = json!(type_);
    }
    result
}

/// Keeps the outermost description.
fn collect_variants<'a>(
    schema: &'a Value,
    root: &'a Value,
    found: &mut Vec<&'a Value>,
    description: &mut Option<&'a str>,
) {
    *description = description.or(schema["description"].as_str());
    if let Some(target) = schema["$ref"].as_str().and_then(|reference| root.pointer(reference.trim_start_matches('#')))
    {
        return collect_variants(target, root, found, description);
    }
    let Some(variants) = ["allOf", "anyOf", "oneOf"].iter().find_map(|keyword| schema[keyword].as_array()) else {
        return found.push(schema);
    };
    // The description of one of several alternatives is not that of the field.
    let is_choice = variants.iter().filter(|variant| variant["type"] != "null").count() > 1;
    for variant in variants {
        let mut own = None;
        collect_variants(variant, root, found, if is_choice { &mut own } else { description });
    }
}

const ANY: &str = "any";

fn types_of(schema: &Value) -> Vec<&str> {
    match &schema["type"] {
        Value::Array(types) => types.iter().filter_map(Value::as_str).collect(),
        type_ => vec![type_.as_str().unwrap_or(ANY)],
    }
}
