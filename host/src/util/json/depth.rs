//! The limit on nesting for JSON that is saved. The parser has one of its own, and what is saved
//! must still be within that when it is read back inside a record.

use serde_json::Value;

const DEEPEST: usize = 100;

pub fn check_depth(value: &Value) -> Result<(), String> {
    if fits(value, DEEPEST) { Ok(()) } else { Err(too_deep()) }
}

pub fn too_deep() -> String {
    format!("JSON may be nested {DEEPEST} levels deep at most")
}

fn fits(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(items) => levels > 0 && items.iter().all(|item| fits(item, levels - 1)),
        Value::Object(fields) => levels > 0 && fields.values().all(|field| fits(field, levels - 1)),
        _ => true,
    }
}
