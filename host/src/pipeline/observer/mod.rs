//! Reports what becomes of each event: to the log, `/metrics`, `kreflex tap` and `kreflex dev`.

mod console;
mod rule;
mod tap;

pub use self::console::{Console, log_for_rule};
pub use self::rule::{RuleCounters, RuleObserver};
pub use self::tap::{Tap, TapRecord};
use super::action::Step;
use super::context::EventContext;
use super::delivery::Dropped;
use crate::model::contract::Outcome;
use crate::model::event::Event;
use crate::model::failure::Failure;
use crate::plugin::LogLine;
use crate::rule::Filter;

/// A point on an event's path through a rule.
#[derive(Clone, Copy)]
pub enum Stage<'a> {
    Received,
    /// The event has passed all filters.
    Passed,
    Filtered(&'a Filter),
    /// The event turned out not to be for this rule, or its object has gone.
    Ignored,
    /// Another event with the same key is delivered in its place.
    Merged,
    /// This field of the rule holds the event back.
    Waiting(&'static str),
    Dropped(Dropped),
    Acted(&'a Step),
    Delivered,
    Retried(&'a Failure),
    DeadLettered(&'a Failure),
}

#[async_trait::async_trait]
pub trait PipelineObserver: Send + Sync {
    /// Must not block, since an informer may be waiting.
    fn reached(&self, event: &Event, stage: Stage);

    fn plugin_logged(&self, event: &Event, plugin: &str, line: LogLine);

    /// A trigger's outcome has been checked. None of its steps begins until this returns.
    async fn planned(&self, _context: &EventContext, _outcome: &Outcome, _steps: &[Step]) {}

    /// Whether even an event that the filters stop must have its old object, which costs a read of the store.
    fn needs_old_objects(&self) -> bool {
        false
    }
}

/// Reports nothing.
pub struct Silent;

impl PipelineObserver for Silent {
    fn reached(&self, _: &Event, _: Stage) {}

    fn plugin_logged(&self, _: &Event, _: &str, _: LogLine) {}
}
