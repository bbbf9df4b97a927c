//! JSON Schemas for editors, generated from the types that rule files and test files are parsed into.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use crate::authoring::test::TestDocument;
use crate::model::contract::Action;
use crate::rule::RuleDocument;

/// Draft 7 is the newest that editors support in full.
pub(super) fn settings() -> SchemaSettings {
    SchemaSettings::draft07()
}

pub(super) fn schema_for<T: JsonSchema>(settings: SchemaSettings) -> Value {
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

pub fn test() -> Value {
    schema_for::<TestDocument>(settings())
}

pub fn rule() -> Value {
    // The action's schema is nested in the rule's, so it must have no definitions or `$schema` of its own.
    let mut nested = settings();
    nested.inline_subschemas = true;
    nested.meta_schema = None;
    let mut action = schema_for::<Action>(nested);
    let variants = action["oneOf"].as_array_mut().into_iter().flatten();
    for field in variants.flat_map(fields_of).flat_map(fields_of) {
        allow_expressions(field);
    }
    let mut rule = schema_for::<RuleDocument>(settings());
    rule["definitions"]["Action"] = action;
    rule["definitions"]["TriggerSpec"]["properties"]["actions"]["items"] = json!({"$ref": "#/definitions/Action"});
    rule
}

fn fields_of(schema: &mut Value) -> impl Iterator<Item = &mut Value> {
    schema.get_mut("properties").and_then(Value::as_object_mut).into_iter().flat_map(|fields| fields.values_mut())
}

/// Widens a field's schema for a literal action, where any field may be `${…}` and a number or a boolean is
/// accepted as text.
fn allow_expressions(field: &mut Value) {
    for nested in fields_of(field) {
        allow_expressions(nested);
    }
    let Some(schema) = field.as_object_mut() else { return };
    if let Some(values) = schema.get_mut("additionalProperties") {
        allow_expressions(values);
    }
    let has_any = |keywords: &[&str]| keywords.iter().any(|keyword| schema.contains_key(*keyword));
    let is_choice = has_any(&["enum", "oneOf", "anyOf"]);
    let is_typed = has_any(&["type"]);
    let is_text = schema.get("type").is_some_and(|type_| type_ == "string" || type_[0] == "string");
    if is_text && !is_choice {
        schema.insert("type".into(), json!(["string", "number", "boolean", "null"]));
    } else if is_choice || is_typed {
        let description = schema.remove("description");
        let either = json!([std::mem::take(schema), {"type": "string", "pattern": r"\$\{"}]);
        if let Some(description) = description {
            schema.insert("description".into(), description);
        }
        schema.insert("anyOf".into(), either);
    }
}
