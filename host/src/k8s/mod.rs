//! The client for the API server: discovery, lists, watches and writes.
//!
//! kube supplies the configuration, credentials and connections. Requests are built here, so that objects can stay
//! as JSON text. Every request has a timeout. The only retry is one after a 401, with reloaded credentials.

mod config;
mod discovery;
mod error;
mod forbidden;
mod identity;
mod list;
mod metadata;
mod namespace;
mod secrets;
mod selection;
mod url;
mod versions;
mod warnings;
mod watch;
mod write;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method, Response, StatusCode};
use http_body_util::BodyExt;
use kube::client::Body;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

pub use self::config::{Connection, NoKubeconfig};
use self::discovery::Discovery;
pub use self::discovery::KindError;
pub use self::error::ApiError;
use self::forbidden::ForbiddenResponses;
pub use self::identity::Identity;
pub use self::metadata::metadata_of;
pub use self::namespace::NamespaceState;
pub use self::selection::{Selection, UnreadableObject};
pub use self::url::{Url, check_segment};
use self::warnings::LoggedWarnings;
pub use self::warnings::{for_rule, warnings_in};
pub use self::watch::WatchEvent;
pub use self::write::{MANAGER_PREFIX, NO_RESOURCE_VERSION, ObjectRef, Writer};
use crate::util::text;

const JSON: &str = "application/json";
const ACCEPT_METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const MAX_RESPONSE_BYTES: usize = 256 << 20;
/// An error may quote a whole object twice, with escapes.
const MAX_ERROR_BYTES: usize = 16 << 20;

pub struct Cluster {
    connection: Connection,
    config: kube::Config,
    /// Dropped after a 401 or a transport error, since its token may have expired or its connections died.
    client: Mutex<Option<kube::Client>>,
    /// How long the server may stay silent.
    timeout: Duration,
    discovery: Discovery,
    forbidden_responses: tokio::sync::watch::Sender<ForbiddenResponses>,
    logged_warnings: LoggedWarnings,
}

#[derive(Clone)]
pub struct Request {
    method: Method,
    url: Url,
    accept: &'static str,
    body: Option<RequestBody>,
    max_response_bytes: usize,
}

#[derive(Clone)]
struct RequestBody {
    content_type: &'static str,
    bytes: Bytes,
}

impl Request {
    pub fn new(method: Method, url: Url) -> Self {
        Self { method, url, accept: JSON, body: None, max_response_bytes: MAX_RESPONSE_BYTES }
    }

    pub fn get(url: Url) -> Self {
        Self::new(Method::GET, url)
    }

    pub fn accept(self, accept: &'static str) -> Self {
        Self { accept, ..self }
    }

    fn max_response_bytes(self, max_response_bytes: usize) -> Self {
        Self { max_response_bytes, ..self }
    }

    pub fn body(self, content_type: &'static str, body: &serde_json::Value) -> Self {
        Self { body: Some(RequestBody { content_type, bytes: body.to_string().into() }), ..self }
    }

    pub fn json(self, body: &serde_json::Value) -> Self {
        self.body(JSON, body)
    }
}

impl Cluster {
    /// Loads the kubeconfig and credentials. No request is sent yet.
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
            logged_warnings: LoggedWarnings::default(),
        }))
    }

    /// Returns a client for the same cluster with a new connection pool, for use on another runtime. A connection
    /// belongs to the runtime that opened it.
    pub fn with_new_connections(&self) -> Arc<Self> {
        Arc::new(Self {
            connection: self.connection.clone(),
            config: self.config.clone(),
            client: Mutex::default(),
            timeout: self.timeout,
            discovery: Discovery::default(),
            forbidden_responses: Default::default(),
            logged_warnings: LoggedWarnings::default(),
        })
    }

    /// Returns the server's URL, without any credentials in it.
    pub fn server(&self) -> String {
        self.origin() + self.path()
    }

    /// Returns the path of the server's URL, which is empty unless a proxy serves the cluster under one.
    pub fn path(&self) -> &str {
        self.config.cluster_url.path().trim_end_matches('/')
    }

    /// Returns the scheme, host and port of the server's URL.
    pub fn origin(&self) -> String {
        let url = &self.config.cluster_url;
        let host = url.authority().and_then(|authority| authority.as_str().rsplit('@').next());
        format!("{}://{}", url.scheme_str().unwrap_or("https"), host.unwrap_or_default())
    }

    /// Returns the pod's namespace, or the kubeconfig context's.
    pub fn default_namespace(&self) -> &str {
        &self.config.default_namespace
    }

    /// Sends a request and reads the whole response. A status other than 2xx is an error.
    pub async fn fetch(&self, request: Request) -> Result<Response<Bytes>, ApiError> {
        let max_bytes = request.max_response_bytes;
        let (head, body) = self.open(request).await?.into_parts();
        Ok(Response::from_parts(head, self.read_all(body, max_bytes).await?))
    }

    pub async fn fetch_json<T: DeserializeOwned>(&self, request: Request) -> Result<T, ApiError> {
        serde_json::from_slice(self.fetch(request).await?.body()).map_err(ApiError::garbled)
    }

    /// Like [`Self::fetch`], but leaves the body of a successful response unread.
    async fn open(&self, request: Request) -> Result<Response<Body>, ApiError> {
        let mut response = self.send(request.clone()).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            self.client.lock().take();
            response = self.send(request.clone()).await?;
        }
        let writes_secret = request.method != Method::GET && request.url.is_of_secrets();
        if writes_secret {
            secrets::redact_warnings(response.headers_mut());
        }
        self.log_warnings(response.headers());
        if response.status().is_success() {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let body = self.read_all(body, MAX_ERROR_BYTES).await.unwrap_or_default();
        let mut error = ApiError::from_response(&head, &body, request.url.namespace());
        if let ApiError::Refused { status, .. } = &mut error {
            secrets::redact_error(status, writes_secret);
        }
        self.record_if_forbidden(&request.url, &error);
        if error.kind_missing()
            && let Some(group_version) = request.url.group_version()
        {
            self.forget(group_version);
        }
        Err(error)
    }

    async fn send(&self, request: Request) -> Result<Response<Body>, ApiError> {
        let builder =
            http::Request::builder().method(request.method).uri(request.url.as_str()).header(ACCEPT, request.accept);
        let request = match request.body {
            Some(body) => builder.header(CONTENT_TYPE, body.content_type).body(Body::from(body.bytes)),
            None => builder.body(Body::from(Bytes::new())),
        };
        let request = request.map_err(|error| ApiError::refused(400, error.to_string()))?;
        let client = self.client().await?;
        self.with_timeout(client.send(request)).await
    }

    async fn client(&self) -> Result<kube::Client, ApiError> {
        if let Some(client) = self.client.lock().clone() {
            return Ok(client);
        }
        // Only the credentials are reloaded: an edited kubeconfig must not move the host to another cluster.
        let mut config = self.config.clone();
        if let Ok(reloaded) = self.connection.clone().load().await
            && reloaded.cluster_url == config.cluster_url
        {
            config.auth_info = reloaded.auth_info;
        }
        let client = config::client(config).await.map_err(|error| ApiError::unsent(format!("{error:#}")))?;
        Ok(self.client.lock().insert(client).clone())
    }

    async fn read_all(&self, mut body: Body, max_bytes: usize) -> Result<Bytes, ApiError> {
        let mut all = Vec::new();
        while let Some(chunk) = self.read_chunk(&mut body).await? {
            if all.len() + chunk.len() > max_bytes {
                return Err(ApiError::TooLarge(max_bytes));
            }
            all.extend_from_slice(&chunk);
        }
        Ok(all.into())
    }

    async fn read_chunk(&self, body: &mut Body) -> Result<Option<Bytes>, ApiError> {
        let frame = self.with_timeout(async { body.frame().await.transpose() }).await?;
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }

    async fn with_timeout<T>(&self, step: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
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

fn causes<'a>(error: &'a kube::Error) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error as &(dyn std::error::Error + 'static)), |&error| error.source())
}

fn root_cause(error: &kube::Error) -> String {
    causes(error).last().map(ToString::to_string).unwrap_or_default()
}

/// Whether the connection was refused, which proves that the request had no effect.
fn never_connected(error: &kube::Error) -> bool {
    causes(error)
        .filter_map(|cause| cause.downcast_ref::<std::io::Error>())
        .any(|io| io.kind() == std::io::ErrorKind::ConnectionRefused)
}
