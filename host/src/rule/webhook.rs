//! A `webhook` source: its path, and how callers authenticate.

use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use super::setting::Setting;
use super::{ErrorCode, RuleError, check_header};

/// An HTTP path that turns requests into events. It needs exactly one of `token` and `hmacSha256`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Webhook {
    /// The URL path, such as `/deploys`.
    pub path: String,
    /// The token that callers send as `Authorization: Bearer TOKEN`.
    pub token: Option<Setting>,
    /// Authenticates callers by an HMAC-SHA256 signature of the body.
    pub hmac_sha256: Option<Signature>,
    /// The header that identifies a delivery, so that a repeated one is dropped.
    pub id_header: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Signature {
    /// The header that contains the body's HMAC in hex, with or without `sha256=` before it.
    pub header: String,
    /// The HMAC key.
    pub secret: Setting,
}

impl Webhook {
    pub const MAX_BODY_BYTES: usize = 1 << 20;

    /// Validates the webhook, and resolves the path of its secret against `directory`.
    pub(super) fn prepare(&mut self, directory: &Path) -> Result<(), RuleError> {
        if !self.path.starts_with('/') || !self.path.chars().all(|c| c.is_ascii_alphanumeric() || "/-_.~".contains(c)) {
            return Err(RuleError::is_not(&self.path, "a webhook path").with_hint("write one such as /deploys"));
        }
        if let Some(signature) = &self.hmac_sha256 {
            check_header(&signature.header, "")?;
        }
        if let Some(name) = &self.id_header {
            check_header(name, "")?;
        }
        match (&mut self.token, &mut self.hmac_sha256) {
            (Some(secret), None) | (None, Some(Signature { secret, .. })) => {
                secret.resolve_path(directory);
                Ok(())
            }
            _ => Err(RuleError::new(
                ErrorCode::ConflictingFields,
                "a webhook needs exactly one of token and hmacSha256, to authenticate its callers",
            )),
        }
    }

    /// Returns the token or the HMAC key. An empty secret is an error, as it would let anybody in.
    pub fn secret(&self) -> Result<String, RuleError> {
        let secret = match (&self.token, &self.hmac_sha256) {
            (Some(secret), _) | (None, Some(Signature { secret, .. })) => secret.read()?,
            (None, None) => String::new(),
        };
        if secret.is_empty() {
            return Err(RuleError::new(ErrorCode::UnavailableSetting, "its secret is empty").with_hint("set one"));
        }
        Ok(secret)
    }
}
