//! A replica's status, which covers every shard, and its readiness and metrics, which cover only this process.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::future::join_all;

use super::shards::{MAX_SHARDS, Role, ShardState};
use super::{Replica, routing};
use crate::model::names::Shard;
use crate::rule::Diagnostic;
use crate::server::control::{self, Request};
use crate::server::http::{Membership, Monitored};
use crate::server::supervisor::{Host, RemovedRule, RuleMetrics, RuleStatus, State, Status};

const LEADER_STATUS_TIMEOUT: Duration = Duration::from_secs(3);

#[async_trait::async_trait]
impl Monitored for Replica {
    async fn status(&self) -> Status {
        let local_rules = self.shards_by_rule();
        let shards: BTreeSet<_> =
            self.connection.catalog().shards.iter().chain(local_rules.values()).cloned().collect();
        let by_shard = join_all(shards.iter().map(|shard| shard_status(self, shard, &local_rules))).await;
        let (rules, removed): (Vec<_>, Vec<_>) = by_shard.into_iter().unzip();
        let mut rules: Vec<_> = rules.into_iter().flatten().collect();
        let mut listed = Vec::new();
        for error in self.rules.unnamed_errors() {
            if !listed.contains(&error) && !is_reported_by_a_leader(&error, &rules) {
                listed.push(error);
            }
        }
        rules.extend(listed.iter().map(RuleStatus::of_unnamed));
        rules.extend(self.rules.configmaps_status());
        rules.sort_by(|a, b| a.name.cmp(&b.name));
        Status { replica: Some(self.name.clone()), rules, removed: removed.into_iter().flatten().collect() }
    }

    /// A replica that has been ready stays ready: taking over a shard must not remove it from a Service.
    fn starting(&self) -> Vec<String> {
        if self.has_been_ready.load(Relaxed) {
            return Vec::new();
        }
        let starting = pending_startup(self);
        self.has_been_ready.store(starting.is_empty(), Relaxed);
        starting
    }

    fn hosts(self: Arc<Self>) -> Vec<Arc<Host>> {
        self.shards.hosts()
    }

    fn rule_metrics(&self) -> Vec<RuleMetrics> {
        let mut metrics: Vec<_> = self.shards.hosts().iter().flat_map(|host| Host::rule_metrics(host)).collect();
        // Errors that belong to no rule are the same in every shard, so they are added once.
        metrics.retain(|rule| rule.runtime.is_some());
        let unnamed_errors = self.rules.unnamed_errors();
        for status in unnamed_errors.iter().map(RuleStatus::of_unnamed).chain(self.rules.configmaps_status()) {
            metrics.push(RuleMetrics { status, runtime: None, watch_silences: Vec::new() });
        }
        metrics
    }

    fn membership(&self) -> Option<Membership> {
        let mut shards: BTreeMap<_, _> = self.shards_with_rules().into_iter().map(|shard| (shard, false)).collect();
        for (shard, state) in self.shards.all() {
            shards.insert(shard, state.running.is_some());
        }
        Some(Membership {
            shards: shards.into_iter().collect(),
            replicas: self.peers.count() + 1,
            is_connected: self.connection.nats().is_ok() && self.connection.outage().is_none(),
        })
    }
}

/// A leader that knows which rule came from a broken file reports the file's error under that rule.
/// A status names no file, and replicas of two versions exchange statuses, so only the message can show this.
fn is_reported_by_a_leader(error: &Diagnostic, rules: &[RuleStatus]) -> bool {
    let message = error.to_string();
    rules.iter().any(|rule| rule.message.starts_with(&message))
}

/// Returns what is still starting. As for a single host, whatever has reported an error is not starting.
fn pending_startup(replica: &Replica) -> Vec<String> {
    if !replica.rules.is_compiled() {
        return vec!["loading the rules".to_owned()];
    }
    let mut pending = Vec::new();
    if replica.connection.outage().is_some() {
        return pending;
    }
    if replica.connection.nats().is_err() {
        pending.push("connecting to NATS".to_owned());
    }
    let is_full = replica.shards.is_full();
    for shard in replica.shards_with_rules() {
        match replica.shards.get(&shard) {
            Some(ShardState { running: Some(running), .. }) => pending.extend(running.host.starting()),
            Some(state) if state.role == Role::Standby || state.error.is_some() => {}
            None if is_full => {}
            _ => pending.push(format!("the shard {shard}")),
        }
    }
    pending
}

/// Returns the rules that the shard's leader reports, and those of `local_rules` that the leader lacks. Also returns
/// the shard's removed rules.
async fn shard_status(
    replica: &Replica,
    shard: &Shard,
    local_rules: &BTreeMap<String, Shard>,
) -> (Vec<RuleStatus>, Vec<RemovedRule>) {
    let status = tokio::time::timeout(LEADER_STATUS_TIMEOUT, leader_status(replica, shard)).await.ok().flatten();
    let Status { replica: leader, mut rules, removed } = status.unwrap_or_default();
    let outage = replica.connection.outage();

    let why_missing = match (&leader, &outage) {
        (Some(_), _) => "the replica that runs its shard does not have this rule yet".to_owned(),
        (None, Some(outage)) => outage.cause.clone(),
        (None, None) => why_not_running(replica, shard),
    };
    for (name, rule_shard) in local_rules {
        if rule_shard == shard && !rules.iter().any(|rule| rule.name == *name) {
            rules.push(RuleStatus::bare(name.clone(), State::Waiting, why_missing.clone()));
        }
    }

    let is_led_here = leader.as_ref() == Some(&replica.name);
    for rule in &mut rules {
        rule.shard = Some(shard.clone());
        rule.replica.clone_from(&leader);
        if is_led_here
            && rule.state == State::Running
            && let Some(outage) = &outage
        {
            rule.state = State::Waiting;
            rule.message.clone_from(&outage.cause);
        }
    }
    (rules, removed)
}

/// Returns `None` if the shard has no leader or the request fails.
async fn leader_status(replica: &Replica, shard: &Shard) -> Option<Status> {
    let connection = routing::try_connect(replica, shard).await.ok()??;
    let response = control::send(connection, &Request::Status).await.ok()?;
    response.one().await.ok()
}

fn why_not_running(replica: &Replica, shard: &Shard) -> String {
    match replica.shards.get(shard) {
        Some(ShardState { error: Some(error), .. }) => error,
        Some(ShardState { last_failure: Some(failure), .. }) => {
            format!("the shard {shard} last failed here with: {failure}")
        }
        Some(_) => format!("no replica runs the shard {shard} now"),
        None if replica.shards.is_full() => {
            format!("there may be {MAX_SHARDS} shards at most; label the rule with one that exists")
        }
        None => "starting".to_owned(),
    }
}
