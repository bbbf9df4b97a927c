//! Runs one attempt: carries out the commands of the delivery state machine until it ends.
//!
//! `run`, `dev`, `test` and `--events` all evaluate an event here. They differ only in their [`Executor`].

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;

use super::action::{self, Step};
use super::backend::QueryBackend;
use super::context::EventContext;
use super::delivery::{Attempt, Command, End, Input, Output, Request};
use super::executor::Executor;
use super::filter::{self, Verdict};
use super::journal::{Entry, Phase};
use super::observer::{PipelineObserver, Stage};
use super::source::PendingRemoval;
use super::trigger;
use crate::model::contract::Outcome;
use crate::model::event::Event;
use crate::model::failure::Failure;
use crate::rule::Rule;
use crate::rule::cel::Expression;
use crate::util::clock;

pub async fn evaluate(attempt: &mut Attempt, executor: &mut impl Executor, observer: &dyn PipelineObserver) -> End {
    let mut evaluator = Evaluator { executor, observer };
    let mut input = Input::Start;
    loop {
        let Output { writes, command } = attempt.step(input, clock::now());
        evaluator.executor.save(attempt, writes);
        let result = match command {
            Command::Filter => without_panic(evaluator.filter_own_entry(attempt)).await,
            Command::Debounce { superseded } => without_panic(evaluator.debounce(attempt, superseded)).await,
            Command::RunTrigger(trigger) => without_panic(evaluator.run_trigger(attempt, trigger)).await,
            Command::ResumeTrigger(trigger) => without_panic(evaluator.resume_trigger(attempt, trigger)).await,
            Command::Perform { step, in_doubt } => without_panic(evaluator.perform(attempt, &step, in_doubt)).await,
            // A failure here would lead to this very request again.
            Command::Request(request @ Request::CheckPermissions(_)) => {
                evaluator.executor.respond(attempt, request).await
            }
            Command::Request(request) => without_panic(evaluator.executor.respond(attempt, request)).await,
            Command::End(end) => {
                report(attempt.event(), &end, observer);
                return end;
            }
        };
        input = result.unwrap_or_else(Input::Failed);
    }
}

/// Returns the key that orders the event: the value of `delivery.key`, or else the event's subject.
pub(super) fn delivery_key(expression: Option<&Expression>, event: &Event) -> Result<String, Failure> {
    match expression {
        Some(expression) => expression.text_for(event).map_err(|failure| failure.at("delivery.key")),
        None => Ok(event.subject()),
    }
}

/// A bug fails the event that met it, and not the host.
async fn without_panic(command: impl Future<Output = Result<Input, Failure>>) -> Result<Input, Failure> {
    let result = AssertUnwindSafe(command).catch_unwind().await;
    result.unwrap_or_else(|_| Err(Failure::fault("the host failed on this event; please report this as a bug")))
}

fn report(event: &Event, end: &End, observer: &dyn PipelineObserver) {
    match end {
        End::Delivered => observer.reached(event, Stage::Delivered),
        End::Ignored => observer.reached(event, Stage::Ignored),
        End::Retry { failure, .. } => observer.reached(event, Stage::Retried(failure)),
        End::DeadLetter(failure) => observer.reached(event, Stage::DeadLettered(failure)),
        // `Evaluator::filter` has reported which filter it was.
        End::Filtered => {}
        End::CleanedUp | End::Postponed(_) => {}
    }
}

struct Evaluator<'a, E> {
    executor: &'a mut E,
    observer: &'a dyn PipelineObserver,
}

impl<E: Executor> Evaluator<'_, E> {
    async fn filter_own_entry(&mut self, attempt: &mut Attempt) -> Result<Input, Failure> {
        let rule = attempt.rule().clone();
        Ok(Input::Filtered { passed: self.filter(&rule, attempt.entry_mut()).await? })
    }

    /// Does the filtering that intake could not wait for. Returns whether the event passes.
    async fn filter(&mut self, rule: &Arc<Rule>, entry: &mut Entry) -> Result<bool, Failure> {
        let mut is_wanted = true;
        if let Some(removal) = entry.pending_removal {
            entry.event.type_ = PendingRemoval::event_type(self.executor.object_exists(entry).await?);
            entry.pending_removal = None;
            is_wanted = removal.wants(entry.event.type_);
        }
        if entry.queued_while_unloaded
            && let Some(watch) = rule.watch(&entry.event.source)
        {
            is_wanted &= watch.would_emit(&entry.event);
        }
        if !is_wanted {
            self.observer.reached(&entry.event, Stage::Ignored);
            return Ok(false);
        }
        entry.queued_while_unloaded = false;

        let context = context_of(rule, entry, self.executor.backend_for_filters());
        if let Verdict::StoppedBy(filter) = filter::run(&context, self.observer).await? {
            filter::report_stopped(&entry.event, filter, self.observer);
            return Ok(false);
        }
        // Intake queues an event whose key cannot be evaluated, and leaves the failure to us.
        delivery_key(rule.key.as_deref(), &entry.event)?;
        self.observer.reached(&entry.event, Stage::Passed);
        Ok(true)
    }

    async fn debounce(&mut self, attempt: &Attempt, superseded: Option<Box<Event>>) -> Result<Input, Failure> {
        if let Some(event) = superseded {
            self.observer.reached(&event, Stage::Merged);
        }
        // A key can have very many entries, and other tasks must get to run.
        tokio::task::coop::consume_budget().await;
        let Some((position, mut entry, progress)) = self.executor.next_entry()? else {
            return Ok(Input::NoLater);
        };
        if !attempt.can_merge(&entry, &progress) {
            return Ok(Input::NoLater);
        }
        entry.event.attempt = 1;
        if progress.phase == Phase::Unfiltered {
            match self.filter(attempt.rule(), &mut entry).await {
                Ok(true) => {}
                Ok(false) => return Ok(Input::Later { position, entry: None }),
                // The entry will fail again in an attempt of its own, which handles the failure.
                Err(_) => return Ok(Input::NoLater),
            }
        }
        Ok(Input::Later { position, entry: Some(Box::new(entry)) })
    }

    async fn run_trigger(&mut self, attempt: &Attempt, trigger: usize) -> Result<Input, Failure> {
        let context = context_of(attempt.rule(), attempt.entry(), self.executor.backend_for_trigger(attempt));
        let outcome = trigger::run(&context, &attempt.rule().triggers[trigger], self.observer).await?;
        self.executor.trigger_returned(attempt)?;
        self.plan(&context, trigger, outcome).await
    }

    async fn resume_trigger(&mut self, attempt: &Attempt, trigger: usize) -> Result<Input, Failure> {
        let context = context_of(attempt.rule(), attempt.entry(), self.executor.backend_for_trigger(attempt));
        let outcome = self.executor.saved_outcome()?;
        self.plan(&context, trigger, outcome).await
    }

    async fn plan(&mut self, context: &EventContext, trigger: usize, outcome: Outcome) -> Result<Input, Failure> {
        let steps = action::plan(context, trigger, &outcome).await?;
        self.observer.planned(context, &outcome, &steps).await;
        Ok(Input::Planned { outcome, steps })
    }

    async fn perform(&mut self, attempt: &Attempt, step: &Step, in_doubt: bool) -> Result<Input, Failure> {
        self.executor.flush().await;
        let state = self.executor.perform(attempt, step, in_doubt).await?;
        self.observer.reached(attempt.event(), Stage::Acted(step));
        Ok(Input::Performed { state })
    }
}

fn context_of(rule: &Arc<Rule>, entry: &Entry, backend: QueryBackend) -> Arc<EventContext> {
    Arc::new(EventContext { rule: rule.clone(), event: entry.event.clone(), backend })
}
