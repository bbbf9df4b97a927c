//! Reads one watch connection.

use bytes::BytesMut;
use kube::client::Body;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{ApiError, Cluster, JSON, Request, Selection, skimmer_of};
use crate::model::object::{FieldPath, Object, Outline, Redactor};
use crate::util::json::Malformed;

/// Several times what etcd stores in one object, which escaping can inflate.
const LONGEST_LINE: usize = 32 << 20;
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

pub enum WatchEvent<'a> {
    /// The JSON of an object that was added or modified.
    Present(&'a str),
    /// The JSON of one that was deleted, or left the selection.
    Absent(&'a str),
    /// Nothing has changed up to this version.
    Bookmark(String),
}

pub struct WatchStream<'a> {
    cluster: &'a Cluster,
    body: Body,
    buffer: BytesMut,
    /// How much of the buffer is known to hold no line end.
    searched: usize,
}

impl Cluster {
    /// The server is asked to end the watch before our timeout does, so silence means a fault.
    pub async fn watch(&self, selection: &Selection, from: &str) -> Result<WatchStream<'_>, ApiError> {
        let seconds = (self.timeout.mul_f64(0.7 + fastrand::f64() / 7.0).as_secs()).max(1).to_string();
        let url = selection
            .url()
            .with("watch", "true")
            .with("allowWatchBookmarks", "true")
            .with("resourceVersion", from)
            .with("timeoutSeconds", &seconds);
        let response =
            self.open(Request::get(url).accept(if selection.metadata_only { METADATA } else { JSON })).await?;
        Ok(WatchStream { cluster: self, body: response.into_body(), buffer: BytesMut::new(), searched: 0 })
    }
}

impl WatchStream<'_> {
    /// The next line, or `None` at a clean end. Nothing is lost if the future is dropped.
    pub async fn next_line(&mut self) -> Result<Option<BytesMut>, ApiError> {
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.buffer[self.searched..]) {
                let line = self.buffer.split_to(std::mem::take(&mut self.searched) + end + 1);
                if line.trim_ascii().is_empty() {
                    continue;
                }
                return Ok(Some(line));
            }
            self.searched = self.buffer.len();
            if self.searched > LONGEST_LINE {
                return Err(ApiError::TooLarge(LONGEST_LINE));
            }
            match self.cluster.read_chunk(&mut self.body).await? {
                Some(chunk) => self.buffer.extend_from_slice(&chunk),
                None if self.buffer.is_empty() => return Ok(None),
                None => self.buffer.extend_from_slice(b"\n"),
            }
        }
    }
}

#[derive(Deserialize)]
struct Line<'a> {
    #[serde(rename = "type")]
    type_: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

/// The object of a plain change, and whether it is still present.
fn skim_change(line: &[u8]) -> Result<(Outline<'_>, bool), Malformed> {
    let (mut skimmer, mut object, mut present) = (skimmer_of(line)?, None, None);
    skimmer.enter(b'{')?;
    while let Some(key) = skimmer.key()? {
        if key == "object" {
            object = Some(Outline::read(&mut skimmer)?);
            continue;
        }
        present = match (&*key, skimmer.value()?) {
            ("type", r#""ADDED""# | r#""MODIFIED""#) => Some(true),
            ("type", r#""DELETED""#) => Some(false),
            _ => return Err(Malformed),
        };
    }
    skimmer.end()?;
    object.zip(present).ok_or(Malformed)
}

impl Selection {
    /// Reads a line in one pass if it is a plain change, giving the object and whether that is still
    /// present. Anything else, faults included, is for [`WatchEvent::parse`].
    pub fn read_change(&self, line: &[u8], redactor: &Redactor) -> Option<(Object, bool)> {
        let (object, present) = skim_change(line).ok()?;
        Some((self.read_outline(&object, redactor).ok()?, present))
    }
}

impl<'a> WatchEvent<'a> {
    pub fn parse(line: &'a str) -> Result<Self, ApiError> {
        let Line { type_, object } = serde_json::from_str(line).map_err(ApiError::garbled)?;
        match type_ {
            "ADDED" | "MODIFIED" => Ok(Self::Present(object.get())),
            "DELETED" => Ok(Self::Absent(object.get())),
            "BOOKMARK" => {
                let version = FieldPath::from(["metadata", "resourceVersion"]).find(object.get());
                serde_json::from_str(version.unwrap_or_default()).map(Self::Bookmark).map_err(ApiError::garbled)
            }
            "ERROR" => Err(serde_json::from_str(object.get()).map_or_else(ApiError::garbled, ApiError::Refused)),
            other => Err(ApiError::garbled(format!("a watch event of the type {other}"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::kinds::Resource;

    #[test]
    fn only_plain_changes_take_the_short_cut() {
        let (selection, redactor) = (Selection::all(Resource::assume("v1", "Secret", true), None), Redactor::new(b"k"));
        let read = |line: &str| {
            let (object, present) = selection.read_change(line.as_bytes(), &redactor)?;
            Some((object.json().to_owned(), present))
        };
        let json = r#"{"data":{"k":"dg=="},"metadata":{"managedFields":[],"name":"a"}}"#;
        let slowly = selection.read(json, &redactor).unwrap().json().to_owned();
        assert!(slowly.contains("redacted:") && !slowly.contains("managedFields"));
        assert_eq!(read(&format!("{{\"type\":\"ADDED\",\"object\":{json}}}\n")), Some((slowly.clone(), true)));
        assert_eq!(read(&format!(r#"{{"object":{json},"type":"DELETED"}}"#)), Some((slowly, false)));
        assert_eq!(read(&format!(r#"{{"type":"BOOKMARK","object":{json}}}"#)), None);
        assert_eq!(read(&format!(r#"{{"type":"ADDED","object":{json}"#)), None);
        assert_eq!(read(r#"{"type":"ADDED","object":{"metadata":{}}}"#), None);
        assert_eq!(read("{\"type\":\"ADDED\",\"object\":{\"metadata\":{\"name\":\"a\"},\"spec\":[\0]}}"), None);
    }
}
