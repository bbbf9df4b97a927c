//! A shard's Kubernetes Lease, used as a lock.
//!
//! A Lease expires when this replica has observed it unchanged for its duration, so the replicas'
//! clocks need not agree. Leader election crates renew in a background task, which would not let the
//! runner claim the log between acquiring and renewing.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::Method;
use k8s_openapi::Resource;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use serde::Deserialize;
use serde_json::{Value, json};

use super::ElectionTiming;
use crate::k8s::{ApiError, Cluster, Request, Url};

const MAX_CONFLICTS: usize = 3;

pub struct LeaseLock {
    cluster: Arc<Cluster>,
    name: String,
    /// This replica's `holderIdentity`.
    identity: String,
    timing: ElectionTiming,
    observed: ObservedLease,
    unchanged_since: Instant,
    /// True from an attempt to acquire until the release: a write that failed may still have reached the server.
    may_be_ours: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Ownership {
    Ours,
    NotOurs,
}

#[derive(PartialEq)]
enum Write {
    Done,
    /// The Lease on the server is no longer the observed one.
    Conflict,
}

/// The Lease as last read or written. The default stands for a Lease that does not exist.
#[derive(Default, Deserialize)]
#[serde(try_from = "Value")]
struct ObservedLease {
    spec: LeaseSpec,
    /// The whole object. Updates start from this, so that they keep the fields that [`Lease`] lacks.
    json: Value,
}

impl TryFrom<Value> for ObservedLease {
    type Error = serde_json::Error;

    fn try_from(json: Value) -> serde_json::Result<Self> {
        Ok(Self { spec: Lease::deserialize(&json)?.spec.unwrap_or_default(), json })
    }
}

impl LeaseLock {
    pub fn new(cluster: Arc<Cluster>, name: String, identity: String, timing: ElectionTiming) -> Self {
        let observed = ObservedLease::default();
        Self { cluster, name, identity, timing, observed, unchanged_since: Instant::now(), may_be_ours: false }
    }

    /// Returns the leader's name, which is empty if there is no leader.
    pub fn holder_identity(&self) -> &str {
        self.observed.spec.holder_identity.as_deref().unwrap_or_default()
    }

    /// Returns true if this replica may acquire the Lease as last observed.
    pub fn is_free(&self) -> bool {
        let seconds = self.observed.spec.lease_duration_seconds.and_then(|seconds| seconds.try_into().ok());
        let duration = seconds.map_or(self.timing.lease_duration(), Duration::from_secs);
        self.holder_identity().is_empty() || self.is_ours() || self.unchanged_since.elapsed() >= duration
    }

    fn is_ours(&self) -> bool {
        self.holder_identity() == self.identity
    }

    pub async fn read(&mut self) -> Result<(), String> {
        let started = Instant::now();
        let response = match self.cluster.fetch_json(Request::get(self.collection().join(&self.name))).await {
            Err(error) if error.code() == Some(404) => Ok(ObservedLease::default()),
            response => response,
        };
        // If the API server fails or stalls for this replica, the leader may be unable to renew too.
        let is_unchanged = response.as_ref().is_ok_and(|lease| lease.spec == self.observed.spec);
        if !is_unchanged || started.elapsed() > self.timing.slow_read() {
            self.unchanged_since = Instant::now();
        }
        self.observed = response.map_err(|error| self.explain("get", &error))?;
        Ok(())
    }

    /// Returns [`Ownership::NotOurs`] if another replica wrote the Lease first.
    pub async fn acquire(&mut self) -> Result<Ownership, String> {
        let spec = LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(self.timing.lease_seconds()),
            acquire_time: Some(now()),
            renew_time: Some(now()),
            lease_transitions: Some(self.observed.spec.lease_transitions.map_or(0, |count| count.saturating_add(1))),
            ..LeaseSpec::default()
        };
        // Nothing of the previous leader's spec carries over.
        let mut base = self.observed.json.clone();
        if let Some(fields) = base.as_object_mut() {
            fields.remove("spec");
        }
        self.may_be_ours = true;
        Ok(match self.write(base, spec).await? {
            Write::Done => Ownership::Ours,
            Write::Conflict => Ownership::NotOurs,
        })
    }

    pub async fn renew(&mut self) -> Result<Ownership, String> {
        self.update_if_ours(LeaseSpec { renew_time: Some(now()), ..LeaseSpec::default() }).await
    }

    pub async fn release(&mut self) -> Result<(), String> {
        if self.may_be_ours && !self.is_ours() {
            self.read().await?;
        }
        self.update_if_ours(LeaseSpec { holder_identity: Some(String::new()), ..LeaseSpec::default() }).await?;
        self.may_be_ours = false;
        Ok(())
    }

    /// Writes the fields that are set in `changes`. Returns whose the Lease was before the write.
    async fn update_if_ours(&mut self, changes: LeaseSpec) -> Result<Ownership, String> {
        for _ in 0..MAX_CONFLICTS {
            if !self.is_ours() {
                return Ok(Ownership::NotOurs);
            }
            if self.write(self.observed.json.clone(), changes.clone()).await? == Write::Done {
                return Ok(Ownership::Ours);
            }
            // The conflict may be with an earlier write of this replica whose response was lost.
            self.read().await?;
        }
        Err(format!("something else keeps changing the Lease {}", self.name))
    }

    /// Writes `base` with the fields that are set in `changes`. The resource version in `base` makes
    /// this a compare-and-swap. If `base` is null, the Lease is created.
    async fn write(&mut self, mut base: Value, changes: LeaseSpec) -> Result<Write, String> {
        let (verb, request) = if base.is_null() {
            ("create", Request::new(Method::POST, self.collection()))
        } else {
            ("update", Request::new(Method::PUT, self.collection().join(&self.name)))
        };
        let metadata = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
        json_patch::merge(&mut base, &json!(Lease { metadata, spec: Some(changes) }));
        match self.cluster.fetch_json(request.json(&base)).await {
            Ok(written) => {
                self.observed = written;
                self.unchanged_since = Instant::now();
                Ok(Write::Done)
            }
            Err(error) if error.code() == Some(409) => Ok(Write::Conflict),
            Err(error) => Err(self.explain(verb, &error)),
        }
    }

    fn collection(&self) -> Url {
        Url::api(Lease::API_VERSION).join("namespaces").join(self.cluster.default_namespace()).join("leases")
    }

    fn explain(&self, verb: &str, error: &ApiError) -> String {
        let name = &self.name;
        let namespace = self.cluster.default_namespace();
        match error.code() {
            Some(403) => format!(
                "the replica may not `{verb}` the Lease {name} in the namespace {namespace} ({error}); apply the roles that `kreflex rbac --leases` prints"
            ),
            _ => format!("cannot {verb} the Lease {name} in the namespace {namespace}: {error}"),
        }
    }
}

fn now() -> MicroTime {
    MicroTime(k8s_openapi::jiff::Timestamp::now())
}
