//! What a filter or a trigger runs with, and the checks that its queries and actions share.

use std::sync::Arc;

use super::backend::QueryBackend;
use crate::k8s::check_segment;
use crate::model::event::Event;
use crate::model::failure::Failure;
use crate::model::kinds::{self, Resource};
use crate::model::object;
use crate::rule::{AccessRequest, Allow, Rule};
use crate::util::text;

/// One event, with the version of the rule that handles it.
pub struct EventContext {
    pub rule: Arc<Rule>,
    pub event: Event,
    pub backend: QueryBackend,
}

impl EventContext {
    /// Finds the resource of a kind that an action or a query names. The version of the event's own object is not the
    /// author's choice, so another is used if that one has been retired since the event.
    pub async fn resolve(&self, api_version: &str, kind: &str) -> Result<Arc<Resource>, Failure> {
        let object = self.event.object.as_ref();
        if object.is_some_and(|object| object.api_version == api_version && object.kind == kind) {
            return self.resolve_in_any_version(api_version, kind).await;
        }
        kinds::check_api_version(api_version).map_err(Failure::invalid)?;
        self.deny_if_unlisted(self.backend.objects.resolve(api_version, kind).await, api_version, kind)
    }

    pub async fn resolve_in_any_version(&self, api_version: &str, kind: &str) -> Result<Arc<Resource>, Failure> {
        kinds::check_api_version(api_version).map_err(Failure::invalid)?;
        self.deny_if_unlisted(self.backend.objects.resolve_in_any_version(api_version, kind).await, api_version, kind)
    }

    fn deny_if_unlisted(
        &self,
        resolved: Result<Arc<Resource>, Failure>,
        api_version: &str,
        kind: &str,
    ) -> Result<Arc<Resource>, Failure> {
        if resolved.is_err() {
            // Retrying until the kind is installed is of no use if the rule may not touch it.
            let assumed = Resource::assume(api_version, kind, true);
            if !self.rule.allow.iter().any(|entry| assumed.has_name(&entry.kind)) {
                return Err(Failure::denied(format!("the rule's `allow` has no entry for {}", text::clip(kind, 100))));
            }
        }
        resolved
    }

    /// Returns the namespace for an object of this kind: the one named, else the event's, else the host's.
    pub fn namespace_for(&self, resource: &Resource, named: Option<&str>) -> Result<Option<String>, Failure> {
        if !resource.namespaced {
            return Ok(None);
        }
        let named = named.filter(|name| !name.is_empty());
        let namespace = named.or(self.event.namespace()).unwrap_or(self.backend.objects.default_namespace());
        check_segment("namespace", namespace).map_err(Failure::invalid)?;
        Ok(Some(namespace.to_owned()))
    }

    /// Returns the allow entries that cover `access`, and fails if there are none.
    pub async fn check_allowed(&self, access: AccessRequest<'_>) -> Result<Vec<&Allow>, Failure> {
        if let Some(name) = access.name {
            check_segment("name", name).map_err(Failure::invalid)?;
        }
        let mut entries = Vec::new();
        for entry in &self.rule.allow {
            if !access.resource.has_name(&entry.kind) || !entry.covers(&access) {
                continue;
            }
            let is_same_kind = match entry.api_version() {
                Some(api_version) => kinds::group_of(api_version) == access.resource.group(),
                None => self.backend.objects.is_name_of(&entry.kind, access.resource).await?,
            };
            if is_same_kind {
                entries.push(entry);
            }
        }
        if entries.is_empty() { Err(not_allowed(&access)) } else { Ok(entries) }
    }
}

fn not_allowed(AccessRequest { verb, resource, namespace, name, subresource }: &AccessRequest) -> Failure {
    let mut target = object::describe(&resource.kind, *namespace, name.unwrap_or("*"));
    let mut entry = format!("apiVersion: {}, kind: {}, verbs: [{verb}]", resource.api_version, resource.kind);
    if let Some(subresource) = subresource {
        target = format!("the {subresource} of {target}");
        entry += &format!(", subresources: [{subresource}]");
    }
    Failure::denied(format!("the rule's `allow` does not cover {verb} on {target}; if that is meant, add {{{entry}}}"))
}
