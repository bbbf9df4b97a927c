//! Turns a kubeconfig's user into headers and a client certificate, and keeps them current.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, anyhow};
use http::HeaderValue;
use http::header::USER_AGENT;
use jiff::{SignedDuration, Timestamp};
use kube::client::ConfigExt;
use kube::client::middleware::{AuthLayer, BaseUriLayer, ExtraHeadersLayer};
use kube::config::AuthInfo;
use secrecy::ExposeSecret;

use super::exec::ExecPlugin;
use super::kubeconfig::{Connection, Server, non_empty, pem_of};
use crate::util::tls::{Identity, Pem};
use crate::util::{text, text_file};

/// How often the kubeconfig and a token file are read again. The kubelet renews a token well before it expires.
const RELOAD_INTERVAL: SignedDuration = SignedDuration::from_mins(1);

pub struct Credentials {
    pub base_url: BaseUriLayer,
    pub authorization: Option<AuthLayer>,
    pub headers: ExtraHeadersLayer,
    pub identity: Option<Identity>,
    expires: Timestamp,
    is_refused: AtomicBool,
}

impl Credentials {
    /// Call this after a 401.
    pub fn mark_refused(&self) {
        self.is_refused.store(true, Relaxed);
    }

    pub fn was_refused(&self) -> bool {
        self.is_refused.load(Relaxed)
    }

    pub fn is_current(&self) -> bool {
        !self.was_refused() && Timestamp::now() < self.expires
    }
}

pub struct CredentialSource {
    connection: Connection,
    user: AuthInfo,
    plugin: ExecPlugin,
    last: Option<Arc<Credentials>>,
}

impl CredentialSource {
    pub fn new(connection: Connection, user: AuthInfo) -> Self {
        Self { connection, user, plugin: ExecPlugin::default(), last: None }
    }

    pub async fn current(&mut self, server: &Server) -> anyhow::Result<Arc<Credentials>> {
        let mut is_refused = false;
        if let Some(last) = self.last.clone() {
            if last.is_current() {
                return Ok(last);
            }
            is_refused = last.was_refused();
            self.reload_user(server);
        }
        let credentials = self.load(server, is_refused).await.map_err(|error| {
            let cause = format!("{error:#}");
            anyhow!("cannot use the kubeconfig's credentials: {}; check them with kubectl", text::clip(&cause, 500))
        })?;
        Ok(self.last.insert(Arc::new(credentials)).clone())
    }

    /// Only the user is reloaded: an edited kubeconfig must not move the host to another cluster.
    fn reload_user(&mut self, server: &Server) {
        if let Ok((reloaded, user)) = self.connection.load()
            && reloaded.url == server.url
        {
            self.user = user;
        }
    }

    async fn load(&mut self, server: &Server, is_refused: bool) -> anyhow::Result<Credentials> {
        let mut user = self.user.clone();
        // kube renews the token of an `auth-provider` itself.
        let mut expires =
            if user.auth_provider.is_some() { Timestamp::MAX } else { Timestamp::now() + RELOAD_INTERVAL };
        let mut identity = identity_of(&user)?;
        let mut token = non_empty(user.token.take().map(|token| token.expose_secret().to_owned()));
        user.username = non_empty(user.username);
        user.impersonate = non_empty(user.impersonate);
        if let Some(Pem::File(path)) = pem_of(None, user.token_file.take().as_deref())? {
            match File::open(&path).and_then(text_file::read) {
                Ok(text) => token = Some(text),
                Err(_) if token.is_some() => {}
                Err(error) => return Err(anyhow!("cannot read {}: {error}", path.display())),
            }
        }
        if let Some(exec) = user.exec.take()
            && token.is_none()
            && identity.is_none()
            && user.username.is_none()
        {
            let credential = self.plugin.credential(&exec, is_refused).await.map_err(anyhow::Error::msg)?;
            expires = expires.min(credential.expires().unwrap_or(expires));
            token = non_empty(credential.token);
            let pems = non_empty(credential.client_certificate_data).zip(credential.client_key_data);
            identity =
                pems.map(|(certificate, key)| Identity { certificate: Pem::Text(certificate), key: Pem::Text(key) });
        }
        if let Some(token) = token {
            HeaderValue::try_from(token.trim()).ok().context("the token has a line break or a control character")?;
            user.token = Some(token.trim().into());
        }
        let mut config = kube::Config::new(server.url.clone());
        config.auth_info = user;
        config.headers.push((USER_AGENT, HeaderValue::from_static(crate::util::USER_AGENT)));
        // An `auth-provider` may run a program.
        let layers = tokio::task::spawn_blocking(move || {
            Ok((config.base_uri_layer(), config.auth_layer()?, config.extra_headers_layer()?))
        });
        let (base_url, authorization, headers) =
            layers.await?.map_err(|error: kube::Error| anyhow!(text::causes(&error)))?;
        Ok(Credentials { base_url, authorization, headers, identity, expires, is_refused: AtomicBool::new(false) })
    }
}

fn identity_of(user: &AuthInfo) -> anyhow::Result<Option<Identity>> {
    let certificate = pem_of(user.client_certificate_data.as_deref(), user.client_certificate.as_deref());
    let key = pem_of(user.client_key_data.as_ref().map(ExposeSecret::expose_secret), user.client_key.as_deref());
    match (certificate.context("in `client-certificate-data`")?, key.context("in `client-key-data`")?) {
        (Some(certificate), Some(key)) => Ok(Some(Identity { certificate, key })),
        (Some(_), None) => Err(anyhow!("the client certificate has no key")),
        (None, _) => Ok(None),
    }
}
