//! A shard's Lease. Expiry goes by how long we have seen it unchanged, so no clocks need agree.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::Method;
use serde_json::{Value, json};

use crate::k8s::{ApiError, Cluster, Request, Url};

pub const DURATION: Duration = Duration::from_secs(15);
pub const RENEWAL: Duration = Duration::from_secs(2);

pub struct Lease {
    cluster: Arc<Cluster>,
    name: String,
    identity: String,
    /// As last read or written. `Null` if there is none.
    seen: Value,
    unchanged_since: Instant,
    /// Whether a write of ours may have reached the server.
    may_be_ours: bool,
}

impl Lease {
    pub fn new(cluster: Arc<Cluster>, name: String, identity: String) -> Self {
        Self { cluster, name, identity, seen: Value::Null, unchanged_since: Instant::now(), may_be_ours: false }
    }

    pub fn holder(&self) -> &str {
        self.seen["spec"]["holderIdentity"].as_str().unwrap_or_default()
    }

    pub fn is_free(&self) -> bool {
        let duration = self.seen["spec"]["leaseDurationSeconds"].as_u64().map_or(DURATION, Duration::from_secs);
        self.holder().is_empty() || self.is_ours() || self.unchanged_since.elapsed() >= duration
    }

    fn is_ours(&self) -> bool {
        self.holder() == self.identity
    }

    pub async fn look(&mut self) -> Result<(), String> {
        let asked = Instant::now();
        let found = match self.cluster.fetch_json(Request::get(self.collection().join(&self.name))).await {
            Err(error) if error.code() == Some(404) => Ok(Value::Null),
            found => found,
        };
        // While the server fails or stalls for us, the holder may be unable to renew as well.
        if !found.as_ref().is_ok_and(|found| found["spec"] == self.seen["spec"]) || asked.elapsed() > DURATION / 3 {
            self.unchanged_since = Instant::now();
        }
        self.seen = found.map_err(|error| self.explain("get", &error))?;
        Ok(())
    }

    /// Says whether we were first.
    pub async fn take(&mut self) -> Result<bool, String> {
        let transitions = self.seen["spec"]["leaseTransitions"].as_u64().map_or(0, |count| count + 1);
        self.may_be_ours = true;
        self.write(json!({
            "holderIdentity": self.identity,
            "leaseDurationSeconds": DURATION.as_secs(),
            "acquireTime": now(),
            "renewTime": now(),
            "leaseTransitions": transitions,
        }))
        .await
    }

    /// Says whether it is still ours.
    pub async fn renew(&mut self) -> Result<bool, String> {
        self.amend("renewTime", now()).await
    }

    pub async fn release(&mut self) -> Result<(), String> {
        if self.may_be_ours && !self.is_ours() {
            self.look().await?;
        }
        self.amend("holderIdentity", String::new()).await?;
        self.may_be_ours = false;
        Ok(())
    }

    async fn amend(&mut self, field: &str, value: String) -> Result<bool, String> {
        for _ in 0..3 {
            if !self.is_ours() {
                return Ok(false);
            }
            let mut spec = self.seen["spec"].clone();
            spec[field] = value.as_str().into();
            if self.write(spec).await? {
                return Ok(true);
            }
            // The change in the way may be one of ours whose answer was lost.
            self.look().await?;
        }
        Err(format!("something else keeps changing the Lease {}", self.name))
    }

    /// Writes only over what was last seen, and says whether it did.
    async fn write(&mut self, spec: Value) -> Result<bool, String> {
        let (verb, request, metadata) = match self.seen.get("metadata") {
            Some(metadata) => {
                ("update", Request::new(Method::PUT, self.collection().join(&self.name)), metadata.clone())
            }
            None => ("create", Request::new(Method::POST, self.collection()), json!({"name": self.name})),
        };
        let lease =
            json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec});
        match self.cluster.fetch_json(request.json(&lease)).await {
            Ok(written) => {
                (self.seen, self.unchanged_since) = (written, Instant::now());
                Ok(true)
            }
            Err(error) if error.code() == Some(409) => Ok(false),
            Err(error) => Err(self.explain(verb, &error)),
        }
    }

    fn collection(&self) -> Url {
        Url::api("coordination.k8s.io/v1").join("namespaces").join(self.cluster.default_namespace()).join("leases")
    }

    fn explain(&self, verb: &str, error: &ApiError) -> String {
        let (name, namespace) = (&self.name, self.cluster.default_namespace());
        match error.code() {
            Some(403) => format!(
                "the replica may not `{verb}` the Lease {name} in the namespace {namespace} ({error}); apply the roles that `kreflex rbac --leases` prints"
            ),
            _ => format!("cannot {verb} the Lease {name} in the namespace {namespace}: {error}"),
        }
    }
}

/// The server takes exactly six decimals.
fn now() -> String {
    format!("{:.6}", jiff::Timestamp::now())
}
