//! Builds API paths. Every part is escaped, so that no name can lead to another resource. This is a security boundary,
//! because names come from plugins.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::model::kinds::Resource;
use crate::util::text;

const MAX_SEGMENT_BYTES: usize = 1024;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

#[derive(Clone, Debug)]
pub struct Url(String);

impl Url {
    pub fn root(path: &'static str) -> Self {
        Self(path.to_owned())
    }

    pub fn api(api_version: &str) -> Self {
        let root = Self::root(if api_version.contains('/') { "/apis" } else { "/api" });
        api_version.split('/').fold(root, Self::join)
    }

    pub(super) fn schema(api_version: &str) -> Self {
        Self(format!("/openapi/v3{}", Self::api(api_version).0))
    }

    pub fn collection(resource: &Resource, namespace: Option<&str>) -> Self {
        let mut url = Self::api(&resource.api_version);
        if resource.namespaced
            && let Some(namespace) = namespace
        {
            url = url.join("namespaces").join(namespace);
        }
        url.join(&resource.plural)
    }

    pub fn join(mut self, segment: &str) -> Self {
        self.0.push('/');
        self.0.extend(utf8_percent_encode(segment, ESCAPED));
        self
    }

    /// Adds a query parameter, unless its value is empty.
    pub fn with(mut self, name: &'static str, value: &str) -> Self {
        if !value.is_empty() {
            self.0.push(if self.0.contains('?') { '&' } else { '?' });
            self.0.push_str(name);
            self.0.push('=');
            self.0.extend(utf8_percent_encode(value, ESCAPED));
        }
        self
    }

    /// Returns the group and version in the path of a custom or grouped resource. A discovery document has none.
    pub(super) fn group_version(&self) -> Option<&str> {
        let path = self.0.strip_prefix("/apis/")?;
        let (end, _) = path.match_indices('/').nth(1)?;
        Some(&path[..end])
    }

    /// Returns the namespace in the path of a namespaced resource.
    pub(super) fn namespace(&self) -> Option<&str> {
        let (_, rest) = self.0.split_once("/namespaces/")?;
        let (namespace, _) = rest.split_once('/')?;
        Some(namespace)
    }

    pub(super) fn is_of_secrets(&self) -> bool {
        let rest = self.0.strip_prefix("/api/v1/namespaces/").and_then(|rest| rest.split(['/', '?']).nth(1));
        rest == Some("secrets")
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Checks that a name is safe as one segment of a path. Escaping is not enough, because the server decodes a path
/// before routing it.
pub fn check_segment(what: &str, segment: &str) -> Result<(), String> {
    if ["", ".", ".."].contains(&segment) || segment.contains(['/', '%']) || segment.len() > MAX_SEGMENT_BYTES {
        return Err(format!("`{}` is not a valid {what}", text::clip(segment, 100)));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_selectors_are_escaped() {
        let url = Url::collection(&Resource::assume("apps/v1", "Deployment", true), Some("a?b"))
            .join("c#d")
            .with("labelSelector", "x=y&watch=1");
        assert_eq!(url.as_str(), "/apis/apps/v1/namespaces/a%3Fb/deployments/c%23d?labelSelector=x%3Dy%26watch%3D1");
        assert!(["", "..", "a/status", "%2e"].iter().all(|name| check_segment("name", name).is_err()));
    }
}
