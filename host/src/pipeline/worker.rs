//! The delivery loop: takes a rule's events from its journal, and starts an attempt at each.

use std::collections::HashMap;
use std::sync::Arc;

use futures::FutureExt;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::delivery::{Attempt, End, RateLimiter};
use super::evaluate::evaluate;
use super::executor::{DryRunExecutor, LiveExecutor};
use super::history::{Outcome, Recorder};
use super::journal::{DeadLetter, Entry, NextAttempt, Position, Progress, Purpose};
use super::key::UNKEYED;
use super::observer::{PipelineObserver, Stage};
use super::outdated;
use super::runtime::RuleRuntime;
use super::services::Services;
use super::thread::{PipelineThread, ThreadBound};
use crate::k8s;
use crate::model::event::log_event;
use crate::model::failure::Failure;
use crate::rule::Rule;
use crate::util::clock::{self, Millis};
use crate::util::panics;

pub const FROM_FORMER_CLUSTER: &str =
    "the event is from another cluster, which the state belonged to before --rebaseline";

/// A rule attempts only a few entries with more `data` than this at a time, whatever its `concurrency`.
const LARGE_DATA_BYTES: usize = 2 << 20;
const MAX_LARGE_ATTEMPTS: usize = 2;

/// The delivery loop of one rule.
pub struct Worker {
    runtime: Arc<RuleRuntime>,
    /// The host's own.
    services: Arc<Services>,
    /// By lane.
    rate_limiters: ThreadBound<HashMap<u32, RateLimiter>>,
    large_entries: Semaphore,
    is_dry_run: bool,
}

/// The attempts that are under way.
#[derive(Default)]
struct Attempts {
    /// Each returns its lane.
    tasks: JoinSet<u32>,
    by_lane: HashMap<u32, usize>,
}

impl Attempts {
    async fn join_next(&mut self) -> Option<()> {
        if let Ok(lane) = self.tasks.join_next().await? {
            self.by_lane.entry(lane).and_modify(|count| *count -= 1);
        }
        Some(())
    }
}

impl Worker {
    pub fn new(runtime: Arc<RuleRuntime>, services: Arc<Services>, is_dry_run: bool) -> Arc<Self> {
        Arc::new(Self {
            runtime,
            services,
            rate_limiters: PipelineThread::current().bind(HashMap::new()),
            large_entries: Semaphore::new(MAX_LARGE_ATTEMPTS),
            is_dry_run,
        })
    }

    /// Delivers events until `stop`, and then finishes the attempts that have begun.
    pub async fn run(self: Arc<Self>, stop: CancellationToken) {
        let runtime = &self.runtime;
        let mut attempts = Attempts::default();
        loop {
            // A store that has failed stops the host.
            let Ok(next_timer) = runtime.fire_timers() else { return };
            if runtime.permissions.take_change() {
                runtime.journal.queue.lock().end_backoffs();
            }
            let next_entry = self.start_attempts(&mut attempts);
            let due = next_entry.into_iter().chain(next_timer).min();
            tokio::select! {
                biased;
                () = stop.cancelled() => break,
                Some(()) = attempts.join_next() => {}
                () = runtime.journal.wake.notified() => {}
                () = runtime.permissions.reviewed.notified() => {}
                () = tokio::time::sleep(clock::until(due.unwrap_or_default())), if due.is_some() => {}
            }
        }
        while attempts.join_next().await.is_some() {}
    }

    /// Starts as many attempts as the rule's permissions allow, and in each lane its `concurrency` and `rateLimit`.
    /// Returns the time at which another may be able to start.
    fn start_attempts(self: &Arc<Self>, attempts: &mut Attempts) -> Option<Millis> {
        let runtime = &self.runtime;
        let rule = runtime.rule();
        let services = self.services.acting_as(rule.as_ref().and_then(|rule| rule.account.as_ref()));
        let rule = runtime.permissions.permitted_rule(rule, &services.reviewer, self.is_dry_run)?;
        if rule.suspend {
            return None;
        }
        let mut rate_limiters = self.rate_limiters.borrow_mut();
        let mut queue = runtime.journal.queue.lock();
        let mut rate_due = Vec::new();
        let now = clock::now();
        while let Some(position) = queue.take(now, |lane| {
            let full_until = rate_limiters.entry(lane).or_default().full_until(rule.delivery.rate_limit, now);
            rate_due.extend(full_until);
            full_until.is_none() && attempts.by_lane.get(&lane).is_none_or(|count| *count < rule.delivery.concurrency)
        }) {
            *attempts.by_lane.entry(position.lane).or_default() += 1;
            let attempt = k8s::for_rule(rule.name.clone(), self.clone().attempt(rule.clone(), position));
            attempts.tasks.spawn(attempt.map(move |()| position.lane));
        }
        rate_due.into_iter().chain(queue.next_due()).min()
    }

    async fn attempt(self: Arc<Self>, rule: Arc<Rule>, position: Position) {
        let journal = &self.runtime.journal;
        let Err(panicked) = panics::contain_future(Box::pin(self.try_attempt(rule, position))).await else { return };
        // Debouncing may have moved the attempt on to a later entry.
        let oldest = journal.queue.lock().entries_of(position.key_hash).next();
        if let Some(position) = oldest
            && let Ok(Some((entry, progress))) = journal.load(position)
        {
            self.set_aside(position, entry, progress, &Failure::invalid(panicked));
        }
        journal.queue.lock().done(position.key_hash, NextAttempt::Now);
    }

    async fn try_attempt(&self, rule: Arc<Rule>, position: Position) {
        let journal = &self.runtime.journal;
        // A store that has failed stops the host, so the key can stay busy.
        let Ok(mut loaded) = journal.load(position) else { return };
        let mut _turn = None;
        if loaded.take_if(|(entry, _)| entry.event.data.json().len() > LARGE_DATA_BYTES).is_some() {
            _turn = self.large_entries.acquire().await.ok();
            let Ok(again) = journal.load(position) else { return };
            loaded = again;
        }
        let Some((mut entry, mut progress)) = loaded else {
            let _ = journal.give_up_on_undecodable(position);
            return journal.queue.lock().done(position.key_hash, NextAttempt::Now);
        };
        if entry.key == UNKEYED {
            let _ = self.runtime.assign_slow_keys(&rule).await;
            return journal.queue.lock().done(position.key_hash, NextAttempt::Now);
        }
        if self.is_from_former_cluster(&entry) {
            self.set_aside(position, entry, progress, &Failure::invalid(FROM_FORMER_CLUSTER).without_values());
            return journal.queue.lock().done(position.key_hash, NextAttempt::Now);
        }
        outdated::update(&mut entry, &mut progress, &rule, &self.services);
        if self.is_held(&entry) || entry.has_refused_source(&rule) {
            return journal.queue.lock().done(position.key_hash, NextAttempt::WhenPermitted);
        }
        entry.event.attempt = progress.retry.failures + 1;
        let services = self.services.acting_as(rule.account.as_ref());
        let observer = &Recorder::for_entry(&self.runtime.observer, Some(&rule), &entry, &progress);
        let mut attempt = Attempt::new(rule.clone(), entry, progress, &self.services.process_id);
        let mut executor = LiveExecutor::new(&services, &self.runtime, &self.rate_limiters, observer, position);
        let end = if self.is_dry_run {
            evaluate(&mut attempt, &mut DryRunExecutor(&mut executor), observer).await
        } else {
            evaluate(&mut attempt, &mut executor, observer).await
        };
        observer.finish(&attempt, &end);
        log_failure(&attempt, &end);
        let has_failed = matches!(end, End::Retry { .. } | End::Postponed(_));
        let may_be_overtaken = has_failed && attempt.yields_to_newer(clock::now()) && executor.has_unsearched_entry();
        let mut queue = journal.queue.lock();
        queue.done(position.key_hash, end.next_attempt());
        if may_be_overtaken {
            queue.retry_now(position.key_hash);
        }
    }

    /// A cleanup acts only on UIDs, which no other cluster has, and a requeue with no object belongs to no cluster.
    fn is_from_former_cluster(&self, entry: &Entry) -> bool {
        let is_bound = match entry.purpose {
            Purpose::Event | Purpose::Finalizer => true,
            Purpose::Requeue { .. } => entry.event.object.is_some(),
            Purpose::Cleanup | Purpose::Prune | Purpose::EpisodeDue(_) | Purpose::EndEpisode | Purpose::BatchDue => {
                false
            }
        };
        is_bound && self.services.binding.is_former(entry.epoch.as_deref())
    }

    /// Makes an event a dead letter with no further attempt, and drops any other entry.
    fn set_aside(&self, position: Position, entry: Entry, progress: Progress, failure: &Failure) {
        let journal = &self.runtime.journal;
        self.services.store.write(|batch| {
            if entry.purpose != Purpose::Event {
                return journal.remove(position, batch);
            }
            log_event!(error, entry.event, "{} became a dead letter: {failure}", entry.event.type_);
            self.runtime.observer.reached(&entry.event, Stage::DeadLettered(failure));
            let (rule, summary) = (self.runtime.rule(), failure.summary().to_owned());
            Recorder::for_entry(&self.runtime.observer, rule.as_deref(), &entry, &progress).write(
                &entry.event,
                Outcome::Dead,
                summary,
            );
            // After an error the store saves nothing more, and the host stops.
            let _ = journal.dead_letter(
                position,
                &DeadLetter::new(position, entry, progress, None, failure.message.clone()),
                batch,
            );
        });
    }

    /// An event waits while the rule may not write in its namespace. A removal does not, as that is how the namespace's
    /// own deletion looks, and the permission then never comes back.
    fn is_held(&self, entry: &Entry) -> bool {
        let namespace = entry.event.object.as_ref().and_then(|object| object.namespace());
        !entry.is_gone() && namespace.is_some_and(|namespace| self.runtime.permissions.holds_events_in(namespace))
    }
}

fn log_failure(attempt: &Attempt, end: &End) {
    let event = attempt.event();
    let attempt = attempt.progress().retry.failures;
    if let End::Retry { failure, delay, .. } = end {
        log_event!(warn, event, attempt, "{} failed, and is tried again in {delay:.1?}: {failure}", event.type_);
    } else if let End::DeadLetter(failure) = end {
        log_event!(error, event, attempt, "{} became a dead letter: {failure}", event.type_);
    }
}
