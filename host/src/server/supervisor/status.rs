//! What `/status` and `kreflex status` show. It never holds an object's content.

use serde::{Deserialize, Serialize};

use super::{Host, Slot};
use crate::model::names::Shard;
use crate::pipeline::source::Health;
use crate::rule::Diagnostic;
use crate::rule::rbac::PermissionState;

#[derive(Serialize, Deserialize)]
pub struct Status {
    /// The one that answers, if there are replicas.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replica: Option<String>,
    pub rules: Vec<RuleStatus>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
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
    /// The roles that give it the rights it is waiting for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub manifest: Option<String>,
    pub queued: usize,
    pub dead_letters: usize,
    pub plugins: Vec<PluginStatus>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<Shard>,
    /// The one that runs its shard.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replica: Option<String>,
    /// It has neither synced nor stated a problem yet.
    #[serde(skip)]
    pub starting: bool,
}

impl RuleStatus {
    /// For a rule of which no more is known.
    pub fn bare(name: String, state: State, message: String) -> Self {
        let (manifest, shard, replica, plugins) = Default::default();
        Self { name, state, message, manifest, queued: 0, dead_letters: 0, plugins, shard, replica, starting: false }
    }

    pub fn of_unnamed(broken: &Diagnostic) -> Self {
        Self::bare(broken.file.display().to_string(), State::Failed, broken.to_string())
    }

    /// Stands for the rules in ConfigMaps while they cannot be read. Its name is no rule's.
    pub fn of_configmaps(cause: Option<String>, is_scanned: bool) -> Option<Self> {
        let message = cause.or_else(|| (!is_scanned).then(|| "reading them".to_owned()))?;
        Some(Self { starting: !is_scanned, ..Self::bare("(ConfigMaps)".to_owned(), State::Waiting, message) })
    }
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct PluginStatus {
    pub path: String,
    pub sha256: String,
}

impl Host {
    pub fn status(&self) -> Status {
        let rules = self.rules.lock();
        let named = rules.slots.values().filter(|slot| slot.record.vanished.is_none()).map(|slot| self.status_of(slot));
        let unnamed_errors = rules.unnamed_errors.iter().map(RuleStatus::of_unnamed);
        let unread = RuleStatus::of_configmaps(rules.unread.clone(), rules.is_scanned);
        Status { replica: None, rules: named.chain(unnamed_errors).chain(unread).collect() }
    }

    fn status_of(&self, slot: &Slot) -> RuleStatus {
        let rule = slot.journal.rule();
        let least = if slot.catching_up.is_some() { Health::Starting } else { Health::Ready };
        let of_sources = || self.sources.health(&slot.journal.name).max(least.clone());
        let mut manifest = None;
        let health = match (self.services.store.intake_error(), slot.journal.clearance.standing()) {
            (Some(problem), _) => Health::Waiting(problem),
            _ if rule.is_none() => Health::Starting,
            (None, PermissionState::Unknown) => of_sources().max(Health::Starting),
            (None, PermissionState::FirstReview) => Health::Starting,
            (None, PermissionState::Lacking(shortfall)) => {
                manifest.clone_from(&shortfall.manifest);
                Health::Waiting(shortfall.message.clone())
            }
            (None, PermissionState::Clear) => of_sources(),
        };
        let starting = health == Health::Starting && slot.error.is_none();
        let (state, message) = match (slot.error.clone(), health) {
            (Some(error), _) if rule.is_none() => (State::Failed, error),
            (Some(error), Health::Waiting(problem)) => (State::Degraded, format!("{error}; also, {problem}")),
            (Some(error), _) => (State::Degraded, error),
            (None, Health::Waiting(problem)) => (State::Waiting, problem),
            (None, Health::Starting) => (State::Waiting, "starting".to_owned()),
            (None, Health::Ready) => (State::Running, String::new()),
        };
        let mut plugins = Vec::new();
        for used in rule.iter().flat_map(|rule| rule.plugins()) {
            let plugin = used
                .plugin()
                .ok()
                .map(|plugin| PluginStatus { path: used.path.clone(), sha256: plugin.code().sha256.clone() });
            plugins.extend(plugin.filter(|plugin| !plugins.contains(plugin)));
        }
        RuleStatus {
            queued: slot.journal.queue.lock().len(),
            dead_letters: slot.journal.dead_letters(),
            manifest,
            plugins,
            starting,
            ..RuleStatus::bare(slot.journal.name.to_string(), state, message)
        }
    }
}
