//! A `webhook` source: its path, and how callers authenticate.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use schemars::JsonSchema;
use serde::Deserialize;

use super::setting::{Readable, SecretKeyRef, SecretValues, Setting};
use super::{ErrorCode, RuleError, check_header};

/// An HTTP path that turns requests into events. It needs exactly one of `token`, `hmacSha256` and `signature`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(rename = "Webhook")]
pub struct WebhookSpec {
    /// The URL path, such as `/deploys`.
    path: String,
    /// The token that callers send as `Authorization: Bearer TOKEN`, or in `tokenHeader`.
    token: Option<Setting>,
    /// The header whose whole value is the `token`, such as `X-Gitlab-Token`.
    token_header: Option<String>,
    /// Authenticates callers by an HMAC-SHA256 signature of the body.
    hmac_sha256: Option<HmacSpec>,
    /// Authenticates callers by the signature of a known sender.
    signature: Option<SignatureSpec>,
    /// The header that identifies a delivery, so that a repeated one is dropped. A known sender needs none.
    id_header: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct HmacSpec {
    /// The header that contains the body's HMAC in hex, with or without `sha256=` before it.
    header: String,
    /// The HMAC key.
    secret: Setting,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SignatureSpec {
    scheme: Scheme,
    /// The signing secret, as the sender shows it.
    secret: Setting,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Scheme {
    Slack,
    Stripe,
    /// Standard Webhooks.
    Standard,
}

/// How a caller shows that it has the secret. Header names are in lower case.
#[derive(Clone, PartialEq)]
pub enum Proof {
    Bearer,
    Token { header: String },
    Hmac { header: String },
    Signature(Scheme),
}

#[derive(Clone)]
pub struct Webhook {
    pub path: String,
    pub proof: Proof,
    pub id_header: Option<String>,
    pub(super) secret: Setting,
}

impl Webhook {
    /// As much as GitHub sends.
    pub const MAX_BODY_BYTES: usize = 25 << 20;

    /// Resolves the path of the secret against `directory`.
    pub(super) fn new(spec: WebhookSpec, directory: &Path) -> Result<Self, RuleError> {
        let WebhookSpec { path, token, token_header, hmac_sha256, signature, id_header } = spec;
        if !path.starts_with('/') || !path.chars().all(|c| c.is_ascii_alphanumeric() || "/-_.~".contains(c)) {
            return Err(RuleError::is_not(&path, "a webhook path").with_hint("write one such as /deploys"));
        }
        let lower_case = |name: &String| check_header(name, "").map(|(name, _)| name.to_string());
        let (proof, mut secret) = match (token, hmac_sha256, signature, token_header) {
            (Some(token), None, None, None) => (Proof::Bearer, token),
            (Some(token), None, None, Some(header)) => (Proof::Token { header: lower_case(&header)? }, token),
            (None, _, _, Some(_)) => {
                return Err(RuleError::conflict("tokenHeader", "says where the `token` is, and there is none")
                    .with_hint("add `token`, or remove `tokenHeader`"));
            }
            (None, Some(HmacSpec { header, secret }), None, _) => {
                (Proof::Hmac { header: lower_case(&header)? }, secret)
            }
            (None, None, Some(SignatureSpec { scheme, secret }), _) => (Proof::Signature(scheme), secret),
            _ => {
                let message =
                    "a webhook needs exactly one of token, hmacSha256 and signature, to authenticate its callers";
                return Err(RuleError::new(ErrorCode::ConflictingFields, message));
            }
        };
        secret.resolve_path(directory);
        let webhook = Self { path, proof, secret, id_header: id_header.as_ref().map(lower_case).transpose()? };
        if matches!(webhook.proof, Proof::Signature(_)) && webhook.secret.is(Readable::Inline) {
            webhook.key(&SecretValues::new())?;
        }
        Ok(webhook)
    }

    pub fn secret_ref(&self) -> Option<&SecretKeyRef> {
        self.secret.secret()
    }

    /// Returns the token or the HMAC key. An empty secret is an error, as it would let anybody in.
    pub fn key(&self, secrets: &SecretValues) -> Result<Vec<u8>, RuleError> {
        let secret = self.secret.read(secrets)?;
        let key = if self.proof == Proof::Signature(Scheme::Standard) {
            let encoded = secret.strip_prefix("whsec_").unwrap_or(&secret).trim_end_matches('=');
            BASE64_STANDARD_NO_PAD.decode(encoded).map_err(|_| {
                RuleError::in_field("secret", "is not base64").with_hint("give it as the sender shows it, like whsec_…")
            })?
        } else {
            secret.into_bytes()
        };
        if key.is_empty() {
            return Err(RuleError::new(ErrorCode::UnavailableSetting, "its secret is empty").with_hint("set one"));
        }
        Ok(key)
    }
}
