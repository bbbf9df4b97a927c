//! Allow entries: what a rule may do in Kubernetes, whatever permissions the host has.

use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;

use super::glob::non_empty;
use super::watch::{check_kind, check_namespaces, cluster_scoped};
use super::{Globs, RuleError};
use crate::model::kinds::{self, Resource};
use crate::model::object::SecretData;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Verb {
    Get,
    List,
    Create,
    Apply,
    Patch,
    Delete,
    Own,
    /// For Pods.
    Evict,
    /// For Pods.
    Logs,
}

impl fmt::Display for Verb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Allow {
    /// A kind, plural or short name, in any letter case.
    pub kind: String,
    /// Needed only where several API groups have the kind.
    #[serde(default)]
    api_version: Option<String>,
    pub verbs: Vec<Verb>,
    /// Defaults to all namespaces. Refused for a cluster-scoped kind.
    #[serde(default, deserialize_with = "non_empty")]
    pub namespaces: Globs,
    /// Defaults to all names.
    #[serde(default, deserialize_with = "non_empty")]
    pub names: Globs,
    /// The subresources that `patch` may write, instead of the object itself. List "" to allow the object too.
    #[serde(default)]
    pub subresources: Vec<String>,
    /// Keeps the values of the Secrets that are read: those of the listed keys, or with `true` all, which a JSON patch
    /// may then read too.
    #[serde(default)]
    pub secret_data: SecretData,
}

/// A request that a rule wants to make, to be checked against its allow entries.
#[derive(Clone, Copy)]
pub struct AccessRequest<'a> {
    pub verb: Verb,
    pub resource: &'a Resource,
    pub namespace: Option<&'a str>,
    /// `None` for a list, whose response is narrowed to the allowed names instead.
    pub name: Option<&'a str>,
    pub subresource: Option<&'a str>,
}

impl Allow {
    pub fn api_version(&self) -> Option<&str> {
        self.api_version.as_deref().filter(|version| !version.is_empty())
    }

    pub fn check(&self) -> Result<(), RuleError> {
        check_kind(self.api_version(), &self.kind)?;
        check_namespaces(&self.namespaces)?;
        self.names.check("names")?;
        if let Some(resource) = kinds::builtin_named(self.api_version(), &self.kind) {
            self.check_scope(&resource)?;
        }
        if !self.subresources.is_empty() && !self.verbs.contains(&Verb::Patch) {
            return Err(RuleError::in_field("subresources", "restricts only the verb `patch`")
                .with_hint("remove it, or use `patch`"));
        }
        if let Some(verb) = self.verbs.iter().find(|verb| matches!(verb, Verb::Evict | Verb::Logs))
            && !kinds::builtin_named(self.api_version(), &self.kind).is_some_and(|resource| resource.is_pod())
        {
            return Err(RuleError::in_field("verbs", format!("lists `{verb}`, which is only for Pods"))
                .with_hint(format!("give it an entry of its own: {{kind: Pod, verbs: [{verb}]}}")));
        }
        if self.verbs.is_empty() {
            return Err(RuleError::in_field("verbs", "is empty")
                .with_hint("list some of get, list, create, apply, patch, delete, own, evict and logs"));
        }
        match self.subresources.iter().find(|name| !name.chars().all(|c| c.is_ascii_alphanumeric())) {
            Some(name) => {
                Err(RuleError::is_not(name, "a subresource").with_hint("write one such as `status` or `scale`"))
            }
            None => Ok(()),
        }
    }

    /// Fails if the entry restricts the namespaces of a kind that has none.
    pub fn check_scope(&self, resource: &Resource) -> Result<(), RuleError> {
        if !resource.namespaced && self.namespaces.restricts() {
            return Err(cluster_scoped("namespaces", resource).with_hint("use `names`, and a watch's `labelSelector`"));
        }
        Ok(())
    }

    /// Whether the entry's kind is this built-in one, which takes no discovery to tell.
    pub fn is_for_builtin(&self, resource: &Resource) -> bool {
        kinds::builtin_named(self.api_version(), &self.kind).is_some_and(|kind| kind.same_kind(resource))
    }

    /// Whether the entry allows `access`. The caller has already matched the kind.
    pub fn covers(&self, access: &AccessRequest) -> bool {
        // `list` implies `get`, since a list shows every object.
        let has_verb =
            self.verbs.contains(&access.verb) || (access.verb == Verb::Get && self.verbs.contains(&Verb::List));
        let has_subresource = match access.subresource {
            None if access.verb != Verb::Patch || self.subresources.is_empty() => true,
            subresource => self.subresources.iter().any(|name| name == subresource.unwrap_or_default()),
        };
        has_verb
            && has_subresource
            && self.check_scope(access.resource).is_ok()
            && access.namespace.is_none_or(|namespace| self.namespaces.matches(namespace))
            && access.name.is_none_or(|name| self.names.matches(name))
    }
}
