//! Computes a Task's next status from its last status and its Pods.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
    /// The Pod was deleted before it was seen to end.
    Lost,
    #[serde(other)]
    Unknown,
}

impl Phase {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Lost)
    }
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub phase: Phase,
    /// The phase of each Pod that has been started. This is the only record of a Pod that has ended.
    pub pods: Vec<Phase>,
}

impl Status {
    /// `observe` returns the phase of the Pod with an index, unless it is gone or marked completed.
    pub fn next(&self, count: usize, parallelism: usize, observe: impl Fn(usize) -> Option<Phase>) -> Self {
        let follow = |(index, last): (usize, &Phase)| {
            if last.has_ended() { *last } else { observe(index).unwrap_or(Phase::Lost) }
        };
        let mut pods: Vec<_> = self.pods.iter().enumerate().map(follow).collect();
        let has_failed = pods.iter().any(|pod| matches!(pod, Phase::Failed | Phase::Lost));
        if !has_failed {
            let ended = pods.iter().filter(|pod| pod.has_ended()).count();
            pods.resize(count.min(ended + parallelism).max(pods.len()), Phase::Pending);
        }
        let phase = if pods.iter().all(|pod| pod.has_ended()) {
            if has_failed { Phase::Failed } else { Phase::Succeeded }
        } else if pods.iter().all(|pod| *pod == Phase::Pending) {
            Phase::Pending
        } else {
            Phase::Running
        };
        Self { phase, pods }
    }
}
