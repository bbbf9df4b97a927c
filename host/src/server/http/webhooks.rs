//! The listener of `--webhook-listen`. It limits the size and duration of calls, and
//! passes each call to a [`WebhookReceiver`].

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Router};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::StatusCode;
use http::header::{CONTENT_LENGTH, RETRY_AFTER};
use http::request::Parts;
use http_body_util::BodyExt;
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tokio::time::timeout;

use super::connections::{self, Caller};
use crate::rule::Webhook;

const MAX_BODY_BYTES: usize = Webhook::MAX_BODY_BYTES;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// A host, which must receive calls on its pipeline thread, or a replica, which forwards them to a leader.
#[async_trait::async_trait]
pub trait WebhookReceiver: Send + Sync {
    async fn receive(&self, call: WebhookCall) -> WebhookResponse;
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "SerializedCall", try_from = "SerializedCall")]
pub struct WebhookCall {
    pub head: Parts,
    pub body: Bytes,
}

#[derive(Serialize, Deserialize)]
pub struct WebhookResponse {
    status: u16,
    text: String,
    /// The text is the whole body, with no line break after it.
    #[serde(default)]
    is_exact: bool,
}

impl WebhookResponse {
    pub fn new(status: StatusCode, text: impl Into<String>) -> Self {
        Self { status: status.as_u16(), text: text.into(), is_exact: false }
    }

    /// A 200 whose body the sender reads.
    pub fn exact(text: String) -> Self {
        Self { is_exact: true, ..Self::new(StatusCode::OK, text) }
    }

    pub fn busy(cause: &str) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, format!("{cause}; try again"))
    }

    pub fn no_such_path() -> Self {
        Self::new(StatusCode::NOT_FOUND, "no rule has this path")
    }

    pub fn status(&self) -> StatusCode {
        StatusCode::from_u16(self.status).unwrap_or(StatusCode::BAD_GATEWAY)
    }
}

pub async fn serve(listener: TcpListener, receiver: Arc<dyn WebhookReceiver>) {
    connections::serve(listener, Router::new().fallback(respond).with_state(receiver)).await;
}

async fn respond(
    State(receiver): State<Arc<dyn WebhookReceiver>>,
    Extension(caller): Extension<Arc<Caller>>,
    request: Request,
) -> Response {
    let (mut head, body) = request.into_parts();
    head.extensions.clear();
    let response = match timeout(BODY_TIMEOUT, read_body(&head, body, &caller)).await {
        Ok(Ok(body)) => timeout(CALL_TIMEOUT, receiver.receive(WebhookCall { head, body }))
            .await
            .unwrap_or_else(|_| WebhookResponse::busy("the call took too long")),
        Ok(Err(refusal)) => refusal,
        Err(_) => WebhookResponse::new(StatusCode::REQUEST_TIMEOUT, "the body took too long to arrive"),
    };
    let status = response.status();
    let body = if response.is_exact { response.text } else { response.text + "\n" };
    if matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
        (status, [(RETRY_AFTER, "1")], body).into_response()
    } else {
        (status, body).into_response()
    }
}

async fn read_body(head: &Parts, mut body: Body, caller: &Caller) -> Result<Bytes, WebhookResponse> {
    let too_large = || {
        WebhookResponse::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("a body may be {} MiB at most", MAX_BODY_BYTES >> 20),
        )
    };
    let content_length =
        head.headers.get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<usize>().ok());
    if content_length.is_some_and(|length| length > MAX_BODY_BYTES) {
        return Err(too_large());
    }
    let mut bytes = Vec::new();
    while let Some(frame) = body.frame().await {
        let frame =
            frame.map_err(|_| WebhookResponse::new(StatusCode::BAD_REQUEST, "the body is cut short or malformed"))?;
        let chunk = frame.into_data().unwrap_or_default();
        if bytes.len() + chunk.len() > MAX_BODY_BYTES {
            return Err(too_large());
        }
        caller.reserve(bytes.len() + chunk.len()).await;
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes.into())
}

/// A call as replicas forward it. The header values and the body may be binary, so they are in base64.
#[derive(Serialize, Deserialize)]
struct SerializedCall {
    method: String,
    uri: String,
    headers: Vec<(String, String)>,
    body: String,
}

impl From<WebhookCall> for SerializedCall {
    fn from(WebhookCall { head, body }: WebhookCall) -> Self {
        let headers = head.headers.iter().map(|(name, value)| (name.to_string(), BASE64_STANDARD.encode(value)));
        Self {
            method: head.method.to_string(),
            uri: head.uri.to_string(),
            headers: headers.collect(),
            body: BASE64_STANDARD.encode(body),
        }
    }
}

impl TryFrom<SerializedCall> for WebhookCall {
    type Error = anyhow::Error;

    fn try_from(call: SerializedCall) -> anyhow::Result<Self> {
        let mut request = Request::builder().method(call.method.as_str()).uri(call.uri);
        for (name, value) in call.headers {
            request = request.header(name, BASE64_STANDARD.decode(value)?);
        }
        Ok(Self { head: request.body(())?.into_parts().0, body: BASE64_STANDARD.decode(call.body)?.into() })
    }
}
