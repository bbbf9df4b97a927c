//! What `/metrics` needs to know of each rule.

use std::sync::Arc;
use std::time::Duration;

use super::{Host, RuleStatus};
use crate::pipeline::journal::Journal;

pub struct RuleMetrics {
    pub status: RuleStatus,
    /// `None` for a file so broken that it names no rule.
    pub runtime: Option<Arc<Journal>>,
    /// By source, how long its watch has not heard from the server.
    pub watch_silences: Vec<(Arc<str>, Duration)>,
}

impl Host {
    /// For the same rules as `status`.
    pub fn rule_metrics(&self) -> Vec<RuleMetrics> {
        let of_rule = |status: RuleStatus| RuleMetrics {
            runtime: self.rule_runtime(&status.name),
            watch_silences: self.sources.watch_silences(&status.name),
            status,
        };
        self.status().rules.into_iter().map(of_rule).collect()
    }
}
