//! Kubernetes objects, kept as JSON text with only their identity parsed.

mod delta;
mod fields;
mod path;
mod secret;
mod secret_copies;
mod secret_data;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;

use self::fields::Fields;
pub use self::fields::Outline;
pub use self::path::FieldPath;
pub use self::secret::{Redactor, contains_placeholder};
pub use self::secret_copies::LAST_APPLIED;
pub use self::secret_copies::annotation_has_values;
pub use self::secret_data::{SecretData, is_secret_key};
use crate::model::kinds::Resource;
use crate::util::json::{Skimmer, Writer, unquote};
use crate::util::text;

/// A Kubernetes object. It always has `apiVersion` and `kind`, and never `managedFields`.
///
/// The JSON, which is also the **stored** form, starts with those two fields and then `metadata`, whose first field is
/// `resourceVersion`. So two versions of an object can be compared as text from there on.
#[derive(Clone, Debug)]
pub struct Object {
    pub api_version: String,
    pub kind: String,
    /// Empty if the object is cluster-scoped.
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    /// The offset in `json` of the text after `resourceVersion`.
    content_start: usize,
    is_terminating: bool,
    json: String,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ObjectError(String);

impl From<serde_json::Error> for ObjectError {
    fn from(error: serde_json::Error) -> Self {
        Self(text::clip(&error.to_string(), 200).into_owned())
    }
}

impl Object {
    /// Reads an object that states its own kind. Secret values stay as they are.
    pub fn parse(json: &str) -> Result<Self, ObjectError> {
        let outline = Outline::parse(json)?;
        let stated = |field| match outline.top.string(field)? {
            text if text.is_empty() => Err(ObjectError(format!("the object has no `{field}`"))),
            text => Ok(text),
        };
        Self::build(&outline, stated("apiVersion")?, stated("kind")?, None)
    }

    /// Reads an object that the server sent as one of `resource`, redacting it if it is a Secret.
    pub fn receive(json: &str, resource: &Resource, redactor: Option<&Redactor>) -> Result<Self, ObjectError> {
        Self::receive_outline(&Outline::parse(json)?, resource, redactor)
    }

    /// Like [`Self::receive`], for an object that has been skimmed already.
    pub fn receive_outline(
        outline: &Outline,
        resource: &Resource,
        redactor: Option<&Redactor>,
    ) -> Result<Self, ObjectError> {
        let redactor = if resource.is_secret() { redactor } else { None };
        Self::build(outline, resource.api_version.clone(), resource.kind.clone(), redactor)
    }

    fn build(
        outline @ Outline { top, metadata }: &Outline,
        api_version: String,
        kind: String,
        redactor: Option<&Redactor>,
    ) -> Result<Self, ObjectError> {
        let name = metadata.string("name")?;
        if name.is_empty() {
            return Err(ObjectError("the object has no `metadata.name`".into()));
        }

        let mut out = Writer::with_capacity(top.size() + metadata.size() + api_version.len() + kind.len() + 48);
        out.string("apiVersion", &api_version);
        out.string("kind", &kind);
        out.open("metadata");
        let mut content_start = 0;
        if let Some(resource_version) = metadata.raw("resourceVersion") {
            out.raw("resourceVersion", resource_version);
            content_start = out.len();
        }
        for (key, value) in metadata.iter() {
            match (key, redactor) {
                ("resourceVersion", _) => {}
                ("annotations", Some(redactor)) => out.raw(key, &redactor.redact_annotations(value, outline)?),
                _ => out.raw(key, value),
            }
        }
        out.close();
        for (key, value) in top.iter() {
            match (key, redactor) {
                ("apiVersion" | "kind", _) => {}
                ("data" | "stringData", Some(redactor)) => out.raw(key, &redactor.redact_values(value)?),
                _ => out.raw(key, value),
            }
        }

        Ok(Self {
            api_version,
            kind,
            name,
            namespace: metadata.string("namespace")?,
            uid: metadata.string("uid")?,
            resource_version: metadata.string("resourceVersion")?,
            content_start,
            is_terminating: metadata.has("deletionTimestamp"),
            json: out.finish(),
        })
    }

    /// Returns a copy with its values redacted, if it is a Secret.
    pub fn redacted(&self, redactor: &Redactor) -> Result<Self, ObjectError> {
        self.keeping(&SecretData::None, redactor)
    }

    /// The same, except for the values that are `kept`.
    pub fn keeping(&self, kept: &SecretData, redactor: &Redactor) -> Result<Self, ObjectError> {
        Self::receive(&self.json, &self.resource(), redactor.except(kept).as_deref())
    }

    /// Returns the object as a `metadataOnly` watch would receive it.
    pub fn metadata_only(&self) -> Result<Self, ObjectError> {
        let outline = Outline { top: Fields::default(), ..Outline::parse(&self.json)? };
        Self::build(&outline, self.api_version.clone(), self.kind.clone(), None)
    }

    /// Returns the object's kind, as far as that is known without discovery.
    pub fn resource(&self) -> Arc<Resource> {
        Resource::assume(&self.api_version, &self.kind, !self.namespace.is_empty())
    }

    pub fn json(&self) -> &str {
        &self.json
    }

    pub fn namespace(&self) -> Option<&str> {
        if self.namespace.is_empty() { None } else { Some(&self.namespace) }
    }

    pub fn labels(&self) -> BTreeMap<String, String> {
        let raw = FieldPath::from(["metadata", "labels"]).find(&self.json);
        raw.and_then(|raw| serde_json::from_str(raw).ok()).unwrap_or_default()
    }

    pub fn finalizers(&self) -> Vec<String> {
        let raw = FieldPath::from(["metadata", "finalizers"]).find(&self.json);
        raw.and_then(|raw| serde_json::from_str(raw).ok()).unwrap_or_default()
    }

    pub fn is_terminating(&self) -> bool {
        self.is_terminating
    }

    /// Whether the object is being deleted and still has this rule's finalizer.
    pub fn awaits_finalizer(&self, rule: &str) -> bool {
        self.is_terminating() && self.finalizers().contains(&finalizer_of(rule))
    }

    /// Returns the id of the write that produced this resource version or, unless `present`, of the object's deletion.
    pub fn write_id(&self, present: bool) -> String {
        write_id(&self.kind, &self.namespace, &self.name, present.then_some(&self.resource_version))
    }

    /// Returns the resource version as a number, which grows with every write, or 0 if it is not a number.
    pub fn resource_version_number(&self) -> u64 {
        self.resource_version.parse().unwrap_or(0)
    }

    /// Whether the two objects differ in nothing but `resourceVersion`.
    pub fn same_content(&self, other: &Self) -> bool {
        self.content() == other.content()
    }

    /// Returns a checksum that is equal for any two objects with the [same content](Self::same_content).
    pub fn content_checksum(&self) -> u32 {
        crc32fast::hash(self.content())
    }

    fn content(&self) -> &[u8] {
        self.json.as_bytes().get(self.content_start..).unwrap_or_default()
    }

    /// Returns the JSON for the store, without copying it.
    pub fn to_bytes(self: &Arc<Self>) -> Bytes {
        struct Shared(Arc<Object>);
        impl AsRef<[u8]> for Shared {
            fn as_ref(&self) -> &[u8] {
                self.0.json.as_bytes()
            }
        }
        Bytes::from_owner(Shared(self.clone()))
    }

    /// Reads back what [`Self::to_bytes`] returned, parsing no further than the metadata.
    pub fn decode(bytes: impl Into<Vec<u8>>) -> Option<Self> {
        let json = String::from_utf8(bytes.into()).ok()?;
        let mut skimmer = Skimmer::new(&json);
        skimmer.enter(b'{').ok()?;
        let mut string = |name| {
            skimmer.key().ok()?.filter(|key| key == name)?;
            Some(unquote(skimmer.value().ok()?).ok()?.into_owned())
        };
        let (api_version, kind) = (string("apiVersion")?, string("kind")?);
        skimmer.key().ok()?.filter(|key| key == "metadata")?;
        let metadata = Fields::read(&mut skimmer).ok()?;
        let end_of = |part: &str| part.as_ptr().addr() - json.as_ptr().addr() + part.len();
        Some(Self {
            api_version,
            kind,
            namespace: metadata.string("namespace").ok()?,
            name: metadata.string("name").ok()?,
            uid: metadata.string("uid").ok()?,
            resource_version: metadata.string("resourceVersion").ok()?,
            content_start: metadata.raw("resourceVersion").map_or(0, end_of),
            is_terminating: metadata.has("deletionTimestamp"),
            json,
        })
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&describe(&self.kind, self.namespace(), &self.name))
    }
}

/// Returns the name of a rule's finalizer.
pub fn finalizer_of(rule: &str) -> String {
    match rule.split_once('/') {
        Some((namespace, name)) => format!("{namespace}.kreflex.dev/{name}"),
        None => format!("kreflex.dev/{rule}"),
    }
}

/// Identifies one write to an object, for loop detection. `resource_version` is `None` for a deletion.
pub fn write_id(kind: &str, namespace: &str, name: &str, resource_version: Option<&str>) -> String {
    format!("{kind} {namespace}/{name}@{}", resource_version.unwrap_or_default())
}

/// Returns `Kind namespace/name`, or `Kind name`.
pub fn describe(kind: &str, namespace: Option<&str>, name: &str) -> String {
    match namespace {
        Some(namespace) => format!("{kind} {namespace}/{name}"),
        None => format!("{kind} {name}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod(json: &str) -> Object {
        Object::receive(json, &Resource::assume("v1", "Pod", true), None).unwrap()
    }

    #[test]
    fn gains_its_kind_loses_managed_fields_and_keeps_numbers() {
        let object = pod(
            r#"{"metadata":{"name":"p","managedFields":[{}],"resourceVersion":"7"},"n":1.50,"big":123456789012345678901234567890,"k\"":1}"#,
        );
        assert_eq!(
            object.json(),
            r#"{"apiVersion":"v1","kind":"Pod","metadata":{"resourceVersion":"7","name":"p"},"n":1.50,"big":123456789012345678901234567890,"k\"":1}"#
        );
    }

    #[test]
    fn a_new_resource_version_alone_is_no_change() {
        let at = |resource_version: &str, n: u8| {
            pod(&format!(r#"{{"metadata":{{"name":"p","resourceVersion":"{resource_version}"}},"n":{n}}}"#))
        };
        assert!(at("9", 1).same_content(&at("10", 1)));
        assert!(!at("9", 1).same_content(&at("10", 2)));
    }

    #[test]
    fn only_a_deletion_timestamp_in_metadata_means_terminating() {
        let with = |fields: &str| pod(&format!(r#"{{"metadata":{{"name":"p",{fields}}}}}"#)).is_terminating();
        assert!(with(r#""deletionTimestamp":"2026-01-02T03:04:05Z""#));
        assert!(!with(r#""deletionTimestamp":null"#) && !with(r#""labels":{"deletionTimestamp":"x"}"#));
    }

    #[test]
    fn decodes_what_it_stored() {
        for metadata in
            [r#""name":"p","deletionTimestamp":"t""#, r#""uid":"u","name":"\"p","resourceVersion":"7","namespace":"n""#]
        {
            let object = Arc::new(pod(&format!("{{\"spec\":{{\n}},\"metadata\":{{{metadata}}}}}")));
            assert_eq!(format!("{:?}", Object::decode(object.to_bytes()).unwrap()), format!("{object:?}"));
        }
        assert!(Object::decode(r#"{"metadata":{"name":"p"}}"#).is_none());
    }

    #[test]
    fn secret_values_become_digests_that_show_rotation() {
        let redactor = Redactor::new(b"key");
        let secret = |value: &str| {
            let json = serde_json::json!({"apiVersion": "v1", "kind": "Secret", "data": {"password": value},
                "metadata": {"name": "s", "annotations": {"a": "b", "kubectl.kubernetes.io/last-applied-configuration": value}}});
            Object::parse(&json.to_string()).unwrap().redacted(&redactor).unwrap()
        };
        let first = secret("aHVudGVyMg==");
        assert!(!first.json().contains("aHVudGVyMg") && !first.json().contains("last-applied"));
        assert!(first.json().contains(r#""password":"redacted:"#) && first.json().contains(r#""a":"b""#));
        assert!(!first.same_content(&secret("b3RoZXI=")));
        assert!(first.same_content(&first.redacted(&redactor).unwrap()));
    }
}
