//! The delivery state machine.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::{Command, End, Input, Output, Request, Write, debounce, retry};
use crate::model::contract::{EventType, Outcome};
use crate::model::event::{Event, ResyncReason};
use crate::model::failure::{Failure, FailureKind};
use crate::model::object::Object;
use crate::pipeline::action::{Operation, Step};
use crate::pipeline::journal::{Entry, NextAttempt, Phase, Position, Progress, Purpose};
use crate::pipeline::timers::TimerId;
use crate::rule::Rule;
use crate::util::clock::{self, Millis};
use crate::util::units::Period;

/// Keeps a `requeueAfter` of zero from spinning.
const MIN_REQUEUE_DELAY: Duration = Duration::from_millis(100);

/// One attempt at one entry of the journal. It goes on from the [`Phase`] that the last attempt saved.
///
/// ```text
///                                              next action
///                                               ┌──────┐
///             passed               outcome      ▼      │    last action of the last trigger
/// Unfiltered ───────▶ Ready(n) ──────────────▶ Acting(n) ─────────────────┬──────────────▶ delivered
///     │                  ▲                        │                       │ `Deleting`        ▲
///     │ stopped          │  last action: n + 1    │                       ▼                   │
///     ▼                  └────────────────────────┘                   Releasing ──────────────┘
///  filtered                 conflict: n again                                finalizer removed
/// ```
///
/// Before its first trigger runs, an attempt goes through these in order: backoff, filters, debounce,
/// loop detection, rate limit, fetching the object again where that is needed, and adding the finalizer.
///
/// A failure in any phase ends the attempt in a retry or a dead letter, as [`retry`] decides.
///
/// The machine guarantees that:
/// - an outcome is saved before its first action, so a retry performs the same actions with the same keys;
/// - an action begins only once the end of the one before is saved, so a crash repeats at most one;
/// - a trigger's rule state and timer are saved in one batch with its end;
/// - a finalizer is removed only after every trigger has handled `Deleting`.
pub struct Attempt {
    rule: Arc<Rule>,
    entry: Entry,
    progress: Progress,
    process_id: String,
    /// The entry differs from the journal's copy.
    entry_changed: bool,
    /// The current trigger's outcome, once it has been checked.
    plan: Option<Plan>,
    /// The writes to return in the next [`Output`].
    writes: Vec<Write>,
}

struct Plan {
    steps: Vec<Step>,
    requeue_after: Option<Duration>,
}

impl Attempt {
    /// `process_id` differs each time that the host starts.
    pub fn new(rule: Arc<Rule>, entry: Entry, progress: Progress, process_id: &str) -> Self {
        Self {
            rule,
            entry,
            progress,
            process_id: process_id.to_owned(),
            entry_changed: false,
            plan: None,
            writes: Vec::new(),
        }
    }

    pub fn rule(&self) -> &Arc<Rule> {
        &self.rule
    }

    pub fn entry(&self) -> &Entry {
        &self.entry
    }

    /// For [`Command::Filter`], which finds out the type of a removal. The change is saved with the progress.
    pub fn entry_mut(&mut self) -> &mut Entry {
        self.entry_changed = true;
        &mut self.entry
    }

    pub fn event(&self) -> &Event {
        &self.entry.event
    }

    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    /// Takes the result of the last command, and decides on the next.
    pub fn step(&mut self, input: Input, now: Millis) -> Output {
        let command = match input {
            Input::Start => self.check_backoff(now),
            Input::DependenciesChecked { changed: true } => self.filter(),
            Input::DependenciesChecked { changed: false } => self.wait_for_backoff(),

            Input::Filtered { passed: true } => {
                self.entry_changed = true;
                self.progress.phase = Phase::ready(0);
                self.debounce()
            }
            Input::Filtered { passed: false } => self.finish(End::Filtered),

            Input::Later { position, entry } => self.merge(position, entry),
            Input::NoLater => Request::CheckLoop.into(),

            Input::LoopChecked { delay: None } => self.check_rate(),
            Input::LoopChecked { delay: Some(delay) } => {
                self.progress.is_fresh = false;
                self.progress.retry.not_before = clock::add(now, delay);
                self.save();
                self.wait_for_backoff()
            }

            Input::RateChecked { admitted: true } => self.begin_requeue(),
            Input::RateChecked { admitted: false } => self.postpone(),

            Input::RequeueBegun(object) => self.take_requeued_object(object),

            // An earlier event, or a person, may have removed the finalizer already.
            Input::TerminatingFetched(None) => self.finish(End::Ignored),
            Input::TerminatingFetched(Some(object)) => {
                self.replace_object(object);
                // A rule without `finalizer` only removes what an earlier version has added.
                if self.rule.finalizer { self.run_trigger() } else { Request::RemoveFinalizer.into() }
            }

            Input::FinalizerAdded { added: true } => self.run_trigger(),
            // No `Deleting` would follow, so nothing could undo what a trigger did.
            Input::FinalizerAdded { added: false } => self.finish(End::Ignored),

            Input::Refetched(object) => {
                if let Some(object) = object {
                    self.replace_object(object);
                }
                self.progress.phase = Phase::ready(self.trigger());
                self.run_trigger()
            }

            Input::Planned { outcome, steps } => self.begin_actions(outcome, steps, now),
            Input::Performed { state } => {
                self.progress.history.begun_by = None;
                if let Some(change) = state {
                    self.writes.push(Write::RuleState(change));
                }
                self.perform_from(self.next_action() + 1, now)
            }

            Input::FinalizerRemoved if self.rule.finalizer => self.finish(End::Delivered),
            Input::FinalizerRemoved => self.finish(End::Ignored),
            Input::CleanedUp => self.finish(End::CleanedUp),

            Input::Failed(failure) => Request::CheckPermissions(self.record_failed_step(failure)).into(),
            // Waiting for a permission uses up no attempt.
            Input::PermissionsChecked { are_missing: true, .. } => self.postpone(),
            Input::PermissionsChecked { failure, restored_at, .. } => {
                self.retry_or_dead_letter(failure, restored_at, now)
            }
        };
        Output { writes: std::mem::take(&mut self.writes), command }
    }

    /// A backoff ends early if the trigger may now return another outcome: the rule has changed, or what it read.
    fn check_backoff(&mut self, now: Millis) -> Command {
        if self.progress.retry.not_before <= now {
            return self.filter();
        }
        match &self.progress.retry.failed_version {
            Some(version) if *version != self.rule.fingerprint => self.filter(),
            Some(_) if !self.progress.phase.is_acting() => {
                Request::CheckDependencies { trigger: self.trigger() }.into()
            }
            _ => self.wait_for_backoff(),
        }
    }

    fn wait_for_backoff(&self) -> Command {
        End::Postponed(NextAttempt::NotBefore(self.progress.retry.not_before)).into()
    }

    fn filter(&mut self) -> Command {
        if self.progress.phase == Phase::Unfiltered { Command::Filter } else { self.debounce() }
    }

    fn debounce(&mut self) -> Command {
        if !self.progress.is_fresh {
            self.check_rate()
        } else if self.rule.delivery.debounce.is_some() && self.entry.purpose == Purpose::Event {
            Command::Debounce { superseded: None }
        } else {
            Request::CheckLoop.into()
        }
    }

    /// Returns whether debouncing may deal with the key's next entry in this attempt.
    pub fn can_merge(&self, later: &Entry, progress: &Progress) -> bool {
        // Two keys can share a hash, and so a queue.
        later.purpose == Purpose::Event && later.key == self.entry.key && progress.is_fresh
    }

    fn merge(&mut self, position: Position, later: Option<Box<Entry>>) -> Command {
        let mut superseded = None;
        if let Some(later) = later {
            let Some(event) = debounce::merge(self.event(), &later.event) else {
                return Request::CheckLoop.into();
            };
            superseded = Some(Box::new(self.event().clone()));
            *self.entry_mut() = Entry { event, ..*later };
        }
        self.writes.push(Write::RemoveLater(position));
        self.save();
        Command::Debounce { superseded }
    }

    fn check_rate(&mut self) -> Command {
        if self.entry.purpose == Purpose::Cleanup { Request::CleanUp.into() } else { Request::CheckRate.into() }
    }

    fn begin_requeue(&mut self) -> Command {
        match self.entry.purpose {
            Purpose::Requeue { trigger, .. } if !self.progress.phase.is_acting() => {
                let is_stale = matches!(self.progress.phase, Phase::Ready { is_stale: true, .. });
                self.progress.phase = Phase::Ready { trigger, is_stale };
                Request::BeginRequeue { trigger }.into()
            }
            _ => self.handle_finalizer(),
        }
    }

    fn take_requeued_object(&mut self, current: Option<Object>) -> Command {
        if self.entry.is_gone() {
            return self.handle_finalizer();
        }
        let has_source = self.rule.source(&self.event().source).is_some();
        match current {
            Some(object) => {
                if object.awaits_finalizer(&self.rule.name) {
                    // The finalizer can go only after every trigger has had the `Deleting`.
                    self.entry.event.type_ = EventType::Deleting;
                    self.entry.event.data = Value::Null;
                    self.entry.purpose = Purpose::Event;
                    self.progress.phase = Phase::ready(0);
                }
                self.replace_object(object);
                self.handle_finalizer()
            }
            None if self.event().object.is_none() && has_source => self.handle_finalizer(),
            None => {
                self.writes.push(Write::DropDependencies { trigger: self.trigger() });
                self.finish(End::Ignored)
            }
        }
    }

    fn handle_finalizer(&mut self) -> Command {
        if self.event().type_ == EventType::Deleting {
            return Request::FetchTerminating.into();
        }
        let is_first_trigger =
            self.entry.purpose == Purpose::Event && matches!(self.progress.phase, Phase::Ready { trigger: 0, .. });
        if self.rule.finalizer && is_first_trigger && !self.event().is_removal() {
            return Request::AddFinalizer.into();
        }
        self.run_trigger()
    }

    fn run_trigger(&mut self) -> Command {
        let trigger = self.trigger();
        match self.progress.phase {
            // A saved outcome is finished even if its trigger has since left the rule.
            Phase::Acting { .. } => Command::ResumeTrigger(trigger),
            _ if trigger >= self.rule.triggers.len() => {
                // A trigger that has left the rule must not be requeued again.
                self.writes.push(Write::CancelTimer(self.timer_id(trigger)));
                self.after_last_trigger()
            }
            Phase::Ready { is_stale: true, .. } => Request::Refetch.into(),
            _ => Command::RunTrigger(trigger),
        }
    }

    fn begin_actions(&mut self, outcome: Outcome, steps: Vec<Step>, now: Millis) -> Command {
        let first = self.next_action();
        let history = &mut self.progress.history;
        if history.begun_by.take().is_some_and(|process| process != self.process_id) {
            history.in_doubt = steps.get(first).map(|step| step.key.clone());
        }
        let requeue_after = outcome.requeue_after.as_ref().and_then(|period| period.parse::<Period>().ok());
        if !self.progress.phase.is_acting() && !steps.is_empty() {
            self.writes.push(Write::Outcome(outcome));
        }
        self.plan = Some(Plan { steps, requeue_after: requeue_after.map(|period| period.0) });
        self.perform_from(first, now)
    }

    /// Performs the first action from `first` on that no earlier outcome has done.
    fn perform_from(&mut self, first: usize, now: Millis) -> Command {
        let history = &mut self.progress.history;
        let mut remaining = self.plan.iter().flat_map(|plan| &plan.steps).enumerate().skip(first);
        let Some((index, step)) = remaining.find(|(_, step)| !history.done.contains(&step.key)) else {
            return self.end_trigger(now);
        };
        let command =
            Command::Perform { step: Box::new(step.clone()), in_doubt: history.in_doubt.as_ref() == Some(&step.key) };
        history.begun_by = Some(self.process_id.clone());
        self.progress.phase = Phase::Acting { trigger: self.trigger(), next_action: index };
        self.progress.is_fresh = false;
        self.save();
        command
    }

    fn end_trigger(&mut self, now: Millis) -> Command {
        let trigger = self.trigger();
        if let Some(Plan { steps, requeue_after }) = self.plan.take() {
            for step in steps {
                if let Operation::SetState(change) = step.operation {
                    self.writes.push(Write::RuleState(change));
                }
            }
            self.replace_timer(trigger, requeue_after, now);
        }
        self.progress.phase = Phase::ready(trigger + 1);
        self.progress.history.done.clear();
        self.progress.is_fresh = false;
        if self.entry.purpose != Purpose::Event || trigger + 1 >= self.rule.triggers.len() {
            return self.after_last_trigger();
        }
        self.save();
        self.run_trigger()
    }

    /// Each outcome replaces or cancels the one timer that its trigger has for the key.
    fn replace_timer(&mut self, trigger: usize, requeue_after: Option<Duration>, now: Millis) {
        let id = self.timer_id(trigger);
        let Some(delay) = requeue_after else {
            return self.writes.push(Write::CancelTimer(id));
        };
        let entry = Box::new(self.entry.requeue(trigger, ResyncReason::Requeue));
        self.writes.push(Write::SetTimer { id, due: clock::add(now, delay.max(MIN_REQUEUE_DELAY)), entry });
        self.progress.has_requeue = true;
    }

    fn timer_id(&self, trigger: usize) -> TimerId {
        // Another object with the same key must not cancel the timer that a deletion waits for.
        let scope = if self.event().type_ == EventType::Deleting { self.entry.parent() } else { &self.entry.key };
        TimerId::requeue(scope, trigger)
    }

    fn after_last_trigger(&mut self) -> Command {
        if self.event().type_ != EventType::Deleting || self.progress.has_requeue {
            return self.finish(End::Delivered);
        }
        self.progress.phase = Phase::Releasing { triggers_done: self.trigger() };
        self.save();
        Request::RemoveFinalizer.into()
    }

    /// If an action has failed, records what a retry must know, and names the action in the failure.
    fn record_failed_step(&mut self, mut failure: Failure) -> Failure {
        let Some(step) = self.plan.as_ref().and_then(|plan| plan.steps.get(self.next_action())).cloned() else {
            return failure;
        };
        self.progress.history.begun_by = None;
        if failure.in_doubt {
            self.progress.history.in_doubt = Some(step.key.clone());
        }
        if failure.kind == FailureKind::Conflict {
            self.discard_outcome();
            self.progress.phase = Phase::Ready { trigger: self.trigger(), is_stale: true };
            // A fresh object has led to the same write, so more retries are unlikely to help.
            if self.progress.history.conflicted.replace(step.key.clone()).as_ref() == Some(&step.key) {
                failure.kind = FailureKind::Fault;
            }
        }
        failure.at(step)
    }

    /// Makes the next attempt ask the trigger again. Actions that are done are recognised by their keys.
    fn discard_outcome(&mut self) {
        let Phase::Acting { trigger, next_action } = self.progress.phase else { return };
        self.progress.phase = Phase::ready(trigger);
        if let Some(plan) = self.plan.take() {
            let done = &mut self.progress.history.done;
            done.extend(plan.steps.into_iter().take(next_action).map(|step| step.key));
            done.sort();
            done.dedup();
        }
    }

    fn retry_or_dead_letter(&mut self, failure: Failure, permissions_restored_at: Millis, now: Millis) -> Command {
        self.progress.is_fresh = false;
        let retry = &mut self.progress.retry;
        // Time spent waiting for permissions does not count towards `retryFor`.
        if retry.failing_since.is_some_and(|since| since < permissions_restored_at) {
            retry.failing_since = None;
        }
        let delay = match retry::record_failure(&self.rule.delivery, retry, &failure, now) {
            Some(delay) => delay,
            None if self.must_not_give_up(&failure) => {
                self.discard_outcome();
                retry::backoff(&self.rule.delivery, &self.progress.retry)
            }
            None => {
                self.discard_outcome();
                self.writes.push(Write::DeadLetter { error: failure.message.clone() });
                return End::DeadLetter(failure).into();
            }
        };
        let not_before = clock::add(now, delay);
        self.progress.retry.not_before = not_before;
        self.progress.retry.failed_version =
            if failure.retry_after.is_some() { None } else { Some(self.rule.fingerprint.clone()) };
        self.save();
        End::Retry { failure, delay, not_before }.into()
    }

    /// A dead letter would leave the object terminating for ever, or its owned objects behind.
    fn must_not_give_up(&self, failure: &Failure) -> bool {
        let cleanup_may_work = self.entry.purpose == Purpose::Cleanup && failure.kind == FailureKind::Unavailable;
        cleanup_may_work || self.event().type_ == EventType::Deleting
    }

    fn trigger(&self) -> usize {
        self.progress.phase.trigger()
    }

    fn next_action(&self) -> usize {
        if let Phase::Acting { next_action, .. } = self.progress.phase { next_action } else { 0 }
    }

    fn replace_object(&mut self, object: Object) {
        self.entry_mut().event.object = Some(Arc::new(object));
    }

    fn save(&mut self) {
        if std::mem::take(&mut self.entry_changed) {
            self.writes.push(Write::Entry);
        }
        self.writes.push(Write::Progress);
    }

    fn postpone(&mut self) -> Command {
        self.save();
        End::Postponed(NextAttempt::Now).into()
    }

    fn finish(&mut self, end: End) -> Command {
        self.writes.push(Write::Remove);
        end.into()
    }
}
