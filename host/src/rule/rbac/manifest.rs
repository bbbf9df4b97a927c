//! Writes permissions as Roles and bindings.
//!
//! The types here stand in for those of `k8s-openapi`, whose plain strings cannot be made to serialize in quotes.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_saphyr::{DoubleQuoted, FlowSeq};

use super::permission::Permission;
use super::{Permissions, Subject};
use crate::model::names::ServiceAccount;

const GROUP: &str = "rbac.authorization.k8s.io";
const API_VERSION: &str = "rbac.authorization.k8s.io/v1";

/// Always quoted: kubectl reads YAML 1.1, in which names such as `no` and `1_0` are not strings.
type Quoted = DoubleQuoted<String>;
type QuotedList = FlowSeq<Vec<Quoted>>;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Document {
    api_version: &'static str,
    kind: &'static str,
    metadata: Metadata,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    rules: Vec<PolicyRule>,
    #[serde(skip_serializing_if = "Option::is_none")]
    role_ref: Option<Reference>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    subjects: Vec<Reference>,
}

#[derive(Serialize)]
struct Metadata {
    name: Quoted,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<Quoted>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PolicyRule {
    api_groups: QuotedList,
    resources: QuotedList,
    #[serde(skip_serializing_if = "Option::is_none")]
    resource_names: Option<QuotedList>,
    verbs: QuotedList,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Reference {
    #[serde(skip_serializing_if = "Option::is_none")]
    api_group: Option<&'static str>,
    kind: &'static str,
    name: Quoted,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<Quoted>,
}

/// Returns a role and its binding, both called `name`, for the cluster and for each namespace that has
/// permissions. The same permissions always give the same text.
pub fn manifest(permissions: &Permissions, subject: &Subject, name: &str) -> anyhow::Result<String> {
    let permissions: Vec<_> = permissions.iter().collect();
    let mut yaml = String::new();
    for permissions in permissions.chunk_by(|a, b| a.namespace == b.namespace) {
        let namespace = permissions.first().and_then(|permission| permission.namespace.as_deref());
        let (role, binding) =
            if namespace.is_some() { ("Role", "RoleBinding") } else { ("ClusterRole", "ClusterRoleBinding") };
        let empty = |kind| Document {
            api_version: API_VERSION,
            kind,
            metadata: Metadata { name: quoted(name), namespace: namespace.map(quoted) },
            rules: Vec::new(),
            role_ref: None,
            subjects: Vec::new(),
        };
        let role_ref = Some(Reference { api_group: Some(GROUP), kind: role, name: quoted(name), namespace: None });
        for document in [
            Document { rules: policy_rules(permissions), ..empty(role) },
            Document { role_ref, subjects: vec![reference(subject)], ..empty(binding) },
        ] {
            yaml.extend(["---\n", &serde_saphyr::to_string(&document)?]);
        }
    }
    Ok(yaml)
}

pub fn account_manifest(account: &ServiceAccount) -> anyhow::Result<String> {
    let document = Document {
        api_version: "v1",
        kind: "ServiceAccount",
        metadata: Metadata { name: quoted(&account.name), namespace: Some(quoted(&account.namespace)) },
        rules: Vec::new(),
        role_ref: None,
        subjects: Vec::new(),
    };
    Ok(format!("---\n{}", serde_saphyr::to_string(&document)?))
}

fn reference(subject: &Subject) -> Reference {
    match subject {
        Subject::Account(account) => Reference {
            api_group: None,
            kind: "ServiceAccount",
            name: quoted(&account.name),
            namespace: Some(quoted(&account.namespace)),
        },
        Subject::User(name) => Reference { api_group: Some(GROUP), kind: "User", name: quoted(name), namespace: None },
    }
}

/// Returns one policy rule for each resource and set of names.
fn policy_rules(permissions: &[&Permission]) -> Vec<PolicyRule> {
    let mut names_by_verb: BTreeMap<_, BTreeSet<&str>> = BTreeMap::new();
    for permission in permissions {
        let names = names_by_verb.entry((
            permission.group.as_str(),
            permission.resource(),
            permission.name.is_some(),
            permission.verb,
        ));
        names.or_default().extend(permission.name.as_deref());
    }
    let mut verbs_by_names: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    for ((group, resource, _, verb), names) in names_by_verb {
        verbs_by_names.entry((group, resource, names)).or_default().push(verb);
    }
    let entries = verbs_by_names.into_iter().map(|((group, resource, names), verbs)| PolicyRule {
        api_groups: quoted_list([group]),
        resources: quoted_list([resource.as_str()]),
        resource_names: (!names.is_empty()).then(|| quoted_list(names)),
        verbs: quoted_list(verbs),
    });
    entries.collect()
}

fn quoted(text: &str) -> Quoted {
    DoubleQuoted(text.to_owned())
}

fn quoted_list<'a>(all: impl IntoIterator<Item = &'a str>) -> QuotedList {
    FlowSeq(all.into_iter().map(quoted).collect())
}
