//! URLs as Go splits them. The `url` crate follows browsers, and so rewrites hosts, ports and paths.

use std::collections::BTreeMap;
use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use super::{Error, Map, Meter, Overload, Result, Style, Type, Value};

const ESCAPED_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~')
    .remove(b'$')
    .remove(b'&')
    .remove(b'+')
    .remove(b',')
    .remove(b'/')
    .remove(b':')
    .remove(b';')
    .remove(b'=')
    .remove(b'@');

pub const OVERLOADS: &[Overload] = overloads! { meter;
    Function "url"(String text) -> Url = Url::parse(text).ok_or(Error::Invalid("a text is neither an absolute URL nor an absolute path"))?;
    Function "isURL"(String text) -> Bool = Url::parse(text).is_some();
    Method "getScheme"(Url url) -> String = url.scheme.as_str();
    Method "getHost"(Url url) -> String = url.host.as_str();
    Method "getHostname"(Url url) -> String = split_port(&url.host).0.trim_start_matches('[').trim_end_matches(']');
    Method "getPort"(Url url) -> String = split_port(&url.host).1;
    Method "getEscapedPath"(Url url) -> String = escape_path(&url.path);
    Method "getQuery"(Url url) -> Map = parse_query(&url.query, meter)?;
};

#[derive(Debug, PartialEq)]
pub struct Url {
    text: String,
    scheme: String,
    host: String,
    path: String,
    query: String,
}

impl Url {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (rest, _fragment) = text.split_once('#').unwrap_or((text, ""));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (scheme, rest) = rest.split_once(':').filter(|(scheme, _)| is_scheme(scheme)).unwrap_or(("", rest));
        let (authority, path) = match rest.strip_prefix("//") {
            Some(rest) => rest.split_at(rest.find('/').unwrap_or(rest.len())),
            None if rest.starts_with('/') => ("", rest),
            // Such as `mailto:someone`, which has no path.
            None if !scheme.is_empty() => ("", ""),
            None => return None,
        };
        let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
        let is_valid = !text.contains(|c: char| c.is_ascii_control())
            && user.chars().all(|c| c.is_ascii_alphanumeric() || "-._:~!$&'()*+,;=%@".contains(c))
            && is_host(host)
            && has_valid_escapes(authority)
            && has_valid_escapes(path);
        is_valid.then(|| Self {
            text: text.to_owned(),
            scheme: scheme.to_ascii_lowercase(),
            host: percent_decode_str(host).decode_utf8_lossy().into_owned(),
            path: path.to_owned(),
            query: query.to_owned(),
        })
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.text.len() * 2
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

fn is_scheme(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
}

fn split_port(host: &str) -> (&str, &str) {
    host.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).unwrap_or((host, ""))
}

fn is_host(host: &str) -> bool {
    let (name, port) = split_port(host);
    port.chars().all(|c| c.is_ascii_digit())
        && name.starts_with('[') == name.ends_with(']')
        && !name.contains([' ', '\\', '^', '`', '{', '|', '}'])
}

fn has_valid_escapes(text: &str) -> bool {
    text.split('%').skip(1).all(|rest| rest.get(..2).is_some_and(|hex| hex.chars().all(|c| c.is_ascii_hexdigit())))
}

/// A path that needs no further escapes stays as it is written.
fn escape_path(path: &str) -> String {
    if path.chars().all(|c| c.is_ascii_alphanumeric() || "-_.~$&+,/:;=@!'()*[]%".contains(c)) {
        return path.to_owned();
    }
    percent_encode(&percent_decode_str(path).collect::<Vec<_>>(), ESCAPED_IN_PATH).to_string()
}

/// Go leaves out a pair that it cannot decode.
fn parse_query(query: &str, meter: &mut Meter) -> Result<Map> {
    let mut values = BTreeMap::<_, Vec<Value>>::new();
    let pairs = query.split('&').filter(|pair| !pair.contains(';') && has_valid_escapes(pair));
    for (key, value) in pairs.flat_map(|pair| form_urlencoded::parse(pair.as_bytes())) {
        meter.allocate(key.len() + value.len() + size_of::<Value>() * 4)?;
        values.entry(key).or_default().push(Value::from(&*value));
    }
    Map::new(values.into_iter().map(|(key, values)| (Value::from(&*key), values.into())).collect())
}
