//! Authenticates to a registry with the login that Docker or Podman has for it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use docker_credential::CredentialRetrievalError::{ConfigNotFound, ConfigReadError, NoCredentialConfigured};
use docker_credential::{CredentialRetrievalError, DockerCredential};
use http::HeaderMap;
use http::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use reqwest::{Client, RequestBuilder, Url};
use serde::Deserialize;

use super::reference::is_loopback;
use super::{Logins, Reference, login_file};

/// A `WWW-Authenticate` challenge.
pub enum Challenge {
    Basic,
    Bearer { realm: Url, service: Option<String> },
}

impl Challenge {
    pub fn read(headers: &HeaderMap) -> Option<Self> {
        let values = headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
        values.filter_map(|value| http_auth::parse_challenges(value).ok()).flatten().find_map(|challenge| {
            let parameter = |wanted_name: &str| {
                let found = challenge.params.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted_name));
                found.map(|(_, value)| value.to_unescaped())
            };
            match &*challenge.scheme.to_ascii_lowercase() {
                "basic" => Some(Self::Basic),
                "bearer" => {
                    Some(Self::Bearer { realm: parameter("realm")?.parse().ok()?, service: parameter("service") })
                }
                _ => None,
            }
        })
    }
}

pub enum Login {
    Found(DockerCredential),
    /// There is no login, for the given reason. This is not yet an error, as a public plugin needs none.
    Missing(&'static str),
    /// The same for a rule that does not use the host's logins.
    NotInSecrets,
}

impl Login {
    /// Looks up the login for a registry. Logins are not cached, so a rotated Secret takes effect at the next pull.
    pub async fn find(reference: &Reference) -> Self {
        let reference = reference.clone();
        let found = tokio::task::spawn_blocking(move || login_file::find(&reference));
        match found.await.unwrap_or(Err(CredentialRetrievalError::HelperCommunicationError)) {
            Ok(credential) => Self::Found(credential),
            Err(NoCredentialConfigured) => Self::Missing("the Docker config has no login for it"),
            Err(ConfigNotFound | ConfigReadError) => Self::Missing("there is no valid Docker config"),
            // The error's own text could reveal a credential helper's output.
            Err(_) => Self::Missing("the Docker config's entry or credential helper gave no login"),
        }
    }

    pub fn find_in(logins: &Logins, reference: &Reference) -> Self {
        let config = serde_json::json!({"auths": logins.auths});
        login_file::find_in(config, reference).map_or(Self::NotInSecrets, Self::Found)
    }

    /// Returns what to tell the user when the registry refuses this login.
    pub fn advice(&self, host: &str) -> String {
        match self {
            Self::Found(_) => format!("check the name, and that the login for {host} is valid and has permission"),
            Self::NotInSecrets => format!("list a Secret with a login for {host} in `imagePullSecrets`"),
            Self::Missing(reason) => {
                format!(
                    "{reason}, so run `docker login {host}`, or point DOCKER_CONFIG at a directory with a config.json"
                )
            }
        }
    }

    /// Returns the `Authorization` header for a Basic challenge.
    pub fn basic(&self) -> Option<String> {
        let Self::Found(DockerCredential::UsernamePassword(user, password)) = self else { return None };
        Some(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
    }

    pub fn token_request(&self, client: &Client, mut realm: Url, service: Option<&str>, scope: &str) -> RequestBuilder {
        let parameters = [("scope", scope)].into_iter().chain(service.map(|service| ("service", service)));
        if let Self::Found(DockerCredential::IdentityToken(token)) = self {
            let mut form = realm.clone();
            let grant = [("grant_type", "refresh_token"), ("client_id", "kreflex"), ("refresh_token", token)];
            form.query_pairs_mut().clear().extend_pairs(parameters.chain(grant));
            let request = client.post(realm).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
            return request.body(form.query().unwrap_or_default().to_owned());
        }
        realm.query_pairs_mut().extend_pairs(parameters);
        match self {
            Self::Found(DockerCredential::UsernamePassword(user, password)) => {
                client.get(realm).basic_auth(user, Some(password))
            }
            _ => client.get(realm),
        }
    }
}

/// Returns true if a login sent to the token service at `realm` would not cross a network unencrypted.
pub fn may_send_login(realm: &Url, registry: &Url) -> bool {
    realm.scheme() == "https" || is_loopback(realm) && is_loopback(registry)
}

/// Returns the `Authorization` header for a token service's response.
pub fn bearer(response: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    struct TokenResponse {
        token: Option<String>,
        access_token: Option<String>,
    }

    let TokenResponse { token, access_token } = serde_json::from_slice(response).ok()?;
    Some(format!("Bearer {}", token.filter(|token| !token.is_empty()).or(access_token)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_local_registry_may_have_a_token_service_without_tls() {
        let may = |realm: &str, registry: &str| may_send_login(&realm.parse().unwrap(), &registry.parse().unwrap());
        assert!(may("https://auth.example", "https://r.example") && may("http://[::1]:1", "http://localhost:2"));
        assert!(!may("http://auth.example", "http://localhost") && !may("http://127.0.0.1", "https://r.example"));
    }
}
