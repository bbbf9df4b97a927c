//! Plays a recording's events to several rules, for `run --events` and `dev --events`.

use std::sync::Arc;

use super::{Evaluation, Fixtures, Recording, RecordingError, evaluate, route};
use crate::model::event::Event;
use crate::pipeline::backend::QueryBackend;
use crate::rule::Rule;

/// Rule state builds up from one event to the next.
pub struct Player<'a> {
    rules: &'a [Arc<Rule>],
    recording: Recording,
    fixtures: Arc<Fixtures>,
}

/// One event of the recording, and what it has led to.
pub struct Played {
    pub recorded: Event,
    /// For each source that gives an event for it: that event, and what became of it.
    pub evaluations: Vec<(Event, Evaluation)>,
}

impl<'a> Player<'a> {
    pub fn new(rules: &'a [Arc<Rule>]) -> Self {
        Self { rules, recording: Recording::default(), fixtures: Arc::default() }
    }

    /// Takes an item from the [`super::Splitter`], and returns `None` for a bookmark.
    /// An event that names one of the rules goes to that rule alone.
    pub async fn play(
        &mut self,
        item: Result<(usize, String), RecordingError>,
    ) -> Result<Option<Played>, RecordingError> {
        let (line, json) = item?;
        let Some(recorded) = self.recording.read(&json).map_err(|cause| RecordingError { line, cause })? else {
            return Ok(None);
        };
        let names_a_rule = self.rules.iter().any(|rule| rule.name == recorded.rule);
        let mut routed = Vec::new();
        for rule in self.rules.iter().filter(|rule| !names_a_rule || rule.name == recorded.rule) {
            let events = route(rule, &recorded, self.recording.namespace_of(&recorded));
            for event in events.map_err(|error| RecordingError { line, cause: error.to_string() })? {
                routed.push((rule, event));
            }
        }
        let mut evaluations = Vec::new();
        for (rule, event) in routed {
            let evaluation = evaluate(rule, &event, QueryBackend::new(&self.fixtures), &self.fixtures).await;
            evaluations.push((event, evaluation));
        }
        Ok(Some(Played { recorded, evaluations }))
    }
}
