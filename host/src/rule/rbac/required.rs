//! Works out the rights that a rule needs, from its text alone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::permission::{Permissions, ResourceScope, least};
use crate::model::kinds::Resource;
use crate::rule::{Allow, Literal, Rule, Trigger, Verb, Watch};

const FOLLOW: &[&str] = &["list", "watch"];

/// An `apiVersion` and a kind, as a rule writes them.
pub type KindName<'a> = (Option<&'a str>, &'a str);
/// What those names mean. A kind that is not here adds no needs.
pub type Kinds<'a> = BTreeMap<KindName<'a>, Arc<Resource>>;

fn watches(rule: &Rule) -> impl Iterator<Item = &Watch> {
    rule.watches()
}

fn literals(rule: &Rule) -> impl Iterator<Item = &Literal> {
    rule.triggers.iter().flat_map(|trigger| match trigger {
        Trigger::Actions(literals) => literals.as_slice(),
        Trigger::Plugin(_) => &[],
    })
}

/// The kinds to look up for [`needs`].
pub fn kinds_of(rule: &Rule) -> BTreeSet<KindName<'_>> {
    let watched = watches(rule).map(|watch| (watch.api_version(), watch.kind.as_str()));
    watched.chain(rule.allow.iter().map(|entry| (entry.api_version(), entry.kind.as_str()))).collect()
}

/// `records_events` says that a plugin has been seen to return `kubeEvent`, which no rule's text shows.
pub fn needs(rule: &Rule, kinds: &Kinds, records_events: bool) -> Permissions {
    let records_events = records_events || literals(rule).any(Literal::records_event);
    let mut rights = Permissions::new();
    for watch in watches(rule) {
        let Some(watched) = watched_by(watch, kinds) else { continue };
        // The server takes a list or a watch to be about one name only if its field selector says so.
        let only = watch.field_selector.only_name().map(|name| vec![name]);
        rights.extend(watched.named(only).rights(FOLLOW));
        if watched.resource.namespaced && !watch.namespace_selector.is_empty() {
            rights.extend(ResourceScope::core("Namespace", None).rights(FOLLOW));
        }
        if rule.finalizer {
            rights.extend(watched.rights(&["patch"]));
        }
        if records_events {
            let places = if watched.resource.namespaced { watched.namespaces } else { Some(vec!["default".into()]) };
            rights.extend(ResourceScope::core("Event", places).rights(&["create"]));
        }
    }
    let written = namespaces_written(rule, kinds);
    for entry in &rule.allow {
        if let Some(resource) = kinds.get(&(entry.api_version(), &entry.kind)) {
            rights.extend(entry.verbs.iter().flat_map(|verb| for_verb(entry, *verb, resource, written.as_deref())));
        }
    }
    least(&rights)
}

/// What `run --configmaps` needs in the host's own namespace.
pub fn for_config_maps(namespace: &str) -> Permissions {
    let here = |kind| ResourceScope::core(kind, Some(vec![namespace.to_owned()]));
    &here("ConfigMap").rights(FOLLOW) | &here("Event").rights(&["create"])
}

/// What replicas need in their own namespace. Labels name the shards, so the Leases cannot be named.
pub fn for_leases(namespace: &str) -> Permissions {
    let leases = Resource::assume("coordination.k8s.io/v1", "Lease", true);
    ResourceScope::new(leases, Some(vec![namespace.to_owned()])).rights(&["get", "create", "update"])
}

fn watched_by(watch: &Watch, kinds: &Kinds) -> Option<ResourceScope> {
    Some(ResourceScope::new(kinds.get(&(watch.api_version(), &watch.kind))?.clone(), watch.namespaces.exact()))
}

/// The only namespaces that the rule can write in, if its text proves that there are such: it
/// has no source but watches of named ones, and only literal actions that stay in their event's.
fn namespaces_written(rule: &Rule, kinds: &Kinds) -> Option<Vec<String>> {
    let stays =
        |trigger: &Trigger| matches!(trigger, Trigger::Actions(all) if all.iter().all(Literal::stays_in_namespace));
    if rule.sources.iter().any(|source| source.watch().is_none()) || !rule.triggers.iter().all(stays) {
        return None;
    }
    let watched: Option<Vec<_>> = watches(rule).map(|watch| watched_by(watch, kinds)?.namespaces).collect();
    Some(watched?.concat())
}

fn for_verb(entry: &Allow, verb: Verb, resource: &Arc<Resource>, written: Option<&[String]>) -> Permissions {
    let mut namespaces = entry.namespaces.exact();
    if namespaces.is_none() && matches!(verb, Verb::Create | Verb::Apply | Verb::Patch | Verb::Delete) {
        namespaces = written.map(|all| all.iter().filter(|name| entry.namespaces.matches(name)).cloned().collect());
    }
    // A list, a watch and a POST have no name in their path, so `resourceNames` would refuse them.
    let any = ResourceScope::new(resource.clone(), namespaces);
    let named = any.named(entry.names.exact());
    match verb {
        Verb::Get => named.rights(&["get"]),
        Verb::List => any.rights(FOLLOW),
        Verb::Create => any.rights(&["create"]),
        Verb::Apply => named.rights(&["create", "patch"]),
        Verb::Patch if entry.subresources.is_empty() => named.rights(&["patch"]),
        Verb::Patch => {
            let part = |name: &String| ResourceScope { subresource: name.clone(), ..named.clone() }.rights(&["patch"]);
            entry.subresources.iter().flat_map(part).collect()
        }
        Verb::Delete => named.rights(&["delete"]),
        Verb::Own => &any.rights(FOLLOW) | &named.rights(&["create", "patch", "delete"]),
    }
}
