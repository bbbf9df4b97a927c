//! Makes one attempt at an event offline, and collects what happens.

use std::sync::Arc;

use parking_lot::Mutex;

use super::Fixtures;
use crate::model::contract::Outcome;
use crate::model::event::Event;
use crate::model::failure::Failure;
use crate::pipeline::action::Step;
use crate::pipeline::backend::QueryBackend;
use crate::pipeline::context::EventContext;
use crate::pipeline::delivery::Attempt;
use crate::pipeline::executor::{RecordingExecutor, SimulatedJournal};
use crate::pipeline::observer::{PipelineObserver, Stage};
use crate::plugin::LogLine;

/// What became of one event.
#[derive(Default)]
pub struct Evaluation {
    pub ending: Ending,
    /// For each trigger that returned a valid outcome: that outcome, and its steps.
    pub outcomes: Vec<(Outcome, Vec<Step>)>,
    /// Each line, with its plugin's path.
    pub logs: Vec<(String, LogLine)>,
}

#[derive(Default)]
pub enum Ending {
    /// The rule has no use for the event, as with a `Deleting` when it has no `finalizer`.
    #[default]
    Ignored,
    Delivered,
    /// The filter that stopped the event.
    Filtered(String),
    /// The field of the rule that holds the event back.
    Waiting(&'static str),
    /// A live host would retry the event or dead-letter it.
    Failed(Failure),
}

/// Queries read from `backend`, except that rule state is always that of `fixtures`, where it is also written.
pub(super) async fn evaluate(
    attempt: &mut Attempt,
    backend: QueryBackend,
    fixtures: &Arc<Fixtures>,
    journal: &mut SimulatedJournal,
) -> Evaluation {
    fixtures.set_time(journal.now);
    let backend = QueryBackend { state: fixtures.clone(), is_offline: true, ..backend };
    let mut executor = RecordingExecutor { backend, effects: &**fixtures, journal };
    let collector = Collector::default();
    crate::pipeline::evaluate::evaluate(attempt, &mut executor, &collector).await;
    collector.0.into_inner()
}

#[derive(Default)]
struct Collector(Mutex<Evaluation>);

#[async_trait::async_trait]
impl PipelineObserver for Collector {
    fn reached(&self, _: &Event, stage: Stage) {
        self.0.lock().ending = match stage {
            Stage::Delivered => Ending::Delivered,
            Stage::Ignored => Ending::Ignored,
            Stage::Filtered(filter) => Ending::Filtered(filter.to_string()),
            Stage::Waiting(field) => Ending::Waiting(field),
            Stage::Dropped(reason) => Ending::Filtered(reason.field().to_owned()),
            Stage::Retried(failure) | Stage::DeadLettered(failure) => Ending::Failed(failure.clone()),
            Stage::Received | Stage::Passed | Stage::Merged | Stage::Acted(_) => return,
        };
    }

    fn plugin_logged(&self, _: &Event, plugin: &str, line: LogLine) {
        self.0.lock().logs.push((plugin.to_owned(), line));
    }

    async fn planned(&self, _: &EventContext, outcome: &Outcome, steps: &[Step]) {
        self.0.lock().outcomes.push((outcome.clone(), steps.to_vec()));
    }
}
