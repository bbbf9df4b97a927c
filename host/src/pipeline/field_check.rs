//! Tells a list that is empty from one whose field selector is misspelt, since `own` would prune by either.

use parking_lot::Mutex;

use crate::k8s::{Cluster, Declaration};
use crate::model::failure::Failure;
use crate::model::kinds::Resource;
use crate::model::object::Object;
use crate::rule::FieldSelector;
use crate::util::text;

/// Matches the objects of one list, and notes which of the selector's fields they have.
pub struct FieldCheck<'a> {
    selector: &'a FieldSelector,
    resource: &'a Resource,
    /// The fields that no object has had so far. `None` before the first object.
    unseen: Mutex<Option<Vec<&'a str>>>,
}

impl<'a> FieldCheck<'a> {
    pub fn new(selector: &'a FieldSelector, resource: &'a Resource) -> Self {
        Self { selector, resource, unseen: Mutex::default() }
    }

    pub fn matches(&self, object: &Object) -> bool {
        let mut unseen = self.unseen.lock();
        unseen
            .get_or_insert_with(|| self.selector.fields().collect())
            .retain(|field| !FieldSelector::is_set(field, object));
        self.selector.matches(object)
    }

    /// Fails if there is no evidence that the kind has each field.
    pub async fn finish(self, cluster: &Cluster) -> Result<(), Failure> {
        let Resource { api_version, kind, .. } = self.resource;
        let unseen = self.unseen.into_inner();
        let has_objects = unseen.is_some();
        for field in unseen.unwrap_or_else(|| self.selector.fields().collect()) {
            if field.starts_with("metadata.") || FieldSelector::is_alias(field, api_version, kind) {
                continue;
            }
            let fix = match cluster.declaration_of(self.resource, field).await? {
                Declaration::Excluded => "look its fields up with `kubectl explain`",
                Declaration::Unknown if has_objects => {
                    "no object has it, so correct it, or declare it in the CRD's schema"
                }
                Declaration::Declared | Declaration::Unknown => continue,
            };
            let field = text::clip(field, 100);
            return Err(Failure::invalid(format!("`{field}` is not a known field selector of {kind}; {fix}")));
        }
        Ok(())
    }
}
