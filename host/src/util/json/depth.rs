//! The nesting limit for JSON that is saved.
//!
//! The limit is below serde_json's 128 levels, so that a saved value can still be parsed when it is nested inside a
//! record.

use serde_json::Value;

pub(super) const MAX_DEPTH: usize = 100;

pub fn check_depth(value: &Value) -> Result<(), String> {
    if fits(value, MAX_DEPTH) { Ok(()) } else { Err(too_deep()) }
}

/// Returns the error message for JSON that exceeds the limit.
pub fn too_deep() -> String {
    format!("JSON may be nested {MAX_DEPTH} levels deep at most")
}

fn fits(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(items) => levels > 0 && items.iter().all(|item| fits(item, levels - 1)),
        Value::Object(fields) => levels > 0 && fields.values().all(|field| fits(field, levels - 1)),
        _ => true,
    }
}
