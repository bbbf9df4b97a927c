//! Keeps the start of an endpoint's error response for the log, without the credentials that it may echo.

use std::collections::HashSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderMap;
use percent_encoding::percent_decode_str;
use reqwest::Url;

use crate::util::text;

const MAX_SHOWN_BYTES: usize = 300;
const MAX_SEARCHED_BYTES: usize = 2000;
/// A word is hidden if it has this many bytes in a row of a secret, since servers shorten and escape what they echo.
const MATCH_BYTES: usize = 6;
/// Headers that describe the request, and that errors often name.
const PLAIN_HEADERS: [&str; 3] = ["content-type", "content-length", "accept"];

/// Returns what a request has that no message may show: the parts of the endpoint's URL, and the headers.
pub fn secrets_of(url: &Url, headers: &HeaderMap) -> Vec<String> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let login = [url.username(), url.password().unwrap_or_default()].map(decode);
    let mut secrets = vec![url.host_str().unwrap_or_default().to_owned(), url.path().to_owned(), decode(url.path())];
    if login.iter().any(|part| !part.is_empty()) {
        secrets.push(BASE64_STANDARD.encode(login.join(":")));
    }
    secrets.extend(login);
    secrets.extend(
        url.query().unwrap_or_default().split('&').filter_map(|pair| pair.rsplit('=').next()).map(String::from),
    );
    secrets.extend(url.query_pairs().map(|(_, value)| value.into_owned()));
    for (_, value) in headers.iter().filter(|(name, _)| !PLAIN_HEADERS.contains(&name.as_str())) {
        let value = String::from_utf8_lossy(value.as_bytes());
        if let Some(Ok(basic)) = value.strip_prefix("Basic ").map(|encoded| BASE64_STANDARD.decode(encoded)) {
            secrets.extend(String::from_utf8_lossy(&basic).splitn(2, ':').map(String::from));
        }
        secrets.push(value.into_owned());
    }
    secrets
}

/// Returns one line, in which each word that shares a part with a secret is `[redacted]`.
pub fn excerpt(body: &[u8], secrets: &[String]) -> String {
    let body = String::from_utf8_lossy(&body[..body.len().min(MAX_SEARCHED_BYTES)]);
    let is_separator = |c: char| c.is_whitespace() || "\"'<>,;{}[]()".contains(c);
    let secret_words = || secrets.iter().flat_map(|secret| secret.split(is_separator)).filter(|word| word.len() > 1);
    let parts: HashSet<_> = secret_words().flat_map(|word| word.as_bytes().windows(MATCH_BYTES)).collect();
    let short: Vec<_> = secret_words().filter(|word| word.len() < MATCH_BYTES).collect();
    let has_short = |word: &str, secret: &str| {
        let is_inside = |around: Option<char>| around.is_some_and(char::is_alphanumeric);
        word.match_indices(secret).any(|(at, _)| {
            !is_inside(word[..at].chars().last()) && !is_inside(word[at + secret.len()..].chars().next())
        })
    };
    let is_secret = |word: &str| {
        word.as_bytes().windows(MATCH_BYTES).any(|part| parts.contains(part))
            || short.iter().any(|secret| has_short(word, secret))
    };
    let mut shown = String::new();
    for piece in body.split_inclusive(is_separator) {
        let word = piece.strip_suffix(is_separator).unwrap_or(piece);
        let unescaped = percent_decode_str(word).decode_utf8_lossy().replace('\\', "");
        shown += if is_secret(word) || is_secret(&unescaped) { "[redacted]" } else { word };
        shown += &piece[word.len()..];
    }
    let line = shown.split_whitespace().collect::<Vec<_>>().join(" ");
    text::one_line(&text::clip(&line, MAX_SHOWN_BYTES)).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_echo_is_hidden_in_any_form_and_the_rest_is_kept() {
        let url = "https://me:p%2Fw@chat.test/T024/s3cr3tpath?key=k9".parse().unwrap();
        let headers = [("x-key", "sk-live-0123456789"), ("content-type", "application/json")];
        let headers = headers.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        let shown = |body: &str| excerpt(body.as_bytes(), &secrets_of(&url, &HeaderMap::from_iter(headers.clone())));
        for echo in ["sk-live-01***89", r"\/T024\/s3cr3tpath", "bWU6cC93", "p%2Fw", "?key=k9", "https://chat.test"] {
            assert_eq!(shown(&format!(r#"{{"got": "{echo}"}}"#)), r#"{"got": "[redacted]"}"#);
        }
        assert_eq!(shown("some field\r\n  is not application/json"), "some field is not application/json");
        assert!(shown(&"x ".repeat(5000)).len() <= MAX_SHOWN_BYTES + 3);
    }
}
