//! Takes an attempt through the actions of one trigger's outcome.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Attempt;
use crate::model::contract::{EventType, Outcome};
use crate::model::event::ResyncReason;
use crate::model::failure::{Failure, FailureKind};
use crate::pipeline::action::{Operation, Step};
use crate::pipeline::delivery::{Command, Effects, Request, Write};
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
    /// The key of the part of a step that is being performed; see [`Step::parts`].
    part: Option<String>,
    /// The parts of the current step that have failed in this attempt, by key.
    failed_parts: BTreeMap<String, Failure>,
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
        let requeue_after = requeue_after.map(|period| period.0);
        self.plan = Some(Plan { trigger, revision, steps, requeue_after, part: None, failed_parts: BTreeMap::new() });
        self.perform_from(first)
    }

    /// Performs the first action from `first` on that no earlier outcome has done.
    fn perform_from(&mut self, first: usize) -> Command {
        let Some(mut plan) = self.plan.take() else { return self.run_trigger() };
        let history = &mut self.progress.history;
        let is_done = |step: &Step| history.done.contains(&step.key);
        let is_due = |step: &Step| match step.parts() {
            Some(mut parts) => parts.any(|part| !is_done(&part)),
            // An `own` is safe to repeat, and the last one of an outcome prunes for all of them.
            None => step.is_own() || !is_done(step),
        };
        let Some((index, step)) = plan.steps.iter().enumerate().skip(first).find(|(_, step)| is_due(step)) else {
            return self.end_trigger(plan);
        };
        let next = match step.parts() {
            Some(mut parts) => parts.find(|part| !is_done(part) && !plan.failed_parts.contains_key(&part.key)),
            None => Some(step.clone()),
        };
        let Some(next) = next else {
            let failure = combine(std::mem::take(&mut plan.failed_parts));
            self.plan = Some(plan);
            return Request::CheckPermissions(self.record_failed_step(failure)).into();
        };
        plan.part = (next.key != step.key).then(|| next.key.clone());
        // Migrated progress does not name the actions of a done trigger, which may now be running again.
        let runs_again = self.progress.done_triggers.get(&plan.trigger).is_some_and(String::is_empty);
        let in_doubt = runs_again || history.in_doubt.as_ref() == Some(&step.key);
        history.begun_by = Some(self.process_id.clone());
        self.progress.phase =
            Phase::Acting { trigger: plan.trigger.clone(), revision: plan.revision.clone(), next_action: index };
        self.progress.is_fresh = false;
        self.plan = Some(plan);
        self.save();
        Command::Perform { step: Box::new(next), in_doubt }
    }

    pub(super) fn end_action(&mut self, Effects { state, own_object }: Effects) -> Command {
        self.progress.history.begun_by = None;
        if let Some(own_object) = own_object {
            self.progress.history.own_object = own_object;
        }
        self.writes.extend(state.map(Write::RuleState));
        let Some(part) = self.plan.as_mut().and_then(|plan| plan.part.take()) else {
            return self.perform_from(self.next_action() + 1);
        };
        self.progress.history.done.insert(part);
        self.perform_from(self.next_action())
    }

    /// A part that fails does not keep the other parts of its step from being tried.
    pub(super) fn fail(&mut self, failure: Failure) -> Command {
        let next_action = self.next_action();
        if let Some(plan) = &mut self.plan
            && let Some(key) = plan.part.take()
        {
            let part = plan.steps[next_action].parts().into_iter().flatten().find(|part| part.key == key);
            let failure = match part {
                Some(part) => failure.at(part),
                None => failure,
            };
            plan.failed_parts.insert(key, failure);
            return self.perform_from(next_action);
        }
        Request::CheckPermissions(self.record_failed_step(failure)).into()
    }

    fn end_trigger(&mut self, Plan { trigger, revision, steps, requeue_after, .. }: Plan) -> Command {
        // An edit of the rule can make the trigger run again, and it must not repeat these.
        self.progress.history.done.extend(steps.iter().map(|step| step.key.clone()));
        for step in steps {
            if let Operation::SetState(change) = step.operation {
                self.writes.push(Write::RuleState(change));
            }
        }
        self.replace_timer(&trigger, requeue_after);
        if self.rule.reconcile && self.event().object.is_some() {
            self.writes.push(Write::ResolveDeadLetters(trigger.clone()));
        }
        self.go_to_next_trigger(trigger, revision, requeue_after.is_some())
    }

    /// Its timer, its dependencies and what it owns stay as they are.
    pub(super) fn skip_trigger(&mut self) -> Command {
        let Some(trigger) = self.trigger() else { return self.after_last_trigger() };
        let (trigger, revision) = (trigger.id().clone(), trigger.identity.revision.clone());
        if self.entry.purpose != Purpose::Event {
            self.writes.push(Write::HandOverTimer(self.timer_id(&trigger)));
        }
        self.go_to_next_trigger(trigger, revision, false)
    }

    fn go_to_next_trigger(&mut self, trigger: TriggerId, revision: String, has_requeue: bool) -> Command {
        self.report_to_other_lanes(&trigger, has_requeue);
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

    /// Returns the steps of the outcome that is being performed.
    pub fn steps(&self) -> &[Step] {
        self.plan.as_ref().map_or(&[], |plan| &plan.steps)
    }

    /// Returns the index of the step that is being performed.
    pub fn next_action(&self) -> usize {
        if let Phase::Acting { next_action, .. } = self.progress.phase { next_action } else { 0 }
    }
}

/// Returns one failure that stands for all. If a retry may help any part, there is one.
fn combine(failures: BTreeMap<String, Failure>) -> Failure {
    let others = failures.len().saturating_sub(1);
    let first = failures.into_values().min_by_key(|failure| failure.kind != FailureKind::Unavailable);
    let mut failure = first.unwrap_or_else(|| Failure::fault("a part of the action has failed"));
    if others > 0 {
        failure.message += &format!(" ({others} more failed)");
    }
    failure
}
