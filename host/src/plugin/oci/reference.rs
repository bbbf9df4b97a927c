//! References to plugins in registries: `oci://HOST/NAME[:TAG][@sha256:HEX]`.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use reqwest::Url;

const SCHEME: &str = "oci://";
const DOCKER_HUB: &str = "docker.io";

pub fn is_reference(plugin: &str) -> bool {
    plugin.starts_with(SCHEME)
}

pub(super) fn is_digest(text: &str) -> bool {
    let is_hex = |hex: &str| hex.len() == 64 && hex.bytes().all(|c| matches!(c, b'0'..=b'9' | b'a'..=b'f'));
    text.strip_prefix("sha256:").is_some_and(is_hex)
}

/// A validated reference. Every part is safe to put into a URL without escaping.
#[derive(Clone, Debug)]
pub struct Reference {
    pub(super) host: String,
    pub(super) name: String,
    pub(super) tag: Option<String>,
    /// The manifest's digest, which overrides the tag.
    pub digest: Option<String>,
}

impl Reference {
    /// Returns the reference without its tag and digest.
    pub fn repository(&self) -> String {
        format!("{SCHEME}{}/{}", self.host, self.name)
    }

    pub(super) fn digest_or_tag(&self) -> &str {
        self.digest.as_deref().or(self.tag.as_deref()).unwrap_or("latest")
    }

    /// Returns the host to send requests to. Docker Hub serves its API under another name than `docker.io`.
    pub(super) fn api_host(&self) -> &str {
        if self.host == DOCKER_HUB { "registry-1.docker.io" } else { &self.host }
    }

    /// Returns the registry's key in Docker's config, where Docker Hub has yet another name.
    pub(super) fn login_key(&self) -> &str {
        if self.host == DOCKER_HUB { "https://index.docker.io/v1/" } else { &self.host }
    }
}

pub(super) fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

impl FromStr for Reference {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = |cause: &str| format!("{cause}; write oci://HOST/NAME:TAG or oci://HOST/NAME@sha256:HEX");
        let rest = text.strip_prefix(SCHEME).ok_or_else(|| invalid("it does not start with oci://"))?;
        let (host, rest) = rest.split_once('/').ok_or_else(|| invalid("it needs both a registry and a name"))?;
        let (rest, digest) = rest.split_once('@').map_or((rest, None), |(rest, digest)| (rest, Some(digest)));
        let (name, tag) = rest.split_once(':').map_or((rest, None), |(name, tag)| (name, Some(tag)));

        let is_host = !host.is_empty()
            && host.chars().all(|c| c.is_ascii_alphanumeric() || "-.:[]".contains(c))
            && Url::parse(&format!("https://{host}")).is_ok();
        let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        let is_word = |word: &str| {
            word.starts_with(plain) && word.ends_with(plain) && word.chars().all(|c| plain(c) || "-_.".contains(c))
        };
        let is_tag = |tag: &str| {
            (1..=128).contains(&tag.len())
                && !tag.starts_with(['.', '-'])
                && tag.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let checks = [
            (is_host, "its registry is not a host with an optional port"),
            (name.len() <= 255 && name.split('/').all(is_word), "its name is not lower-case words joined by `/`"),
            (tag.is_none_or(is_tag), "its tag is not up to 128 letters, digits, `-`, `_` and `.`"),
            (digest.is_none_or(is_digest), "its digest is not sha256: and 64 lower-case hex digits"),
        ];
        if let Some((_, cause)) = checks.iter().find(|(is_valid, _)| !is_valid) {
            return Err(invalid(cause));
        }
        Ok(Self { host: host.into(), name: name.into(), tag: tag.map(Into::into), digest: digest.map(Into::into) })
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{SCHEME}{}/{}", self.host, self.name)?;
        if let Some(tag) = &self.tag {
            write!(f, ":{tag}")?;
        }
        if let Some(digest) = &self.digest {
            write!(f, "@{digest}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_digest_overrides_a_tag() {
        let digest = format!("sha256:{}", "ab".repeat(32));
        for (text, version) in [
            ("oci://r.example/a/b-c".to_owned(), "latest"),
            ("oci://[::1]:5000/a:V1.0".to_owned(), "V1.0"),
            (format!("oci://r.example:443/a@{digest}"), &digest),
            (format!("oci://r.example/a:1@{digest}"), &digest),
        ] {
            let reference: Reference = text.parse().unwrap();
            assert_eq!((reference.to_string(), reference.digest_or_tag()), (text, version));
        }
    }

    #[test]
    fn text_that_could_alter_a_url_is_refused() {
        for rest in [
            "",
            "r",
            "/a",
            "u@r/a",
            "r:x/a",
            "r/",
            "r/A",
            "r/a/../b",
            "r/a?b",
            "r/a:",
            "r/a:..",
            "r/a:b/c",
            "r/a@sha256:1",
        ] {
            assert!(format!("oci://{rest}").parse::<Reference>().is_err(), "{rest}");
        }
    }
}
