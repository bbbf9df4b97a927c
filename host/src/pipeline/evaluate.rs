//! Runs one attempt: carries out the commands of the delivery state machine until it ends.
//!
//! `run`, `dev`, `test` and `--events` all evaluate an event here. They differ only in their [`Executor`].

use std::pin::pin;
use std::sync::Arc;

use super::action::{self, OutcomeAge, Step};
use super::backend::QueryBackend;
use super::context::EventContext;
use super::delivery::{Attempt, Command, End, Input, Newer, Output, Request};
use super::executor::Executor;
use super::filter::{self, Verdict};
use super::journal::{Entry, Phase, Purpose, hash_key};
use super::observer::{PipelineObserver, Silent, Stage};
use super::seen_pods::pin_evictions;
use super::source::PendingRemoval;
use super::{key, trigger};
use crate::model::contract::{EventType, Outcome};
use crate::model::event::Event;
use crate::model::failure::Failure;
use crate::model::object::Object;
use crate::rule::{Rule, Trigger, Watch};
use crate::util::clock::{self, Millis};
use crate::util::panics;

/// How many of a key's newest entries are searched for one that overtakes a failing entry.
const MAX_NEWER_ENTRIES: usize = 32;
/// After a start, the watches get this long to report that a wait has ended while the host was down.
const CATCH_UP_MILLIS: Millis = 2000;

pub async fn evaluate(attempt: &mut Attempt, executor: &mut impl Executor, observer: &dyn PipelineObserver) -> End {
    let mut evaluator = Evaluator { executor, observer, follows_external_action: false };
    let mut input = Input::Start;
    loop {
        let Output { writes, command } = attempt.step(input, evaluator.executor.now());
        evaluator.executor.save(attempt, writes);
        if let Command::End(end) = command {
            report(attempt.event(), &end, observer);
            return end;
        }
        // A bug fails the event that met it, and not the host. But a failure leads to this very request again.
        let handles_failure = matches!(command, Command::Request(Request::CheckPermissions(_)));
        let work = pin!(evaluator.carry_out(attempt, command));
        let result = if handles_failure {
            work.await
        } else {
            panics::contain_future(work).await.unwrap_or_else(|panicked| Err(Failure::fault(panicked)))
        };
        input = result.unwrap_or_else(Input::Failed);
    }
}

fn report(event: &Event, end: &End, observer: &dyn PipelineObserver) {
    match end {
        End::Delivered => observer.reached(event, Stage::Delivered),
        End::Ignored => observer.reached(event, Stage::Ignored),
        End::Replaced => observer.reached(event, Stage::Merged),
        End::Waiting(wait) => observer.reached(event, Stage::Waiting(wait.field())),
        End::Dropped(reason) => observer.reached(event, Stage::Dropped(*reason)),
        End::Retry { failure, .. } => observer.reached(event, Stage::Retried(failure)),
        End::DeadLetter(failure) => observer.reached(event, Stage::DeadLettered(failure)),
        // `Evaluator::filter` has reported which filter it was.
        End::Filtered => {}
        End::Done | End::Postponed(_) => {}
    }
}

struct Evaluator<'a, E> {
    executor: &'a mut E,
    observer: &'a dyn PipelineObserver,
    follows_external_action: bool,
}

impl<E: Executor> Evaluator<'_, E> {
    async fn carry_out(&mut self, attempt: &mut Attempt, command: Command) -> Result<Input, Failure> {
        match command {
            Command::Filter => self.filter_own_entry(attempt).await,
            Command::Debounce { superseded } => self.debounce(attempt, superseded).await,
            Command::FindNewer => self.find_newer(attempt).await,
            Command::Read(read) => read.perform(self.executor.records(), attempt.entry(), attempt.rule()),
            Command::Recheck { since, entry } => self.recheck(attempt.rule(), since, entry).await,
            Command::Dedupe => self.dedupe(attempt).await,
            Command::RunTrigger(trigger) => self.run_trigger(attempt, trigger).await,
            Command::ResumeTrigger(trigger) => self.resume_trigger(attempt, trigger).await,
            Command::Perform { step, in_doubt } => self.perform(attempt, &step, in_doubt).await,
            Command::Request(request) => self.executor.respond(attempt, request).await,
            Command::End(_) => Err(Failure::fault("the attempt has ended")),
        }
    }

    async fn filter_own_entry(&mut self, attempt: &mut Attempt) -> Result<Input, Failure> {
        let rule = attempt.rule().clone();
        if attempt.entry().purpose == Purpose::Finalizer {
            return Ok(Input::Filtered { passed: self.passes_for_finalizer(&rule, attempt.entry()).await? });
        }
        let passed = self.filter(&rule, attempt.entry_mut(), self.observer).await?;
        Ok(passed.map_or(Input::Unwanted, |passed| Input::Filtered { passed }))
    }

    /// An object that gets the finalizer without an event must pass the filters as its `Deleting` would.
    async fn passes_for_finalizer(&mut self, rule: &Arc<Rule>, entry: &Entry) -> Result<bool, Failure> {
        if rule.source(&entry.event.source).is_none() {
            return Ok(false);
        }
        let event = Event { type_: EventType::Deleting, old_object: entry.event.object.clone(), ..entry.event.clone() };
        let context = Arc::new(EventContext::new(rule.clone(), event, self.executor.backend_for_filters()));
        Ok(matches!(filter::run_all(&context, self.observer).await?, Verdict::Pass))
    }

    /// Does the filtering that intake could not wait for. Returns whether the event passes, or `None` if its source does not want it.
    async fn filter(
        &mut self,
        rule: &Arc<Rule>,
        entry: &mut Entry,
        observer: &dyn PipelineObserver,
    ) -> Result<Option<bool>, Failure> {
        let mut is_wanted = true;
        if let Some(removal) = entry.pending_removal {
            entry.event.type_ = PendingRemoval::event_type(self.executor.object_exists(rule, entry).await?);
            entry.pending_removal = None;
            is_wanted = removal.wants(entry.event.type_);
        }
        if entry.queued_while_unloaded
            && let Some(watch) = rule.watch(&entry.event.source)
        {
            let type_ = entry.event.type_;
            let is_selected = self.apply_new_selectors(rule, watch, entry).await?;
            is_wanted = (is_wanted || entry.event.type_ != type_) && is_selected && watch.would_emit(&entry.event);
        }
        if !is_wanted {
            observer.reached(&entry.event, Stage::Ignored);
            return Ok(None);
        }
        entry.queued_while_unloaded = false;

        let context = context_of(rule, entry, self.executor.backend_for_filters());
        if let Verdict::StoppedBy(filter) = filter::run(&context, observer).await? {
            filter::report_stopped(&entry.event, filter, observer);
            return Ok(Some(false));
        }
        // Intake queues an event whose key cannot be evaluated, and leaves the failure to us.
        key::evaluate(rule, &entry.event).await?;
        observer.reached(&entry.event, Stage::Passed);
        Ok(Some(true))
    }

    /// Turns an event from an earlier version's selectors into the one that `watch` would have given. Returns `false`
    /// if that is none.
    async fn apply_new_selectors(
        &mut self,
        rule: &Arc<Rule>,
        watch: &Watch,
        entry: &mut Entry,
    ) -> Result<bool, Failure> {
        let (Some(origin), Some(object)) = (entry.origin.clone(), entry.event.object.clone()) else { return Ok(true) };
        // Only the server knows every field, so an unchanged field selector is taken to match.
        let has_same_fields = origin.fields == String::from(watch.field_selector.clone());
        if has_same_fields && origin.labels == watch.label_selector.to_string() {
            return Ok(true);
        }
        let selects = |object: &Object| {
            watch.label_selector.matches(object) && (has_same_fields || watch.field_selector.matches(object))
        };
        let was_selected = entry.event.old_object.as_deref().is_some_and(selects);
        match (entry.event.type_, selects(&object)) {
            (EventType::Left, true) => {
                if let Some(current) = self.executor.fetch_watched(rule, entry).await? {
                    entry.event.type_ = EventType::Modified;
                    entry.event.old_object = entry.event.object.replace(Arc::new(current));
                }
            }
            (EventType::Modified, true) if !was_selected => {
                entry.event.type_ = EventType::Added;
                entry.event.old_object = None;
            }
            (EventType::Modified, false) if was_selected => {
                entry.event.type_ = EventType::Left;
                entry.event.object = entry.event.old_object.take();
            }
            (_, is_selected) => return Ok(is_selected),
        }
        Ok(true)
    }

    async fn debounce(&mut self, attempt: &Attempt, superseded: Option<Box<Event>>) -> Result<Input, Failure> {
        if let Some(event) = superseded {
            self.observer.reached(&event, Stage::Merged);
        }
        // A key can have very many entries, and other tasks must get to run.
        tokio::task::coop::consume_budget().await;
        let Some(position) = self.executor.next_position() else {
            return Ok(Input::NoLater);
        };
        // An entry that cannot be decoded becomes a dead letter when its turn comes.
        let Ok((mut entry, progress)) = self.executor.load_entry(position) else { return Ok(Input::NoLater) };
        if !attempt.can_merge(&entry, &progress) {
            return Ok(Input::NoLater);
        }
        entry.event.attempt = 1;
        if progress.phase == Phase::Unfiltered {
            match self.filter(attempt.rule(), &mut entry, self.observer).await {
                Ok(Some(true)) => {}
                Ok(_) => return Ok(Input::Later { position, entry: None }),
                // The entry will fail again in an attempt of its own, which handles the failure.
                Err(_) => return Ok(Input::NoLater),
            }
        }
        Ok(Input::Later { position, entry: Some(Box::new(entry)) })
    }

    /// A replacement is preferred to a removal, and that to a requeue.
    async fn find_newer(&mut self, attempt: &Attempt) -> Result<Input, Failure> {
        let mut found = None;
        for position in self.executor.newest_positions(MAX_NEWER_ENTRIES) {
            let Ok((mut entry, progress)) = self.executor.load_entry(position) else { continue };
            match attempt.relation_to(position, &entry) {
                Some(Newer::Replacement) => {
                    // The entry's own attempt runs the filters again, and reports what they say.
                    let passes = progress.phase != Phase::Unfiltered
                        || self
                            .filter(attempt.rule(), &mut entry, &Silent)
                            .await
                            .is_ok_and(|passed| passed == Some(true));
                    // A retried dead letter is behind this entry in the queue, but older.
                    if passes && progress.is_fresh {
                        return Ok(Input::Newer(Some(Newer::Replacement)));
                    }
                }
                Some(Newer::Removal) => found = Some(Newer::Removal),
                requeue => found = found.or(requeue),
            }
        }
        Ok(Input::Newer(found))
    }

    /// The watch may not have reported the object's recovery: it may be behind, or not ask for such changes.
    async fn recheck(&mut self, rule: &Arc<Rule>, since: Millis, entry: Box<Entry>) -> Result<Input, Failure> {
        let started = self.executor.started_at();
        if since < started && self.executor.now() < started + CATCH_UP_MILLIS {
            return Ok(Input::CatchingUp { until: started + CATCH_UP_MILLIS });
        }
        let Some(current) = self.executor.fetch_watched(rule, &entry).await? else {
            return Ok(Input::StillHolds(None));
        };
        if entry.event.object.as_ref().is_some_and(|held| held.same_content(&current)) {
            return Ok(Input::StillHolds(Some(entry)));
        }
        let event = Event { object: Some(Arc::new(current)), ..entry.event.clone() };
        let context = Arc::new(EventContext::new(rule.clone(), event, self.executor.backend_for_filters()));
        let holds = matches!(filter::run(&context, &Silent).await?, Verdict::Pass);
        Ok(Input::StillHolds(holds.then_some(entry)))
    }

    async fn dedupe(&mut self, attempt: &Attempt) -> Result<Input, Failure> {
        let rule = attempt.rule();
        let (Some(key), Some(dedupe)) = (rule.dedupe_key.clone(), &rule.delivery.dedupe) else {
            return Ok(Input::Admitted(Some(Vec::new())));
        };
        let event = attempt.event().clone();
        let value = rule.cel.run(move |meter| key.text_for(&event, meter)).await;
        let value = hash_key(&value.map_err(|failure| failure.at("delivery.dedupe.key"))?);
        let (time, within) = (attempt.arrival(self.executor.now()), clock::millis(dedupe.within.0));
        self.executor.respond(attempt, Request::Admit { value, time, within }).await
    }

    async fn run_trigger(&mut self, attempt: &Attempt, position: usize) -> Result<Input, Failure> {
        let trigger = &attempt.rule().triggers[position];
        if !trigger::is_wanted(attempt.rule(), trigger, attempt.event()).await? {
            return Ok(Input::Skipped);
        }
        let context = context_of(attempt.rule(), attempt.entry(), self.executor.backend_for_trigger(attempt, trigger));
        let outcome = trigger::run(&context, trigger, self.observer).await?;
        self.executor.trigger_returned(attempt, trigger)?;
        self.plan(&context, trigger, outcome, OutcomeAge::New).await
    }

    async fn resume_trigger(&mut self, attempt: &Attempt, position: usize) -> Result<Input, Failure> {
        let trigger = &attempt.rule().triggers[position];
        let context = context_of(attempt.rule(), attempt.entry(), self.executor.backend_for_trigger(attempt, trigger));
        let outcome = self.executor.saved_outcome()?;
        self.plan(&context, trigger, outcome, OutcomeAge::Saved).await
    }

    async fn plan(
        &mut self,
        context: &EventContext,
        trigger: &Trigger,
        outcome: Outcome,
        age: OutcomeAge,
    ) -> Result<Input, Failure> {
        let pinned = if age == OutcomeAge::New { pin_evictions(context, &outcome) } else { None };
        let steps = action::plan(context, trigger.id(), pinned.as_ref().unwrap_or(&outcome), age).await?;
        self.observer.planned(context, &outcome, &steps).await;
        Ok(Input::Planned { outcome: pinned.unwrap_or(outcome), steps })
    }

    async fn perform(&mut self, attempt: &Attempt, step: &Step, in_doubt: bool) -> Result<Input, Failure> {
        // Only an external action needs its start and its end on disk. A repeat of any other shows in the log at most.
        if step.is_external() || self.follows_external_action {
            self.executor.flush().await;
        } else {
            self.executor.keep_pace().await;
        }
        self.follows_external_action = step.is_external();
        let effects = self.executor.perform(attempt, step, in_doubt).await?;
        self.observer.reached(attempt.event(), Stage::Acted(step));
        Ok(Input::Performed(effects))
    }
}

fn context_of(rule: &Arc<Rule>, entry: &Entry, backend: QueryBackend) -> Arc<EventContext> {
    Arc::new(EventContext::new(rule.clone(), entry.event.clone(), backend))
}
