//! Finds where one crash loop, an episode, ends and the next begins.
//!
//! A looping container cycles through waiting, running and terminated, and may even become ready,
//! so no single status means that it has recovered. A run of ten minutes ends the episode, as it
//! resets the kubelet's backoff. All times come from the node's clock.

use serde::{Deserialize, Serialize};

use crate::pod::{Container, Run};

const STABLE_SECONDS: u64 = 10 * 60;
const MAX_BACKOFF_SECONDS: u64 = 5 * 60;

/// An episode that has been announced, as of its latest backoff.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Episode {
    restarts: u32,
    /// In Unix seconds. Unknown once the node has removed the dead container.
    crashed_at: Option<u64>,
}

/// Whether this status could begin, prolong or end an episode.
pub fn may_change(container: &Container) -> bool {
    container.is_backing_off() || (container.restart_count > 0 && container.runs().any(was_stable))
}

fn was_stable(run: &Run) -> bool {
    run.seconds() >= Some(STABLE_SECONDS)
}

impl Episode {
    pub fn seen(container: &Container) -> Self {
        Self { restarts: container.restart_count, crashed_at: container.last_run().and_then(Run::end) }
    }

    pub fn has_ended(&self, container: &Container) -> bool {
        let stable_since = |run| was_stable(run) && run.end() > self.crashed_at;
        container.runs().any(stable_since) || self.missed_a_stable_run(container)
    }

    /// After downtime the status may no longer show the stable run. The sign of one is then more
    /// time between two crashes than the restarts between them can account for.
    fn missed_a_stable_run(&self, container: &Container) -> bool {
        let now = Self::seen(container);
        let (Some(earlier), Some(later)) = (self.crashed_at, now.crashed_at) else {
            return false;
        };
        let rounds = u64::from(now.restarts.saturating_sub(self.restarts).max(1));
        later.saturating_sub(earlier) > rounds * (MAX_BACKOFF_SECONDS + STABLE_SECONDS)
    }
}
