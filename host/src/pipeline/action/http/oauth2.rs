//! Gets and keeps the tokens of OAuth2's client credentials grant (RFC 6749, section 4.4).

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use parking_lot::Mutex;
use reqwest::{Client, Url};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::clients::{Clients, read_body, transport_failure};
use super::error_body;
use crate::model::failure::Failure;
use crate::rule::{Endpoint, OAuth2, RuleError, SecretValues, check_header, parse_url};
use crate::util::{bounded, clock, digest};

/// A token is renewed this long before it expires, or after three quarters of its life if that is later.
const RENEWAL_MARGIN: Duration = Duration::from_secs(60);
const MAX_LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// Callers that have waited for a request share its failure, and do not each send their own.
const MAX_AGE_OF_FAILURE: Duration = Duration::from_millis(250);
const MAX_TOKENS: usize = 1024;

/// By a digest of all that a token depends on, so that a rotated secret gets a new one.
#[derive(Default)]
pub struct Tokens(Mutex<HashMap<String, Arc<tokio::sync::Mutex<Slot>>>>);

#[derive(Default)]
struct Slot {
    token: Option<Token>,
    failure: Option<(Instant, Failure)>,
    /// The server takes the client's credentials only in the form.
    refuses_basic: bool,
}

struct Token {
    value: String,
    renew_at: Instant,
    expires_at: Instant,
}

/// An [`OAuth2`] with its settings read.
struct Grant {
    url: Url,
    client_id: String,
    client_secret: String,
    form: BTreeMap<String, String>,
}

impl Tokens {
    /// Returns a token other than the one that the endpoint has `refused`, unless the server gives that again.
    pub async fn get(
        &self,
        oauth2: &OAuth2,
        endpoint: &Endpoint,
        secrets: &SecretValues,
        clients: &Clients,
        refused: Option<&str>,
    ) -> Result<String, Failure> {
        let grant = Grant::read(oauth2, secrets).map_err(Failure::unavailable)?;
        endpoint.check_address("tokenUrl", &grant.url).map_err(Failure::denied)?;
        let certificate = endpoint.tls.as_ref().and_then(|tls| tls.cert.as_ref()?.read(secrets).ok());
        let id = json!([grant.url.as_str(), grant.client_id, grant.client_secret, grant.form, certificate]);
        let slot = {
            let mut slots = self.0.lock();
            bounded::clear_if_full(&mut slots, MAX_TOKENS);
            slots.entry(digest::sha256(id.to_string().as_bytes())).or_default().clone()
        };
        let mut slot = slot.lock().await;
        slot.token.take_if(|token| Some(token.value.as_str()) == refused);
        let is_due = slot.token.as_ref().is_none_or(|token| token.renew_at <= Instant::now());
        if is_due && slot.failure.as_ref().is_none_or(|(time, _)| time.elapsed() >= MAX_AGE_OF_FAILURE) {
            let client = clients.get(endpoint, secrets, &grant.url)?;
            match grant.fetch(&client, endpoint, &mut slot.refuses_basic).await {
                Ok(token) => {
                    let value = token.value.clone();
                    (slot.token, slot.failure) = (Some(token), None);
                    return Ok(value);
                }
                Err(failure) => slot.failure = Some((Instant::now(), failure.at("getting an OAuth2 token"))),
            }
        }
        match (&slot.token, &slot.failure) {
            // A token that could not be renewed still serves until it expires.
            (Some(token), _) if Instant::now() < token.expires_at => Ok(token.value.clone()),
            (_, Some((_, failure))) => Err(failure.clone()),
            (_, None) => Err(Failure::unavailable("the OAuth2 token has expired")),
        }
    }
}

impl Grant {
    fn read(oauth2: &OAuth2, secrets: &SecretValues) -> Result<Self, RuleError> {
        let mut form = BTreeMap::from([("grant_type".to_owned(), "client_credentials".to_owned())]);
        if !oauth2.scopes.is_empty() {
            form.insert("scope".to_owned(), oauth2.scopes.join(" "));
        }
        for (name, value) in &oauth2.params {
            form.insert(name.clone(), value.read(secrets)?);
        }
        Ok(Self {
            url: parse_url("tokenUrl", &oauth2.token_url.read(secrets)?)?,
            client_id: oauth2.client_id.read_non_empty("clientId", secrets)?,
            client_secret: oauth2.client_secret.read(secrets)?,
            form,
        })
    }

    /// The RFC has every server take Basic authentication, but some clients are registered for the form alone.
    async fn fetch(&self, client: &Client, endpoint: &Endpoint, refuses_basic: &mut bool) -> Result<Token, Failure> {
        let began = Instant::now();
        let mut response = self.send(client, endpoint, *refuses_basic).await?;
        if matches!(response.status().as_u16(), 400 | 401 | 403) {
            let other = self.send(client, endpoint, !*refuses_basic).await?;
            if other.status().is_success() {
                *refuses_basic = !*refuses_basic;
                response = other;
            }
        }
        let (body, _) = read_body(&mut response, endpoint).await;
        let fields: Value = serde_json::from_slice(&body).unwrap_or_default();
        if !response.status().is_success() {
            let mut hidden = vec![self.client_id.clone(), self.client_secret.clone()];
            hidden.extend(error_body::secrets_of(&self.url, &Default::default()));
            let code = error_body::excerpt(fields["error"].as_str().unwrap_or_default().as_bytes(), &hidden);
            let answer = format!("{} {code}", response.status().as_u16());
            let failure = Failure::unavailable(format!("`tokenUrl` answered {}; check `oauth2`", answer.trim_end()));
            return Err(Failure { retry_after: clock::retry_after(response.headers()), ..failure });
        }
        let is_usable = |token: &&str| !token.is_empty() && check_header(AUTHORIZATION.as_str(), token).is_ok();
        let value = fields["access_token"].as_str().filter(is_usable);
        let value =
            value.ok_or_else(|| Failure::unavailable("the response has no `access_token`; check `tokenUrl`"))?;
        Ok(Token::new(value.to_owned(), &fields["expires_in"], began))
    }

    async fn send(&self, client: &Client, endpoint: &Endpoint, in_form: bool) -> Result<reqwest::Response, Failure> {
        let mut request = client.post(self.url.clone()).timeout(endpoint.timeout.0);
        let mut form = self.form.clone();
        if in_form {
            form.insert("client_id".to_owned(), self.client_id.clone());
            form.insert("client_secret".to_owned(), self.client_secret.clone());
        } else {
            let encode = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
            request = request.basic_auth(encode(&self.client_id), Some(encode(&self.client_secret)));
        }
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
        let request =
            request.header(CONTENT_TYPE, "application/x-www-form-urlencoded").header(ACCEPT, "application/json");
        request.body(body).send().await.map_err(|error| transport_failure(error, &self.url, endpoint))
    }
}

impl Token {
    /// Some servers give `expires_in` as a string, and some leave it out.
    fn new(value: String, expires_in: &Value, issued: Instant) -> Self {
        let seconds =
            expires_in.as_f64().or_else(|| expires_in.as_str()?.parse().ok()).filter(|seconds| *seconds > 0.0);
        let lifetime = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).unwrap_or(MAX_LIFETIME);
        let lifetime = lifetime.min(MAX_LIFETIME);
        Self { value, renew_at: issued + lifetime - RENEWAL_MARGIN.min(lifetime / 4), expires_at: issued + lifetime }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_renewed_before_it_expires() {
        let now = Instant::now();
        let renewal = |expires_in| (Token::new(String::new(), &expires_in, now).renew_at - now).as_secs();
        assert_eq!([json!(3600), json!("3600"), json!(40)].map(renewal), [3540, 3540, 30]);
        assert_eq!([json!(null), json!(-1), json!(1e300), json!("NaN")].map(renewal), [86_340; 4]);
    }
}
