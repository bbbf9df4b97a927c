//! Reports which permissions a rule lacks, and how to grant them.

use std::collections::{BTreeMap, BTreeSet};

use super::required::watched_kind;
use super::{Kinds, Permissions, Subject, manifest};
use crate::model::kinds::Resource;
use crate::model::names::ServiceAccount;
use crate::model::object::finalizer_of;
use crate::rule::Rule;
use crate::util::text;

/// How many resources a message names before it only counts the rest.
const MAX_LISTED_RESOURCES: usize = 10;

#[derive(Clone, Debug, PartialEq)]
pub struct MissingPermissions {
    pub message: String,
    /// Roles and bindings that grant the permissions. `None` if the subject is unknown.
    pub manifest: Option<String>,
    /// The whole rule waits, as when one of them is not confined to a namespace.
    pub(super) stops_rule: bool,
    /// The namespaces in which any is missing.
    pub(super) namespaces: BTreeSet<String>,
    /// The namespaces whose events wait, as when a permission to write is missing there.
    pub(super) held_namespaces: BTreeSet<String>,
}

impl MissingPermissions {
    /// For a rule that asks for what no role can express.
    pub(super) fn ungrantable(message: String) -> Self {
        Self {
            message,
            manifest: None,
            stops_rule: true,
            namespaces: BTreeSet::new(),
            held_namespaces: BTreeSet::new(),
        }
    }

    /// For a rule that acts as `account`, whose permissions are revoked to stop it.
    pub(super) fn hold_all_of(&mut self, account: &ServiceAccount) {
        self.stops_rule |= self.namespaces.contains(&account.namespace);
        self.held_namespaces.clone_from(&self.namespaces);
    }

    pub fn new(rule: &str, subject: Option<&Subject>, required: &Permissions, missing: &Permissions) -> Self {
        let who = subject.map_or_else(|| "the current user".to_owned(), Subject::to_string);
        let mut message = format!("{} may not {}", text::one_line(&who), list(missing));
        if missing.iter().any(|permission| permission.namespaced && permission.namespace.is_none()) {
            message += "; all namespaces take a ClusterRole, and a Role is enough only where the rule lists its `namespaces` without globs";
        }
        // Each role is complete for its namespace, so applying it over an earlier fix revokes nothing.
        let lacks_any_in =
            |namespace: &Option<String>| missing.iter().any(|permission| permission.namespace == *namespace);
        let granted = required.iter().filter(|permission| lacks_any_in(&permission.namespace)).cloned().collect();
        let manifest = subject.and_then(|subject| {
            manifest(&granted, subject, &format!("{}:{}", subject.role_name(), rule.replace('/', ":"))).ok()
        });
        if manifest.is_none() {
            message += "; `kreflex rbac` prints the roles to grant";
        }
        let writes = missing.iter().filter(|permission| !permission.is_read());
        Self {
            message,
            manifest,
            stops_rule: lacks_any_in(&None),
            namespaces: missing.iter().filter_map(|permission| permission.namespace.clone()).collect(),
            held_namespaces: writes.filter_map(|permission| permission.namespace.clone()).collect(),
        }
    }
}

/// Returns text such as `list or watch pods in the namespace a, nor create events in the namespace a`
fn list(missing: &Permissions) -> String {
    let mut verbs: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for permission in missing {
        verbs.entry(permission.target()).or_default().push(permission.verb);
    }
    let mut parts: Vec<_> = verbs
        .iter()
        .take(MAX_LISTED_RESOURCES)
        .map(|(target, verbs)| format!("{} {target}", verbs.join(" or ")))
        .collect();
    if verbs.len() > MAX_LISTED_RESOURCES {
        parts.push(format!("reach {} more", verbs.len() - MAX_LISTED_RESOURCES));
    }
    parts.join(", nor ")
}

/// Returns what an operator must do if the permissions are missing because their namespace is being deleted.
pub(super) fn namespace_advice(rule: &Rule, kinds: &Kinds, required: &Permissions, missing: &Permissions) -> String {
    let mut advice = String::new();
    let lacks_any_in = |namespace: &Option<String>| missing.iter().any(|permission| permission.namespace == *namespace);
    if lacks_any_in(&None) {
        return advice;
    }
    if required.iter().any(|permission| !lacks_any_in(&permission.namespace)) {
        advice += "; other namespaces are still served, and one that has been deleted can be taken out of the rule";
    }
    let mut commands = BTreeSet::new();
    for resource in rule.watches().filter(|_| rule.finalizer).filter_map(|watch| kinds.get(&watched_kind(watch))) {
        for permission in missing {
            if let Some(namespace) = &permission.namespace
                && (permission.verb, permission.group.as_str(), &permission.plural)
                    == ("patch", resource.group(), &resource.plural)
            {
                let Resource { kind, api_version, .. } = &**resource;
                commands.insert(format!(
                    "`kreflex release {} --kind {kind} --api-version {api_version} --namespace {namespace}`",
                    rule.name
                ));
            }
        }
    }
    if !commands.is_empty() {
        let commands: Vec<_> = commands.into_iter().take(MAX_LISTED_RESOURCES).collect();
        advice += &format!(
            "; the finalizer {} keeps such a namespace from finishing its deletion, and {} takes it off without the cleanup",
            finalizer_of(&rule.name),
            commands.join(" or ")
        );
    }
    advice
}
