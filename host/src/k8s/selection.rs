//! Which objects a list or a watch asks for, and how they are read from the response.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Url;
use crate::model::kinds::Resource;
use crate::model::object::{FieldPath, Object, ObjectError, Outline, Redactor, SecretData};
use crate::util::json::{Malformed, Skimmer};

/// What to ask the server for. Sources with equal selections share an informer.
///
/// This type is **stored**, in journal entries and read cache records. Keep its serialised names, and give a new
/// field a default. `InformerSpec::id` names the fields that tell informers apart.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Selection {
    pub resource: Arc<Resource>,
    /// `None` for all namespaces, and for a cluster-scoped kind.
    pub namespace: Option<String>,
    /// The label selector, or empty.
    pub labels: String,
    /// The field selector, or empty.
    pub fields: String,
    pub metadata_only: bool,
    /// The Secret values that are kept rather than redacted.
    pub secret_data: SecretData,
}

/// An item of a list or a watch that is valid JSON but not a Kubernetes object.
#[derive(Debug, thiserror::Error)]
#[error("{error}")]
pub struct UnreadableObject {
    /// Empty if the item has no namespace.
    pub namespace: String,
    /// Empty if the item has no name.
    pub name: String,
    error: ObjectError,
}

impl Selection {
    /// Selects every object of a kind. `namespace` is ignored if the kind is cluster-scoped.
    pub fn all(resource: Arc<Resource>, namespace: Option<&str>) -> Self {
        let namespace = if resource.namespaced { namespace.map(str::to_owned) } else { None };
        Self {
            resource,
            namespace,
            labels: String::new(),
            fields: String::new(),
            metadata_only: false,
            secret_data: SecretData::None,
        }
    }

    /// Selects the object with this name, whatever its labels and fields.
    pub fn named(&self, name: &str) -> Self {
        let name = name.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
        Self { labels: String::new(), fields: format!("metadata.name={name}"), ..self.clone() }
    }

    /// Whether there is a selector, so that an object can leave the selection without being deleted.
    pub fn has_selectors(&self) -> bool {
        !self.labels.is_empty() || !self.fields.is_empty()
    }

    /// Reads an object of this selection, and redacts the Secret values that `secret_data` does not keep.
    pub fn read(&self, json: &str, redactor: &Redactor) -> Result<Object, ObjectError> {
        Object::receive(json, &self.resource, redactor.except(&self.secret_data).as_deref())
    }

    /// Like [`Self::read`], but an error identifies the item, so that the caller can skip it.
    pub(super) fn read_item(&self, json: &str, redactor: &Redactor) -> Result<Object, UnreadableObject> {
        self.read(json, redactor).map_err(|error| {
            let metadata = |field| {
                let value = FieldPath::from(["metadata", field]).find(json);
                value.unwrap_or_default().trim_matches('"').to_owned()
            };
            UnreadableObject { namespace: metadata("namespace"), name: metadata("name"), error }
        })
    }

    /// Reads the object that `skimmer` has reached, without validating the JSON of its values.
    pub(super) fn skim_item(&self, skimmer: &mut Skimmer, redactor: &Redactor) -> Result<Object, Malformed> {
        let outline = Outline::read(skimmer)?;
        Object::receive_outline(&outline, &self.resource, redactor.except(&self.secret_data).as_deref())
            .map_err(|_| Malformed)
    }

    pub(super) fn url(&self) -> Url {
        Url::collection(&self.resource, self.namespace.as_deref())
            .with("labelSelector", &self.labels)
            .with("fieldSelector", &self.fields)
    }
}

impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.resource.qualified_plural())?;
        match &self.namespace {
            Some(namespace) => write!(f, " in the namespace {namespace}"),
            None if self.resource.namespaced => f.write_str(" in all namespaces"),
            None => Ok(()),
        }
    }
}

/// Starts to skim a response. A NUL byte is refused here because skimming would miss it: valid JSON has none, and
/// the journal uses it as a separator.
pub(super) fn skimmer_of(response: &str) -> Result<Skimmer<'_>, Malformed> {
    if memchr::memchr(0, response.as_bytes()).is_some() {
        return Err(Malformed);
    }
    Ok(Skimmer::new(response))
}
