//! Takes an attempt through the actions of one trigger's outcome.

use std::time::Duration;

use super::Attempt;
use crate::model::contract::{EventType, Outcome};
use crate::model::event::ResyncReason;
use crate::pipeline::action::{Operation, Step};
use crate::pipeline::delivery::{Command, Write};
use crate::pipeline::journal::{Phase, Purpose};
use crate::rule::TriggerId;
use crate::util::clock;
use crate::util::units::Period;

/// Keeps a `requeueAfter` of zero from spinning.
const MIN_REQUEUE_DELAY: Duration = Duration::from_millis(100);

/// An outcome that has been checked.
pub(super) struct Plan {
    trigger: TriggerId,
    /// The revision of the trigger that returned the outcome.
    revision: String,
    pub steps: Vec<Step>,
    requeue_after: Option<Duration>,
}

impl Attempt {
    pub(super) fn begin_actions(&mut self, outcome: Outcome, steps: Vec<Step>) -> Command {
        let (trigger, revision) = match (&self.progress.phase, self.trigger()) {
            (Phase::Acting { trigger, revision, .. }, _) => (trigger.clone(), revision.clone()),
            (_, Some(trigger)) => (trigger.id().clone(), trigger.identity.revision.clone()),
            (_, None) => return self.after_last_trigger(),
        };
        let first = self.next_action();
        let history = &mut self.progress.history;
        if history.begun_by.take().is_some_and(|process| process != self.process_id) {
            history.in_doubt = steps.get(first).map(|step| step.key.clone());
        }
        let requeue_after = outcome.requeue_after.as_ref().and_then(|period| period.parse::<Period>().ok());
        if !self.progress.phase.is_acting() && !steps.is_empty() {
            self.writes.push(Write::Outcome(outcome));
        }
        self.plan = Some(Plan { trigger, revision, steps, requeue_after: requeue_after.map(|period| period.0) });
        self.perform_from(first)
    }

    /// Performs the first action from `first` on that no earlier outcome has done.
    pub(super) fn perform_from(&mut self, first: usize) -> Command {
        let Some(plan) = self.plan.take() else { return self.run_trigger() };
        let history = &mut self.progress.history;
        let mut remaining = plan.steps.iter().enumerate().skip(first);
        // An `own` is safe to repeat, and the last one of an outcome prunes for all of them.
        let is_due = |step: &Step| step.is_own() || !history.done.contains(&step.key);
        let Some((index, step)) = remaining.find(|(_, step)| is_due(step)) else {
            return self.end_trigger(plan);
        };
        // Migrated progress does not name the actions of a done trigger, which may now be running again.
        let runs_again = self.progress.done_triggers.get(&plan.trigger).is_some_and(String::is_empty);
        let in_doubt = runs_again || history.in_doubt.as_ref() == Some(&step.key);
        let command = Command::Perform { step: Box::new(step.clone()), in_doubt };
        history.begun_by = Some(self.process_id.clone());
        self.progress.phase =
            Phase::Acting { trigger: plan.trigger.clone(), revision: plan.revision.clone(), next_action: index };
        self.progress.is_fresh = false;
        self.plan = Some(plan);
        self.save();
        command
    }

    fn end_trigger(&mut self, Plan { trigger, revision, steps, requeue_after }: Plan) -> Command {
        // An edit of the rule can make the trigger run again, and it must not repeat these.
        self.remember_as_done(steps.iter().map(|step| step.key.clone()).collect());
        for step in steps {
            if let Operation::SetState(change) = step.operation {
                self.writes.push(Write::RuleState(change));
            }
        }
        self.replace_timer(&trigger, requeue_after);
        if self.rule.reconcile && self.event().object.is_some() {
            self.writes.push(Write::ResolveDeadLetters(trigger.clone()));
        }
        self.progress.done_triggers.insert(trigger, revision);
        self.progress.phase = Phase::READY;
        self.progress.is_fresh = false;
        if self.entry.purpose != Purpose::Event || self.trigger().is_none() {
            return self.after_last_trigger();
        }
        self.save();
        self.run_trigger()
    }

    /// Each outcome replaces or cancels the one timer that its trigger has for the key. An object that has gone
    /// cannot cancel it for the others.
    fn replace_timer(&mut self, trigger: &TriggerId, requeue_after: Option<Duration>) {
        let id = self.timer_id(trigger);
        let Some(delay) = requeue_after else {
            return self.writes.push(if self.entry.is_gone() { Write::LeaveTimer(id) } else { Write::CancelTimer(id) });
        };
        let is_shared = self.rule.key.is_some()
            && self.event().object.is_some()
            && self.event().type_ != EventType::Deleting
            && !self.entry.is_gone();
        let entry = Box::new(self.entry.requeue(trigger, ResyncReason::Requeue));
        self.writes.push(Write::SetTimer { id, delay: clock::millis(delay.max(MIN_REQUEUE_DELAY)), entry, is_shared });
        self.progress.has_requeue = true;
    }

    pub(super) fn remember_as_done(&mut self, keys: Vec<String>) {
        let done = &mut self.progress.history.done;
        done.extend(keys);
        done.sort();
        done.dedup();
    }

    /// Returns the steps of the outcome that is being performed.
    pub fn steps(&self) -> &[Step] {
        self.plan.as_ref().map_or(&[], |plan| &plan.steps)
    }

    /// Returns the index of the step that is being performed.
    pub fn next_action(&self) -> usize {
        if let Phase::Acting { next_action, .. } = self.progress.phase { next_action } else { 0 }
    }
}
