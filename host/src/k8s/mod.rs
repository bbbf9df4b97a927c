//! The client for the API server: discovery, lists, watches and writes.
//!
//! Requests are built here, so that objects can stay as JSON text. Every request has a timeout. It is sent once more
//! after a 401, with reloaded credentials, and so is a read whose connection breaks before the response.

mod apply_body;
mod client;
mod discovery;
mod error;
mod forbidden;
mod identity;
mod impersonation;
mod list;
mod logs;
mod metadata;
mod namespace;
mod schema;
mod secrets;
mod selection;
mod url;
mod versions;
mod warnings;
mod watch;
mod write;

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE};
use http::{Method, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming as Body;
use serde::de::DeserializeOwned;
use tower::BoxError;

pub use self::apply_body::ApplyBody;
use self::client::Client;
pub use self::client::{Connection, NoKubeconfig};
use self::discovery::Discovery;
pub use self::discovery::KindError;
pub use self::error::ApiError;
use self::error::Stage;
use self::forbidden::ForbiddenResponses;
pub use self::identity::Identity;
use self::impersonation::{AccountClients, Impersonation};
pub use self::metadata::metadata_of;
pub use self::namespace::NamespaceState;
pub use self::schema::Declaration;
use self::schema::KnownFields;
pub use self::selection::{Selection, UnreadableObject};
pub use self::url::{Url, check_segment};
use self::warnings::LoggedWarnings;
pub use self::warnings::{for_rule, warnings_in};
pub use self::watch::WatchEvent;
pub use self::write::{MANAGER_PREFIX, NO_RESOURCE_VERSION, ObjectRef, Writer, field_manager_of};
use crate::util::text;

const JSON: &str = "application/json";
const ACCEPT_METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const MAX_RESPONSE_BYTES: usize = 256 << 20;
/// An error may quote a whole object twice, with escapes.
const MAX_ERROR_BYTES: usize = 16 << 20;

pub struct Cluster {
    client: Arc<Client>,
    impersonation: Option<Impersonation>,
    account_clients: AccountClients,
    /// How long the server may stay silent.
    timeout: Duration,
    discovery: Discovery,
    known_fields: KnownFields,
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
    accepts_gzip: bool,
}

#[derive(Clone)]
struct RequestBody {
    content_type: &'static str,
    bytes: Bytes,
}

impl Request {
    pub fn new(method: Method, url: Url) -> Self {
        Self { method, url, accept: JSON, body: None, max_response_bytes: MAX_RESPONSE_BYTES, accepts_gzip: false }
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

    pub fn body(self, content_type: &'static str, body: impl ToString) -> Self {
        Self { body: Some(RequestBody { content_type, bytes: body.to_string().into() }), ..self }
    }

    pub fn json(self, body: &serde_json::Value) -> Self {
        self.body(JSON, body)
    }
}

impl Cluster {
    /// Loads the kubeconfig and credentials. No request is sent yet.
    pub async fn connect(connection: Connection, timeout: Duration) -> anyhow::Result<Arc<Self>> {
        Ok(Self::new(Client::new(connection).await?.into(), timeout, None))
    }

    /// Returns the host's own client with a new connection pool, for use on another runtime. A connection
    /// belongs to the runtime that opened it.
    pub fn with_new_connections(&self) -> Arc<Self> {
        Self::new(self.client.with_new_connections().into(), self.timeout, None)
    }

    fn new(client: Arc<Client>, timeout: Duration, impersonation: Option<Impersonation>) -> Arc<Self> {
        Arc::new(Self {
            client,
            impersonation,
            account_clients: AccountClients::default(),
            timeout,
            discovery: Discovery::default(),
            known_fields: KnownFields::default(),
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
        self.client.server.url.path().trim_end_matches('/')
    }

    /// Returns the scheme, host and port of the server's URL.
    pub fn origin(&self) -> String {
        let url = &self.client.server.url;
        let host = url.authority().and_then(|authority| authority.as_str().rsplit('@').next());
        format!("{}://{}", url.scheme_str().unwrap_or("https"), host.unwrap_or_default())
    }

    /// Returns the pod's namespace, or the kubeconfig context's.
    pub fn host_namespace(&self) -> &str {
        &self.client.server.namespace
    }

    /// Returns the namespace of the client's account, or else the host's.
    pub fn default_namespace(&self) -> &str {
        self.account().map_or(self.host_namespace(), |account| &account.namespace)
    }

    /// Sends a request and reads the whole response. A status other than 2xx is an error.
    pub async fn fetch(&self, request: Request) -> Result<Response<Bytes>, ApiError> {
        let max_bytes = request.max_response_bytes;
        let (head, body) = self.open(request).await?.into_parts();
        let mut body = self.read_all(body, max_bytes).await?;
        if head.headers.get(CONTENT_ENCODING).is_some_and(|encoding| encoding == "gzip") {
            body = gunzip(&body, max_bytes)?.into();
        }
        Ok(Response::from_parts(head, body))
    }

    pub async fn fetch_json<T: DeserializeOwned>(&self, request: Request) -> Result<T, ApiError> {
        serde_json::from_slice(self.fetch(request).await?.body()).map_err(ApiError::garbled)
    }

    /// Like [`Self::fetch`], but leaves the body of a successful response unread.
    async fn open(&self, request: Request) -> Result<Response<Body>, ApiError> {
        if self.impersonation.is_some() {
            // Boxed, since every request's future would otherwise have room for a second request.
            Box::pin(self.check_impersonation()).await.map_err(ApiError::into_unsent)?;
        }
        self.open_unchecked(request).await
    }

    async fn open_unchecked(&self, request: Request) -> Result<Response<Body>, ApiError> {
        let mut response = match self.send(request.clone()).await {
            // A load balancer may close an idle connection just as it is used.
            Err(error) if error.connection_broke() && request.method == Method::GET => {
                self.send(request.clone()).await?
            }
            response => response?,
        };
        if response.status() == StatusCode::UNAUTHORIZED {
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
        let mut builder =
            http::Request::builder().method(request.method).uri(request.url.as_str()).header(ACCEPT, request.accept);
        if request.accepts_gzip {
            builder = builder.header(ACCEPT_ENCODING, "gzip");
        }
        let request = match request.body {
            Some(body) => builder.header(CONTENT_TYPE, body.content_type).body(Full::new(body.bytes)),
            None => builder.body(Full::default()),
        };
        let request = request.map_err(|error| ApiError::refused(400, error.to_string()))?;
        let session = self.client.session().await.map_err(|error| ApiError::unsent(format!("{error:#}")))?;
        self.with_timeout(session.send(request, self.account())).await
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
        let frame = self.with_timeout(async { Ok(body.frame().await.transpose()?) }).await?;
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }

    async fn with_timeout<T>(&self, step: impl Future<Output = Result<T, BoxError>>) -> Result<T, ApiError> {
        let (cause, stage) = match tokio::time::timeout(self.timeout, step).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => (text::clip(&root_cause(&error), 300).into_owned(), stage_of(&error)),
            Err(_) => (format!("it was silent for {}", humantime::format_duration(self.timeout)), Stage::Silent),
        };
        self.client.drop_connections();
        let message = format!(
            "cannot reach the API server at {}: {cause}; check that it is up and that the kubeconfig's context is the right one",
            self.server()
        );
        Err(ApiError::Unreachable { message, stage })
    }
}

fn gunzip(compressed: &[u8], max_bytes: usize) -> Result<Vec<u8>, ApiError> {
    let mut plain = Vec::new();
    MultiGzDecoder::new(compressed).take(max_bytes as u64 + 1).read_to_end(&mut plain).map_err(ApiError::garbled)?;
    if plain.len() > max_bytes { Err(ApiError::TooLarge(max_bytes)) } else { Ok(plain) }
}

fn causes(error: &BoxError) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
    std::iter::successors(Some(&**error as &(dyn std::error::Error + 'static)), |&error| error.source())
}

fn root_cause(error: &BoxError) -> String {
    causes(error).last().map(ToString::to_string).unwrap_or_default()
}

fn stage_of(error: &BoxError) -> Stage {
    let mut of_client = causes(error).filter_map(|cause| cause.downcast_ref::<hyper_util::client::legacy::Error>());
    if of_client.any(|error| error.is_connect()) { Stage::Unsent } else { Stage::Broken }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_compressed_response_is_held_to_the_limit_and_must_be_whole() {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(&[b' '; 1000]).unwrap();
        let compressed = encoder.finish().unwrap();
        assert_eq!(gunzip(&compressed, 1000).unwrap(), [b' '; 1000]);
        assert!(matches!(gunzip(&compressed, 999), Err(ApiError::TooLarge(999))));
        assert!(matches!(gunzip(&compressed[..compressed.len() - 1], 1000), Err(ApiError::Garbled(_))));
    }
}
