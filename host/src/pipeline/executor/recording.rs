//! The executor of offline runs. It takes every action to succeed, and its time passes only when the run says so.
//! It records rule state, and the run's observer records the actions.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use super::Executor;
use crate::model::contract::{EventType, Http, HttpResponse, Outcome, SetState};
use crate::model::event::Event;
use crate::model::failure::Failure;
use crate::model::object::Object;
use crate::pipeline::action::{Operation, Step};
use crate::pipeline::backend::QueryBackend;
use crate::pipeline::delivery::{Attempt, Effects, Input, Request, Write};
use crate::pipeline::journal::{Entry, Position, Progress, Purpose};
use crate::pipeline::timers::TimerId;
use crate::pipeline::waiting::{Records, RecordsInMemory, Seen};
use crate::rule::{Rule, Trigger};
use crate::util::clock::Millis;

/// The effects of actions that later triggers and events can see.
pub trait SimulatedEffects: Sync {
    fn write_state(&self, event: &Event, change: &SetState);

    /// Returns the response that an `http` action is taken to have got.
    fn response_to(&self, action: &Http) -> HttpResponse;

    /// Returns the event's object as its source would have it now.
    fn current(&self, rule: &Rule, event: &Event) -> Option<Object>;
}

/// What one rule keeps between the attempts of an offline run.
#[derive(Default)]
pub struct SimulatedJournal {
    pub now: Millis,
    pub queue: VecDeque<(Entry, Progress)>,
    pub records: RecordsInMemory,
    /// Without this, a `requeueAfter` is only shown.
    pub fires_requeues: bool,
    seen: Seen,
    timers: BTreeMap<(Millis, TimerId), Entry>,
    deadlines: HashMap<TimerId, Millis>,
}

impl SimulatedJournal {
    /// Moves the time on to the first timer that is due by `until`, and returns its entry.
    pub fn pop_due(&mut self, until: Millis) -> Option<Entry> {
        let ((due, id), entry) = self.timers.first_entry().filter(|first| first.key().0 <= until)?.remove_entry();
        self.deadlines.remove(&id);
        self.now = self.now.max(due);
        Some(entry)
    }

    fn cancel(&mut self, id: TimerId) {
        if let Some(due) = self.deadlines.remove(&id) {
            self.timers.remove(&(due, id));
        }
    }

    fn set_timer(&mut self, id: TimerId, delay: Millis, entry: Entry) {
        self.cancel(id);
        if self.fires_requeues || !matches!(entry.purpose, Purpose::Requeue { .. }) {
            self.deadlines.insert(id, self.now + delay);
            self.timers.insert((self.now + delay, id), entry);
        }
    }
}

pub struct RecordingExecutor<'a> {
    pub backend: QueryBackend,
    pub effects: &'a dyn SimulatedEffects,
    pub journal: &'a mut SimulatedJournal,
}

impl Executor for RecordingExecutor<'_> {
    async fn perform(&mut self, _: &Attempt, step: &Step, _: bool) -> Result<Effects, Failure> {
        let Operation::Http(request) = &step.operation else { return Ok(Effects::default()) };
        Ok(Effects { state: super::state_for_response(request, &self.effects.response_to(request))?, own_object: None })
    }

    /// Nothing ever delays an attempt.
    async fn respond(&mut self, attempt: &Attempt, request: Request) -> Result<Input, Failure> {
        let object = || attempt.event().object.as_deref().cloned();
        Ok(match request {
            Request::CheckWatched => Input::WatchChecked { is_watched: true },
            Request::Admit { value, time, within } => Input::Admitted(self.journal.seen.admit(value, time, within)),
            Request::FindLanes => Input::Lanes(Default::default()),
            Request::CheckLoop => Input::LoopChecked { delay: None },
            Request::CheckRate => Input::RateChecked { admitted: true },
            Request::CheckPermissions(failure) => {
                Input::PermissionsChecked { failure, are_missing: false, restored_at: 0 }
            }
            Request::BeginRequeue(_) => Input::RequeueBegun(self.effects.current(attempt.rule(), attempt.event())),
            Request::FetchTerminating => Input::TerminatingFetched(object()),
            Request::Refetch => Input::Refetched(object()),
            Request::AddFinalizer => Input::FinalizerAdded { added: true },
            Request::RemoveFinalizer => Input::FinalizerRemoved,
            Request::CleanUp => Input::CleanedUp,
        })
    }

    fn save(&mut self, attempt: &Attempt, writes: Vec<Write>) {
        for write in writes {
            match write {
                Write::RuleState(change) => self.effects.write_state(attempt.event(), &change),
                Write::Record(record) => self.journal.records.save(record),
                Write::Append(entry, progress) => self.journal.queue.push_back((*entry, *progress)),
                Write::SetTimer { id, delay, entry, .. } => self.journal.set_timer(id, delay, *entry),
                Write::CancelTimer(id) | Write::LeaveTimer(id) => self.journal.cancel(id),
                Write::Entry
                | Write::Progress
                | Write::Outcome(_)
                | Write::HandOverTimer(_)
                | Write::DropDependencies(_)
                | Write::ResolveDeadLetters(_)
                | Write::RemoveLater(_)
                | Write::RemoveRequeue(..)
                | Write::Remove
                | Write::DeadLetter { .. } => {}
            }
        }
    }

    fn now(&self) -> Millis {
        self.journal.now
    }

    fn started_at(&self) -> Millis {
        0
    }

    fn records(&self) -> &dyn Records {
        &self.journal.records
    }

    async fn keep_pace(&mut self) {}

    async fn flush(&mut self) {}

    fn saved_outcome(&mut self) -> Result<Outcome, Failure> {
        Err(Failure::invalid("an offline run makes one attempt, and saves no outcome"))
    }

    fn next_position(&mut self) -> Option<Position> {
        None
    }

    fn newest_positions(&mut self, _: usize) -> Vec<Position> {
        Vec::new()
    }

    fn load_entry(&mut self, _: Position) -> Result<(Entry, Progress), Failure> {
        Err(Failure::invalid("an offline run has no journal"))
    }

    async fn object_exists(&mut self, _: &Rule, entry: &Entry) -> Result<bool, Failure> {
        Ok(entry.event.type_ != EventType::Deleted)
    }

    async fn fetch_watched(&mut self, rule: &Arc<Rule>, entry: &Entry) -> Result<Option<Object>, Failure> {
        Ok(self.effects.current(rule, &entry.event))
    }

    fn backend_for_filters(&mut self) -> QueryBackend {
        self.backend.clone()
    }

    fn backend_for_trigger(&mut self, _: &Attempt, _: &Trigger) -> QueryBackend {
        self.backend.clone()
    }

    fn trigger_returned(&mut self, _: &Attempt, _: &Trigger) -> Result<(), Failure> {
        Ok(())
    }
}
