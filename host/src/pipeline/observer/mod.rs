//! Keeps track of what becomes of events, for `/metrics` and `kreflex tap`.
//!
//! While nobody taps, noting a moment costs one addition and one uncontended lock.

mod custom;
mod tap;

use std::fmt::Display;
use std::sync::Arc;

use prometheus_client::metrics::counter::Counter;

pub use self::custom::{CustomMetrics, check_metric};
pub use self::tap::{Tap, TapRecord};
use crate::model::event::Event;
use crate::model::failure::Failure;
use crate::rule::Filter;

/// A point on an event's way through a rule.
#[derive(Clone, Copy)]
pub enum Moment<'a> {
    Received,
    Passed,
    Filtered(&'a Filter),
    /// A closer look showed that its source does not ask for such events.
    Unwanted,
    /// Another event of its key stands for it.
    Merged,
    Acted(&'a (dyn Display + Sync)),
    Delivered,
    Retried(&'a Failure),
    Dead(&'a Failure),
}

/// One rule's tally. It outlasts the rule's versions.
#[derive(Default)]
pub struct Observer {
    pub received: Counter,
    pub filtered: Counter,
    pub merged: Counter,
    pub actions: Counter,
    pub delivered: Counter,
    pub retried: Counter,
    pub dead: Counter,
    pub reloads: Counter,
    pub failed_reloads: Counter,
    tap: Arc<Tap>,
}

impl Observer {
    pub fn new(tap: Arc<Tap>) -> Self {
        Self { tap, ..Self::default() }
    }

    /// Never waits.
    pub fn note(&self, event: &Event, moment: Moment) {
        match moment {
            Moment::Received => self.received.inc(),
            Moment::Passed => 0,
            Moment::Filtered(_) | Moment::Unwanted => self.filtered.inc(),
            Moment::Merged => self.merged.inc(),
            Moment::Acted(_) => self.actions.inc(),
            Moment::Delivered => self.delivered.inc(),
            Moment::Retried(_) => self.retried.inc(),
            Moment::Dead(_) => self.dead.inc(),
        };
        self.tap.tell(event, moment);
        crate::pipeline::witness::get().inspect(|witness| witness.note(event, moment));
    }
}
