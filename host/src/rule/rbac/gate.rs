//! Pauses a running rule's deliveries while the host lacks an RBAC permission that the rule needs.
//! A permission that is missing in one namespace pauses only what needs that namespace.
//!
//! Each version of a rule is reviewed when it loads, and again after a 403 on a resource that it needs.
//! Reviews are polled only while a permission is missing or the last review failed, and for a rule with an account of
//! its own, which has to stop when a permission is revoked. A failed review pauses nothing, since the API server still authorizes each request.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

use super::missing::namespace_advice;
use super::review::ago;
use super::{
    Kinds, MissingPermissions, Permissions, Reviewer, check_scopes, kinds_of, required_by, required_with_events,
};
use crate::k8s::{ApiError, KindError};
use crate::model::failure::{Failure, FailureKind};
use crate::rule::Rule;
use crate::util::clock;
use crate::util::clock::Millis;

/// How long the response to one rule's access review is reused for other rules.
const SHARED_REVIEW_TTL: Duration = Duration::from_secs(3);
/// The least time between two reviews of one rule, however many 403s there are.
const MIN_REVIEW_INTERVAL: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_secs(3);
/// Each missing permission costs a request, so a rule that lacks many is polled less often.
const POLL_DELAY_PER_PERMISSION: Duration = Duration::from_millis(50);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(15);
/// How often the permissions of a rule's account are reviewed, and how old a review that is reused may then be.
const ACCOUNT_REVIEW_INTERVAL: Duration = Duration::from_secs(20);
const REVIEW_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Default, PartialEq)]
pub enum PermissionState {
    /// No review has begun, as the cluster has not been reached.
    #[default]
    Unknown,
    /// The first review has begun and not ended.
    FirstReview,
    /// No permission is known to be missing.
    Granted,
    Missing(Arc<MissingPermissions>),
}

/// What the reviews of a rule have found.
#[derive(Default)]
struct ReviewStatus {
    /// Kept through a reload, until the new version has been reviewed.
    state: PermissionState,
    /// When the last finished review of the current version began.
    reviewed_at: Option<Instant>,
    required: Permissions,
    /// Some of the rule's kinds could not be resolved, so `required` may be incomplete.
    has_unresolved_kinds: bool,
    /// A plugin's `kubeEvent` got a 403, so the rule needs a permission that its text does not show.
    plugin_records_events: bool,
    /// When the rule last stopped lacking a permission.
    regained_at: Millis,
}

/// Shared between the gate and its review task.
#[derive(Default)]
struct Shared {
    status: watch::Sender<ReviewStatus>,
    /// Asks the task for another review.
    recheck: Notify,
    /// The state has changed since [`PermissionGate::take_change`].
    has_changed: AtomicBool,
}

/// The version of the rule that is being reviewed. Dropping this stops the reviews.
struct ReviewedVersion {
    rule: Arc<Rule>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
pub struct PermissionGate {
    shared: Arc<Shared>,
    current: Mutex<Option<ReviewedVersion>>,
    /// Notified when a review ends.
    pub reviewed: Arc<Notify>,
}

impl PermissionGate {
    /// Returns `rule` if it may deliver now. A new version may not until it has been reviewed, and `None` stops
    /// the reviews. With `reads_only`, permissions to write are not required.
    pub fn permitted_rule(
        &self,
        rule: Option<Arc<Rule>>,
        reviewer: &Arc<Reviewer>,
        reads_only: bool,
    ) -> Option<Arc<Rule>> {
        let mut current = self.current.lock();
        let Some(rule) = rule else {
            *current = None;
            return None;
        };
        if !current.as_ref().is_some_and(|version| Arc::ptr_eq(&version.rule, &rule)) {
            *current = Some(self.start_reviews(rule.clone(), reviewer, reads_only));
        }
        let status = self.shared.status.borrow();
        let may_deliver =
            status.state == PermissionState::Granted || status.missing().is_some_and(|missing| !missing.stops_rule);
        (status.reviewed_at.is_some() && may_deliver).then_some(rule)
    }

    /// Whether [`Self::state`] is about this version.
    pub fn has_reviewed(&self, rule: &Arc<Rule>) -> bool {
        let is_current = self.current.lock().as_ref().is_some_and(|version| Arc::ptr_eq(&version.rule, rule));
        is_current && self.shared.status.borrow().reviewed_at.is_some()
    }

    pub fn holds_events_in(&self, namespace: &str) -> bool {
        self.shared.status.borrow().missing().is_some_and(|missing| missing.held_namespaces.contains(namespace))
    }

    /// Returns whether the missing permissions have changed since the last call.
    pub fn take_change(&self) -> bool {
        self.shared.has_changed.swap(false, Ordering::Relaxed)
    }

    fn start_reviews(&self, rule: Arc<Rule>, reviewer: &Arc<Reviewer>, reads_only: bool) -> ReviewedVersion {
        self.shared.status.send_modify(|status| {
            status.reviewed_at = None;
            status.plugin_records_events = false;
            if status.state == PermissionState::Unknown {
                status.state = PermissionState::FirstReview;
            }
        });
        let task = ReviewTask {
            rule: rule.clone(),
            reviewer: reviewer.clone(),
            shared: self.shared.clone(),
            reviewed: self.reviewed.clone(),
            reads_only,
            allowed_since: ago(SHARED_REVIEW_TTL),
            missing: Permissions::new(),
        };
        ReviewedVersion { rule, _task: AbortOnDropHandle::new(tokio::spawn(task.run())) }
    }

    pub fn state(&self) -> PermissionState {
        self.shared.status.borrow().state.clone()
    }

    /// Returns when the rule last stopped waiting for a permission. Earlier failures do not count towards `retryFor`.
    pub fn restored_at(&self) -> Millis {
        self.shared.status.borrow().regained_at
    }

    /// Whether the rule turns out to lack a permission, in which case `failure` does not count against its event.
    pub async fn is_permission_failure(&self, failure: &Failure, reviewer: &Reviewer) -> bool {
        if !matches!(failure.kind, FailureKind::Unavailable | FailureKind::Fault) {
            return false;
        }
        let now = Instant::now();
        let mut status = self.shared.status.subscribe();
        if failure.event_forbidden {
            self.shared.status.send_modify(|status| status.plugin_records_events = true);
        }
        if status.borrow().explains(failure) {
            return true;
        }
        // While a namespace stays forbidden, the last review is always stale. Other failures must not wait for the next.
        let may_be_forbidden = failure.forbidden_in.is_some() || status.borrow().missing().is_none();
        if failure.event_forbidden || (may_be_forbidden && status.borrow().is_stale(reviewer)) {
            self.shared.recheck.notify_one();
            let reviewed = status.wait_for(|status| status.explains(failure) || status.reviewed_at >= Some(now));
            // The review never comes if the rule is unloaded meanwhile.
            let _ = tokio::time::timeout(2 * REVIEW_TIMEOUT, reviewed).await;
        }
        status.borrow().explains(failure)
    }
}

impl ReviewStatus {
    fn missing(&self) -> Option<&MissingPermissions> {
        if let PermissionState::Missing(missing) = &self.state { Some(missing) } else { None }
    }

    /// Whether a missing permission may be the cause of `failure`.
    fn explains(&self, failure: &Failure) -> bool {
        self.missing().is_some_and(|missing| {
            missing.stops_rule || failure.forbidden_in.as_ref().is_some_and(|name| missing.namespaces.contains(name))
        })
    }

    /// Whether there has been no review, or a 403 since the last one may have been for a required permission.
    fn is_stale(&self, reviewer: &Reviewer) -> bool {
        let Some(reviewed_at) = self.reviewed_at else { return true };
        if self.has_unresolved_kinds {
            return reviewer.cluster.forbidden_responses().latest() > Some(reviewed_at);
        }
        self.required.iter().any(|permission| reviewer.forbidden_since(permission, reviewed_at))
    }
}

/// Keeps the [`ReviewStatus`] of one version of a rule up to date.
struct ReviewTask {
    rule: Arc<Rule>,
    reviewer: Arc<Reviewer>,
    shared: Arc<Shared>,
    reviewed: Arc<Notify>,
    reads_only: bool,
    /// A cached review that allowed a permission is reused if it is from this time or later.
    allowed_since: Instant,
    /// What the last successful review found missing.
    missing: Permissions,
}

impl ReviewTask {
    async fn run(mut self) {
        let mut has_warned = false;
        loop {
            let began = Instant::now();
            let concluded = match tokio::time::timeout(REVIEW_TIMEOUT, self.review(began)).await {
                Ok(Ok(state)) => Some(state),
                Ok(Err(ApiError::NotImpersonated(message))) => {
                    Some(PermissionState::Missing(Arc::new(MissingPermissions::ungrantable(message))))
                }
                // The host has just lost the right to impersonate, and the next review says so.
                Ok(Err(error)) if error.forbidden() == Some(("", "serviceaccounts")) => {
                    Some(PermissionState::Missing(Arc::new(MissingPermissions::ungrantable(error.to_string()))))
                }
                // The API server forbids access reviews or does not serve them, so polling would not help.
                Ok(Err(error)) if matches!(error.code(), Some(403..=405)) => {
                    if !has_warned {
                        tracing::warn!(rule = %self.rule.name, "cannot review its permissions, so it runs unchecked: {error}");
                        has_warned = true;
                    }
                    Some(PermissionState::Granted)
                }
                Ok(Err(_)) | Err(_) => None,
            };
            let must_poll = concluded != Some(PermissionState::Granted);
            self.publish(concluded.unwrap_or_else(|| self.state_during_outage()), began);
            tokio::time::sleep(MIN_REVIEW_INTERVAL).await;
            if must_poll {
                let _ = tokio::time::timeout(self.poll_interval(), self.shared.recheck.notified()).await;
            } else if self.rule.account.is_some() {
                let _ = tokio::time::timeout(ACCOUNT_REVIEW_INTERVAL, self.wait_until_stale()).await;
            } else {
                self.wait_until_stale().await;
            }
            if self.rule.account.is_some() {
                self.allowed_since = self.allowed_since.max(ago(ACCOUNT_REVIEW_INTERVAL));
            }
        }
    }

    /// Permissions that were missing before an outage are taken to be missing during it.
    fn state_during_outage(&self) -> PermissionState {
        if self.missing.is_empty() { PermissionState::Granted } else { self.shared.status.borrow().state.clone() }
    }

    fn poll_interval(&self) -> Duration {
        let delay = POLL_DELAY_PER_PERMISSION.saturating_mul(self.missing.len().try_into().unwrap_or(u32::MAX));
        POLL_INTERVAL.saturating_add(delay).min(MAX_POLL_INTERVAL)
    }

    async fn wait_until_stale(&self) {
        let mut forbidden_responses = self.reviewer.cluster.subscribe_to_forbidden();
        while !self.shared.status.borrow().is_stale(&self.reviewer) {
            tokio::select! {
                _ = forbidden_responses.changed() => {}
                () = self.shared.recheck.notified() => return,
            }
        }
    }

    async fn review(&mut self, began: Instant) -> Result<PermissionState, ApiError> {
        self.reviewer.cluster.check_impersonation().await?;
        let mut kinds = Kinds::new();
        let mut has_unresolved_kinds = false;
        let mut connection_error = None;
        for name in kinds_of(&self.rule) {
            match self.reviewer.cluster.resolve(name.api_version, name.kind).await {
                Ok(resource) => {
                    kinds.insert(name, resource);
                }
                Err(KindError::Api(error)) if error.code().is_none() => {
                    has_unresolved_kinds = true;
                    connection_error = Some(error);
                }
                Err(_) => has_unresolved_kinds = true,
            }
        }
        if let Err(error) = check_scopes(&self.rule, &kinds) {
            return Ok(PermissionState::Missing(Arc::new(MissingPermissions::ungrantable(error.to_string()))));
        }
        let is_first_review = self.shared.status.borrow().reviewed_at.is_none();
        let plugin_records_events = self.shared.status.borrow().plugin_records_events;
        let namespace = self.reviewer.cluster.default_namespace();
        let mut required = if plugin_records_events {
            required_with_events(&self.rule, &kinds, namespace)
        } else {
            required_by(&self.rule, &kinds, namespace)
        };
        if self.reads_only {
            required.retain(|permission| permission.is_read());
        }
        self.shared.status.send_modify(|status| {
            status.required = required.clone();
            status.has_unresolved_kinds = has_unresolved_kinds;
        });
        if let Some(error) = connection_error {
            return Err(error);
        }

        let mut missing = self.reviewer.missing(&required, self.allowed_since, ago(SHARED_REVIEW_TTL)).await?;
        if !is_first_review && !missing.is_subset(&self.missing) {
            // Permissions are often revoked together. Reviewing all of them afresh lets one message name them all.
            self.allowed_since = began;
            missing = self.reviewer.missing(&required, began, began).await?;
        }
        let state = if missing.is_empty() {
            PermissionState::Granted
        } else {
            let subject = self.reviewer.subject(self.allowed_since).await;
            let mut report = MissingPermissions::new(&self.rule.name, subject.as_ref(), &required, &missing);
            if let Some(account) = self.reviewer.cluster.account() {
                report.hold_all_of(account);
            }
            if let Some(tenant) = &self.rule.tenant {
                report.message +=
                    &format!("; `kreflex rbac FILE --tenant {}` prints the roles to grant", tenant.namespace);
            } else if report.manifest.is_some() {
                report.message += "; apply the manifest that the log and `kreflex status` show";
            }
            if plugin_records_events && !missing.is_subset(&required_by(&self.rule, &kinds, namespace)) {
                report.message += "; a plugin returns `kubeEvent`, which `kreflex rbac` covers only if `allow` has {kind: Event, verbs: [create]}";
            }
            report.message += &namespace_advice(&self.rule, &kinds, &required, &missing);
            PermissionState::Missing(Arc::new(report))
        };
        self.missing = missing;
        Ok(state)
    }

    fn publish(&self, state: PermissionState, began: Instant) {
        let rule = &self.rule.name;
        self.shared.status.send_modify(|status| {
            match &state {
                PermissionState::Missing(report) if state != status.state => {
                    tracing::warn!(%rule, manifest = report.manifest.as_deref(), "waiting: {}", report.message);
                }
                PermissionState::Granted if status.missing().is_some() => {
                    tracing::info!(%rule, "no longer waiting for permissions");
                }
                _ => {}
            }
            if status.missing().is_some() && state != status.state {
                status.regained_at = clock::now();
                self.shared.has_changed.store(true, Ordering::Relaxed);
            }
            status.state = state;
            status.reviewed_at = Some(began);
        });
        self.reviewed.notify_one();
    }
}
