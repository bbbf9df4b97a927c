//! An endpoint's `auth`, `tls` and `sign`, as they are written.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::RuleError;
use super::setting::Setting;

/// Exactly one of `bearer`, `basic` and `oauth2`.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Auth {
    /// A token, sent as `Authorization: Bearer TOKEN`.
    pub bearer: Option<Setting>,
    pub basic: Option<Basic>,
    pub oauth2: Option<OAuth2>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Basic {
    pub user: Setting,
    pub password: Setting,
}

/// The client credentials grant. Its token is kept until shortly before it expires, or until a 401.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct OAuth2 {
    pub token_url: Setting,
    pub client_id: Setting,
    pub client_secret: Setting,
    #[serde(default)]
    pub scopes: Vec<String>,
    /// More fields for the token request, such as `audience`.
    #[serde(default)]
    pub params: BTreeMap<String, Setting>,
}

/// All in PEM.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    /// The client's certificate, and any intermediate ones. Needs `key`.
    pub cert: Option<Setting>,
    pub key: Option<Setting>,
    /// The certificates to trust instead of the system's.
    pub ca: Option<Setting>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Sign {
    pub hmac_sha256: BodySignature,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BodySignature {
    /// The header that gets the body's HMAC, in hex.
    pub header: String,
    /// The HMAC key.
    pub secret: Setting,
    /// Goes before the HMAC, such as `sha256=`.
    #[serde(default)]
    pub prefix: String,
}

impl Auth {
    pub(super) fn check(&self) -> Result<(), RuleError> {
        let given = [self.bearer.is_some(), self.basic.is_some(), self.oauth2.is_some()];
        if given.into_iter().filter(|is_given| *is_given).count() != 1 {
            return Err(RuleError::conflict("auth", "needs exactly one of `bearer`, `basic` and `oauth2`"));
        }
        let Some(OAuth2 { scopes, params, .. }) = &self.oauth2 else { return Ok(()) };
        if scopes.iter().any(|scope| scope.trim().is_empty()) {
            return Err(RuleError::in_field("scopes", "has an empty item").with_hint("remove it"));
        }
        for (name, field) in [("client_id", "clientId"), ("client_secret", "clientSecret"), ("scope", "scopes")] {
            if params.contains_key(name) {
                return Err(
                    RuleError::conflict("params", format!("cannot set `{name}`")).with_hint(format!("use `{field}`"))
                );
            }
        }
        Ok(())
    }

    /// Returns each setting with the name of its field.
    pub(super) fn settings(&self) -> Vec<(&'static str, &Setting)> {
        let mut all = Vec::from_iter(self.bearer.iter().map(|token| ("bearer", token)));
        if let Some(Basic { user, password }) = &self.basic {
            all.extend([("user", user), ("password", password)]);
        }
        if let Some(OAuth2 { token_url, client_id, client_secret, params, .. }) = &self.oauth2 {
            all.extend([("tokenUrl", token_url), ("clientId", client_id), ("clientSecret", client_secret)]);
            all.extend(params.values().map(|value| ("params", value)));
        }
        all
    }

    pub(super) fn settings_mut(&mut self) -> Vec<&mut Setting> {
        let mut all = Vec::from_iter(&mut self.bearer);
        if let Some(Basic { user, password }) = &mut self.basic {
            all.extend([user, password]);
        }
        if let Some(OAuth2 { token_url, client_id, client_secret, params, .. }) = &mut self.oauth2 {
            all.extend([token_url, client_id, client_secret].into_iter().chain(params.values_mut()));
        }
        all
    }
}

impl Tls {
    pub(super) fn check(&self) -> Result<(), RuleError> {
        match (&self.cert, &self.key, &self.ca) {
            (Some(_), None, _) | (None, Some(_), _) => {
                Err(RuleError::conflict("tls", "has only one of `cert` and `key`").with_hint("give both"))
            }
            (None, None, None) => {
                Err(RuleError::conflict("tls", "is empty").with_hint("give `cert` and `key`, or `ca`"))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn settings(&self) -> impl Iterator<Item = (&'static str, &Setting)> {
        let all = [("cert", &self.cert), ("key", &self.key), ("ca", &self.ca)];
        all.into_iter().filter_map(|(field, setting)| Some((field, setting.as_ref()?)))
    }

    pub(super) fn settings_mut(&mut self) -> impl Iterator<Item = &mut Setting> {
        [&mut self.cert, &mut self.key, &mut self.ca].into_iter().flatten()
    }
}
