//! A rule as it is written. The doc comments here become the descriptions in the JSON schema.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::schedule::ScheduleSpec;
use super::webhook::WebhookSpec;
use super::yaml::{Located, not_null, or_empty};
use super::{Allow, Delivery, Endpoint, RuleError, Watch};
use crate::model::kinds::Resource;
use crate::model::names::{RuleAccount, is_dns_label, is_dns_subdomain};
use crate::plugin::Limits;
use crate::util::units::{Period, Size};

pub const GROUP: &str = "kreflex.dev";
pub const API_VERSION: &str = "kreflex.dev/v1";

/// The custom resource.
pub fn rule_resource() -> Arc<Resource> {
    Resource::assume(API_VERSION, "Rule", true)
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(title = "Rule")]
pub struct RuleDocument {
    #[schemars(extend("const" = API_VERSION))]
    pub api_version: Located<String>,
    #[schemars(extend("const" = "Rule"))]
    pub kind: Located<String>,
    pub metadata: Metadata,
    pub spec: Located<Spec>,
    /// Set by the host on a Rule object, and ignored in a file.
    #[serde(default, rename = "status")]
    _status: Value,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Metadata {
    /// Identifies the rule. Its saved state is kept under this name.
    pub name: Located<String>,
    #[serde(default, deserialize_with = "or_empty", rename = "labels")]
    _labels: BTreeMap<String, String>,
    #[serde(default, deserialize_with = "or_empty", rename = "annotations")]
    _annotations: BTreeMap<String, String>,
    /// The namespace of `serviceAccountName`. A rule in a file ignores it otherwise.
    #[serde(default)]
    pub namespace: Option<String>,
    // These are ignored, so that a Rule object can be saved as a file.
    #[serde(default, rename = "uid")]
    _uid: Value,
    #[serde(default, rename = "resourceVersion")]
    _resource_version: Value,
    #[serde(default, rename = "generation")]
    _generation: Value,
    #[serde(default, rename = "creationTimestamp")]
    _creation_timestamp: Value,
    #[serde(default, rename = "deletionTimestamp")]
    _deletion_timestamp: Value,
    #[serde(default, rename = "deletionGracePeriodSeconds")]
    _deletion_grace_period_seconds: Value,
    #[serde(default, rename = "finalizers")]
    _finalizers: Value,
    #[serde(default, rename = "ownerReferences")]
    _owner_references: Value,
    #[serde(default, rename = "managedFields")]
    _managed_fields: Value,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Spec {
    /// Where the rule's events come from.
    pub sources: Vec<Located<SourceSpec>>,
    /// Run in order. An event reaches the triggers only if it passes all of them.
    #[serde(default, deserialize_with = "or_empty")]
    pub filters: Vec<Located<FilterSpec>>,
    /// Run in order, for each event that passes the filters.
    pub triggers: Vec<Located<TriggerSpec>>,
    /// The only HTTP destinations that the rule can reach.
    #[serde(default, deserialize_with = "or_empty")]
    pub endpoints: BTreeMap<String, Located<Endpoint>>,
    /// All that the rule may read and write in Kubernetes, beyond its watches.
    #[serde(default, deserialize_with = "or_empty")]
    pub allow: Vec<Located<Allow>>,
    /// Retries, concurrency, ordering, waits and batches.
    pub delivery: Option<Located<Delivery>>,
    /// Limits on the time of the rule's plugins and expressions, and on its plugins' memory.
    pub limits: Option<Located<LimitsSpec>>,
    /// Runs the triggers again after a reload, and when something that they read or own changes.
    #[serde(default)]
    pub reconcile: bool,
    /// Adds a finalizer to each watched object, and removes it once the Deleting event has been handled.
    #[serde(default)]
    pub finalizer: bool,
    /// Keeps the rule's events, and delivers none.
    #[serde(default)]
    pub suspend: bool,
    /// The service account that all of the rule's requests impersonate. A Rule object defaults to `kreflex-rules` in its
    /// namespace, and a rule in a file to the host's own permissions.
    #[serde(default, deserialize_with = "not_null")]
    pub service_account_name: Option<String>,
    /// Secrets of the type kubernetes.io/dockerconfigjson, with the logins for `oci://` plugins.
    #[serde(default, deserialize_with = "or_empty")]
    pub image_pull_secrets: Vec<PullSecret>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PullSecret {
    /// The Secret's name.
    pub name: String,
}

impl Spec {
    /// `namespace` is that of the rule's metadata.
    pub(super) fn account(&self, namespace: Option<String>, is_object: bool) -> Result<Option<RuleAccount>, RuleError> {
        let default = is_object.then_some(RuleAccount::DEFAULT_NAME);
        let Some(name) = self.service_account_name.as_deref().or(default) else { return Ok(None) };
        if !is_dns_subdomain(name) {
            let error = RuleError::is_not(name, "the name of a service account").at_word("serviceAccountName");
            return Err(error.with_hint("write it in lower case, with no namespace"));
        }
        if let Some(namespace) = namespace.as_ref().filter(|namespace| !is_dns_label(namespace)) {
            return Err(RuleError::is_not(namespace, "the name of a namespace").at_word("namespace"));
        }
        Ok(Some(RuleAccount { namespace, name: name.to_owned() }))
    }

    pub(super) fn pull_secrets(&self) -> Result<Vec<String>, RuleError> {
        let check = |PullSecret { name }: &PullSecret| {
            if is_dns_subdomain(name) {
                return Ok(name.clone());
            }
            Err(RuleError::is_not(name, "the name of a Secret").with_hint("write it in lower case, with no namespace"))
        };
        self.image_pull_secrets.iter().map(check).collect()
    }
}

/// Exactly one of `watch`, `schedule`, `webhook` and `startup`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SourceSpec {
    /// Defaults to the watched kind, or to `schedule`, `webhook` or `startup`. Saved state is kept under this name.
    pub name: Option<String>,
    pub watch: Option<Located<Watch>>,
    pub schedule: Option<Located<ScheduleSpec>>,
    pub webhook: Option<Located<WebhookSpec>>,
    /// Written `startup: {}`. Emits one event each time the host starts.
    pub startup: Option<StartupSpec>,
    /// Filters for this source alone. They run before the rule's filters.
    #[serde(default, deserialize_with = "or_empty")]
    pub filters: Vec<Located<FilterSpec>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StartupSpec {}

/// One of `cel`, `plugin` and `script`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct FilterSpec {
    /// CEL on `event`, `object` and `oldObject`.
    pub cel: Option<String>,
    /// A script or a compiled plugin: a path relative to the rule's file, an `oci://` reference, or `configmap://NAME/KEY`.
    pub plugin: Option<String>,
    /// A JavaScript module, written here.
    pub script: Option<String>,
    /// Passed to the plugin with each event.
    pub config: Option<Value>,
    /// With `false` the plugin receives `oldObject: null`, and so has less input to parse.
    pub old_object: Option<bool>,
}

/// One of `plugin`, `script` and `actions`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TriggerSpec {
    /// Identifies the trigger through edits of the rule. Its progress, timers and owned objects are kept under this name.
    pub name: Option<String>,
    /// CEL on `event`, `object` and `oldObject`. If it is false the trigger is skipped, and what it owns is left alone.
    #[serde(default, deserialize_with = "not_null")]
    pub when: Option<String>,
    /// Gives the trigger a queue of its own, so that it and the other triggers do not wait for each other's retries.
    #[serde(default)]
    pub independent: bool,
    /// A script or a compiled plugin: a path relative to the rule's file, an `oci://` reference, or `configmap://NAME/KEY`.
    pub plugin: Option<String>,
    /// A JavaScript module, written here.
    pub script: Option<String>,
    /// Passed to the plugin with each event.
    pub config: Option<Value>,
    /// Actions whose strings may contain CEL in `${…}`.
    pub actions: Option<Vec<Located<Value>>>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct LimitsSpec {
    /// The time limit for each call of a plugin, and for each evaluation of CEL.
    pub timeout: Period,
    /// The memory limit for each plugin instance.
    pub memory: Size,
}

impl Default for LimitsSpec {
    fn default() -> Self {
        let Limits { timeout, memory } = Limits::default();
        Self { timeout: Period(timeout), memory: Size(memory as u64) }
    }
}

impl LimitsSpec {
    pub fn check(&self) -> Result<(), RuleError> {
        if !(Duration::from_millis(1)..=Duration::from_secs(600)).contains(&self.timeout.0) {
            return Err(RuleError::in_field("timeout", "must be from 1ms to 10m"));
        }
        if !(64 << 10..=4 << 30).contains(&self.memory.0) {
            return Err(RuleError::in_field("memory", format!("is {} but must be from 64Ki to 4Gi", self.memory))
                .with_hint("write it with a unit, such as 128Mi"));
        }
        Ok(())
    }
}
