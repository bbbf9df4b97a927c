//! A rule as it is written.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::source::{ScheduleSpec, StartupSpec, Webhook};
use super::yaml::{Located, or_empty};
use super::{Allow, Endpoint, Watch};
use crate::util::units::{Period, Rate, Size};

pub const GROUP: &str = "kreflex.dev";
pub const API_VERSION: &str = "kreflex.dev/v1";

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
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Metadata {
    /// Saved state belongs to this name.
    pub name: Located<String>,
    #[serde(default, deserialize_with = "or_empty", rename = "labels")]
    _labels: BTreeMap<String, String>,
    #[serde(default, deserialize_with = "or_empty", rename = "annotations")]
    _annotations: BTreeMap<String, String>,
    /// Ignored; tools such as kustomize add it.
    #[serde(default, rename = "namespace")]
    _namespace: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Spec {
    pub sources: Vec<Located<SourceSpec>>,
    /// All must pass, in order.
    #[serde(default, deserialize_with = "or_empty")]
    pub filters: Vec<Located<FilterSpec>>,
    /// Each runs, in order.
    pub triggers: Vec<Located<TriggerSpec>>,
    /// The only HTTP destinations that the rule can reach.
    #[serde(default, deserialize_with = "or_empty")]
    pub endpoints: BTreeMap<String, Located<Endpoint>>,
    /// The only Kubernetes access that the rule has beyond its watches.
    #[serde(default, deserialize_with = "or_empty")]
    pub allow: Vec<Located<Allow>>,
    pub delivery: Option<Located<Delivery>>,
    pub limits: Option<Located<LimitsSpec>>,
    /// Runs the triggers again after a reload, and when something that they read or own changes.
    #[serde(default)]
    pub reconcile: bool,
    /// Holds each object back from deletion until its Deleting event has been handled.
    #[serde(default)]
    pub finalizer: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SourceSpec {
    /// Defaults to the watched kind, or to `schedule`, `webhook` or `startup`. Saved state belongs to this name.
    pub name: Option<String>,
    pub watch: Option<Located<Watch>>,
    pub schedule: Option<Located<ScheduleSpec>>,
    pub webhook: Option<Located<Webhook>>,
    /// Written `startup: {}`. Gives one event each time the host starts.
    pub startup: Option<StartupSpec>,
    /// For this source alone. They run before the rule's.
    #[serde(default, deserialize_with = "or_empty")]
    pub filters: Vec<Located<FilterSpec>>,
}

/// Either `cel` or `plugin`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct FilterSpec {
    /// CEL on `event`, `object` and `oldObject`.
    pub cel: Option<String>,
    /// A path relative to the rule's file.
    pub plugin: Option<String>,
    pub config: Option<Value>,
    /// With `false` the plugin finds `oldObject` null, which makes each event that it stops cheaper.
    pub old_object: Option<bool>,
}

/// Either `plugin` or `actions`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TriggerSpec {
    /// A path relative to the rule's file.
    pub plugin: Option<String>,
    pub config: Option<Value>,
    /// Actions whose strings may hold CEL in `${…}`.
    pub actions: Option<Vec<Located<Value>>>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Delivery {
    /// How long an unavailable target or a returned error is retried.
    pub retry_for: Period,
    /// The first wait after a failure. It doubles each time.
    pub backoff: Period,
    pub max_backoff: Period,
    /// How many keys are worked on at once.
    pub concurrency: usize,
    /// The most tries that an event gets.
    pub attempts: Option<u32>,
    /// Merges a key's events until it has been quiet for this long.
    pub debounce: Option<Period>,
    pub rate_limit: Option<Rate>,
    /// CEL for what order and debounce go by. Defaults to the object.
    pub key: Option<String>,
}

impl Default for Delivery {
    fn default() -> Self {
        Self {
            retry_for: Period(Duration::from_secs(24 * 3600)),
            backoff: Period(Duration::from_millis(500)),
            max_backoff: Period(Duration::from_secs(300)),
            concurrency: 8,
            attempts: None,
            debounce: None,
            rate_limit: None,
            key: None,
        }
    }
}

impl Delivery {
    pub fn check(&self) -> Result<(), String> {
        if !(1..=256).contains(&self.concurrency) {
            return Err("`concurrency` must be from 1 to 256".into());
        }
        if self.attempts == Some(0) {
            return Err("`attempts` must be 1 or more".into());
        }
        if self.backoff.0.min(self.max_backoff.0) < Duration::from_millis(1) {
            return Err("`backoff` and `maxBackoff` must be 1ms or more".into());
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct LimitsSpec {
    /// For each call of a plugin.
    pub timeout: Period,
    /// For each instance of a plugin.
    pub memory: Size,
}

impl Default for LimitsSpec {
    fn default() -> Self {
        Self { timeout: Period(Duration::from_secs(2)), memory: Size(128 << 20) }
    }
}

impl LimitsSpec {
    pub fn check(&self) -> Result<(), String> {
        if !(Duration::from_millis(1)..=Duration::from_secs(600)).contains(&self.timeout.0) {
            return Err("`timeout` must be from 1ms to 10m".into());
        }
        if !(64 << 10..=4 << 30).contains(&self.memory.0) {
            return Err(format!(
                "`memory` is {} but must be from 64Ki to 4Gi; write it with a unit, such as 128Mi",
                self.memory
            ));
        }
        Ok(())
    }
}
