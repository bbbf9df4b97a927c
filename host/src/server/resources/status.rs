//! The `status` of a Rule object. The doc comments here become the descriptions in its CRD.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::server::supervisor::{PluginStatus, ResourceReport, State};
use crate::util::{clock, text};

const MAX_MESSAGE_BYTES: usize = 4096;

/// What the host has made of the Rule.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ObjectStatus {
    /// The generation that this status is about, or -1 until a host has seen the Rule.
    pub observed_generation: i64,
    /// Running; Waiting, for what the message names; Degraded, as when an earlier version runs; or Failed.
    pub state: State,
    /// Why the rule is not simply running.
    message: String,
    /// The events that are waiting or being delivered. Written at most every 10 seconds.
    queued: usize,
    /// The events that the host has given up on. Written at most every 10 seconds.
    dead_letters: usize,
    /// The plugins of the version that runs.
    plugins: Vec<PluginStatus>,
    /// The paths at which the host serves the rule's webhooks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    webhook_paths: Vec<String>,
    /// Ready while it is Running, Reconciling while it is Waiting, and Stalled while it is Degraded or Failed.
    conditions: Vec<Condition>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Condition {
    /// Ready, Reconciling or Stalled.
    #[serde(rename = "type")]
    type_: String,
    /// True or False.
    status: String,
    /// The rule's state.
    reason: State,
    /// The status's message, in Ready and in a condition that is True.
    message: String,
    /// The generation that the condition is about.
    observed_generation: i64,
    /// When the condition's status last changed.
    last_transition_time: String,
}

impl ObjectStatus {
    /// A condition whose status is as in `last` keeps its time.
    pub(super) fn new(report: ResourceReport, last: Option<&Self>) -> Self {
        let ResourceReport { revision, status, webhook_paths, .. } = report;
        let (state, observed_generation) = (status.state, revision.generation);
        let message = text::clip(&text::one_line(&status.message), MAX_MESSAGE_BYTES).into_owned();
        let condition = |(type_, is_true): (&str, bool)| {
            let status = if is_true { "True" } else { "False" };
            let mut earlier = last.iter().flat_map(|last| &last.conditions);
            let same = earlier.find(|earlier| earlier.type_ == type_ && earlier.status == status);
            Condition {
                type_: type_.to_owned(),
                status: status.to_owned(),
                reason: state,
                message: if is_true || type_ == "Ready" { message.clone() } else { String::new() },
                observed_generation,
                last_transition_time: same.map_or_else(clock::now_as_text, |same| same.last_transition_time.clone()),
            }
        };
        let conditions = [
            ("Ready", state == State::Running),
            ("Reconciling", state == State::Waiting),
            ("Stalled", matches!(state, State::Degraded | State::Failed)),
        ];
        Self {
            conditions: conditions.map(condition).into(),
            observed_generation,
            state,
            message,
            queued: status.queued,
            dead_letters: status.dead_letters,
            plugins: status.plugins,
            webhook_paths,
        }
    }

    pub(super) fn differs_only_in_counts(&self, other: &Self) -> bool {
        *self == Self { queued: self.queued, dead_letters: self.dead_letters, ..other.clone() }
    }
}
