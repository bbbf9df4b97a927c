//! Plays a recording's events to several rules, for `run --events` and `dev --events`.

use std::sync::Arc;

use super::{Evaluations, Fixtures, Recording, RecordingError, Timeline};
use crate::model::event::Event;
use crate::pipeline::backend::QueryBackend;
use crate::rule::Rule;

/// Rule state builds up from one event to the next, and time passes as the events' times say.
pub struct Player {
    timelines: Vec<Timeline>,
    recording: Recording,
}

/// One event of the recording, and what has happened since the one before.
pub struct Played {
    pub recorded: Event,
    pub evaluations: Evaluations,
}

impl Player {
    pub fn new(rules: &[Arc<Rule>]) -> Self {
        let timeline = |rule: &Arc<Rule>| {
            let fixtures = Arc::<Fixtures>::default();
            Timeline::new(rule.clone(), QueryBackend::new(&fixtures), fixtures)
        };
        Self { timelines: rules.iter().map(timeline).collect(), recording: Recording::default() }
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
        let is_named = |timeline: &Timeline| timeline.rule().name == recorded.rule;
        let names_a_rule = self.timelines.iter().any(is_named);
        let mut evaluations = Vec::new();
        for timeline in self.timelines.iter_mut().filter(|timeline| !names_a_rule || is_named(timeline)) {
            let played = timeline.play(&recorded, self.recording.namespace_of(&recorded)).await;
            evaluations.extend(played.map_err(|error| RecordingError { line, cause: error.to_string() })?);
        }
        Ok(Some(Played { recorded, evaluations }))
    }

    /// Delivers what `for` and `batch` still hold back at the end of the recording.
    pub async fn finish(&mut self) -> Evaluations {
        let mut evaluations = Vec::new();
        for timeline in &mut self.timelines {
            evaluations.extend(timeline.finish().await);
        }
        evaluations
    }
}
