//! The observer of one running rule: counts each stage, and passes it on.

use std::sync::Arc;

use prometheus_client::metrics::counter::Counter;

use super::{PipelineObserver, Stage, Tap};
use crate::model::contract::Outcome;
use crate::model::event::Event;
use crate::pipeline::action::Step;
use crate::pipeline::context::EventContext;
use crate::pipeline::delivery::Dropped;
use crate::plugin::LogLine;
use crate::store::history::History;

/// A rule's counters in `/metrics`. They last through reloads.
#[derive(Default)]
pub struct RuleCounters {
    pub received: Counter,
    pub filtered: Counter,
    pub merged: Counter,
    pub deduplicated: Counter,
    pub actions: Counter,
    pub delivered: Counter,
    pub retried: Counter,
    pub dead: Counter,
    pub reloads: Counter,
    pub failed_reloads: Counter,
}

pub struct RuleObserver {
    pub counters: RuleCounters,
    pub history: Arc<History>,
    tap: Arc<Tap>,
    /// The observer that the host was opened with.
    host: Arc<dyn PipelineObserver>,
}

impl RuleObserver {
    pub fn new(tap: Arc<Tap>, history: Arc<History>, host: Arc<dyn PipelineObserver>) -> Self {
        Self { counters: RuleCounters::default(), history, tap, host }
    }

    fn counter_for(&self, stage: Stage) -> Option<&Counter> {
        match stage {
            Stage::Received => Some(&self.counters.received),
            Stage::Passed | Stage::Waiting(_) => None,
            Stage::Dropped(Dropped::Duplicate) => Some(&self.counters.deduplicated),
            Stage::Filtered(_) | Stage::Ignored => Some(&self.counters.filtered),
            Stage::Merged | Stage::Dropped(Dropped::ByFor) => Some(&self.counters.merged),
            Stage::Acted(_) => Some(&self.counters.actions),
            Stage::Delivered => Some(&self.counters.delivered),
            Stage::Retried(_) => Some(&self.counters.retried),
            Stage::DeadLettered(_) => Some(&self.counters.dead),
        }
    }
}

#[async_trait::async_trait]
impl PipelineObserver for RuleObserver {
    fn reached(&self, event: &Event, stage: Stage) {
        if let Some(counter) = self.counter_for(stage) {
            counter.inc();
        }
        self.tap.publish(event, stage);
        self.host.reached(event, stage);
    }

    fn plugin_logged(&self, event: &Event, plugin: &str, line: LogLine) {
        self.host.plugin_logged(event, plugin, line);
    }

    async fn planned(&self, context: &EventContext, outcome: &Outcome, steps: &[Step]) {
        self.host.planned(context, outcome, steps).await;
    }

    fn needs_old_objects(&self) -> bool {
        self.host.needs_old_objects()
    }
}
