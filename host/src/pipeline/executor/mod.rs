//! Executors: the side of an attempt that touches the store, the cluster and endpoints.
//!
//! | Executor | Used by | Saves progress | Performs actions |
//! | --- | --- | --- | --- |
//! | [`LiveExecutor`] | `run`, `dev --apply` | yes | yes |
//! | [`DryRunExecutor`] | `run --dry-run`, `dev` | in a temporary store | no |
//! | [`RecordingExecutor`] | `test`, `--events`, and replays in `dev` | in memory | no |

// A new action must not compile until every match has an arm for it.
#![deny(clippy::wildcard_enum_match_arm)]

mod dry_run;
mod lifecycle;
mod live;
mod own;
mod recorded;
mod recording;

use std::sync::Arc;

pub use self::dry_run::DryRunExecutor;
pub use self::live::LiveExecutor;
pub use self::recording::{RecordingExecutor, SimulatedEffects, SimulatedJournal};
use super::action::Step;
use super::backend::QueryBackend;
use super::delivery::{Attempt, Effects, Input, Request, Write};
use super::journal::{Entry, Position, Progress};
use super::waiting::Records;
use crate::model::contract::{Http, HttpResponse, Outcome, SetState};
use crate::model::failure::Failure;
use crate::model::object::Object;
use crate::rule::{Rule, Trigger};
use crate::store::rule_state;
use crate::util::clock::Millis;

/// An executor serves one attempt.
pub trait Executor: Send {
    fn now(&self) -> Millis;

    /// Returns when this host began to deliver the rule's events.
    fn started_at(&self) -> Millis;

    /// Shows all that was saved.
    fn records(&self) -> &dyn Records;

    /// Stages `writes` as one atomic batch.
    fn save(&mut self, attempt: &Attempt, writes: Vec<Write>);

    /// Returns once all that was saved is durable.
    fn flush(&mut self) -> impl Future<Output = ()> + Send;

    /// Returns at once, unless the store is behind or cannot save.
    fn keep_pace(&mut self) -> impl Future<Output = ()> + Send;

    /// Returns the outcome that an earlier attempt has saved.
    fn saved_outcome(&mut self) -> Result<Outcome, Failure>;

    /// Returns the position that is behind the attempt's own in the queue.
    fn next_position(&mut self) -> Option<Position>;

    /// Returns up to `limit` of the positions behind the attempt's own, newest first.
    fn newest_positions(&mut self, limit: usize) -> Vec<Position>;

    fn load_entry(&mut self, position: Position) -> Result<(Entry, Progress), Failure>;

    /// Returns whether the cluster still has the entry's object.
    fn object_exists(&mut self, rule: &Rule, entry: &Entry) -> impl Future<Output = Result<bool, Failure>> + Send;

    /// Fetches the entry's object, if its source selects that now.
    fn fetch_watched(
        &mut self,
        rule: &Arc<Rule>,
        entry: &Entry,
    ) -> impl Future<Output = Result<Option<Object>, Failure>> + Send;

    fn backend_for_filters(&mut self) -> QueryBackend;

    /// Reads through this backend become dependencies of `trigger`.
    fn backend_for_trigger(&mut self, attempt: &Attempt, trigger: &Trigger) -> QueryBackend;

    /// Drops the dependencies that `trigger` has not read again.
    fn trigger_returned(&mut self, attempt: &Attempt, trigger: &Trigger) -> Result<(), Failure>;

    fn respond(&mut self, attempt: &Attempt, request: Request) -> impl Future<Output = Result<Input, Failure>> + Send;

    /// Performs one action.
    fn perform(
        &mut self,
        attempt: &Attempt,
        step: &Step,
        in_doubt: bool,
    ) -> impl Future<Output = Result<Effects, Failure>> + Send;
}

/// Returns the rule state that the request's `saveAs` asks for.
fn state_for_response(request: &Http, response: &HttpResponse) -> Result<Option<SetState>, Failure> {
    let Some(key) = request.save_as.clone() else { return Ok(None) };
    let change = SetState { key, value: serde_json::json!(response), ttl: None };
    rule_state::check(&change).map_err(|cause| Failure::invalid(cause).at("saveAs"))?;
    Ok(Some(change))
}
