//! Sends one request to the API server, with the kubeconfig's credentials.
//!
//! kube parses the kubeconfig and adds the headers. Its own client is not used, because it refuses proxies, certificates
//! and token files that kubectl takes.

mod credentials;
mod exec;
mod kubeconfig;
mod pool;
mod proxy;

use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use parking_lot::Mutex;
use tower::{BoxError, ServiceBuilder, ServiceExt};

use self::credentials::{CredentialSource, Credentials};
pub use self::kubeconfig::{Connection, NoKubeconfig, Server};
use self::pool::Pool;
use crate::model::names::ServiceAccount;

pub struct Client {
    pub server: Arc<Server>,
    source: Arc<tokio::sync::Mutex<CredentialSource>>,
    session: Mutex<Option<Session>>,
}

/// Credentials, and the connections that have their client certificate.
#[derive(Clone)]
pub struct Session {
    credentials: Arc<Credentials>,
    pool: Arc<Pool>,
}

impl Client {
    /// Loads the kubeconfig and the credentials. No request is sent yet.
    pub async fn new(mut connection: Connection) -> anyhow::Result<Self> {
        let (server, user) = connection.load()?;
        let source = Arc::new(CredentialSource::new(connection, user).into());
        let client = Self { server: Arc::new(server), source, session: Mutex::default() };
        client.session().await?;
        Ok(client)
    }

    pub fn with_new_connections(&self) -> Self {
        Self { server: self.server.clone(), source: self.source.clone(), session: Mutex::default() }
    }

    /// Call this after a connection has failed, since the idle ones may be dead too.
    pub fn drop_connections(&self) {
        self.session.lock().take();
    }

    /// This may wait for a credential plugin.
    pub async fn session(&self) -> anyhow::Result<Session> {
        if let Some(session) = self.session.lock().as_ref().filter(|session| session.credentials.is_current()) {
            return Ok(session.clone());
        }
        let credentials = self.source.lock().await.current(&self.server).await?;
        let mut session = self.session.lock();
        let pool = match session.take() {
            // A refused certificate may have been renewed in its file, which only a new connection reads.
            Some(old) if old.credentials.identity == credentials.identity && !old.credentials.was_refused() => old.pool,
            _ => Arc::new(pool::new(&self.server, credentials.identity.as_ref()).map_err(|error| {
                anyhow::anyhow!("cannot use the kubeconfig's certificates: {error:#}; check them with kubectl")
            })?),
        };
        Ok(session.insert(Session { credentials, pool }).clone())
    }
}

impl Session {
    /// With an `account`, the request impersonates that.
    pub async fn send(
        &self,
        request: Request<Full<Bytes>>,
        account: Option<&ServiceAccount>,
    ) -> Result<Response<Incoming>, BoxError> {
        let user = account.map(|account| HeaderValue::try_from(account.to_string())).transpose()?;
        let response = self.start(request, user).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            self.credentials.mark_refused();
        }
        Ok(response)
    }

    /// The future is boxed because the compiler cannot tell that the layers' own is `Send` inside an `async fn`.
    fn start(
        &self,
        request: Request<Full<Bytes>>,
        user: Option<HeaderValue>,
    ) -> BoxFuture<'static, Result<Response<Incoming>, BoxError>> {
        let Credentials { base_url, authorization, headers, .. } = &*self.credentials;
        let pool = self.pool.clone();
        let service = ServiceBuilder::new()
            .layer(base_url)
            .option_layer(authorization.as_ref())
            .layer(headers)
            .map_err(BoxError::from)
            .service_fn(move |mut request: Request<_>| {
                if let Some(user) = &user {
                    impersonate(request.headers_mut(), user.clone());
                }
                pool.request(request)
            });
        Box::pin(service.oneshot(request))
    }
}

/// Replaces any user and groups that the kubeconfig impersonates, as `kubectl --as` does.
fn impersonate(headers: &mut HeaderMap, user: HeaderValue) {
    let earlier: Vec<_> = headers.keys().filter(|name| name.as_str().starts_with("impersonate-")).cloned().collect();
    for name in earlier {
        headers.remove(name);
    }
    headers.insert("impersonate-user", user);
}
