//! What the routes ask of a process, whether it is one host or a replica with several.

use std::sync::Arc;

use crate::model::names::Shard;
use crate::server::supervisor::{Host, RuleMetrics, Status};

#[async_trait::async_trait]
pub trait Monitored: Send + Sync {
    async fn status(&self) -> Status;

    /// What keeps it from being ready.
    fn starting(&self) -> Vec<String>;

    fn hosts(self: Arc<Self>) -> Vec<Arc<Host>>;

    fn rule_metrics(&self) -> Vec<RuleMetrics>;

    fn membership(&self) -> Option<Membership>;
}

/// A replica's place among the others.
pub struct Membership {
    /// With whether it runs them.
    pub shards: Vec<(Shard, bool)>,
    pub replicas: usize,
    pub is_connected: bool,
}

#[async_trait::async_trait]
impl Monitored for Host {
    async fn status(&self) -> Status {
        Host::status(self)
    }

    fn starting(&self) -> Vec<String> {
        Host::status(self).rules.into_iter().filter(|rule| rule.starting).map(|rule| rule.name).collect()
    }

    fn hosts(self: Arc<Self>) -> Vec<Arc<Host>> {
        vec![self]
    }

    fn rule_metrics(&self) -> Vec<RuleMetrics> {
        Host::rule_metrics(self)
    }

    fn membership(&self) -> Option<Membership> {
        None
    }
}
