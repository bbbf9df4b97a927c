//! The requests of the OCI distribution API that a pull or a push needs.
//!
//! Every response has a size limit, and content that is requested by digest is checked against that digest.

use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, LOCATION};
use http::{Method, StatusCode};
use reqwest::redirect::Policy;
use reqwest::{Client, RequestBuilder, Response, Url};
use serde_json::Value;

use super::artifact::{Layer, MANIFEST_TYPE};
use super::auth::{Challenge, Login};
use super::reference::{is_digest, is_loopback};
use super::{Access, Error, Reference, auth, digest_of};
use crate::util::text;

const MAX_DOCUMENT_BYTES: usize = 4 << 20;
const MAX_REDIRECTS: usize = 10;
const NOT_LISTED: &str = "which the tenant policy's `registries` do not list";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const READ_TIMEOUT: Duration = Duration::from_secs(30);
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(600);
/// An index, and Docker's names for both.
const ALSO_ACCEPTED: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.docker.distribution.manifest.v2+json, application/vnd.docker.distribution.manifest.list.v2+json";

#[derive(Clone, Copy, PartialEq)]
pub enum Intent {
    Pull,
    Push,
}

pub struct Registry<'a> {
    reference: &'a Reference,
    access: Access,
    intent: Intent,
    client: Client,
    root: Url,
    /// `None` until the registry asks for a login.
    login: Option<Login>,
    authorization: Option<String>,
}

impl<'a> Registry<'a> {
    pub async fn connect(reference: &'a Reference, access: Access, intent: Intent) -> Result<Self, Error> {
        let mut root =
            Url::parse(&format!("https://{}/v2/", reference.api_host())).map_err(|error| error.to_string())?;
        let mut builder = Client::builder()
            .user_agent(crate::util::USER_AGENT)
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(TRANSFER_TIMEOUT);
        if intent == Intent::Pull {
            // A push has no read timeout, because a registry sends nothing during an upload.
            builder = builder.read_timeout(READ_TIMEOUT);
        }
        if is_loopback(&root) {
            builder = builder.no_proxy();
        }
        let client = builder
            .redirect(redirects_for(reference, &access))
            .build()
            .map_err(|error| format!("cannot set up TLS: {}", text::causes(&error)))?;
        // As with Docker, a registry on loopback may use plain HTTP. One that uses TLS closes the connection or
        // responds with 400.
        let plain = Url::parse(&format!("http://{}/v2/", reference.api_host())).map_err(|error| error.to_string())?;
        let is_understood = |response: Response| response.status() != StatusCode::BAD_REQUEST;
        if is_loopback(&root) && client.get(plain.clone()).send().await.is_ok_and(is_understood) {
            root = plain;
        }
        Ok(Self { reference, access, intent, client, root, login: None, authorization: None })
    }

    pub async fn manifest(&mut self, digest_or_tag: &str) -> Result<Bytes, Error> {
        let request = self.request(Method::GET, "manifests", digest_or_tag);
        let response = self.call(request.header(ACCEPT, format!("{MANIFEST_TYPE}, {ALSO_ACCEPTED}"))).await?;
        let manifest = self.read(response, MAX_DOCUMENT_BYTES).await?;
        if is_digest(digest_or_tag) {
            verify("manifest", &manifest, digest_or_tag)?;
        }
        Ok(manifest)
    }

    pub async fn blob(&mut self, layer: &Layer) -> Result<Bytes, Error> {
        let response = self.call(self.request(Method::GET, "blobs", &layer.digest)).await?;
        let blob = self.read(response, layer.size).await?;
        verify("layer", &blob, &layer.digest)?;
        Ok(blob)
    }

    pub async fn put_blob(&mut self, blob: Bytes) -> Result<(), Error> {
        let digest = digest_of(&blob);
        if self.send(self.request(Method::HEAD, "blobs", &digest)).await?.status().is_success() {
            return Ok(());
        }
        let upload = self.call(self.request(Method::POST, "blobs", "uploads/").header(CONTENT_LENGTH, 0)).await?;
        let upload_url =
            upload.headers().get(LOCATION).and_then(|location| upload.url().join(location.to_str().ok()?).ok());
        let mut upload_url = upload_url.ok_or_else(|| "the registry did not say where to upload to".to_owned())?;
        upload_url.query_pairs_mut().append_pair("digest", &digest);
        self.call(self.client.put(upload_url).header(CONTENT_TYPE, "application/octet-stream").body(blob))
            .await
            .map(drop)
    }

    pub async fn put_manifest(&mut self, manifest: Bytes) -> Result<(), Error> {
        let request = self.request(Method::PUT, "manifests", self.reference.digest_or_tag());
        self.call(request.header(CONTENT_TYPE, MANIFEST_TYPE).body(manifest)).await.map(drop)
    }

    fn request(&self, method: Method, collection: &str, item: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{}/{collection}/{item}", self.root, self.reference.name))
    }

    /// Like [`Self::send`], but any status other than a success is an error.
    async fn call(&mut self, request: RequestBuilder) -> Result<Response, Error> {
        let response = self.send(request).await?;
        self.require_success(response).await
    }

    /// Sends a request. If the registry responds with a challenge, logs in and retries once.
    async fn send(&mut self, request: RequestBuilder) -> Result<Response, Error> {
        let retry = request.try_clone();
        let response = self.send_once(request).await?;
        let is_challenged =
            response.status() == StatusCode::UNAUTHORIZED && response.url().origin() == self.root.origin();
        if is_challenged
            && let Some(challenge) = Challenge::read(response.headers())
            && let Some(retry) = retry
        {
            self.authorization = self.authorize(challenge).await?;
            return self.send_once(retry).await;
        }
        Ok(response)
    }

    async fn send_once(&self, request: RequestBuilder) -> Result<Response, Error> {
        let mut request = request.build().map_err(|error| self.unavailable(error))?;
        // An upload URL may be on another host, which must not get the token. On a redirect, reqwest drops the
        // header itself.
        if let Some(value) = &self.authorization
            && request.url().origin() == self.root.origin()
        {
            let value = value.parse().map_err(|_| "the registry's token is not valid in a header".to_owned())?;
            request.headers_mut().insert(AUTHORIZATION, value);
        }
        self.client.execute(request).await.map_err(|error| self.unavailable(error))
    }

    /// Returns the `Authorization` header that satisfies `challenge`, if there is one.
    async fn authorize(&mut self, challenge: Challenge) -> Result<Option<String>, Error> {
        let login = match (self.login.take(), &self.access.logins) {
            (Some(login), _) => login,
            (None, Some(logins)) => Login::find_in(logins, self.reference),
            (None, None) => tokio::time::timeout(READ_TIMEOUT, Login::find(self.reference))
                .await
                .unwrap_or(Login::Missing("the Docker config's credential helper did not respond")),
        };
        let login = self.login.insert(login);
        let Challenge::Bearer { realm, service } = challenge else {
            return Ok(login.basic());
        };
        if !auth::may_send_login(&realm, &self.root) {
            return Err(format!("the token service of {} does not use HTTPS", self.reference.host).into());
        }
        if !self.access.may_reach(&realm, &self.root, self.reference) {
            return Err(format!("its token service is at {}, {NOT_LISTED}", host_of(&realm)).into());
        }
        let actions = if self.intent == Intent::Push { "pull,push" } else { "pull" };
        let scope = format!("repository:{}:{actions}", self.reference.name);
        let response = login.token_request(&self.client, realm, service.as_deref(), &scope).send().await;
        let response = self.require_success(response.map_err(|error| self.unavailable(error))?).await?;
        Ok(auth::bearer(&self.read(response, MAX_DOCUMENT_BYTES).await?))
    }

    async fn require_success(&self, response: Response) -> Result<Response, Error> {
        let status = response.status();
        let host = &self.reference.host;
        if status.is_success() {
            return Ok(response);
        }
        let body = self.read(response, MAX_DOCUMENT_BYTES).await.unwrap_or_default();
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        let detail = body["errors"][0]["message"].as_str().map(|detail| format!(" ({})", text::clip(detail, 200)));
        let message = format!("{host} answered {status}{}", detail.unwrap_or_default());
        Err(match (status.as_u16(), &self.login) {
            (408 | 429 | 500.., _) => Error::Unavailable(message),
            (401 | 403, Some(login)) => Error::Refused(format!("{message}; {}", login.advice(host))),
            (404, _) => Error::Refused(format!("{message}; check the name and the tag or digest, or push the plugin")),
            _ => Error::Refused(message),
        })
    }

    async fn read(&self, mut response: Response, limit: usize) -> Result<Bytes, Error> {
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.unavailable(error))? {
            if body.len() + chunk.len() > limit {
                return Err(
                    format!("{} sent more than the {limit} bytes that were expected", self.reference.host).into()
                );
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body.into())
    }

    /// The message leaves out the URL, because a redirect's target may contain a signature.
    fn unavailable(&self, error: reqwest::Error) -> Error {
        if error.is_redirect() {
            return Error::Refused(text::causes(&error.without_url()));
        }
        Error::Unavailable(format!(
            "cannot reach the registry {}: {}",
            self.reference.host,
            text::causes(&error.without_url())
        ))
    }
}

fn redirects_for(reference: &Reference, access: &Access) -> Policy {
    let (reference, access) = (reference.clone(), access.clone());
    Policy::custom(move |attempt| {
        // The first request of a chain may have been for a token, so the registry is named by the reference.
        let root = Url::parse(&format!("{}://{}", attempt.url().scheme(), reference.api_host()));
        if !root.is_ok_and(|root| access.may_reach(attempt.url(), &root, &reference)) {
            let message = format!("the registry redirects to an address at {}, {NOT_LISTED}", host_of(attempt.url()));
            attempt.error(message)
        } else if attempt.previous().len() > MAX_REDIRECTS {
            attempt.error("too many redirects")
        } else {
            attempt.follow()
        }
    })
}

fn host_of(url: &Url) -> String {
    let host = url.host_str().unwrap_or_default();
    url.port().map_or_else(|| host.to_owned(), |port| format!("{host}:{port}"))
}

fn verify(what: &str, content: &[u8], expected: &str) -> Result<(), String> {
    let found = digest_of(content);
    if found == expected {
        return Ok(());
    }
    Err(format!("the registry sent a {what} with the digest {found} in place of {expected}; push the plugin again"))
}
