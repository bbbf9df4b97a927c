//! The delivery state machine.

mod actions;
mod failures;
mod lanes;
mod newer;
mod waits;

use std::collections::BTreeSet;
use std::sync::Arc;

use self::actions::Plan;
use super::{Command, End, Input, Output, Read, Request, Write, debounce};
use crate::model::contract::EventType;
use crate::model::data::Data;
use crate::model::event::Event;
use crate::model::object::Object;
use crate::pipeline::journal::{Entry, Lane, NextAttempt, Phase, Position, Progress, Purpose};
use crate::pipeline::timers::TimerId;
use crate::rule::{Rule, Trigger, TriggerId};
use crate::util::clock::{self, Millis};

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
/// Trigger `n` is the first of the running version that is not done, whatever the version was before.
///
/// Before its first trigger runs, an attempt goes through these in order: newer entries, backoff, filters, `for`,
/// debounce, `dedupe`, `batch`, loop detection, rate limit, fetching the object again where that is needed, and adding the
/// finalizer. [`waits`] has the three that can hold an event back or drop it. If the rule has an independent trigger, the
/// entry is then forked into [`lanes`].
///
/// A failure in any phase ends the attempt in a retry or a dead letter, as [`retry`](super::retry) decides.
///
/// The machine guarantees that:
/// - an outcome is saved before its first external action, so a retry performs the same actions with the same keys;
/// - an action begins only once the end of the last external one is saved, so a crash repeats at most one of those;
/// - a trigger's rule state and timer are saved in one batch with its end;
/// - a finalizer is removed only after every trigger has handled `Deleting` or `Left`.
pub struct Attempt {
    rule: Arc<Rule>,
    entry: Entry,
    progress: Progress,
    process_id: String,
    /// The entry differs from the journal's copy.
    entry_changed: bool,
    /// The current trigger's outcome, once it has been checked.
    plan: Option<Plan>,
    /// If set, the entry is forked in place of running a trigger, and these triggers get lanes of their own.
    fork: Option<BTreeSet<TriggerId>>,
    /// The writes to return in the next [`Output`].
    writes: Vec<Write>,
}

impl Attempt {
    /// `process_id` differs each time that the host starts.
    pub fn new(rule: Arc<Rule>, entry: Entry, mut progress: Progress, process_id: &str) -> Self {
        // The outcome of a trigger that has left the rule is not wanted any more, and must not hold up the others.
        if matches!(&progress.phase, Phase::Acting { trigger, .. } if rule.trigger(trigger).is_none()) {
            progress.phase = Phase::READY;
            progress.history.begun_by = None;
            progress.retry = Default::default();
        }
        Self {
            rule,
            entry,
            progress,
            process_id: process_id.to_owned(),
            entry_changed: false,
            plan: None,
            fork: None,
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
            Input::Start if self.yields_to_newer(now) => Command::FindNewer,
            Input::Start | Input::Newer(None) | Input::WatchChecked { is_watched: true } => self.check_backoff(now),
            Input::Newer(Some(newer)) => self.yield_to(newer),
            Input::WatchChecked { is_watched: false } => self.finish(End::Replaced),

            Input::Filtered { passed: true } => {
                self.entry_changed = true;
                self.progress.phase = Phase::READY;
                self.after_filters()
            }
            Input::Filtered { passed: false } => self.stop(),
            Input::Unwanted => self.finish(End::Filtered),

            Input::Episode(id, episode) => self.continue_episode(id, episode, now),
            Input::StillHolds(entry) => self.end_wait(entry, now),
            Input::CatchingUp { until } => self.check_again_in(until.saturating_sub(now)),
            Input::Admitted(records) => self.after_dedupe(records),
            Input::Batch(open) => self.continue_batch(open, now),
            Input::Members(open, members) => self.close_batch(open, members, now),

            Input::Lanes(backlogs) => self.choose_lanes(&backlogs),
            Input::OtherLanes { are_done: true } => Request::RemoveFinalizer.into(),
            Input::OtherLanes { are_done: false } => self.finish(End::Delivered),

            Input::Later { position, entry } => self.merge(position, entry),
            Input::NoLater => self.dedupe(),

            Input::LoopChecked { delay: None } => Request::FindLanes.into(),
            Input::LoopChecked { delay: Some(delay) } => {
                self.progress.is_fresh = false;
                self.progress.retry.wait(clock::millis(delay), now);
                self.save();
                self.wait_for_backoff()
            }

            Input::RateChecked { admitted: true } => self.begin_requeue(),
            Input::RateChecked { admitted: false } => self.postpone(NextAttempt::Now),

            Input::RequeueBegun(object) => self.take_requeued_object(object),

            // An earlier event, or a person, may have removed the finalizer already.
            Input::TerminatingFetched(None) => self.finish(End::Ignored),
            Input::TerminatingFetched(Some(object)) => {
                self.replace_object(object);
                // A rule without `finalizer` only removes what an earlier version has added.
                if self.rule.finalizer { self.run_trigger() } else { Request::RemoveFinalizer.into() }
            }

            Input::FinalizerAdded { .. } if self.entry.purpose == Purpose::Finalizer => self.finish(End::Done),
            Input::FinalizerAdded { added: true } => self.run_trigger(),
            // No `Deleting` would follow, so nothing could undo what a trigger did.
            Input::FinalizerAdded { added: false } => self.finish(End::Ignored),

            Input::Refetched(object) => {
                if let Some(object) = object {
                    self.replace_object(object);
                }
                self.progress.phase = Phase::READY;
                self.run_trigger()
            }

            Input::Planned { outcome, steps } => self.begin_actions(outcome, steps),
            Input::Skipped => self.skip_trigger(),
            Input::Performed(effects) => self.end_action(effects),

            Input::FinalizerRemoved if self.rule.finalizer => self.finish(End::Delivered),
            Input::FinalizerRemoved => self.finish(End::Ignored),
            Input::CleanedUp => self.finish(End::Done),

            Input::Failed(failure) => self.fail(failure),
            Input::PermissionsChecked { are_missing: true, failure, .. } => self.wait_for_permission(&failure),
            Input::PermissionsChecked { failure, restored_at, .. } => {
                self.retry_or_dead_letter(failure, restored_at, now)
            }
        };
        Output { writes: std::mem::take(&mut self.writes), command }
    }

    /// A backoff ends early if the rule has changed, since the trigger may now return another outcome.
    fn check_backoff(&mut self, now: Millis) -> Command {
        let retry = &mut self.progress.retry;
        let has_new_version = retry.failed_version.as_ref().is_some_and(|version| *version != self.rule.fingerprint);
        if retry.not_before <= now || has_new_version {
            return self.filter();
        }
        if let Some(delay) = retry.delay.filter(|delay| retry.not_before - now > *delay) {
            retry.wait(delay, now);
            self.save();
        }
        self.wait_for_backoff()
    }

    fn wait_for_backoff(&self) -> Command {
        End::Postponed(NextAttempt::NotBefore(self.progress.retry.not_before)).into()
    }

    fn filter(&mut self) -> Command {
        if self.progress.phase == Phase::Unfiltered { Command::Filter } else { self.after_filters() }
    }

    fn debounce(&mut self) -> Command {
        let is_new_event =
            self.progress.is_fresh && self.entry.purpose == Purpose::Event && self.entry.lane == Lane::Main;
        if is_new_event && self.rule.delivery.debounce.is_some() {
            Command::Debounce { superseded: None }
        } else {
            self.dedupe()
        }
    }

    fn check_loop(&self) -> Command {
        if self.progress.is_fresh && self.entry.lane == Lane::Main {
            Request::CheckLoop.into()
        } else {
            Request::FindLanes.into()
        }
    }

    /// Returns whether debouncing may deal with the key's next entry in this attempt.
    pub fn can_merge(&self, later: &Entry, progress: &Progress) -> bool {
        // Two keys can share a hash, and so a queue.
        later.purpose == Purpose::Event && later.key == self.entry.key && progress.is_fresh && !self.awaits_for(later)
    }

    fn merge(&mut self, position: Position, later: Option<Box<Entry>>) -> Command {
        let mut superseded = None;
        if let Some(later) = later {
            let Some(event) = debounce::merge(self.event(), &later.event) else {
                return self.dedupe();
            };
            superseded = Some(Box::new(self.event().clone()));
            *self.entry_mut() = Entry { event, ..*later };
        }
        self.writes.push(Write::RemoveLater(position));
        self.save();
        Command::Debounce { superseded }
    }

    fn check_rate(&mut self) -> Command {
        match self.entry.purpose {
            Purpose::Cleanup | Purpose::Prune => Request::CleanUp.into(),
            Purpose::Finalizer if self.rule.finalizer => Request::AddFinalizer.into(),
            Purpose::Finalizer | Purpose::EpisodeDue(_) | Purpose::EndEpisode | Purpose::BatchDue => {
                self.finish(End::Done)
            }
            Purpose::Event | Purpose::Requeue { .. } => Request::CheckRate.into(),
        }
    }

    fn begin_requeue(&mut self) -> Command {
        match &self.entry.purpose {
            Purpose::Requeue { trigger, .. } if !self.progress.phase.is_acting() => {
                Request::BeginRequeue(trigger.clone()).into()
            }
            _ => self.handle_finalizer(),
        }
    }

    fn take_requeued_object(&mut self, current: Option<Object>) -> Command {
        let Purpose::Requeue { trigger, is_gone: false } = self.entry.purpose.clone() else {
            return self.handle_finalizer();
        };
        let has_source = self.rule.source(&self.event().source).is_some();
        match current {
            Some(object) => {
                if object.awaits_finalizer(&self.rule.name) {
                    self.writes.push(Write::HandOverTimer(self.timer_id(&trigger)));
                    // The finalizer can go only after every trigger has had the `Deleting`.
                    self.entry.event.type_ = EventType::Deleting;
                    self.entry.event.data = Data::default();
                    self.entry.purpose = Purpose::Event;
                    self.progress.done_triggers.clear();
                }
                self.progress.phase = Phase::READY;
                self.replace_object(object);
                if self.entry.purpose == Purpose::Event && self.entry.lane != Lane::Main {
                    self.entry.forked.clear();
                    self.progress = Progress::new(true);
                    return self.move_to(Lane::Main);
                }
                self.handle_finalizer()
            }
            None if self.event().object.is_none() && has_source => self.handle_finalizer(),
            None => {
                self.writes.push(Write::HandOverTimer(self.timer_id(&trigger)));
                self.writes.push(Write::DropDependencies(trigger));
                self.finish(End::Ignored)
            }
        }
    }

    fn handle_finalizer(&mut self) -> Command {
        if self.event().type_ == EventType::Deleting {
            return Request::FetchTerminating.into();
        }
        let is_first_trigger = self.entry.purpose == Purpose::Event
            && self.entry.lane == Lane::Main
            && self.progress.done_triggers.is_empty()
            && !self.progress.phase.is_acting();
        if self.rule.finalizer && is_first_trigger && !self.event().is_removal() {
            return Request::AddFinalizer.into();
        }
        self.run_trigger()
    }

    fn run_trigger(&mut self) -> Command {
        if let Some(own) = self.fork.take() {
            return self.fork_from_main(own);
        }
        let Some(position) = self.trigger_position() else {
            if let Purpose::Requeue { trigger, .. } = self.entry.purpose.clone() {
                // The trigger has left the rule, and must not be requeued again.
                self.writes.push(Write::CancelTimer(self.timer_id(&trigger)));
                self.writes.push(Write::DropDependencies(trigger));
            }
            return self.after_last_trigger();
        };
        match self.progress.phase {
            Phase::Acting { .. } => Command::ResumeTrigger(position),
            Phase::Ready { is_stale: true } => Request::Refetch.into(),
            _ => Command::RunTrigger(position),
        }
    }

    /// Returns the trigger that the attempt is at, if any is left to run.
    pub fn trigger(&self) -> Option<&Trigger> {
        Some(&self.rule.triggers[self.trigger_position()?])
    }

    fn trigger_position(&self) -> Option<usize> {
        let mut triggers = self.rule.triggers.iter();
        match (&self.progress.phase, &self.entry.purpose) {
            (Phase::Unfiltered, _) => None,
            (Phase::Acting { trigger: id, .. }, _) | (_, Purpose::Requeue { trigger: id, .. }) => {
                triggers.position(|trigger| trigger.id() == id)
            }
            (_, Purpose::Event) => triggers.position(|trigger| self.has_yet_to_run(trigger)),
            _ => None,
        }
    }

    fn has_yet_to_run(&self, trigger: &Trigger) -> bool {
        self.entry.is_for(trigger.id())
            && self.progress.done_triggers.get(trigger.id()) != Some(&trigger.identity.revision)
    }

    fn timer_id(&self, trigger: &TriggerId) -> TimerId {
        // Another object with the same key must not cancel the timer that a deletion waits for.
        let scope = if self.event().type_ == EventType::Deleting { self.entry.parent() } else { &self.entry.key };
        TimerId::requeue(scope, trigger)
    }

    fn after_last_trigger(&mut self) -> Command {
        if !self.may_release() || (self.event().type_ == EventType::Deleting && self.progress.has_requeue) {
            return self.finish(End::Delivered);
        }
        self.progress.phase = Phase::Releasing;
        self.save();
        if self.entry.lane == Lane::Main { Request::RemoveFinalizer.into() } else { Read::OtherLanes.into() }
    }

    /// Whether the finalizer is removed once the triggers are done with this event.
    fn may_release(&self) -> bool {
        self.event().type_ == EventType::Deleting || (self.event().type_ == EventType::Left && self.rule.finalizer)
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

    fn postpone(&mut self, until: NextAttempt) -> Command {
        self.save();
        End::Postponed(until).into()
    }

    fn finish(&mut self, end: End) -> Command {
        self.writes.push(Write::Remove);
        end.into()
    }
}
