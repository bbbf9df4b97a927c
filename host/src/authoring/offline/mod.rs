//! Runs events through a rule's real filters and triggers with no cluster, and performs nothing.

mod fixtures;
mod recording;
mod routing;
pub mod splitter;

use std::sync::Arc;

pub use self::fixtures::Fixtures;
pub use self::recording::Recording;
pub use self::routing::route;
pub use self::splitter::Splitter;
use crate::model::contract::{Action, Outcome, SetState};
use crate::model::failure::Failure;
use crate::pipeline::action::Step;
use crate::pipeline::context::EventContext;
use crate::pipeline::filter::Verdict;
use crate::pipeline::{action, filter, trigger};

/// What became of one event. Its plugins' logs stay with the scope.
#[derive(Default)]
pub struct Trial {
    /// The filter that stopped it, if one did.
    pub stopped_by: Option<String>,
    /// For each trigger that gave a valid result: that result, and its steps.
    pub results: Vec<(Outcome, Vec<Step>)>,
    pub failure: Option<Failure>,
}

/// `keep` is given each result's changes of state, for later triggers and events to see.
pub async fn try_event(scope: &Arc<EventContext>, keep: impl Fn(&SetState)) -> Trial {
    let mut trial = Trial::default();
    let run = async {
        if let Verdict::StoppedBy(filter) = filter::screen(scope).await? {
            trial.stopped_by = Some(filter.to_string());
            return Ok(());
        }
        scope
            .rule
            .key
            .iter()
            .try_for_each(|key| key.text_for(&scope.event).map(drop))
            .map_err(|failure| failure.at("delivery.key"))?;
        for (position, trigger) in scope.rule.triggers.iter().enumerate() {
            let outcome = trigger::ask(scope, trigger).await?;
            let steps = action::plan(scope, position, &outcome).await?;
            for step in &steps {
                if let Action::SetState(change) = &step.action {
                    keep(change);
                }
            }
            trial.results.push((outcome, steps));
        }
        Ok(())
    };
    trial.failure = run.await.err();
    trial
}
