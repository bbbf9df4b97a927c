//! With which logins a rule pulls, and where it may go.

use std::str::FromStr;

use reqwest::Url;
use serde_json::{Value, json};

use super::Reference;
use crate::util::{digest, url_path};

#[derive(Clone, Default)]
pub struct Access {
    /// `None` for the logins of the user that kreflex runs as.
    pub logins: Option<Logins>,
    /// `None` for any registry.
    pub registries: Option<Vec<Repositories>>,
}

/// The logins of a rule's `imagePullSecrets`.
#[derive(Clone)]
pub struct Logins {
    /// The user that has read them.
    owner: String,
    pub(super) auths: Value,
}

impl Logins {
    /// `configs` are the contents of `.dockerconfigjson`, of which the first wins. Only their `auths` count, as the
    /// other fields name programs to run.
    pub fn new(owner: String, configs: &[Value]) -> Self {
        let entries = configs.iter().rev().filter_map(|config| config["auths"].as_object()).flatten();
        Self { owner, auths: Value::Object(entries.map(|(key, entry)| (key.clone(), entry.clone())).collect()) }
    }

    /// A cached plugin is found again only with the same scope, so that no digest leads to another's private plugin.
    pub(super) fn cache_scope(&self) -> String {
        digest::id(&[&json!([self.owner, self.auths]).to_string()])
    }
}

/// A registry, or the repositories under a path in it, as in `registry.example/plugins/`.
#[derive(Clone, Debug, PartialEq, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct Repositories(Url);

impl FromStr for Repositories {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let address = text.trim().strip_prefix("oci://").unwrap_or(text.trim());
        let is_plain = !address.contains("//") && !address.contains(['*', '?', '#', '@']);
        let url = Url::parse(&format!("https://{address}")).ok().filter(|url| is_plain && !url.path().contains(':'));
        url.map(Self).ok_or_else(|| {
            format!("`{text}` is not a registry; write a host and any path, such as registry.example/plugins/")
        })
    }
}

impl TryFrom<String> for Repositories {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl Repositories {
    pub fn contains(&self, reference: &Reference) -> bool {
        Url::parse(&format!("https://{}", reference.host)).is_ok_and(|registry| self.has(&registry, &reference.name))
    }

    /// The scheme is not compared, since a registry on loopback may use either.
    fn has(&self, server: &Url, path: &str) -> bool {
        (server.host(), server.port()) == (self.0.host(), self.0.port()) && url_path::is_within(path, self.0.path())
    }
}

impl Access {
    /// Whether a pull of `reference` from the API at `root` may follow a redirect to `url`, or ask it for a token.
    pub(super) fn may_reach(&self, url: &Url, root: &Url, reference: &Reference) -> bool {
        let Some(registries) = &self.registries else { return true };
        if url.origin() != root.origin() {
            return registries.iter().any(|listed| listed.has(url, url.path()));
        }
        // The registry has its token service and its storage anywhere but under another repository's name.
        match url.path().strip_prefix("/v2/") {
            Some(path) if path.contains("/manifests/") || path.contains("/blobs/") => {
                url_path::is_within(path, &reference.name) || registries.iter().any(|listed| listed.has(url, path))
            }
            _ => !url_path::has_parent_segment(url.path()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repositories_are_compared_by_host_port_and_segments() {
        let listed: Repositories = "Registry.example/plugins/".parse().unwrap();
        for (reference, expected) in [
            ("registry.example/plugins/a:1", true),
            ("REGISTRY.example:443/plugins/a/b", true),
            ("registry.example/plugins-of-others/a", false),
            ("registry.example:5000/plugins/a", false),
            ("registry.example.evil.example/plugins/a", false),
        ] {
            assert_eq!(listed.contains(&format!("oci://{reference}").parse().unwrap()), expected, "{reference}");
        }
        for text in ["", "https://registry.example", "*.example", "a@registry.example", "registry.example/a:1"] {
            assert!(text.parse::<Repositories>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_pull_goes_only_where_the_list_says() {
        let registries = ["registry.example/plugins", "storage.example/blobs"].map(|text| text.parse().unwrap());
        let access = Access { logins: None, registries: Some(registries.into()) };
        let root = "https://registry.example/v2/".parse().unwrap();
        let reference = "oci://registry.example/plugins/a".parse().unwrap();
        for (url, expected) in [
            ("https://registry.example/token", true),
            ("https://registry.example/v2/plugins/b/blobs/sha256:0", true),
            ("https://registry.example/v2/private/a/manifests/1", false),
            ("https://storage.example/blobs/0?signature=1", true),
            ("https://storage.example/blobs/..%2Fprivate", false),
            ("https://elsewhere.example/blobs/0", false),
        ] {
            assert_eq!(access.may_reach(&url.parse().unwrap(), &root, &reference), expected, "{url}");
        }
    }
}
