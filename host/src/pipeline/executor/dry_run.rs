//! The executor of a dry run: reads the real cluster, and writes to neither it nor an endpoint.

use std::sync::Arc;

use super::{Executor, LiveExecutor};
use crate::model::contract::Outcome;
use crate::model::failure::Failure;
use crate::model::object::Object;
use crate::pipeline::action::Step;
use crate::pipeline::backend::QueryBackend;
use crate::pipeline::delivery::{Attempt, Effects, Input, Request, Write};
use crate::pipeline::journal::{Entry, Position, Progress};
use crate::pipeline::waiting::Records;
use crate::rule::{Rule, Trigger};
use crate::util::clock::Millis;

/// The host's observer shows the actions. Its store must be a temporary one.
pub struct DryRunExecutor<'a, 'b>(pub &'a mut LiveExecutor<'b>);

impl Executor for DryRunExecutor<'_, '_> {
    async fn perform(&mut self, _: &Attempt, _: &Step, _: bool) -> Result<Effects, Failure> {
        Ok(Effects::default())
    }

    async fn respond(&mut self, attempt: &Attempt, request: Request) -> Result<Input, Failure> {
        match request {
            Request::AddFinalizer => Ok(Input::FinalizerAdded { added: true }),
            Request::RemoveFinalizer => Ok(Input::FinalizerRemoved),
            // A cleanup writes to the cluster only for finalizers and owned objects, and this store records none.
            Request::CleanUp
            | Request::CheckWatched
            | Request::Admit { .. }
            | Request::FindLanes
            | Request::CheckLoop
            | Request::CheckRate
            | Request::CheckPermissions(_)
            | Request::BeginRequeue(_)
            | Request::FetchTerminating
            | Request::Refetch => self.0.respond(attempt, request).await,
        }
    }

    fn now(&self) -> Millis {
        self.0.now()
    }

    fn started_at(&self) -> Millis {
        self.0.started_at()
    }

    fn records(&self) -> &dyn Records {
        self.0.records()
    }

    fn save(&mut self, attempt: &Attempt, writes: Vec<Write>) {
        self.0.save(attempt, writes);
    }

    async fn keep_pace(&mut self) {
        self.0.keep_pace().await;
    }

    async fn flush(&mut self) {
        self.0.flush().await;
    }

    fn saved_outcome(&mut self) -> Result<Outcome, Failure> {
        self.0.saved_outcome()
    }

    fn next_position(&mut self) -> Option<Position> {
        self.0.next_position()
    }

    fn newest_positions(&mut self, limit: usize) -> Vec<Position> {
        self.0.newest_positions(limit)
    }

    fn load_entry(&mut self, position: Position) -> Result<(Entry, Progress), Failure> {
        self.0.load_entry(position)
    }

    async fn object_exists(&mut self, rule: &Rule, entry: &Entry) -> Result<bool, Failure> {
        self.0.object_exists(rule, entry).await
    }

    async fn fetch_watched(&mut self, rule: &Arc<Rule>, entry: &Entry) -> Result<Option<Object>, Failure> {
        self.0.fetch_watched(rule, entry).await
    }

    fn backend_for_filters(&mut self) -> QueryBackend {
        self.0.backend_for_filters().without_effects()
    }

    fn backend_for_trigger(&mut self, attempt: &Attempt, trigger: &Trigger) -> QueryBackend {
        self.0.backend_for_trigger(attempt, trigger).without_effects()
    }

    fn trigger_returned(&mut self, attempt: &Attempt, trigger: &Trigger) -> Result<(), Failure> {
        self.0.trigger_returned(attempt, trigger)
    }
}
