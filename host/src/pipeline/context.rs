//! What a filter or a trigger runs with, and the checks that its queries and actions share.

use std::sync::Arc;

use serde_json::Value;

use super::backend::QueryBackend;
use super::rule_config_maps::RuleConfigMaps;
use super::seen_pods::SeenPods;
use crate::k8s::{ObjectRef, Selection, check_segment};
use crate::model::contract::Target;
use crate::model::event::Event;
use crate::model::failure::Failure;
use crate::model::kinds::{self, Resource};
use crate::model::object::{self, Object};
use crate::rule::{AccessRequest, Allow, Rule, Verb};
use crate::util::text;

/// One event, with the version of the rule that handles it.
pub struct EventContext {
    pub rule: Arc<Rule>,
    pub event: Event,
    pub backend: QueryBackend,
    pub seen_pods: SeenPods,
}

impl EventContext {
    pub fn new(rule: Arc<Rule>, event: Event, backend: QueryBackend) -> Self {
        Self { rule, event, backend, seen_pods: SeenPods::default() }
    }

    /// Checks the target of an `evict` or a `logs` against the rule's `allow`.
    pub async fn check_pod(&self, verb: Verb, target: &Target) -> Result<ObjectRef, Failure> {
        let resource = Resource::assume(&target.api_version, &target.kind, true);
        if !resource.is_pod() {
            let kind = text::clip(&target.kind, 100);
            return Err(Failure::invalid(format!("`{verb}` takes Pods with the apiVersion v1, not {kind}")));
        }
        let namespace = self.namespace_for(&resource, target.namespace.as_deref())?;
        let name = Some(target.name.as_str());
        self.check_allowed(AccessRequest {
            verb,
            resource: &resource,
            namespace: namespace.as_deref(),
            name,
            subresource: None,
        })
        .await?;
        Ok(ObjectRef { resource, namespace, name: target.name.clone() })
    }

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

    /// Returns the namespace for an object of this kind: the one named, or else the default.
    pub fn namespace_for(&self, resource: &Resource, named: Option<&str>) -> Result<Option<String>, Failure> {
        if !resource.namespaced {
            return Ok(None);
        }
        let named = named.filter(|name| !name.is_empty());
        let namespace = named.unwrap_or(self.default_namespace());
        check_segment("namespace", namespace).map_err(Failure::invalid)?;
        Ok(Some(namespace.to_owned()))
    }

    /// Returns the event's namespace, else that of the rule's account, else the host's.
    pub fn default_namespace(&self) -> &str {
        self.event.namespace().or(self.rule.namespace()).unwrap_or(self.backend.objects.default_namespace())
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
        if entries.is_empty() {
            return Err(self.why_not_allowed(&access));
        }
        if let (Some(config_maps), Some(name)) = (self.guarding(&access), access.name) {
            // A `create` cannot change a ConfigMap that exists.
            let must_read = config_maps.needs_content() && access.verb != Verb::Create;
            if config_maps.includes_name(name) || (must_read && self.may_be_mounted(config_maps, &access, name).await?)
            {
                return Err(out_of_reach(name, "has the host's own rules"));
            }
        }
        Ok(entries)
    }

    /// Fails if a manifest or a patch could give the host new rules.
    pub fn check_makes_no_rules(&self, verb: Verb, target: &ObjectRef, body: &Value) -> Result<(), Failure> {
        let ObjectRef { resource, namespace, name } = target;
        let access =
            AccessRequest { verb, resource, namespace: namespace.as_deref(), name: Some(name), subresource: None };
        if self.guarding(&access).is_some_and(|config_maps| config_maps.may_gain(verb, body)) {
            return Err(out_of_reach(name, "could give the host new rules"));
        }
        Ok(())
    }

    /// Whether a list must leave out this object, because it has the host's own rules.
    pub fn hides(&self, resource: &Resource, object: &Object) -> bool {
        let name = Some(object.name.as_str());
        let access =
            AccessRequest { verb: Verb::List, resource, namespace: object.namespace(), name, subresource: None };
        self.guarding(&access).is_some_and(|config_maps| config_maps.includes(object))
    }

    /// Returns the host's rule ConfigMaps, if `access` may be for one and no allow entry has its exact name.
    fn guarding(&self, access: &AccessRequest) -> Option<&RuleConfigMaps> {
        let config_maps = self.backend.objects.rule_config_maps(access.namespace?)?;
        let is_config_map = access.resource.api_version == "v1" && access.resource.kind == "ConfigMap";
        let name = access.name.filter(|_| is_config_map)?;
        let names_it =
            |entry: &Allow| entry.is_for_builtin(access.resource) && entry.covers(access) && entry.names.lists(name);
        (!self.rule.allow.iter().any(names_it)).then_some(config_maps)
    }

    async fn may_be_mounted(
        &self,
        config_maps: &RuleConfigMaps,
        access: &AccessRequest<'_>,
        name: &str,
    ) -> Result<bool, Failure> {
        let objects = &self.backend.objects;
        let selection = Selection::all(Arc::new(access.resource.clone()), access.namespace);
        let found = match objects.find(&selection, name).await {
            Err(failure) if failure.forbidden_in.is_some() => objects.get(&selection, name).await,
            found => found,
        };
        match found {
            Ok(found) => Ok(found.is_some_and(|config_map| config_maps.includes(&config_map))),
            Err(failure) if failure.forbidden_in.is_some() => {
                Err(out_of_reach(name, "may be mounted as the host's rules (--mounted-configmaps would tell)"))
            }
            Err(failure) => Err(Failure { in_doubt: false, ..failure }),
        }
    }

    fn why_not_allowed(&self, access: &AccessRequest) -> Failure {
        let mut of_kind = self.rule.allow.iter().filter(|entry| access.resource.has_name(&entry.kind));
        match of_kind.find_map(|entry| entry.check_scope(access.resource).err()) {
            Some(error) => Failure::denied(error),
            None => not_allowed(access),
        }
    }
}

fn out_of_reach(name: &str, reason: &str) -> Failure {
    Failure::denied(format!(
        "the ConfigMap {name} {reason}, so it is out of the rule's reach; if that is meant, list its exact name under `names` in `allow`"
    ))
}

fn not_allowed(AccessRequest { verb, resource, namespace, name, subresource }: &AccessRequest) -> Failure {
    let mut target = object::describe(&resource.kind, *namespace, name.unwrap_or("*"));
    let mut entry = format!("apiVersion: {}, kind: {}, verbs: [{verb}]", resource.api_version, resource.kind);
    if let Some(subresource) = subresource {
        target = format!("the {subresource} of {target}");
        entry += &format!(", subresources: [{subresource}]");
    }
    Failure::denied(format!("the rule's `allow` does not cover {verb} on {target}; if that is meant, add {{{entry}}}"))
        .with_summary(format_args!("`allow` does not cover {verb} on {target}"))
}
