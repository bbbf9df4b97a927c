//! The unit in which rights are needed, reviewed and granted.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::model::kinds::Resource;

pub type Permissions = BTreeSet<Permission>;

/// One verb on one resource in one place.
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
    /// `deployments/scale`, as a Role writes it.
    pub fn resource(&self) -> String {
        match self.subresource.as_str() {
            "" => self.plural.clone(),
            subresource => format!("{}/{subresource}", self.plural),
        }
    }

    pub fn is_read(&self) -> bool {
        matches!(self.verb, "get" | "list" | "watch")
    }

    /// What it applies to, such as `deployments.apps/scale named web in the namespace shop`.
    pub fn object(&self) -> String {
        let after = |lead: &str, text: &str| if text.is_empty() { String::new() } else { format!("{lead}{text}") };
        let place = match &self.namespace {
            Some(namespace) => format!("in the namespace {namespace}"),
            None if self.namespaced => "in all namespaces".to_owned(),
            None => "at cluster scope".to_owned(),
        };
        let (group, subresource) = (after(".", &self.group), after("/", &self.subresource));
        let name = after(" named ", self.name.as_deref().unwrap_or_default());
        format!("{}{group}{subresource}{name} {place}", self.plural)
    }
}

/// Drops the rights that a wider one among them includes.
pub fn least(rights: &Permissions) -> Permissions {
    let is_included = |right: &Permission| {
        let wider = [(None, None), (None, right.name.clone()), (right.namespace.clone(), None)];
        let mut wider = wider.into_iter().map(|(namespace, name)| Permission { namespace, name, ..right.clone() });
        wider.any(|wider| wider != *right && rights.contains(&wider))
    };
    rights.iter().filter(|right| !is_included(right)).cloned().collect()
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
        let namespaces = namespaces.filter(|_| resource.namespaced);
        Self { resource, subresource: String::new(), namespaces, names: None }
    }

    pub fn core(kind: &str, namespaces: Option<Vec<String>>) -> Self {
        Self::new(Resource::assume("v1", kind, true), namespaces)
    }

    pub fn named(&self, names: Option<Vec<String>>) -> Self {
        Self { names, ..self.clone() }
    }

    pub fn rights(&self, verbs: &[&'static str]) -> Permissions {
        let each = |list: &Option<Vec<String>>| match list {
            Some(list) => list.iter().cloned().map(Some).collect(),
            None => vec![None],
        };
        let mut rights = Permissions::new();
        for namespace in each(&self.namespaces) {
            for name in each(&self.names) {
                rights.extend(verbs.iter().map(|verb| Permission {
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
        rights
    }
}
