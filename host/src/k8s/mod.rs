//! Talks to the API server. Every request has a deadline, and none is retried here but for a 401.

mod config;
mod discovery;
mod error;
mod forbidden;
mod identity;
mod list;
mod url;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method, Response, StatusCode};
use http_body_util::BodyExt;
use kube::client::Body;
use parking_lot::Mutex;

pub use self::config::Connection;
use self::discovery::Discovery;
pub use self::discovery::KindError;
pub use self::error::ApiError;
use self::forbidden::ForbiddenResponses;
pub use self::identity::Identity;
pub use self::list::{Item, Selection};
pub use self::url::{Url, check_segment};
pub use self::watch::WatchEvent;
use crate::util::json::{Malformed, Skimmer};
use crate::util::text;

const JSON: &str = "application/json";
const LARGEST_RESPONSE: usize = 256 << 20;

pub struct Cluster {
    connection: Connection,
    config: kube::Config,
    /// Dropped after a fault, along with connections that may be dead and a token that may be old.
    client: Mutex<Option<kube::Client>>,
    /// How long the server may stay silent.
    timeout: Duration,
    discovery: Discovery,
    forbidden_responses: tokio::sync::watch::Sender<ForbiddenResponses>,
}

#[derive(Clone)]
pub struct Request {
    method: Method,
    url: Url,
    accept: &'static str,
    body: Option<(&'static str, Bytes)>,
}

impl Request {
    pub fn new(method: Method, url: Url) -> Self {
        Self { method, url, accept: JSON, body: None }
    }

    pub fn get(url: Url) -> Self {
        Self::new(Method::GET, url)
    }

    pub fn accept(self, accept: &'static str) -> Self {
        Self { accept, ..self }
    }

    pub fn body(self, content_type: &'static str, body: &serde_json::Value) -> Self {
        Self { body: Some((content_type, body.to_string().into())), ..self }
    }

    pub fn json(self, body: &serde_json::Value) -> Self {
        self.body(JSON, body)
    }
}

impl Cluster {
    /// Reads the configuration. It does not reach the server yet.
    pub async fn connect(mut connection: Connection, timeout: Duration) -> anyhow::Result<Arc<Self>> {
        let config = connection.load().await?;
        let client = Mutex::new(Some(config::client(config.clone()).await?));
        Ok(Arc::new(Self {
            connection,
            config,
            client,
            timeout,
            discovery: Discovery::default(),
            forbidden_responses: Default::default(),
        }))
    }

    /// The same cluster with connections of its own, which belong to the runtime that first uses them.
    pub fn with_new_connections(&self) -> Arc<Self> {
        Arc::new(Self {
            connection: self.connection.clone(),
            config: self.config.clone(),
            client: Mutex::default(),
            timeout: self.timeout,
            discovery: Discovery::default(),
            forbidden_responses: Default::default(),
        })
    }

    /// The server's address, without any credentials in it.
    pub fn server(&self) -> String {
        let url = &self.config.cluster_url;
        let host = url.authority().and_then(|authority| authority.as_str().rsplit('@').next());
        format!("{}://{}", url.scheme_str().unwrap_or("https"), host.unwrap_or_default())
    }

    /// The pod's namespace, or the kubeconfig context's.
    pub fn default_namespace(&self) -> &str {
        &self.config.default_namespace
    }

    /// Sends a request and reads all of a successful answer.
    pub async fn fetch(&self, request: Request) -> Result<Response<Bytes>, ApiError> {
        let (head, body) = self.open(request).await?.into_parts();
        Ok(Response::from_parts(head, self.read_all(body).await?))
    }

    async fn open(&self, request: Request) -> Result<Response<Body>, ApiError> {
        let mut response = self.send(request.clone()).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            self.client.lock().take();
            response = self.send(request.clone()).await?;
        }
        if response.status().is_success() {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let error = ApiError::from_response(&head, &self.read_all(body).await.unwrap_or_default());
        self.note_forbidden(&request.url, &error);
        Err(error)
    }

    async fn send(&self, request: Request) -> Result<Response<Body>, ApiError> {
        let builder =
            http::Request::builder().method(request.method).uri(request.url.as_str()).header(ACCEPT, request.accept);
        let request = match request.body {
            Some((content_type, body)) => builder.header(CONTENT_TYPE, content_type).body(Body::from(body)),
            None => builder.body(Body::from(Bytes::new())),
        };
        let request = request.map_err(|error| ApiError::refused(400, error.to_string()))?;
        let client = self.client().await?;
        self.in_time(client.send(request)).await
    }

    async fn client(&self) -> Result<kube::Client, ApiError> {
        if let Some(client) = self.client.lock().clone() {
            return Ok(client);
        }
        // Only the credentials are taken anew: an edited kubeconfig must not move us to another cluster.
        let mut config = self.config.clone();
        if let Some(fresh) =
            self.connection.clone().load().await.ok().filter(|fresh| fresh.cluster_url == config.cluster_url)
        {
            config.auth_info = fresh.auth_info;
        }
        let client = config::client(config).await.map_err(|error| ApiError::unsent(format!("{error:#}")))?;
        Ok(self.client.lock().insert(client).clone())
    }

    async fn read_all(&self, mut body: Body) -> Result<Bytes, ApiError> {
        let mut all = Vec::new();
        while let Some(chunk) = self.read_chunk(&mut body).await? {
            if all.len() + chunk.len() > LARGEST_RESPONSE {
                return Err(ApiError::TooLarge(LARGEST_RESPONSE));
            }
            all.extend_from_slice(&chunk);
        }
        Ok(all.into())
    }

    async fn read_chunk(&self, body: &mut Body) -> Result<Option<Bytes>, ApiError> {
        let frame = self.in_time(async { body.frame().await.transpose() }).await?;
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }

    async fn in_time<T>(&self, step: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
        let (cause, sent) = match tokio::time::timeout(self.timeout, step).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => (text::clip(&root_cause(&error), 300).into_owned(), !never_connected(&error)),
            Err(_) => (format!("it was silent for {}", humantime::format_duration(self.timeout)), true),
        };
        self.client.lock().take();
        let message = format!(
            "cannot reach the API server at {}: {cause}; check that it is up and that the kubeconfig's context is the right one",
            self.server()
        );
        Err(ApiError::Unreachable { message, sent })
    }
}

/// Skimming would miss a zero byte, which no JSON holds and which the journal takes for a separator.
fn skimmer_of(answer: &[u8]) -> Result<Skimmer<'_>, Malformed> {
    let text = str::from_utf8(answer).ok().filter(|_| memchr::memchr(0, answer).is_none());
    text.map(Skimmer::new).ok_or(Malformed)
}

fn chain<'a>(error: &'a kube::Error) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error as &(dyn std::error::Error + 'static)), |&error| error.source())
}

fn root_cause(error: &kube::Error) -> String {
    chain(error).last().map(ToString::to_string).unwrap_or_default()
}

fn never_connected(error: &kube::Error) -> bool {
    chain(error)
        .filter_map(|cause| cause.downcast_ref::<std::io::Error>())
        .any(|io| io.kind() == std::io::ErrorKind::ConnectionRefused)
}
