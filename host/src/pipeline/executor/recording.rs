//! The executor of offline runs. It has no journal, and takes every action to succeed.
//! It records rule state, and the run's observer records the actions.

use std::sync::Arc;

use super::Executor;
use crate::model::contract::{EventType, Http, HttpResponse, Outcome, SetState};
use crate::model::event::Event;
use crate::model::failure::Failure;
use crate::model::object::Object;
use crate::pipeline::action::{Operation, Step};
use crate::pipeline::backend::QueryBackend;
use crate::pipeline::delivery::{Attempt, Effects, Input, Request, Write};
use crate::pipeline::journal::{Entry, Position, Progress};
use crate::rule::{Rule, Trigger};

/// The effects of actions that later triggers and events can see.
pub trait SimulatedEffects: Sync {
    fn write_state(&self, event: &Event, change: &SetState);

    /// Returns the response that an `http` action is taken to have got.
    fn response_to(&self, action: &Http) -> HttpResponse;
}

pub struct RecordingExecutor<'a> {
    pub backend: QueryBackend,
    pub effects: &'a dyn SimulatedEffects,
}

impl Executor for RecordingExecutor<'_> {
    async fn perform(&mut self, _: &Attempt, step: &Step, _: bool) -> Result<Effects, Failure> {
        let Operation::Http(request) = &step.operation else { return Ok(Effects::default()) };
        Ok(Effects { state: super::state_for_response(request, &self.effects.response_to(request))?, own_object: None })
    }

    /// The event's own object stands for the cluster's, and nothing ever delays an attempt.
    async fn respond(&mut self, attempt: &Attempt, request: Request) -> Result<Input, Failure> {
        let object = || attempt.event().object.as_deref().cloned();
        Ok(match request {
            Request::CheckWatched => Input::WatchChecked { is_watched: true },
            Request::CheckLoop => Input::LoopChecked { delay: None },
            Request::CheckRate => Input::RateChecked { admitted: true },
            Request::CheckPermissions(failure) => {
                Input::PermissionsChecked { failure, are_missing: false, restored_at: 0 }
            }
            Request::BeginRequeue(_) => Input::RequeueBegun(object()),
            Request::FetchTerminating => Input::TerminatingFetched(object()),
            Request::Refetch => Input::Refetched(object()),
            Request::AddFinalizer => Input::FinalizerAdded { added: true },
            Request::RemoveFinalizer => Input::FinalizerRemoved,
            Request::CleanUp => Input::CleanedUp,
        })
    }

    fn save(&mut self, attempt: &Attempt, writes: Vec<Write>) {
        for write in writes {
            if let Write::RuleState(change) = write {
                self.effects.write_state(attempt.event(), &change);
            }
        }
    }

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

    async fn fetch_watched(&mut self, _: &Arc<Rule>, _: &Entry) -> Result<Option<Object>, Failure> {
        Ok(None)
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
