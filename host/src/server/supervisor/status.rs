//! What `/status` and `kreflex status` show. It never has an object's content.

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::rule_set::Rules;
use super::slot::Slot;
use crate::model::names::{Shard, tenant_of};
use crate::pipeline::runtime::RuleRuntime;
use crate::pipeline::services::Services;
use crate::pipeline::source::{Health, PAST_SHARE};
use crate::rule::rbac::PermissionState;
use crate::rule::{Diagnostic, ErrorCode, Rule};
use crate::util::{clock, is_default};

#[derive(Default, Serialize, Deserialize)]
pub struct Status {
    /// The replica that responds, if there are replicas.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replica: Option<String>,
    pub rules: Vec<RuleStatus>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removed: Vec<RemovedRule>,
}

/// A rule that is no longer in any file, and whose state is kept.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RemovedRule {
    pub name: String,
    pub removed_at: String,
    pub kept_until: String,
    pub queued: usize,
    pub dead_letters: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum State {
    Running,
    Waiting,
    Degraded,
    Failed,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RuleStatus {
    pub name: String,
    pub state: State,
    pub message: String,
    /// The Roles that would grant the permissions that the rule is waiting for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub manifest: Option<String>,
    pub queued: usize,
    /// The events that `for` or `batch` holds back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub waiting: usize,
    #[serde(default, skip_serializing_if = "is_default")]
    pub suspended: bool,
    pub dead_letters: usize,
    pub plugins: Vec<PluginStatus>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<Shard>,
    /// The leader of the rule's shard.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replica: Option<String>,
    /// The rule has neither synced nor met an error yet.
    #[serde(skip)]
    pub starting: bool,
    #[serde(skip)]
    pub is_past_share: bool,
}

impl RuleStatus {
    /// The status of a rule of which no more is known.
    pub fn bare(name: String, state: State, message: String) -> Self {
        Self {
            name,
            state,
            message,
            manifest: None,
            queued: 0,
            waiting: 0,
            suspended: false,
            dead_letters: 0,
            plugins: Vec::new(),
            shard: None,
            replica: None,
            starting: false,
            is_past_share: false,
        }
    }

    pub fn of_unnamed(error: &Diagnostic) -> Self {
        Self::bare(error.file.display().to_string(), state_for(error), error.to_string())
    }

    /// Stands for the rules in ConfigMaps while they cannot be read. No rule can have its name.
    pub fn of_configmaps(cause: Option<String>, is_scanned: bool) -> Option<Self> {
        if cause.is_none() && is_scanned {
            return None;
        }
        let message = cause.unwrap_or_else(|| "reading them".to_owned());
        Some(Self { starting: !is_scanned, ..Self::bare("(ConfigMaps)".to_owned(), State::Waiting, message) })
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PluginStatus {
    /// As the rule writes it.
    pub path: String,
    /// The digest of its file.
    pub sha256: String,
}

/// What `/metrics` needs to know of a rule.
pub struct RuleMetrics {
    pub status: RuleStatus,
    /// `None` for a file so broken that it names no rule.
    pub runtime: Option<Arc<RuleRuntime>>,
    /// By source, how long its watch has received nothing from the API server.
    pub watch_silences: Vec<(Arc<str>, Duration)>,
}

pub(super) fn of_host(rules: &Rules, services: &Services, forget_after: Duration) -> Status {
    let present = rules.slots.values().filter(|slot| slot.record().vanished.is_none());
    let named = present.map(|slot| of_slot(slot, services));
    let unnamed = rules.unnamed_errors.iter().map(RuleStatus::of_unnamed);
    let configmaps = RuleStatus::of_configmaps(rules.configmaps_error.clone(), rules.is_scanned);
    let removed = rules.slots.values().filter_map(|slot| of_removed(slot, forget_after)).collect();
    Status { replica: None, rules: named.chain(unnamed).chain(configmaps).collect(), removed }
}

fn of_removed(slot: &Slot, forget_after: Duration) -> Option<RemovedRule> {
    let vanished = slot.record().vanished?;
    Some(RemovedRule {
        name: slot.runtime.name.to_string(),
        removed_at: clock::rfc3339(vanished),
        kept_until: clock::rfc3339(clock::add(vanished, forget_after)),
        queued: slot.runtime.journal.depth(),
        dead_letters: slot.runtime.journal.dead_letters(),
    })
}

pub(super) fn of_slot(slot: &Slot, services: &Services) -> RuleStatus {
    let runtime = &slot.runtime;
    let rule = runtime.rule();
    let mut manifest = None;
    let health = match (services.store.intake_error(), runtime.permissions.state()) {
        // The cause may name the host's files or its NATS server.
        (Some(_), _) if tenant_of(&runtime.name).is_some() => {
            Health::Waiting("the host cannot save events now; its log says why".to_owned())
        }
        (Some(error), _) => Health::Waiting(error),
        _ if rule.is_none() => Health::Starting,
        (None, PermissionState::Unknown) => health_of_sources(slot, services).max(Health::Starting),
        (None, PermissionState::FirstReview) => Health::Starting,
        (None, PermissionState::Missing(missing)) => {
            manifest.clone_from(&missing.manifest);
            Health::Waiting(missing.message.clone())
        }
        (None, PermissionState::Granted) => health_of_sources(slot, services),
    };
    let starting = health == Health::Starting && slot.error.is_none();
    let (mut state, mut message) = match (&slot.error, health) {
        (Some(error), _) if rule.is_none() => (state_for(error), error.to_string()),
        (Some(error), Health::Waiting(cause)) => (State::Degraded, format!("{error}; also, {cause}")),
        (Some(error), _) => (State::Degraded, error.to_string()),
        (None, Health::Waiting(cause)) => (State::Waiting, cause),
        (None, Health::Starting) => (State::Waiting, slot.starting_message()),
        (None, Health::Ready) => (State::Running, String::new()),
    };
    if state == State::Running
        && let Some(error) = &runtime.secret_check.lock().error
    {
        (state, message) = (State::Degraded, error.clone());
    }
    let is_past_share = !runtime.journal.is_within_share() || services.sources.has_deferred_changes(&runtime.name);
    if is_past_share && state == State::Running {
        (state, message) = (State::Degraded, PAST_SHARE.to_owned());
    } else if is_past_share {
        message += &format!("; also, {PAST_SHARE}");
    }
    let suspended = rule.as_ref().is_some_and(|rule| rule.suspend);
    if suspended {
        message += if message.is_empty() { "" } else { "; also, " };
        message += "suspended: its events are kept, and none is delivered";
    }
    RuleStatus {
        is_past_share,
        suspended,
        waiting: runtime.journal.waiting(),
        queued: runtime.journal.depth(),
        dead_letters: runtime.journal.dead_letters(),
        plugins: rule.as_deref().map(plugins_of).unwrap_or_default(),
        manifest,
        starting,
        ..RuleStatus::bare(runtime.name.to_string(), state, message)
    }
}

fn state_for(error: &Diagnostic) -> State {
    if error.code == ErrorCode::Awaited { State::Waiting } else { State::Failed }
}

fn health_of_sources(slot: &Slot, services: &Services) -> Health {
    let health = services.sources.health(&slot.runtime.name);
    if slot.is_catching_up { health.max(Health::Starting) } else { health }
}

/// Lists a plugin once, however often the rule uses it.
fn plugins_of(rule: &Rule) -> Vec<PluginStatus> {
    let mut plugins = Vec::new();
    for used in rule.plugins() {
        let Ok(plugin) = used.plugin() else { continue };
        let status = PluginStatus { path: used.path.clone(), sha256: plugin.code().sha256.clone() };
        if !plugins.contains(&status) {
            plugins.push(status);
        }
    }
    plugins
}
