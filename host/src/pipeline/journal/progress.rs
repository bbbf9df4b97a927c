//! How far the delivery of an entry has got. This is the state of the delivery state machine that survives a crash.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::model::failure::Failure;
use crate::rule::TriggerId;
use crate::util::clock::Millis;
use crate::util::text;

const MAX_ERROR_BYTES: usize = 1000;

#[derive(Clone, Debug, PartialEq)]
pub struct Progress {
    pub phase: Phase,
    /// The triggers that are done, each with the revision that it had then.
    pub done_triggers: BTreeMap<TriggerId, String>,
    pub history: ActionHistory,
    pub retry: Retry,
    /// Nothing has been done, failed or delayed yet. Only such an entry is debounced or checked for a loop.
    pub is_fresh: bool,
    /// A trigger has returned `requeueAfter`, so the finalizer stays after a `Deleting`.
    pub has_requeue: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Phase {
    /// The filters have not passed the event yet.
    Unfiltered,
    /// The first trigger that is not done is to be asked for its outcome. If the object `is_stale`, it is fetched
    /// again first.
    Ready { is_stale: bool },
    /// The outcome of this revision of the trigger is saved, and its actions before `next_action` are done.
    Acting { trigger: TriggerId, revision: String, next_action: usize },
    /// Every trigger has handled a `Deleting` or a `Left`, and the finalizer is to be removed.
    Releasing,
}

/// What is known of the event's actions. Each is named by its idempotency key, so that it is
/// recognised in a later outcome.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ActionHistory {
    /// The actions that were done under earlier outcomes.
    pub done: BTreeSet<String>,
    /// The process that may have begun the next action. After a crash, nobody knows whether that took effect.
    pub begun_by: Option<String>,
    /// An action that may have taken effect, although no response said so.
    pub in_doubt: Option<String>,
    /// The last action that met a conflict.
    pub conflicted: Option<String>,
    pub own_object: OwnObject,
}

/// What the event's actions have done to its own object, which later writes are pinned to. This type is **stored**.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum OwnObject {
    #[default]
    Original,
    Deleted,
    /// It has been made anew, with this UID.
    Remade(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Retry {
    pub failures: u32,
    /// How many of the failures were a `FailureKind::Fault`.
    pub faults: u32,
    pub failing_since: Option<Millis>,
    pub not_before: Millis,
    /// How far off `not_before` was when it was set. If it is further off now, the clock has been set back.
    pub delay: Option<Millis>,
    /// The fingerprint of the rule version that failed. Another version need not wait for `not_before`.
    /// `None` if every version must wait, as after a `Retry-After`.
    pub failed_version: Option<String>,
    /// For `kreflex queue`.
    pub last_error: Option<String>,
}

impl Progress {
    /// The progress of an entry that has just been queued.
    pub fn new(is_filtered: bool) -> Self {
        let phase = if is_filtered { Phase::READY } else { Phase::Unfiltered };
        Self {
            phase,
            done_triggers: BTreeMap::new(),
            history: ActionHistory::default(),
            retry: Retry::default(),
            is_fresh: true,
            has_requeue: false,
        }
    }

    /// The progress with which a dead letter is retried. The trigger that failed is asked again, and the
    /// attempts are counted from zero.
    pub fn for_manual_retry(self) -> Self {
        let phase = match self.phase {
            Phase::Acting { .. } => Phase::READY,
            phase => phase,
        };
        let history = ActionHistory { begun_by: None, conflicted: None, ..self.history };
        Self { phase, history, retry: Retry::default(), is_fresh: false, has_requeue: false, ..self }
    }
}

impl Phase {
    pub const READY: Self = Self::Ready { is_stale: false };

    pub fn is_acting(&self) -> bool {
        matches!(self, Self::Acting { .. })
    }
}

impl Retry {
    pub fn set_error(&mut self, failure: &Failure) {
        self.last_error = Some(text::clip(&failure.message, MAX_ERROR_BYTES).into_owned());
    }

    pub fn wait(&mut self, delay: Millis, now: Millis) {
        self.not_before = now.saturating_add(delay);
        self.delay = Some(delay);
    }
}
