//! The executor of a running host: saves to the journal, and acts on the real cluster and endpoints.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use super::lifecycle::{Lifecycle, fetch, is_out_of_reach};
use super::{Executor, own, recorded};
use crate::model::contract::{EventType, Outcome, SetState};
use crate::model::event::log_event;
use crate::model::failure::Failure;
use crate::model::object::Object;
use crate::pipeline::action::{self, Done, KubernetesActions, Operation, Step, Written};
use crate::pipeline::backend::QueryBackend;
use crate::pipeline::delivery::{Attempt, Backlogs, Effects, Input, RateLimiter, Request, Write};
use crate::pipeline::history::Recorder;
use crate::pipeline::journal::{Class, DeadLetter, Entry, Journal, Lane, Position, Progress, Purpose};
use crate::pipeline::observer::log_for_rule;
use crate::pipeline::outdated;
use crate::pipeline::runtime::RuleRuntime;
use crate::pipeline::services::Services;
use crate::pipeline::thread::ThreadBound;
use crate::pipeline::tracked_reads::{Dependent, TrackedReads};
use crate::pipeline::waiting::Records;
use crate::rule::{Rule, Trigger};
use crate::store::{Batch, CommitSeq, StoreError, rule_state};
use crate::util::clock::{self, Millis};
use crate::util::text;

const MAX_LOG_ACTION_BYTES: usize = 16 << 10;
/// How many of a shared lane's newest entries are searched for an event.
const MAX_SEARCHED_ENTRIES: usize = 8;

pub struct LiveExecutor<'a> {
    services: &'a Arc<Services>,
    runtime: &'a Arc<RuleRuntime>,
    rate_limiters: &'a ThreadBound<HashMap<u32, RateLimiter>>,
    recorder: &'a Recorder<'a>,
    position: Position,
    last_commit: CommitSeq,
    /// The key's newest entry when debouncing began. Without this limit, a busy key could be merged for ever.
    newest_to_merge: Option<Position>,
    newest_searched: Position,
    /// The reads of the current trigger, and of its `own` actions.
    reads: Arc<TrackedReads>,
    /// Records that an action needs until its end is saved.
    obsolete_keys: Vec<String>,
}

impl<'a> LiveExecutor<'a> {
    pub fn new(
        services: &'a Arc<Services>,
        runtime: &'a Arc<RuleRuntime>,
        rate_limiters: &'a ThreadBound<HashMap<u32, RateLimiter>>,
        recorder: &'a Recorder<'a>,
        position: Position,
    ) -> Self {
        let reads = TrackedReads::new(services, runtime, None);
        Self {
            services,
            runtime,
            rate_limiters,
            recorder,
            position,
            last_commit: CommitSeq::default(),
            newest_to_merge: None,
            newest_searched: position,
            reads,
            obsolete_keys: Vec::new(),
        }
    }

    fn journal(&self) -> &Arc<Journal> {
        &self.runtime.journal
    }

    fn backend(&self, reads: &Arc<TrackedReads>) -> QueryBackend {
        QueryBackend { read_caches: Some(reads.clone()), ..QueryBackend::new(self.services) }
    }

    fn reserve_state(&self, change: &SetState) -> Result<(), Failure> {
        let Some(usage) = &self.runtime.state_usage else { return Ok(()) };
        rule_state::reserve(&self.services.store, &self.runtime.name, change, usage)
    }

    fn add_to_batch(&self, attempt: &Attempt, write: Write, batch: &mut Batch) -> Result<(), StoreError> {
        let entry = attempt.entry();
        let progress = attempt.progress();
        let timers = || self.runtime.timers.borrow_mut();
        match write {
            Write::Entry => self.journal().save_entry(self.position, entry, progress, batch),
            Write::Progress => self.journal().save_progress(self.position, progress, batch),
            Write::Outcome(outcome) => self.journal().save_outcome(self.position, &outcome, batch),
            Write::RuleState(change) => rule_state::set(batch, &self.runtime.name, &change),
            Write::SetTimer { id, delay, entry, is_shared } => {
                timers().set(id, delay, &entry, batch);
                if is_shared {
                    timers().add_share(id, &entry, batch);
                }
            }
            Write::CancelTimer(id) => timers().cancel(id, batch),
            Write::HandOverTimer(id) => timers().hand_over(id, entry.parent(), batch)?,
            Write::LeaveTimer(id) => {
                let mut timers = timers();
                timers.hand_over(id, entry.parent(), batch)?;
                if !timers.is_shared(id) {
                    timers.cancel(id, batch);
                }
            }
            Write::DropDependencies(trigger) => {
                self.runtime.dependencies.borrow_mut().retain(&entry.reader(&trigger), |_| false)?
            }
            Write::ResolveDeadLetters(id) => {
                if let Some(trigger) = attempt.rule().trigger(&id) {
                    self.journal().resolve_dead_letters(entry, trigger, batch)?;
                }
            }
            Write::RemoveLater(position) => self.journal().remove(position, batch),
            Write::RemoveRequeue(position, trigger) => {
                self.runtime.begin_requeue(&entry.reader(&trigger));
                self.journal().remove(position, batch);
            }
            Write::Record(record) => self.journal().save_record(record, batch),
            Write::Append(entry, progress) => self.append(&entry, &progress, batch)?,
            Write::Remove => self.journal().remove(self.position, batch),
            Write::DeadLetter { error } => {
                let trigger = attempt.trigger().map(|trigger| trigger.id().clone());
                let letter = DeadLetter::new(self.position, entry.clone(), progress.clone(), trigger, error);
                if attempt.rule().reconcile {
                    self.journal().replace_dead_letter(self.position, letter, batch)?;
                } else {
                    self.journal().dead_letter(self.position, &letter, batch)?;
                }
            }
        }
        Ok(())
    }

    fn append(&self, entry: &Entry, progress: &Progress, batch: &mut Batch) -> Result<(), StoreError> {
        let journal = self.journal();
        let mut resyncs = self.runtime.resyncs.borrow_mut();
        let is_resync = entry.class() == Class::Resync && entry.lane != Lane::Main && progress.is_fresh;
        if is_resync && resyncs.covers(entry, journal) {
            return Ok(());
        }
        let position = journal.append(entry, progress, batch);
        if is_resync {
            resyncs.insert(entry, position, journal);
        }
        if progress.phase.is_acting()
            && let Some(outcome) = journal.load_outcome(self.position)?
        {
            journal.save_outcome(position, &outcome, batch);
        }
        Ok(())
    }

    fn backlogs(&self, attempt: &Attempt) -> Result<Backlogs, StoreError> {
        let (journal, key) = (self.journal(), &attempt.entry().key);
        let mut backlogs = Backlogs::default();
        if !journal.queue.lock().has_lanes() {
            return Ok(backlogs);
        }
        let triggers = attempt.rule().triggers.iter().map(|trigger| trigger.id().clone());
        backlogs.own = triggers.filter(|id| journal.has_entries_in(&Lane::Own(id.clone()), key)).collect();
        let shared: Vec<_> =
            journal.queue.lock().entries_of(Lane::Shared.key_hash(key)).rev().take(MAX_SEARCHED_ENTRIES).collect();
        backlogs.has_shared = !shared.is_empty();
        for position in shared {
            if let Some((Entry { purpose: Purpose::Event, forked, .. }, _)) = journal.load(position)? {
                backlogs.forked_from_shared = Some(forked);
                break;
            }
        }
        Ok(backlogs)
    }

    /// Also returns what the action has written, unless it is an `own`.
    async fn dispatch(
        &mut self,
        attempt: &Attempt,
        step: &Step,
        in_doubt: bool,
    ) -> Result<(Effects, Option<Written>), Failure> {
        let services = self.services;
        let event = attempt.event();
        let _inflight = services.loops.track_action(event);
        let own_object = &attempt.progress().history.own_object;
        let kubernetes = KubernetesActions::new(services, attempt.entry(), own_object, in_doubt);
        let mut state = None;
        let Done { written, own_object } = match &step.operation {
            Operation::Create { action, target, has_generated_name } => {
                kubernetes.create(target, action, *has_generated_name, &step.key, &mut self.obsolete_keys).await?
            }
            Operation::Apply { action, target } => kubernetes.apply(target, action).await?,
            Operation::Patch { action, target } => kubernetes.patch(target, action).await?,
            Operation::Delete { action, target } => kubernetes.delete(target, action).await?,
            // The state machine passes one Pod at a time.
            Operation::Evict(evictions) => match evictions.first() {
                Some(eviction) => kubernetes.evict(eviction).await?,
                None => Done::default(),
            },
            Operation::KubeEvent { action, involved } => {
                let written = action::create_kube_event(&services.cluster, event, involved, action, &step.key).await?;
                Done { written, own_object: None }
            }
            Operation::Http(request) => {
                self.recorder.before_call(event);
                let response = services.http.act(attempt.rule(), request, &step.key).await?;
                state = super::state_for_response(request, &response)?;
                state.iter().try_for_each(|change| self.reserve_state(change))?;
                Done::default()
            }
            // The rest log for themselves, or not at all.
            Operation::Own { .. } => {
                own::perform(services, self.runtime, &self.reads, self.recorder, attempt).await?;
                return Ok(Default::default());
            }
            Operation::Log(log) => {
                log_for_rule(event, None, log.level, &text::clip(&log.message, MAX_LOG_ACTION_BYTES));
                return Ok(Default::default());
            }
            Operation::Metric(metric) => {
                services.metrics.update(event, metric);
                return Ok(Default::default());
            }
            // The state machine writes rule state once all of the outcome's actions are done.
            Operation::SetState(change) => return self.reserve_state(change).map(|()| Default::default()),
        };
        if let Some(written) = &written {
            services.record_write(event, written)?;
        }
        if written.is_some() || matches!(step.operation, Operation::Http(_)) {
            log_event!(info, event, "{}: {step}", event.type_);
        }
        Ok((Effects { state, own_object }, written))
    }

    /// Whether the key has an entry that the attempt has not searched with [`Executor::newest_positions`].
    pub fn has_unsearched_entry(&self) -> bool {
        let newest = self.journal().queue.lock().entries_of(self.position.key_hash).next_back();
        newest > Some(self.newest_searched)
    }
}

impl Executor for LiveExecutor<'_> {
    fn now(&self) -> Millis {
        clock::now()
    }

    fn started_at(&self) -> Millis {
        self.runtime.opened_at
    }

    fn records(&self) -> &dyn Records {
        &**self.journal()
    }

    fn save(&mut self, attempt: &Attempt, writes: Vec<Write>) {
        if writes.is_empty() {
            return;
        }
        recorded::held_events(self.recorder, attempt, &writes, &**self.journal());
        let mut batch = Batch::default();
        self.obsolete_keys.drain(..).for_each(|key| batch.delete(key));
        for write in writes {
            // After an error the store saves nothing more, so `flush` never returns and the host stops.
            let _ = self.add_to_batch(attempt, write, &mut batch);
        }
        self.last_commit = self.services.store.stage(batch);
    }

    async fn flush(&mut self) {
        self.services.store.wait_until_saved(self.last_commit).await;
    }

    async fn keep_pace(&mut self) {
        if !self.services.store.wait_unless_paused().await {
            self.flush().await;
        }
    }

    fn saved_outcome(&mut self) -> Result<Outcome, Failure> {
        self.journal()
            .load_outcome(self.position)?
            .ok_or_else(|| Failure::invalid("the trigger's saved outcome cannot be decoded"))
    }

    fn next_position(&mut self) -> Option<Position> {
        let queue = self.runtime.journal.queue.lock();
        let entries = || queue.entries_of(self.position.key_hash);
        if self.newest_to_merge.is_none() {
            self.newest_to_merge = entries().next_back();
        }
        entries().nth(1).filter(|position| Some(*position) <= self.newest_to_merge)
    }

    fn newest_positions(&mut self, limit: usize) -> Vec<Position> {
        let queue = self.runtime.journal.queue.lock();
        let later = queue.entries_of(self.position.key_hash).rev().filter(|position| *position != self.position);
        let positions: Vec<_> = later.take(limit).collect();
        self.newest_searched = positions.first().copied().unwrap_or(self.position);
        positions
    }

    fn load_entry(&mut self, position: Position) -> Result<(Entry, Progress), Failure> {
        let (mut entry, mut progress) =
            self.journal().load(position)?.ok_or_else(|| Failure::invalid("an entry cannot be decoded"))?;
        if let Some(rule) = self.runtime.rule() {
            outdated::update(&mut entry, &mut progress, &rule, self.services);
        }
        Ok((entry, progress))
    }

    async fn object_exists(&mut self, rule: &Rule, entry: &Entry) -> Result<bool, Failure> {
        match fetch(self.services, entry).await {
            // All that is known is that the rule no longer has the object.
            Err(failure) if is_out_of_reach(rule, entry, &failure) => Ok(true),
            found => Ok(found?.is_some()),
        }
    }

    async fn fetch_watched(&mut self, rule: &Arc<Rule>, entry: &Entry) -> Result<Option<Object>, Failure> {
        match (Lifecycle { services: self.services, runtime: self.runtime, recorder: self.recorder, rule, entry })
            .fetch_from_source()
            .await
        {
            Err(failure) if is_out_of_reach(rule, entry, &failure) => Ok(None),
            found => found,
        }
    }

    fn backend_for_filters(&mut self) -> QueryBackend {
        self.backend(&TrackedReads::new(self.services, self.runtime, None))
    }

    fn backend_for_trigger(&mut self, attempt: &Attempt, trigger: &Trigger) -> QueryBackend {
        let mut dependent = None;
        if attempt.rule().reconcile && !attempt.entry().is_gone() {
            dependent = Some(Dependent { entry: attempt.entry().clone(), trigger: trigger.id().clone() });
        }
        self.reads = TrackedReads::new(self.services, self.runtime, dependent);
        self.backend(&self.reads)
    }

    fn trigger_returned(&mut self, attempt: &Attempt, trigger: &Trigger) -> Result<(), Failure> {
        let reader = attempt.entry().reader(trigger.id());
        Ok(self.reads.drop_unrepeated(&reader, |read| !read.owned)?)
    }

    async fn respond(&mut self, attempt: &Attempt, request: Request) -> Result<Input, Failure> {
        let Self { services, runtime, recorder, .. } = *self;
        let entry = attempt.entry();
        let rule = attempt.rule();
        let lifecycle = Lifecycle { services, runtime, recorder, rule, entry };
        Ok(match request {
            Request::CheckWatched => Input::WatchChecked { is_watched: lifecycle.fetch_from_source().await?.is_some() },
            Request::Admit { value, time, within } => {
                Input::Admitted(runtime.seen.borrow_mut().admit(value, time, within))
            }
            Request::FindLanes => Input::Lanes(self.backlogs(attempt)?),
            Request::CheckLoop => {
                services.loops.wait_for_inflight_writes().await;
                Input::LoopChecked { delay: services.loops.delay_for(&entry.event) }
            }
            Request::CheckRate => Input::RateChecked {
                admitted: self
                    .rate_limiters
                    .borrow_mut()
                    .entry(self.position.lane)
                    .or_default()
                    .try_acquire(rule.delivery.rate_limit, clock::now()),
            },
            Request::CheckPermissions(failure) => {
                let are_missing = runtime.permissions.is_permission_failure(&failure, &services.reviewer).await;
                Input::PermissionsChecked { failure, are_missing, restored_at: runtime.permissions.restored_at() }
            }
            Request::BeginRequeue(trigger) => {
                runtime.begin_requeue(&entry.reader(&trigger));
                Input::RequeueBegun(if entry.is_gone() { None } else { lifecycle.fetch_for_requeue().await? })
            }
            Request::FetchTerminating => {
                let object = match fetch(services, entry).await {
                    // The finalizer's cleanup entry goes on trying to remove it.
                    Err(failure) if is_out_of_reach(rule, entry, &failure) => None,
                    found => found?,
                };
                Input::TerminatingFetched(object.filter(|object| object.awaits_finalizer(&rule.name)))
            }
            Request::Refetch => Input::Refetched(fetch(services, entry).await?),
            Request::AddFinalizer => Input::FinalizerAdded { added: lifecycle.add_finalizer().await? },
            Request::RemoveFinalizer if entry.event.type_ == EventType::Left => {
                lifecycle.release_unless_watched().await?;
                Input::FinalizerRemoved
            }
            Request::RemoveFinalizer => {
                lifecycle.remove_finalizer().await?;
                Input::FinalizerRemoved
            }
            Request::CleanUp => {
                lifecycle.clean_up().await?;
                Input::CleanedUp
            }
        })
    }

    async fn perform(&mut self, attempt: &Attempt, step: &Step, in_doubt: bool) -> Result<Effects, Failure> {
        let (started, recorded_before) = (Instant::now(), self.recorder.actions());
        let result = self.dispatch(attempt, step, in_doubt).await;
        // An `own` records each child that it writes or fails on.
        if self.recorder.is_on() && self.recorder.actions() == recorded_before {
            let written = result.as_ref().map(|(_, written)| written.as_ref());
            self.recorder.add(attempt.event(), recorded::action(attempt.event(), step, started, written));
        }
        Ok(result?.0)
    }
}
