//! What `--webhook-listen` serves: it bounds each call, and hands it to whoever runs the rules.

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

const LARGEST_BODY: usize = 1 << 20;
const MOST_AT_ONCE: usize = 64;
const PATIENCE: Duration = Duration::from_secs(10);

#[async_trait::async_trait]
pub trait WebhookReceiver: Send + Sync {
    async fn receive(&self, call: WebhookCall) -> WebhookResponse;
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "Wire", try_from = "Wire")]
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
    places: Semaphore,
}

pub async fn serve(listener: TcpListener, receiver: Arc<dyn WebhookReceiver>) {
    let server = Arc::new(Server { receiver, places: Semaphore::new(MOST_AT_ONCE) });
    // It handles its own errors, and never returns.
    let _ = axum::serve(listener, Router::new().fallback(respond).with_state(server)).await;
}

async fn respond(State(server): State<Arc<Server>>, request: Request) -> Response {
    let answer = match server.places.try_acquire() {
        Ok(_place) => tokio::time::timeout(PATIENCE, take(&*server.receiver, request))
            .await
            .unwrap_or_else(|_| WebhookResponse::busy("the call took too long")),
        Err(_) => WebhookResponse::busy("too many calls at once"),
    };
    let later = [StatusCode::TOO_MANY_REQUESTS, StatusCode::SERVICE_UNAVAILABLE].contains(&answer.status());
    (answer.status(), later.then_some([(RETRY_AFTER, "1")]), format!("{}\n", answer.text)).into_response()
}

async fn take(receiver: &dyn WebhookReceiver, request: Request) -> WebhookResponse {
    let (head, body) = request.into_parts();
    let stated = head.headers.get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<usize>().ok());
    if stated.is_none_or(|length| length <= LARGEST_BODY)
        && let Ok(body) = axum::body::to_bytes(body, LARGEST_BODY).await
    {
        return receiver.receive(WebhookCall { head, body }).await;
    }
    WebhookResponse::new(StatusCode::PAYLOAD_TOO_LARGE, format!("a body may be {} MiB at most", LARGEST_BODY >> 20))
}

/// A call on its way between replicas. What need not be text is in base64.
#[derive(Serialize, Deserialize)]
struct Wire {
    method: String,
    uri: String,
    headers: Vec<(String, String)>,
    body: String,
}

impl From<WebhookCall> for Wire {
    fn from(WebhookCall { head, body }: WebhookCall) -> Self {
        let headers = head.headers.iter().map(|(name, value)| (name.to_string(), BASE64_STANDARD.encode(value)));
        let (method, uri) = (head.method.to_string(), head.uri.to_string());
        Self { method, uri, headers: headers.collect(), body: BASE64_STANDARD.encode(body) }
    }
}

impl TryFrom<Wire> for WebhookCall {
    type Error = anyhow::Error;

    fn try_from(wire: Wire) -> anyhow::Result<Self> {
        let mut request = Request::builder().method(wire.method.as_str()).uri(wire.uri);
        for (name, value) in wire.headers {
            request = request.header(name, BASE64_STANDARD.decode(value)?);
        }
        Ok(Self { head: request.body(())?.into_parts().0, body: BASE64_STANDARD.decode(wire.body)?.into() })
    }
}
