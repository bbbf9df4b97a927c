//! Checks an `http` action or query against its endpoint, and builds its URL.

use std::collections::BTreeMap;

use reqwest::Url;

use super::{Endpoint, check_header, parse_method};
use crate::model::contract::Http;
use crate::model::failure::Failure;
use crate::util::{text, url_path};

const MAX_PATH_BYTES: usize = 8 << 10;
/// Headers that steer a request, or that the host sets.
pub(super) const RESERVED_HEADERS: [&str; 9] = [
    "host",
    "content-length",
    "transfer-encoding",
    "connection",
    "upgrade",
    "te",
    "expect",
    "proxy-authorization",
    "idempotency-key",
];

/// Returns the endpoint that the request is for.
pub fn check_http<'a>(endpoints: &'a BTreeMap<String, Endpoint>, request: &Http) -> Result<&'a Endpoint, Failure> {
    let Some(endpoint) = endpoints.get(&request.endpoint) else {
        let known: Vec<_> = endpoints.keys().map(String::as_str).collect();
        return Err(Failure::denied(text::unknown("endpoint", &request.endpoint, &known)));
    };
    if let Some(method) = &request.method {
        parse_method(method).map_err(Failure::invalid)?;
    }
    if let Some(path) = &request.path {
        check_path(path)?;
    }
    for (name, value) in &request.headers {
        let (name, _) = check_header(name, value).map_err(Failure::invalid)?;
        if RESERVED_HEADERS.contains(&name.as_str()) || endpoint.sets_header(name.as_str()) {
            return Err(Failure::denied(format!(
                "the header `{name}` is set by the host or by the endpoint; leave it out"
            )));
        }
    }
    if request.body.is_some() && request.text.is_some() {
        return Err(Failure::invalid("give either `body` or `text`, not both"));
    }
    if !endpoint.body_fields.is_empty()
        && (request.text.is_some() || request.body.as_ref().is_some_and(|body| !body.is_object()))
    {
        return Err(Failure::invalid("the endpoint has `bodyFields`, so the request needs a `body` that is a map"));
    }
    Ok(endpoint)
}

fn check_path(path: &str) -> Result<(), Failure> {
    let before_query = path.split('?').next().unwrap_or_default();
    if url_path::has_parent_segment(before_query)
        || before_query.starts_with("//")
        || before_query.contains("://")
        || before_query.contains('\\')
    {
        return Err(Failure::denied(format!("the path `{}` would leave the endpoint's URL", text::clip(path, 200))));
    }
    if path.len() > MAX_PATH_BYTES || path.contains(char::is_control) {
        return Err(Failure::invalid(format!(
            "a path may have {MAX_PATH_BYTES} bytes at most, and no control characters"
        )));
    }
    Ok(())
}

/// Appends a request's path and query to the endpoint's URL.
pub fn join(mut url: Url, path: &str) -> Result<Url, Failure> {
    let (path, query) = path.split_once('?').unwrap_or((path, ""));
    if !path.is_empty() {
        url.set_path(&format!("{}/{}", url.path().trim_end_matches('/'), path.trim_start_matches('/')));
    }
    if !query.is_empty() {
        let mut added = url.clone();
        added.set_query(Some(query));
        if added.query_pairs().any(|(name, _)| url.query_pairs().any(|(own, _)| own == name)) {
            return Err(Failure::denied("the path repeats a query parameter of the endpoint's URL"));
        }
        let joined = match url.query() {
            Some(own) => format!("{own}&{query}"),
            None => query.to_owned(),
        };
        url.set_query(Some(&joined));
    }
    Ok(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_below_the_endpoint() {
        for path in [
            "..",
            "/a/../../b",
            "%2e%2E/x",
            "a/..%2fb",
            "%252e%252e/",
            "..;/x",
            "//other.test/",
            "http://other.test",
            "a\\b",
            ".\t./x",
        ] {
            assert!(check_path(path).is_err(), "{path}");
        }
        let joined = |path| join("https://chat.test/hook/?key=k".parse().unwrap(), path).map(String::from).ok();
        assert_eq!(joined("").unwrap(), "https://chat.test/hook/?key=k");
        assert_eq!(joined("/a b/c#d?x=../1#2").unwrap(), "https://chat.test/hook/a%20b/c%23d?key=k&x=../1%232");
        assert_eq!(joined("@other.test").unwrap(), "https://chat.test/hook/@other.test?key=k");
        assert_eq!(joined("?k%65y=mine"), None);
    }
}
