//! Holds a running rule's deliveries while it lacks a right.
//!
//! Each version is reviewed when it loads, and again after a 403 on something that it needs. Only a
//! rule that lacks a right, or whose review failed, is polled for. A review that cannot be had
//! holds nothing up: the server still decides each request.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

use super::{Kinds, MissingPermissions, Permissions, Reviewer, kinds_of, needs};
use crate::k8s::{ApiError, KindError};
use crate::model::failure::{Failure, FailureKind};
use crate::rule::Rule;
use crate::util::clock;
use crate::util::clock::Millis;

/// How old another rule's answer may be and still be used.
const FRESH: Duration = Duration::from_secs(3);
/// The least time between two reviews of one rule, however many 403s there are.
const PACE: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_secs(3);
/// Each missing right is a request, so a rule that lacks many is polled for less often.
const POLL_PER_RIGHT: Duration = Duration::from_millis(50);
const LONGEST_POLL: Duration = Duration::from_secs(15);
const LONGEST_REVIEW: Duration = Duration::from_secs(10);

#[derive(Clone, Default, PartialEq)]
pub enum PermissionState {
    /// No review has begun, as the cluster has not been reached.
    #[default]
    Unknown,
    FirstReview,
    Clear,
    Lacking(Arc<MissingPermissions>),
}

#[derive(Default)]
struct Findings {
    /// It lasts through a reload, until the new version has one of its own.
    standing: PermissionState,
    /// When the last review of this version began.
    reviewed: Option<Instant>,
    needed: Permissions,
    /// Some of the rule's kinds are not served, so it may come to need more.
    partial: bool,
    /// A plugin's `kubeEvent` has been refused.
    records_events: bool,
    /// When it last stopped lacking a right.
    regained: Millis,
}

#[derive(Default)]
struct Shared {
    findings: watch::Sender<Findings>,
    doubt: Notify,
}

#[derive(Default)]
pub struct PermissionGate {
    shared: Arc<Shared>,
    watcher: Mutex<Option<(Arc<Rule>, AbortOnDropHandle<()>)>>,
    /// Signals that a review has ended.
    pub reviewed: Arc<Notify>,
}

impl PermissionGate {
    /// Gives `rule` back if it may deliver now. A version not seen before is reviewed first.
    /// With `reads_only`, the rights to write are not asked for.
    pub fn admit(&self, rule: Option<Arc<Rule>>, reviewer: &Arc<Reviewer>, reads_only: bool) -> Option<Arc<Rule>> {
        let mut current = self.watcher.lock();
        current.take_if(|(known, _)| rule.as_ref().is_none_or(|rule| !Arc::ptr_eq(rule, known)));
        let rule = rule?;
        current.get_or_insert_with(|| {
            self.shared.findings.send_modify(|findings| {
                (findings.reviewed, findings.records_events) = (None, false);
                if findings.standing == PermissionState::Unknown {
                    findings.standing = PermissionState::FirstReview;
                }
            });
            let watcher = Watcher {
                rule: rule.clone(),
                reviewer: reviewer.clone(),
                shared: self.shared.clone(),
                reviewed: self.reviewed.clone(),
                reads_only,
                yes_since: ago(FRESH),
                missing: Permissions::new(),
            };
            (rule.clone(), AbortOnDropHandle::new(tokio::spawn(watcher.run())))
        });
        let findings = self.shared.findings.borrow();
        (findings.reviewed.is_some() && findings.standing == PermissionState::Clear).then_some(rule)
    }

    pub fn standing(&self) -> PermissionState {
        self.shared.findings.borrow().standing.clone()
    }

    /// When the rule last stopped waiting for a right. Failures from before then are no sign of how it does now.
    pub fn regained(&self) -> Millis {
        self.shared.findings.borrow().regained
    }

    /// Whether the rule turns out to lack a right, so that `failure` is not to be held against its event.
    /// This goes by the server's 403s and not by the failure's, as a plugin may pass on a query's in any form.
    pub async fn is_permission_failure(&self, failure: &Failure, reviewer: &Reviewer) -> bool {
        if !matches!(failure.kind, FailureKind::Unavailable | FailureKind::Fault) {
            return false;
        }
        let (now, mut findings) = (Instant::now(), self.shared.findings.subscribe());
        if failure.event_forbidden {
            self.shared.findings.send_modify(|findings| findings.records_events = true);
        }
        if failure.event_forbidden || findings.borrow().in_doubt(reviewer) {
            self.shared.doubt.notify_one();
            let settled = findings.wait_for(|findings| findings.lacks() || findings.reviewed >= Some(now));
            // The rule may be taken away meanwhile, and its reviews with it.
            let _ = tokio::time::timeout(2 * LONGEST_REVIEW, settled).await;
        }
        findings.borrow().lacks()
    }
}

impl Findings {
    fn lacks(&self) -> bool {
        matches!(self.standing, PermissionState::Lacking(_))
    }

    fn in_doubt(&self, reviewer: &Reviewer) -> bool {
        self.reviewed.is_none_or(|reviewed| match self.partial {
            true => reviewer.cluster.forbidden_responses().latest() > Some(reviewed),
            false => self.needed.iter().any(|right| reviewer.refused_since(right, reviewed)),
        })
    }
}

/// Keeps the findings of one version of a rule up to date.
struct Watcher {
    rule: Arc<Rule>,
    reviewer: Arc<Reviewer>,
    shared: Arc<Shared>,
    reviewed: Arc<Notify>,
    reads_only: bool,
    yes_since: Instant,
    missing: Permissions,
}

impl Watcher {
    async fn run(mut self) {
        let mut warned = false;
        loop {
            let began = Instant::now();
            let (standing, conclusive) = match tokio::time::timeout(LONGEST_REVIEW, self.review(began)).await {
                Ok(Ok(standing)) => (standing, true),
                Ok(Err(error)) if matches!(error.code(), Some(403..=405)) => {
                    if !std::mem::replace(&mut warned, true) {
                        tracing::warn!(rule = %self.rule.name, "cannot review its rights, so it runs unchecked: {error}");
                    }
                    (PermissionState::Clear, true)
                }
                // What was missing before an outage is no less so during it.
                _ if !self.missing.is_empty() => (self.shared.findings.borrow().standing.clone(), false),
                _ => (PermissionState::Clear, false),
            };
            let polls = !conclusive || standing != PermissionState::Clear;
            self.publish(standing, began);
            tokio::time::sleep(PACE).await;
            if polls {
                let more = POLL_PER_RIGHT.saturating_mul(self.missing.len().try_into().unwrap_or(u32::MAX));
                let pause = tokio::time::sleep(POLL.saturating_add(more).min(LONGEST_POLL));
                let _ = futures::future::select(Box::pin(pause), Box::pin(self.shared.doubt.notified())).await;
            } else {
                self.wait_for_doubt().await;
            }
        }
    }

    async fn wait_for_doubt(&self) {
        let mut forbidden_responses = self.reviewer.cluster.subscribe_to_forbidden();
        while !self.shared.findings.borrow().in_doubt(&self.reviewer) {
            tokio::select! {
                _ = forbidden_responses.changed() => {}
                () = self.shared.doubt.notified() => return,
            }
        }
    }

    async fn review(&mut self, began: Instant) -> Result<PermissionState, ApiError> {
        let (mut kinds, mut partial, mut unreachable) = (Kinds::new(), false, None);
        for name in kinds_of(&self.rule) {
            match self.reviewer.cluster.resolve(name.0, name.1).await {
                Ok(resource) => drop(kinds.insert(name, resource)),
                Err(KindError::Api(error)) if error.code().is_none() => unreachable = Some(error),
                Err(_) => partial = true,
            }
        }
        let (first, learned) = {
            let findings = self.shared.findings.borrow();
            (findings.reviewed.is_none(), findings.records_events)
        };
        let mut needed = needs(&self.rule, &kinds, learned);
        needed.retain(|right| right.is_read() || !self.reads_only);
        self.shared.findings.send_modify(|findings| {
            (findings.needed, findings.partial) = (needed.clone(), partial || unreachable.is_some());
        });
        unreachable.map_or(Ok(()), Err)?;

        let mut missing = self.reviewer.missing(&needed, self.yes_since, ago(FRESH)).await?;
        if !first && !missing.is_subset(&self.missing) {
            // Rights seldom go alone, and one message should name them all.
            self.yes_since = began;
            missing = self.reviewer.missing(&needed, began, began).await?;
        }
        let standing = if missing.is_empty() {
            PermissionState::Clear
        } else {
            let subject = self.reviewer.subject(self.yes_since).await;
            let mut shortfall = MissingPermissions::new(&self.rule.name, subject.as_ref(), &needed, &missing);
            if shortfall.manifest.is_some() {
                shortfall.message += "; apply the manifest that the log and `kreflex status` show";
            }
            if learned && !missing.is_subset(&needs(&self.rule, &kinds, false)) {
                shortfall.message += "; a plugin returns `kubeEvent`, which `kreflex rbac` covers only if `allow` has {kind: Event, verbs: [create]}";
            }
            PermissionState::Lacking(Arc::new(shortfall))
        };
        self.missing = missing;
        Ok(standing)
    }

    fn publish(&self, standing: PermissionState, began: Instant) {
        let rule = &self.rule.name;
        self.shared.findings.send_modify(|findings| {
            match &standing {
                PermissionState::Lacking(shortfall) if standing != findings.standing => {
                    tracing::warn!(%rule, manifest = shortfall.manifest.as_deref(), "waiting: {}", shortfall.message);
                }
                PermissionState::Clear if findings.lacks() => {
                    tracing::info!(%rule, "no longer waiting for rights");
                    findings.regained = clock::now();
                }
                _ => {}
            }
            (findings.standing, findings.reviewed) = (standing, Some(began));
        });
        self.reviewed.notify_one();
    }
}

fn ago(time: Duration) -> Instant {
    let now = Instant::now();
    now.checked_sub(time).unwrap_or(now)
}
