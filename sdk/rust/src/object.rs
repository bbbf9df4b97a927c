//! Reading and naming Kubernetes objects without their full types.

use std::collections::BTreeMap;

use anyhow::Context;
use serde::{Deserialize, Serialize};

use crate::{Event, Result, Target, Value};

/// The commonly used part of `metadata`, for object types of your own.
///
/// A struct with only the fields that a plugin reads is the fastest way to take an object.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Metadata {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub uid: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generation: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub creation_timestamp: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_timestamp: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

/// An object of any kind, with only its metadata.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PartialObject {
    pub api_version: String,
    pub kind: String,
    pub metadata: Metadata,
}

impl<C> Event<PartialObject, C> {
    /// The object's name.
    pub fn name(&self) -> &str {
        &self.object.metadata.name
    }

    /// The object's namespace, if it has one.
    pub fn namespace(&self) -> Option<&str> {
        self.object.metadata.namespace.as_deref()
    }
}

impl<C> Event<Value, C> {
    /// The object's name; empty if the event has no object.
    pub fn name(&self) -> &str {
        self.object["metadata"]["name"].as_str().unwrap_or_default()
    }

    /// The object's namespace, if it has one.
    pub fn namespace(&self) -> Option<&str> {
        self.object["metadata"]["namespace"].as_str()
    }
}

impl Target {
    pub fn new(api_version: impl Into<String>, kind: impl Into<String>, name: impl Into<String>) -> Self {
        Self { api_version: api_version.into(), kind: kind.into(), name: name.into(), ..Self::default() }
    }

    /// Returns the target for this object. The UID excludes a later object of the same name.
    pub fn of(object: &impl Serialize) -> Result<Self> {
        let object = serde_json::to_value(object)?;
        let optional = |pointer| Some(object.pointer(pointer)?.as_str()?.to_owned());
        let required = |pointer: &'static str| {
            optional(pointer).with_context(|| {
                let field = pointer[1..].replace('/', ".");
                format!("cannot target an object that has no {field}")
            })
        };
        Ok(Self {
            api_version: required("/apiVersion")?,
            kind: required("/kind")?,
            name: required("/metadata/name")?,
            namespace: optional("/metadata/namespace"),
            uid: optional("/metadata/uid"),
        })
    }

    #[must_use]
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = Some(namespace.into());
        self
    }

    #[must_use]
    pub fn uid(mut self, uid: impl Into<String>) -> Self {
        self.uid = Some(uid.into());
        self
    }
}
