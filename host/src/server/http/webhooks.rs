//! The listener of `--webhook-listen`. It limits the size, duration and concurrency of calls, and
//! passes each call to a [`WebhookReceiver`].

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::StatusCode;
use http::header::{CONTENT_LENGTH, RETRY_AFTER};
use http::request::Parts;
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

const MAX_BODY_BYTES: usize = 1 << 20;
const MAX_CONCURRENT_CALLS: usize = 64;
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
}

impl WebhookResponse {
    pub fn new(status: StatusCode, text: impl Into<String>) -> Self {
        Self { status: status.as_u16(), text: text.into() }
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

struct Server {
    receiver: Arc<dyn WebhookReceiver>,
    permits: Semaphore,
}

pub async fn serve(listener: TcpListener, receiver: Arc<dyn WebhookReceiver>) {
    let server = Arc::new(Server { receiver, permits: Semaphore::new(MAX_CONCURRENT_CALLS) });
    // `axum::serve` handles its own errors, and never returns.
    let _ = axum::serve(listener, Router::new().fallback(respond).with_state(server)).await;
}

async fn respond(State(server): State<Arc<Server>>, request: Request) -> Response {
    let response = match server.permits.try_acquire() {
        Ok(_permit) => tokio::time::timeout(CALL_TIMEOUT, read_and_pass_on(&*server.receiver, request))
            .await
            .unwrap_or_else(|_| WebhookResponse::busy("the call took too long")),
        Err(_) => WebhookResponse::busy("too many calls at once"),
    };
    let status = response.status();
    let body = format!("{}\n", response.text);
    if matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
        (status, [(RETRY_AFTER, "1")], body).into_response()
    } else {
        (status, body).into_response()
    }
}

async fn read_and_pass_on(receiver: &dyn WebhookReceiver, request: Request) -> WebhookResponse {
    let (head, body) = request.into_parts();
    let content_length =
        head.headers.get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<usize>().ok());
    if content_length.is_none_or(|length| length <= MAX_BODY_BYTES)
        && let Ok(body) = axum::body::to_bytes(body, MAX_BODY_BYTES).await
    {
        return receiver.receive(WebhookCall { head, body }).await;
    }
    WebhookResponse::new(StatusCode::PAYLOAD_TOO_LARGE, format!("a body may be {} MiB at most", MAX_BODY_BYTES >> 20))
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
