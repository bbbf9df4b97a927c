//! Writes rights as Roles and bindings.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_saphyr::{DoubleQuoted, FlowSeq};

use super::permission::Permission;
use super::{Permissions, Subject};

const GROUP: &str = "rbac.authorization.k8s.io";
const API_VERSION: &str = "rbac.authorization.k8s.io/v1";

/// Always quoted: kubectl reads YAML 1.1, in which names such as `no` and `1_0` are not strings.
type Text = DoubleQuoted<String>;
type Texts = FlowSeq<Vec<Text>>;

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
    name: Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<Text>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PolicyRule {
    api_groups: Texts,
    resources: Texts,
    #[serde(skip_serializing_if = "Option::is_none")]
    resource_names: Option<Texts>,
    verbs: Texts,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Reference {
    #[serde(skip_serializing_if = "Option::is_none")]
    api_group: Option<&'static str>,
    kind: &'static str,
    name: Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<Text>,
}

/// A role and its binding, both called `name`, for the cluster and for each namespace that has rights.
/// The same rights always give the same text.
pub fn manifest(rights: &Permissions, subject: &Subject, name: &str) -> anyhow::Result<String> {
    let rights: Vec<_> = rights.iter().collect();
    let mut yaml = String::new();
    for rights in rights.chunk_by(|a, b| a.namespace == b.namespace) {
        let namespace = rights.first().and_then(|right| right.namespace.as_deref());
        let (role, binding) =
            if namespace.is_some() { ("Role", "RoleBinding") } else { ("ClusterRole", "ClusterRoleBinding") };
        let blank = |kind| Document {
            api_version: API_VERSION,
            kind,
            metadata: Metadata { name: text(name), namespace: namespace.map(text) },
            rules: Vec::new(),
            role_ref: None,
            subjects: Vec::new(),
        };
        let role_ref = Some(Reference { api_group: Some(GROUP), kind: role, name: text(name), namespace: None });
        for document in [
            Document { rules: policy(rights), ..blank(role) },
            Document { role_ref, subjects: vec![reference(subject)], ..blank(binding) },
        ] {
            yaml.extend(["---\n", &serde_saphyr::to_string(&document)?]);
        }
    }
    Ok(yaml)
}

fn reference(subject: &Subject) -> Reference {
    match subject {
        Subject::Account(account) => Reference {
            api_group: None,
            kind: "ServiceAccount",
            name: text(&account.name),
            namespace: Some(text(&account.namespace)),
        },
        Subject::User(name) => Reference { api_group: Some(GROUP), kind: "User", name: text(name), namespace: None },
    }
}

/// One entry for each resource and set of names.
fn policy(rights: &[&Permission]) -> Vec<PolicyRule> {
    let mut names_by_verb: BTreeMap<_, BTreeSet<&str>> = BTreeMap::new();
    for right in rights {
        let names = names_by_verb.entry((right.group.as_str(), right.resource(), right.name.is_some(), right.verb));
        names.or_default().extend(right.name.as_deref());
    }
    let mut verbs_by_names: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    for ((group, resource, _, verb), names) in names_by_verb {
        verbs_by_names.entry((group, resource, names)).or_default().push(verb);
    }
    let entries = verbs_by_names.into_iter().map(|((group, resource, names), verbs)| PolicyRule {
        api_groups: texts([group]),
        resources: texts([resource.as_str()]),
        resource_names: (!names.is_empty()).then(|| texts(names)),
        verbs: texts(verbs),
    });
    entries.collect()
}

fn text(text: &str) -> Text {
    DoubleQuoted(text.to_owned())
}

fn texts<'a>(all: impl IntoIterator<Item = &'a str>) -> Texts {
    FlowSeq(all.into_iter().map(text).collect())
}
