//! The observer of `kreflex run`, which writes to the log and to stdout.

use super::{PipelineObserver, Stage};
use crate::model::contract::Level;
use crate::model::event::{Event, log_event};
use crate::plugin::LogLine;
use crate::util::output;

pub struct Console {
    /// Prints each action as a line of JSON, for a dry run.
    pub prints_actions: bool,
}

impl PipelineObserver for Console {
    fn reached(&self, event: &Event, stage: Stage) {
        if self.prints_actions
            && let Stage::Acted(step) = stage
        {
            output::print(step.to_json(event));
        }
    }

    fn plugin_logged(&self, event: &Event, plugin: &str, line: LogLine) {
        log_for_rule(event, Some(plugin), line.level, &line.text);
    }
}

/// Logs a line that a rule or its plugin wrote.
pub fn log_for_rule(event: &Event, plugin: Option<&str>, level: Level, text: &str) {
    match level {
        Level::Debug => log_event!(debug, event, plugin, "{text}"),
        Level::Info => log_event!(info, event, plugin, "{text}"),
        Level::Warn => log_event!(warn, event, plugin, "{text}"),
        Level::Error => log_event!(error, event, plugin, "{text}"),
    }
}
