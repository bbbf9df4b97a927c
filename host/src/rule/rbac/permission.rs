//! A single RBAC permission, and sets of them.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::model::kinds::Resource;

pub type Permissions = BTreeSet<Permission>;

/// One verb on one resource in one namespace or in the whole cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Permission {
    /// `None` for the whole cluster.
    pub namespace: Option<String>,
    pub group: String,
    pub plural: String,
    /// Empty for the object itself.
    pub subresource: String,
    /// `None` for every object.
    pub name: Option<String>,
    pub verb: &'static str,
    pub namespaced: bool,
}

impl Permission {
    /// Returns the resource as a Role writes it, such as `deployments/scale`.
    pub fn resource(&self) -> String {
        match self.subresource.as_str() {
            "" => self.plural.clone(),
            subresource => format!("{}/{subresource}", self.plural),
        }
    }

    pub fn is_read(&self) -> bool {
        matches!(self.verb, "get" | "list" | "watch")
    }

    /// Describes what the verb applies to, such as `deployments.apps/scale named web in the namespace shop`.
    pub fn target(&self) -> String {
        let prefixed =
            |prefix: &str, text: &str| if text.is_empty() { String::new() } else { format!("{prefix}{text}") };
        let scope = match &self.namespace {
            Some(namespace) => format!("in the namespace {namespace}"),
            None if self.namespaced => "in all namespaces".to_owned(),
            None => "at cluster scope".to_owned(),
        };
        let group = prefixed(".", &self.group);
        let subresource = prefixed("/", &self.subresource);
        let name = prefixed(" named ", self.name.as_deref().unwrap_or_default());
        format!("{}{group}{subresource}{name} {scope}", self.plural)
    }
}

/// Returns `permissions` without those that a wider permission in the set includes.
pub fn minimize(permissions: &Permissions) -> Permissions {
    let is_included = |permission: &Permission| {
        let wider = [(None, None), (None, permission.name.clone()), (permission.namespace.clone(), None)];
        let mut wider = wider.into_iter().map(|(namespace, name)| Permission { namespace, name, ..permission.clone() });
        wider.any(|wider| wider != *permission && permissions.contains(&wider))
    };
    permissions.iter().filter(|permission| !is_included(permission)).cloned().collect()
}

/// Some objects of one kind. `None` stands for all namespaces or all names.
#[derive(Clone)]
pub(super) struct ResourceScope {
    pub resource: Arc<Resource>,
    pub subresource: String,
    pub namespaces: Option<Vec<String>>,
    pub names: Option<Vec<String>>,
}

impl ResourceScope {
    pub fn new(resource: Arc<Resource>, namespaces: Option<Vec<String>>) -> Self {
        let namespaces = if resource.namespaced { namespaces } else { None };
        Self { resource, subresource: String::new(), namespaces, names: None }
    }

    pub fn core(kind: &str, namespaces: Option<Vec<String>>) -> Self {
        Self::new(Resource::assume("v1", kind, true), namespaces)
    }

    pub fn named(&self, names: Option<Vec<String>>) -> Self {
        Self { names, ..self.clone() }
    }

    pub fn permissions(&self, verbs: &[&'static str]) -> Permissions {
        let entries = |list: &Option<Vec<String>>| match list {
            Some(list) => list.iter().cloned().map(Some).collect(),
            None => vec![None],
        };
        let mut permissions = Permissions::new();
        for namespace in entries(&self.namespaces) {
            for name in entries(&self.names) {
                permissions.extend(verbs.iter().map(|verb| Permission {
                    namespace: namespace.clone(),
                    group: self.resource.group().to_owned(),
                    plural: self.resource.plural.clone(),
                    subresource: self.subresource.clone(),
                    name: name.clone(),
                    verb,
                    namespaced: self.resource.namespaced,
                }));
            }
        }
        permissions
    }
}
