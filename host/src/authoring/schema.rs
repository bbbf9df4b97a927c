//! JSON Schemas for editors, made from the types that read the files.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use crate::authoring::test::TestDocument;
use crate::model::contract::Action;
use crate::rule::RuleDocument;

/// The newest draft that editors support in full.
fn settings() -> SchemaSettings {
    SchemaSettings::draft07()
}

fn of<T: JsonSchema>(settings: SchemaSettings) -> Value {
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

pub fn test() -> Value {
    of::<TestDocument>(settings())
}

pub fn rule() -> Value {
    let mut action =
        of::<Action>(settings().with(|settings| (settings.inline_subschemas, settings.meta_schema) = (true, None)));
    let variants = action["oneOf"].as_array_mut().into_iter().flatten();
    variants.flat_map(fields_of).flat_map(fields_of).for_each(admit_expressions);
    let mut rule = of::<RuleDocument>(settings());
    rule["definitions"]["Action"] = action;
    rule["definitions"]["TriggerSpec"]["properties"]["actions"]["items"] = json!({"$ref": "#/definitions/Action"});
    rule
}

fn fields_of(schema: &mut Value) -> impl Iterator<Item = &mut Value> {
    schema.get_mut("properties").and_then(Value::as_object_mut).into_iter().flat_map(|fields| fields.values_mut())
}

/// In a literal action, any field may be `${…}`, and a number or a boolean will do for text.
fn admit_expressions(field: &mut Value) {
    fields_of(field).for_each(admit_expressions);
    let Some(schema) = field.as_object_mut() else { return };
    schema.get_mut("additionalProperties").into_iter().for_each(admit_expressions);
    let has_any = |keywords: &[&str]| keywords.iter().any(|keyword| schema.contains_key(*keyword));
    let (is_choice, is_typed) = (has_any(&["enum", "oneOf", "anyOf"]), has_any(&["type"]));
    let is_text = schema.get("type").is_some_and(|type_| type_ == "string" || type_[0] == "string");
    if is_text && !is_choice {
        schema.insert("type".into(), json!(["string", "number", "boolean", "null"]));
    } else if is_choice || is_typed {
        let description = schema.remove("description").map(|text| ("description".to_owned(), text));
        let either = json!([std::mem::take(schema), {"type": "string", "pattern": r"\$\{"}]);
        schema.extend(description.into_iter().chain([("anyOf".to_owned(), either)]));
    }
}
