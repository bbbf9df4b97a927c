//! Gives each independent trigger a lane of its own.
//!
//! ```text
//!                        ┌─▶ Shared ─▶ the triggers that are not independent, in order
//! Main ─ filters, waits ─┼─▶ Own(a) ─▶ a
//!                        └─▶ Own(b) ─▶ b
//! ```
//!
//! After an edit of `independent`, a trigger's new events follow its pending ones until those are done. So each trigger
//! gets a key's events in order, and never two at once.

use std::collections::BTreeSet;

use super::Attempt;
use crate::model::contract::EventType;
use crate::pipeline::delivery::{Backlogs, Command, End, Write};
use crate::pipeline::journal::{Entry, Lane, Phase, Progress, Purpose};
use crate::pipeline::waiting::release;
use crate::rule::{Trigger, TriggerId};

impl Attempt {
    pub(super) fn choose_lanes(&mut self, backlogs: &Backlogs) -> Command {
        let is_in_main = self.entry.lane == Lane::Main;
        let has_own_lane = |trigger: &&Trigger| {
            let is_behind =
                is_in_main && backlogs.forked_from_shared.as_ref().is_some_and(|forked| !forked.contains(trigger.id()));
            (trigger.is_independent || backlogs.own.contains(trigger.id())) && !is_behind
        };
        let own: BTreeSet<_> =
            self.rule.triggers.iter().filter(has_own_lane).map(|trigger| trigger.id().clone()).collect();
        let leaves_main = is_in_main && (backlogs.has_shared || !own.is_empty());
        match (&self.entry.purpose, &self.entry.lane) {
            (Purpose::Prune, _) => return self.follow_every_lane(backlogs),
            (Purpose::Cleanup, Lane::Main) if self.progress.is_fresh => self.repeat_in_lanes(backlogs),
            (_, Lane::Own(_)) => {}
            (Purpose::Requeue { trigger, .. }, _) if own.contains(trigger) => {
                return self.move_to(Lane::Own(trigger.clone()));
            }
            (Purpose::Requeue { .. }, _) if leaves_main => return self.move_to(Lane::Shared),
            (Purpose::Event, _) if leaves_main && self.trigger().is_some() => {
                self.fork = Some(own);
                return self.handle_finalizer();
            }
            (Purpose::Event, Lane::Shared) if !own.is_subset(&self.entry.forked) => {
                self.fork_own_lanes(own);
                self.save();
            }
            _ => {}
        }
        self.check_rate()
    }

    /// A cleanup must not wait for a lane that is behind, but that lane may yet make something for the object.
    fn repeat_in_lanes(&mut self, backlogs: &Backlogs) {
        let lanes = backlogs.own.iter().cloned().map(Lane::Own).chain(backlogs.has_shared.then_some(Lane::Shared));
        for lane in lanes {
            self.append(Entry { lane, ..self.entry.clone() }, Progress::new(true));
        }
        self.progress.is_fresh = false;
    }

    /// A child is pruned only once every trigger has had its chance to take it over, so this queues in each lane in turn.
    fn follow_every_lane(&mut self, backlogs: &Backlogs) -> Command {
        if self.entry.lane == Lane::Main && backlogs.has_shared {
            return self.move_to(Lane::Shared);
        }
        let Some(trigger) = backlogs.own.difference(&self.entry.forked).next().cloned() else {
            return self.check_rate();
        };
        self.entry.forked.insert(trigger.clone());
        self.move_to(Lane::Own(trigger))
    }

    pub(super) fn move_to(&mut self, lane: Lane) -> Command {
        self.append(Entry { lane, ..self.entry.clone() }, self.progress.clone());
        self.finish(End::Done)
    }

    pub(super) fn fork_from_main(&mut self, own: BTreeSet<TriggerId>) -> Command {
        if self.may_release() {
            let waited_for = self.rule.triggers.iter().filter(|trigger| self.has_yet_to_run(trigger));
            let records: Vec<_> = waited_for.map(|trigger| release::unfinished(&self.entry, trigger.id())).collect();
            self.writes.extend(records.into_iter().map(Write::Record));
        }
        self.fork_own_lanes(own);
        if self.trigger().is_some() { self.move_to(Lane::Shared) } else { self.finish(End::Done) }
    }

    /// The trigger that the attempt is at takes its saved outcome and its failures along.
    fn fork_own_lanes(&mut self, own: BTreeSet<TriggerId>) {
        let current = self.trigger().map(|trigger| trigger.id().clone());
        let mut not_begun = Progress { retry: Default::default(), ..self.progress.clone() };
        if not_begun.phase.is_acting() {
            (not_begun.phase, not_begun.history.begun_by) = (Phase::READY, None);
        }
        for id in &own {
            if self.rule.trigger(id).is_some_and(|trigger| self.has_yet_to_run(trigger)) {
                let progress = if current.as_ref() == Some(id) { &self.progress } else { &not_begun };
                self.append(
                    Entry { lane: Lane::Own(id.clone()), forked: BTreeSet::new(), ..self.entry.clone() },
                    progress.clone(),
                );
            }
        }
        if current.is_some_and(|current| own.contains(&current)) {
            self.progress = not_begun;
        }
        self.entry_mut().forked.extend(own);
    }

    /// Records that a trigger is done with a `Deleting` or a `Left`, which a requeue of the former puts off.
    pub(super) fn report_to_other_lanes(&mut self, trigger: &TriggerId, has_requeue: bool) {
        let goes_on = has_requeue && self.event().type_ == EventType::Deleting;
        if self.entry.lane != Lane::Main && self.may_release() && !goes_on {
            self.writes.push(Write::Record(release::finished(&self.entry, trigger)));
        }
    }
}
