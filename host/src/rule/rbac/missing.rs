//! Says which rights a rule lacks, and how to give them.

use std::collections::BTreeMap;

use super::{Permissions, Subject, manifest};
use crate::util::text;

const MOST_NAMED: usize = 10;

#[derive(Clone, Debug, PartialEq)]
pub struct MissingPermissions {
    pub message: String,
    /// `None` if the server would not say who we are.
    pub manifest: Option<String>,
}

impl MissingPermissions {
    pub fn new(rule: &str, subject: Option<&Subject>, needed: &Permissions, missing: &Permissions) -> Self {
        let who = subject.map_or_else(|| "the current user".to_owned(), Subject::to_string);
        let mut message = format!("{} may not {}", text::one_line(&who), list(missing));
        if missing.iter().any(|right| right.namespaced && right.namespace.is_none()) {
            message += "; all namespaces take a ClusterRole, and a Role is enough only where the rule lists its `namespaces` without globs";
        }
        // Whole roles, so that applying one over an earlier fix takes nothing away.
        let is_short = |place: &Option<String>| missing.iter().any(|right| right.namespace == *place);
        let granted = needed.iter().filter(|right| is_short(&right.namespace)).cloned().collect();
        let manifest =
            subject.and_then(|subject| manifest(&granted, subject, &format!("{}:{rule}", subject.role_name())).ok());
        if manifest.is_none() {
            message += "; `kreflex rbac` prints the roles to grant";
        }
        Self { message, manifest }
    }
}

/// `list or watch pods in the namespace a, nor create events in the namespace a`
fn list(missing: &Permissions) -> String {
    let mut verbs: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    missing.iter().for_each(|right| verbs.entry(right.object()).or_default().push(right.verb));
    let mut parts: Vec<_> =
        verbs.iter().take(MOST_NAMED).map(|(object, verbs)| format!("{} {object}", verbs.join(" or "))).collect();
    if verbs.len() > MOST_NAMED {
        parts.push(format!("reach {} more", verbs.len() - MOST_NAMED));
    }
    parts.join(", nor ")
}
