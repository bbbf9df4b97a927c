//! Under `reconcile`, lets newer knowledge of an object overtake an entry that keeps failing.

use super::Attempt;
use crate::model::contract::EventType;
use crate::pipeline::delivery::{Command, End, Newer, Request, Write};
use crate::pipeline::journal::{Entry, Phase, Position, Purpose};
use crate::util::clock::Millis;

impl Attempt {
    /// Whether the entry has failed, and would now make way for a later one.
    pub fn yields_to_newer(&self, now: Millis) -> bool {
        let retry = &self.progress.retry;
        // A `Retry-After` holds for the newer entry too.
        let has_failed = retry.failed_version.is_some() || (retry.failures > 0 && retry.not_before <= now);
        // One lost race is routine, and its retry is immediate.
        let lost_one_race = retry.failures == 1 && self.progress.history.conflicted.is_some();
        self.rule.reconcile
            && has_failed
            && !lost_one_race
            && self.event().object.is_some()
            && !self.entry.is_gone()
            && self.trigger().is_some()
    }

    /// Returns what a later entry of the same key means for this one. An event counts only if it passes the filters.
    pub fn relation_to(&self, position: Position, later: &Entry) -> Option<Newer> {
        if later.parent() != self.entry.parent() || later.event.source != self.event().source {
            return None;
        }
        match &later.purpose {
            Purpose::Requeue { trigger, is_gone: false } if self.trigger()?.id() == trigger => {
                Some(Newer::Requeue { position, caused_by: later.event.caused_by.clone() })
            }
            Purpose::Requeue { .. } | Purpose::Finalizer | Purpose::Prune => None,
            Purpose::EpisodeDue(_) | Purpose::EndEpisode | Purpose::BatchDue => None,
            // `for` or `dedupe` may drop it, and then nothing would be delivered.
            Purpose::Event if self.has_wait_ahead(later) => None,
            // The finalizer waits for this very entry.
            _ if self.event().type_ == EventType::Deleting => None,
            _ if later.event.is_removal() && !later.is_deletion() => Some(Newer::Removal),
            Purpose::Event | Purpose::Cleanup => Some(Newer::Replacement),
        }
    }

    pub(super) fn yield_to(&mut self, newer: Newer) -> Command {
        match newer {
            Newer::Replacement => self.finish(End::Replaced),
            Newer::Removal => Request::CheckWatched.into(),
            // A requeue runs only one trigger, so this entry stays and asks that trigger again in its place.
            Newer::Requeue { position, caused_by } => {
                if let Some(trigger) = self.trigger() {
                    self.writes.push(Write::RemoveRequeue(position, trigger.id().clone()));
                }
                self.entry.event.caused_by = caused_by;
                self.progress.phase = Phase::Ready { is_stale: true };
                self.progress.retry.not_before = 0;
                self.save();
                Request::CheckLoop.into()
            }
        }
    }
}
