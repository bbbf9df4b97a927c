//! What the monitoring routes read from a process, which is either a single host or a replica.

use std::sync::Arc;

use crate::model::names::Shard;
use crate::server::supervisor::{Host, RuleMetrics, Status};

#[async_trait::async_trait]
pub trait Monitored: Send + Sync {
    async fn status(&self) -> Status;

    /// Returns what is still starting. The process is ready when this is empty.
    fn starting(&self) -> Vec<String>;

    fn hosts(self: Arc<Self>) -> Vec<Arc<Host>>;

    fn rule_metrics(&self) -> Vec<RuleMetrics>;

    /// Returns `None` for a single host.
    fn membership(&self) -> Option<Membership>;
}

/// A replica's view of its instance.
pub struct Membership {
    /// Each known shard, with true if this replica runs it.
    pub shards: Vec<(Shard, bool)>,
    /// The number of replicas, including this replica.
    pub replicas: usize,
    pub is_connected: bool,
}

#[async_trait::async_trait]
impl Monitored for Host {
    async fn status(&self) -> Status {
        Host::status(self)
    }

    fn starting(&self) -> Vec<String> {
        self.starting_rules()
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
