//! What a host does for Rule objects and not for rules from files: it drops a deleted one's state at once, and reports on
//! each for its status.

use std::sync::Arc;
use std::time::Duration;

use super::rule_set::{RuleSet, Rules};
use super::slot::Slot;
use super::{RuleStatus, State, removal, status};
use crate::k8s::{ApiError, ObjectRef};
use crate::pipeline::services::Services;
use crate::rule::{Resources, Revision, rule_resource};
use crate::store::{StoreError, keys};

/// Other rules wait for this check, so one that takes longer is left to the next scan.
const CHECK_TIMEOUT: Duration = Duration::from_secs(5);

/// One Rule object as its host runs it.
pub struct ResourceReport {
    pub revision: Revision,
    pub status: RuleStatus,
    /// It is not yet known how this revision fares.
    pub is_starting: bool,
    pub webhook_paths: Vec<String>,
    pub release: Release,
}

/// How far a rule is from having no finalizer on any object.
#[derive(Clone, Copy, PartialEq)]
pub enum Release {
    Pending,
    /// The rule has been stopped, and its account may not remove them.
    Forbidden,
    Done,
}

impl RuleSet {
    /// Drops the state of each Rule that has been deleted, whether or not another has its name now. Nothing is kept, or
    /// a tenant could fill the store by making and deleting Rules.
    pub(super) async fn remove_deleted(&self, resources: &Resources) -> Result<(), StoreError> {
        let Resources::Listed(revisions) = resources else { return Ok(()) };
        let missing = |(name, slot): (&Arc<str>, &Slot)| {
            let uid = slot.record().uid.clone()?;
            revisions.get(name).is_none_or(|revision| revision.uid != uid).then(|| (name.clone(), uid))
        };
        let missing: Vec<_> = self.lock().slots.iter().filter_map(missing).collect();
        let mut can_check = true;
        for (name, uid) in missing {
            let is_deleted = if revisions.contains_key(&name) {
                // Another cluster's Rule may have the same name.
                self.services.binding.confirm().await;
                true
            } else if can_check {
                let checked = tokio::time::timeout(CHECK_TIMEOUT, is_deleted(&self.services, &name, &uid)).await;
                can_check = matches!(checked, Ok(Ok(_)));
                matches!(checked, Ok(Ok(true)))
            } else {
                false
            };
            if is_deleted && let Some(journal) = self.close(&name).await? {
                removal::discard_events(&self.services.store, &name).await?;
                removal::delete_records(&self.services.store, &name, false).await?;
                let (queued, dead_letters) = (journal.depth(), journal.dead_letters());
                tracing::info!(rule = %name, queued, dead_letters, "the Rule has been deleted, and its state with it");
            }
        }
        Ok(())
    }
}

/// A Rule that a list lacks may be another instance's now, so only the server's word on that very Rule counts.
async fn is_deleted(services: &Services, rule: &str, uid: &str) -> Result<bool, ApiError> {
    let Some((namespace, name)) = rule.split_once('/') else { return Ok(false) };
    services.binding.confirm().await;
    let target = ObjectRef { resource: rule_resource(), namespace: Some(namespace.to_owned()), name: name.to_owned() };
    Ok(services.cluster.get_metadata(&target).await?["uid"] != uid)
}

pub(super) fn reports(rules: &Rules, services: &Services) -> Vec<ResourceReport> {
    let Resources::Listed(revisions) = &rules.resources else { return Vec::new() };
    let report = |(name, revision): (&Arc<str>, &Revision)| {
        let slot = rules.slots.get(name).filter(|_| !revision.is_terminating);
        let running = slot.and_then(|slot| slot.runtime.rule());
        let status = match slot {
            Some(slot) => status::of_slot(slot, services),
            None => status_while_terminating(name, rules),
        };
        let is_settled = |slot: &Slot| {
            let is_checked = running.as_ref().is_none_or(|rule| {
                slot.runtime.permissions.has_reviewed(rule)
                    && slot.runtime.secret_check.lock().fingerprint == rule.fingerprint
            });
            slot.is_settled() && (slot.error.is_some() || status.state == State::Waiting || is_checked)
        };
        let may_add_finalizers = slot.is_some() && running.as_ref().is_none_or(|rule| rule.finalizer);
        let has_none =
            || services.store.page(&keys::finalizer(name, ""), "", 1, false).is_ok_and(|page| page.is_empty());
        let release = if !revision.has_finalizer || may_add_finalizers {
            Release::Pending
        } else if has_none() {
            Release::Done
        } else if revision.is_terminating && rules.release_failures.get(name).is_some_and(|f| f.forbidden_in.is_some())
        {
            Release::Forbidden
        } else {
            Release::Pending
        };
        let is_starting = status.starting || !slot.is_none_or(is_settled);
        let webhook_paths = running.iter().flat_map(|rule| rule.webhook_paths()).map(str::to_owned).collect();
        let status = if is_starting && !status.starting { still_loading(status, slot) } else { status };
        ResourceReport { revision: revision.clone(), status, is_starting, webhook_paths, release }
    };
    revisions.iter().map(report).collect()
}

/// The state of an earlier version must not be taken for that of the latest.
fn still_loading(status: RuleStatus, slot: Option<&Slot>) -> RuleStatus {
    let message = slot.map(Slot::starting_message).unwrap_or_default();
    RuleStatus { state: State::Waiting, message, ..status }
}

fn status_while_terminating(name: &Arc<str>, rules: &Rules) -> RuleStatus {
    let (state, message) = match rules.release_failures.get(name) {
        Some(failure) => {
            (State::Degraded, format!("cannot release its finalizers: {failure}; once that works, the Rule is deleted"))
        }
        None => (State::Waiting, "it is being deleted".to_owned()),
    };
    RuleStatus::bare(name.to_string(), state, message)
}
