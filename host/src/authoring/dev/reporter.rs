//! Gathers what the running host does with each event, and prints it when the event is done.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::preview;
use super::preview::Baseline;
use super::report::{Ending, Recent, Story};
use crate::authoring::terminal::Lines;
use crate::model::contract::Outcome;
use crate::model::event::Event;
use crate::pipeline::action::Step;
use crate::pipeline::context::EventContext;
use crate::pipeline::delivery::Services;
use crate::pipeline::observer::Moment;
use crate::pipeline::witness::Witness;
use crate::plugin::LogLine;

/// The events of a rule that is removed never end, so there has to be a bound.
const MOST_UNFINISHED: usize = 10_000;

pub struct Narrator {
    services: Weak<Services>,
    /// By event id.
    unfinished: Mutex<HashMap<String, Lines>>,
    recent: Mutex<Recent>,
}

impl Narrator {
    pub fn new(services: &Arc<Services>, recent: usize) -> Arc<Self> {
        Arc::new(Self {
            services: Arc::downgrade(services),
            unfinished: Mutex::default(),
            recent: Mutex::new(Recent::new(recent)),
        })
    }

    pub fn recent_events(&self) -> Vec<Event> {
        self.recent.lock().iter().map(|story| Event { attempt: 1, ..story.event.clone() }).collect()
    }

    fn add(&self, event: &Event, lines: Lines) {
        let mut unfinished = self.unfinished.lock();
        if unfinished.len() >= MOST_UNFINISHED {
            unfinished.clear();
        }
        unfinished.entry(event.id.clone()).or_default().append(lines);
    }
}

#[async_trait::async_trait]
impl Witness for Narrator {
    fn note(&self, event: &Event, moment: Moment) {
        let ending = match moment {
            Moment::Delivered => Ending::Passed,
            Moment::Filtered(filter) => Ending::Stopped(filter.to_string()),
            Moment::Merged => Ending::Merged,
            Moment::Retried(failure) | Moment::Dead(failure) => Ending::Failed(failure.to_string()),
            Moment::Received | Moment::Passed | Moment::Unwanted | Moment::Acted(_) => return,
        };
        let lines = self.unfinished.lock().remove(&event.id).unwrap_or_default();
        let story = Story { event: event.clone(), lines, ending };
        // The log has a line for each further try.
        if !matches!(moment, Moment::Retried(_) | Moment::Dead(_)) || event.attempt <= 1 {
            story.print();
        }
        if !matches!(story.ending, Ending::Merged) {
            self.recent.lock().add(story);
        }
    }

    fn logged(&self, event: &Event, plugin: &str, line: LogLine) {
        let mut lines = Lines::default();
        lines.add_logs(&[(plugin.to_owned(), line)]);
        self.add(event, lines);
    }

    async fn planned(&self, scope: &EventContext, outcome: &Outcome, steps: &[Step]) {
        if let Some(services) = self.services.upgrade() {
            self.add(&scope.event, preview::describe(scope, outcome, steps, Baseline::Cluster(&services)).await);
        }
    }
}
