//! Connection pools, and reading a response within its limits. No client follows a redirect.

use std::collections::HashMap;

use parking_lot::Mutex;
use reqwest::{Client, Response, Url};

use crate::model::failure::Failure;
use crate::rule::{Endpoint, SecretValues};
use crate::util::tls::{self, Identity, Pem, Trust};
use crate::util::{USER_AGENT, bounded, text};

const MAX_RESPONSE_BYTES: usize = 1 << 20;
const MAX_CLIENTS: usize = 64;

/// `None` for plain HTTP, which needs no certificates and must work where the system has none. The certificates are in
/// here as text, so a rotation leads to new connections.
type TlsSettings = Option<(Trust, Option<Identity>)>;

#[derive(Default)]
pub struct Clients(Mutex<HashMap<TlsSettings, Client>>);

impl Clients {
    pub fn get(&self, endpoint: &Endpoint, secrets: &SecretValues, url: &Url) -> Result<Client, Failure> {
        let settings = if url.scheme() == "http" {
            None
        } else {
            Some((trust_of(endpoint, secrets)?, endpoint.identity(secrets).map_err(Failure::unavailable)?))
        };
        let mut clients = self.0.lock();
        if let Some(client) = clients.get(&settings) {
            return Ok(client.clone());
        }
        let field = if endpoint.tls.is_some() { "tls" } else { "caFile" };
        let failed = |cause| Failure::unavailable(format!("cannot set up TLS: {cause}; check `{field}`"));
        let builder = Client::builder().redirect(reqwest::redirect::Policy::none()).user_agent(USER_AGENT);
        let builder = match &settings {
            Some((trust, identity)) => {
                builder.tls_backend_preconfigured(tls::client_config(trust, identity.as_ref()).map_err(failed)?)
            }
            None => builder.tls_certs_only([]),
        };
        let client = builder.build().map_err(|error| failed(text::causes(&error)))?;
        bounded::clear_if_full(&mut clients, MAX_CLIENTS);
        clients.insert(settings, client.clone());
        Ok(client)
    }
}

fn trust_of(endpoint: &Endpoint, secrets: &SecretValues) -> Result<Trust, Failure> {
    let certificates = match (endpoint.tls.as_ref().and_then(|tls| tls.ca.as_ref()), &endpoint.ca_file) {
        (Some(setting), _) => setting.read(secrets).map_err(Failure::unavailable)?,
        (None, Some(path)) => Pem::File(path.clone()).read().map_err(Failure::unavailable)?.into(),
        (None, None) => return Ok(Trust::System),
    };
    Ok(Trust::Only(Pem::Text(certificates)))
}

/// Returns the body, and why it is incomplete if it is.
pub async fn read_body(response: &mut Response, endpoint: &Endpoint) -> (Vec<u8>, Option<Failure>) {
    let mut body = Vec::new();
    let error = loop {
        match response.chunk().await {
            Ok(Some(chunk)) if body.len() + chunk.len() <= MAX_RESPONSE_BYTES => body.extend_from_slice(&chunk),
            Ok(Some(_)) => {
                let limit = MAX_RESPONSE_BYTES >> 20;
                break Some(Failure::invalid(format!(
                    "the endpoint's response is larger than the limit of {limit} MiB"
                )));
            }
            Ok(None) => break None,
            Err(error) => break Some(transport_failure(error, response.url(), endpoint)),
        }
    };
    (body, error)
}

pub fn transport_failure(error: reqwest::Error, url: &Url, endpoint: &Endpoint) -> Failure {
    if error.is_timeout() {
        return Failure::unavailable(format!("timeout: the endpoint gave no response within {}", endpoint.timeout))
            .without_values();
    }
    // A certificate error names the host, which is part of the URL.
    let cause = text::causes(&error.without_url()).replace(url.host_str().unwrap_or("<host>"), "<host>");
    Failure::unavailable(format!("cannot reach the endpoint: {cause}")).with_summary("cannot reach the endpoint")
}
