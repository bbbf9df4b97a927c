//! Lets a rule's saved sources hear what they missed before a version with other selectors replaces
//! them. Without that, what happened during a failover in a rollout would join the new baseline.

use std::time::{Duration, Instant};

use super::{Host, Slot};
use crate::store::StoreError;

pub const POLL: Duration = Duration::from_millis(50);
/// How long a watch that fails is waited for. Its failing may be the very reason for the new version.
const PATIENCE: Duration = Duration::from_secs(30);

impl Host {
    /// Gives the slot the sources of its running version, unless the ones that it has are behind.
    /// The version delivers meanwhile, so that a full store can drain.
    pub(super) fn configure_sources(&self, slot: &mut Slot) -> Result<(), StoreError> {
        let (rule, since) = (slot.journal.rule(), slot.catching_up.take().unwrap_or_else(Instant::now));
        let is_behind = |rule| self.options.catches_up && self.sources.is_behind(rule, since.elapsed() < PATIENCE);
        slot.catching_up = rule.as_deref().is_some_and(is_behind).then_some(since);
        slot.journal.note_outdated_sources(slot.catching_up.is_some());
        let Some(rule) = rule.filter(|_| slot.catching_up.is_none()) else { return Ok(()) };
        let watches: Vec<_> = rule.named_watches();
        self.sources.configure(&rule.name, &watches, &slot.sink())
    }

    pub(super) fn is_catching_up(&self) -> bool {
        self.rules.lock().slots.values().any(|slot| slot.catching_up.is_some())
    }

    pub(super) fn go_on_catching_up(&self) -> Result<(), StoreError> {
        let mut rules = self.rules.lock();
        rules
            .slots
            .values_mut()
            .filter(|slot| slot.catching_up.is_some())
            .try_for_each(|slot| self.configure_sources(slot))
    }
}
