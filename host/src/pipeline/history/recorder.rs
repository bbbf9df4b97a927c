//! Makes the records of one event's intake, or of one attempt.
//!
//! An attempt that is not the event's last leaves a `Pending` record, and the reader joins those to the last one.

use std::collections::BTreeSet;

use parking_lot::Mutex;

use super::{ActionRecord, ActionResult, Named, Outcome, Record};
use crate::model::contract;
use crate::model::event::Event;
use crate::pipeline::action::Step;
use crate::pipeline::context::EventContext;
use crate::pipeline::delivery::{Attempt, Dropped, End, Wait};
use crate::pipeline::journal::{Admission, Entry, Lane, Phase, Progress, Purpose};
use crate::pipeline::observer::{PipelineObserver, RuleObserver, Stage};
use crate::pipeline::waiting::batch;
use crate::plugin::LogLine;
use crate::rule::Rule;
use crate::store::history::Class;
use crate::util::{clock, text};

/// These keep a record within one NATS message. Further actions go into another record.
const MAX_ACTIONS: usize = 32;
const MAX_MEMBERS: usize = 1000;
const MAX_DETAIL_BYTES: usize = 300;

/// Passes every stage on to the rule's observer.
pub struct Recorder<'a> {
    observer: &'a RuleObserver,
    version: &'a str,
    lane: u32,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Those that are in no record yet.
    actions: Vec<ActionRecord>,
    /// Counts those that are in a record too.
    count: usize,
    /// The event may have a `Pending` record, so its last one must be of the same class.
    may_have_records: bool,
}

impl<'a> Recorder<'a> {
    pub fn new(observer: &'a RuleObserver, rule: Option<&'a Rule>) -> Self {
        Self { observer, version: rule.map_or("", Rule::version), lane: 0, state: Mutex::default() }
    }

    pub fn for_entry(observer: &'a RuleObserver, rule: Option<&'a Rule>, entry: &Entry, progress: &Progress) -> Self {
        let state = Mutex::new(State { may_have_records: !progress.is_fresh, ..State::default() });
        Self { lane: entry.lane.number(), state, ..Self::new(observer, rule) }
    }

    pub fn is_on(&self) -> bool {
        self.observer.history.is_on()
    }

    /// Returns how many actions have been added.
    pub fn actions(&self) -> usize {
        self.state.lock().count
    }

    pub fn add(&self, event: &Event, action: ActionRecord) {
        if !self.is_on() {
            return;
        }
        let mut state = self.state.lock();
        state.count += 1;
        let is_full = state.actions.len() >= MAX_ACTIONS;
        // Very many `log` or `metric` actions must not take the room of writes.
        if is_full && is_quiet(&action) {
            return;
        }
        state.actions.push(ActionRecord { attempt: event.attempt.max(1), ..action });
        drop(state);
        if is_full {
            self.write(event, Outcome::Pending, String::new());
        }
    }

    /// Records the writes so far, before an action that may take long enough for a crash to come first.
    pub fn before_call(&self, event: &Event) {
        if self.state.lock().actions.iter().any(ActionRecord::has_effect) {
            self.write(event, Outcome::Pending, String::new());
        }
    }

    /// Records the ends of an attempt that [`Self::reached`] knows too little about.
    pub fn finish(&self, attempt: &Attempt, end: &End) {
        if !self.is_on() {
            return;
        }
        let (entry, event) = (attempt.entry(), attempt.event());
        let has_effect = self.state.lock().actions.iter().any(ActionRecord::has_effect);
        match end {
            End::Delivered => self.write(event, Outcome::Delivered, how_delivered(entry)),
            End::DeadLetter(failure) => {
                self.write(event, Outcome::Dead, format!("{}: {}", place(attempt), failure.summary()));
            }
            End::Retry { failure, .. } => {
                // An outage would otherwise fill the history with the same failure.
                let failures = attempt.progress().retry.failures;
                if has_effect || failures == 3 || failures.is_power_of_two() {
                    self.write(event, Outcome::Pending, format!("{}: {}", place(attempt), failure.summary()));
                }
            }
            End::Postponed(_) if has_effect => self.write(event, Outcome::Pending, "waits for a permission".to_owned()),
            End::Waiting(Wait::Batch) => self.write(event, Outcome::Merged, format!("by {}", Wait::Batch.field())),
            End::Done if has_effect || event.attempt > 1 => {
                let detail = match entry.purpose {
                    Purpose::Event | Purpose::Requeue { .. } => "passed on to the triggers' lanes",
                    _ => "no trigger ran",
                };
                self.write(event, Outcome::Delivered, detail.to_owned());
            }
            End::Waiting(Wait::For) | End::Postponed(_) | End::Done => {}
            End::Filtered | End::Ignored | End::Replaced | End::Dropped(_) => {}
        }
    }

    /// Records what an operator has done, which is kept as long as writes are.
    pub fn write_manual(&self, event: &Event, outcome: Outcome, detail: &str) {
        self.state.lock().may_have_records = true;
        self.write(event, outcome, detail.to_owned());
    }

    pub fn write(&self, event: &Event, outcome: Outcome, detail: String) {
        if !self.is_on() {
            return;
        }
        let mut record = Record::new(event, self.version, outcome, text::clip(&detail, MAX_DETAIL_BYTES).into_owned());
        let mut state = self.state.lock();
        record.actions = std::mem::take(&mut state.actions);
        state.may_have_records |= outcome == Outcome::Pending;
        let has_acted = state.may_have_records || outcome == Outcome::Dead || !record.actions.iter().all(is_quiet);
        if outcome != Outcome::Pending {
            let members: BTreeSet<_> = batch::objects_in(event).iter().map(Named::from).collect();
            record.members = members.into_iter().take(MAX_MEMBERS).collect();
        }
        let class = if has_acted { Class::Acted } else { Class::Quiet };
        self.observer.history.append(class, |line| record.write(clock::wall_time(), self.lane, line));
    }
}

fn is_quiet(action: &ActionRecord) -> bool {
    !action.has_effect() && action.result != ActionResult::Failed
}

/// Returns the part of the rule in which the attempt has failed.
fn place(attempt: &Attempt) -> String {
    match attempt.trigger() {
        _ if attempt.progress().phase == Phase::Unfiltered => "a filter".to_owned(),
        Some(trigger) => format!("trigger {}", trigger.id()),
        None => "the cleanup".to_owned(),
    }
}

fn how_delivered(entry: &Entry) -> String {
    let mut remarks = Vec::new();
    if let Some(reason) = entry.event.resync_reason() {
        remarks.push(format!("reason: {}", format!("{reason:?}").to_lowercase()));
    }
    if entry.admission == Admission::PastFor {
        remarks.push(format!("after {}", Wait::For.field()));
    }
    if let Lane::Own(trigger) = &entry.lane {
        remarks.push(format!("to the independent trigger {trigger}"));
    }
    remarks.join("; ")
}

#[async_trait::async_trait]
impl PipelineObserver for Recorder<'_> {
    fn reached(&self, event: &Event, stage: Stage) {
        self.observer.reached(event, stage);
        if !self.is_on() {
            return;
        }
        let (outcome, detail) = match stage {
            Stage::Filtered(filter) => (Outcome::Filtered, filter.to_string()),
            Stage::Ignored => (Outcome::Filtered, "its source no longer wants it, or its object has gone".to_owned()),
            Stage::Merged => (Outcome::Merged, "into another event of its key".to_owned()),
            Stage::Dropped(Dropped::Duplicate) => (Outcome::Dropped, "by `delivery.dedupe`, as a duplicate".to_owned()),
            Stage::Dropped(Dropped::ByFor) => {
                (Outcome::Dropped, "by `delivery.for`, as its episode has been delivered or has ended".to_owned())
            }
            Stage::Received | Stage::Passed | Stage::Waiting(_) | Stage::Acted(_) => return,
            Stage::Delivered | Stage::Retried(_) | Stage::DeadLettered(_) => return,
        };
        self.write(event, outcome, detail);
    }

    fn plugin_logged(&self, event: &Event, plugin: &str, line: LogLine) {
        self.observer.plugin_logged(event, plugin, line);
    }

    async fn planned(&self, context: &EventContext, outcome: &contract::Outcome, steps: &[Step]) {
        self.observer.planned(context, outcome, steps).await;
    }

    fn needs_old_objects(&self) -> bool {
        self.observer.needs_old_objects()
    }
}
