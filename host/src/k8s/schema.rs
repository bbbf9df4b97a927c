//! Looks a field up in the OpenAPI schema of its kind.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::Value;

use super::{ApiError, Cluster, Request, Url};
use crate::model::kinds::Resource;
use crate::util::bounded;
use crate::util::json::fields_of;

/// A document has some megabytes, and an upgraded CRD may gain or lose a field.
const DECLARED_TTL: Duration = Duration::from_secs(600);
const UNDECLARED_TTL: Duration = Duration::from_secs(5);
const MAX_KNOWN_FIELDS: usize = 1000;

/// What a kind's schema says of a field with a string, a number or a boolean.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Declaration {
    Declared,
    /// No object can have it.
    Excluded,
    /// The schema takes any field there, or there is no schema.
    Unknown,
}

#[derive(Default)]
pub(super) struct KnownFields(Mutex<HashMap<String, (Declaration, Instant)>>);

impl Cluster {
    /// `field` is a path such as `spec.nodeName`.
    pub async fn declaration_of(&self, resource: &Resource, field: &str) -> Result<Declaration, ApiError> {
        let key = format!("{} {} {field}", resource.api_version, resource.kind);
        if let Some((known, expires)) = self.known_fields.0.lock().get(&key)
            && Instant::now() < *expires
        {
            return Ok(*known);
        }
        let url = Url::schema(&resource.api_version);
        let declaration = match self.fetch(Request::get(url)).await {
            Ok(response) => {
                let document = str::from_utf8(response.body()).map_err(ApiError::garbled)?;
                look_up(document, resource, field).unwrap_or(Declaration::Unknown)
            }
            Err(error) if matches!(error.code(), Some(403 | 404)) => Declaration::Unknown,
            Err(error) => return Err(error),
        };
        let ttl = if declaration == Declaration::Declared { DECLARED_TTL } else { UNDECLARED_TTL };
        let mut known = self.known_fields.0.lock();
        bounded::clear_if_full(&mut known, MAX_KNOWN_FIELDS);
        known.insert(key, (declaration, Instant::now() + ttl));
        Ok(declaration)
    }
}

/// Parses only the schemas that the path leads through.
fn look_up(document: &str, resource: &Resource, field: &str) -> Option<Declaration> {
    let components = *fields_of(document).ok()?.get("components")?;
    let schemas = fields_of(fields_of(components).ok()?.get("schemas")?).ok()?;
    let parse = |json: &str| serde_json::from_str::<Value>(json).ok();
    let is_of_kind = |schema: &Value| {
        let mut kinds = schema["x-kubernetes-group-version-kind"].as_array().into_iter().flatten();
        kinds.any(|kind| kind["kind"] == *resource.kind && kind["group"] == resource.group())
    };
    let named_alike = schemas.iter().filter(|(name, _)| name.ends_with(&resource.kind));
    let mut schema = named_alike.filter_map(|(_, json)| parse(json)).find(is_of_kind)?;
    for name in field.split('.') {
        let is_open = schema["x-kubernetes-preserve-unknown-fields"] == true
            || (schema["type"] == "object" && schema["properties"].is_null());
        schema = match schema["properties"].get(name) {
            Some(property) => property.clone(),
            None if schema["additionalProperties"].is_object() => schema["additionalProperties"].clone(),
            None if is_open => return None,
            None => return Some(Declaration::Excluded),
        };
        if let Some(reference) = schema["$ref"].as_str().or(schema["allOf"][0]["$ref"].as_str()) {
            schema = parse(schemas.get(reference.rsplit('/').next()?)?)?;
        }
    }
    let is_scalar = schema["type"] != "object" && schema["type"] != "array";
    Some(if is_scalar { Declaration::Declared } else { Declaration::Excluded })
}
