//! What became of one event, printed in one piece.

use std::collections::VecDeque;

use crate::authoring::terminal::{Lines, Style};
use crate::model::event::Event;
use crate::util::output::print;

pub enum Status {
    Passed,
    /// The filter that stopped the event.
    Filtered(String),
    Merged,
    /// The field of the rule that holds the event back.
    Waiting(&'static str),
    Failed(String),
}

pub struct EventReport {
    pub event: Event,
    /// Logs and actions.
    pub lines: Lines,
    pub status: Status,
}

impl EventReport {
    pub fn print(&self) {
        let Self { event, lines, status } = self;
        let status_text = match status {
            Status::Passed => Style::Green.on("passed"),
            Status::Filtered(filter) => Style::Yellow.on(format!("stopped by the filter {filter}")),
            Status::Merged => Style::Dim.on("merged with a later event"),
            Status::Waiting(field) => Style::Dim.on(format!("held back by {field}")),
            Status::Failed(_) => Style::Red.on("failed"),
        };
        let title = Style::Bold.on(format!("{} {}", event.type_, event.subject()));
        print(format_args!("{title} {} {status_text}", Style::Dim.on(format!("[{}]", event.rule))));
        let mut lines = lines.clone();
        if let Status::Failed(error) = status {
            lines.add(Style::Red, format!("error: {error}"));
        }
        lines.print(2);
    }

    fn is_filtered(&self) -> bool {
        matches!(self.status, Status::Filtered(_))
    }
}

/// The latest reports, oldest first. Filtered events have a limit of their own, so that a busy kind
/// cannot push out the few events that pass.
pub struct RecentReports {
    limit: usize,
    reports: VecDeque<EventReport>,
}

impl RecentReports {
    pub fn new(limit: usize) -> Self {
        Self { limit, reports: VecDeque::new() }
    }

    /// Replaces any earlier report of the same event.
    pub fn add(&mut self, report: EventReport) {
        let is_filtered = report.is_filtered();
        self.reports.retain(|old| old.event.id != report.event.id || old.event.rule != report.event.rule);
        self.reports.push_back(report);
        let alike: Vec<_> =
            (0..self.reports.len()).filter(|at| self.reports[*at].is_filtered() == is_filtered).collect();
        if alike.len() > self.limit {
            self.reports.remove(alike[0]);
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &EventReport> {
        self.reports.iter()
    }
}
