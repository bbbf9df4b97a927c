//! Reads a webhook's body, as servers in Go and Node would.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::Read;

use encoding_rs::{Encoding, UTF_8};
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use http::HeaderMap;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use mime::Mime;
use serde_json::json;

use crate::rule::Webhook;
use crate::util::{json, text};

const MAX_FORM_FIELDS: usize = 1000;

/// Returns the body as JSON. One that is JSON is taken as that, whatever its `Content-Type`. With `parses_forms`, a form
/// becomes a map. Any other text becomes a string, unless it claims to be JSON.
pub fn read(headers: &HeaderMap, body: &[u8], parses_forms: bool) -> Result<String, String> {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().trim();
    let body = decompress(header(CONTENT_ENCODING), body)?;
    let content_type = header(CONTENT_TYPE).parse::<Mime>().ok();
    let encoding = match content_type.as_ref().and_then(|mime| mime.get_param(mime::CHARSET)) {
        Some(charset) => Encoding::for_label(charset.as_str().as_bytes())
            .ok_or_else(|| format!("the charset `{}` is unknown; send UTF-8", text::clip(charset.as_str(), 50)))?,
        None => UTF_8,
    };
    let (text, encoding, has_errors) = encoding.decode(&body);
    let is_form = content_type.as_ref().is_some_and(|mime| mime.subtype() == mime::WWW_FORM_URLENCODED);
    let claims_json =
        content_type.is_some_and(|mime| mime.subtype() == mime::JSON || mime.suffix() == Some(mime::JSON));
    match json::normalise(&without_lone_surrogates(&text)) {
        Ok(json) => Ok(json),
        Err(error) if (claims_json && !text.trim().is_empty()) || is_unreadable_json(&text) => {
            Err(format!("the body cannot be read as JSON: {error}"))
        }
        Err(_) if has_errors => {
            Err(format!("the body is not text in {}; name its charset in Content-Type", encoding.name()))
        }
        Err(_) if parses_forms && is_form => read_form(&text),
        Err(_) => Ok(json!(text).to_string()),
    }
}

fn read_form(text: &str) -> Result<String, String> {
    let fields = || form_urlencoded::parse(text.as_bytes());
    if fields().nth(MAX_FORM_FIELDS).is_some() {
        return Err(format!("a form may have {MAX_FORM_FIELDS} fields at most"));
    }
    Ok(json!(fields().collect::<BTreeMap<_, _>>()).to_string())
}

fn decompress<'a>(coding: &str, body: &'a [u8]) -> Result<Cow<'a, [u8]>, String> {
    let reader: Box<dyn Read> = match coding.to_lowercase().as_str() {
        // Some senders give their charset here.
        "" | "identity" | "utf-8" | "utf8" => return Ok(body.into()),
        "gzip" | "x-gzip" => Box::new(MultiGzDecoder::new(body)),
        "deflate" => Box::new(ZlibDecoder::new(body)),
        other => return Err(format!("the Content-Encoding `{}` is unknown; use gzip or none", text::clip(other, 50))),
    };
    let mut plain = Vec::new();
    match reader.take(Webhook::MAX_BODY_BYTES as u64 + 1).read_to_end(&mut plain) {
        Ok(0..=Webhook::MAX_BODY_BYTES) => Ok(plain.into()),
        Ok(_) => Err(format!("a body may be {} MiB at most, also when unpacked", Webhook::MAX_BODY_BYTES >> 20)),
        Err(error) => Err(format!("the body is not valid {coding}: {error}")),
    }
}

/// Skipping JSON has no limit on nesting or on the size of numbers, which parsing has.
fn is_unreadable_json(text: &str) -> bool {
    text.trim_start().starts_with(['[', '{']) && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
}

/// Puts U+FFFD for an escape that is half a character, as a sender leaves when it shortens a text.
fn without_lone_surrogates(json: &str) -> Cow<'_, str> {
    if !json.contains("\\ud") && !json.contains("\\uD") {
        return json.into();
    }
    let unit_at = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let mut repaired = String::with_capacity(json.len());
    let mut rest = json;
    while let Some(at) = rest.find('\\') {
        let (before, escape) = rest.split_at(at);
        repaired += before;
        let (length, replacement) = match (unit_at(escape), escape.get(6..).and_then(unit_at)) {
            (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => (12, None),
            (Some(0xd800..=0xdfff), _) => (6, Some("\\ufffd")),
            _ => (if escape.starts_with(r"\\") { 2 } else { 1 }, None),
        };
        repaired += replacement.unwrap_or(&escape[..length]);
        rest = &escape[length..];
    }
    (repaired + rest).into()
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use serde_json::Value;

    use super::*;

    fn read_as(content_type: &str, coding: &str, body: impl AsRef<[u8]>) -> Result<Value, String> {
        let headers = [(CONTENT_TYPE, content_type), (CONTENT_ENCODING, coding)];
        let headers = headers.into_iter().map(|(name, value)| (name, value.parse().unwrap())).collect();
        read(&headers, body.as_ref(), false).map(|json| serde_json::from_str(&json).unwrap())
    }

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn what_ordinary_senders_send_is_read() {
        for (content_type, body, expected) in [
            ("", "\u{feff}{\"a\":1,\"a\":2}".as_bytes(), json!({"a": 2})),
            (
                "application/json",
                br#"["cut \ud83d", "\ude00\ud83d\ude00", "\\ud83d"]"#,
                json!(["cut \u{fffd}", "\u{fffd}😀", r"\ud83d"]),
            ),
            ("application/json", b"[\"caf\xe9\"]", json!(["caf\u{fffd}"])),
            ("application/json; charset=\"ISO-8859-1\"", b"[\"caf\xe9\"]", json!(["café"])),
            ("application/json; charset=utf-16", b"\xff\xfe[\x001\x00]\x00", json!([1])),
            ("application/json", b"", json!("")),
            ("application/x-www-form-urlencoded", b"a=1", json!("a=1")),
            ("application/x-ndjson", b"{}\n{}\n", json!("{}\n{}\n")),
        ] {
            assert_eq!(read_as(content_type, "", body), Ok(expected));
        }
        assert_eq!(read_as("", "GZIP", gzip(b"[1]")), Ok(json!([1])));
    }

    #[test]
    fn what_cannot_be_read_is_refused_with_its_cause() {
        for (content_type, coding, body, cause) in [
            (
                "application/vnd.a+json",
                "",
                b"{\"a\":".to_vec(),
                "as JSON: EOF while parsing a value at line 1 column 5",
            ),
            ("", "", b"[1e999]".to_vec(), "number out of range"),
            ("", "", b"\xff".to_vec(), "is not text in UTF-8"),
            ("text/plain; charset=x", "", b"a".to_vec(), "the charset `x` is unknown"),
            ("", "br", b"a".to_vec(), "`br` is unknown"),
            ("", "gzip", b"a".to_vec(), "is not valid gzip"),
            ("", "gzip", gzip(&vec![b' '; Webhook::MAX_BODY_BYTES + 1]), "also when unpacked"),
        ] {
            let error = read_as(content_type, coding, body).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
