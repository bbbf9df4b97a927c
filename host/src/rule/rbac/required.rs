//! Computes the permissions that a rule needs, from its text alone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::permission::{Permissions, ResourceScope, minimize};
use crate::model::kinds::Resource;
use crate::rule::{Allow, Literal, Rule, RuleError, Trigger, TriggerKind, Verb, Watch, rule_resource};

const LIST_AND_WATCH: &[&str] = &["list", "watch"];

/// An `apiVersion` and a kind, as a rule writes them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct KindName<'a> {
    pub api_version: Option<&'a str>,
    pub kind: &'a str,
}

/// The resource that each kind name resolves to. A kind that is absent requires no permissions.
pub type Kinds<'a> = BTreeMap<KindName<'a>, Arc<Resource>>;

pub(super) fn watched_kind(watch: &Watch) -> KindName<'_> {
    KindName { api_version: watch.api_version(), kind: &watch.kind }
}

fn allowed_kind(entry: &Allow) -> KindName<'_> {
    KindName { api_version: entry.api_version(), kind: &entry.kind }
}

fn literals(rule: &Rule) -> impl Iterator<Item = &Literal> {
    rule.triggers.iter().flat_map(Trigger::literals)
}

/// Returns the kinds to resolve for [`required_by`].
pub fn kinds_of(rule: &Rule) -> BTreeSet<KindName<'_>> {
    rule.watches().map(watched_kind).chain(rule.allow.iter().map(allowed_kind)).collect()
}

/// Fails if the rule restricts the namespaces of a kind that has turned out to be cluster-scoped, or watches one that
/// has no watch.
pub fn check_scopes(rule: &Rule, kinds: &Kinds) -> Result<(), RuleError> {
    for watch in rule.watches() {
        let Some(resource) = kinds.get(&watched_kind(watch)) else { continue };
        watch.check_scope(resource)?;
        if !resource.can_watch() {
            return Err(RuleError::invalid(format!("the kind {} cannot be watched", resource.kind))
                .with_hint("use a `schedule`, and `list` it in a plugin"));
        }
    }
    for entry in &rule.allow {
        kinds.get(&allowed_kind(entry)).map_or(Ok(()), |resource| entry.check_scope(resource))?;
    }
    Ok(())
}

/// Returns the least permissions with which `rule` can do all that its text shows. Its Secrets and the ConfigMaps
/// of its plugins are in `namespace`.
pub fn required_by(rule: &Rule, kinds: &Kinds, namespace: &str) -> Permissions {
    if literals(rule).any(Literal::records_event) {
        return required_with_events(rule, kinds, namespace);
    }
    minimize(&(&for_watches_and_allow_entries(rule, kinds) | &for_references(rule, namespace)))
}

/// Like [`required_by`], with the permission to create Events on the watched objects. A rule's text does not
/// show whether its plugins return `kubeEvent`.
pub(super) fn required_with_events(rule: &Rule, kinds: &Kinds, namespace: &str) -> Permissions {
    let mut permissions = &for_watches_and_allow_entries(rule, kinds) | &for_references(rule, namespace);
    for watched in rule.watches().filter_map(|watch| watched_by(watch, kinds)) {
        // The Events of cluster-scoped objects are created in `default`.
        let namespaces = if watched.resource.namespaced { watched.namespaces } else { Some(vec!["default".into()]) };
        permissions.extend(ResourceScope::core("Event", namespaces).permissions(&["create"]));
    }
    minimize(&permissions)
}

fn for_references(rule: &Rule, namespace: &str) -> Permissions {
    let names = rule.secrets().map(|reference| &reference.name).chain(&rule.pull_secrets).cloned().collect();
    let secrets = ResourceScope::core("Secret", Some(vec![namespace.to_owned()])).named(Some(names));
    &secrets.permissions(&["get"]) | &plugin_config_maps(rule, namespace).permissions(&["get"])
}

fn plugin_config_maps(rule: &Rule, namespace: &str) -> ResourceScope {
    let names = rule.plugin_config_maps.iter().cloned().collect();
    ResourceScope::core("ConfigMap", Some(vec![namespace.to_owned()])).named(Some(names))
}

/// Returns what lets a change to a plugin's ConfigMap load at once. Without it the ConfigMap is polled.
pub fn for_plugin_watches(rule: &Rule, namespace: &str) -> Permissions {
    plugin_config_maps(rule, namespace).permissions(&["watch"])
}

fn for_watches_and_allow_entries(rule: &Rule, kinds: &Kinds) -> Permissions {
    let mut permissions = Permissions::new();
    for watch in rule.watches() {
        let Some(watched) = watched_by(watch, kinds) else { continue };
        // `resourceNames` authorizes a list or a watch only if its field selector has `metadata.name`.
        let names = watch.field_selector.only_name().map(|name| vec![name]);
        permissions.extend(watched.named(names).permissions(LIST_AND_WATCH));
        if watched.resource.namespaced && !watch.namespace_selector.is_empty() {
            permissions.extend(ResourceScope::core("Namespace", None).permissions(LIST_AND_WATCH));
        }
        if rule.finalizer {
            permissions.extend(watched.permissions(&["patch"]));
        }
    }
    let written = namespaces_written(rule, kinds);
    for entry in &rule.allow {
        if let Some(resource) = kinds.get(&allowed_kind(entry)) {
            permissions
                .extend(entry.verbs.iter().flat_map(|verb| for_verb(entry, *verb, resource, written.as_deref())));
        }
    }
    permissions
}

/// Returns a note for each exclusion that [`required_by`] has to grant all the same, since RBAC can only add.
pub fn unexpressed_exclusions(rule: &Rule, kinds: &Kinds) -> BTreeSet<String> {
    let required = for_watches_and_allow_entries(rule, kinds);
    let of_watches = rule.watches().map(|watch| (watched_kind(watch), &watch.namespaces, &watch.names));
    let of_entries = rule.allow.iter().map(|entry| (allowed_kind(entry), &entry.namespaces, &entry.names));
    let mut notes = BTreeSet::new();
    for (kind, namespaces, names) in of_watches.chain(of_entries) {
        let Some(resource) = kinds.get(&kind) else { continue };
        let granted =
            || required.iter().filter(|granted| granted.plural == resource.plural && granted.group == resource.group());
        let mut exclusions = Vec::new();
        if namespaces.exact().is_none() && granted().any(|granted| granted.namespace.is_none()) {
            exclusions.extend(namespaces.exclusions());
        }
        if granted().any(|granted| granted.name.is_none()) {
            exclusions.extend(names.exclusions());
        }
        if !exclusions.is_empty() {
            notes.insert(format!(
                "rule `{}`: RBAC cannot express the exclusion {}, so the roles cover those {} too; the host applies it",
                rule.name,
                exclusions.join(", "),
                resource.qualified_plural()
            ));
        }
    }
    notes
}

/// Returns what `run --configmaps` needs in the host's own namespace.
pub fn for_config_maps(namespace: &str) -> Permissions {
    let here = |kind| ResourceScope::core(kind, Some(vec![namespace.to_owned()]));
    &here("ConfigMap").permissions(LIST_AND_WATCH) | &here("Event").permissions(&["create"])
}

/// Returns what `run --custom-resources` needs, other than to impersonate.
pub fn for_custom_resources() -> Permissions {
    let rules = ResourceScope::new(rule_resource(), None);
    let status = ResourceScope { subresource: "status".to_owned(), ..rules.clone() };
    let namespaces = ResourceScope::new(Resource::assume("v1", "Namespace", false), None);
    let all = [
        rules.permissions(&["get", "list", "watch", "patch"]),
        status.permissions(&["patch"]),
        namespaces.permissions(&["get"]),
    ];
    all.into_iter().flatten().collect()
}

/// Returns what a host needs to act as the accounts with this name, in one namespace or in all.
pub fn for_impersonation(name: &str, namespace: Option<&str>) -> Permissions {
    let accounts = ResourceScope::core("ServiceAccount", namespace.map(|namespace| vec![namespace.to_owned()]));
    accounts.named(Some(vec![name.to_owned()])).permissions(&["impersonate"])
}

/// Returns what replicas need in their own namespace. Any rule's label can add a shard, so the
/// names of the Leases are not known in advance.
pub fn for_leases(namespace: &str) -> Permissions {
    let leases = Resource::assume("coordination.k8s.io/v1", "Lease", true);
    ResourceScope::new(leases, Some(vec![namespace.to_owned()])).permissions(&["get", "create", "update"])
}

fn watched_by(watch: &Watch, kinds: &Kinds) -> Option<ResourceScope> {
    Some(ResourceScope::new(kinds.get(&watched_kind(watch))?.clone(), watch.namespaces.exact()))
}

/// Returns the only namespaces that the rule can write in, if its text proves that. It does if every source is
/// a watch of named namespaces, and every action is literal and stays in its event's namespace.
fn namespaces_written(rule: &Rule, kinds: &Kinds) -> Option<Vec<String>> {
    let stays_in_namespace = |trigger: &Trigger| matches!(&trigger.kind, TriggerKind::Actions(all) if all.iter().all(Literal::stays_in_namespace));
    let has_events_without_object =
        rule.delivery.batch.is_some() || rule.sources.iter().any(|source| source.watch().is_none());
    if has_events_without_object || !rule.triggers.iter().all(stays_in_namespace) {
        return None;
    }
    let watched: Option<Vec<_>> = rule.watches().map(|watch| watched_by(watch, kinds)?.namespaces).collect();
    Some(watched?.concat())
}

fn for_verb(entry: &Allow, verb: Verb, resource: &Arc<Resource>, written: Option<&[String]>) -> Permissions {
    let mut namespaces = entry.namespaces.exact();
    if namespaces.is_none() && matches!(verb, Verb::Create | Verb::Apply | Verb::Patch | Verb::Delete | Verb::Evict) {
        namespaces = written.map(|all| all.iter().filter(|name| entry.namespaces.matches(name)).cloned().collect());
    }
    // A list, a watch and a POST have no name in their path, so `resourceNames` would refuse them.
    let any = ResourceScope::new(resource.clone(), namespaces);
    let named = any.named(entry.names.exact());
    let subresource = |name: &str| ResourceScope { subresource: name.to_owned(), ..named.clone() };
    match verb {
        Verb::Get => named.permissions(&["get"]),
        Verb::List if !resource.can_watch() => any.permissions(&["list"]),
        Verb::List => any.permissions(LIST_AND_WATCH),
        Verb::Create => any.permissions(&["create"]),
        Verb::Apply => named.permissions(&["create", "patch"]),
        Verb::Patch if entry.subresources.is_empty() => named.permissions(&["patch"]),
        Verb::Patch => entry.subresources.iter().flat_map(|name| subresource(name).permissions(&["patch"])).collect(),
        Verb::Delete => named.permissions(&["delete"]),
        Verb::Evict => subresource("eviction").permissions(&["create"]),
        Verb::Logs => subresource("log").permissions(&["get"]),
        Verb::Own => &any.permissions(LIST_AND_WATCH) | &named.permissions(&["create", "patch", "delete"]),
    }
}
