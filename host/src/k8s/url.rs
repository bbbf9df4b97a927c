//! API paths. Every part is escaped, so no name can reach another resource.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::model::kinds::Resource;
use crate::util::text;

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

    pub fn collection(resource: &Resource, namespace: Option<&str>) -> Self {
        let api = Self::api(&resource.api_version);
        match namespace.filter(|_| resource.namespaced) {
            Some(namespace) => api.join("namespaces").join(namespace),
            None => api,
        }
        .join(&resource.plural)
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
            self.0.extend([name, "="].into_iter().chain(utf8_percent_encode(value, ESCAPED)));
        }
        self
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// The server decodes a path before it routes it, so escaping alone would not tame these.
pub fn check_segment(what: &str, segment: &str) -> Result<(), String> {
    if ["", ".", ".."].contains(&segment) || segment.contains(['/', '%']) || segment.len() > 1024 {
        return Err(format!("`{}` is not a valid {what}", text::clip(segment, 100)));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text() {
        let url = Url::collection(&Resource::assume("apps/v1", "Deployment", true), Some("a?b"))
            .join("c#d")
            .with("labelSelector", "x=y&watch=1");
        assert_eq!(url.as_str(), "/apis/apps/v1/namespaces/a%3Fb/deployments/c%23d?labelSelector=x%3Dy%26watch%3D1");
        assert!(["", "..", "a/status", "%2e"].iter().all(|name| check_segment("name", name).is_err()));
    }
}
