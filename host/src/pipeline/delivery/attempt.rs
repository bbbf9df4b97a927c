//! One try at one event, picking up wherever the last one stopped.

use std::sync::Arc;

use parking_lot::Mutex;

use super::rate::RateLimiter;
use super::{Services, debounce, retry};
use crate::model::contract::{Action, EventType, Outcome};
use crate::model::event::{Event, log_event};
use crate::model::failure::{Failure, FailureKind};
use crate::model::object::Object;
use crate::pipeline::action::Step;
use crate::pipeline::filter::Verdict;
use crate::pipeline::journal::{Entry, Journal, Position, Progress, Purpose, Release};
use crate::pipeline::observer::Moment;
use crate::pipeline::{action, filter, trigger};
use crate::rule::{Rule, Trigger};
use crate::store::{Batch, CommitSeq, StoreError, rule_state};
use crate::util::clock;

/// No action begins until the result that holds it, and the end of the one before, are on disk.
pub struct Attempt<'a> {
    pub(super) journal: &'a Arc<Journal>,
    pub(super) rule: Arc<Rule>,
    pub(super) services: &'a Arc<Services>,
    position: Position,
    pub(super) entry: Entry,
    /// Whether `entry` differs from the journal's copy.
    entry_changed: bool,
    pub(super) progress: Progress,
    /// The keys of the current result's actions that are done.
    done: Vec<String>,
}

impl<'a> Attempt<'a> {
    pub fn load(
        journal: &'a Arc<Journal>,
        rule: Arc<Rule>,
        services: &'a Arc<Services>,
        position: Position,
    ) -> Result<Self, StoreError> {
        let (mut entry, progress) = journal.load(position)?;
        entry.arrival.event.attempt = progress.failures + 1;
        if let Purpose::Recall { because, .. } = &entry.purpose {
            entry.arrival.event.caused_by.clone_from(because);
        }
        Ok(Self { journal, rule, services, position, entry, entry_changed: false, progress, done: Vec::new() })
    }

    pub(super) fn event(&self) -> &Event {
        &self.entry.arrival.event
    }

    pub(super) fn replace_object(&mut self, object: Object) {
        self.entry.arrival.event.object = Some(Arc::new(object));
        self.entry_changed = true;
    }

    fn note(&self, moment: Moment) {
        self.journal.observer.note(self.event(), moment);
    }

    pub async fn run(&mut self, limiter: &Mutex<RateLimiter>) -> Result<Release, Failure> {
        let Progress { not_before, waiting_with, actions_done, trigger, .. } = &self.progress;
        // The wait ends early if the trigger may now answer otherwise: it has changed, or what it read has.
        let has_news = |version: &String| {
            *version != self.rule.fingerprint
                || (actions_done.is_none() && self.journal.is_recalled(&self.entry, *trigger))
        };
        if *not_before > clock::now() && !waiting_with.as_ref().is_some_and(has_news) {
            return Ok(Release::NotBefore(*not_before));
        }
        if !self.screen().await? {
            return Ok(self.finish(Batch::default()));
        }
        if self.progress == Progress::default() {
            if self.rule.delivery.debounce.is_some() {
                self.absorb_later_events().await?;
            }
            self.services.loops.hear_answers().await;
            if let Some(delay) = self.services.loops.delay_for(self.event()) {
                (self.progress.slowed, self.progress.not_before) = (true, clock::after(delay));
                self.save(Batch::default());
                return Ok(Release::NotBefore(self.progress.not_before));
            }
        }
        let is_chore = self.entry.purpose == Purpose::Farewell;
        if !is_chore && !limiter.lock().admit(self.rule.delivery.rate_limit, clock::now()) {
            self.save(Batch::default());
            return Ok(Release::Next);
        }

        if !self.prepare().await? {
            if !is_chore {
                self.note(Moment::Unwanted);
            }
            return Ok(self.finish(Batch::default()));
        }

        let rule = self.rule.clone();
        loop {
            // A saved result is finished even if its trigger has since left the rule.
            let mut batch = self.run_trigger(rule.triggers.get(self.progress.trigger)).await?;
            self.progress.trigger += 1;
            self.progress.actions_done = None;
            self.progress.finished.clear();
            self.done.clear();
            if self.progress.trigger >= rule.triggers.len() || self.entry.purpose.trigger().is_some() {
                if self.event().type_ == EventType::Deleting && !self.progress.requeued {
                    // If this fails, the next try finds no trigger left to run.
                    self.save(std::mem::take(&mut batch));
                    self.release().await?;
                }
                self.note(Moment::Delivered);
                return Ok(self.finish(batch));
            }
            self.save(batch);
        }
    }

    /// Does whatever had to wait when the event arrived, and says whether it goes on.
    async fn screen(&mut self) -> Result<bool, Failure> {
        if self.entry.screened {
            return Ok(true);
        }
        self.entry_changed = true;
        if let Some(wanted) = self.entry.arrival.departure {
            let left = self.current_object().await?.is_some();
            self.entry.arrival.event.type_ = if left { EventType::Left } else { EventType::Deleted };
            self.entry.arrival.departure = None;
            if !(if left { wanted.left } else { wanted.deleted }) {
                self.note(Moment::Unwanted);
                return Ok(false);
            }
        }
        let source = self.rule.watch(&self.event().source);
        if self.entry.unattended && source.is_some_and(|source| !source.would_emit(self.event())) {
            self.note(Moment::Unwanted);
            return Ok(false);
        }
        self.entry.unattended = false;
        let scope = self.scope(None);
        let verdict = filter::screen(&scope).await;
        scope.write_logs();
        if let Verdict::StoppedBy(filter) = verdict? {
            self.note(Moment::Filtered(filter));
            log_event!(debug, scope.event, "{} stopped by the filter {filter}", scope.event.type_);
            return Ok(false);
        }
        self.journal.key_of(self.event())?;
        self.entry.screened = true;
        self.note(Moment::Passed);
        Ok(true)
    }

    /// The event's object as the cluster has it now, unless it is gone or has been replaced.
    pub(super) async fn current_object(&self) -> Result<Option<Object>, Failure> {
        let (Some(object), Some(origin)) = (&self.event().object, &self.entry.arrival.origin) else {
            return Ok(None);
        };
        let found = self.services.cluster.look_up(origin, object, &self.services.redactor).await;
        let found = found.map_err(|error| Failure::from(error).at("looking up the object"))?;
        Ok(found.filter(|found| found.uid == object.uid))
    }

    async fn absorb_later_events(&mut self) -> Result<(), StoreError> {
        let later: Vec<_> = self.journal.queue.lock().lane(self.position.lane).skip(1).collect();
        for position in later {
            let mut next = Self::load(self.journal, self.rule.clone(), self.services, position)?;
            let are_events = [&self.entry, &next.entry].iter().all(|entry| entry.purpose == Purpose::Event);
            if !are_events || next.entry.key != self.entry.key || next.progress != Progress::default() {
                break;
            }
            // One that fails will do so again in its own turn, and be dealt with then.
            let Ok(passes) = next.screen().await else {
                break;
            };
            if passes {
                let Some(event) = debounce::merge(self.event(), next.event()) else {
                    break;
                };
                self.note(Moment::Merged);
                self.entry = next.entry;
                self.entry.arrival.event = event;
                self.entry_changed = true;
            }
            let mut batch = Batch::default();
            self.journal.remove(position, &mut batch);
            self.save(batch);
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    /// Gives the changes to save along with the end of this trigger's turn.
    async fn run_trigger(&mut self, trigger: Option<&Trigger>) -> Result<Batch, Failure> {
        if self.progress.stale {
            if let Some(object) = self.current_object().await? {
                self.replace_object(object);
            }
            self.progress.stale = false;
        }
        let reading = self.reading();
        let scope = self.scope(Some(reading.clone()));
        let outcome = match (self.progress.actions_done, trigger) {
            (Some(_), _) => self.journal.load_result(self.position)?,
            (None, Some(trigger)) => {
                let outcome = trigger::ask(&scope, trigger).await;
                scope.write_logs();
                let outcome = outcome?;
                let made = reading.made.lock().clone();
                let reader = self.entry.reader(self.progress.trigger);
                self.journal.retain_reads(&reader, |read| read.owned || made.contains(&read.id()))?;
                outcome
            }
            (None, None) => Outcome::default(),
        };

        // A saved result is checked again too, in case the rule has since lost a right.
        let steps = action::plan(&scope, self.progress.trigger, &outcome).await?;
        crate::pipeline::witness::planned(&scope, &outcome, &steps).await;

        let mut batch = Batch::default();
        if self.progress.actions_done.is_none() && !steps.is_empty() {
            self.journal.save_result(self.position, &outcome, &mut batch);
            self.progress.actions_done = Some(0);
        }
        let resume_at = self.progress.actions_done.unwrap_or_default();
        if self.progress.begun_by.take().is_some_and(|process| process != self.services.process) {
            self.progress.in_doubt = steps.get(resume_at).map(|step| step.key.clone());
        }
        for (index, step) in steps.iter().enumerate() {
            if index >= resume_at && !self.progress.finished.contains(&step.key) {
                self.progress.actions_done = Some(index);
                self.progress.begun_by = Some(self.services.process.clone());
                let commit = self.save(std::mem::take(&mut batch));
                self.services.store.wait_until_saved(commit).await;
                let _suspect = self.services.loops.acting_on(self.event());
                let performed = match &step.action {
                    Action::Own(own) if !self.services.dry_run => self.own(&scope, &reading, own).await.map(|()| None),
                    _ => self.services.perform(&scope, step, self.progress.in_doubt.as_ref() == Some(&step.key)).await,
                };
                self.progress.begun_by = None;
                let saved = performed.map_err(|failure| self.note_failed_step(step, failure))?;
                self.note(Moment::Acted(step));
                saved.iter().for_each(|change| rule_state::set(&mut batch, &self.rule.name, change));
            }
            self.done.push(step.key.clone());
        }
        for step in &steps {
            if let Action::SetState(change) = &step.action {
                rule_state::set(&mut batch, &self.rule.name, change);
            }
        }
        self.set_timer(&outcome, &mut batch);
        Ok(batch)
    }

    fn note_failed_step(&mut self, step: &Step, mut failure: Failure) -> Failure {
        if failure.in_doubt {
            self.progress.in_doubt = Some(step.key.clone());
        }
        if failure.kind == FailureKind::Conflict {
            self.abandon_result();
            self.progress.stale = true;
            // Fresh data made no difference, so this will not mend itself.
            if self.progress.conflicted.replace(step.key.clone()).is_some_and(|key| key == step.key) {
                failure.kind = FailureKind::Fault;
            }
        }
        failure.at(step)
    }

    /// The trigger will be asked again. What is already done will be known by its content.
    fn abandon_result(&mut self) {
        self.progress.actions_done = None;
        self.progress.finished.append(&mut self.done);
        self.progress.finished.sort();
        self.progress.finished.dedup();
    }

    /// Puts the event back as it stands, at no cost to its tries.
    pub fn hold(mut self) -> Release {
        self.save(Batch::default());
        Release::Next
    }

    pub fn fail(mut self, failure: &Failure) -> Result<Release, StoreError> {
        // Time spent waiting for a right is no part of `retryFor`.
        self.progress.failing_since.take_if(|since| *since < self.journal.clearance.regained());
        let mut wait = retry::next_try(&self.rule.delivery, &mut self.progress, failure, clock::now());
        let attempt = self.progress.failures;
        // Giving up would strand the object, so the trigger is asked again for as long as it takes.
        let is_chore = self.entry.purpose == Purpose::Farewell && failure.kind == FailureKind::Unavailable;
        if wait.is_none() && (is_chore || self.event().type_ == EventType::Deleting) {
            self.abandon_result();
            wait = Some(clock::backoff(attempt, self.rule.delivery.backoff.0, self.rule.delivery.max_backoff.0));
        }
        let Some(wait) = wait else {
            self.note(Moment::Dead(failure));
            log_event!(error, self.event(), attempt, "{} became a dead letter: {failure}", self.event().type_);
            self.abandon_result();
            self.journal.bury(self.position, &self.entry, self.progress, failure.message.clone())?;
            return Ok(Release::Next);
        };
        self.note(Moment::Retried(failure));
        log_event!(
            warn,
            self.event(),
            attempt,
            "{} failed, and is tried again in {wait:.1?}: {failure}",
            self.event().type_
        );
        self.progress.not_before = clock::after(wait);
        self.progress.waiting_with = failure.retry_after.is_none().then(|| self.rule.fingerprint.clone());
        self.save(Batch::default());
        Ok(Release::NotBefore(self.progress.not_before))
    }

    fn save(&mut self, mut batch: Batch) -> CommitSeq {
        if std::mem::take(&mut self.entry_changed) {
            self.journal.rewrite(self.position, &self.entry, &mut batch);
        }
        self.journal.save_progress(self.position, &self.progress, &mut batch);
        self.services.store.stage(batch)
    }

    fn finish(&self, mut batch: Batch) -> Release {
        self.journal.remove(self.position, &mut batch);
        self.services.store.stage(batch);
        Release::Next
    }
}
