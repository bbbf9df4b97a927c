//! Reads a container's log, which the API server fetches from the kubelet.

use super::{ApiError, Cluster, ObjectRef, Request};
use crate::model::contract::LogsQuery;

const MAX_BYTES: usize = 1 << 20;

impl Cluster {
    /// The API server may cut the log in the middle of a character, and a container may print anything.
    pub async fn logs(&self, pod: &ObjectRef, query: &LogsQuery) -> Result<String, ApiError> {
        let number = |number: Option<u32>| number.map(|number| number.to_string()).unwrap_or_default();
        let url = pod
            .url(Some("log"))
            .with("container", query.container.as_deref().unwrap_or_default())
            .with("previous", if query.previous { "true" } else { "" })
            .with("tailLines", &number(query.tail_lines))
            .with("sinceSeconds", &number(query.since_seconds))
            .with("limitBytes", &MAX_BYTES.to_string());
        let mut body = self.open(Request::get(url).accept("application/json, */*")).await?.into_body();
        let mut bytes = Vec::new();
        while bytes.len() < MAX_BYTES
            && let Some(chunk) = self.read_chunk(&mut body).await?
        {
            bytes.extend_from_slice(&chunk);
        }
        let mut text = String::from_utf8_lossy(&bytes).into_owned();
        text.truncate(text.floor_char_boundary(MAX_BYTES));
        Ok(text)
    }
}
