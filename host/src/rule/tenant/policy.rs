//! The tenant policy: what the Rule objects of each namespace may reach and use.

use std::path::Path;

use reqwest::Url;
use serde::Deserialize;

use crate::plugin::oci::{Reference, Repositories};
use crate::rule::glob::non_empty;
use crate::rule::spec::LimitsSpec;
use crate::rule::watch::check_namespaces;
use crate::rule::yaml::{self, Located, or_empty};
use crate::rule::{Delivery, Diagnostic, ErrorCode, Globs, RuleError, has_login};
use crate::util::units::{Period, Size};
use crate::util::{text_file, url_path};

/// A whole `--tenant-policy` file.
#[derive(Default, PartialEq)]
pub struct TenantPolicies(Vec<TenantPolicy>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PolicyDocument {
    #[serde(deserialize_with = "or_empty")]
    tenants: Vec<Located<TenantPolicy>>,
}

/// One entry. The default is for a namespace that none matches.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TenantPolicy {
    #[serde(deserialize_with = "non_empty")]
    namespaces: Globs,
    #[serde(default, deserialize_with = "or_empty")]
    endpoints: Vec<Address>,
    #[serde(default, deserialize_with = "or_empty")]
    pub registries: Vec<Repositories>,
    #[serde(default, deserialize_with = "or_empty")]
    pub max: Ceilings,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Ceilings {
    /// For the namespace.
    pub rules: usize,
    pub timeout: Period,
    pub memory: Size,
    pub concurrency: usize,
    /// For the namespace.
    pub store: Size,
}

impl Default for Ceilings {
    fn default() -> Self {
        let LimitsSpec { timeout, memory } = LimitsSpec::default();
        Self { rules: 500, timeout, memory, concurrency: Delivery::default().concurrency, store: Size(128 << 20) }
    }
}

/// A server, and the path under which a tenant may call it.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
struct Address(Url);

impl TryFrom<String> for Address {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let url = Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("an endpoint must start with http:// or https://")?;
        if text.contains('*') || has_login(&url) || url.query().is_some() || url.fragment().is_some() {
            return Err("an endpoint is a scheme, a host and a path, with no wildcard, user or query");
        }
        Ok(Self(url))
    }
}

impl TenantPolicies {
    pub const MAX_BYTES: usize = 1 << 20;

    pub fn parse(file: &Path, bytes: &[u8]) -> Result<Self, Diagnostic> {
        let text = text_file::read(bytes).map_err(|_| Diagnostic::not_utf8(file, bytes))?;
        let documents = yaml::documents(file, &text);
        let [document] = &documents[..] else {
            let error = RuleError::invalid("a tenant policy is one YAML document");
            return Err(Diagnostic::in_file(file, error.with_hint("write `tenants: []` to allow nothing")));
        };
        let mut entries = Vec::new();
        for Located { value, line } in document.parse::<PolicyDocument>()?.tenants {
            value.check().map_err(|error| document.diagnostic(line, error))?;
            entries.push(value);
        }
        Ok(Self(entries))
    }

    pub fn of(&self, namespace: &str) -> TenantPolicy {
        self.0.iter().find(|entry| entry.namespaces.matches(namespace)).cloned().unwrap_or_default()
    }
}

impl TenantPolicy {
    fn check(&self) -> Result<(), RuleError> {
        check_namespaces(&self.namespaces)?;
        let Ceilings { timeout, memory, concurrency, .. } = self.max;
        LimitsSpec { timeout, memory }.check()?;
        Delivery { concurrency, ..Delivery::default() }.check()
    }

    /// The error does not show `url`, which may be a secret.
    pub fn check_address(&self, field: &str, url: &Url) -> Result<(), RuleError> {
        let covers = |Address(listed): &Address| {
            listed.origin() == url.origin() && url_path::is_within(url.path(), listed.path())
        };
        if self.endpoints.iter().any(covers) {
            return Ok(());
        }
        Err(not_listed(format!("its `{field}`"), "endpoints").at_word(field))
    }

    pub fn check_registry(&self, reference: &Reference) -> Result<(), RuleError> {
        if self.registries.iter().any(|listed| listed.contains(reference)) {
            return Ok(());
        }
        Err(not_listed(reference.repository(), "registries").at_word(reference.repository()))
    }

    pub fn has_endpoints(&self) -> bool {
        !self.endpoints.is_empty()
    }
}

pub(super) fn not_listed(subject: String, list: &str) -> RuleError {
    let message = format!("{subject} is not among the `{list}` that the tenant policy lists for this namespace");
    RuleError::new(ErrorCode::Policy, message).with_hint("ask the host's operator to add it to --tenant-policy")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<TenantPolicies, String> {
        TenantPolicies::parse(Path::new("policy.yaml"), text.as_bytes()).map_err(|error| error.to_string())
    }

    #[test]
    fn addresses_are_compared_after_parsing() {
        let policy = parse("tenants: [{namespaces: [a], endpoints: ['https://hooks.example/services/']}]").unwrap();
        for (url, expected) in [
            ("https://hooks.example/services", true),
            ("https://user@HOOKS.example:443/services/a?b=c", true),
            ("https://hooks.example/services-of-others", false),
            ("https://hooks.example//services/a", false),
            ("https://hooks.example/services/../admin", false),
            ("https://hooks.example/services/%2e%2e/admin", false),
            ("https://hooks.example/services/..%2Fadmin", false),
            ("https://hooks.example/services/..;/admin", false),
            ("https://hooks.example.evil.example/services/", false),
            ("https://hooks.example@evil.example/services/", false),
            ("https://hooks.example:8443/services/", false),
            ("http://hooks.example/services/", false),
        ] {
            assert_eq!(policy.of("a").check_address("url", &url.parse().unwrap()).is_ok(), expected, "{url}");
        }
    }

    #[test]
    fn the_first_entry_that_matches_applies() {
        let text = "\u{feff}---\r\ntenants:\r\n- {namespaces: [team-a], max: {rules: 1}}\r\n- {namespaces: [team-*], max: {rules: 2}}\r\n---\r\n";
        let policies = parse(text).unwrap();
        assert_eq!(["team-a", "team-b", "other"].map(|name| policies.of(name).max.rules), [1, 2, 500]);
    }

    #[test]
    fn a_restriction_that_cannot_be_applied_is_refused() {
        for (text, word) in [
            ("", "tenants: []"),
            ("tenants: [{endpoints: []}]", "`namespaces` is missing"),
            ("tenants: [{namespaces: []}]", "empty"),
            ("tenants: [{namespaces: [a], max: {rule: 1}}]", "did you mean `rules`"),
            ("tenants: [{namespaces: [a], max: {concurrency: 0}}]", "from 1"),
            ("tenants: [{namespaces: [a], endpoints: [hooks.example]}]", "https://"),
            ("tenants: [{namespaces: [a], endpoints: ['https://*.example']}]", "wildcard"),
            ("tenants: [{namespaces: [a], endpoints: ['https://a.example/?team=a']}]", "query"),
        ] {
            let error = parse(text).err().unwrap();
            assert!(error.contains(word), "{error}");
        }
    }
}
