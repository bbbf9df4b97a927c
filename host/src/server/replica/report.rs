//! A replica's status, which covers every shard, and its readiness and metrics, which are its own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::future::join_all;

use super::{MOST_SHARDS, Replica, Role, Seat};
use crate::model::names::Shard;
use crate::server::control::{Answer, Request};
use crate::server::http::{Membership, Monitored};
use crate::server::supervisor::{Host, RuleMetrics, RuleStatus, State, Status};

const PATIENCE: Duration = Duration::from_secs(3);

#[async_trait::async_trait]
impl Monitored for Replica {
    async fn status(&self) -> Status {
        let own = self.own_rules();
        let shards: BTreeSet<_> = self.catalog.borrow().shards.iter().chain(own.values()).cloned().collect();
        let of_shards = join_all(shards.iter().map(|shard| self.status_of(shard, &own))).await;
        let mut rules: Vec<_> = of_shards.into_iter().flatten().collect();
        for rule in self.of_no_shard() {
            // Unless a shard has tied the broken file to a rule of its own.
            if !rules.iter().any(|known| known.message.starts_with(&rule.message)) {
                rules.push(rule);
            }
        }
        rules.sort_by(|a, b| a.name.cmp(&b.name));
        Status { replica: Some(self.name.clone()), rules }
    }

    /// Once ready, always: taking over a shard is no reason to be left out of a Service.
    fn starting(&self) -> Vec<String> {
        if self.has_been_ready.load(Relaxed) {
            return Vec::new();
        }
        let mut starting = Vec::new();
        if !self.outline.lock().is_compiled {
            starting.push("loading the rules".to_owned());
        } else if self.trouble().is_none() {
            starting.extend(self.nats().err().map(|_| "connecting to NATS".to_owned()));
            let is_full = self.seats.lock().len() >= MOST_SHARDS;
            for shard in self.shards_with_rules() {
                let seat = self.seats.lock().get(&shard).cloned();
                match seat.as_ref().map(|seat| (&seat.running, seat.role == Role::Standby || seat.problem.is_some())) {
                    Some((Some(running), _)) => starting.extend(running.host.starting()),
                    Some((None, true)) => {}
                    None if is_full => {}
                    _ => starting.push(format!("the shard {shard}")),
                }
            }
        }
        self.has_been_ready.store(starting.is_empty(), Relaxed);
        starting
    }

    fn hosts(self: Arc<Self>) -> Vec<Arc<Host>> {
        self.running()
    }

    fn rule_metrics(&self) -> Vec<RuleMetrics> {
        let bare = self.of_no_shard().into_iter().map(|status| RuleMetrics {
            status,
            runtime: None,
            watch_silences: Vec::new(),
        });
        let of_hosts = self.running().into_iter().flat_map(|host| Host::rule_metrics(&host));
        of_hosts.filter(|rule| rule.runtime.is_some()).chain(bare).collect()
    }

    fn membership(&self) -> Option<Membership> {
        let mut shards: BTreeMap<_, _> = self.shards_with_rules().into_iter().map(|shard| (shard, false)).collect();
        shards.extend(self.seats.lock().iter().map(|(shard, seat)| (shard.clone(), seat.running.is_some())));
        let replicas = self.peers.lock().len() + 1;
        let is_connected = self.nats().is_ok() && self.trouble().is_none();
        Some(Membership { shards: shards.into_iter().collect(), replicas, is_connected })
    }
}

impl Replica {
    fn of_no_shard(&self) -> Vec<RuleStatus> {
        let outline = self.outline.lock();
        let unread = RuleStatus::of_configmaps(outline.unread.clone(), outline.is_scanned);
        outline.unnamed_errors.iter().map(RuleStatus::of_unnamed).chain(unread).collect()
    }

    /// `own` are this replica's rules, of which the holder may not have heard yet.
    async fn status_of(&self, shard: &Shard, own: &BTreeMap<String, Shard>) -> Vec<RuleStatus> {
        let ask = async {
            let Some(line) = self.knock(shard).await? else { return Ok(None) };
            Answer::to(&Request::Status, line).await?.one::<Status>().await.map(Some)
        };
        let status = tokio::time::timeout(PATIENCE, ask).await.ok().and_then(Result::ok).flatten();
        let trouble = self.trouble().map(|(cause, _)| cause);
        let (holder, mut rules) = status.map(|status| (status.replica, status.rules)).unwrap_or_default();
        let missing =
            own.iter().filter(|(name, place)| *place == shard && !rules.iter().any(|rule| rule.name == **name));
        let message = match &holder {
            Some(_) => "the replica that runs its shard does not have this rule yet".to_owned(),
            None => trouble.clone().unwrap_or_else(|| self.why_idle(shard)),
        };
        let missing: Vec<_> =
            missing.map(|(name, _)| RuleStatus::bare(name.clone(), State::Waiting, message.clone())).collect();
        rules.extend(missing);
        for rule in &mut rules {
            (rule.shard, rule.replica) = (Some(shard.clone()), holder.clone());
            if let Some(cause) =
                trouble.clone().filter(|_| rule.state == State::Running && holder == Some(self.name.clone()))
            {
                (rule.state, rule.message) = (State::Waiting, cause);
            }
        }
        rules
    }

    fn why_idle(&self, shard: &Shard) -> String {
        let seats = self.seats.lock();
        match seats.get(shard) {
            Some(Seat { problem: Some(problem), .. }) => problem.clone(),
            Some(Seat { failure: Some(failure), .. }) => format!("the shard {shard} last failed here with: {failure}"),
            Some(_) => format!("no replica runs the shard {shard} now"),
            None if seats.len() >= MOST_SHARDS => {
                format!("there may be {MOST_SHARDS} shards at most; label the rule with one that exists")
            }
            None => "starting".to_owned(),
        }
    }
}
