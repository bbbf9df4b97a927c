//! How far the delivery of an entry has got. This is the state of the delivery state machine that survives a crash.

use crate::util::clock::Millis;

#[derive(Clone, Debug, PartialEq)]
pub struct Progress {
    pub phase: Phase,
    pub history: ActionHistory,
    pub retry: Retry,
    /// Nothing has been done, failed or delayed yet. Only such an entry is debounced or checked for a loop.
    pub is_fresh: bool,
    /// A trigger has returned `requeueAfter`, so the finalizer stays after a `Deleting`.
    pub has_requeue: bool,
}

/// A trigger is known by its position in the rule.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    /// The filters have not passed the event yet.
    Unfiltered,
    /// The trigger is to be asked for its outcome. If the object `is_stale`, it is fetched again first.
    Ready { trigger: usize, is_stale: bool },
    /// The trigger's outcome is saved, and its actions before `next_action` are done.
    Acting { trigger: usize, next_action: usize },
    /// Every trigger has handled a `Deleting`, and the finalizer is to be removed.
    Releasing { triggers_done: usize },
}

/// What is known of the current trigger's actions. Each is named by its idempotency key, so that it is
/// recognised in a later outcome.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ActionHistory {
    /// The actions that were done under earlier outcomes.
    pub done: Vec<String>,
    /// The process that may have begun the next action. After a crash, nobody knows whether that took effect.
    pub begun_by: Option<String>,
    /// An action that may have taken effect, although no response said so.
    pub in_doubt: Option<String>,
    /// The last action that met a conflict.
    pub conflicted: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Retry {
    pub failures: u32,
    /// How many of the failures were a `FailureKind::Fault`.
    pub faults: u32,
    pub failing_since: Option<Millis>,
    pub not_before: Millis,
    /// The fingerprint of the rule version that failed. Another version need not wait for `not_before`.
    /// `None` if every version must wait, as after a `Retry-After`.
    pub failed_version: Option<String>,
}

impl Progress {
    /// The progress of an entry that has just been queued.
    pub fn new(is_filtered: bool) -> Self {
        let phase = if is_filtered { Phase::ready(0) } else { Phase::Unfiltered };
        Self { phase, history: ActionHistory::default(), retry: Retry::default(), is_fresh: true, has_requeue: false }
    }

    /// The progress with which a dead letter is retried. The trigger that failed is asked again, and the
    /// attempts are counted from zero.
    pub fn for_manual_retry(self) -> Self {
        let phase = match self.phase {
            Phase::Acting { trigger, .. } => Phase::ready(trigger),
            phase => phase,
        };
        let history = ActionHistory { begun_by: None, conflicted: None, ..self.history };
        Self { phase, history, retry: Retry::default(), is_fresh: false, has_requeue: false }
    }
}

impl Phase {
    pub fn ready(trigger: usize) -> Self {
        Self::Ready { trigger, is_stale: false }
    }

    /// The position of the first trigger that is not done.
    pub fn trigger(self) -> usize {
        match self {
            Self::Unfiltered => 0,
            Self::Ready { trigger, .. } | Self::Acting { trigger, .. } => trigger,
            Self::Releasing { triggers_done } => triggers_done,
        }
    }

    pub fn is_acting(self) -> bool {
        matches!(self, Self::Acting { .. })
    }
}
