//! Reads the Secrets that `secretKeyRef`s name. They are kept in memory alone, and only briefly.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::k8s::{ApiError, Cluster, Request, Url};
use crate::model::failure::{Failure, FailureKind};
use crate::model::kinds::Resource;
use crate::rule::{SecretKeyRef, SecretValues};
use crate::util::{bounded, text};

/// Also bounds the requests that callers of a webhook can cause before they are authenticated.
const MAX_AGE: Duration = Duration::from_secs(5);
const MAX_AGE_OF_ERROR: Duration = Duration::from_secs(1);
/// How long a Secret that has been read before is waited for.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_SECRETS: usize = 4096;

type Values = Arc<BTreeMap<String, ByteString>>;

pub struct SecretCache {
    cluster: Arc<Cluster>,
    /// By name. Callers wait for the one among them who reads.
    secrets: Mutex<HashMap<String, Arc<tokio::sync::Mutex<Option<Read>>>>>,
}

struct Read {
    time: Instant,
    result: Result<Values, Failure>,
}

impl SecretCache {
    pub fn new(cluster: Arc<Cluster>) -> Arc<Self> {
        Arc::new(Self { cluster, secrets: Mutex::default() })
    }

    /// With `read_since`, nothing is used that was read before then.
    pub async fn values(
        &self,
        references: Vec<&SecretKeyRef>,
        read_since: Option<Instant>,
    ) -> Result<SecretValues, Failure> {
        // A certificate and its key must come from one version of their Secret.
        let mut secrets = HashMap::new();
        let mut found = SecretValues::new();
        for reference @ SecretKeyRef { name, key } in references {
            if !secrets.contains_key(name) {
                secrets.insert(name, self.secret(name, read_since).await?);
            }
            let values = &secrets[name];
            let unusable = |cause| Failure::unavailable(format!("the Secret {}/{name}: {cause}", self.namespace()));
            let Some(ByteString(bytes)) = values.get(key) else {
                return Err(unusable(text::unknown(
                    "key",
                    key,
                    &values.keys().map(String::as_str).collect::<Vec<_>>(),
                )));
            };
            let value = String::from_utf8(bytes.clone()).map_err(|_| unusable(format!("`{key}` is not UTF-8 text")))?;
            found.insert(reference.clone(), value);
        }
        Ok(found)
    }

    /// Returns the Docker config in a Secret that `imagePullSecrets` names.
    pub async fn docker_config(&self, name: &str) -> Result<Value, Failure> {
        let values = self.secret(name, None).await?;
        let parse = |key| serde_json::from_slice::<Value>(&values.get(key)?.0).ok();
        parse(".dockerconfigjson").or_else(|| Some(json!({"auths": parse(".dockercfg")?}))).ok_or_else(|| {
            Failure::unavailable(format!(
                "the Secret {}/{name} has no Docker config; make it with `kubectl create secret docker-registry`",
                self.namespace()
            ))
        })
    }

    fn namespace(&self) -> &str {
        self.cluster.default_namespace()
    }

    async fn secret(&self, name: &str, read_since: Option<Instant>) -> Result<Values, Failure> {
        let slot = {
            let mut secrets = self.secrets.lock();
            bounded::clear_if_full(&mut secrets, MAX_SECRETS);
            secrets.entry(name.to_owned()).or_default().clone()
        };
        let mut slot = slot.lock().await;
        if let Some(Read { time, result }) = &*slot
            && time.elapsed() < if result.is_ok() { MAX_AGE } else { MAX_AGE_OF_ERROR }
            && read_since.is_none_or(|since| *time >= since)
        {
            return result.clone();
        }
        let result = match slot.as_ref().and_then(|read| read.result.clone().ok()) {
            // A page must go out even while the API server is down.
            Some(last) => match tokio::time::timeout(REFRESH_TIMEOUT, self.fetch(name)).await {
                Ok(Err(error)) if matches!(error.code(), Some(403 | 404)) => Err(self.failure(name, error)),
                Ok(Ok(values)) => Ok(values),
                Ok(Err(_)) | Err(_) => Ok(last),
            },
            None => self.fetch(name).await.map_err(|error| self.failure(name, error)),
        };
        slot.insert(Read { time: Instant::now(), result }).result.clone()
    }

    async fn fetch(&self, name: &str) -> Result<Values, ApiError> {
        let url = Url::collection(&Resource::assume("v1", "Secret", true), Some(self.namespace())).join(name);
        let response = self.cluster.fetch(Request::get(url)).await?;
        // The parser's error could quote a value.
        let secret: Secret = serde_json::from_slice(response.body()).map_err(|_| ApiError::garbled("not a Secret"))?;
        Ok(Arc::new(secret.data.unwrap_or_default()))
    }

    fn failure(&self, name: &str, error: ApiError) -> Failure {
        if error.object_missing() {
            return Failure::unavailable(format!("the Secret {}/{name} does not exist; create it", self.namespace()));
        }
        let failure = Failure { kind: FailureKind::Unavailable, in_doubt: false, ..error.into() };
        failure.at(format_args!("reading the Secret {}/{name}", self.namespace()))
    }
}
