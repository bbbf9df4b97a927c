//! Proxies for the API server, chosen as Go chooses them.

use std::net::IpAddr;
use std::str::FromStr;

use anyhow::Context;
use http::Uri;
use ipnet::IpNet;
use percent_encoding::percent_decode_str;
use reqwest::Url;

pub struct Proxy {
    /// The scheme, which is `https` only for a proxy that speaks TLS, the host and the port.
    pub address: Uri,
    pub is_socks: bool,
    /// A user and a password.
    pub login: Option<(String, String)>,
}

impl FromStr for Proxy {
    type Err = anyhow::Error;

    /// The error does not quote the text, which may have a password.
    fn from_str(text: &str) -> anyhow::Result<Self> {
        const NOT_A_PROXY: &str = "it is not an http://, https:// or socks5:// URL";
        let url = Url::parse(&if text.contains("://") { text.to_owned() } else { format!("http://{text}") });
        let url = url.ok().context(NOT_A_PROXY)?;
        let (scheme, is_socks) = match url.scheme() {
            scheme @ ("http" | "https") => (scheme, false),
            "socks5" | "socks5h" => ("http", true),
            _ => anyhow::bail!(NOT_A_PROXY),
        };
        let (host, port) = (url.host_str().context(NOT_A_PROXY)?, url.port_or_known_default().unwrap_or(1080));
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let login = (decode(url.username()), decode(url.password().unwrap_or_default()));
        Ok(Self {
            address: format!("{scheme}://{host}:{port}").parse().context(NOT_A_PROXY)?,
            is_socks,
            login: if login.0.is_empty() { None } else { Some(login) },
        })
    }
}

impl Proxy {
    pub fn from_environment(server: &Uri) -> anyhow::Result<Option<Self>> {
        let variable = |name: &str| {
            [name, &name.to_lowercase()]
                .iter()
                .find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
        };
        let name = if server.scheme_str() == Some("http") { "HTTP_PROXY" } else { "HTTPS_PROXY" };
        match variable(name) {
            Some(proxy) if !is_direct(server, &variable("NO_PROXY").unwrap_or_default()) => {
                proxy.parse().map(Some).with_context(|| format!("in {name}"))
            }
            _ => Ok(None),
        }
    }
}

pub(super) fn port_of(url: &Uri) -> u16 {
    url.port_u16().unwrap_or(if url.scheme_str() == Some("http") { 80 } else { 443 })
}

fn is_direct(server: &Uri, no_proxy: &str) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']).to_lowercase();
    let address = host.parse::<IpAddr>().ok();
    let port = format!(":{}", port_of(server));
    let matches = |entry: &str| {
        let name = entry.strip_suffix(&port).unwrap_or(entry).trim_matches(['[', ']']);
        match (address, name.strip_prefix('*').unwrap_or(name)) {
            _ if entry == "*" => true,
            (Some(address), _) => {
                name.parse() == Ok(address) || entry.parse::<IpNet>().is_ok_and(|range| range.contains(&address))
            }
            (None, suffix) if suffix.starts_with('.') => host.ends_with(suffix),
            (None, _) => !name.is_empty() && (host == name || host.ends_with(&format!(".{name}"))),
        }
    };
    host == "localhost"
        || address.is_some_and(|address| address.is_loopback())
        || no_proxy.to_lowercase().split(',').map(str::trim).any(matches)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (server, direct, proxied) in [
            (
                "https://api.a.test:6443",
                &["*", "a.test", ".A.test", "*.a.test", "b, api.a.test:6443,"][..],
                &["", ",", "pi.a.test", "a.test:443", "10.0.0.0/8"][..],
            ),
            ("https://a.test", &["a.test", "a.test:443"], &[".a.test", "*.a.test"]),
            ("https://10.1.2.3", &["10.1.2.3", "10.0.0.0/8", "10.1.2.3:443"], &["2.3", "10.2.0.0/16", "10.1.2.3:1"]),
            ("https://[fd00::1]:6443", &["fd00::1", "[fd00::1]:6443", "fd00::/8"], &["fd00::2"]),
            ("https://127.0.0.2", &[""], &[]),
            ("https://localhost", &[""], &[]),
        ] {
            let server = server.parse().unwrap();
            assert!(direct.iter().all(|list| is_direct(&server, list)), "{server}");
            assert!(!proxied.iter().any(|list| is_direct(&server, list)), "{server}");
        }
    }

    #[test]
    fn a_proxy_has_a_default_scheme_and_port() {
        let read =
            |text: &str| text.parse::<Proxy>().map(|proxy| (proxy.address.to_string(), proxy.is_socks, proxy.login));
        assert_eq!(read("p:3128").unwrap(), ("http://p:3128/".into(), false, None));
        assert_eq!(
            read("socks5://u:a%40b@p").unwrap(),
            ("http://p:1080/".into(), true, Some(("u".into(), "a@b".into())))
        );
        assert!(!read("ftp://u:hunter2@p").unwrap_err().to_string().contains("hunter2"));
    }
}
