//! Lets `kreflex dev` see all that the real pipeline does with each event.
//!
//! Like the log, a witness belongs to the whole process. It takes the place of plugins' log lines
//! and of a dry run's output.

use std::sync::{Arc, OnceLock};

use crate::model::contract::Outcome;
use crate::model::event::Event;
use crate::pipeline::action::Step;
use crate::pipeline::context::EventContext;
use crate::pipeline::observer::Moment;
use crate::plugin::LogLine;

static WITNESS: OnceLock<Arc<dyn Witness>> = OnceLock::new();

#[async_trait::async_trait]
pub trait Witness: Send + Sync {
    fn note(&self, event: &Event, moment: Moment);

    fn logged(&self, event: &Event, plugin: &str, line: LogLine);

    /// None of the steps begins until this returns.
    async fn planned(&self, scope: &EventContext, outcome: &Outcome, steps: &[Step]);
}

/// Only the first call has an effect.
pub fn install(witness: Arc<dyn Witness>) {
    WITNESS.get_or_init(|| witness);
}

pub fn get() -> Option<&'static dyn Witness> {
    WITNESS.get().map(Arc::as_ref)
}

pub async fn planned(scope: &EventContext, outcome: &Outcome, steps: &[Step]) {
    if let Some(witness) = get() {
        witness.planned(scope, outcome, steps).await;
    }
}
