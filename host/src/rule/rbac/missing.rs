//! Reports which permissions a rule lacks, and how to grant them.

use std::collections::BTreeMap;

use super::{Permissions, Subject, manifest};
use crate::util::text;

/// How many resources a message names before it only counts the rest.
const MAX_LISTED_RESOURCES: usize = 10;

#[derive(Clone, Debug, PartialEq)]
pub struct MissingPermissions {
    pub message: String,
    /// Roles and bindings that grant the permissions. `None` if the subject is unknown.
    pub manifest: Option<String>,
}

impl MissingPermissions {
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
        let manifest =
            subject.and_then(|subject| manifest(&granted, subject, &format!("{}:{rule}", subject.role_name())).ok());
        if manifest.is_none() {
            message += "; `kreflex rbac` prints the roles to grant";
        }
        Self { message, manifest }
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
