//! An object as kubectl names it: `deploy/web`, `deployments.apps/web`, or with its namespace `deploy/shop/web`.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::k8s::{Cluster, KindError, check_segment};
use crate::model::kinds::{self, Resource};

#[derive(Clone, Debug, PartialEq)]
pub struct ObjectName {
    /// A kind, plural or short name.
    kind: String,
    /// What follows the first dot: a group, or a version and a group.
    qualifier: Option<String>,
    pub namespace: Option<String>,
    pub name: String,
}

impl FromStr for ObjectName {
    type Err = String;

    /// Also takes `Kind namespace/name`, as kreflex prints it.
    fn from_str(text: &str) -> Result<Self, String> {
        let malformed = || "write KIND/NAME or KIND/NAMESPACE/NAME, such as deploy/shop/web".to_owned();
        let (kind, rest) = text.trim().split_once(['/', ' ']).ok_or_else(malformed)?;
        let (namespace, name) = rest.split_once('/').map_or((None, rest), |(namespace, name)| (Some(namespace), name));
        let (kind, qualifier) = kind.split_once('.').map_or((kind, None), |(kind, rest)| (kind, Some(rest)));
        if kind.is_empty() || name.is_empty() || name.contains('/') || namespace == Some("") {
            return Err(malformed());
        }
        check_segment("name", name)?;
        namespace.map(|namespace| check_segment("namespace", namespace)).transpose()?;
        let qualifier = qualifier.filter(|qualifier| !qualifier.is_empty()).map(str::to_lowercase);
        Ok(Self { kind: kind.to_owned(), qualifier, namespace: namespace.map(str::to_owned), name: name.to_owned() })
    }
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let namespace = self.namespace.as_ref().map(|namespace| format!("{namespace}/")).unwrap_or_default();
        write!(f, "{}/{namespace}{}", self.kind, self.name)
    }
}

impl ObjectName {
    /// Adds the value of `--namespace`.
    pub fn in_namespace(self, flag: Option<String>) -> anyhow::Result<Self> {
        if let (Some(own), Some(flag)) = (&self.namespace, &flag) {
            anyhow::ensure!(own == flag, "{self} is not in the namespace {flag}; give the namespace once");
        }
        Ok(Self { namespace: self.namespace.or(flag), ..self })
    }

    /// Whether the kind means `resource`, as far as that knows its own names.
    pub fn is_of(&self, resource: &Resource) -> bool {
        let group = resource.group();
        let is_group = |qualifier: &str| group == qualifier || group.starts_with(&format!("{qualifier}."));
        let after_version = |qualifier: &str| qualifier.split_once('.').is_some_and(|(_, rest)| rest == group);
        resource.has_name(&self.kind) && self.qualifier.as_deref().is_none_or(|it| is_group(it) || after_version(it))
    }

    pub fn is_builtin(&self) -> bool {
        kinds::builtin().iter().any(|resource| self.is_of(resource))
    }

    pub async fn resolve(&self, cluster: &Cluster) -> anyhow::Result<Arc<Resource>> {
        if self.qualifier.is_some()
            && let Some(resource) = cluster.named_in_groups(&self.kind).await?.iter().find(|it| self.is_of(it))
        {
            return Ok(resource.clone());
        }
        let resource = match cluster.resolve(None, &self.kind).await {
            Err(KindError::Ambiguous(_)) => anyhow::bail!("several API groups have `{0}`; write {0}.GROUP", self.kind),
            resource => resource?,
        };
        anyhow::ensure!(
            self.is_of(&resource),
            "that group has no such kind; did you mean {}?",
            resource.qualified_plural()
        );
        Ok(resource)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kubectls_forms_name_the_same_object() {
        let deployment = Resource::assume("apps/v1", "Deployment", true);
        for text in ["deploy/n/a", "Deployments.apps/n/a", "deployment.v1.apps/n/a", "Deployment n/a"] {
            let name: ObjectName = text.parse().unwrap();
            assert!(name.is_of(&deployment), "{text}");
            assert_eq!((name.namespace.as_deref(), name.name.as_str()), (Some("n"), "a"));
        }
        assert!(!"deploy.batch/a".parse::<ObjectName>().unwrap().is_of(&deployment));
        for text in ["", "pod", "pod/", "/a", "pod//a", "pod/a/b/c", "pod/.."] {
            assert!(text.parse::<ObjectName>().is_err(), "{text}");
        }
    }
}
