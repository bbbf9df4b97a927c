//! The executor of a running host: saves to the journal, and acts on the real cluster and endpoints.

use std::sync::Arc;

use super::Executor;
use super::lifecycle::{Lifecycle, fetch};
use crate::k8s::ObjectRef;
use crate::model::contract::{Outcome, Own, SetState};
use crate::model::event::log_event;
use crate::model::failure::Failure;
use crate::pipeline::action::{self, KubernetesActions, Operation, Owner, Step};
use crate::pipeline::backend::QueryBackend;
use crate::pipeline::context::EventContext;
use crate::pipeline::delivery::{Attempt, Input, RateLimiter, Request, Write};
use crate::pipeline::dependencies::Read;
use crate::pipeline::journal::{Entry, Journal, Position, Progress, records};
use crate::pipeline::observer::log_for_rule;
use crate::pipeline::runtime::RuleRuntime;
use crate::pipeline::services::Services;
use crate::pipeline::thread::ThreadBound;
use crate::pipeline::tracked_reads::{Dependent, TrackedReads};
use crate::store::{Batch, CommitSeq, StoreError, keys, rule_state};
use crate::util::{clock, text};

const MAX_LOG_ACTION_BYTES: usize = 16 << 10;

pub struct LiveExecutor<'a> {
    services: &'a Arc<Services>,
    runtime: &'a Arc<RuleRuntime>,
    rate_limiter: &'a ThreadBound<RateLimiter>,
    position: Position,
    last_commit: CommitSeq,
    /// The key's newest entry when debouncing began. Without this limit, a busy key could be merged for ever.
    newest_to_merge: Option<Position>,
    /// The reads of the current trigger, and of its `own` actions.
    reads: Arc<TrackedReads>,
}

impl<'a> LiveExecutor<'a> {
    pub fn new(
        services: &'a Arc<Services>,
        runtime: &'a Arc<RuleRuntime>,
        rate_limiter: &'a ThreadBound<RateLimiter>,
        position: Position,
    ) -> Self {
        let reads = TrackedReads::new(services, runtime, None);
        Self {
            services,
            runtime,
            rate_limiter,
            position,
            last_commit: CommitSeq::default(),
            newest_to_merge: None,
            reads,
        }
    }

    fn journal(&self) -> &Arc<Journal> {
        &self.runtime.journal
    }

    fn backend(&self, reads: &Arc<TrackedReads>) -> QueryBackend {
        QueryBackend { read_caches: Some(reads.clone()), ..QueryBackend::new(self.services) }
    }

    fn add_to_batch(&self, attempt: &Attempt, write: Write, batch: &mut Batch) -> Result<(), StoreError> {
        let entry = attempt.entry();
        let progress = attempt.progress();
        match write {
            Write::Entry => self.journal().save_entry(self.position, entry, progress, batch),
            Write::Progress => self.journal().save_progress(self.position, progress, batch),
            Write::Outcome(outcome) => self.journal().save_outcome(self.position, &outcome, batch),
            Write::RuleState(change) => rule_state::set(batch, &self.runtime.name, &change),
            Write::SetTimer { id, due, entry } => self.runtime.timers.borrow_mut().set(id, due, &entry, batch),
            Write::CancelTimer(id) => self.runtime.timers.borrow_mut().cancel(id, batch),
            Write::DropDependencies { trigger } => {
                self.runtime.dependencies.borrow_mut().retain(&entry.reader(trigger), |_| false)?
            }
            Write::RemoveLater(position) => self.journal().remove(position, batch),
            Write::Remove => self.journal().remove(self.position, batch),
            Write::DeadLetter { error } => {
                self.journal().dead_letter(self.position, entry.clone(), progress.clone(), error, batch)?
            }
        }
        Ok(())
    }

    async fn own(&self, attempt: &Attempt, action: &Own, targets: &[ObjectRef]) -> Result<(), Failure> {
        let store = &self.services.store;
        let entry = attempt.entry();
        // This record lets a later version of the rule find the parent and clean up after it.
        let parent_key = keys::parent(&self.runtime.name, entry.parent());
        if entry.event.object.is_some() && !targets.is_empty() && store.get(&parent_key)?.is_none() {
            store.write(|batch| batch.put(parent_key, records::encode_entry(&entry.cleanup())));
        }

        let trigger = attempt.progress().phase.trigger();
        let context = EventContext {
            rule: attempt.rule().clone(),
            event: entry.event.clone(),
            backend: self.backend(&self.reads),
        };
        let owner = Owner { services: self.services, context: &context, reads: &self.reads, parent: entry.parent() };
        let pruned =
            owner.sync(&action::inventory_id(attempt.rule(), trigger, action.set.as_deref()), action, targets).await?;
        if !pruned.is_empty() {
            let is_pruned = |read: &Read| read.owned && pruned.contains(&(read.namespace.clone(), read.name.clone()));
            self.reads.drop_unrepeated(&entry.reader(trigger), is_pruned)?;
        }
        Ok(())
    }
}

impl Executor for LiveExecutor<'_> {
    fn save(&mut self, attempt: &Attempt, writes: Vec<Write>) {
        if writes.is_empty() {
            return;
        }
        let mut batch = Batch::default();
        for write in writes {
            // After an error the store saves nothing more, so `flush` never returns and the host stops.
            let _ = self.add_to_batch(attempt, write, &mut batch);
        }
        self.last_commit = self.services.store.stage(batch);
    }

    async fn flush(&mut self) {
        self.services.store.wait_until_saved(self.last_commit).await;
    }

    fn saved_outcome(&mut self) -> Result<Outcome, Failure> {
        Ok(self.journal().load_outcome(self.position)?)
    }

    fn next_entry(&mut self) -> Result<Option<(Position, Entry, Progress)>, Failure> {
        let journal = &self.runtime.journal;
        let queue = journal.queue.lock();
        let entries = || queue.entries_of(self.position.key_hash);
        if self.newest_to_merge.is_none() {
            self.newest_to_merge = entries().next_back();
        }
        let Some(position) = entries().nth(1).filter(|position| Some(*position) <= self.newest_to_merge) else {
            return Ok(None);
        };
        let (entry, progress) = self.journal().load(position)?;
        Ok(Some((position, entry, progress)))
    }

    async fn object_exists(&mut self, entry: &Entry) -> Result<bool, Failure> {
        Ok(fetch(self.services, entry).await?.is_some())
    }

    fn backend_for_filters(&mut self) -> QueryBackend {
        self.backend(&TrackedReads::new(self.services, self.runtime, None))
    }

    fn backend_for_trigger(&mut self, attempt: &Attempt) -> QueryBackend {
        let mut dependent = None;
        if attempt.rule().reconcile && !attempt.entry().is_gone() {
            dependent = Some(Dependent { entry: attempt.entry().clone(), trigger: attempt.progress().phase.trigger() });
        }
        self.reads = TrackedReads::new(self.services, self.runtime, dependent);
        self.backend(&self.reads)
    }

    fn trigger_returned(&mut self, attempt: &Attempt) -> Result<(), Failure> {
        let reader = attempt.entry().reader(attempt.progress().phase.trigger());
        Ok(self.reads.drop_unrepeated(&reader, |read| !read.owned)?)
    }

    async fn respond(&mut self, attempt: &Attempt, request: Request) -> Result<Input, Failure> {
        let Self { services, runtime, .. } = *self;
        let entry = attempt.entry();
        let rule = attempt.rule();
        let lifecycle = Lifecycle { services, runtime, rule, entry };
        Ok(match request {
            Request::CheckDependencies { trigger } => {
                Input::DependenciesChecked { changed: runtime.has_waiting_requeue(&entry.reader(trigger)) }
            }
            Request::CheckLoop => {
                services.loops.wait_for_inflight_writes().await;
                Input::LoopChecked { delay: services.loops.delay_for(&entry.event) }
            }
            Request::CheckRate => Input::RateChecked {
                admitted: self.rate_limiter.borrow_mut().try_acquire(rule.delivery.rate_limit, clock::now()),
            },
            Request::CheckPermissions(failure) => {
                let are_missing = runtime.permissions.is_permission_failure(&failure, &services.reviewer).await;
                Input::PermissionsChecked { failure, are_missing, restored_at: runtime.permissions.restored_at() }
            }
            Request::BeginRequeue { trigger } => {
                runtime.begin_requeue(&entry.reader(trigger));
                Input::RequeueBegun(if entry.is_gone() { None } else { lifecycle.fetch_from_source().await? })
            }
            Request::FetchTerminating => {
                let object = fetch(services, entry).await?;
                Input::TerminatingFetched(object.filter(|object| object.awaits_finalizer(&rule.name)))
            }
            Request::Refetch => Input::Refetched(fetch(services, entry).await?),
            Request::AddFinalizer => Input::FinalizerAdded { added: lifecycle.add_finalizer().await? },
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

    async fn perform(&mut self, attempt: &Attempt, step: &Step, in_doubt: bool) -> Result<Option<SetState>, Failure> {
        let services = self.services;
        let event = attempt.event();
        let _inflight = services.loops.track_action(event);
        let kubernetes = KubernetesActions::new(&services.cluster, &event.rule);
        let mut state = None;
        let written = match &step.operation {
            Operation::Create { action, target, has_generated_name } => {
                kubernetes.create(target, action, *has_generated_name || in_doubt).await?
            }
            Operation::Apply { action, target } => kubernetes.apply(target, action).await?,
            Operation::Patch { action, target } => kubernetes.patch(target, action).await?,
            Operation::Delete { action, target } => kubernetes.delete(target, action).await?,
            Operation::KubeEvent { action, involved } => {
                action::create_kube_event(&services.cluster, event, involved, action, &step.key).await?
            }
            Operation::Http(request) => {
                let endpoint = action::check_http(attempt.rule(), request)?;
                let response = services.http.act(endpoint, request, &step.key).await?;
                state = super::state_for_response(request, &response)?;
                None
            }
            // The rest log for themselves, or not at all.
            Operation::Own { action, targets } => {
                self.own(attempt, action, targets).await?;
                return Ok(None);
            }
            Operation::Log(log) => {
                log_for_rule(event, None, log.level, &text::clip(&log.message, MAX_LOG_ACTION_BYTES));
                return Ok(None);
            }
            Operation::Metric(metric) => {
                services.metrics.update(event, metric);
                return Ok(None);
            }
            // The state machine writes rule state once all of the outcome's actions are done.
            Operation::SetState(_) => return Ok(None),
        };
        if let Some(written) = written {
            services.record_write(event, &written)?;
        }
        log_event!(info, event, "{}: {step}", event.type_);
        Ok(state)
    }
}
