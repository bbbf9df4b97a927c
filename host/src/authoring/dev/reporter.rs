//! The observer of `kreflex dev`: collects what the host does with each event, and prints it when the event is done.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::preview::{self, DiffBase};
use super::report::{EventReport, RecentReports, Status};
use super::server_dry_run::ServerDryRun;
use crate::authoring::terminal::Lines;
use crate::model::contract::Outcome;
use crate::model::event::Event;
use crate::pipeline::action::Step;
use crate::pipeline::context::EventContext;
use crate::pipeline::observer::{PipelineObserver, Stage};
use crate::plugin::LogLine;
use crate::util::bounded;

/// The events of a rule that is removed never finish, so there has to be a limit.
const MAX_UNFINISHED_EVENTS: usize = 10_000;

pub struct DevReporter {
    pub server: ServerDryRun,
    /// By event id.
    unfinished: Mutex<HashMap<String, Lines>>,
    recent: Mutex<RecentReports>,
}

impl DevReporter {
    pub fn new(server: ServerDryRun, recent: usize) -> Arc<Self> {
        Arc::new(Self { server, unfinished: Mutex::default(), recent: Mutex::new(RecentReports::new(recent)) })
    }

    pub fn recent_events(&self) -> Vec<Event> {
        self.recent.lock().iter().map(|report| Event { attempt: 1, ..report.event.clone() }).collect()
    }

    fn add(&self, event: &Event, lines: Lines) {
        let mut unfinished = self.unfinished.lock();
        bounded::clear_if_full(&mut unfinished, MAX_UNFINISHED_EVENTS);
        unfinished.entry(event.id.clone()).or_default().append(lines);
    }
}

#[async_trait::async_trait]
impl PipelineObserver for DevReporter {
    fn reached(&self, event: &Event, stage: Stage) {
        let status = match stage {
            Stage::Delivered => Status::Passed,
            Stage::Filtered(filter) => Status::Filtered(filter.to_string()),
            Stage::Merged => Status::Merged,
            Stage::Waiting(field) => Status::Waiting(field),
            Stage::Dropped(reason) => Status::Filtered(reason.field().to_owned()),
            Stage::Retried(failure) | Stage::DeadLettered(failure) => Status::Failed(failure.to_string()),
            Stage::Received | Stage::Passed | Stage::Ignored | Stage::Acted(_) => return,
        };
        let lines = self.unfinished.lock().remove(&event.id).unwrap_or_default();
        let report = EventReport { event: event.clone(), lines, status };
        // The log has a line for each retry that fails.
        let is_failed_retry = matches!(report.status, Status::Failed(_)) && event.attempt > 1;
        if !is_failed_retry {
            report.print();
        }
        if !matches!(report.status, Status::Merged | Status::Waiting(_)) {
            self.recent.lock().add(report);
        }
    }

    fn plugin_logged(&self, event: &Event, plugin: &str, line: LogLine) {
        let mut lines = Lines::default();
        lines.add_logs(&[(plugin.to_owned(), line)]);
        self.add(event, lines);
    }

    async fn planned(&self, context: &EventContext, outcome: &Outcome, steps: &[Step]) {
        let server = self.server.acting_as(context.rule.account.as_ref());
        self.add(&context.event, preview::describe(&context.event, outcome, steps, DiffBase::Cluster(&server)).await);
    }

    /// A filtered event is run again after the next save, and the new filters may read its old object.
    fn needs_old_objects(&self) -> bool {
        true
    }
}
