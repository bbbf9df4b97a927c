//! Ends an attempt that has failed: in a retry, a wait for a permission or a dead letter.

use super::Attempt;
use crate::model::contract::EventType;
use crate::model::failure::{Failure, FailureKind};
use crate::pipeline::delivery::{Command, End, Write, retry};
use crate::pipeline::journal::{NextAttempt, Phase, Purpose};
use crate::util::clock::{self, Millis};

impl Attempt {
    /// If an action has failed, records what a retry must know, and names the action in the failure.
    pub(super) fn record_failed_step(&mut self, mut failure: Failure) -> Failure {
        let steps = self.plan.take().map(|plan| plan.steps).unwrap_or_default();
        let Some((done, [step, ..])) = steps.split_at_checked(self.next_action()) else { return failure };
        self.progress.history.done.extend(done.iter().map(|step| step.key.clone()));
        self.progress.history.begun_by = None;
        if failure.in_doubt {
            self.progress.history.in_doubt = Some(step.key.clone());
        }
        if failure.kind == FailureKind::Conflict {
            self.progress.phase = Phase::Ready { is_stale: true };
            // A fresh object has led to the same write, so more retries are unlikely to help.
            if self.progress.history.conflicted.replace(step.key.clone()).as_ref() == Some(&step.key) {
                failure.kind = FailureKind::Fault;
            }
        }
        // The failure of a part names that part.
        if step.parts().is_some() { failure } else { failure.at(step) }
    }

    /// This uses up no attempt.
    pub(super) fn wait_for_permission(&mut self, failure: &Failure) -> Command {
        self.progress.retry.set_error(failure);
        self.progress.retry.failed_version = Some(self.rule.fingerprint.clone());
        self.progress.retry.not_before = 0;
        self.postpone(NextAttempt::WhenPermitted)
    }

    pub(super) fn retry_or_dead_letter(
        &mut self,
        failure: Failure,
        permissions_restored_at: Millis,
        now: Millis,
    ) -> Command {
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
                self.writes.push(Write::DeadLetter { error: failure.message.clone() });
                return End::DeadLetter(failure).into();
            }
        };
        let retry = &mut self.progress.retry;
        retry.wait(clock::millis(delay), now);
        retry.failed_version = if failure.retry_after.is_some() { None } else { Some(self.rule.fingerprint.clone()) };
        retry.set_error(&failure);
        let not_before = retry.not_before;
        self.save();
        End::Retry { failure, delay, not_before }.into()
    }

    /// Makes the next attempt ask the trigger again. Actions that are done are recognised by their keys.
    fn discard_outcome(&mut self) {
        if self.progress.phase.is_acting() {
            self.progress.phase = Phase::READY;
        }
    }

    /// A dead letter would leave the object terminating for ever, or its owned objects behind.
    fn must_not_give_up(&self, failure: &Failure) -> bool {
        let cleanup_may_work = self.entry.purpose == Purpose::Cleanup && failure.kind == FailureKind::Unavailable;
        cleanup_may_work || self.event().type_ == EventType::Deleting
    }
}
