//! Opens one watch connection and reads its events. Resuming and relisting are left to the caller.

use std::time::Duration;

use bytes::BytesMut;

use super::selection::skimmer_of;
use super::{ACCEPT_METADATA, ApiError, Body, Cluster, JSON, Request, Selection, UnreadableObject, warnings_in};
use crate::model::object::{FieldPath, Object, Redactor};
use crate::util::json::{Malformed, fields_of};

/// Several times etcd's limit for one object, because JSON escaping can inflate an object.
const MAX_LINE_BYTES: usize = 32 << 20;
/// A watch is authorized only when it opens, so this bounds how long one outlasts its permission.
const MAX_IMPERSONATED_WATCH: Duration = Duration::from_secs(50);

#[derive(Debug)]
pub enum WatchEvent {
    /// The object was added or modified.
    Present(Object),
    /// The object was deleted, or left the selection.
    Absent(Object),
    /// Nothing else has changed up to this resource version.
    Bookmark(String),
    /// A change to an object that cannot be read. The stream goes on.
    Unreadable(UnreadableObject),
}

pub struct WatchStream<'a> {
    /// What the server has warned of, such as a deprecated version.
    pub warnings: Vec<String>,
    cluster: &'a Cluster,
    selection: &'a Selection,
    redactor: &'a Redactor,
    body: Body,
    buffer: BytesMut,
    /// How much of `buffer` is known to contain no line end.
    searched_bytes: usize,
}

impl Cluster {
    /// Watches `selection` for changes after `resource_version`.
    pub async fn watch<'a>(
        &'a self,
        selection: &'a Selection,
        resource_version: &str,
        redactor: &'a Redactor,
    ) -> Result<WatchStream<'a>, ApiError> {
        // The server is asked to end the watch before the client's timeout, so a timeout means a dead connection.
        // The jitter keeps watches from reconnecting together.
        let longest = if self.account().is_some() { self.timeout.min(MAX_IMPERSONATED_WATCH) } else { self.timeout };
        let timeout_seconds = longest.mul_f64(0.7 + fastrand::f64() / 7.0).as_secs().max(1);
        let url = selection
            .url()
            .with("watch", "true")
            .with("allowWatchBookmarks", "true")
            .with("resourceVersion", resource_version)
            .with("timeoutSeconds", &timeout_seconds.to_string());
        let accept = if selection.metadata_only { ACCEPT_METADATA } else { JSON };
        let (head, body) = self.open(Request::get(url).accept(accept)).await?.into_parts();
        let warnings = warnings_in(&head.headers);
        Ok(WatchStream {
            warnings,
            cluster: self,
            selection,
            redactor,
            body,
            buffer: BytesMut::new(),
            searched_bytes: 0,
        })
    }
}

impl WatchStream<'_> {
    /// Returns the next event, or `None` when the server ends the watch. An `ERROR` event is returned as an error.
    ///
    /// This method is cancel safe.
    pub async fn next_event(&mut self) -> Result<Option<WatchEvent>, ApiError> {
        let Some(line) = self.next_line().await? else { return Ok(None) };
        parse_event(&line, self.selection, self.redactor).map(Some)
    }

    async fn next_line(&mut self) -> Result<Option<BytesMut>, ApiError> {
        loop {
            if let Some(offset) = memchr::memchr(b'\n', &self.buffer[self.searched_bytes..]) {
                let line = self.buffer.split_to(self.searched_bytes + offset + 1);
                self.searched_bytes = 0;
                if line.trim_ascii().is_empty() {
                    continue;
                }
                return Ok(Some(line));
            }
            self.searched_bytes = self.buffer.len();
            if self.searched_bytes > MAX_LINE_BYTES {
                return Err(ApiError::TooLarge(MAX_LINE_BYTES));
            }
            match self.cluster.read_chunk(&mut self.body).await {
                Ok(Some(chunk)) => self.buffer.extend_from_slice(&chunk),
                Ok(None) if self.buffer.is_empty() => return Ok(None),
                Ok(None) => self.buffer.extend_from_slice(b"\n"),
                // Load balancers close idle connections. If the server is down, the next watch shows it.
                Err(error) if error.connection_broke() && self.buffer.is_empty() => return Ok(None),
                Err(error) => return Err(error),
            }
        }
    }
}

/// Parses one line of a watch. The skimmer reads a regular change in one pass. Any other line goes to serde:
/// bookmarks, errors, unreadable objects and garbled text.
fn parse_event(line: &[u8], selection: &Selection, redactor: &Redactor) -> Result<WatchEvent, ApiError> {
    let line = str::from_utf8(line).map_err(ApiError::garbled)?;
    match skim_change(line, selection, redactor) {
        Ok(event) => Ok(event),
        Err(Malformed) => parse_with_serde(line, selection, redactor),
    }
}

fn skim_change(line: &str, selection: &Selection, redactor: &Redactor) -> Result<WatchEvent, Malformed> {
    let mut skimmer = skimmer_of(line)?;
    let mut type_ = None;
    let mut object = None;
    skimmer.enter(b'{')?;
    while let Some(key) = skimmer.key()? {
        match &*key {
            "type" => type_ = Some(skimmer.value()?),
            "object" => object = Some(selection.skim_item(&mut skimmer, redactor)?),
            _ => return Err(Malformed),
        }
    }
    skimmer.end()?;
    match (type_, object) {
        (Some(r#""ADDED""# | r#""MODIFIED""#), Some(object)) => Ok(WatchEvent::Present(object)),
        (Some(r#""DELETED""#), Some(object)) => Ok(WatchEvent::Absent(object)),
        _ => Err(Malformed),
    }
}

fn parse_with_serde(line: &str, selection: &Selection, redactor: &Redactor) -> Result<WatchEvent, ApiError> {
    let fields = fields_of(line).map_err(ApiError::garbled)?;
    let (Some(type_), Some(&json)) = (fields.get("type"), fields.get("object")) else {
        return Err(ApiError::garbled("a watch event lacks its type or its object"));
    };
    let type_ = type_.trim_matches('"');
    match type_ {
        "ADDED" | "MODIFIED" => {
            Ok(selection.read_item(json, redactor).map_or_else(WatchEvent::Unreadable, WatchEvent::Present))
        }
        "DELETED" => Ok(selection.read_item(json, redactor).map_or_else(WatchEvent::Unreadable, WatchEvent::Absent)),
        "BOOKMARK" => {
            let resource_version = FieldPath::from(["metadata", "resourceVersion"]).find(json).unwrap_or_default();
            serde_json::from_str(resource_version).map(WatchEvent::Bookmark).map_err(ApiError::garbled)
        }
        "ERROR" => Err(ApiError::from_watch_event(json)),
        other => Err(ApiError::garbled(format!("a watch event of the type {other}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::kinds::Resource;

    const SECRET: &str = r#"{"data":{"k":"dg=="},"metadata":{"managedFields":[],"name":"a","resourceVersion":"7"}}"#;

    fn secrets() -> Selection {
        Selection::all(Resource::assume("v1", "Secret", true), None)
    }

    fn parse(line: impl AsRef<[u8]>) -> Result<WatchEvent, ApiError> {
        parse_event(line.as_ref(), &secrets(), &Redactor::new(b"k"))
    }

    #[test]
    fn the_skimmer_and_serde_read_a_change_alike() {
        let redactor = Redactor::new(b"k");
        let object = secrets().read(SECRET, &redactor).unwrap();
        assert!(object.json().contains("redacted:") && !object.json().contains("managedFields"));
        for (line, expected) in [
            (format!("{{\"type\":\"ADDED\",\"object\":{SECRET}}}\n"), WatchEvent::Present(object.clone())),
            (format!(r#"{{"object":{SECRET},"type":"DELETED"}}"#), WatchEvent::Absent(object)),
        ] {
            let expected = format!("{expected:?}");
            assert_eq!(format!("{:?}", skim_change(&line, &secrets(), &redactor).unwrap()), expected);
            assert_eq!(format!("{:?}", parse_with_serde(&line, &secrets(), &redactor).unwrap()), expected);
        }
    }

    #[test]
    fn bookmarks_errors_and_unreadable_objects_are_told_apart() {
        let bookmark = parse(format!(r#"{{"type":"BOOKMARK","object":{SECRET}}}"#));
        assert!(matches!(bookmark, Ok(WatchEvent::Bookmark(resource_version)) if resource_version == "7"));
        assert!(matches!(parse(r#"{"type":"ADDED","object":{"metadata":{}}}"#), Ok(WatchEvent::Unreadable(_))));
        let expired = parse(r#"{"type":"ERROR","object":{"metadata":{},"status":"Failure","code":410}}"#);
        assert_eq!(expired.unwrap_err().code(), Some(410));
    }

    #[test]
    fn a_line_that_is_not_json_is_garbled() {
        let cut = format!(r#"{{"type":"ADDED","object":{SECRET}"#);
        let with_nul = b"{\"type\":\"ADDED\",\"object\":{\"metadata\":{\"name\":\"a\"},\"spec\":[\0]}}";
        let not_utf8 = b"{\"type\":\"ADDED\",\"object\":{\"metadata\":{\"name\":\"\xff\"}}}";
        for line in [cut.as_bytes(), with_nul, not_utf8] {
            assert!(matches!(parse(line), Err(ApiError::Garbled(_))));
        }
    }
}
